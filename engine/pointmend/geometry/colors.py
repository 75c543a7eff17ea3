"""Colours of unmeasured points: interpolated, mirrored or filled in. Lengths are fractions of the diagonal."""

from collections.abc import Iterator

import numpy as np

from pointmend.geometry.box import compute_bounds
from pointmend.geometry.cloud import subsample_indices
from pointmend.geometry.frame import SimilarityTransform, make_upright_axes, make_yaw_rotation
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.geometry.search import compute_knn_distances, compute_nearest_distances, find_knn
from pointmend.geometry.symmetry import compute_midpoint, refine_mirror_plane, reflect_points
from pointmend.geometry.yaw import estimate_dominant_yaw

_MAX_POINT_COUNT = 2_000_000
_MIN_SUPPORT_RADIUS = 0.012  # within which a measured colour applies; it fades out at twice the radius
_NODE_SPACING = 0.02  # of the graph of the harmonic fill
_EDGE_COUNT, _ANCHOR_NEIGHBOUR_COUNT = 8, 24  # per node
_MIRROR_TOLERANCE, _MIN_MIRROR_SUPPORT = 0.025, 0.8  # the fraction of a reflection that must lie within the tolerance
_MIN_MIRROR_PAIR_COUNT = 30  # measured on both sides, to compare colours
_CHUNK_SIZE = 1 << 19


def fill_colors(
    points: np.ndarray, colors: np.ndarray, queries: np.ndarray, up: np.ndarray | None = None
) -> np.ndarray:
    """Return the (Q, 3) uint8 colours of `queries`, which lie on the same surface as the `points` with `colors`.

    A query near `points` interpolates them. With the unit vector `up`, so does one whose mirror image in a vertical
    plane of symmetry is near them. The others get a harmonic fill over their neighbour graph.
    """
    if not len(queries):
        return np.zeros((0, 3), np.uint8)
    indices = subsample_indices(len(points), _MAX_POINT_COUNT)
    points, colors = points[indices], colors[indices]
    sample = np.concatenate([values[subsample_indices(len(values), 2000)] for values in (points, queries)])
    low, high = compute_bounds(sample, 0.002)
    axes = np.eye(3) if up is None else make_upright_axes(up)
    frame = SimilarityTransform(axes, (low + high) / 2, float(np.linalg.norm(high - low)) or 1.0)
    points, queries = frame.to_local(points), frame.to_local(queries)
    radius = max(_MIN_SUPPORT_RADIUS, 1.5 * estimate_spacing(points))

    sources = queries.copy()  # where each query's colour is looked up
    values, distances = _interpolate_values(points, colors, sources)
    for image in () if up is None else _reflect_queries(points, colors, queries, radius):
        image_values, image_distances = _interpolate_values(points, colors, image)
        is_better = (distances > radius) & (image_distances < np.minimum(distances, 2 * radius))
        for array, replacement in ((sources, image), (values, image_values), (distances, image_distances)):
            array[is_better] = replacement[is_better]
    if (is_far := distances > radius).any():
        nodes = voxel_downsample_indices(queries, _NODE_SPACING)
        coarse = voxel_downsample_indices(points, radius / 2)
        anchors = colors[coarse[find_knn(sources[nodes], points[coarse], min(_ANCHOR_NEIGHBOUR_COUNT, len(coarse)))]]
        # The small positive weight of distant nodes determines the components of the graph that touch no measurement.
        weights = np.clip((radius / (distances[nodes].astype(float) + 1e-9)) ** 6, 1e-7, 10)
        node_values = _solve_harmonic(queries[nodes], anchors.mean(axis=1), weights)
        filled, _ = _interpolate_values(queries[nodes], node_values, queries[is_far])
        values[is_far] += np.minimum(distances[is_far, None] / radius - 1, 1) * (filled - values[is_far])
    return np.rint(values).clip(0, 255).astype(np.uint8)


def estimate_spacing(points: np.ndarray) -> float:
    """Return the approximate distance between adjacent `points` of a surface, in their unit."""
    sample = points[subsample_indices(len(points), 500)]
    return float(np.median(compute_knn_distances(sample, points, min(5, len(points)))[:, -1])) * 0.85


def _interpolate_values(points: np.ndarray, values: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return inverse-distance means of the (N, 3) `values` at `queries`, and the distances to the nearest `points`."""
    means, distances = np.empty((len(queries), 3), np.float32), np.empty(len(queries), np.float32)
    for start in range(0, len(queries), _CHUNK_SIZE):
        chunk = np.s_[start : start + _CHUNK_SIZE]
        neighbours = find_knn(queries[chunk], points, min(4, len(points)))
        offsets = points[neighbours] - queries[chunk, None]
        squares = np.einsum("qkc,qkc->qk", offsets, offsets)
        weights = 1 / (squares + np.float32(1e-12))
        means[chunk] = np.einsum("qk,qkc->qc", weights / weights.sum(axis=1, keepdims=True), values[neighbours])
        distances[chunk] = np.sqrt(squares[:, 0])
    return means, distances


def _reflect_queries(
    points: np.ndarray, colors: np.ndarray, queries: np.ndarray, radius: float
) -> Iterator[np.ndarray]:
    """Yield `queries` reflected in each vertical plane of symmetry of the whole shape, best first, and then in both."""
    rng = np.random.default_rng(0)
    measured = rng.permutation(voxel_downsample_indices(points, _MIN_SUPPORT_RADIUS))
    shape = np.concatenate([points[measured], queries])
    shape = rng.permutation(shape[voxel_downsample_indices(shape, _MIN_SUPPORT_RADIUS)])
    sample, tolerances, planes = measured[:400], np.full(len(shape), _MIN_SUPPORT_RADIUS), []
    for normal in make_yaw_rotation(estimate_dominant_yaw(shape[:768]))[:2]:
        plane = refine_mirror_plane(shape[:400], shape, tolerances, normal, compute_midpoint(shape, normal, 0.01))
        support = np.mean(compute_nearest_distances(reflect_points(shape[:400], *plane), shape) < _MIRROR_TOLERANCE)
        image_colors, distances = _interpolate_values(points, colors, reflect_points(points[sample], *plane))
        own, mirrored = colors[sample][distances < radius].astype(float), image_colors[distances < radius]
        # Where both sides are measured, negatively correlated colours show that only the shape is symmetric.
        is_refuted = len(own) >= _MIN_MIRROR_PAIR_COUNT and ((own - own.mean(axis=0)) * mirrored).sum() < 0
        if support >= _MIN_MIRROR_SUPPORT and not is_refuted:
            planes.append((support, plane))
    planes.sort(key=lambda item: -item[0])
    for _, plane in planes:
        yield reflect_points(queries, *plane)
    if len(planes) == 2:
        yield reflect_points(reflect_points(queries, *planes[0][1]), *planes[1][1])


def _solve_harmonic(nodes: np.ndarray, anchors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (N, 3) values that minimise squared differences between neighbours, and from `anchors` by `weights`."""
    from scipy import sparse
    from scipy.sparse.csgraph import laplacian
    from scipy.sparse.linalg import splu

    neighbours = find_knn(nodes, nodes, min(_EDGE_COUNT + 1, len(nodes)))
    edges = np.arange(len(nodes)).repeat(neighbours.shape[1]), neighbours.ravel()
    adjacency = sparse.csr_array((np.full(neighbours.size, 1 / _EDGE_COUNT), edges), shape=(len(nodes),) * 2)
    system = laplacian(adjacency + adjacency.T) + sparse.diags_array(weights)
    return splu(system.tocsc(), "MMD_AT_PLUS_A", options={"SymmetricMode": True}).solve(weights[:, None] * anchors)
