import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from pointmend.errors import PointmendError
from pointmend.formats.writing import write_geometry
from pointmend.geometry.box import compute_bounding_box
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.colors import fill_colors
from pointmend.geometry.meshing.atlas import build_atlas
from pointmend.geometry.meshing.baking import bake_texture
from pointmend.geometry.sampling import sample_surface
from pointmend.geometry.search import find_knn
from pointmend.scenes.glb import GlbNode, write_nodes

UP = np.array([0.0, 0, 1])


def to_mesh(shape):
    return Mesh(shape.vertices.astype(np.float32), shape.faces.astype(np.int32))


def compute_pattern(points):
    """Return colours with a different wave along each axis, symmetric about x = 0."""
    return (127 + 120 * np.cos(points * (14, 11, 9) + (0, 1, 2))).astype(np.uint8)


BOX = to_mesh(trimesh.creation.box((1, 0.7, 0.5)))
POINTS = sample_surface(BOX, 20_000, np.random.default_rng(0))


def test_unseen_surface_takes_the_colours_of_its_mirror_image():
    seen, unseen = POINTS[POINTS[:, 0] < 0.05], POINTS[POINTS[:, 0] > 0.1]
    colors = fill_colors(seen, compute_pattern(seen), unseen, UP)
    assert np.abs(colors.astype(int) - compute_pattern(unseen)).mean() < 10


def test_surface_without_a_mirror_image_is_filled_smoothly():
    seen, unseen = POINTS[POINTS[:, 2] > 0], POINTS[POINTS[:, 2] < -0.1]
    noise = np.random.default_rng(0).integers(0, 256, seen.shape, np.uint8)
    colors = fill_colors(seen, noise, np.concatenate([unseen, POINTS[np.abs(POINTS[:, 2] + 0.05) < 0.05]]), UP)
    colors = colors[: len(unseen)].astype(int)
    assert np.abs(colors[find_knn(unseen, unseen, 2)[:, 1]] - colors).max() <= 4


def test_a_plane_that_the_measured_colours_contradict_is_not_used():
    is_unseen = (POINTS[:, 0] > 0.3) & (POINTS[:, 2] < -0.1)
    colors = np.where(POINTS[:, :1] > 0, 250, 0).repeat(3, axis=1).astype(np.uint8)
    assert fill_colors(POINTS[~is_unseen], colors[~is_unseen], POINTS[is_unseen], UP).min() > 240


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(0, 40), st.sampled_from([0, 1e-6, 1, 1e6]), st.booleans())
def test_colours_stay_within_the_measured_range(point_count, query_count, scale, has_up):
    rng = np.random.default_rng(point_count)
    points, queries = (rng.normal(0, scale, (count, 3)).astype(np.float32) for count in (point_count, query_count))
    colors = fill_colors(points, rng.integers(90, 121, points.shape, np.uint8), queries, UP if has_up else None)
    assert colors.shape == (query_count, 3)
    assert ((colors >= 90) & (colors <= 120)).all()


def make_spiral():
    """Return a closed tube that winds twice about z, so that its upper side overlaps itself in projection."""
    turn, ring = np.meshgrid(np.linspace(0, 4 * np.pi, 60), np.arange(8) * np.pi / 4, indexing="ij")
    thickness = 0.2 * np.minimum(np.sin(turn / 4) * 8, 1) + 1e-3
    radius = 1 + thickness * np.cos(ring)
    vertices = np.dstack([radius * np.cos(turn), radius * np.sin(turn), 0.1 * turn + thickness * np.sin(ring)])
    a = np.arange(480).reshape(60, 8)
    b = np.roll(a, -1, axis=1)
    sides = [np.dstack(corners).reshape(-1, 3) for corners in ((a[:-1], a[1:], b[1:]), (a[:-1], b[1:], b[:-1]))]
    caps = [[(0, i, i + 1), (472, 473 + i, 472 + i)] for i in range(1, 7)]
    return Mesh(vertices.reshape(-1, 3).astype(np.float32), np.concatenate([*sides, *caps]))


@pytest.mark.parametrize("mesh", [BOX, to_mesh(trimesh.creation.torus(1, 0.3)), make_spiral()])
def test_each_face_maps_to_texels_at_its_own_position(mesh):
    atlas = build_atlas(mesh.vertices, mesh.faces, 0.02)
    positions = np.full((*atlas.covered_mask.shape, 3), np.nan)
    positions[atlas.covered_mask] = atlas.positions
    columns, rows = (atlas.uv.mean(axis=1) * atlas.covered_mask.shape[::-1]).astype(int).T
    assert np.linalg.norm(positions[rows, columns] - mesh.vertices[mesh.faces].mean(axis=1), axis=1).max() < 0.05


@pytest.mark.parametrize("name", ["a box.obj", "box.glb", "scene.glb"])
def test_twelve_faces_keep_the_colours_of_a_dense_cloud(tmp_path, name):
    mesh, path = bake_texture(BOX, Cloud(POINTS, colors=compute_pattern(POINTS))), tmp_path / name
    if name == "scene.glb":
        write_nodes(path, [GlbNode("box", "box", mesh, compute_bounding_box(mesh.world, np.eye(3)))], "y", 1.0)
    else:
        write_geometry(path, mesh, up="y")
    loaded = trimesh.load_mesh(path)
    weights = np.random.default_rng(0).dirichlet([1, 1, 1], 40)
    points, uv = (np.concatenate(weights @ values[loaded.faces]) for values in (loaded.vertices, loaded.visual.uv))
    colors = loaded.visual.material.to_color(uv)
    assert len(loaded.faces) == 12
    assert np.abs(colors[:, :3].astype(int) - compute_pattern(points)).mean() < 6


def test_an_existing_image_is_not_replaced_and_a_lost_texture_is_reported(tmp_path):
    mesh = bake_texture(BOX, Cloud(POINTS[:500], colors=compute_pattern(POINTS[:500])))
    (tmp_path / "box.obj.png").write_text("photo")
    with pytest.raises(PointmendError, match=r"box\.obj\.png: exists already"):
        write_geometry(tmp_path / "box.obj", mesh)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["photo"]
    assert "cannot hold the scan's texture" in write_geometry(tmp_path / "box.ply", mesh)
