"""Completion metrics, as the papers define them. Clouds are (N, 3) arrays in the same coordinates."""

from typing import NamedTuple

import numpy as np

from pointmend.geometry.search import compute_nearest_distances, sample_farthest_indices

# Chamfer distances depend on the number of points, and the papers use this many on each side.
METRIC_POINT_COUNT = 2048


class TruthMetrics(NamedTuple):
    cd_l1: float  # mean of the two mean distances, x 1e3
    cd_l2: float  # sum of the two mean squared distances, x 1e4
    f1: float  # F-score at 1% of the bounding-box diagonal
    f2: float  # F-score at 2% of the bounding-box diagonal


class FidelityMetrics(NamedTuple):
    """Directed distances from the scan to a network's output. An output equal to the scan scores 0 on both."""

    ucd: float  # mean squared distance from the scan, x 1e4
    uhd: float  # largest distance from the scan, x 1e2


def downsample_cloud(cloud: np.ndarray, count: int = METRIC_POINT_COUNT) -> np.ndarray:
    """Return at most `count` points of `cloud`, by farthest-point sampling."""
    if len(cloud) <= count:
        return cloud
    cloud = cloud[np.random.default_rng(0).permutation(len(cloud))[: 16 * count]]
    return cloud[sample_farthest_indices(cloud - cloud[0], count)]


def _compute_distances(queries: np.ndarray, references: np.ndarray, diagonal: float) -> np.ndarray:
    # Normalise first: the search is in float32, which loses precision on large coordinates.
    return compute_nearest_distances((queries - references[0]) / diagonal, (references - references[0]) / diagonal)


def compute_truth_metrics(
    completion: np.ndarray, truth: np.ndarray, diagonal: float, count: int = METRIC_POINT_COUNT
) -> TruthMetrics:
    """Return the metrics between at most `count` points of each cloud, with distances divided by `diagonal`."""
    completion, truth = downsample_cloud(completion, count), downsample_cloud(truth, count)
    accuracy = _compute_distances(completion, truth, diagonal)
    completeness = _compute_distances(truth, completion, diagonal)

    def compute_f_score(threshold: float) -> float:
        precision, recall = (accuracy < threshold).mean(), (completeness < threshold).mean()
        return float(2 * precision * recall / (precision + recall)) if precision + recall else 0.0

    cd_l1 = (accuracy.mean() + completeness.mean()) / 2
    cd_l2 = np.square(accuracy).mean() + np.square(completeness).mean()
    return TruthMetrics(float(cd_l1 * 1e3), float(cd_l2 * 1e4), compute_f_score(0.01), compute_f_score(0.02))


def compute_fidelity_metrics(raw: np.ndarray, scan: np.ndarray, diagonal: float) -> FidelityMetrics:
    """Return UCD and UHD, relative to `diagonal`. `raw` is the network's output before it is merged with `scan`."""
    distances = _compute_distances(downsample_cloud(scan), downsample_cloud(raw), diagonal)
    return FidelityMetrics(float(np.square(distances).mean() * 1e4), float(distances.max() * 1e2))
