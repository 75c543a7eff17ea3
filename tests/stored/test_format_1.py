"""Backward compatibility with the files written by commit 8a30f86 (format 1).

Never regenerate the archive. Its `expected.*` files are the values that commit read back. Its network is small and
mostly zeros, so that it compresses.
"""

import json

import numpy as np
import pytest
import torch

import pointmend
from pointmend.completion.observation import Observation, make_inputs
from pointmend.formats.datasets.pack import open_pack
from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.events import Finished, Started, Step
from pointmend.networks.files import load_model
from pointmend.project.annotations import point_edits, review_edits
from pointmend.project.annotations.records import Pin
from pointmend.project.records import RECORD_TYPES
from pointmend.project.results import ModelSpec, ResultCache
from pointmend_app.cli.main import run_cli

ARCHIVE_NAME = "format-1.tar.xz"


def test_project_loads_all_records_points_boxes_and_corrections(fixture_directory, project):
    for type_name, keys in json.loads((fixture_directory / "expected.json").read_text())["records"].items():
        assert sorted(project.store.get_records(RECORD_TYPES[type_name])) == keys
    results, model = ResultCache(), ModelSpec(project.get_model_path("0" * 12))
    for key, expected in np.load(fixture_directory / "expected.npz").items():
        quantity, name = key.split("/", 1)
        if quantity == "points":
            np.testing.assert_allclose(project.recipe(name).load_cloud().world, expected, rtol=0, atol=1e-5)
        elif quantity == "kept":
            actual = results.get_final_completion(project.recipe(name), model, None).cloud.world
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)
        elif quantity == "box":
            box = point_edits.get_stored_box(project.recipe(name))
            np.testing.assert_array_equal(np.vstack([box.centre, box.size, box.axes]), expected)
    review = review_edits.get_review(project.recipe("table/1"))
    assert (review.verdict, review.note, review.tags) == ("rejected", "too <b>short</b>", ("légs",))
    assert review.pins == (Pin((0.1, 0.2, 0.3), "here"),)
    assert len(project.recipe("room_1").load_for_run().feedback.empty) == 12


def test_finished_run_completes_project_scans(project):
    directory = project.get_run_directory("1" * 12)
    assert Run(directory).read_selected_steps() == {"chair": 2, "table": 2}
    assert not Run(directory).read_events()[-1].stopped
    snapshot = project.recipe("table/0")
    assert len(ResultCache().get_completion(snapshot, ModelSpec(directory)).everything) > len(snapshot.load_cloud())


@torch.no_grad()
def test_model_reproduces_stored_output(fixture_directory):
    model, expected = load_model(fixture_directory / "model.safetensors"), np.load(fixture_directory / "expected.npz")
    inputs = make_inputs([Observation(expected["model/input"], np.array([1.0, 2, 1]), "table", unit=1.0)], model)
    np.testing.assert_allclose(model.network(inputs).fine[0], expected["model/fine"], atol=1e-5)
    assert (model.categories, model.size_priors) == (("chair", "table"), {"table": (1.5, 0.2)})


def test_pack_contains_scans_and_ground_truth(fixture_directory):
    pack_type, entries = open_pack(fixture_directory / "pack.npz")
    assert (pack_type, [entry.name for entry in entries]) == ("scans", ["chair/0", "chair/1", "table/0", "table/1"])
    for entry in entries:
        scan = pointmend.read(fixture_directory / "scans" / f"{entry.name}.pcd")
        truth = pointmend.read(fixture_directory / "truth" / f"{entry.name}.ply")
        np.testing.assert_allclose(entry.load_cloud().world, scan.world, atol=1e-6)
        np.testing.assert_allclose(entry.load_cloud().sensor, scan.sensor, atol=1e-6)
        np.testing.assert_allclose(entry.load_truth().world, truth.world, atol=1e-6)


@pytest.mark.parametrize("method", ["rescan", "sfda", "dapointr", "supervised"])
def test_stopped_run_resumes(fixture_directory, method):
    directory = fixture_directory / "stopped" / method
    command = ["train"] if method == "supervised" else ["adapt", str(fixture_directory / "scans")]
    assert not run_cli([*command, "-o", str(directory), "--resume"])
    events = Run(directory).read_events()
    assert [event.step for event in events if isinstance(event, Started)] == [0, 2]
    assert [event.step for event in events if isinstance(event, Step)] == [1, 2, 3, 4]
    assert isinstance(events[-1], Finished)
    assert not events[-1].stopped
    load_model(Run(directory).get_model_path(4))
