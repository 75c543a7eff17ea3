"""Conversion of ground truth to the axes and the unit of its scan."""

from dataclasses import replace

import numpy as np

from pointmend.formats.units import METRES_PER_UNIT
from pointmend.geometry.cloud import Cloud, subsample_indices
from pointmend.geometry.frame import UPRIGHT

_COMMON_UNITS = np.array([METRES_PER_UNIT[name] for name in ("m", "cm", "mm", "in", "ft")])


def align_truth_axes(scan: Cloud, truth: Cloud) -> Cloud:
    """Return `truth` in the unit and the axes of `scan`.

    If only one of them is a GLB, the rotation and unit that fit best are used: exporters may or may not convert them.
    """
    from scipy.spatial import KDTree

    scale = truth.metres_per_unit / scan.metres_per_unit if truth.metres_per_unit and scan.metres_per_unit else 1.0
    rotation = np.eye(3)
    if scan.up != truth.up:
        partial_points = scan.points[subsample_indices(len(scan), 128)] + scan.origin
        tree = KDTree(truth.points[subsample_indices(len(truth), 2048)] + truth.origin)
        rotations = [UPRIGHT["y"].T @ UPRIGHT[axis] for axis in ("y", "z", "x", "-y", "-z", "-x")]
        scales = [scale, *(1 / _COMMON_UNITS if truth.up else _COMMON_UNITS)]
        candidates = [(factor, matrix if truth.up else matrix.T) for factor in scales for matrix in rotations]
        distances = np.array([s * tree.query(partial_points @ matrix.T / s)[0].mean() for s, matrix in candidates])
        # For symmetric shapes, prefer the declared unit and the more common axis.
        scale, rotation = candidates[np.argmax(distances <= 1.05 * distances.min())]
    normals = None if truth.normals is None else (truth.normals @ rotation).astype(np.float32)
    points, origin = (truth.points @ rotation * scale).astype(np.float32), truth.origin @ rotation * scale
    unit = truth.metres_per_unit if scale == 1 else scan.metres_per_unit
    return replace(truth, points=points, origin=origin, normals=normals, up=scan.up, metres_per_unit=unit)
