"""A scan in sensor coordinates: each point's range, and the points on neighbouring rays."""

from typing import NamedTuple

import numpy as np

from pointmend.geometry.frame import make_camera_axes
from pointmend.geometry.search import find_knn

NEIGHBOUR_COUNT = 10
MIN_POINT_COUNT = 3 * NEIGHBOUR_COUNT


class Rays(NamedTuple):
    """Image coordinates are scaled to the scan's mean range, so all lengths are in scan units."""

    ranges: np.ndarray  # (N,)
    image_coordinates: np.ndarray  # (N, 2) right and up
    neighbour_offsets: np.ndarray  # (N, NEIGHBOUR_COUNT, 2) to the nearest other rays, nearest first
    range_differences: np.ndarray  # (N, NEIGHBOUR_COUNT) each point's range minus those of its neighbours

    @classmethod
    def from_points(cls, points: np.ndarray, sensor: np.ndarray, scan: np.ndarray | None = None) -> "Rays":
        """Return the rays of (N, 3) `points`, with neighbours from `scan`, which defaults to `points`."""
        scan = points if scan is None else scan
        forward = scan.mean(axis=0) - sensor
        axes = make_camera_axes(forward)[:2] * np.linalg.norm(forward)

        def project_points(cloud: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            ranges = np.linalg.norm(cloud - sensor, axis=1) + 1e-30
            return ranges.astype(np.float32), np.pad((cloud - sensor) @ axes.T / ranges[:, None], ((0, 0), (0, 1)))

        projection = ranges, image_coordinates = project_points(points)
        scan_ranges, scan_coordinates = projection if scan is points else project_points(scan)
        neighbours = find_other_neighbours(image_coordinates, scan_coordinates)
        offsets = (scan_coordinates[neighbours, :2] - image_coordinates[:, None, :2]).astype(np.float32)
        return cls(ranges, image_coordinates[:, :2], offsets, ranges[:, None] - scan_ranges[neighbours])

    @property
    def knn_distance(self) -> np.ndarray:
        """The (N,) image distance to the farthest neighbouring ray."""
        return np.linalg.norm(self.neighbour_offsets[:, -1], axis=1) + 1e-12

    @property
    def boundary_score(self) -> np.ndarray:
        """An (N,) score: near 0 in the interior, and about 0.4 on a silhouette."""
        return np.linalg.norm(self.neighbour_offsets.mean(axis=1), axis=1) / self.knn_distance


def find_other_neighbours(points: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the (N, NEIGHBOUR_COUNT) indices of the `references` nearest to `points`, excluding each point itself."""
    neighbours = find_knn(points, references, NEIGHBOUR_COUNT + 1)
    is_self = np.abs(references[neighbours[:, 0]] - points).sum(axis=1) < 1e-5 * np.ptp(references[:64])
    return np.where(is_self[:, None], neighbours[:, 1:], neighbours[:, :-1])
