"""Detection of the generated points that duplicate the measured surface."""

import numpy as np

from pointmend.completion.merging.config import DuplicateConfig
from pointmend.geometry.pca import estimate_normals
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.geometry.search import compute_nearest_distances, find_knn


def compute_duplicate_mask(
    generated: np.ndarray,
    predicted: np.ndarray,
    measured: np.ndarray,
    sensor: np.ndarray | None,
    diagonal: float,
    config: DuplicateConfig,
) -> np.ndarray:
    """Return the (N,) mask of `generated` points that are an inexact copy of the `measured` surface.

    Such a point is offset from that surface along its normal, and belongs to the layer of `predicted` that is nearest
    to the surface. A more distant layer, or one behind the surface as seen from `sensor`, is a hidden face.
    Without `sensor`, only a nearly complete scan has duplicates, since either side of any other may be hidden.
    """
    predicted_distances = compute_nearest_distances(predicted, measured)
    if sensor is None and (predicted_distances < config.coverage_distance * diagonal).mean() < config.min_coverage:
        return np.zeros(len(generated), bool)
    measured = measured[voxel_downsample_indices(measured, config.voxel_size * diagonal)]
    normals = estimate_normals(measured, find_knn(measured, measured, min(config.neighbour_count, len(measured))))
    if sensor is None and _compute_enclosure(measured, normals, diagonal, config.voxel_size) < config.min_enclosure:
        return np.zeros(len(generated), bool)
    nearest = find_knn(generated, measured, 1)[:, 0]
    offsets = generated - measured[nearest]
    distances, heights = np.linalg.norm(offsets, axis=1), np.abs(np.einsum("nc,nc->n", offsets, normals[nearest]))
    mask = np.sqrt(np.maximum(distances**2 - heights**2, 0)) < config.voxel_size * diagonal + config.slope * heights
    if sensor is not None:
        mask &= np.einsum("nc,nc->n", offsets, sensor - measured[nearest]) > 0
    # Symmetric copies lie beside the predicted layer that supports them, so that layer's distance counts for them.
    layer_distances = predicted_distances[find_knn(generated, predicted, 1)[:, 0]]
    residuals = compute_nearest_distances(measured, predicted)[nearest]
    return mask & (
        np.minimum(distances, layer_distances) < config.residual_ratio * residuals + config.margin * diagonal
    )


def _compute_enclosure(points: np.ndarray, normals: np.ndarray, diagonal: float, voxel_size: float) -> float:
    """Return the fraction of normal lines that meet another surface, which is near 1 for a closed scan."""
    stride, steps = 1 + len(points) // 100, np.arange(2 * voxel_size, 0.6, 1.5 * voxel_size) * diagonal
    probes = points[::stride, None] + normals[::stride, None] * np.concatenate([steps, -steps])[:, None]
    distances = compute_nearest_distances(probes.reshape(-1, 3), points).reshape(probes.shape[:2])
    return float((distances.min(axis=1) < 1.2 * voxel_size * diagonal).mean())
