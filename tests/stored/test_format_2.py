"""Compatibility with what commit dd8637d stored. The archive is never regenerated; its `expected.*` files hold the
values that the same commit read back. Its network is tiny and mostly zeros, so that it compresses."""

import json

import numpy as np
import pytest
import torch

import pointmend
from pointmend.completion.observation import Observation, make_inputs
from pointmend.completion.outlier_filter import remove_outliers
from pointmend.errors import PointmendError
from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.events import Finished, Started, Step
from pointmend.networks.files import load_model
from pointmend.project import instance_groups
from pointmend.project.annotations import point_edits, review_edits
from pointmend.project.annotations.records import Pin
from pointmend.project.records import RECORD_TYPES
from pointmend.project.results import ModelSpec, ResultCache
from pointmend.tensor_files import read_tensors, write_tensors
from pointmend_app.cli.main import run_cli

ARCHIVE_NAME = "format-2.tar.xz"


@pytest.fixture(scope="module")
def expected(fixture_directory):
    values = json.loads((fixture_directory / "expected.json").read_text())
    return values | dict(np.load(fixture_directory / "expected.npz"))


def test_project_loads_all_records_and_points(project, expected):
    for type_name, keys in expected["records"].items():
        assert sorted(project.store.get_records(RECORD_TYPES[type_name])) == keys
    for name in expected["records"]["scan"]:
        np.testing.assert_allclose(project.recipe(name).load_cloud().world, expected[f"points/{name}"], atol=1e-5)


def test_project_keeps_boxes_reviews_and_picked_hypothesis(project, expected):
    np.testing.assert_array_equal(point_edits.get_stored_box(project.recipe("room_1")).size, (0.7, 0.6, 1))
    review = review_edits.get_review(project.recipe("sofa/sofa_02"))
    assert (review.verdict, review.note, review.tags) == ("flagged", "too <b>short</b>", ("légs",))
    assert review.pins == (Pin((0.1, 0.2, 0.3), "here"),)
    model = ModelSpec(project.get_model_path("0" * 12))
    completion = ResultCache().get_final_completion(project.recipe("sofa/sofa_01"), model, None)
    np.testing.assert_allclose(completion.cloud.world, expected["picked"], atol=1e-5)


def test_project_keeps_group_constraints(project, expected):
    names = expected["members"][:3]
    first, second, split = (instance_groups.get_group_constraints(project, name) for name in names)
    assert first.joined is not None
    assert first.joined == second.joined
    assert split.apart == tuple(sorted(names[:2]))


@torch.no_grad()
def test_adapted_model_keeps_network_output_and_point_filter(fixture_directory, expected):
    model = load_model(fixture_directory / "adapted.safetensors")
    observation = Observation(expected["model/input"], expected["model/sensor"], "chair", unit=1.0)
    actual = model.network(make_inputs([observation], model)).fine[0]
    np.testing.assert_allclose(actual, expected["model/fine"], atol=1e-5)
    filtered = remove_outliers(observation, model.measured.point_filter)
    np.testing.assert_array_equal(filtered.points, observation.points[~expected["filter/outliers"]])


def test_adapted_model_completes_from_its_template(fixture_directory, expected):
    model = load_model(fixture_directory / "adapted.safetensors")
    [template] = model.measured.templates
    np.testing.assert_array_equal(template.surface.points, expected["template/points"])
    path = fixture_directory / "scans" / f"{expected['members'][0]}.pcd"
    completion = pointmend.complete(path, model, category="chair")
    assert sorted(completion.lenders) == sorted(expected["lenders"])
    np.testing.assert_allclose(completion.raw.world, expected["raw"], atol=1e-4)


@pytest.mark.parametrize(
    ("key", "corrupt"),
    [
        ("template/0/points", torch.Tensor.half),
        ("template/0/owners", torch.Tensor.float),
        ("filter/0/weight", lambda weight: weight[1:]),
        ("filter/1/weight", lambda weight: weight[:, 1:]),
        ("filter/2/bias", lambda bias: bias * torch.nan),
    ],
)
def test_invalid_adaptation_state_is_rejected(fixture_directory, tmp_path, key, corrupt):
    tensors, metadata = read_tensors(fixture_directory / "adapted.safetensors")
    write_tensors(tmp_path / "model", tensors | {f"measured/{key}": corrupt(tensors[f"measured/{key}"])}, metadata)
    with pytest.raises(PointmendError, match="or a damaged one"):
        load_model(tmp_path / "model")


def test_run_exports_its_latest_selected_checkpoint(fixture_directory, tmp_path):
    run = Run(fixture_directory / "stopped")
    steps = run.read_selected_steps()
    note = pointmend.export_model(run.directory, tmp_path / "model")
    exported, latest = load_model(tmp_path / "model"), load_model(run.get_model_path(max(steps.values())))
    torch.testing.assert_close(exported.network.state_dict(), latest.network.state_dict())
    assert not exported.measured.templates
    assert note.endswith(f"earlier checkpoints for {min(steps, key=steps.get)}.")


def test_stopped_run_resumes(fixture_directory):
    directory = fixture_directory / "stopped"
    assert not run_cli(["adapt", str(fixture_directory / "scans"), "-o", str(directory), "--resume"])
    events = Run(directory).read_events()
    assert [event.step for event in events if isinstance(event, Started)] == [0, 2]
    assert [event.step for event in events if isinstance(event, Step)] == [1, 2, 3, 4]
    assert isinstance(events[-1], Finished)
    assert not events[-1].stopped


def test_study_resumes_with_another_seed(fixture_directory):
    directory = fixture_directory / "study"
    [stored_run] = (directory / "runs").iterdir()
    stored_events = (stored_run / "events.jsonl").read_bytes()
    comparison = pointmend.study(fixture_directory / "scans", directory, resume=True, seeds=2)
    assert [model.label for model in comparison.models] == ["Source model", "PointSFDA"]
    assert len(list((directory / "runs").iterdir())) == 2
    assert (stored_run / "events.jsonl").read_bytes() == stored_events
