"""Over-segmentation of a scene into small smooth patches, each of which lies on one object."""

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel

_ITERATION_COUNT = 14
_MAX_MERGE_COST = 1.0
# Differences in position, normal offset, normal direction and colour that have equal cost.
_POSITION_SCALE, _OFFSET_SCALE, _NORMAL_SCALE, _COLOR_SCALE = 1.1, 0.11, 1.7, 0.55
_MAX_LINK_LENGTH = 0.3


@compile_kernel
def _compute_merge_cost(means: np.ndarray, weights: np.ndarray, a: int, b: int) -> float:
    """Return Ward's cost of merging `a` and `b`. Rows of `means` hold position, normal outer product and colour."""
    total = 0.0
    for row in range(3):
        delta = means[a, row] - means[b, row]
        total += (delta / _POSITION_SCALE) ** 2 + ((means[a, 12 + row] - means[b, 12 + row]) / _COLOR_SCALE) ** 2
        for column in range(3):
            index = 3 + 3 * row + column
            normal_product = (weights[a] * means[a, index] + weights[b] * means[b, index]) / (weights[a] + weights[b])
            total += delta * (means[a, column] - means[b, column]) * normal_product / _OFFSET_SCALE**2 * 0.25
            total += ((means[a, index] - means[b, index]) / _NORMAL_SCALE) ** 2
    return total * weights[a] * weights[b] / (weights[a] + weights[b])


@compile_kernel
def _merge_patches(means: np.ndarray, weights: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return each point's root after merging patches with their cheapest neighbours, under an increasing cost limit."""
    count, link_count = len(means), len(starts)
    parents, recent_links = np.arange(count), np.full((count, 2), -1)
    for iteration in range(_ITERATION_COUNT):
        limit = _MAX_MERGE_COST * min(1.0, 1.6 ** (iteration + 4 - _ITERATION_COUNT))
        min_costs, partners, keep_count = np.full(count, limit), np.full(count, -1), 0
        recent_links[:] = -1
        for link in range(link_count):
            a, b = parents[starts[link]], parents[ends[link]]
            a, b = min(a, b), max(a, b)
            if a == b or recent_links[a, 0] == b or recent_links[a, 1] == b:
                continue
            starts[keep_count], ends[keep_count], recent_links[a, keep_count & 1] = a, b, b
            keep_count += 1
            cost = _compute_merge_cost(means, weights, a, b)
            if cost < min_costs[a]:
                min_costs[a], partners[a] = cost, b
            if cost < min_costs[b]:
                min_costs[b], partners[b] = cost, a
        link_count, merged = keep_count, np.zeros(count, np.bool_)
        candidates = np.flatnonzero(partners >= 0)
        for a in candidates[np.argsort(min_costs[candidates])]:
            b = parents[partners[a]]
            if (
                merged[a]
                or a == b
                or (merged[b] and _compute_merge_cost(means, weights, a, b) > min(limit, 1.5 * min_costs[a]))
            ):
                continue
            for column in range(means.shape[1]):
                means[b, column] += (means[a, column] - means[b, column]) * weights[a] / (weights[a] + weights[b])
            weights[b] += weights[a]
            parents[a], merged[a], merged[b] = b, True, True
    for i in range(count):
        while parents[parents[i]] != parents[i]:
            parents[i] = parents[parents[i]]
    return parents


def find_patches(
    points: np.ndarray, normals: np.ndarray, colors: np.ndarray, areas: np.ndarray, links: np.ndarray
) -> np.ndarray:
    """Return (N,) patch labels from 0. Lengths are room-scale metres, `colors` about 0 to 1, and `links` is (2, L)."""
    normal_product = (normals[:, :, None] * normals[:, None]).reshape(-1, 9)
    means = np.column_stack([points, normal_product, colors]).astype(float)
    parents = _merge_patches(means, areas / 0.0018, links[0].copy(), links[1].copy())
    return (np.cumsum(parents == np.arange(len(parents))) - 1)[parents]


def build_knn_links(points: np.ndarray, nearest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, L) links from `points` to their `nearest` neighbours, and the (N,) surface area per point."""
    offsets = points[nearest[:, 1:9]] - points[:, None]
    distances = np.sqrt(np.einsum("nkc,nkc->nk", offsets, offsets))
    radii = distances[:, -1] if distances.shape[1] else np.zeros(len(points))
    starts, ranks = np.nonzero(distances[:, :6] < _MAX_LINK_LENGTH)
    return np.stack([starts, nearest[starts, ranks + 1]]), np.clip(np.pi * radii**2 / 8, 0.0005, 0.003)
