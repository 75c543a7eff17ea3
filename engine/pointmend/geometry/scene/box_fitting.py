"""Fitting and editing upright boxes around scans and completions."""

from dataclasses import replace

import numpy as np

from pointmend.geometry.box import Box, compute_bounding_box
from pointmend.geometry.cloud import subsample_indices
from pointmend.geometry.frame import make_upright_axes, make_yaw_rotation
from pointmend.geometry.scene.voxels import downsample_voxels

_ANGLES = np.radians(np.arange(0, 90, 0.5))
_OUTLIER_FRACTIONS = (0.005, 0.025)  # of measured and of generated points
_MIN_EXTENT_RATIO = 1e-3  # to the longest extent


def _estimate_yaw(upright: np.ndarray) -> float:
    """Return the yaw that puts `upright` closest to its bounding rectangle's edges. Minimum area fails on L-shapes."""
    upright = upright[subsample_indices(len(upright), 20_000)]
    size = float(np.ptp(upright, axis=0).max()) or 1.0
    xy = upright[downsample_voxels(upright, size / 60, 3000)[0], :2] / size
    cos, sin = np.cos(_ANGLES), np.sin(_ANGLES)
    projections = np.stack([np.column_stack([cos, sin]), np.column_stack([-sin, cos])]) @ xy.T
    low, high = np.quantile(projections, (0.01, 0.99), axis=2, keepdims=True)
    distances = np.abs(np.minimum(projections - low, high - projections)).min(axis=0)
    return float(_ANGLES[np.argmax((1 / (distances + 0.02)).sum(axis=1))])


def _clamp_extents(box: Box) -> Box:
    return replace(box, size=np.maximum(box.size, _MIN_EXTENT_RATIO * (box.size.max() or 1)))


def fit_box(world: np.ndarray, up: np.ndarray, reference: Box | None = None) -> Box:
    """Return an upright box around (N, 3) `world`. Its x axis is its longer side, or the closest to that of
    `reference`."""
    axes = make_upright_axes(up)
    axes = make_yaw_rotation(_estimate_yaw((world - world.mean(axis=0)) @ axes.T)) @ axes
    if reference is not None:
        candidates = [make_yaw_rotation(quarter * np.pi / 2) @ axes for quarter in range(4)]
        axes = max(candidates, key=lambda candidate: candidate[0] @ reference.axes[0])
    box = compute_bounding_box(world, axes)
    return _clamp_extents(box if reference is not None or box.size[0] >= box.size[1] else rotate_box_axes(box))


def fit_completion_box(
    measured: np.ndarray, generated: np.ndarray, up: np.ndarray, reference: Box | None = None
) -> Box:
    """Return the upright box around the `measured` and `generated` points, excluding `_OUTLIER_FRACTIONS` of them."""
    points = np.concatenate([measured, generated])
    axes = fit_box(points, up, reference).axes
    bounds = [
        _compute_trimmed_bounds(points @ axes.T, fraction) @ axes
        for points, fraction in zip((measured, generated), _OUTLIER_FRACTIONS, strict=True)
        if len(points)
    ]
    return _clamp_extents(compute_bounding_box(np.concatenate(bounds), axes))


def _compute_trimmed_bounds(projections: np.ndarray, fraction: float) -> np.ndarray:
    """Return (2, 3) bounds without `fraction` of the points per side; a tenth of that in z, as legs are sparse."""
    return np.column_stack(
        [
            np.quantile(values, (quantile, 1 - quantile))
            for values, quantile in zip(projections.T, (fraction, fraction, fraction / 10), strict=True)
        ]
    )


def rotate_box_axes(box: Box, quarters: int = 1) -> Box:
    """Return the same volume as `box`, with its axes rotated anticlockwise by `quarters` times 90° about z."""
    axes = np.rint(make_yaw_rotation(quarters * np.pi / 2)) @ box.axes
    return Box(box.centre, box.size[[1, 0, 2]] if quarters % 2 else box.size, axes)


def move_box_face(box: Box, axis: int, sign: int, distance: float) -> Box:
    """Move the face of `box` at `sign` on `axis` outwards by `distance`, keeping the opposite face fixed."""
    size = box.size.copy()
    size[axis] = max(size[axis] + distance, _MIN_EXTENT_RATIO * size.max())
    return Box(box.centre + box.axes[axis] * sign * (size[axis] - box.size[axis]) / 2, size, box.axes)
