"""Sensor calibration: the model is updated until simulated scans have the same residuals as the real scans."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pointmend.geometry.cloud import Mesh
from pointmend.geometry.registration.rays import MIN_POINT_COUNT
from pointmend.learning.sensor.model import SensorModel
from pointmend.learning.sensor.residuals import INLIER_BIN, Residuals, compute_residuals
from pointmend.learning.sensor.views import ViewParameters

MeshSampler = Callable[[str | None, np.random.Generator], Mesh]

_ITERATION_COUNT = 5
_SCAN_COUNT = 32
_MIN_OUTLIER_FRACTION = 0.035  # real objects have up to this many more isolated points than generated ones
_MAX_OUTLIER_FRACTION = 0.45
_MIN_EXTENT_GROWTH = 0.2  # relative to the growth that unconfined outliers would cause
_MAX_RIPPLE_RAY_SPACING = 0.02  # above this, a wide patch covers most of the object


def calibrate_sensor(
    views: Sequence[ViewParameters], scans: Sequence[tuple[np.ndarray, np.ndarray]], sample_mesh: MeshSampler
) -> SensorModel:
    """Fit a sensor model to `scans`, one per view, in the format of `compute_residuals`.

    `sample_mesh` returns a random mesh that resembles a category.
    """
    views, real = _unify_range_steps(views), compute_residuals(scans[: 2 * _SCAN_COUNT])
    rng, sensor = np.random.default_rng(0), SensorModel(views, edge_fraction=real.edge_fraction)
    sampled_views = [views[index % len(views)] for index in range(min(_SCAN_COUNT, 2 * len(views)))]
    meshes = [sample_mesh(view.category, rng) for view in sampled_views]

    def simulate_residuals(sensor: SensorModel) -> Residuals:
        simulated_scans = (
            sensor.simulate_scan(mesh, view, np.random.default_rng(seed), occlude=False)
            for seed, (mesh, view) in enumerate(zip(meshes, sampled_views, strict=True))
        )
        simulated = [(scan.points, scan.sensor) for scan in simulated_scans if len(scan.points) >= MIN_POINT_COUNT]
        return compute_residuals(simulated) if simulated else real

    for iteration in range(_ITERATION_COUNT):
        simulated = simulate_residuals(sensor)
        sensor = _update_sensor(sensor, real, simulated, noise_converged=iteration >= 2)
    if sensor.outlier_fraction < _MIN_OUTLIER_FRACTION:
        return replace(sensor, outlier_probabilities=sensor.outlier_probabilities * 0)
    confined = replace(sensor, confined=True)
    confined_growth = simulate_residuals(confined).extent_growth
    return (
        confined
        if real.extent_growth - confined_growth < _MIN_EXTENT_GROWTH * (simulated.extent_growth - confined_growth)
        else sensor
    )


def _update_sensor(sensor: SensorModel, real: Residuals, simulated: Residuals, noise_converged: bool) -> SensorModel:
    """Return `sensor` after one update. Slopes and boundaries are compared only if `noise_converged`.

    Noise and outliers affect those statistics too.
    """
    probabilities = np.maximum(sensor.outlier_probabilities + 1.5 * (real.histogram - simulated.histogram), 0)
    probabilities[:, INLIER_BIN] = 0
    probabilities *= np.minimum(1, _MAX_OUTLIER_FRACTION / (probabilities.sum(axis=1, keepdims=True) + 1e-9))
    noise = np.sqrt(max(sensor.noise**2 + 1.5 * (real.small_patch_std**2 - simulated.small_patch_std**2), 0))
    sensor = replace(sensor, outlier_probabilities=probabilities, noise=min(float(noise), 0.04))
    if not noise_converged:
        return sensor
    # Real objects differ from generated ones, so attribute only large differences to the sensor.
    ripple_variance = _compute_excess(
        real.large_patch_std**2,
        simulated.large_patch_std**2 * real.small_patch_std**2 / (simulated.small_patch_std**2 + 1e-12),
        1.5,
    )
    if np.median([view.vertical_spacing for view in sensor.views]) > _MAX_RIPPLE_RAY_SPACING:
        ripple_variance = 0
    slope_ratios = np.minimum.accumulate((real.slope_histogram + 0.02) / (simulated.slope_histogram + 0.02))
    slope_ratios /= slope_ratios[0]
    return replace(
        sensor,
        ripple=min(float(np.sqrt(sensor.ripple**2 + 3 * ripple_variance)), 0.02),
        return_probabilities=np.maximum(
            sensor.return_probabilities * np.where(slope_ratios < 0.6, slope_ratios, 1), 0.05
        ),
        hole_fraction=min(
            sensor.hole_fraction + _compute_excess(real.boundary_fraction, simulated.boundary_fraction, 1.3), 0.4
        ),
    )


def _compute_excess(real: float, simulated: float, tolerance_factor: float) -> float:
    return max(real - tolerance_factor * simulated, 0)


def _unify_range_steps(views: Sequence[ViewParameters]) -> list[ViewParameters]:
    """Replace range steps far from the median. A slanted ray grid mimics quantisation, but not with a common step."""
    steps = np.array([view.range_step for view in views if view.range_step])
    low, median, high = np.quantile(steps, (0.25, 0.5, 0.75)) if len(steps) > 0.4 * len(views) else (0, 0, 0)
    if high > 2.2 * low:
        median = 0
    return [
        view._replace(range_step=view.range_step if median / 2 < view.range_step < 2 * median else float(median))
        for view in views
    ]
