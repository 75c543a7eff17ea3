"""A calibrated sensor model that simulates scans of any mesh. Meshes are z up and centred, with a diagonal of 1."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pointmend.completion.observation import MAX_POINT_COUNT
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.registration.rays import MIN_POINT_COUNT, Rays
from pointmend.geometry.sampling import sample_surface
from pointmend.geometry.search import compute_nearest_distances
from pointmend.learning.sensor.residuals import (
    BIN_EDGES,
    INLIER_BIN,
    SLOPE_EDGES,
    compute_edge_mask,
    compute_slope_bins,
)
from pointmend.learning.sensor.views import ViewParameters
from pointmend.synthesis import corruptions
from pointmend.synthesis.sensors import make_look_at_axes, render_depth_points, to_cartesian

_MIN_RAY_SPACING = 0.005  # scans are downsampled to about this spacing before use
_WAVE_NUMBER = 45.0
_HOLE_RADIUS = 2.5  # in ray spacings


class SimulatedScan(NamedTuple):
    points: np.ndarray  # (n, 3) float32, shuffled
    sensor: np.ndarray
    outlier_mask: np.ndarray  # (n,) True for points displaced from the surface


@dataclass(frozen=True, eq=False)
class SensorModel:
    """Lengths are relative to the object's diagonal. With the defaults, the only error is range quantisation."""

    views: Sequence[ViewParameters]
    noise: float = 0.0  # standard deviation along the ray
    ripple: float = 0.0  # standard deviation of a smooth range error
    # Probability of each range-offset bin, in the layout of `Residuals.histogram`.
    outlier_probabilities: np.ndarray = field(default_factory=lambda: np.zeros((2, len(BIN_EDGES) - 1)))
    edge_fraction: float = 0.0  # fraction of points at edges; used by `outlier_fraction`
    return_probabilities: np.ndarray = field(default_factory=lambda: np.ones(len(SLOPE_EDGES) + 1))  # per slope bin
    hole_fraction: float = 0.0  # fraction of returns dropped in small patches
    confined: bool = False  # outliers stay inside the object's bounding box, as in scans cropped by their boxes

    @property
    def outlier_fraction(self) -> float:
        return float(self.outlier_probabilities.sum(axis=1) @ (1 - self.edge_fraction, self.edge_fraction))

    @property
    def has_outliers(self) -> bool:
        """Whether there are unconfined outliers. Confined ones may be real interior parts, such as seats or limbs."""
        return self.outlier_fraction > 0 and not self.confined

    def sample_view(self, category: str | None, rng: np.random.Generator) -> ViewParameters:
        """Return a random item of `views`, restricted to `category` if that has at least 4."""
        candidates = [view for view in self.views if view.category == category]
        candidates = candidates if len(candidates) >= 4 else list(self.views)
        return candidates[rng.integers(len(candidates))]

    def simulate_scan(
        self, mesh: Mesh, view: ViewParameters, rng: np.random.Generator, *, occlude: bool = True
    ) -> SimulatedScan:
        """Scan `mesh` from a random azimuth. With `occlude`, remove a part, often a larger one than in `view`."""
        elevation = np.clip(view.elevation + rng.normal(0, 0.1 * abs(view.elevation) + 0.5), -88, 88)
        sensor = to_cartesian(rng.uniform(0, 360), elevation, max(view.distance, 0.6))
        spacing_factor = max(1, _MIN_RAY_SPACING / min(view.horizontal_spacing, view.vertical_spacing))
        points = render_depth_points(
            mesh, sensor, view.horizontal_spacing * spacing_factor, view.vertical_spacing * spacing_factor
        )
        count = min(max(round(len(points) * min(1, view.keep_fraction * spacing_factor**2)), 12), MAX_POINT_COUNT)
        points = rng.permutation(points)[:count] if len(points) >= 12 else sample_surface(mesh, 64, rng)
        if occlude:
            points = _occlude_points(points, sensor, view.occluded_fraction, rng)
        simulated = self._apply_errors(points, sensor, view, rng)
        if not self.confined:
            return simulated
        low, high = mesh.vertices.min(axis=0), mesh.vertices.max(axis=0)
        keep_mask = ~simulated.outlier_mask | ((low < simulated.points) & (simulated.points < high)).all(axis=1)
        return SimulatedScan(simulated.points[keep_mask], sensor, simulated.outlier_mask[keep_mask])

    def _apply_errors(
        self, points: np.ndarray, sensor: np.ndarray, view: ViewParameters, rng: np.random.Generator
    ) -> SimulatedScan:
        range_offsets, keep_mask = np.zeros(len(points)), np.ones(len(points), bool)
        if len(points) >= MIN_POINT_COUNT and (
            self.outlier_probabilities.any() or self.hole_fraction or self.return_probabilities.min() < 1
        ):
            rays = Rays.from_points(points, sensor)
            cdf = self.outlier_probabilities.cumsum(axis=1)[compute_edge_mask(rays, 1).astype(int)]
            bins = (rng.random((len(points), 1)) > cdf).sum(axis=1)
            displaced = (bins < cdf.shape[1]) & (bins != INLIER_BIN)
            range_offsets[displaced] = rng.uniform(BIN_EDGES[bins[displaced]], BIN_EDGES[bins[displaced] + 1])
            keep_mask = rng.random(len(points)) < self.return_probabilities[compute_slope_bins(rays)]
            if hole_count := int(self.hole_fraction * len(points) / (np.pi * _HOLE_RADIUS**2) + rng.random()):
                coordinates = np.pad(rays.image_coordinates, ((0, 0), (0, 1)))
                keep_mask &= (
                    compute_nearest_distances(coordinates, coordinates[:hole_count])
                    > _HOLE_RADIUS * np.median(rays.knn_distance) / 1.8
                )
            keep_mask |= keep_mask.sum() < MIN_POINT_COUNT
        ranges = np.linalg.norm(points - sensor, axis=1)
        directions = (points - sensor) / ranges[:, None]
        phases = directions * view.distance @ rng.normal(0, _WAVE_NUMBER, (3, 8)) + rng.uniform(0, 7, 8)
        ranges += range_offsets + rng.normal(0, self.noise, len(points)) + self.ripple * np.sin(phases).sum(axis=1) / 2
        if view.range_step:
            phase = rng.random()
            ranges = (np.round(ranges / view.range_step - phase) + phase) * view.range_step
        points = sensor + directions * ranges[:, None]
        return SimulatedScan(points[keep_mask].astype(np.float32), sensor, range_offsets[keep_mask] != 0)


def _occlude_points(
    points: np.ndarray, sensor: np.ndarray, occluded_fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Remove random regions. `occluded_fraction` is a lower bound, since completions underestimate occluded parts."""
    camera, all_points = make_look_at_axes(sensor), points
    if rng.random() < 0.4:
        points = corruptions.occlude_points(points, camera, rng)
    elif occluded_fraction > 0.05:
        angle = rng.uniform(0, 2 * np.pi)
        points = corruptions.drop_highest(
            points, points @ camera[:2].T @ (np.cos(angle), np.sin(angle)), min(occluded_fraction, 0.6)
        )
    if rng.random() < 0.2:
        points = corruptions.add_holes(points, rng)
    if rng.random() < 0.15:
        points = corruptions.crop_bottom(points, 0.4, rng)
    return points if len(points) >= 12 else all_points
