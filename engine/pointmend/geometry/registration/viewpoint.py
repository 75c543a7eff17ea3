"""Estimation of the sensor position of a single view whose file does not store it."""

import numpy as np

from pointmend.geometry.frame import make_camera_axes, make_sphere_directions
from pointmend.geometry.search import compute_knn_distances, find_knn

_SENSOR_DISTANCE = 2.5  # in diagonals
_COARSE_COUNT, _FINE_COUNT = 120, 2000  # directions on the sphere
_OCCLUSION_WEIGHT = 2.0
_MAX_OCCLUDED_FRACTION = 0.15  # above it, the points come from several views


def estimate_sensor_positions(points: np.ndarray) -> list[np.ndarray]:
    """Return the positions on opposite sides from which the centred, unit-sized, z-up `points` are one range image.

    The upper one is first. The list is empty if the points occlude each other from every direction.
    """
    depth_margin = 3 * float(np.median(compute_knn_distances(points, points, min(5, len(points)))[:, -1]))

    def score_direction(direction: np.ndarray) -> tuple[float, float]:
        """Return a score that grows with the projected area and falls with the occluded fraction, and that fraction."""
        camera_points = (points - _SENSOR_DISTANCE * direction) @ make_camera_axes(-direction).T
        pixels = camera_points / camera_points[:, 2:]
        nearest = find_knn(pixels, pixels, 2)[:, 1]
        distance = np.linalg.norm(pixels[nearest] - pixels, axis=1).mean() * camera_points[:, 2].mean()
        occluded_fraction = float(np.mean(np.abs(camera_points[nearest, 2] - camera_points[:, 2]) > depth_margin))
        return float(np.log(distance + 1e-12)) - _OCCLUSION_WEIGHT * occluded_fraction, occluded_fraction

    coarse, fine = max(make_sphere_directions(_COARSE_COUNT), key=score_direction), make_sphere_directions(_FINE_COUNT)
    directions = [
        max(fine[np.argsort(-fine @ side)[: 2 * _FINE_COUNT // _COARSE_COUNT]], key=score_direction)
        for side in sorted((coarse, -coarse), key=lambda direction: -direction[2])
    ]
    return [_SENSOR_DISTANCE * side for side in directions if score_direction(side)[1] <= _MAX_OCCLUDED_FRACTION]
