"""Complete shapes estimated from target scans, with surfel meshes for simulated scanning."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pointmend.completion.observation import Observation
from pointmend.geometry.box import compute_bounding_box, compute_diagonal
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.frame import make_yaw_rotation
from pointmend.geometry.pca import compute_pca
from pointmend.geometry.search import find_knn
from pointmend.geometry.yaw import estimate_dominant_yaw

_TRIANGLE_CORNERS = np.array([(np.cos(angle), np.sin(angle)) for angle in np.radians([0, 120, 240])], np.float32)


class ReferenceShape(NamedTuple):
    """A z-up, axis-aligned, centred shape, normalised to a bounding-box diagonal of 1."""

    points: np.ndarray  # (n, 3) float32, uniformly spaced and shuffled
    mesh: Mesh  # one small triangle per point
    diagonal: float  # before normalisation, in scan units
    scans: Sequence[Observation]  # real scans of the shape

    @classmethod
    def from_points(cls, complete_points: np.ndarray, unit: float, scans: Sequence[Observation]) -> "ReferenceShape":
        """Normalise (n, 3) `complete_points` and `scans`, which share a frame whose unit length is `unit`
        scan units."""
        subsample = (complete_points[:768] - complete_points.mean(axis=0)) / compute_diagonal(complete_points)
        axes = np.eye(3) if scans[0].boxed else make_yaw_rotation(estimate_dominant_yaw(subsample.astype(np.float32)))
        frame = compute_bounding_box(complete_points, axes).frame
        points = frame.to_local(complete_points)
        return cls(points, _make_surfel_mesh(points), frame.scale * unit, [scan.to_frame(frame) for scan in scans])


def _make_surfel_mesh(points: np.ndarray) -> Mesh:
    offsets = points[find_knn(points, points, min(10, len(points)))] - points[:, None]
    knn_distances = np.linalg.norm(offsets[:, min(3, len(points) - 1)], axis=1)
    tangents = compute_pca(offsets).eigenvectors[..., 1:]
    radii = 1.4 * np.minimum(knn_distances, 1.5 * np.median(knn_distances))
    corners = points[:, None] + _TRIANGLE_CORNERS @ tangents.mT * radii[:, None, None]
    return Mesh(corners.reshape(-1, 3).astype(np.float32), np.arange(3 * len(points), dtype=np.int32).reshape(-1, 3))
