"""Alignment of a fixed-size box to an object's points, for example after pasting it into the next frame."""

from dataclasses import replace

import numpy as np

from pointmend.geometry.box import Box
from pointmend.geometry.frame import make_yaw_rotation

_YAW_ANGLES = np.radians(np.arange(-24, 25, 1.5))
_MAX_TRANSLATION = 0.75  # as a fraction of the box's longer side
_GRID_RESOLUTION = 24  # cells across the shorter side, or across a third of the longer side
_MIN_POINT_COUNT = 5


def _make_score_kernel(half_extents: np.ndarray, cell_size: float, local_sensor: np.ndarray | None) -> np.ndarray:
    """Return a 2D grid of per-point scores for a rectangle: negative outside, highest on sensor-facing sides."""
    cell_counts = np.ceil(half_extents / cell_size).astype(int) + _GRID_RESOLUTION // 4
    positions = np.stack(
        np.meshgrid(*(np.arange(-count, count + 1) * cell_size for count in cell_counts), indexing="ij"), axis=-1
    )
    outside = (np.abs(positions) - half_extents).max(axis=-1)
    depth = -outside
    if local_sensor is not None and (facing_mask := np.abs(local_sensor) > half_extents).any():
        depth = (half_extents - positions * np.sign(local_sensor))[..., facing_mask].min(axis=-1)
    return np.where(outside > 0, -np.minimum(outside / cell_size, 1.5), 0.4 + np.exp(-np.abs(depth) / (4 * cell_size)))


def snap_box(box: Box, world: np.ndarray, sensor: np.ndarray | None = None) -> Box:
    """Return `box` translated and yawed in its xy plane to enclose the most points and intersect the fewest.

    `world` is (N, 3), without ground points. With fewer than `_MIN_POINT_COUNT` at its height, `box` is unchanged.
    """
    from scipy.signal import fftconvolve

    local, half_extents = (world - box.centre) @ box.axes.T, box.size[:2] / 2
    # Points far above the box belong to walls or trees.
    weights = np.select([local[:, 2] < -0.6 * box.size[2], local[:, 2] < 0.65 * box.size[2]], [0, 1], -1)
    if (weights > 0).sum() < _MIN_POINT_COUNT or not half_extents.all():
        return box
    cell_size = 2 * max(half_extents.min(), half_extents.max() / 3) / _GRID_RESOLUTION
    search_radius = 2 * _MAX_TRANSLATION * half_extents.max()
    local_sensor = None if sensor is None else box.axes @ (sensor - box.centre)
    steps = int(search_radius / cell_size)
    offsets = np.arange(-steps, steps + 1) * cell_size
    position_prior = np.maximum(1 - 0.5 * (offsets[:, None] ** 2 + offsets**2) / search_radius**2, 0)
    best_score, best_box = 0.0, box
    for yaw in _YAW_ANGLES:
        axes = make_yaw_rotation(yaw)
        kernel = _make_score_kernel(
            half_extents, cell_size, None if local_sensor is None else (axes @ local_sensor)[:2]
        )
        edges = [(np.arange(count + 2 * steps + 1) - count / 2 - steps) * cell_size for count in kernel.shape]
        counts = np.histogramdd(local @ axes[:2].T, edges, weights=weights)[0]
        # The square root prevents a dense neighbouring object from dominating the score.
        scores = fftconvolve(np.sqrt(counts.clip(0)), kernel[::-1, ::-1], "valid")
        scores -= fftconvolve(np.sqrt(-counts.clip(None, 0)), (kernel > 0).astype(float), "valid")
        scores *= position_prior * (1 - 0.1 * (yaw / _YAW_ANGLES[-1]) ** 2)
        if scores.max() > best_score + 1e-6:
            translation = offsets[list(np.unravel_index(scores.argmax(), scores.shape))]
            best_score = scores.max()
            best_box = replace(box, centre=box.centre + translation @ axes[:2] @ box.axes, axes=axes @ box.axes)
    return best_box
