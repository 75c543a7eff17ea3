"""Deformation of a closed mesh towards points, by a smooth displacement field that keeps thin parts' sides apart."""

import numpy as np

from pointmend.geometry.meshing.proximity import compute_offsets_to_mesh

_OUTLIER_DISTANCE = 2.0  # in kernel widths; a point farther from the surface has little weight
_PRIOR_WEIGHT = 1.5  # of a zero displacement, in points
_CELLS_PER_WIDTH = 1.25


def warp_vertices(
    vertices: np.ndarray,
    faces: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    tolerances: np.ndarray,
    widths: np.ndarray,
) -> np.ndarray:
    """Return (V, 3) vertices, moved towards the weighted `points` by one Gaussian-smoothed field per width.

    Only the part of a point's distance beyond its tolerance counts, so that noise does not ripple a flat face.
    """
    from scipy import ndimage

    for width in widths:
        offsets = compute_offsets_to_mesh(points, vertices, faces)
        distances = np.linalg.norm(offsets, axis=1) + 1e-9
        displacements = -offsets * np.maximum(1 - tolerances / distances, 0)[:, None]
        robust_weights = weights / (1 + (distances / min(_OUTLIER_DISTANCE * width, 0.05)) ** 4)
        cell_size = width / _CELLS_PER_WIDTH
        corner = vertices.min(axis=0) - 2 * cell_size
        shape = np.ceil(np.ptp(vertices, axis=0) / cell_size).astype(int) + 5
        cells = np.ravel_multi_index(np.rint((points + offsets - corner) / cell_size).astype(int).T, shape)
        columns = [np.bincount(cells, robust_weights * column, shape.prod()) for column in (*displacements.T, 1)]
        sums = np.stack(columns, dtype=np.float32).reshape(4, *shape)
        sums = ndimage.gaussian_filter(sums, _CELLS_PER_WIDTH, truncate=2.5, mode="constant", axes=(1, 2, 3))
        field = sums[:3] / (sums[3] + _PRIOR_WEIGHT / (2 * np.pi * _CELLS_PER_WIDTH**2) ** 1.5)
        positions = (vertices - corner).T / cell_size
        vertices = vertices + np.column_stack([ndimage.map_coordinates(axis, positions, order=1) for axis in field])
    return vertices
