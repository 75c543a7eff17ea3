"""Outlier detection for one object's points."""

import numpy as np

from pointmend.geometry.scene.clusters import build_neighbour_links, label_components
from pointmend.geometry.scene.voxels import compute_robust_bounds, downsample_voxels


def find_outliers(points: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of the (N, 3) `points` that are isolated or in very small connected components."""
    low, high = compute_robust_bounds(points)
    diagonal = float(np.linalg.norm(high - low))
    if len(points) < 20 or not diagonal:
        return np.zeros(len(points), bool)
    first_indices, voxel_indices, voxel_size = downsample_voxels(points, diagonal / 150, 200_000)
    labels = label_components(len(first_indices), *build_neighbour_links(points[first_indices], 2.5 * voxel_size))
    sizes = np.bincount(labels)
    return (sizes < min(max(4, 0.002 * len(first_indices)), int(sizes.max())))[labels[voxel_indices]]
