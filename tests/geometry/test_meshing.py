import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from pointmend.geometry.meshing.decimation import decimate_mesh, simplify_mesh
from pointmend.geometry.meshing.denoising import denoise_vertices
from pointmend.geometry.meshing.intersection import find_intersecting_faces
from pointmend.geometry.meshing.isosurface import add_capsules, extract_connected_surface, extract_isosurface
from pointmend.geometry.meshing.oriented_points import propagate_orientations, solve_poisson
from pointmend.geometry.meshing.proximity import compute_signed_offsets, find_closest_points
from pointmend.geometry.search import find_knn


def check_closed(vertices, faces):
    shape = trimesh.Trimesh(vertices, faces, process=False)
    assert shape.is_volume
    assert not find_intersecting_faces(vertices / shape.scale, faces).any()
    return shape


@given(st.integers(0, 999))
def test_closest_points_and_signs_are_exact(seed):
    points = np.random.default_rng(seed).uniform(-2, 2, (50, 3))
    box = trimesh.creation.box((1, 2, 3)).subdivide()
    offsets = np.abs(points) - (0.5, 1, 1.5)
    expected = np.linalg.norm(np.maximum(offsets, 0), axis=1) + np.minimum(offsets.max(axis=1), 0)
    np.testing.assert_allclose(compute_signed_offsets(points, box.vertices, box.faces)[1], expected, atol=1e-5)
    assert np.isfinite(find_closest_points(points, box.vertices * (1, 0, 0), box.faces)[1]).all()


@pytest.mark.parametrize(("translation", "expected"), [(1.5, True), (2.1, False), (0.0, False)])
def test_intersections_are_found_only_where_surfaces_cross(translation, expected):
    first, second = trimesh.creation.icosphere(2), trimesh.creation.icosphere(1, 0.9)
    pair = first + second.apply_translation((translation, 0, 0))
    mask = find_intersecting_faces(pair.vertices, pair.faces)
    assert mask.any() == expected
    assert (np.abs(pair.triangles_center[mask, 0] - 0.8) < 0.35).all()


def test_faces_that_share_a_vertex_can_intersect():
    vertices = np.array([(0, 0, 0), (1, 0, 0), (0, 1, 0), (0.3, 0.3, -1), (0.3, 0.3, 1.0)])
    assert find_intersecting_faces(vertices, np.array([(0, 1, 2), (0, 3, 4)])).all()


@settings(max_examples=15)
@given(seed=st.integers(0, 999), smoothness=st.floats(0.6, 2))
def test_any_volume_stays_closed_and_free_of_intersections(seed, smoothness):
    volume = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(14, 12, 13)), smoothness)
    vertices, faces = extract_isosurface(np.float32((volume - volume.mean()) / volume.std()))
    check_closed(vertices, faces)
    check_closed(*simplify_mesh(vertices / 20, faces, 0.01, 0.3))
    check_closed(*decimate_mesh(vertices / 20, faces, len(faces) // 4))


def test_cavities_are_filled_and_supported_parts_are_joined():
    volume = np.full((40, 16, 16), -2, np.float32)
    centres = np.array([(8, 8, 8), (21, 8, 8), (33, 8, 8.0)])
    add_capsules(volume, centres, centres, 4.2)
    volume[8, 8, 8] = -1
    shape = check_closed(*extract_connected_surface(volume, centres[:2], 0.1, 1.0, 1.0))
    assert shape.euler_number == 2
    np.testing.assert_allclose(shape.bounds[:, 0], (3.8, 25.2), atol=0.1)


def test_poisson_closes_a_hole_after_flipped_normals_are_corrected():
    rng = np.random.default_rng(0)
    normals = np.float32(trimesh.creation.icosphere(4).vertices)
    normals = normals[normals[:, 2] > -0.8]
    votes = np.float32(rng.choice((1, -1), len(normals), p=(0.8, 0.2)))
    signs = np.sign(propagate_orientations(normals, normals, votes, find_knn(normals, normals, 10), 0.01))
    indicator = solve_poisson(
        12 + 10 * normals, normals * signs[:, None] * 400 * np.pi / 2562, np.zeros((25,) * 3), 100
    )
    assert (signs == 1).all()
    assert (indicator[12, 12, 6:21] > 0.5).all()
    assert (indicator[12, 12, :4] < 0.5).all()


def test_denoising_flattens_faces_and_keeps_corners():
    box = trimesh.creation.box().subdivide().subdivide().subdivide().subdivide()
    noisy = box.vertices + np.random.default_rng(0).normal(0, 0.004, box.vertices.shape)
    vertices = denoise_vertices(noisy, np.array(box.faces), 12)
    vertices, faces = simplify_mesh(vertices, np.array(box.faces), 0.002, 0.5)
    assert len(faces) < len(box.faces) / 4
    assert np.abs(np.abs(vertices).max(axis=1) - 0.5).mean() < 0.0015
    assert np.linalg.norm(vertices, axis=1).max() > 0.855
