"""Properties of the shared geometric operations, on seeded random inputs."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pointmend.geometry.box import Box, compute_diagonal, compute_min_upright_box
from pointmend.geometry.frame import (
    UPRIGHT,
    get_axis_frame,
    make_camera_axes,
    make_upright_axes,
    make_yaw_rotation,
    resolve_up,
)
from pointmend.geometry.free_space import compute_free_space_mask, compute_ray_offsets
from pointmend.geometry.pca import compute_local_pca, compute_pca, estimate_normals
from pointmend.geometry.search import find_knn
from pointmend.geometry.symmetry import find_mirror_plane, refine_mirror_plane, reflect_points


@pytest.fixture(params=range(5))
def rng(request):
    return np.random.default_rng(request.param)


def sample_rotation(rng):
    return Rotation.random(rng=rng).as_matrix()


def sample_plane(rng, noise=0.0):
    """Return 400 points on a randomly rotated unit square, and its row axes, of which the last is the normal."""
    axes = sample_rotation(rng)
    return np.column_stack([rng.uniform(-0.5, 0.5, (400, 2)), rng.normal(0, noise, 400)]) @ axes, axes


def sample_symmetric_points(rng, yaw, centre):
    """Return points whose only mirror plane passes through `centre`, with the normal `make_yaw_rotation(yaw)[0]`."""
    half = rng.random((150, 3)) ** (1, 3, 1)
    return np.concatenate([half, half * (-1, 1, 1)]) @ make_yaw_rotation(yaw) + centre


def test_pca_decomposes_weighted_covariance(rng):
    patches, weights = rng.normal(size=(4, 20, 3)) * (1, 2, 3) + 100, rng.random((4, 20))
    for patch, weight, centroid, values, vectors in zip(patches, weights, *compute_pca(patches, weights), strict=True):
        assert centroid == pytest.approx(np.average(patch, axis=0, weights=weight))
        assert vectors * values @ vectors.T == pytest.approx(np.cov(patch.T, aweights=weight, ddof=0))
        assert (np.diff(values) >= 0).all()


def test_local_pca_recovers_normal_and_noise(rng):
    points, axes = sample_plane(rng, 0.003)
    pca = compute_local_pca(points, points, 32)
    assert np.abs(pca.normals @ axes[2]).min() > 0.99
    assert pca.estimate_noise(0.5) == pytest.approx(0.003, rel=0.2)
    assert compute_local_pca(points[:2], points[:5], 32).centroids[0] == pytest.approx(points[:5].mean(axis=0))


def test_normal_kernel_matches_pca(rng):
    points = sample_plane(rng, 0.003)[0].astype(np.float32)
    nearest = find_knn(points, points, 16)
    cosines = (estimate_normals(points, nearest) * compute_pca(points[nearest]).normals).sum(axis=1)
    assert np.abs(cosines).min() > 0.9999


def test_reflection_is_an_involution_that_negates_signed_distance(rng):
    points, normal, plane_point = rng.normal(size=(20, 3)), sample_rotation(rng)[0], rng.normal(size=3)
    reflected = reflect_points(points, normal, plane_point)
    assert (reflected - plane_point) @ normal == pytest.approx((plane_point - points) @ normal)
    assert reflect_points(reflected, normal, plane_point) == pytest.approx(points)


def test_mirror_plane_search_selects_the_symmetry(rng):
    yaws, index, centre = np.radians(np.arange(0, 180, 15)), rng.integers(12), rng.normal(size=3)
    points = sample_symmetric_points(rng, yaws[index], centre)
    normals = np.array([make_yaw_rotation(yaw)[0] for yaw in yaws])
    assert find_mirror_plane(points, normals) == index
    assert find_mirror_plane(points[:50], normals, centre, references=points) == index


def test_mirror_plane_refinement_converges(rng):
    yaw, centre = rng.uniform(0, 7), rng.normal(size=3)
    points = sample_symmetric_points(rng, yaw, centre)
    normal, plane_point = refine_mirror_plane(
        points, points, np.full(len(points), 0.01), make_yaw_rotation(yaw + 0.02)[0], centre + 0.01
    )
    assert abs(normal @ make_yaw_rotation(yaw)[1]) < 1e-3
    assert abs((plane_point - centre) @ normal) < 1e-3


@pytest.mark.parametrize("distance", [3, 1e5])
def test_free_space_is_in_front_of_hits_only(rng, distance):
    wall, axes = sample_plane(rng)
    sensor = distance * axes[2]
    to_sensor = (sensor - wall) / np.linalg.norm(sensor - wall, axis=1, keepdims=True)
    in_front = wall + 0.2 * to_sensor
    assert compute_free_space_mask(in_front, wall, sensor, 1).all()
    assert not compute_free_space_mask(wall, wall, sensor, 1).any()
    assert not compute_free_space_mask(wall - 0.2 * to_sensor, wall, sensor, 1).any()
    assert not compute_free_space_mask(in_front + 2 * axes[0], wall, sensor, 1).any()
    assert not compute_free_space_mask(in_front, wall, None, 1).any()
    assert compute_free_space_mask(in_front[:0], wall, sensor, 1).shape == (0,)
    assert compute_ray_offsets(in_front, wall, sensor).nearest.tolist() == list(range(len(wall)))


def test_frames_are_orthonormal_and_end_in_their_direction(rng):
    for direction in (*sample_rotation(rng), *np.eye(3), *-np.eye(3)):
        upright, camera = make_upright_axes(direction), make_camera_axes(5 * direction)
        assert upright @ upright.T == pytest.approx(np.eye(3))
        assert np.linalg.det(upright) == pytest.approx(1)
        assert upright[2] == pytest.approx(direction)
        assert camera @ camera.T == pytest.approx(np.eye(3), abs=1e-6)
        assert camera[2] == pytest.approx(direction, abs=1e-6)


@pytest.mark.parametrize("axis", UPRIGHT)
def test_upright_axes_equal_the_named_frame(axis):
    assert make_upright_axes(UPRIGHT[axis][2]) == pytest.approx(get_axis_frame(axis))


def test_up_defaults_to_z():
    assert resolve_up(None, "-y", "x") == "-y"
    assert resolve_up("auto", "x") == "auto"
    assert resolve_up(None, None) == "z"
    assert get_axis_frame("auto") is UPRIGHT["z"]


def test_trimmed_box_ignores_outliers(rng):
    box = Box(rng.normal(size=3), rng.uniform(1, 3, 3), make_yaw_rotation(rng.uniform(0, 7)))
    points = rng.permutation(np.concatenate([box.corners.repeat(200, axis=0), rng.normal(0, 50, (4, 3))]))
    trimmed = compute_min_upright_box(points, 0.01)
    assert sorted(trimmed.size) == pytest.approx(sorted(box.size), abs=0.03)
    assert trimmed.centre == pytest.approx(box.centre, abs=1e-6)
    assert compute_min_upright_box(points).diagonal > 3 * box.diagonal
    assert compute_diagonal(points @ box.axes.T, 0.01) == pytest.approx(box.diagonal)
    assert compute_diagonal(box.corners @ box.axes.T) == pytest.approx(box.diagonal)
