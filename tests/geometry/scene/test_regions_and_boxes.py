from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from overlap import compute_box_iou

from pointmend.geometry.box import Box
from pointmend.geometry.frame import UPRIGHT, make_yaw_rotation
from pointmend.geometry.scene.box_fitting import fit_box, fit_completion_box, move_box_face, rotate_box_axes
from pointmend.geometry.scene.cleanup import find_outliers
from pointmend.geometry.scene.screen_selection import ScreenRegion, ViewProjection
from pointmend.geometry.symmetry import find_mirror_plane

MAP_ORIGIN = np.array([500_000.0, 5_400_000, 200])
# A view along -z from 10 units above MAP_ORIGIN, at 100 pixels per unit.
TOP_VIEW = ViewProjection(
    np.array(
        [
            [100.0, 0, 0, -100 * MAP_ORIGIN[0]],
            [0, 100, 0, -100 * MAP_ORIGIN[1]],
            [0, 0, 0, 1],
            [0, 0, -1, MAP_ORIGIN[2] + 10],
        ]
    ),
    100,
    100,
)
UP = np.array([0, 0, 1.0])


@given(st.integers(0, 1000))
def test_lasso_selects_points_inside_polygon(seed):
    rng = np.random.default_rng(seed)
    angles = np.sort(rng.uniform(0, 2 * np.pi, 12))
    polygon = 50 + np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(20, 70, (12, 1))
    points = rng.random((2000, 3), np.float32)
    inside = np.isin(np.arange(2000), ScreenRegion(TOP_VIEW, "lasso", polygon).select_points(points, MAP_ORIGIN))
    assert (inside == Path(polygon).contains_points(points[:, :2] * 100)).mean() > 0.95


def test_rectangle_selects_all_depths_and_brush_selects_visible_front_surface():
    front_points = np.random.default_rng(0).random((3000, 3), np.float32) * np.float32([1, 1, 0])
    points = np.concatenate([front_points, front_points - np.float32([0, 0, 2])])
    stroke = np.array([[20.0, 20], [60, 60]])
    selected = ScreenRegion(TOP_VIEW, "rectangle", stroke).select_points(points, MAP_ORIGIN)
    assert len(selected) == pytest.approx(6000 * 0.16, rel=0.15)
    assert (selected >= 3000).sum() == len(selected) / 2
    brush = ScreenRegion(TOP_VIEW, "brush", stroke, 5)
    painted = brush.select_points(points, MAP_ORIGIN)
    assert len(painted) > 100
    assert painted.max() < 3000
    assert np.ptp(points[painted, :2], axis=1).max() < 0.1
    assert np.array_equal(brush.select_points(points, MAP_ORIGIN, np.arange(6000) >= 3000), painted + 3000)


def test_find_frontmost_returns_nearest_point_per_pixel_block():
    points = np.random.default_rng(0).random((50_000, 3), np.float32)
    indices = TOP_VIEW.find_frontmost(points, MAP_ORIGIN, np.ones(len(points), bool), 10)
    assert len(indices) == 100
    assert points[indices, 2].min() > 0.97


@given(st.floats(0, 6.28), st.sampled_from("xyz"))
def test_fit_box_aligns_with_two_observed_sides(yaw, up):
    rng = np.random.default_rng(0)
    corner = np.concatenate([rng.random((500, 3)) * [4, 0, 1.5], rng.random((300, 3)) * [0, 1.8, 1.5]])
    axes = make_yaw_rotation(yaw) @ UPRIGHT[up]
    truth = Box(np.array([2, 0.9, 0.75]) @ axes + MAP_ORIGIN, np.array([4, 1.8, 1.5]), axes)
    assert compute_box_iou(fit_box(corner @ axes + MAP_ORIGIN, axes[2]), truth) > 0.93
    assert fit_box(corner @ axes + MAP_ORIGIN, axes[2], rotate_box_axes(truth)).axes[0] @ axes[1] > 0.99


def test_completion_box_ignores_generated_outliers():
    points = np.random.default_rng(0).random((3000, 3)) * [4, 2, 1]
    box = fit_completion_box(points[points[:, 0] < 1], np.concatenate([points, [[9, 1, 3]]]), UP)
    assert box.size == pytest.approx([4, 2, 1], rel=0.05)


def test_box_overlap_and_edits():
    box = Box(MAP_ORIGIN, np.array([2.0, 2, 1]), np.eye(3))
    assert compute_box_iou(box, replace(box, axes=make_yaw_rotation(np.pi / 4))) == pytest.approx(2**-0.5)
    assert compute_box_iou(box, replace(box, centre=MAP_ORIGIN + 5)) == 0
    longer = move_box_face(box, 0, -1, 2)
    assert compute_box_iou(box, longer) == pytest.approx(0.5)
    assert longer.corners[:, 0].max() == box.corners[:, 0].max()
    assert compute_box_iou(longer, rotate_box_axes(longer)) == pytest.approx(1)
    assert (move_box_face(box, 2, 1, -9).size > 0).all()


def test_find_outliers_flags_isolated_points_but_not_sparse_regions():
    rng = np.random.default_rng(0)
    dense, sparse = rng.random((3000, 3)) * [1, 1, 0], rng.random((150, 3)) * [0, 1, 1]
    outliers = rng.random((8, 3)) * [0.6, 1, 0.6] + 0.35
    outlier_mask = find_outliers(np.concatenate([dense, sparse, outliers]).astype(np.float32))
    assert outlier_mask[-8:].all()
    assert outlier_mask[:-8].sum() < 15


def test_find_mirror_plane_returns_symmetry_normal():
    half = np.random.default_rng(0).random((500, 3)) ** 3
    shape = np.concatenate([half, half * [-1, 1, 1]])
    assert find_mirror_plane(shape, np.eye(3)[1::-1], np.array([0, 0.5, 0.5])) == 1
