"""Reflection, and the search for mirror planes. A plane is a unit normal and a point on it."""

import numpy as np

from pointmend.geometry.box import compute_bounds
from pointmend.geometry.search import compute_nearest_distances, find_knn

_ITERATION_COUNT = 6


def reflect_points(points: np.ndarray, normal: np.ndarray, plane_point: np.ndarray) -> np.ndarray:
    return points - 2 * np.outer((points - plane_point) @ normal, normal)


def compute_midpoint(points: np.ndarray, normal: np.ndarray, trim_fraction: float = 0.0) -> np.ndarray:
    """Return a point on the plane that halves the extent of `points` along `normal`. See `compute_bounds`."""
    return normal * compute_bounds(points @ normal, trim_fraction).mean()


def find_mirror_plane(
    points: np.ndarray, normals: np.ndarray, centre: np.ndarray | None = None, references: np.ndarray | None = None
) -> int:
    """Return the index of the (C, 3) `normals` that reflects `points` closest to `references`, by default themselves.

    Each plane passes through `centre`, or else halves the extent of `points`. Coordinates must be near the origin.
    """
    images = [
        reflect_points(points, normal, compute_midpoint(points, normal) if centre is None else centre)
        for normal in normals
    ]
    distances = compute_nearest_distances(np.concatenate(images), points if references is None else references)
    return int(np.square(distances).reshape(len(normals), -1).mean(axis=1).argmin())


def refine_mirror_plane(
    points: np.ndarray, references: np.ndarray, tolerances: np.ndarray, normal: np.ndarray, plane_point: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Refine a vertical plane by ICP from `points` to (M, 3) `references`, weighted inversely to (M,) `tolerances`."""
    for _ in range(_ITERATION_COUNT):
        images = reflect_points(points, normal, plane_point)
        nearest = find_knn(images, references, 1)[:, 0]
        targets = references[nearest]
        weights = 1 / (tolerances[nearest] ** 2 + np.square(targets - images).sum(axis=1))
        weights /= weights.sum()
        # The normal of the optimal reflection is the cross-covariance's eigenvector with the smallest eigenvalue.
        plane_point = weights @ (points + targets) / 2
        covariance = ((points - plane_point)[:, :2] * weights[:, None]).T @ (targets - plane_point)[:, :2]
        normal = np.append(np.linalg.eigh(covariance + covariance.T)[1][:, 0], 0)
    return normal, plane_point
