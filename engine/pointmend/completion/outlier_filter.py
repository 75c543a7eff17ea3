"""Removal of sensor outliers, with the point filter that an adapted model learned for that sensor."""

from dataclasses import replace

import numpy as np
import torch

from pointmend.completion.observation import Observation
from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.registration.rays import MIN_POINT_COUNT, Rays, find_other_neighbours
from pointmend.geometry.search import compute_nearest_distances
from pointmend.networks.point_filter import PointFilter

_MAX_OUTLIER_FRACTION = 0.4  # a higher outlier fraction means that the scan is out of the filter's distribution
_INLIER_RADIUS = 0.015  # as a fraction of the bounding-box diagonal
_CHUNK_SIZE = 100_000


def compute_point_features(points: np.ndarray, scan: np.ndarray, sensor: np.ndarray) -> np.ndarray:
    """Return (N, F) float32 features of the neighbourhoods of `points` in `scan`, invariant to pose and scale."""
    sample = scan[:256]
    diagonal = compute_diagonal(sample, 0.02) + 1e-30
    rays, offsets = Rays.from_points(points, sensor, scan), scan[find_other_neighbours(points, scan)] - points[:, None]
    distances, radius = np.linalg.norm(offsets, axis=2), rays.knn_distance[:, None]
    cosines = np.einsum("nkc,nc->nk", offsets, points - sensor) / rays.ranges[:, None] / (distances + 1e-9 * diagonal)
    near_range, far_range = np.quantile(np.linalg.norm(sample - sensor, axis=1), (0.05, 0.95))
    columns = [
        np.arcsinh(np.sort(rays.range_differences, axis=1) / (0.02 * diagonal)),
        np.arcsinh(rays.range_differences[:, :3] / (0.02 * diagonal)),
        np.log(distances[:, (0, 1, 2, 4, 9)] / radius + 0.05),
        np.log(radius / (0.03 * diagonal) + 0.05),
        np.linalg.norm(rays.neighbour_offsets[:, :1], axis=2) / radius * 3,
        rays.boundary_score[:, None] * 3,
        cosines.mean(axis=1, keepdims=True) * 2,
        np.abs(cosines).mean(axis=1, keepdims=True) * 2,
        np.clip((rays.ranges[:, None] - (near_range, far_range)) / diagonal * 3, -3, 3),
    ]
    return np.column_stack(columns).astype(np.float32)


@torch.no_grad()
def _classify_outliers(
    points: np.ndarray, scan: np.ndarray, sensor: np.ndarray, point_filter: PointFilter
) -> np.ndarray:
    return point_filter(torch.from_numpy(compute_point_features(points, scan, sensor))).numpy() > 0


def remove_outliers(observation: Observation, point_filter: PointFilter | None) -> Observation:
    """Return `observation` without the outliers that `point_filter` detects, or the same object if there are none."""
    points = observation.points
    if point_filter is None or observation.sensor is None or len(points) < MIN_POINT_COUNT:
        return observation
    outlier_mask = _classify_outliers(points, points, observation.sensor, point_filter)
    return (
        replace(observation, points=points[~outlier_mask])
        if 0 < outlier_mask.mean() < _MAX_OUTLIER_FRACTION
        else observation
    )


def compute_outlier_mask(
    points: np.ndarray, raw: Observation, filtered: Observation, point_filter: PointFilter | None
) -> np.ndarray:
    """Return the (N,) outlier mask of a scan's `points`, given their subsample `raw` and its inliers `filtered`."""
    outlier_mask = np.zeros(len(points), bool)
    if point_filter and len(filtered.points) < len(raw.points) and raw.sensor is not None:
        diagonal = compute_diagonal(filtered.points)
        candidates = np.flatnonzero(compute_nearest_distances(points, filtered.points) > _INLIER_RADIUS * diagonal)
        for start in range(0, len(candidates), _CHUNK_SIZE):
            chunk = candidates[start : start + _CHUNK_SIZE]
            outlier_mask[chunk] = _classify_outliers(points[chunk], raw.points, raw.sensor, point_filter)
    return outlier_mask
