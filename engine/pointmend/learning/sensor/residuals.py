"""Residual statistics that characterise a sensor's errors. Lengths are relative to the object's diagonal.

A point's residual is its range minus the range of the surface that its neighbouring rays hit. Real edges and thin parts
also produce residuals, so the statistics are meaningful only relative to those of simulated scans.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pointmend.geometry.frame import make_yaw_rotation
from pointmend.geometry.pca import compute_pca
from pointmend.geometry.registration.rays import NEIGHBOUR_COUNT, Rays
from pointmend.geometry.search import find_knn

_POSITIVE_BIN_EDGES = np.array([0.03, 0.045, 0.065, 0.09, 0.125, 0.17, 0.23, 0.31, 0.42, 0.6])
BIN_EDGES = np.concatenate([-_POSITIVE_BIN_EDGES[::-1], _POSITIVE_BIN_EDGES])  # of the residual histogram
INLIER_BIN = len(_POSITIVE_BIN_EDGES) - 1  # the central bin
SLOPE_EDGES = np.array([0.6, 1.2, 2.2])  # bin edges of range difference divided by lateral distance
_EXTENT_AXES = np.concatenate([make_yaw_rotation(yaw) for yaw in np.radians([0, 30, 60])]).T
_PATCH_COUNT, _SMALL_PATCH_SIZE, _LARGE_PATCH_SIZE = 40, 12, 48


class Residuals(NamedTuple):
    histogram: np.ndarray  # (2, bins) residual distribution of surface points and of edge points
    edge_fraction: float
    boundary_fraction: float  # fraction of points with no returns on one side
    slope_histogram: np.ndarray  # fraction of points in each slope bin
    small_patch_std: float  # typical deviation from a local surface fit to `_SMALL_PATCH_SIZE` neighbours
    large_patch_std: float  # the same for `_LARGE_PATCH_SIZE` neighbours
    extent_growth: float  # mean increase of the bounding-box extents due to outliers


def compute_edge_mask(rays: Rays, diagonal: float) -> np.ndarray:
    """Return an (N,) mask of the points on a silhouette boundary or at a depth discontinuity."""
    differences = np.sort(rays.range_differences, axis=1)
    return (rays.boundary_score > 0.3) | (
        differences[:, -3] - differences[:, 2] > 0.05 * diagonal + 2 * rays.knn_distance
    )


def compute_slope_bins(rays: Rays) -> np.ndarray:
    differences = np.sort(rays.range_differences, axis=1)
    return np.searchsorted(SLOPE_EDGES, (differences[:, -3] - differences[:, 2]) / (0.7 * rays.knn_distance))


def compute_residuals(scans: Sequence[tuple[np.ndarray, np.ndarray]]) -> Residuals:
    """Pool (shuffled points, sensor position) `scans`, each scaled to a diagonal of 1, with equal weight per scan."""
    histogram = np.zeros((2, len(BIN_EDGES) - 1))
    slope_histogram = np.zeros(len(SLOPE_EDGES) + 1)
    fractions = []
    lengths = []
    for points, sensor in scans:
        rays = Rays.from_points(points, sensor)
        bins = np.clip(np.searchsorted(BIN_EDGES, _compute_range_residuals(rays)) - 1, 0, len(BIN_EDGES) - 2)
        edge_mask = compute_edge_mask(rays, 1)
        np.add.at(histogram, (edge_mask.astype(int), bins), 1 / len(points))
        slope_histogram += np.bincount(compute_slope_bins(rays), minlength=len(slope_histogram)) / len(points)
        inliers = points[bins == INLIER_BIN] if np.sum(bins == INLIER_BIN) > NEIGHBOUR_COUNT else points
        extent_growth = np.mean(np.ptp(points @ _EXTENT_AXES, axis=0) - np.ptp(inliers @ _EXTENT_AXES, axis=0))
        fractions.append((edge_mask.mean(), np.mean(rays.boundary_score > 0.3)))
        lengths.append(
            (
                _estimate_patch_std(inliers, _SMALL_PATCH_SIZE),
                _estimate_patch_std(inliers, _LARGE_PATCH_SIZE),
                extent_growth,
            )
        )
    edge_fraction, boundary_fraction = np.mean(fractions, axis=0)
    histogram /= histogram.sum(axis=1, keepdims=True) + 1e-9
    return Residuals(
        histogram, edge_fraction, boundary_fraction, slope_histogram / len(scans), *np.median(lengths, axis=0)
    )


def _compute_range_residuals(rays: Rays) -> np.ndarray:
    # An inlier has two neighbours at a similar range, even on a wire or at grazing incidence.
    second_smallest = np.take_along_axis(
        rays.range_differences, np.argsort(np.abs(rays.range_differences), axis=1)[:, 1:2], axis=1
    )[:, 0]
    # So does a point on a ghost surface, but that has nearer returns on all sides.
    nearer = rays.range_differences > _POSITIVE_BIN_EDGES[1]
    count = nearer.sum(axis=1)
    one_sided = (
        np.linalg.norm((rays.neighbour_offsets * nearer[..., None]).sum(axis=1), axis=1)
        > 0.2 * count * rays.knn_distance
    )
    return np.where((count < 4) | one_sided, second_smallest, np.sort(rays.range_differences, axis=1)[:, -3])


def _estimate_patch_std(points: np.ndarray, patch_size: int) -> float:
    """Return the RMS residual of quadric fits to `patch_size` neighbours. A low quantile excludes creased patches."""
    patches = points[find_knn(points[:_PATCH_COUNT], points, min(patch_size, len(points)))].astype(float)
    centroids, _, eigenvectors = compute_pca(patches)
    height, u, v = np.moveaxis((patches - centroids[:, None]) @ eigenvectors, 2, 0)
    basis = np.linalg.qr(np.stack([np.ones_like(u), u, v, u * u, u * v, v * v], axis=2))[0]
    residuals = np.square(height).sum(axis=1) - np.square(height[:, None] @ basis).sum(axis=(1, 2))
    return float(np.sqrt(np.quantile(np.abs(residuals), 0.35) / (patches.shape[1] - 6)))
