from dataclasses import replace

import numpy as np
import pytest

from pointmend.completion.observation import Observation
from pointmend.completion.pipeline import complete_scan
from pointmend.completion.preprocessing.normalisation import preprocess_scan
from pointmend.completion.result import Flag
from pointmend.completion.scan import Scan
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.sampling import sample_surface
from pointmend.learning.evaluation import compute_true_error
from pointmend.learning.sensor.calibration import calibrate_sensor
from pointmend.learning.sensor.point_filter import train_point_filter
from pointmend.learning.sensor.residuals import BIN_EDGES
from pointmend.learning.sensor.views import estimate_view
from pointmend.networks.adaptation_state import AdaptationState
from pointmend.networks.files import load_model, save_model
from pointmend.synthesis.library import generate_shape
from pointmend.synthesis.sensors import render_depth_points, to_cartesian


def simulate_sofa_scan(seed, corrupt_ranges, horizontal_spacing=0.014, vertical_spacing=0.014):
    """Return a scan of a sofa with diagonal 1, with `corrupt_ranges` applied, and each point's range offset."""
    rng, mesh = np.random.default_rng(seed), generate_shape("sofa", seed).mesh
    sensor = to_cartesian(rng.uniform(0, 360), 25, 2)
    points = rng.permutation(render_depth_points(mesh, sensor, horizontal_spacing, vertical_spacing))
    ranges = np.linalg.norm(points - sensor, axis=1)
    corrupted = corrupt_ranges(ranges, rng)
    cloud = Cloud.from_world(sensor + (points - sensor) * (corrupted / ranges)[:, None], sensor=sensor)
    return Scan(cloud, category="sofa", truth=Cloud.from_world(sample_surface(mesh, 4000, rng))), corrupted - ranges


def sample_sofa(_, rng):
    return generate_shape("sofa", int(rng.integers(100, 10_000))).mesh


def calibrate_on_sofas(corrupt_ranges, **ray_grid):
    views, scans = [], []
    for seed in range(6):
        scan = simulate_sofa_scan(seed, corrupt_ranges, **ray_grid)[0]
        observation, world_to_normalised, _ = preprocess_scan(scan)
        diagonal = 1 / world_to_normalised.scale
        views.append(estimate_view(observation, world_to_normalised.to_local(scan.truth.world), diagonal))
        scans.append((observation.points / diagonal, observation.sensor / diagonal))
    return calibrate_sensor(views, scans, sample_sofa)


def add_echoes(ranges, rng):
    return ranges + (rng.random(len(ranges)) < 0.12) * rng.uniform(0.08, 0.3, len(ranges))


@pytest.mark.parametrize("noise", [0.004, 0.01])
def test_calibration_recovers_noise_and_view_without_spurious_errors(noise):
    sensor = calibrate_on_sofas(lambda ranges, rng: rng.normal(ranges, noise))
    assert sensor.noise == pytest.approx(noise, rel=0.35)
    assert not sensor.outlier_fraction
    assert not any(view.range_step for view in sensor.views)
    assert not train_point_filter(sensor, sample_sofa, 0)
    view = sensor.views[0]
    assert (view.elevation, view.distance, view.horizontal_spacing) == pytest.approx((25, 2, 0.014), rel=0.1)


def test_range_step_and_ring_spacing_are_estimated_and_simulated():
    sensor = calibrate_on_sofas(
        lambda ranges, _: np.round(ranges / 0.03) * 0.03, horizontal_spacing=0.008, vertical_spacing=0.03
    )
    view = sensor.views[0]
    assert (view.range_step, view.vertical_spacing) == pytest.approx((0.03, 0.03), rel=0.12)
    points, sensor_position, _ = sensor.simulate_scan(generate_shape("chair", 0).mesh, view, np.random.default_rng(0))
    assert len(np.unique(np.linalg.norm(points - sensor_position, axis=1).round(3))) < 1 / 0.03


def test_interior_points_of_box_cropped_scans_are_not_outliers():
    """Models a LiDAR that measures seats through a car's windows."""
    views, scans = [], []
    for seed in range(6):
        scan = simulate_sofa_scan(seed, add_echoes)[0]
        points, truth = scan.cloud.world, scan.truth.world
        inside = ((truth.min(axis=0) - 0.003 < points) & (points < truth.max(axis=0) + 0.003)).all(axis=1)
        points, sensor = points[inside][:2048].astype(np.float32), scan.cloud.sensor
        views.append(estimate_view(Observation(points, sensor), truth, 1))
        scans.append((points, sensor))
    sensor = calibrate_sensor(views, scans, sample_sofa)
    assert sensor.outlier_fraction
    assert sensor.confined
    assert not train_point_filter(sensor, sample_sofa, 0)
    mesh = generate_shape("sofa", 99).mesh
    simulated = sensor.simulate_scan(mesh, views[0], np.random.default_rng(0))
    assert simulated.outlier_mask.any()
    assert (np.abs(simulated.points[simulated.outlier_mask]) < mesh.vertices.max(axis=0) + 1e-6).all()


def test_outliers_are_estimated_and_rejected_by_adapted_model(tmp_path):
    sensor = calibrate_on_sofas(add_echoes)
    assert sensor.outlier_fraction == pytest.approx(0.12, abs=0.04)
    assert sensor.outlier_probabilities[:, BIN_EDGES[:-1] > 0].sum() > 0.85 * sensor.outlier_probabilities.sum()
    source = load_model()
    save_model(
        replace(source, measured=AdaptationState((), train_point_filter(sensor, sample_sofa, 0))), tmp_path / "model"
    )
    scan, range_offsets = simulate_sofa_scan(50, add_echoes)
    before, after = (complete_scan(scan, model) for model in (source, load_model(tmp_path / "model")))
    rejected = after.flags[: len(range_offsets)] == Flag.REJECTED
    assert rejected[range_offsets > 0].mean() > 0.8
    assert rejected[range_offsets == 0].mean() < 0.03
    assert compute_true_error(scan, after) < 0.8 * compute_true_error(scan, before)
