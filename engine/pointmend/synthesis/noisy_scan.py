"""Training scans, with each category's typical sensors and the corruptions of real scans."""

import numpy as np

from pointmend.synthesis import corruptions, scan_scenarios
from pointmend.synthesis.library import LIDAR_FRACTIONS, LabelledMesh
from pointmend.synthesis.sensors import Sensor, SensorScan, simulate_scan

_SENSORS: tuple[Sensor, ...] = ("depth", "lidar", "fused")
# Ranges of the relative height below which fusion may lose all points.
_LEG_HEIGHTS = {"chair": (0.25, 0.42), "table": (0.5, 0.88)}
_CLUTTERED_CATEGORIES = ("bed", "cabinet", "chair", "sofa", "table")


def simulate_training_scan(shape: LabelledMesh, rng: np.random.Generator) -> tuple[SensorScan, np.ndarray | None]:
    """Return a scan from a random scenario for the category of `shape`, and for a dense scan the exterior surface.

    That surface replaces the mesh as the truth, so that a complete scan needs no interior points.
    """
    (mesh, category), choice, scan, exterior = shape, rng.random(), None, None
    if choice < (0.11 if category == "other" else 0.04):
        scan, exterior = scan_scenarios.simulate_dense_scan(mesh, rng)
    elif choice < {"building": 0.8, "other": 0.12}.get(category, 0):
        scan = scan_scenarios.simulate_airborne_scan(mesh, rng)
    elif category == "other" and choice < 0.26:
        scan = scan_scenarios.simulate_tabletop_scan(mesh, rng)
    elif category in LIDAR_FRACTIONS and choice < 0.42:
        scan = scan_scenarios.simulate_street_scan(mesh, category, rng)
    elif category in _CLUTTERED_CATEGORIES and choice < 0.12:
        scan = simulate_noisy_scan(LabelledMesh(scan_scenarios.add_surface_clutter(mesh, rng), category), rng)
    if scan is None or len(scan.points) < scan_scenarios.MIN_POINT_COUNT:
        return simulate_noisy_scan(shape, rng), None
    return scan, exterior


def simulate_noisy_scan(shape: LabelledMesh, rng: np.random.Generator) -> SensorScan:
    mesh, category = shape
    lidar_prob, half_extents = LIDAR_FRACTIONS.get(category, 0.04), mesh.vertices.max(axis=0)
    while True:
        sensor_type = _SENSORS[rng.choice(3, p=((1 - lidar_prob) * 0.68, lidar_prob, (1 - lidar_prob) * 0.32))]
        points, sensor = simulate_scan(mesh, sensor_type, rng)
        if _accept_scan(points, 2 * half_extents, rng):
            break
    heights, keep_mask = (points[:, 2] + half_extents[2]) / (2 * half_extents[2] + 1e-9), np.ones(len(points), bool)
    if sensor_type == "lidar" and category == "car" and rng.random() < 0.5:  # glass gives few returns
        keep_mask = (
            (heights < rng.uniform(0.6, 0.7)) | (heights > 0.92) | (rng.random(len(points)) < rng.uniform(0, 0.4))
        )
    elif sensor_type == "fused" and category in _LEG_HEIGHTS and rng.random() < 0.25:
        keep_mask = heights > rng.uniform(*_LEG_HEIGHTS[category])
    points = points[keep_mask] if keep_mask.sum() >= scan_scenarios.MIN_POINT_COUNT else points
    if sensor_type == "fused" and len(points) > 100:
        points = corruptions.crop_fragment(points, rng) if rng.random() < 0.15 else points
        points = corruptions.add_fusion_noise(points, rng) if rng.random() < 0.4 else points
    if rng.random() < 0.06:
        points = corruptions.add_clutter(points, rng)
    if rng.random() < (0.22 if sensor_type == "lidar" else 0.05):
        points = points[: int(np.exp(rng.uniform(np.log(10), np.log(300))))]
    return SensorScan(points.astype(np.float32), sensor)


def _accept_scan(points: np.ndarray, extents: np.ndarray, rng: np.random.Generator) -> bool:
    """Return whether rejection sampling accepts the shuffled scan `points` of a shape with `extents` and a diagonal of
    1.

    Scans much smaller than the shape's box are rare but cause most of the error, so they are oversampled.
    """
    extent_deficit = (extents - np.ptp(points[:200], axis=0)).max()
    return bool(rng.random() < 0.25 + 2 * max(extent_deficit, 0))
