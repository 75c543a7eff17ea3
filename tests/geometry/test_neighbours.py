from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree

from pointmend.geometry import neighbours, search
from pointmend.geometry.kernels import torch_kernels
from pointmend.geometry.sampling import voxel_downsample_indices

seeds, sizes = st.integers(0, 2**31), st.integers(1, 300)


def make_points(seed, count, distribution="spread"):
    points = np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)
    return {"spread": points, "flat": points * np.float32([1, 1, 0]), "repeated": points.round()}[distribution]


@given(seeds, sizes, sizes, st.integers(1, 20), st.sampled_from(["spread", "flat", "repeated"]))
def test_cpu_knn_matches_torch_reference(seed, queries, references, k, distribution):
    query_points, reference_points = (
        torch.from_numpy(make_points(seed + n, n, distribution))[None] for n in (queries, references)
    )
    k = min(k, references)
    actual = neighbours.find_knn(query_points, reference_points, k)
    expected = torch_kernels.find_knn(query_points, reference_points, k)
    distances = [
        (neighbours.gather_rows(reference_points, indices) - query_points[:, :, None]).norm(dim=-1)
        for indices in (actual, expected)
    ]
    torch.testing.assert_close(*distances)
    assert all(len(set(row)) == k for row in actual[0].tolist())


@given(seeds, sizes, st.integers(1, 64), st.sampled_from([0.0, 0.8, 99.0]), st.sampled_from(["spread", "repeated"]))
def test_cpu_sampling_matches_torch_reference(seed, count, sample_count, skip_radius, distribution):
    points = torch.from_numpy(make_points(seed, count, distribution))[None]
    assert torch.equal(
        neighbours.sample_farthest_indices(points, sample_count, skip_radius),
        torch_kernels.sample_farthest_indices(points, sample_count, skip_radius),
    )


@pytest.mark.parametrize("count", [5_000, 30_000])
def test_knn_on_large_clouds_matches_scipy(count):
    queries, references = make_points(1, 200), make_points(2, count)
    expected = cKDTree(references).query(queries, 3)[0]
    np.testing.assert_allclose(search.compute_knn_distances(queries, references, 3), expected, atol=1e-6)


def test_chamfer_matches_hand_computed_value_and_has_finite_gradient_at_zero():
    first = torch.tensor([[[0.0, 0, 0], [1, 0, 0]]], requires_grad=True)
    second = torch.tensor([[[0.0, 0, 0], [1, 2, 0]]])
    assert neighbours.chamfer(first, second, squared=True).item() == pytest.approx(1 / 2 + 4 / 2)
    unsquared = neighbours.chamfer(first, second, squared=False)
    assert unsquared.item() == pytest.approx((1 / 2 + 2 / 2) / 2, abs=1e-5)
    unsquared.backward()
    torch.testing.assert_close(first.grad, torch.tensor([[[0, 0, 0], [0.25, -0.25, 0]]]))


def test_nan_points_give_non_finite_loss():
    assert not neighbours.chamfer(torch.full((1, 70, 3), torch.nan), torch.rand(1, 70, 3), squared=True).isfinite()


@given(seeds, sizes, st.floats(0.05, 3))
def test_voxel_downsampling_keeps_first_point_per_voxel(seed, count, voxel_size):
    points = make_points(seed, count).astype(float)
    expected = np.sort(np.unique(np.floor(points / voxel_size), axis=0, return_index=True)[1])
    np.testing.assert_array_equal(voxel_downsample_indices(points, voxel_size), expected)


@given(seeds, st.integers(1, 7), st.floats(1e-3, 1e3))
def test_assignment_is_optimal_over_all_permutations(seed, count, scale):
    points = torch.from_numpy(make_points(seed, count) * scale + 3)
    targets = torch.from_numpy(make_points(seed + 1, count))
    costs = torch.cdist(points.double(), targets.double()).square()
    totals = costs[torch.arange(count), torch.tensor(list(permutations(range(count))))].sum(1)
    actual = costs[torch.arange(count), neighbours.solve_assignment(points[None], targets[None])[0]].sum()
    assert actual - totals.min() <= 1e-3 * (totals.max() - totals.min()) + 1e-9


@pytest.mark.parametrize("distribution", ["one point", "outlier", "doubling", "no queries"])
def test_knn_is_exact_on_degenerate_clouds(distribution):
    references = {
        "one point": np.ones((3000, 3), np.float32),
        "outlier": np.vstack([make_points(0, 3000), np.float32([[1e12, 0, 0]])]),
        "doubling": make_points(0, 3000) * np.float32(2) ** np.float32(np.arange(3000) % 80 - 40)[:, None],
        "no queries": make_points(0, 30),
    }[distribution]
    queries = references[: 0 if distribution == "no queries" else None : 7]
    expected = cKDTree(references).query(queries, 5)[0]
    np.testing.assert_allclose(search.compute_knn_distances(queries, references, 5), expected, rtol=1e-5)
