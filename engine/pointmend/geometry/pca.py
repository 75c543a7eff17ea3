"""Principal component analysis of point sets and of local neighbourhoods."""

from typing import NamedTuple

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.search import find_knn


class Pca(NamedTuple):
    centroids: np.ndarray  # (..., 3)
    eigenvalues: np.ndarray  # (..., 3) variances, ascending
    eigenvectors: np.ndarray  # (..., 3, 3) one column per eigenvalue

    @property
    def normals(self) -> np.ndarray:
        """The (..., 3) unoriented unit normals of the least-squares planes."""
        return self.eigenvectors[..., 0]

    def estimate_noise(self, quantile: float) -> float:
        """Return the `quantile` of the planes' RMS residuals. A low one excludes neighbourhoods with a crease."""
        return float(np.sqrt(np.quantile(np.abs(self.eigenvalues[..., 0]), quantile)))


def compute_pca(patches: np.ndarray, weights: np.ndarray | None = None) -> Pca:
    """Return the PCA of each of the (..., K, 3) `patches`. The (..., K) `weights` need not be normalised."""
    weights = np.ones_like(patches[..., 0]) if weights is None else weights
    weights = (weights / weights.sum(axis=-1, keepdims=True))[..., None]
    centroids = (weights * patches).sum(axis=-2)
    offsets = patches - centroids[..., None, :]
    return Pca(centroids, *np.linalg.eigh((weights * offsets).mT @ offsets))


def compute_local_pca(queries: np.ndarray, points: np.ndarray, k: int) -> Pca:
    """Return the PCA of the `k` nearest of the (N, 3) `points`, or of all if fewer, for each of the `queries`."""
    return compute_pca(points[find_knn(queries, points, min(k, len(points)))])


@compile_kernel
def _compute_min_eigenvector(covariance: np.ndarray, output: np.ndarray) -> None:
    """Write to `output` the eigenvector of the (3, 3) `covariance` with the least eigenvalue, by repeated squaring."""
    trace = covariance[0, 0] + covariance[1, 1] + covariance[2, 2] + 1e-20
    xx, yy, zz = 1 - covariance[0, 0] / trace, 1 - covariance[1, 1] / trace, 1 - covariance[2, 2] / trace
    xy, xz, yz = -covariance[0, 1] / trace, -covariance[0, 2] / trace, -covariance[1, 2] / trace
    for _ in range(9):
        xx, yy, zz, xy, xz, yz = (
            xx * xx + xy * xy + xz * xz,
            xy * xy + yy * yy + yz * yz,
            xz * xz + yz * yz + zz * zz,
            xx * xy + xy * yy + xz * yz,
            xx * xz + xy * yz + xz * zz,
            xy * xz + yy * yz + yz * zz,
        )
        scale = 1 / (xx + yy + zz)
        xx, yy, zz, xy, xz, yz = xx * scale, yy * scale, zz * scale, xy * scale, xz * scale, yz * scale
    x, y, z = (xx, xy, xz) if xx >= max(yy, zz) else (xy, yy, yz) if yy >= zz else (xz, yz, zz)
    length = np.sqrt(x * x + y * y + z * z)
    output[0], output[1], output[2] = x / length, y / length, z / length


@compile_kernel
def estimate_normals(points: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Return (N, 3) unoriented unit normals of `points`, from the (N, K) neighbour indices `nearest`.

    This approximates `compute_pca(points[nearest]).normals` without its (N, K, 3) arrays, for whole scenes.
    """
    normals, covariance, mean = np.empty((len(points), 3)), np.empty((3, 3)), np.empty(3)
    for i in range(len(points)):
        mean[:], covariance[:] = 0, 0
        for j in nearest[i]:
            for a in range(3):
                mean[a] += points[j, a] / nearest.shape[1]
        for j in nearest[i]:
            for a in range(3):
                for b in range(a, 3):
                    covariance[a, b] += (points[j, a] - mean[a]) * (points[j, b] - mean[b])
        _compute_min_eigenvector(covariance, normals[i])
    return normals
