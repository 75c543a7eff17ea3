"""Neighbour search and sampling on single NumPy clouds, at any size. `neighbours` does the same for tensors."""

import numpy as np

from pointmend.geometry.kernels import cpu_kernels, kdtree


def _to_contiguous(points: np.ndarray) -> np.ndarray:
    return np.require(points, np.float32, ["C", "W"])


def find_knn(queries: np.ndarray, references: np.ndarray, k: int) -> np.ndarray:
    """Return the (Q, k) indices of the nearest `references`, nearest first. Coordinates must be finite in float32."""
    if not 0 < k <= len(references):
        raise ValueError(f"cannot find {k} neighbours among {len(references)} points")
    if not len(queries):
        return np.empty((0, k), np.int64)
    return kdtree.find_knn(_to_contiguous(queries), _to_contiguous(references), k)


def compute_knn_distances(queries: np.ndarray, references: np.ndarray, k: int) -> np.ndarray:
    """Return the (Q, k) ascending distances from `queries` to their nearest `references`."""
    offsets = references[find_knn(queries, references, k)] - queries[:, None]
    return np.sqrt(np.einsum("qkc,qkc->qk", offsets, offsets))


def compute_nearest_distances(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the (Q,) distance from each query to its nearest reference."""
    return compute_knn_distances(queries, references, 1)[:, 0]


def sample_farthest_indices(points: np.ndarray, count: int, skip_radius: float = 0.0) -> np.ndarray:
    """Return (count,) farthest-point indices, starting at 0. They repeat after all distinct points are selected.

    Points within `skip_radius` of the origin are never selected after the first.
    """
    if not len(points):
        raise ValueError("cannot sample an empty cloud")
    return cpu_kernels.sample_farthest_indices(_to_contiguous(points), count, float(skip_radius))
