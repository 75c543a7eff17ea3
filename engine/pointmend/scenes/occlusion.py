"""KITTI's occlusion level of a box, estimated from the sensor rays that point at it."""

import numpy as np

from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud

OCCLUSION_LEVELS = ("Fully visible", "Partly occluded", "Largely occluded", "Unknown")
UNKNOWN_OCCLUSION = 3
_MAX_OCCLUDED_FRACTIONS = (0.005, 0.35)  # of levels 0 and 1
_MIN_RAY_COUNT = 3
# Rays are tested against the box scaled by the first; hits within the box scaled by the second belong to the object.
_TARGET_SCALE, _OBJECT_SCALE = 0.9, 1.15


def compute_occluded_fraction(box: Box, cloud: Cloud, sensor: np.ndarray) -> float | None:
    """Return the fraction of the rays from `sensor` towards `box` that end before it, or None if there are too few."""
    half_size, start = box.size / 2, box.axes @ (sensor - box.centre)
    ends = (cloud.points + (cloud.origin - box.centre)) @ box.axes.T
    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = ((sign * _TARGET_SCALE * half_size - start) / (ends - start) for sign in (-1, 1))
    # Slab test, in multiples of each ray's length.
    entries, exits = np.minimum(low, high).max(axis=1), np.maximum(low, high).min(axis=1)
    towards_box = (entries < exits) & (entries > 0)
    if towards_box.sum() < _MIN_RAY_COUNT:
        return None
    is_outside = (np.abs(ends[towards_box]) > _OBJECT_SCALE * half_size).any(axis=1)
    return float(np.mean(is_outside & (entries[towards_box] > 1)))


def estimate_occlusion(box: Box, cloud: Cloud, sensor: np.ndarray | None) -> int:
    """Return the index into `OCCLUSION_LEVELS` for `box` in the scene `cloud`."""
    fraction = None if sensor is None else compute_occluded_fraction(box, cloud, sensor)
    return UNKNOWN_OCCLUSION if fraction is None else int(np.searchsorted(_MAX_OCCLUDED_FRACTIONS, fraction))
