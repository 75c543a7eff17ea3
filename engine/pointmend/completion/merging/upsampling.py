"""Smoothing of a network's sparse output, and upsampling to the scan's density."""

import numpy as np

from pointmend.completion.merging.config import DiffuseConfig, SmoothingConfig, UpsamplingConfig
from pointmend.geometry.pca import Pca, compute_pca
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.geometry.search import find_knn


def fit_weighted_planes(points: np.ndarray, errors: np.ndarray, diagonal: float, config: SmoothingConfig) -> Pca:
    """Return the local PCA of (N, 3) `points`, with weights that fall with distance and with (N,) `errors`."""
    neighbours = find_knn(points, points, min(config.neighbour_count, len(points)))
    squared_distances = np.square(points[neighbours] - points[:, None]).sum(axis=-1)
    weights = np.exp(-squared_distances / (config.radius * diagonal) ** 2) / errors[neighbours]
    return compute_pca(points[neighbours], weights)


def project_to_planes(points: np.ndarray, planes: Pca, factor: float) -> np.ndarray:
    """Move each of the (N, 3) `points` by `factor` of the way to its plane."""
    return points - factor * planes.normals * np.einsum("nc,nc->n", points - planes.centroids, planes.normals)[:, None]


def compute_diffuse_mask(errors: np.ndarray, planes: Pca, diagonal: float, config: DiffuseConfig) -> np.ndarray:
    nonplanar_mask = planes.eigenvalues[:, 0] > config.max_eigenvalue_ratio * planes.eigenvalues[:, 1]
    return errors > np.where(nonplanar_mask, config.max_nonplanar_error, config.max_planar_error) * diagonal


def downsample_diffuse_points(
    points: np.ndarray, errors: np.ndarray, diffuse_mask: np.ndarray, diagonal: float, config: DiffuseConfig
) -> np.ndarray:
    """Return an (N,) keep mask that spaces the points in `diffuse_mask` by about their `errors`, earliest first."""
    keep_mask = np.ones(len(points), bool)
    for voxel_size in np.multiply(config.voxel_sizes, diagonal):
        redundant_mask = diffuse_mask & (errors * config.spacing_ratio > voxel_size)
        redundant_mask[voxel_downsample_indices(points, voxel_size)] = False
        keep_mask &= ~redundant_mask
    return keep_mask


def upsample_points(
    points: np.ndarray, errors: np.ndarray, spacing: float, config: UpsamplingConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return points about `spacing` apart, and their errors, sampled on triangles between neighbouring `points`."""
    rows = np.column_stack([points, errors])
    if len(rows) > config.edge_count:
        neighbours = find_knn(points, points, config.edge_count + 1)
        edges = rows[neighbours[:, 1:]] - rows[:, None]
        lengths = np.linalg.norm(edges[..., :3], axis=-1)
        short_mask = lengths < config.max_edge_ratio * np.median(lengths[:, -1])
        first, second = np.triu_indices(config.edge_count, 1)
        apexes, pairs = np.nonzero(short_mask[:, first] & short_mask[:, second])
        edges_u, edges_v = edges[apexes, first[pairs]], edges[apexes, second[pairs]]
        areas = np.cumsum(np.linalg.norm(np.cross(edges_u[:, :3], edges_v[:, :3]), axis=1) / 2)
        if len(areas):
            count = min(int(areas[-1] / spacing**2 * config.samples_per_cell), config.max_sample_count)
            triangles = np.searchsorted(areas, (np.arange(count) + 0.5) / max(count, 1) * areas[-1])
            barycentrics = np.random.default_rng(0).random((2, count, 1), np.float32)
            barycentrics = np.where(barycentrics.sum(axis=0) > 1, 1 - barycentrics, barycentrics)
            rows = np.concatenate(
                [
                    rows,
                    rows[apexes[triangles]]
                    + barycentrics[0] * edges_u[triangles]
                    + barycentrics[1] * edges_v[triangles],
                ]
            )
    rows = rows[voxel_downsample_indices(rows, spacing)]
    return rows[:, :3], rows[:, 3]
