"""The free-space test along the sensor rays of one scan. `registration.range_images` rasterises it for many views."""

from typing import NamedTuple

import numpy as np

from pointmend.geometry.search import find_knn

_RAY_COUNT = 6
_RAY_RADIUS, FREE_SPACE_MARGIN = 0.015, 0.025  # fractions of the bounding-box diagonal


class RayOffsets(NamedTuple):
    nearest: np.ndarray  # (N,) index of the measured point whose ray is nearest
    lateral_distances: np.ndarray  # (N,) from that ray
    clearances: np.ndarray  # (N,) range of the first hit on the nearest rays, minus the point's; positive in front


def compute_ray_offsets(
    points: np.ndarray, measured: np.ndarray, sensor: np.ndarray, ray_count: int = _RAY_COUNT
) -> RayOffsets:
    """Locate (N, 3) `points` relative to the `ray_count` nearest rays from `sensor` to (M, 3) `measured` points."""
    queries, hits = points.astype(float) - sensor, measured.astype(float) - sensor
    ranges, hit_ranges = (np.linalg.norm(offsets, axis=1) + 1e-12 for offsets in (queries, hits))
    queries, hits = queries / ranges[:, None], hits / hit_ranges[:, None]
    # Centring preserves the differences between a distant sensor's directions in the float32 search.
    rays = find_knn(queries - hits.mean(axis=0), hits - hits.mean(axis=0), min(ray_count, len(hits)))
    lateral_distances = np.linalg.norm(queries - hits[rays[:, 0]], axis=1) * ranges
    return RayOffsets(rays[:, 0], lateral_distances, hit_ranges[rays].min(axis=1) - ranges)


def compute_free_space_mask(
    points: np.ndarray,
    measured: np.ndarray,
    sensor: np.ndarray | None,
    diagonal: float,
    margin: float = FREE_SPACE_MARGIN,
) -> np.ndarray:
    """Return the (N,) mask of `points` that lie on a ray from `sensor` to `measured`, in front of all nearby hits.

    `margin` is relative to `diagonal`. A direction with no hit is not free space, since it may have been occluded.
    """
    if sensor is None:
        return np.zeros(len(points), bool)
    _, lateral_distances, clearances = compute_ray_offsets(points, measured, sensor)
    return (lateral_distances < _RAY_RADIUS * diagonal) & (clearances > margin * diagonal)
