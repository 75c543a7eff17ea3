"""Virtual sensors. Shapes are z up, centred, with a diagonal of 1, which is the unit of every length here."""

from typing import Literal, NamedTuple

import numpy as np

from pointmend.geometry.cloud import Mesh
from pointmend.geometry.frame import make_camera_axes
from pointmend.geometry.sampling import sample_surface, voxel_downsample_indices
from pointmend.synthesis import corruptions
from pointmend.synthesis.raster import render_triangles

Sensor = Literal["depth", "lidar", "fused"]
_MIN_POINT_COUNT = 12


class SensorScan(NamedTuple):
    points: np.ndarray  # (n, 3) float32, shuffled
    sensor: np.ndarray | None  # its position; None for a fused scan


def make_look_at_axes(sensor: np.ndarray) -> np.ndarray:
    """Return the rows right, up and forward of a camera at `sensor`, without roll, that faces the origin."""
    return make_camera_axes(-sensor)


def to_cartesian(azimuth: float, elevation: float, distance: float) -> np.ndarray:
    """Return the (3,) position at `distance` from the origin. `azimuth` and `elevation` are in degrees."""
    azimuth, elevation = np.radians(azimuth), np.radians(elevation)
    return distance * np.array(
        [np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)]
    )


def render_depth_points(mesh: Mesh, sensor: np.ndarray, x_spacing: float, y_spacing: float) -> np.ndarray:
    """Return the (n, 3) first hits on `mesh` of a ray grid from `sensor`, with the given spacings at the origin."""
    axes, distance = make_look_at_axes(sensor), float(np.linalg.norm(sensor))
    return (
        render_triangles((mesh.vertices - sensor) @ axes.T, mesh.faces, x_spacing / distance, y_spacing / distance)
        @ axes
        + sensor
    )


def _simulate_depth_camera(mesh: Mesh, rng: np.random.Generator) -> SensorScan:
    elevation = rng.uniform(0, 50) if rng.random() < 0.88 else rng.uniform(-20, 75)
    sensor = to_cartesian(rng.uniform(0, 360), elevation, np.exp(rng.uniform(0, 1.4)))
    spacing = rng.uniform(0.009, 0.02)
    return SensorScan(render_depth_points(mesh, sensor, spacing, spacing), sensor)


def _simulate_lidar(mesh: Mesh, rng: np.random.Generator) -> SensorScan:
    # Road objects are often viewed along their axis, from too low an elevation to show their length.
    azimuth = rng.uniform(0, 360) if rng.random() < 0.72 else rng.choice((0, 180)) + rng.normal(0, 9)
    distance = np.exp(rng.uniform(0, 2.2))
    sensor = to_cartesian(azimuth, rng.uniform(0, 14 if rng.random() < 0.5 else 18 / distance), distance)
    ring_spacing = np.exp(rng.uniform(np.log(0.008), np.log(0.075)))
    return SensorScan(
        render_depth_points(mesh, sensor, max(0.007, ring_spacing * rng.uniform(0.2, 0.6)), ring_spacing), sensor
    )


def _simulate_fusion(mesh: Mesh, rng: np.random.Generator) -> SensorScan:
    start, sweep, spacing = rng.uniform(0, 360), rng.uniform(40, 400), rng.uniform(0.013, 0.028)
    azimuths = start + np.linspace(0, sweep, 2 + int(sweep / 110))
    views = [
        render_depth_points(mesh, to_cartesian(azimuth, rng.uniform(10, 55), rng.uniform(1, 2.5)), spacing, spacing)
        for azimuth in azimuths
    ]
    points = np.concatenate(views)
    return SensorScan(points[voxel_downsample_indices(points, spacing)], None)


def simulate_scan(mesh: Mesh, sensor_type: Sensor, rng: np.random.Generator, corrupt: bool = True) -> SensorScan:
    """Return a random scan of `mesh`. If `corrupt`, it has noise and may have occlusion, holes, outliers and floor."""
    for _ in range(8):
        points, sensor = {"depth": _simulate_depth_camera, "lidar": _simulate_lidar, "fused": _simulate_fusion}[
            sensor_type
        ](mesh, rng)
        if len(points) >= 2 * _MIN_POINT_COUNT:
            break
    else:
        # The mesh is too thin for the rays to hit.
        points = sample_surface(mesh, 256, rng)
    points = points.take(rng.permutation(len(points)), axis=0)
    if corrupt:
        viewpoint = to_cartesian(rng.uniform(0, 360), 30, 2) if sensor is None else sensor
        if rng.random() < (0.3 if sensor_type == "fused" else 0.5):
            points = corruptions.occlude_points(points, make_look_at_axes(viewpoint), rng)
        if rng.random() < (0.15 if sensor_type == "depth" else 0.45):
            points = corruptions.add_holes(points, rng)
        if rng.random() < (0.08 if sensor_type == "depth" else 0.4):
            points = corruptions.crop_bottom(points, 0.25 if sensor_type == "lidar" else 0.85, rng)
        if rng.random() < 0.3:
            points = corruptions.add_hidden_points(points, mesh, rng)
        if rng.random() < (0.06 if sensor_type == "depth" else 0.3):
            points = corruptions.add_floor_points(points, float(mesh.vertices[:, 2].min()), rng)
        points = corruptions.add_noise(points, sensor, rng)
        if rng.random() < 0.15:
            points = corruptions.add_outliers(points, rng)
    return SensorScan(points.astype(np.float32), sensor)
