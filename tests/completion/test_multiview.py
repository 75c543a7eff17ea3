from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import pointmend
from pointmend.completion.multiview.fusion import fuse_scans
from pointmend.completion.result import Flag
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.search import compute_nearest_distances
from pointmend.scenes.progress import run_generator
from pointmend.synthesis.sensors import render_depth_points, to_cartesian
from pointmend_app.cli.main import run_cli

OBJECTS = Path(__file__).parents[3] / "shared/data/real/objects"


def make_blob(seed):
    """Return a smooth, star-shaped mesh without symmetry, about 1 across."""
    sphere, rng = trimesh.creation.icosphere(3), np.random.default_rng(seed)
    radii = 0.28 + 0.02 * np.sin(sphere.vertices @ rng.normal(0, 2.5, (3, 8)) + rng.uniform(0, 6, 8)).sum(axis=1)
    return Mesh((sphere.vertices * radii[:, None]).astype(np.float32), sphere.faces.astype(np.int32))


def simulate_view(azimuth, rotation_vector=(0, 0, 0), offset=(0, 0, 0), seed=0):
    """Return a coloured scan of a blob after a rigid motion, and its points before that motion."""
    sensor, rotation = to_cartesian(azimuth, 25, 2), Rotation.from_rotvec(rotation_vector)
    points = render_depth_points(make_blob(seed), sensor, 0.012, 0.012)
    colors = (127 + 250 * points).astype(np.uint8)
    return Cloud.from_world(
        rotation.apply(points) + offset, sensor=rotation.apply(sensor) + offset, colors=colors
    ), points


def fuse_clouds(clouds):
    return run_generator(fuse_scans([Scan(cloud, f"view {index}") for index, cloud in enumerate(clouds)]))


def test_scans_fuse_at_their_true_poses_with_all_points_colours_and_outward_normals():
    origin = np.array([500_000.0, 4_000_000, 100])
    views = [
        simulate_view(0, offset=origin),
        simulate_view(120, (0, 0, 2), (3, 1, 0)),
        simulate_view(60, (0, 0, -1), (-2, 0, 1)),
        simulate_view(170, (2, 1, 0.5), (0, 5, 0)),  # lies on its side
    ]
    fused = fuse_clouds([cloud for cloud, _ in views])
    cloud, expected = fused.scan.cloud, np.concatenate([points for _, points in views])
    assert fused.unplaced == ()
    assert np.linalg.norm(cloud.world - origin - expected, axis=1).max() < 0.002
    assert np.array_equal(cloud.world[cloud.fields["scan"] == 0], views[0][0].world)
    assert np.array_equal(cloud.colors, np.concatenate([view.colors for view, _ in views]))
    assert (np.einsum("nc,nc->n", cloud.normals, expected) > 0).mean() > 0.99
    assert not cloud.generated.any()
    for pose, (view, points) in zip(fused.poses, views, strict=True):
        assert np.abs(trimesh.transform_points(view.world, pose.matrix) - origin - points).max() < 0.002
        assert 0 < pose.residual < 0.002


def test_a_scan_in_another_unit_and_without_colours_is_converted():
    (first, first_points), (second, second_points) = simulate_view(0), simulate_view(40, (0, 0, 1))
    second = Cloud.from_world(second.world * 1000, sensor=second.sensor * 1000, metres_per_unit=0.001)
    cloud = fuse_clouds([replace(first, metres_per_unit=1.0), second]).scan.cloud
    expected = np.concatenate([first_points, second_points])
    assert np.abs(cloud.world - expected).max() < 0.002
    assert np.abs(cloud.colors - (127 + 250 * expected)).mean() < 5


def test_views_without_a_sensor_position_are_placed_and_get_no_normals():
    views = [simulate_view(0), simulate_view(60, (0, 0, 2), (1, 2, 0))]
    cloud = fuse_clouds([replace(view, sensor=None) for view, _ in views]).scan.cloud
    assert np.abs(cloud.world - np.concatenate([points for _, points in views])).max() < 0.002
    assert cloud.normals is None


def test_a_fragment_of_a_few_points_is_not_placed():
    cloud = simulate_view(0)[0]
    assert fuse_clouds([cloud.select_points(np.arange(0, 1000, 100)), cloud, cloud]).unplaced == ("view 0",)


def test_too_few_or_unrelated_scans_are_refused():
    with pytest.raises(PointmendError, match="at least 2 scans, not 1"):
        fuse_clouds([simulate_view(0)[0]])
    with pytest.raises(PointmendError, match="no two of the 2 scans match"):
        fuse_clouds([simulate_view(0)[0], Cloud(simulate_view(0)[0].points * 10)])


def test_python_merge_completes_the_unseen_side_and_names_another_object():
    clouds = [simulate_view(0, seed=1)[0], simulate_view(0)[0], simulate_view(50, (0, 0, 1))[0]]
    with pytest.warns(UserWarning, match="0: is not placed"):
        merged = pointmend.merge(clouds)
    assert merged.unplaced == ("0",)
    assert [pose.name for pose in merged.poses] == ["1", "2"]
    assert np.array_equal(merged.completion.everything.points[: len(merged.fused)], merged.fused.points)
    assert (merged.completion.flags == Flag.GENERATED).sum() > 100


def test_command_writes_a_textured_mesh_and_protects_its_inputs(tmp_path, capsys):
    paths = [str(tmp_path / f"{azimuth}.pcd") for azimuth in (0, 50)]
    for path, azimuth in zip(paths, (0, 50), strict=True):
        pointmend.write(path, simulate_view(azimuth, (0, 0, azimuth))[0])
    assert run_cli(["merge", *paths, "-o", paths[1], "--overwrite"]) == 1
    assert "is one of the inputs" in capsys.readouterr().err
    options = ["--texture", "--max-faces", "300", "--mesh-method", "surface"]
    assert run_cli(["merge", str(tmp_path), "-o", str(tmp_path / "out/blob.glb"), *options]) == 0
    assert f"{paths[1]}: residual " in capsys.readouterr().out
    mesh = trimesh.load_mesh(tmp_path / "out/blob.glb")
    assert len(mesh.faces) <= 300
    assert mesh.visual.material.baseColorTexture is not None


@pytest.mark.skipif(not OBJECTS.exists(), reason="needs the shared data")
def test_the_ten_scans_of_the_bunny_cover_its_reconstruction():
    fused = fuse_clouds([pointmend.read(path) for path in sorted(OBJECTS.glob("scans/bunny/*.pcd"))])
    truth = np.load(OBJECTS / "truth/bunny/bun000.npy")
    assert fused.unplaced == ()
    assert np.mean(compute_nearest_distances(truth, fused.scan.cloud.world) < 0.003) > 0.95
