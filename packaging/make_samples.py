"""Regenerate the shipped samples, which are virtual scans of generated shapes. Training uses other seeds."""

import numpy as np

from pointmend.formats.writing import write_geometry
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.frame import UPRIGHT, SimilarityTransform, make_yaw_rotation
from pointmend.geometry.metrics import downsample_cloud
from pointmend.geometry.sampling import sample_surface
from pointmend.geometry.search import find_knn
from pointmend.synthesis import corruptions
from pointmend.synthesis.deform import normalise_mesh
from pointmend.synthesis.primitives import ParameterSampler
from pointmend.synthesis.sensors import make_look_at_axes, render_depth_points, to_cartesian
from pointmend.synthesis.shapes import GENERATORS
from pointmend.synthesis.virtual_scan import simulate_scan_pair
from pointmend_resources import EXAMPLE_SCANS, OFFICE, SAMPLES

COUNTS = {"chair": 6, "table": 4, "sofa": 3, "lamp": 3, "car": 4, "plane": 2, "cabinet": 2}
MIN_POINT_COUNT, MAX_POINT_COUNT = 500, 2500
OFFICE_SHAPES, OFFICE_VIEW_COUNT = {"chair": (1, 4), "sofa": (2,)}, 18
EXAMPLE_COUNTS, EXAMPLE_POINT_COUNT = {"train": 50, "test": 12}, 800


def make_samples() -> None:
    for category, count in COUNTS.items():
        for number in range(1, count + 1):
            mesh = GENERATORS[category](ParameterSampler(f"sample/{category}/{number}")).to_mesh()
            rng, sensor = np.random.default_rng([count, number]), "lidar" if category == "car" else "depth"
            while len(scan := simulate_scan_pair(mesh, sensor, rng)[0]) < MIN_POINT_COUNT:
                pass
            scan = scan.select_points(np.arange(len(scan))[:MAX_POINT_COUNT])
            write_geometry(SAMPLES / category / f"{category}_{number}.pcd", scan, overwrite=True)


def simulate_noisy_camera(shape: Mesh, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the points and position of a depth camera with flying pixels at edges. Half of the views are occluded."""
    sensor = to_cartesian(rng.uniform(0, 360), rng.uniform(10, 35), rng.uniform(1.5, 2.2))
    points = rng.permutation(render_depth_points(shape, sensor, 0.011, 0.011))
    ranges = np.linalg.norm(points - sensor, axis=1)
    rays = (points - sensor) / ranges[:, None]
    edge_mask = np.linalg.norm(rays[find_knn(rays, rays, 9)].mean(axis=1) - rays, axis=1) * ranges > 0.004
    range_offsets = edge_mask * (rng.random(len(points)) < 0.5) * rng.uniform(0.03, 0.3, len(points))
    points = points + rays * (range_offsets + rng.normal(0, 0.003, len(points)))[:, None]
    if rng.random() < 0.5:
        points = corruptions.occlude_points(points, make_look_at_axes(sensor), rng)
    return points[:1500], sensor


def make_office() -> None:
    """Write `OFFICE_VIEW_COUNT` noisy scans of each of `OFFICE_SHAPES`, with their ground truth."""
    for category, instance_ids in OFFICE_SHAPES.items():
        meshes = [
            GENERATORS[category](ParameterSampler(f"office/{category}/{number}")).to_mesh() for number in instance_ids
        ]
        for view in range(OFFICE_VIEW_COUNT * len(meshes)):
            mesh, rng = meshes[view % len(meshes)], np.random.default_rng([len(category), view])
            extents, shape = np.ptp(mesh.vertices, axis=0), normalise_mesh(mesh)
            position = np.append(rng.uniform(-4, 4, 2), extents[2] / 2)
            transform = SimilarityTransform(
                make_yaw_rotation(rng.uniform(0, 2 * np.pi)), position, float(np.linalg.norm(extents))
            )
            points, sensor = simulate_noisy_camera(shape, rng)
            name = f"{category}/{category}_{view + 1:02d}"
            scan = Cloud.from_world(transform.to_world(points), sensor=transform.to_world(sensor))
            write_geometry(OFFICE / "scans" / f"{name}.pcd", scan, overwrite=True)
            (OFFICE / "truth" / category).mkdir(parents=True, exist_ok=True)
            truth = transform.to_world(downsample_cloud(sample_surface(shape, 16_384, rng)))
            np.save(OFFICE / "truth" / f"{name}.npy", truth.astype(np.float32))


def make_example() -> None:
    """Write aligned, noisy scans of aeroplanes, half of them occluded, with their ground truth."""
    for split, count in EXAMPLE_COUNTS.items():
        (directory := EXAMPLE_SCANS / "plane" / split).mkdir(parents=True, exist_ok=True)
        for number in range(1, count + 1):
            shape = normalise_mesh(GENERATORS["plane"](ParameterSampler(f"example/{split}/{number}")).to_mesh())
            rng = np.random.default_rng([count, number])
            sensor = to_cartesian(rng.uniform(0, 360), rng.uniform(15, 50), rng.uniform(1.5, 2.2))
            points = rng.permutation(render_depth_points(shape, sensor, 0.008, 0.008))
            if number % 2 == 0:
                points = corruptions.occlude_points(points, make_look_at_axes(sensor), rng)
            points = points[:EXAMPLE_POINT_COUNT]
            clouds = {
                "partial": points + rng.normal(0, 0.003, points.shape),
                "complete": downsample_cloud(sample_surface(shape, 16_384, rng)),
            }
            for name, cloud in clouds.items():
                np.save(directory / f"plane_{number:02d}_{name}.npy", (cloud @ UPRIGHT["y"]).astype(np.float16))


if __name__ == "__main__":
    make_samples()
    make_office()
    make_example()
