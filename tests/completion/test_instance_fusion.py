from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from pointmend import export_model
from pointmend.completion.instance_fusion.constraints import GroupConstraints
from pointmend.completion.instance_fusion.grouping import GroupMember, find_groups, make_oriented_cloud
from pointmend.completion.instance_fusion.template_matching import match_template
from pointmend.completion.instance_fusion.templates import build_template
from pointmend.completion.pipeline import complete_scan
from pointmend.completion.preprocessing.normalisation import preprocess_scan
from pointmend.completion.result import Flag
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError
from pointmend.formats.reading import read_scan
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.frame import make_yaw_rotation
from pointmend.geometry.registration.matching import find_matches
from pointmend.geometry.registration.oriented_cloud import transform_points
from pointmend.geometry.registration.poses import make_pose_matrix
from pointmend.geometry.sampling import sample_surface
from pointmend.geometry.search import compute_nearest_distances
from pointmend.learning.data.pseudo_label import make_pseudo_label
from pointmend.learning.data.targets import Target
from pointmend.learning.evaluation import compute_true_error
from pointmend.learning.validation_cases import ValidationCase, compute_scan_errors
from pointmend.networks.adaptation_state import AdaptationState
from pointmend.networks.files import load_model, save_model
from pointmend.synthesis.deform import normalise_mesh
from pointmend.synthesis.library import generate_shape
from pointmend.synthesis.sensors import render_depth_points, to_cartesian


def make_composite_mesh(seed):
    """Return a chair with a small lamp behind it, which no network can predict."""
    chair, lamp = generate_shape("chair", seed).mesh, generate_shape("lamp", seed).mesh
    vertices = np.vstack([chair.vertices, lamp.vertices * 0.4 + np.float32([-0.4, 0.08, 0])])
    return normalise_mesh(Mesh(vertices, np.vstack([chair.faces, lamp.faces + len(chair.vertices)])))


CHAIRS = {"a": make_composite_mesh(1), "b": make_composite_mesh(2)}


def simulate_scan(mesh, azimuth, name="scan", scale=1.0):
    """Return a scan of `mesh` from `azimuth`, with a random yaw and a large translation."""
    rng, sensor = np.random.default_rng(azimuth), to_cartesian(azimuth, 25, 2)
    axes, translation = make_yaw_rotation(rng.uniform(0, 7)) * scale, rng.uniform(-1e5, 1e5, 3)
    points = render_depth_points(mesh, sensor, 0.012, 0.012)
    cloud = Cloud.from_world(rng.normal(points, 0.002) @ axes + translation, sensor=sensor @ axes + translation)
    return Scan(cloud, name, "chair", truth=Cloud.from_world(sample_surface(mesh, 6000, rng) @ axes + translation))


def make_member(scan):
    return GroupMember(scan.name, make_oriented_cloud(preprocess_scan(scan).observation))


@pytest.fixture(scope="module")
def members():
    return [
        make_member(simulate_scan(mesh, azimuth, f"{key}{azimuth}"))
        for key, mesh in CHAIRS.items()
        for azimuth in range(0, 360, 36)
    ]


@pytest.fixture(scope="module")
def model(members, tmp_path_factory):
    source, path = load_model(), tmp_path_factory.mktemp("twins") / "model.safetensors"
    templates = tuple(build_template(group, "chair", source) for group in find_groups(members, 500))
    save_model(replace(source, measured=AdaptationState(templates)), path)
    return load_model(path)


@settings(max_examples=10)
@given(pose=st.tuples(*[st.floats(-3, 3)] * 4))
def test_registration_recovers_pose(members, pose):
    fixed = members[1].surface
    moving = fixed.apply_pose(make_pose_matrix(np.array(pose)))
    assert np.abs(transform_points(moving.points, find_matches(moving, fixed)[0].pose) - fixed.points).max() < 0.01


def test_views_are_grouped_by_object(model):
    member_names = [item.members for item in model.measured.templates]
    assert sorted("".join({name[0] for name in names}) for names in member_names) == ["a", "b"]
    assert min(map(len, member_names)) >= 9


def test_new_scan_is_completed_from_template(model):
    scan = simulate_scan(CHAIRS["a"], 10)
    before, after = complete_scan(scan, load_model()), complete_scan(scan, model)
    assert before.borrowed is None
    assert {name[0] for name in after.lenders} == {"a"}
    assert (after.flags[after.borrowed] == Flag.GENERATED).all()
    assert after.borrowed.sum() > 0.3 * len(scan.cloud)
    template_points = after.everything.world[after.borrowed] - scan.truth.origin
    assert np.quantile(compute_nearest_distances(template_points, scan.truth.points), 0.98) < 0.02
    assert compute_true_error(scan, after) < 0.7 * compute_true_error(scan, before)


@pytest.mark.parametrize("factors", [(1.15, 1, 1), (1, 0.85, 1), (1, 1, 1.12), (0.9, 0.9, 0.9), (2, 2, 2)])
def test_scaled_shape_matches_no_template(model, factors):
    mesh = Mesh(CHAIRS["a"].vertices * np.float32(factors) / max(factors), CHAIRS["a"].faces)
    assert match_template(preprocess_scan(simulate_scan(mesh, 50, scale=max(factors))).observation, model) is None


@pytest.fixture(scope="module")
def car():
    """A smooth mesh, which a scaled copy fits almost everywhere, and a model with its template."""
    mesh, source = generate_shape("car", 3).mesh, load_model()
    [group] = find_groups(
        [make_member(simulate_scan(mesh, azimuth, str(azimuth))) for azimuth in range(0, 360, 30)], 300
    )
    return mesh, replace(source, measured=AdaptationState((build_template(group, "chair", source),)))


@pytest.mark.parametrize("azimuth", [40, 140, 230])
@pytest.mark.parametrize("factors", [(1, 1, 1), (0.92, 1, 1), (1, 0.9, 1), (1, 1.1, 1), (1, 1, 0.9), (1, 1, 1.1)])
def test_smooth_shape_matches_only_when_unscaled(car, azimuth, factors):
    mesh, model = car
    scan = simulate_scan(Mesh(mesh.vertices * np.float32(factors), mesh.faces), azimuth)
    assert (match_template(preprocess_scan(scan).observation, model) is not None) == (factors == (1, 1, 1))


def test_different_widths_form_separate_groups():
    mesh = generate_shape("toilet", 1).mesh
    meshes = {"a": mesh, "b": Mesh(mesh.vertices * np.float32((1, 0.89, 1)), mesh.faces)}
    scans = [
        make_member(simulate_scan(item, azimuth, f"{key}{azimuth}"))
        for key, item in meshes.items()
        for azimuth in range(0, 360, 30)
    ]
    assert sorted("".join({name[0] for name in group.names}) for group in find_groups(scans, 600)) == ["a", "b"]


def test_must_link_and_cannot_link_constraints(members, model):
    observation = preprocess_scan(simulate_scan(CHAIRS["a"], 200)).observation
    scan_names = match_template(observation, model).template.members
    assert match_template(replace(observation, constraints=GroupConstraints(apart=scan_names[:1])), model) is None
    excluded = members[0]._replace(constraints=GroupConstraints(apart=tuple(item.name for item in members[1:])))
    assert excluded.name not in find_groups([excluded, *members[1:10]], 200)[0].names
    assert not find_groups(members[:2], 20)
    [group] = find_groups([item._replace(constraints=GroupConstraints("key")) for item in members[:2]], 20)
    assert len(group.members) == 2


def test_exported_templates_are_anonymised_and_still_match(model, tmp_path):
    assert "shapes of 2 of your objects" in export_model(model.name, tmp_path / "shared", templates=True)
    match = match_template(
        preprocess_scan(simulate_scan(CHAIRS["a"], 200)).observation, exported := load_model(tmp_path / "shared")
    )
    assert match
    assert all(name.startswith("shape ") for item in exported.measured.templates for name in item.members)


def test_corrupt_template_is_rejected(model, tmp_path):
    with safe_open(model.name, "pt") as file:
        metadata, tensors = file.metadata(), load_file(model.name)
    tensors["measured/template/0/normals"] = tensors["measured/template/0/normals"][:5].clone()
    save_file(tensors, tmp_path / "damaged", metadata)
    with pytest.raises(PointmendError, match="damaged"):
        load_model(tmp_path / "damaged")


def test_real_bunny_scans_form_one_group_without_cans(shared):
    paths = sorted((shared / "data/real/objects/scans").glob("*/*"))[:14]
    groups = find_groups([make_member(Scan(read_scan(path), path.parent.name + path.stem)) for path in paths], 300)
    assert len(groups[0].names) == 10
    assert all(name.startswith("bunny") for name in groups[0].names)


def test_noisy_scans_of_different_fruit_are_not_fused(shared):
    paths = sorted((shared / "data/real/tabletop/fruit").iterdir())[::2]
    for group in find_groups([make_member(Scan(read_scan(path), path.stem)) for path in paths], 300):
        assert len({name.split("-")[0] for name in group.names}) == 1


def test_template_points_of_the_scored_scan_are_not_used(model):
    scan = simulate_scan(CHAIRS["a"], 200)
    observation, world_to_normalised, _ = preprocess_scan(scan)
    cases = [ValidationCase(observation, world_to_normalised.to_local(scan.truth.world))]
    templates = tuple(
        replace(template, members=("own",), member_indices=0 * template.member_indices)
        for template in model.measured.templates
    )
    errors = compute_scan_errors({"own": cases, "other": cases}, replace(model, measured=AdaptationState(templates)))
    assert errors["own"] == compute_scan_errors({"own": cases}, replace(model, measured=AdaptationState()))["own"]
    assert errors["other"] < errors["own"]


@pytest.mark.parametrize("is_split", [False, True])
def test_split_scan_borrows_neither_when_scored_nor_as_pseudo_label(model, is_split):
    apart = tuple(name for template in model.measured.templates for name in template.members[:is_split])
    scan = replace(simulate_scan(CHAIRS["a"], 200), constraints=GroupConstraints(apart=apart))
    observation, world_to_normalised, _ = preprocess_scan(scan)
    truth = world_to_normalised.to_local(scan.truth.world)
    models = model, replace(model, measured=AdaptationState())
    scores = [compute_scan_errors({scan.name: [ValidationCase(observation, truth)]}, item) for item in models]
    labels = [make_pseudo_label(Target(scan.name, observation), item) for item in models]
    assert (scores[0] == scores[1]) == is_split
    assert np.array_equal(*labels) == is_split
