"""Voxel downsampling of a scene to a maximum point count, with the mapping from points to voxels."""

import numpy as np

from pointmend.geometry.cloud import subsample_indices
from pointmend.geometry.kernels.cpu_kernels import compile_kernel

_OUTLIER_FRACTION = 0.002


@compile_kernel
def _assign_voxels(
    points: np.ndarray, corner: np.ndarray, voxel_size: float, max_count: int, voxel_indices: np.ndarray
) -> np.ndarray:
    """Fill `voxel_indices`, and return the first point index per occupied voxel; none if there are over `max_count`."""
    mask = (1 << int(np.log2(max_count + 1) + 2)) - 1
    keys, values = np.full(mask + 1, -1, np.int64), np.empty(mask + 1, np.int32)
    first_indices, count = np.empty(max_count, np.int64), 0
    for i in range(len(points)):
        key = 0
        for axis in range(3):
            key = key << 21 | int(min(max((points[i, axis] - corner[axis]) / voxel_size + 2**20, 0), 2**21 - 1))
        slot = (key * 0x2545F4914F6CDD1D >> 32) & mask
        while keys[slot] != -1 and keys[slot] != key:
            slot = (slot + 1) & mask
        if keys[slot] == -1:
            if count == max_count:
                return first_indices[:0]
            keys[slot], values[slot], first_indices[count] = key, count, i
            count += 1
        voxel_indices[i] = values[slot]
    return first_indices[:count]


def compute_robust_bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum corners of (N, D) `points`, trimming `_OUTLIER_FRACTION` on each side."""
    low, high = np.quantile(
        points[subsample_indices(len(points), 50_000)], (_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION), axis=0
    )
    return low, high


def downsample_voxels(points: np.ndarray, min_size: float, max_count: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Select one of the (N, 3) `points` per voxel, with at most `max_count` voxels of at least `min_size`.

    Return the (M,) indices of the selected points, the (N,) voxel index of every point, and the voxel size.
    """
    voxel_indices, voxel_size, max_count = np.empty(len(points), np.int32), min_size, min(max_count, len(points))
    while len(points) and not len(
        first_indices := _assign_voxels(points, points[0].astype(float), voxel_size, max_count, voxel_indices)
    ):
        voxel_size *= 1.4
    return first_indices if len(points) else np.zeros(0, np.int64), voxel_indices, voxel_size
