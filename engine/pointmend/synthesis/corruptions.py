"""Corruptions of real scans. Each maps shuffled (n, 3) points of a shape with a diagonal of 1 to shuffled points."""

import numpy as np

from pointmend.geometry.cloud import Mesh
from pointmend.geometry.sampling import sample_surface


def drop_highest(points: np.ndarray, scores: np.ndarray, fraction: float) -> np.ndarray:
    """Drop the `fraction` of `points` with the highest `scores`."""
    keep_count = max(1, round(len(points) * (1 - fraction)))
    return points[scores <= np.partition(scores, keep_count - 1)[keep_count - 1]]


def _mix_points(points: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.concatenate([points, extra]).take(rng.permutation(len(points) + len(extra)), axis=0)


def occlude_points(points: np.ndarray, camera: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Drop the points behind a random occluder in the image of `camera`: a half-plane, a disc, a corner or a strip."""
    projected, style = points @ camera[:2].T, rng.random()
    offsets = projected - projected[rng.integers(len(points))]
    if style < 0.55:
        angle = rng.uniform(0, 2 * np.pi) if style < 0.4 else rng.choice((0, np.pi, -np.pi / 2))
        scores = projected @ (np.cos(angle), np.sin(angle))
    elif style < 0.8:
        scores = -np.hypot(offsets[:, 0], offsets[:, 1])
    elif style < 0.92:
        scores = np.minimum(offsets[:, 0] * rng.choice((-1, 1)), -offsets[:, 1])
    else:
        scores = -np.abs(offsets[:, 0])
    return drop_highest(points, scores, rng.uniform(0.08, 0.5))


def add_holes(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Drop random ellipsoidal regions, as dark and specular surfaces give no return."""
    for _ in range(rng.integers(1, 4)):
        offsets = (points - points[rng.integers(len(points))]) * rng.uniform(0.4, 1.6, 3)
        points = drop_highest(points, -np.einsum("nc,nc->n", offsets, offsets), rng.uniform(0.02, 0.12))
    return points


def crop_bottom(points: np.ndarray, max_fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Drop the lowest points, as ground removal does, and as fusion does on thin legs."""
    heights = points[:, 2]
    remaining = points[heights >= heights.min() + np.ptp(heights) * (0.02 + max_fraction * rng.random() ** 2.5)]
    return remaining if len(remaining) > len(points) * 0.6 else points


def add_hidden_points(points: np.ndarray, mesh: Mesh, rng: np.random.Generator) -> np.ndarray:
    """Add a few samples of `mesh`, as from rays that pass through glass and gaps to occluded surfaces."""
    samples = sample_surface(mesh, 1 + int(len(points) * rng.uniform(0, 0.04)), rng)
    low, high = np.array([(column.min(), column.max()) for column in points.T]).T
    return _mix_points(points, samples[((samples >= low) & (samples <= high)).all(axis=1)], rng)


def add_floor_points(points: np.ndarray, floor_z: float, rng: np.random.Generator) -> np.ndarray:
    """Add points at the height `floor_z` around those of `points` that touch the floor."""
    touching = points[points[:, 2] < floor_z + 0.05]
    if not len(touching):
        return points
    count = 1 + int(len(points) * rng.uniform(0.01, 0.15))
    floor_points = touching[rng.integers(min(len(touching), int(rng.integers(2, 30))), size=count)]
    floor_points = floor_points + rng.normal(0, rng.uniform(0.02, 0.07), (count, 3))
    floor_points[:, 2] = floor_z
    return _mix_points(points, floor_points, rng)


def add_noise(points: np.ndarray, sensor: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Add noise along the rays from `sensor`. A fused scan, with `sensor` None, gets spatially correlated noise
    instead."""
    sigma = np.exp(rng.uniform(np.log(0.001), np.log(0.007)))
    jitter = rng.normal(0, sigma / 2, points.shape)
    if sensor is None:
        return points + jitter + sigma * np.sin(points @ rng.normal(0, 12, (3, 3)) + rng.uniform(0, 7, 3))
    return points + jitter + (points - sensor) / np.linalg.norm(sensor) * rng.normal(0, sigma, (len(points), 1))


def add_outliers(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count = 1 + int(len(points) * rng.uniform(0, 0.015))
    return _mix_points(points, points[:count] + rng.normal(0, rng.uniform(0.03, 0.12), (count, 3)), rng)


def crop_fragment(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keep a random fragment, as an incomplete segmentation does."""
    scores = np.sin(points @ rng.normal(0, 5, (3, 4)) + rng.uniform(0, 7, 4)).sum(axis=1)
    return drop_highest(points, scores, rng.uniform(0.2, 0.6))


def add_fusion_noise(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add the errors of fusion, which thickens thin parts and warps planar ones."""
    points = points + rng.normal(0, rng.uniform(0.002, 0.006), points.shape)
    return points + rng.uniform(0, 0.008) * np.sin(points @ rng.normal(0, 6, (3, 3)) + rng.uniform(0, 7, 3))


def add_clutter(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a small cluster at the boundary, as from a neighbouring object."""
    count, edge = 1 + int(len(points) * rng.uniform(0.01, 0.06)), points[(points[:300] @ rng.normal(size=3)).argmax()]
    clutter = edge * rng.uniform(1.02, 1.2) + rng.normal(0, 1, (count, 3)) * rng.permutation((0.003, 0.02, 0.04))
    return _mix_points(points, clutter, rng)
