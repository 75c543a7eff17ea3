"""Training of the outlier filter on simulated scans with known outlier labels."""

import numpy as np
import torch
from torch import nn

from pointmend.completion.outlier_filter import compute_point_features
from pointmend.geometry.registration.rays import MIN_POINT_COUNT
from pointmend.geometry.sampling import sample_surface
from pointmend.geometry.search import compute_nearest_distances
from pointmend.learning.sensor.calibration import MeshSampler
from pointmend.learning.sensor.model import SensorModel
from pointmend.networks.point_filter import PointFilter

_SCAN_COUNT, _STEP_COUNT, _BATCH_SIZE = 96, 500, 512
_SURFACE_TOLERANCE = 0.02  # outliers within this distance of the surface, relative to the diagonal, have weight 0


def train_point_filter(sensor: SensorModel, sample_mesh: MeshSampler, seed: int) -> PointFilter | None:
    """Return a filter that classifies the outliers of `sensor`; None unless `sensor.has_outliers`."""
    if not sensor.has_outliers:
        return None
    rng, samples = np.random.default_rng(seed), []
    for _ in range(_SCAN_COUNT):
        view = sensor.views[int(rng.integers(len(sensor.views)))]
        mesh = sample_mesh(view.category, rng)
        points, position, outlier_mask = sensor.simulate_scan(mesh, view, rng)
        if len(points) >= MIN_POINT_COUNT:
            distances = np.zeros(len(points), np.float32)
            distances[outlier_mask] = compute_nearest_distances(points[outlier_mask], sample_surface(mesh, 6000, rng))
            # An outlier's weight grows with its distance. Removing an inlier costs little, since completion restores
            # it.
            weights = np.where(outlier_mask, np.clip(distances / _SURFACE_TOLERANCE - 1, 0, 4), 1)
            samples.append(np.column_stack([compute_point_features(points, points, position), outlier_mask, weights]))
    if not samples:
        return None
    rows = torch.from_numpy(np.concatenate(samples).astype(np.float32))
    point_filter = PointFilter.from_rng(rows.shape[1] - 2, rng)
    optimizer = torch.optim.Adam(point_filter.parameters(), fused=True)
    for step in range(_STEP_COUNT):
        batch = rows[torch.from_numpy(rng.integers(len(rows), size=_BATCH_SIZE))]
        logits = point_filter(batch[:, :-2])
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, batch[:, -2], batch[:, -1]).backward()
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / _STEP_COUNT)
        optimizer.step()
    return point_filter.requires_grad_(False)
