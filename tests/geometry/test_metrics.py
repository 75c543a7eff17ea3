import runpy

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pointmend.geometry.box import compute_min_upright_box
from pointmend.geometry.metrics import compute_fidelity_metrics, compute_truth_metrics, downsample_cloud


def test_metrics_match_hand_computed_values():
    truth = np.array([[0.0, 0, 0], [1, 0, 0]])
    completion = np.array([[0.0, 0, 0], [1, 0.03, 0], [1, 0, 0.2]])
    metrics = compute_truth_metrics(completion, truth, diagonal=2)
    assert metrics.cd_l2 == pytest.approx(((0.015**2 + 0.1**2) / 3 + 0.015**2 / 2) * 1e4)
    assert metrics.cd_l1 == pytest.approx((0.115 / 3 + 0.015 / 2) / 2 * 1e3)
    assert (metrics.f1, metrics.f2) == pytest.approx((0.4, 0.8))
    assert compute_fidelity_metrics(completion, truth, diagonal=2) == pytest.approx((0.015**2 / 2 * 1e4, 1.5))


def test_distant_clouds_have_zero_f_score():
    assert compute_truth_metrics(np.zeros((3, 3)), np.ones((3, 3)), 1).f2 == 0


@pytest.mark.parametrize("count", [900, 40_000])
def test_metrics_match_independent_scorer(shared, tmp_path, count):
    rng = np.random.default_rng(count)
    completion, truth = (rng.random((n, 3)) * (2, 1, 0.1) + (4e5, 5e6, 0) for n in (count, 3000))
    np.save(tmp_path / "truth.npy", truth)
    score_one = runpy.run_path(str(shared / "tools" / "score.py"))["score_one"]
    cd, f = score_one(completion, tmp_path / "truth.npy", False).values()
    metrics = compute_truth_metrics(completion, truth, compute_min_upright_box(downsample_cloud(truth)).diagonal)
    assert (metrics.cd_l2, metrics.f2) == pytest.approx((cd, f), rel=2e-3)


@pytest.mark.parametrize("count", [900, 3000])
def test_metrics_match_brute_force(count):
    def sample_farthest(cloud):
        cloud = cloud[np.random.default_rng(0).permutation(len(cloud))]
        distances, indices, min_distances = cdist(cloud, cloud), [0], np.inf
        while len(indices) < min(2048, len(cloud)):
            min_distances = np.minimum(min_distances, distances[indices[-1]])
            indices.append(min_distances.argmax())
        return cloud[indices]

    rng = np.random.default_rng(count)
    completion, truth = (rng.random((n, 3)) * (2, 1, 0.1) + (4e5, 5e6, 0) for n in (count, 2500))
    distances = cdist(sample_farthest(completion), sample_farthest(truth)) / 2.2
    accuracy, completeness = distances.min(1), distances.min(0)
    scores = [
        2 / (1 / (accuracy < threshold).mean() + 1 / (completeness < threshold).mean()) for threshold in (0.01, 0.02)
    ]
    expected = (
        (accuracy.mean() + completeness.mean()) * 500,
        ((accuracy**2).mean() + (completeness**2).mean()) * 1e4,
        *scores,
    )
    assert compute_truth_metrics(completion, truth, 2.2) == pytest.approx(expected, rel=2e-3)
