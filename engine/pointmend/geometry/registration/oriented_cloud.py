"""The measurements of an object from one or more views: oriented points and range images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.pca import compute_local_pca
from pointmend.geometry.registration.poses import NearestPointGrid, build_nearest_grid
from pointmend.geometry.registration.range_images import RangeImages
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.geometry.search import compute_knn_distances, find_knn, sample_farthest_indices

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

_SMALL_K, _LARGE_K = 12, 48  # neighbour counts
_MAX_NOISE_PER_RANGE = 0.0025  # upper bound on a depth camera's correlated noise
_NOISE_THRESHOLD = 0.007  # as a fraction of the diagonal
_NOISE_QUANTILE = 0.3
_VOXEL_SIZE = 0.011  # of a fused surface, as a fraction of its diagonal
_MAX_IMAGE_COUNT = 32


@dataclass(frozen=True, eq=False)
class OrientedPointCloud:
    """z is up, and lengths are in the scans' own units."""

    points: np.ndarray  # (N, 3) float32 in random order, near the origin
    normals: np.ndarray  # (N, 3) float32, towards the sensor where it is known
    images: RangeImages
    noise: float  # approximate standard deviation of the points from the true surface
    spacing: float

    @classmethod
    def from_points(cls, points: np.ndarray, sensor: np.ndarray | None) -> "OrientedPointCloud":
        """Return the smoothed (N, 3) `points` of one scan, without isolated points."""
        points = np.ascontiguousarray(points, np.float32)
        knn_distances = compute_knn_distances(points, points, min(5, len(points)))[:, -1]
        spacing, diagonal = float(np.median(knn_distances)) * 0.85, compute_diagonal(points)
        pca = compute_local_pca(points, points, _SMALL_K)
        noise = pca.estimate_noise(_NOISE_QUANTILE)
        if sensor is not None:
            # Correlated noise shows only in larger neighbourhoods, where only its amplitude separates it from shape.
            max_noise = _MAX_NOISE_PER_RANGE * float(np.linalg.norm(sensor - points.mean(axis=0)))
            correlated_noise = compute_local_pca(points[:128], points, _LARGE_K).estimate_noise(_NOISE_QUANTILE)
            noise = max(noise, min(1.5 * correlated_noise, max_noise))
        if noise > _NOISE_THRESHOLD * diagonal:
            pca = compute_local_pca(points, points, _LARGE_K)
        outward = points - points.mean(axis=0) if sensor is None else sensor - points
        normals = pca.normals * np.where(_compute_dots(pca.normals, outward) < 0, -1, 1)[:, None].astype(np.float32)
        smoothed = points - 0.7 * normals * _compute_dots(points - pca.centroids, normals)[:, None]
        keep_mask = knn_distances <= 3 * spacing
        return cls(
            smoothed[keep_mask],
            normals[keep_mask],
            RangeImages.from_points(points, sensor, max(spacing, 2.5 * noise)),
            noise,
            spacing,
        )

    @cached_property
    def diagonal(self) -> float:
        return compute_diagonal(self.points)

    @cached_property
    def sample_indices(self) -> np.ndarray:
        """The indices of up to 512 points, any prefix of which is a uniform sample."""
        return sample_farthest_indices(self.points[:3000], min(512, len(self.points)))

    @cached_property
    def non_planar_fraction(self) -> float:
        """The fraction of the surface outside its three largest planes. It is 0 for a box's corner."""
        points, normals = self.points[self.sample_indices[:256]], self.normals[self.sample_indices[:256]]
        inlier_mask = (
            np.abs(normals[:64] @ points.T - _compute_dots(normals, points)[:64, None])
            < 0.012 * self.diagonal + 2 * self.noise
        )
        remaining = np.ones(len(points), bool)
        for _ in range(3):
            remaining &= ~inlier_mask[(inlier_mask & remaining).sum(axis=1).argmax()]
        return float(remaining.mean())

    @cached_property
    def offset_points(self) -> np.ndarray:
        """The points displaced along their normals, so that opposite sides of a thin sheet are not neighbours."""
        return self.points + self.normals * np.float32(self.normal_offset)

    @property
    def normal_offset(self) -> float:
        return 0.012 * self.diagonal if len(self.images.cameras) else 0.0

    @cached_property
    def grid(self) -> NearestPointGrid:
        return build_nearest_grid(self.offset_points, self.diagonal)

    @cached_property
    def tree(self) -> "cKDTree":
        """The k-d tree of `offset_points`."""
        from scipy.spatial import cKDTree

        return cKDTree(self.offset_points)

    def apply_pose(self, pose: np.ndarray) -> "OrientedPointCloud":
        normals = self.normals @ pose[:3, :3].T.astype(np.float32)
        return replace(
            self, points=transform_points(self.points, pose), normals=normals, images=self.images.apply_pose(pose)
        )


def transform_points(points: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Return the (..., 3) `points` transformed by the (4, 4) `pose`, as float32."""
    return (points @ pose[:3, :3].T + pose[:3, 3]).astype(np.float32)


def fuse_surfaces(surfaces: Sequence[OrientedPointCloud]) -> tuple[OrientedPointCloud, np.ndarray]:
    """Return the mean of the aligned `surfaces`, and for each of its points the index of the source surface.

    Points in the free space of other views are excluded.
    """
    source_indices = np.repeat(np.arange(len(surfaces)), [len(surface.points) for surface in surfaces])
    order = np.random.default_rng(0).permutation(len(source_indices))
    points = np.concatenate([surface.points for surface in surfaces])[order]
    normals = np.concatenate([surface.normals for surface in surfaces])[order]
    cameras, depths = map(np.concatenate, zip(*(surface.images for surface in surfaces), strict=True))
    images = RangeImages(cameras[:_MAX_IMAGE_COUNT], depths[:_MAX_IMAGE_COUNT])
    noise = float(np.median([surface.noise for surface in surfaces]))
    diagonal = compute_diagonal(points)
    voxel_size = _VOXEL_SIZE * diagonal

    offset_points = points + normals * np.float32(voxel_size * bool(len(cameras)))
    indices = voxel_downsample_indices(offset_points, voxel_size)
    if len(cameras) > 2:
        indices = indices[
            images.count_votes(points[indices], 0.015 * diagonal + 3 * noise)[0] <= 1 + len(images.cameras) // 8
        ]
    neighbours = find_knn(offset_points[indices], offset_points, min(len(points), 2 + min(len(surfaces), 6)))
    cosines = np.einsum("nkc,nc->nk", normals[neighbours], normals[indices])
    weights = (cosines > 0.7) & (np.linalg.norm(points[neighbours] - points[indices, None], axis=2) < 2.5 * voxel_size)
    weights = (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)).astype(np.float32)
    mean_normals = np.einsum("nk,nkc->nc", weights, normals[neighbours]) + 1e-3 * normals[indices]
    mean_normals /= np.linalg.norm(mean_normals, axis=1, keepdims=True)
    offsets = np.einsum("nk,nkc->nc", weights, points[neighbours] - points[indices, None])
    means = points[indices] + mean_normals * _compute_dots(offsets, mean_normals)[:, None]
    spacing = max(voxel_size, float(np.median([surface.spacing for surface in surfaces])))
    return OrientedPointCloud(means, mean_normals, images, noise, spacing), source_indices[order][indices]


def _compute_dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("nc,nc->n", first, second)
