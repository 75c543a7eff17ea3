from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pointmend.completion.pipeline import complete_scan
from pointmend.completion.result import Flag
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError
from pointmend.formats.reading import read_scan
from pointmend.geometry.box import compute_min_upright_box
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import UPRIGHT
from pointmend.geometry.free_space import compute_free_space_mask
from pointmend.geometry.metrics import compute_truth_metrics
from pointmend.geometry.sampling import sample_surface
from pointmend.geometry.search import compute_nearest_distances
from pointmend.networks.files import load_model
from pointmend.synthesis.library import generate_shape
from pointmend.synthesis.primitives import MeshBuilder
from pointmend.synthesis.shapes import GENERATORS
from pointmend.synthesis.virtual_scan import simulate_scan_pair


@pytest.fixture(scope="module")
def model():
    return load_model()


def transform_scan(scan, matrix=np.eye(3), translation=0.0):  # noqa: B008
    cloud = scan.cloud
    return replace(
        scan, cloud=Cloud.from_world(cloud.world @ matrix.T + translation, sensor=matrix @ cloud.sensor + translation)
    )


def compute_chamfer(points, scan):
    return compute_truth_metrics(points, scan.truth.world, 1).cd_l2


@pytest.mark.parametrize(("hypothesis", "gain"), [("hedge", 6), (0, 4.5)])
def test_built_in_model_reduces_chamfer_distance(model, hypothesis, gain):
    rng, before, after = np.random.default_rng(1), [], []
    for category in GENERATORS:
        for seed in range(4):
            partial_cloud, truth = simulate_scan_pair(
                generate_shape(category, seed).mesh, "lidar" if category == "car" else "depth", rng
            )
            scan = Scan(partial_cloud, category=category, truth=truth, guess=hypothesis)
            diagonal = compute_min_upright_box(truth.world).diagonal
            before.append(compute_truth_metrics(partial_cloud.world, truth.world, diagonal))
            after.append(compute_truth_metrics(complete_scan(scan, model).cloud.world, truth.world, diagonal))
    (_, cd_before, _, _), (_, cd_after, _, f_after) = np.mean(before, axis=0), np.mean(after, axis=0)
    assert cd_after < cd_before / gain
    assert f_after > 0.77


@settings(max_examples=8)
@given(st.floats(-1, 3), st.tuples(*[st.floats(-6e6, 6e6)] * 3), st.integers(0, 5))
def test_completion_is_translation_and_scale_equivariant(model, sample_scans, exponent, translation, index):
    scan, scale = sample_scans[index], 10**exponent
    # Rounding would break a noiseless scan's exact ties differently.
    noise = np.random.default_rng(0).normal(0, 0.002, scan.cloud.points.shape)
    scan = replace(scan, cloud=Cloud.from_world(scan.cloud.world + noise, sensor=scan.cloud.sensor))
    original = complete_scan(scan, model)
    transformed = complete_scan(transform_scan(scan, np.eye(3) * scale, np.array(translation)), model)
    assert np.abs((transformed.raw.world - translation) / scale - original.raw.world).mean() < 1e-3
    assert (
        compute_nearest_distances((transformed.cloud.world - translation) / scale, original.cloud.world).mean() < 1e-3
    )


@pytest.mark.parametrize("up", ["x", "y"])
def test_completion_is_equivariant_to_up_axis(model, sample_scans, up):
    upright = complete_scan(sample_scans[0], model)
    rotated = complete_scan(replace(transform_scan(sample_scans[0], UPRIGHT[up].T), up=up), model)
    assert compute_nearest_distances(rotated.cloud.world @ UPRIGHT[up].T, upright.cloud.world).mean() < 1e-3
    assert rotated.up["xyz".index(up)] == 1


def test_up_axis_of_tilted_scan_is_estimated(model, sample_scans):
    tilts = Rotation.random(len(sample_scans), random_state=0).as_matrix()
    estimates = [
        complete_scan(replace(transform_scan(scan, tilt), up="auto"), model).up
        for scan, tilt in zip(sample_scans, tilts, strict=True)
    ]
    assert sum(up @ tilt[:, 2] > np.cos(np.radians(12)) for up, tilt in zip(estimates, tilts, strict=True)) >= 4


def test_tilted_scan_is_completed_upright_unless_its_up_axis_is_stated(model, sample_scans):
    chair = next(scan for scan in sample_scans if scan.category == "chair")
    y_up = transform_scan(chair, np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]))
    stated, levelled = (complete_scan(replace(y_up, up_is_stated=value), model) for value in (True, False))
    assert stated.looks_tilted
    assert not stated.was_levelled
    assert levelled.was_levelled
    assert "estimated up axis" in levelled.cautions[0]
    np.testing.assert_allclose(levelled.up, (0, 1, 0), atol=0.1)
    np.testing.assert_array_equal(levelled.everything.world[: len(y_up.cloud)], y_up.cloud.world)
    assert not complete_scan(replace(chair, up_is_stated=False), model).was_levelled


def test_measured_points_are_preserved_and_only_holes_are_filled(model, sample_scans):
    cloud = sample_scans[0].cloud
    colors = np.random.default_rng(0).integers(256, size=(len(cloud), 3), dtype=np.uint8)
    completion = complete_scan(replace(sample_scans[0], cloud=replace(cloud, colors=colors)), model)
    np.testing.assert_array_equal(completion.everything.world[: len(cloud)], cloud.world)
    np.testing.assert_array_equal(completion.everything.colors[: len(cloud)], colors)
    generated = completion.flags == Flag.GENERATED
    assert not generated[: len(cloud)].any()
    assert generated[len(cloud) :].all()
    assert (completion.flags == Flag.REJECTED).mean() < 0.01
    assert compute_nearest_distances(completion.everything.points[generated], cloud.points).min() > 0.002
    assert (completion.point_uncertainty > 0).tolist() == generated.tolist()
    assert not compute_free_space_mask(completion.everything.world[generated], cloud.world, cloud.sensor, 1.2).any()


def test_completion_density_follows_scan(model):
    points = sample_surface(generate_shape("cabinet", 0).mesh, 200_000, np.random.default_rng(0))
    completion = complete_scan(Scan(Cloud(points[points @ (1, 1, 1) > 0.1]), category="cabinet"), model)
    assert (completion.flags == Flag.GENERATED).sum() >= 16_384


def test_outliers_are_rejected_without_degrading_completion(model, sample_scans):
    scan = sample_scans[3]
    outliers = [[3, 0, 0], [0, -40, 2], [0.1, 0.1, 1.5]]
    corrupted = replace(scan, cloud=Cloud.from_world(np.vstack([outliers, scan.cloud.world]), sensor=scan.cloud.sensor))
    completion = complete_scan(corrupted, model)
    assert (completion.flags[:3] == Flag.REJECTED).all()
    assert (
        compute_chamfer(completion.cloud.world, scan)
        < 1.5 * compute_chamfer(complete_scan(scan, model).cloud.world, scan) + 1
    )


def test_missing_category_is_predicted(model, sample_scans):
    completions = [complete_scan(replace(scan, category=None), model) for scan in sample_scans]
    assert all(item.category_predicted for item in completions)
    assert sum(item.category == scan.category for item, scan in zip(completions, sample_scans, strict=True)) >= 4


def test_completion_fills_provided_box(model):
    partial_cloud, truth = simulate_scan_pair(
        generate_shape("car", 0).mesh, "lidar", np.random.default_rng(0), corrupt=False
    )
    box = compute_min_upright_box(truth.world)
    fragment = partial_cloud.select_points(np.argsort(partial_cloud.points[:, 0])[: len(partial_cloud) // 4])
    local_points = box.frame.to_local(complete_scan(Scan(fragment, category="car", box=box), model).cloud.world)
    np.testing.assert_allclose(np.ptp(local_points, axis=0), box.size / box.diagonal, atol=0.12)


def test_free_space_is_only_in_front_of_hits():
    y, z = np.mgrid[-0.5:0.5:0.01, -0.5:0.5:0.01].reshape(2, -1)
    wall, points = np.column_stack([0 * y, y, z]), np.array([[0.3, 0, 0], [-0.3, 0, 0], [0.3, 2, 0]])
    assert compute_free_space_mask(points, wall, np.array([3.0, 0, 0]), 1).tolist() == [True, False, False]


@settings(max_examples=12)
@given(st.integers(4, 60), st.sampled_from([(1, 1, 1), (1, 1, 0), (0, 1, 1), (1, 0.01, 0.01)]), st.integers(0, 99))
def test_sparse_and_flat_scans_are_completed(model, count, extents, seed):
    completion = complete_scan(Scan(Cloud.from_world(np.random.default_rng(seed).random((count, 3)) * extents)), model)
    assert np.isfinite(completion.cloud.points).all()
    assert len(completion.cloud) > count


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        (np.zeros((0, 3)), "no points"),
        (np.ones((1, 3)), "single point"),
        (np.ones((50, 3)), "single point"),
        (np.eye(3), "only 3 points"),
        (np.arange(50.0)[:, None] * (1, 2, 3) + 5e6, "one line"),
    ],
)
def test_degenerate_scan_is_rejected(tiny_model, points, cause):
    with pytest.raises(PointmendError, match=f"thing: .*{cause}"):
        complete_scan(Scan(Cloud.from_world(points), "thing"), tiny_model)


def test_aligned_flag_rejects_unnormalised_scan(tiny_model, sample_scans):
    with pytest.raises(PointmendError, match="not aligned"):
        complete_scan(replace(transform_scan(sample_scans[0], translation=20.0), aligned=True), tiny_model)


@pytest.mark.parametrize("unit", [1, 1000])
def test_synthetic_room_raises_scene_error(tiny_model, unit):
    room = MeshBuilder().add_box((0, 8), (0, 6), (-0.01, 0)).add_box((0, 0.01), (0, 6), (0, 2.5))
    for x in (2, 4, 6):
        room.add_box((x, x + 0.6), (1, 1.6), (0, 0.9)).add_box((x, x + 0.6), (4, 5), (0, 0.7))
    points = sample_surface(room.to_mesh(), 60_000, np.random.default_rng(0)) * unit
    with pytest.raises(PointmendError, match="extract"):
        complete_scan(Scan(Cloud(points)), tiny_model)


@pytest.mark.parametrize("name", ["room_xyzrgb.npy", "depth_view.ply", "kitti/velodyne/000010.bin"])
def test_real_scene_raises_scene_error(shared, tiny_model, name):
    with pytest.raises(PointmendError, match="room or street"):
        complete_scan(Scan(read_scan(shared / "data" / "scenes" / name)), tiny_model)


@pytest.mark.parametrize(("count", "distance"), [(60, 1e2), (60, 1e5), (600, 1e5)])
def test_distant_outlier_is_rejected_in_sparse_scan(model, sample_scans, count, distance):
    points = sample_scans[0].cloud.world[:count]
    completion = complete_scan(
        Scan(Cloud.from_world(np.vstack([[distance, 0.3 * distance, 7], points])), category="chair"), model
    )
    assert completion.flags[0] == Flag.REJECTED
    assert np.ptp(completion.cloud.world, axis=0).max() < 2
