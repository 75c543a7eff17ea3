"""Rods that are sampled too sparsely for the field, such as a thin leg. Lengths are fractions of the diagonal."""

import numpy as np

from pointmend.geometry.meshing.proximity import compute_winding_numbers
from pointmend.geometry.meshing.topology import label_components
from pointmend.geometry.pca import compute_pca
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.geometry.search import compute_nearest_distances, find_knn

_MIN_DISTANCE = 0.02  # from the mesh, of a point that it misses
_SPACING = 0.018
_MAX_EDGE_LENGTH = 0.12
_NEIGHBOUR_COUNT = 6
_MAX_WIDTH_RATIO = 0.4  # of a neighbourhood on a rod: its second principal extent over its first


def trace_missing_rods(points: np.ndarray, vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (E, 3) starts and ends of segments that join lines of `points` outside a closed mesh to that mesh."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    points = points[compute_nearest_distances(points, vertices) > _MIN_DISTANCE]
    points = _select_linear_points(points[compute_winding_numbers(points, vertices, faces) <= 0])
    if len(points) < _NEIGHBOUR_COUNT:
        return points[:0], points[:0]
    # The mesh is one more node, with the index `count`.
    count, anchors = len(points), vertices[find_knn(points, vertices, 1)[:, 0]]
    neighbours = find_knn(points, points, min(4 * _NEIGHBOUR_COUNT, count))
    lengths = np.linalg.norm(np.concatenate([points[neighbours], anchors[:, None]], 1) - points[:, None], axis=2)
    rows, columns = np.indices(lengths.shape)[0], np.column_stack([neighbours, np.full(count, count)])
    is_short = lengths < _MAX_EDGE_LENGTH
    graph = coo_array((lengths[is_short] + 1e-9, (rows[is_short], columns[is_short])), (count + 1, count + 1))
    edges = np.sort(minimum_spanning_tree(graph).nonzero(), axis=0)
    labels = label_components(edges, count + 1)
    first, second = edges[:, labels[edges[0]] == labels[count]]
    return points[first], np.where(second[:, None] == count, anchors[first], points[second % count])


def _select_linear_points(points: np.ndarray) -> np.ndarray:
    """Return evenly spaced `points` that lie along lines, each projected on to its line."""
    points = points[voxel_downsample_indices(points, _SPACING)]
    if len(points) < _NEIGHBOUR_COUNT:
        return points
    neighbours = find_knn(points, points, min(2 * _NEIGHBOUR_COUNT, len(points)))
    centroids, variances, axes = compute_pca(points[neighbours])
    is_linear = (variances[:, 1] < _MAX_WIDTH_RATIO**2 * variances[:, 2]) & (variances[:, 2] < _MAX_EDGE_LENGTH**2)
    projections = centroids + axes[..., 2] * np.einsum("nc,nc->n", points - centroids, axes[..., 2])[:, None]
    return projections[is_linear[neighbours].mean(axis=1) > 0.6]
