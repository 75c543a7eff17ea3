"""Measure the registration of `pointmend merge` on virtual scans with known poses.

Usage: python tests/benchmarks/multiview.py MESH_DIRECTORY SEED OBJECT_COUNT [SCENARIO ...]

Each object gets views around it, and one view of another mesh of its category at the same size.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pointmend.completion.multiview.fusion import fuse_scans
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError
from pointmend.formats.reading import read_mesh
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.frame import UPRIGHT
from pointmend.geometry.sampling import sample_surface
from pointmend.geometry.search import compute_nearest_distances
from pointmend.scenes.progress import run_generator
from pointmend.synthesis.sensors import render_depth_points, to_cartesian

# View count, whether the sensor position is known, and whether the scans have arbitrary orientations.
SCENARIOS = {
    "8 views": (8, True, False),
    "4 views": (4, True, False),
    "no sensor": (8, False, False),
    "tilted": (6, True, True),
}
NOISE, SPACING, TOLERANCE = 0.001, 0.007, 0.01  # fractions of the diagonal


def load_mesh(path):
    mesh = read_mesh(path)
    vertices = mesh.world @ UPRIGHT["y"].T
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    return Mesh(((vertices - (low + high) / 2) / np.linalg.norm(high - low)).astype(np.float32), mesh.faces)


def simulate_view(mesh, name, azimuth, has_sensor, is_tilted, rng):
    """Return a scan in random coordinates, and its points in those of `mesh`."""
    sensor = to_cartesian(azimuth + rng.uniform(-10, 10), rng.uniform(10, 45), 2.0)
    points = render_depth_points(mesh, sensor, SPACING, SPACING)
    points = points + rng.normal(0, NOISE, points.shape)
    rotation = Rotation.random(rng=rng) if is_tilted else Rotation.from_euler("z", rng.uniform(0, 2 * np.pi))
    offset = rng.uniform(-3, 3, 3)
    sensor = rotation.apply(sensor) + offset if has_sensor else None
    return Scan(Cloud.from_world(rotation.apply(points) + offset, sensor=sensor), name), points


def score_object(mesh, other_mesh, scenario, rng):
    """Return the outcome counts, and the mean point displacement of each correctly placed scan."""
    view_count, *options = SCENARIOS[scenario]
    start = rng.uniform(0, 360)
    views = {
        str(index): simulate_view(mesh, str(index), start + 360 * index / view_count, *options, rng)
        for index in range(view_count)
    }
    other_scan, _ = simulate_view(other_mesh, "other", start, *options, rng)
    try:
        poses = run_generator(fuse_scans([*(scan for scan, _ in views.values()), other_scan])).poses
    except PointmendError:
        return Counter(unplaced=view_count), []
    reference, reference_points = views[poses[0].name]
    centre = reference.cloud.world.mean(axis=0)
    rotation = Rotation.align_vectors(reference_points - reference_points.mean(axis=0), reference.cloud.world - centre)[
        0
    ]
    surface, errors = sample_surface(mesh, 100_000, rng), []
    counts = Counter(unplaced=len(views.keys() - {pose.name for pose in poses}))
    for pose in poses[1:]:
        if pose.name == "other":
            counts["other object placed"] += 1
            continue
        scan, true_points = views[pose.name]
        points = scan.cloud.world @ pose.matrix[:3, :3].T + pose.matrix[:3, 3]
        points = rotation.apply(points - centre) + reference_points.mean(axis=0)
        error = np.linalg.norm(points - true_points, axis=1).mean()
        is_on_surface = np.mean(compute_nearest_distances(points[::5], surface) < TOLERANCE) > 0.95
        counts["true pose" if error < TOLERANCE else "symmetric pose" if is_on_surface else "wrong pose"] += 1
        errors += [error] * int(error < TOLERANCE)
    return counts, errors


def main():
    directory, seed, object_count = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    categories = sorted({path.parent for path in directory.glob("*/*.ply")})
    for scenario in sys.argv[4:] or SCENARIOS:
        totals, all_errors = Counter(), []
        for index in range(object_count):
            rng = np.random.default_rng([seed, index])
            paths = rng.choice(sorted(categories[index % len(categories)].glob("*.ply")), 2, replace=False)
            counts, errors = score_object(*map(load_mesh, paths), scenario, rng)
            totals, all_errors = totals + counts, all_errors + errors
            print(" ", paths[0].parent.name, paths[0].stem, paths[1].stem, dict(+counts), flush=True)
        print(f"{scenario}: {dict(totals)}; median error of the true poses {np.median(all_errors):.3%}", flush=True)


if __name__ == "__main__":
    main()
