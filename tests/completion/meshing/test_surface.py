from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree

from pointmend import to_mesh
from pointmend.completion.meshing.surface import mesh_surface, prepare_cloud
from pointmend.errors import PointmendError
from pointmend.formats.writing import write_geometry
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.meshing.intersection import find_intersecting_faces
from pointmend.geometry.meshing.proximity import compute_offsets_to_mesh
from pointmend.geometry.surface import sample_surface_cloud

UP = np.array([0, 0, 1.0])
LEG_POSITIONS = np.array([(x, y, 0) for x in (-0.45, 0.45) for y in (-0.25, 0.25)])


def sample_cloud(shape, count):
    return sample_surface_cloud(Mesh(np.float32(shape.vertices), shape.faces), count, np.random.default_rng(0))


def to_checked_trimesh(mesh):
    """Return `mesh` as a `Trimesh`, after asserting that it is watertight, wound outwards and not intersecting."""
    shape = trimesh.Trimesh(mesh.world, mesh.faces)
    assert shape.is_watertight
    assert shape.is_winding_consistent
    assert shape.volume > 0
    assert not find_intersecting_faces(mesh.vertices / shape.scale, mesh.faces).any()
    return shape


def compute_distances(points, mesh):
    return cKDTree(sample_surface_cloud(mesh, 60_000, np.random.default_rng(0)).world).query(points)[0]


@pytest.fixture(scope="module")
def table():
    legs = [
        trimesh.creation.box(bounds=[position - (0.01, 0.01, 0), position + np.array([0.01, 0.01, 0.7])])
        for position in LEG_POSITIONS
    ]
    top = trimesh.creation.box(bounds=[(-0.5, -0.3, 0.7), (0.5, 0.3, 0.73)])
    return sample_cloud(trimesh.util.concatenate([top, *legs]), 2000)


def test_sphere_is_reconstructed_with_genus_zero():
    mesh = to_mesh(sample_cloud(trimesh.creation.icosphere(3), 2000))
    assert to_checked_trimesh(mesh).euler_number == 2
    np.testing.assert_allclose(np.linalg.norm(mesh.world, axis=1), 1, atol=0.04)


@pytest.mark.parametrize("max_faces", [None, 1500, 301])
def test_thin_legs_are_preserved_at_any_face_limit(table, max_faces):
    mesh = to_mesh(table, max_faces=max_faces)
    assert to_checked_trimesh(mesh).body_count == 1
    assert max_faces is None or 0.99 * max_faces <= len(mesh.faces) <= max_faces
    leg_points = (LEG_POSITIONS[:, None] + np.linspace((0, 0, 0.05), (0, 0, 0.65), 13)).reshape(-1, 3)
    assert compute_distances(leg_points, mesh).max() < 0.03
    assert compute_distances([(0, 0, 0.3)], mesh) > 0.35


def test_outliers_are_ignored_and_gaps_are_bridged(table):
    rng = np.random.default_rng(0)
    gap_mask = (table.points[:, 2] > 0.3) & (table.points[:, 2] < 0.42)
    outliers = [*rng.uniform(1, 2, (20, 3)), *rng.normal((0, 0, 0.1), 0.01, (15, 3)), (900, 0, 0)]
    mesh = to_mesh(Cloud(np.vstack([table.points[~gap_mask], outliers], dtype=np.float32)))
    assert to_checked_trimesh(mesh).body_count == 1
    np.testing.assert_allclose(to_checked_trimesh(mesh).bounds, [(-0.5, -0.3, 0), (0.5, 0.3, 0.73)], atol=0.04)


def test_surface_is_biased_towards_measured_points():
    sphere = sample_cloud(trimesh.creation.icosphere(3), 6000).points
    measured = np.arange(6000) < 3000
    cloud = Cloud(sphere * np.where(measured, 1, 1.04).astype(np.float32)[:, None])
    radius = [
        np.linalg.norm(mesh_surface(cloud, mask, UP, 1, None).world, axis=1).mean() for mask in (measured, ~measured)
    ]
    assert radius[0] < radius[1] - 0.015


def test_detail_controls_face_count(table):
    coarse, default, fine = (len(to_mesh(table, detail=detail).faces) for detail in (0.5, 1, 2))
    assert 1.5 * coarse < default < fine / 2


def test_colours_and_coordinates_are_preserved(table):
    origin = np.array([500_000, 5_000_000, 100.0])
    colors = np.where(table.points[:, :1] < 0, [255, 0, 0], [0, 0, 255]).astype(np.uint8)
    mesh = to_mesh(replace(table, origin=origin, colors=colors))
    np.testing.assert_allclose(mesh.world - origin, to_mesh(table).world, rtol=0, atol=1e-6)
    x = mesh.world[:, 0] - origin[0]
    assert (mesh.colors[x < -0.1] == [255, 0, 0]).all()
    assert (mesh.colors[x > 0.1] == [0, 0, 255]).all()


@settings(max_examples=12)
@given(
    seed=st.integers(0, 999),
    count=st.integers(16, 400),
    extents=st.sampled_from([(1, 1, 1), (1, 1, 0), (1, 0, 0), (1000, 20, 1), (0.01, 0.01, 0.02)]),
    max_faces=st.sampled_from([None, 100, 1000]),
)
def test_mesh_is_watertight_after_stl_round_trip(tmp_path, seed, count, extents, max_faces):
    points = np.random.default_rng(seed).random((count, 3)) ** 2 * extents
    mesh = to_mesh(Cloud.from_world(points + 300), max_faces=max_faces)
    to_checked_trimesh(mesh)
    write_geometry(tmp_path / "a.stl", mesh, overwrite=True)
    loaded = trimesh.load_mesh(tmp_path / "a.stl")
    assert loaded.is_watertight
    assert loaded.is_winding_consistent
    assert loaded.volume > 0
    assert len(loaded.faces) <= (max_faces or np.inf)


def test_mesh_cannot_overwrite_its_scan(table, tmp_path):
    write_geometry(tmp_path / "scan.ply", table)
    with pytest.raises(PointmendError, match=r"scan\.ply"):
        write_geometry(tmp_path / "scan.ply", to_mesh(tmp_path / "scan.ply"), overwrite=True)


def test_invalid_arguments_raise_errors(table):
    with pytest.raises(PointmendError, match="16 distinct points"):
        to_mesh(table.select_points(np.arange(100) % 5))
    with pytest.raises(PointmendError, match="detail"):
        to_mesh(table, detail=float("nan"))
    with pytest.raises(PointmendError, match="at least 100 faces"):
        to_mesh(table, max_faces=4)
    with pytest.raises(PointmendError, match="auto, surface, model"):
        to_mesh(table, mesh_method="poisson")
    with pytest.raises(PointmendError, match="needs a completion"):
        to_mesh(table, mesh_method="model")


def test_dense_scan_keeps_relief_and_closes_its_hole():
    directions = sample_cloud(trimesh.creation.icosphere(3), 24_000).points
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    points = directions * (1 + 0.03 * np.sin(14 * directions).prod(axis=1, keepdims=True))
    points = points[points[:, 2] > -0.95]
    mesh = to_mesh(Cloud(points))
    assert mesh.method == "surface"
    assert to_checked_trimesh(mesh).volume == pytest.approx(4.19, rel=0.03)
    assert np.linalg.norm(compute_offsets_to_mesh(points[:500], mesh.world, mesh.faces), axis=1).mean() < 0.004


def test_directions_come_from_normals_or_else_from_the_sensor():
    cloud = sample_cloud(trimesh.creation.icosphere(2), 400)
    is_measured = np.arange(400) < 300
    normals = cloud.normals * (cloud.points[:, 2:] > 0)
    rows, frame = prepare_cloud(replace(cloud, normals=normals, sensor=np.array([1e4, 0, 0])), is_measured, UP)
    points, directions = frame.to_world(rows[:, :3]), rows[:, 3:6] @ frame.axes
    expected = np.where(points[:, 2:] > 0, points, (1, 0, 0)) * (rows[:, 6:] > 0)
    np.testing.assert_allclose(directions, expected, atol=0.25)
