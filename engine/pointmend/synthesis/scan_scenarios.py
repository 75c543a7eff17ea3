"""Dense, airborne, tabletop, street and cluttered scans. Shapes are z up, centred, with a diagonal of 1."""

import numpy as np

from pointmend.geometry.cloud import Mesh
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.synthesis import corruptions
from pointmend.synthesis.deform import normalise_mesh
from pointmend.synthesis.primitives import ParameterSampler, make_rotation
from pointmend.synthesis.sensors import SensorScan, make_look_at_axes, render_depth_points, to_cartesian
from pointmend.synthesis.shapes.other.household import generate_crate, generate_screen, generate_vessel
from pointmend.synthesis.shapes.other.natural import generate_blob

MIN_POINT_COUNT = 24  # a scan with fewer points is returned uncorrupted, for the caller to discard
_CLUTTER_GENERATORS = (generate_crate, generate_crate, generate_vessel, generate_blob, generate_screen)
# The axis whose extent varies least within each road category, and the range of that extent in metres.
_METRIC_EXTENTS = {"car": (1, 1.6, 2.05), "truck": (1, 2.1, 2.6), "person": (2, 1.5, 1.95), "cycle": (0, 1.65, 2.05)}


def _merge_views(views: list[np.ndarray], voxel_size: float, rng: np.random.Generator) -> np.ndarray:
    points = np.concatenate(views)
    points = points.take(rng.permutation(len(points)), axis=0)
    return points[voxel_downsample_indices(points, voxel_size)]


def simulate_dense_scan(mesh: Mesh, rng: np.random.Generator) -> tuple[SensorScan, np.ndarray]:
    """Return a scan that lacks an underside, a back or nothing, and the exterior surface as its truth."""
    pixel_size, start = 0.014, rng.uniform(0, 360)
    # Elevation, view count and azimuth offset: six views from above, then three from below.
    rings = ((rng.uniform(10, 35), 4, 0), (rng.uniform(55, 80), 2, 45), (-35, 3, 20))
    sensors = np.array(
        [
            to_cartesian(start + phase + 360 * index / count, elevation, 2.5)
            for elevation, count, phase in rings
            for index in range(count)
        ]
    )
    views = [render_depth_points(mesh, sensor, pixel_size, pixel_size) for sensor in sensors]
    truth, style = _merge_views(views, 0.009, rng), rng.random()
    if style < 0.55:
        points = _merge_views(views[:6], 0.008, rng)
    elif style < 0.75:
        front_indices = (0, 1, 3, 4) if rng.random() < 0.5 else (0, 1, 4)
        points = _merge_views([views[index] for index in front_indices], 0.008, rng)
    else:
        points = rng.permutation(truth)
    if len(points) < 100:
        return SensorScan(points, None), truth
    if style < 0.92 and rng.random() < 0.6:
        points = corruptions.crop_bottom(points, 0.15, rng)
    if rng.random() < 0.2:
        points = corruptions.add_holes(points, rng)
    return SensorScan((points + rng.normal(0, 0.003 * rng.random() ** 2, points.shape)).astype(np.float32), None), truth


def simulate_airborne_scan(mesh: Mesh, rng: np.random.Generator) -> SensorScan:
    """Return up to three near-nadir LiDAR strips, which hit the roof and few walls."""
    strip_count, spacing = rng.choice((1, 1, 2, 3)), np.exp(rng.uniform(np.log(0.008), np.log(0.035)))
    sensors = [to_cartesian(rng.uniform(0, 360), 89.5 - 28 * rng.random() ** 1.5, 30) for _ in range(strip_count)]
    spacing *= np.sqrt(strip_count)
    points = _merge_views(
        [render_depth_points(mesh, sensor, spacing * rng.uniform(0.6, 1), spacing) for sensor in sensors], 0.004, rng
    )
    if len(points) < MIN_POINT_COUNT:
        return SensorScan(points, None)
    if rng.random() < 0.25:  # tree canopy
        points = corruptions.add_holes(points, rng)
    if rng.random() < 0.4:
        points = corruptions.crop_bottom(points, 0.3, rng)
    if rng.random() < 0.2:
        points = corruptions.add_floor_points(points, float(mesh.vertices[:, 2].min()), rng)
    if rng.random() < 0.15:
        points = corruptions.add_outliers(points, rng)
    points = points + rng.normal(0, rng.uniform(0.0005, 0.004), points.shape)
    return SensorScan(points.astype(np.float32), sensors[0] if strip_count == 1 and rng.random() < 0.3 else None)


def simulate_tabletop_scan(mesh: Mesh, rng: np.random.Generator) -> SensorScan:
    """Return a consumer depth camera's view of a small object, with strong correlated noise along the rays."""
    sensor = to_cartesian(rng.uniform(0, 360), rng.uniform(15, 70), rng.uniform(2.5, 9))
    pixel_size = rng.uniform(0.008, 0.025)
    points = rng.permutation(render_depth_points(mesh, sensor, pixel_size, pixel_size))
    if len(points) < MIN_POINT_COUNT:
        return SensorScan(points, sensor)
    if rng.random() < 0.6:
        points = corruptions.crop_bottom(points, 0.25, rng)
    if rng.random() < 0.3:
        points = corruptions.add_holes(points, rng)
    if rng.random() < 0.2:
        points = corruptions.occlude_points(points, make_look_at_axes(sensor), rng)
    if rng.random() < 0.15:
        points = corruptions.add_floor_points(points, float(mesh.vertices[:, 2].min()), rng)
    noise_std = np.exp(rng.uniform(np.log(0.003), np.log(0.014)))
    waves = np.sin(points @ rng.normal(0, 14, (3, 3)) + rng.uniform(0, 7, 3)).sum(axis=1)
    errors = noise_std * (rng.normal(0, rng.uniform(0.2, 1), len(points)) + rng.uniform(0, 0.8) * waves)
    if rng.random() < 0.4:  # flying pixels trail behind the silhouette
        image = points @ make_look_at_axes(sensor)[:2].T
        image = (image - image.mean(axis=0)) / (image.std(axis=0) + 1e-6)
        radii = np.hypot(image[:, 0], image[:, 1])
        errors += (
            (radii > np.quantile(radii, 0.88)) * (rng.random(len(points)) < 0.4) * rng.exponential(0.03, len(points))
        )
    rays = points - sensor
    points = points + rays / np.linalg.norm(rays, axis=1, keepdims=True) * errors[:, None]
    return SensorScan(points.astype(np.float32), sensor)


def add_surface_clutter(mesh: Mesh, rng: np.random.Generator) -> Mesh:
    """Return `mesh` with up to four small objects standing on surfaces that are visible from above."""
    supports = render_depth_points(mesh, to_cartesian(0, 89.5, 30), 0.04, 0.04)
    vertices, faces = mesh.vertices, mesh.faces
    for _ in range(rng.integers(1, 5) if len(supports) else 0):
        generator = _CLUTTER_GENERATORS[rng.integers(len(_CLUTTER_GENERATORS))]
        item = normalise_mesh(generator(ParameterSampler(int(rng.integers(2**62)))).to_mesh())
        item_vertices = item.vertices @ make_rotation("z", rng.uniform(0, 2 * np.pi)) * rng.uniform(0.08, 0.28)
        item_vertices += supports[rng.integers(len(supports))] * (0.85, 0.85, 1) - (0, 0, item_vertices[:, 2].min())
        faces = np.concatenate([faces, item.faces + len(vertices)])
        vertices = np.concatenate([vertices, item_vertices.astype(np.float32)])
    return Mesh(vertices, faces)


def simulate_street_scan(mesh: Mesh, category: str, rng: np.random.Generator) -> SensorScan:
    """Return a roof-mounted spinning LiDAR's view, with the road removed."""
    half_extents, (axis, low, high) = mesh.vertices.max(axis=0), _METRIC_EXTENTS[category]
    metre, ground_z = max(2 * half_extents[axis] / rng.uniform(low, high), 0.05), -half_extents[2]
    azimuth = rng.uniform(0, 360) if rng.random() < 0.6 else rng.choice((0, 180)) + rng.normal(0, 14)
    distance = max(np.exp(rng.uniform(np.log(5), np.log(40))) * metre, 0.85)
    sensor = to_cartesian(float(azimuth), 0, distance)
    sensor[2] = ground_z + rng.uniform(1.6, 2.15) * metre
    ring_step = np.radians(rng.uniform(0.3, 0.5) if rng.random() < 0.8 else rng.uniform(0.5, 1.4))
    points = render_depth_points(
        mesh, sensor, max(0.006, np.radians(rng.uniform(0.12, 0.3)) * distance), max(0.008, ring_step * distance)
    )
    elevations = np.degrees((points[:, 2] - sensor[2]) / np.hypot(*(points - sensor)[:, :2].T))
    mask = (
        (elevations > -24)
        & (elevations < rng.choice((2.5, 15)))
        & (points[:, 2] > ground_z + rng.uniform(0, 0.3) * metre)
    )
    mask &= rng.random(len(points)) > 0.4 * rng.random() ** 2
    if category == "car" and rng.random() < 0.7:  # glass returns little
        heights = (points[:, 2] - ground_z) / (2 * half_extents[2])
        mask &= (heights < rng.uniform(0.58, 0.72)) | (heights > 0.92) | (rng.random(len(points)) < rng.uniform(0, 0.5))
    points = rng.permutation(points[mask])
    if len(points) < MIN_POINT_COUNT:
        return SensorScan(points, sensor)
    if rng.random() < 0.35:
        points = corruptions.occlude_points(points, make_look_at_axes(sensor), rng)
    if rng.random() < 0.35:
        points = corruptions.add_holes(points, rng)
    if category == "car" and rng.random() < 0.6:
        points = corruptions.add_hidden_points(points, mesh, rng)
    rays = (points - sensor) / distance
    points = points + metre * (
        rays * rng.normal(0, rng.uniform(0.008, 0.03), (len(points), 1)) + rng.normal(0, 0.006, points.shape)
    )
    return SensorScan(points.astype(np.float32), sensor)
