"""Separation of identical objects that touch in a row, such as chairs or lockers.

The row is periodic: its overlap with a translated copy peaks at the width of one object. A sofa or a wall overlaps
itself at every translation, and a table at none.
"""

import numpy as np
from scipy.spatial import cKDTree

from pointmend.geometry.cloud import subsample_indices
from pointmend.geometry.frame import make_yaw_rotation
from pointmend.geometry.scene.voxels import downsample_voxels
from pointmend.geometry.yaw import estimate_dominant_yaw

MIN_ROW_POINT_COUNT = 300  # needed to detect the period
_PERIODS = np.linspace(0.1, 0.8, 36)  # as fractions of the row's length
_MIN_OVERLAP = 0.4
_MIN_PROMINENCE = 0.12
_MIN_PROMINENCE_WITH_SIDES = 0.015


def split_row(upright: np.ndarray) -> np.ndarray:
    """Return (N,) instance labels from 0 for the (N, 3) z-up points `upright`; all 0 if they are one object."""
    single_instance = np.zeros(len(upright), np.int64)
    centred = upright - upright.mean(axis=0)
    centred /= np.ptp(centred, axis=0).max() or 1
    yaw = estimate_dominant_yaw(centred[subsample_indices(len(centred), 2000)].astype(np.float32))
    points = centred @ make_yaw_rotation(yaw).T
    if np.ptp(points[:, 1]) > np.ptp(points[:, 0]):
        points = points[:, [1, 0, 2]]
    low, high = np.quantile(points, (0.005, 0.995), axis=0)
    length, depth, height = high - low
    periods = _PERIODS * length
    count = np.rint(length / periods)
    # The period must be a plausible width for the depth and height, and divide the row's length.
    plausible = (periods >= 0.7 * depth) & (periods >= 0.45 * height) & (periods <= 1.4 * max(depth, height))
    plausible &= (count >= 2) & (np.abs(length / periods - count) <= 0.25) & (min(depth, height) >= 0.35 * periods)
    if not plausible.any():
        return single_instance
    tolerance = 0.07 * min(depth, height)
    sample = points[downsample_voxels(points, 0.7 * tolerance, 1500)[0]]
    tree = cKDTree(sample)
    in_range = (periods >= periods[plausible][0] / 2) & (periods <= periods[plausible][-1])
    periods, count, plausible = periods[in_range], count[in_range], plausible[in_range]
    overlaps = np.array([_compute_self_overlap(sample, tree, period, low[0], high[0], tolerance) for period in periods])
    minima = np.array([overlaps[(periods >= 0.5 * s) & (periods <= s)].min() for s in periods])
    prominence = np.where(plausible & (overlaps >= _MIN_OVERLAP), overlaps - minima, 0)
    best = np.argmax(prominence)
    # The side faces between two objects make a peak in the histogram along the row.
    profile = np.histogram(sample[:, 0], 12 * int(count[best]), (low[0], high[0]))[0]
    boundary_counts = np.lib.stride_tricks.sliding_window_view(profile, 4)[10::12].max(axis=1)
    has_sides = boundary_counts.min() >= 1.8 * np.median(profile)
    if prominence[best] < (_MIN_PROMINENCE_WITH_SIDES if has_sides else _MIN_PROMINENCE):
        return single_instance
    return np.clip((points[:, 0] - low[0]) / length * count[best], 0, count[best] - 1).astype(np.int64)


def _compute_self_overlap(
    points: np.ndarray, tree: cKDTree, period: float, start: float, end: float, tolerance: float
) -> float:
    """Return the overlap fraction of `points` with their translations by ±`period` in x, within [`start`, `end`]."""
    translated = np.concatenate([points + np.array([period, 0, 0]), points - np.array([period, 0, 0])])
    translated = translated[(translated[:, 0] >= start) & (translated[:, 0] <= end)]
    distances = tree.query(translated, distance_upper_bound=2 * tolerance)[0]
    return float(np.exp(-((distances / tolerance) ** 2) / 2).mean())
