"""A scene's up axis, from its floor."""

import numpy as np

from pointmend.geometry.cloud import subsample_indices
from pointmend.geometry.frame import AXES, UPRIGHT, Axis, find_nearest_axis
from pointmend.geometry.pca import estimate_normals
from pointmend.geometry.scene.ground import find_ground
from pointmend.geometry.scene.voxels import compute_robust_bounds, downsample_voxels
from pointmend.geometry.search import find_knn

_SAMPLE_COUNT, _MAX_VOXEL_COUNT, _GRID_SIZE = 60_000, 12_000, 200
_MIN_VOXEL_COUNT = 200
_MIN_FLOOR_COSINE = np.cos(np.radians(30))
_MIN_FLOOR_FRACTION = 0.02  # of the surface
_MAX_BELOW_RATIO = 0.2  # of the surface under a floor to that above it
_AXIS_PRIORS = {"z": 1.5, "y": 1.25}  # relative to the other axes, which are rare


def score_up_axes(points: np.ndarray) -> dict[Axis, float]:
    """Return each axis's score as the up axis of the (N, 3) `points`, or 0 if it has no floor.

    A floor is a plane with almost nothing under it. The score is its area divided by the median height of the objects:
    walls and ceilings are such planes too, but objects are further from them. It is reduced by the area of an
    opposite plane, as walls come in pairs and ceilings are seldom scanned.
    """
    points = points[subsample_indices(len(points), _SAMPLE_COUNT)]
    extent = float(np.ptp(compute_robust_bounds(points), axis=0).max()) or 1.0
    # After voxel downsampling, point counts are proportional to areas.
    indices, _, voxel_size = downsample_voxels(points, extent / _GRID_SIZE, _MAX_VOXEL_COUNT)
    if len(points := points[indices]) < _MIN_VOXEL_COUNT:
        return dict.fromkeys(AXES, 0.0)
    normals = estimate_normals(points, find_knn(points, points, 12))
    heights = {axis: find_ground(points, UPRIGHT[axis]).compute_heights(points) / voxel_size for axis in AXES}
    floors = {
        axis: (np.abs(heights[axis]) < 1) & (np.abs(normals @ UPRIGHT[axis][2]) > _MIN_FLOOR_COSINE) for axis in AXES
    }
    floors = {
        axis: mask
        for axis, mask in floors.items()
        if mask.mean() >= _MIN_FLOOR_FRACTION
        and np.mean(heights[axis] < -1) <= _MAX_BELOW_RATIO * np.mean(heights[axis] > 1)
    }
    objects = ~np.any([np.zeros(len(points), bool), *floors.values()], axis=0)
    scores = dict.fromkeys(AXES, 0.0)
    for axis, mask in floors.items() if objects.any() else ():
        area = mask.mean()
        opposite_area = np.mean(floors.get(find_nearest_axis(-UPRIGHT[axis][2]), 0))
        scores[axis] = float(area**2 / (area + opposite_area) / max(np.median(np.abs(heights[axis][objects])), 1))
    return scores


def estimate_scene_up(points: np.ndarray) -> Axis:
    """Return the up axis of the scene with the (N, 3) `points`; z unless another axis clearly has the floor."""
    scores = score_up_axes(points)
    return max(AXES, key=lambda axis: scores[axis] * _AXIS_PRIORS.get(axis, 1))
