"""Acquisition parameters of one scan: viewpoint, ray grid, range quantisation and occlusion."""

from typing import NamedTuple

import numpy as np

from pointmend.completion.observation import Observation
from pointmend.geometry.registration.range_images import RangeImages
from pointmend.geometry.registration.rays import MIN_POINT_COUNT, Rays

_CANDIDATE_STEPS = np.geomspace(0.006, 0.08, 100)
_RANDOM_RELATIVE_IQR = (
    0.77  # IQR / median of the neighbour distances of random points, which underestimate a grid's by 2.3x
)


class ViewParameters(NamedTuple):
    """Lengths are relative to the object's diagonal."""

    category: str | None
    diagonal: float  # in scan units
    elevation: float  # degrees
    distance: float
    horizontal_spacing: float  # between adjacent rays
    vertical_spacing: float
    keep_fraction: float  # fraction of the grid's returns that the scan contains
    range_step: float  # quantisation step of the ranges; 0 for none
    occluded_fraction: float  # fraction of the object's silhouette without returns
    has_ground: bool  # the ground height is known


def estimate_view(observation: Observation, complete_points: np.ndarray, diagonal: float) -> ViewParameters | None:
    """Estimate the view from `observation` and its completion `complete_points`, whose size is `diagonal`.

    Return None if the sensor position is unknown or too near, or if there are too few points.
    """
    points, sensor = observation.points, observation.sensor
    if sensor is None or len(points) < MIN_POINT_COUNT:
        return None
    x, y, z = offset = sensor - (complete_points.min(axis=0) + complete_points.max(axis=0)) / 2
    distance = float(np.linalg.norm(offset))
    if distance < 0.55 * diagonal:
        return None
    rays = Rays.from_points(points, sensor)
    horizontal_spacing, vertical_spacing, keep_fraction = _estimate_ray_grid(rays)
    images = RangeImages.from_points(points, sensor, max(horizontal_spacing, vertical_spacing) / np.sqrt(keep_fraction))
    occluded_fraction = float(images.count_votes(complete_points[::4], 0)[1].mean())
    spacing_scale = distance / float(np.linalg.norm(points.mean(axis=0) - sensor))  # to the box centre's range
    distance, horizontal_spacing, vertical_spacing = (
        length / diagonal for length in (distance, horizontal_spacing * spacing_scale, vertical_spacing * spacing_scale)
    )
    elevation = float(np.degrees(np.arctan2(z, np.hypot(x, y))))
    step = _estimate_range_step(rays.range_differences[:400] / diagonal)
    unit, has_ground = observation.unit or 1, observation.ground is not None
    return ViewParameters(
        observation.category,
        diagonal * unit,
        elevation,
        distance,
        horizontal_spacing,
        vertical_spacing,
        keep_fraction,
        step,
        occluded_fraction,
        has_ground,
    )


def _estimate_ray_grid(rays: Rays) -> tuple[float, float, float]:
    """Return the horizontal spacing, vertical spacing and random keep fraction of a grid that matches `rays`."""
    offsets = np.abs(rays.image_coordinates[:96, None] - rays.image_coordinates)
    distances = np.linalg.norm(offsets, axis=2)
    is_horizontal = offsets[..., 0] > offsets[..., 1]
    max_distance = float(distances.max())
    horizontal, vertical = (
        np.where(cone & (distances > 1e-3 * max_distance), distances, max_distance).min(axis=1)
        for cone in (is_horizontal, ~is_horizontal)
    )
    low, median, high = np.quantile(horizontal, (0.25, 0.5, 0.75))
    return (
        float(median),
        float(np.median(vertical)),
        float(1 - 0.56 * min((high - low) / median / _RANDOM_RELATIVE_IQR, 1)),
    )


def _estimate_range_step(range_differences: np.ndarray) -> float:
    """Return the period of `range_differences` between neighbouring rays, or 0 if they are not periodic."""
    distances = np.abs(range_differences).ravel()
    valid_mask = distances[:, None] > _CANDIDATE_STEPS / 2
    periodicity = (np.cos((2 * np.pi * distances[:, None] / _CANDIDATE_STEPS).astype(np.float32)) * valid_mask).sum(
        axis=0
    )
    periodicity /= valid_mask.sum(axis=0) + 60
    # Halves and thirds of the step are periods too.
    longest = _CANDIDATE_STEPS[periodicity > 0.75 * periodicity.max()].max(initial=0)
    step = _CANDIDATE_STEPS[np.where(np.abs(_CANDIDATE_STEPS / max(longest, 1e-9) - 1) < 0.2, periodicity, -1).argmax()]
    # A second echo may lie at 2 steps, but not at 1.
    has_first_multiple = np.mean(np.abs(distances - step) < step / 2) > 0.04
    return (
        float(step) if periodicity.max() > 0.25 and has_first_multiple and np.mean(distances < step / 5) > 0.15 else 0.0
    )
