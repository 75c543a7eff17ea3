"""The signed distance field of a cloud, from three sources.

Near the points it is the network's. On dense, smooth measurements it is their moving least squares, and far from all
points a Poisson solution, both with normals that the network orients.
"""

import numpy as np
import torch
from torch.nn import functional

from pointmend.completion.meshing.descriptors import (
    NEIGHBOUR_COUNT,
    compute_plane_confidences,
    describe_points,
    select_encoder_points,
)
from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.meshing.oriented_points import interpolate_planes, propagate_orientations, solve_poisson
from pointmend.geometry.search import find_knn
from pointmend.networks.surface_field import LOGIT_DISTANCE, PROBE_DISTANCE, SurfaceField, compute_grid_bounds

# Lengths are fractions of the bounding-box diagonal.
_COARSE_CELL = 0.018  # of the Poisson solution
_PRIOR_LENGTH = 0.1  # beyond it, the Poisson solution follows the network's coarse field
_INDICATOR_DISTANCE = 0.03  # the signed distance per unit of the indicator function
_WALL_THICKNESS = 0.002
_MAX_SAMPLE_RADIUS = 0.04
_COHERENCE_RANGE = 0.55, 0.8  # of the normals, over which moving least squares replaces the network
_MAX_VALUE = 1.5  # in cells
_CHUNK_SIZE = 4096  # queries whose intermediate tensors fit in the cache


class CloudField:
    """The field of one shuffled (N, 7) cloud, with the columns that `SurfaceField.encode` takes."""

    @torch.inference_mode()
    def __init__(self, network: SurfaceField, cloud: np.ndarray):
        self._network, self._points = network, np.ascontiguousarray(cloud[:, :3])
        centre, half_extents = compute_grid_bounds(torch.from_numpy(self._points)[None])
        grid = network.encode(torch.from_numpy(select_encoder_points(cloud))[None], centre, half_extents)
        self._features = grid.features[0].permute(1, 2, 3, 0).contiguous().numpy()
        self._centre, self._half_extents = centre.numpy().ravel(), half_extents.numpy().ravel()
        normals, descriptors = describe_points(cloud, np.arange(len(cloud)))
        sides = [self._predict_coarse_logits(self._points + normals * (sign * PROBE_DISTANCE)) for sign in (-1, 1)]
        self._patches = network.predict_patches(
            *map(torch.from_numpy, (np.stack(sides, 1), normals, descriptors))
        ).numpy()

        neighbours = find_knn(self._points, self._points, min(NEIGHBOUR_COUNT, len(cloud)))
        radii = np.linalg.norm(self._points[neighbours[:, -1]] - self._points, axis=1).clip(max=_MAX_SAMPLE_RADIUS)
        self._areas = np.pi * radii**2 / max(neighbours.shape[1] - 1, 1)
        normals, orientations = self._patches[:, :3].copy(), self._patches[:, 4].copy()
        orientations = propagate_orientations(self._points, normals, orientations, neighbours, _WALL_THICKNESS)
        self._patches[:, 4] = np.tanh(3 * orientations)
        confidences = compute_plane_confidences(descriptors) * np.clip(3 * self._patches[:, 4], -1, 1)
        self._plane_normals = normals * confidences[:, None].astype(np.float32)

    def _sample_features(self, queries: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(interpolate_features(self._features, (queries - self._centre) / self._half_extents))

    @torch.inference_mode()
    def _predict_coarse_logits(self, queries: np.ndarray) -> np.ndarray:
        chunks = np.split(queries, range(_CHUNK_SIZE, len(queries), _CHUNK_SIZE))
        return torch.cat([self._network.decode(self._sample_features(chunk)) for chunk in chunks]).numpy()

    @torch.inference_mode()
    def predict_distances(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (Q,) signed distances of (Q, 3) float32 `queries`, and their distances to the nearest point."""
        neighbours = find_knn(queries, self._points, min(NEIGHBOUR_COUNT, len(self._points)))
        distances, coherence, gaps = interpolate_planes(queries, neighbours, self._points, self._plane_normals)
        weights = np.interp(coherence, _COHERENCE_RANGE, (0, 1))
        indices = np.flatnonzero(weights < 0.99)
        for start in range(0, len(indices), _CHUNK_SIZE):
            chunk = indices[start : start + _CHUNK_SIZE]
            means, radii = average_patches(queries[chunk], neighbours[chunk], self._points, self._patches)
            logits = self._network.refine(self._sample_features(queries[chunk]), *map(torch.from_numpy, (means, radii)))
            distances[chunk] += (1 - weights[chunk]) * (logits.numpy() * LOGIT_DISTANCE - distances[chunk])
        return distances, gaps

    def sample_volume(self, cell_size: float, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """Return signed distances in cells, and the (3,) position of the first node.

        The network's field holds within `radius` of a point, and the Poisson solution beyond twice that. Only the nodes
        beside a sign change are evaluated exactly.
        """
        stride = max(round(_COARSE_CELL / cell_size), 1)
        low, high = self._points.min(0), self._points.max(0)
        coarse_shape = np.ceil((high - low + 0.03 + 4 * cell_size) / (stride * cell_size)).astype(int) + 1
        shape = (coarse_shape - 1) * stride + 1
        corner = (low + high) / 2 - (shape - 1) / 2 * cell_size
        coarse = torch.from_numpy(
            self._predict_far_field(corner, coarse_shape, stride * cell_size) / np.float32(cell_size)
        )
        volume = functional.interpolate(coarse[None, None], tuple(shape), mode="trilinear", align_corners=True)[
            0, 0
        ].numpy()
        is_final = np.ones(shape, bool)
        is_final[1:-1, 1:-1, 1:-1] = False
        volume[is_final] = -2
        # Thin parts can fall between coarse nodes, so the search also starts from the nodes at the points.
        seeds = np.ravel_multi_index(np.rint((self._points - corner) / cell_size).astype(int).T, shape)
        pending, values = _select_initial_nodes(volume, is_final, seeds), volume.ravel()
        while len(pending):
            queries = np.column_stack(np.unravel_index(pending, shape)) * cell_size + corner
            distances, gaps = self.predict_distances(queries.astype(np.float32))
            weights = np.clip(2 - gaps / radius, 0, 1)
            values[pending] += weights * (distances / cell_size - values[pending])
            pending = _select_adjacent_nodes(volume, is_final, pending)
        return volume.clip(-_MAX_VALUE, _MAX_VALUE), corner

    def _predict_far_field(self, corner: np.ndarray, shape: np.ndarray, cell_size: float) -> np.ndarray:
        """Return approximate signed distances at the nodes of a grid, from the normals that the network oriented."""
        nodes = np.indices(tuple(shape)).reshape(3, -1).T * cell_size + corner
        prior = 0.5 + 0.5 * np.tanh(self._predict_coarse_logits(nodes.astype(np.float32, order="C")) / 2)
        normals = self._patches[:, :3] * (self._patches[:, 4] * self._areas / cell_size**2)[:, None]
        indicator = solve_poisson(
            (self._points - corner) / cell_size, normals, prior.reshape(shape), _PRIOR_LENGTH / cell_size
        )
        return (indicator - 0.5) * np.float32(_INDICATOR_DISTANCE)


@compile_kernel
def interpolate_features(features: np.ndarray, locations: np.ndarray) -> np.ndarray:
    """`sample_features` for a CPU: (R, R, R, C) `features` at (Q, 3) `locations` in [-1, 1]."""
    size, width = len(features), features.shape[3]
    rows, result = features.reshape(-1, width), np.zeros((len(locations), width), np.float32)
    for query in range(len(locations)):
        x = min(max((locations[query, 0] + 1) * size / 2 - 0.5, 0.0), size - 1.0001)
        y = min(max((locations[query, 1] + 1) * size / 2 - 0.5, 0.0), size - 1.0001)
        z = min(max((locations[query, 2] + 1) * size / 2 - 0.5, 0.0), size - 1.0001)
        for corner in range(8):
            i, j, k = int(x) + (corner >> 2), int(y) + (corner >> 1 & 1), int(z) + (corner & 1)
            weight = np.float32((1 - abs(x - i)) * (1 - abs(y - j)) * (1 - abs(z - k)))
            row = np.uint64((i * size + j) * size + k)
            for channel in range(width):
                result[query, channel] += weight * rows[row, channel]
    return result


@compile_kernel
def average_patches(
    queries: np.ndarray, neighbours: np.ndarray, points: np.ndarray, patches: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`aggregate_patches` for a CPU. `neighbours` (Q, K) index `points` and `patches`, nearest first."""
    count, scale, limit = neighbours.shape[1], np.float32(1 / LOGIT_DISTANCE), np.float32(8)
    epsilon = np.float32(1e-3)
    means, radii = np.zeros((len(queries), 2, 15), np.float32), np.empty(len(queries), np.float32)
    values, squared = np.empty((count, 16), np.float32), np.empty(count, np.float32)
    weights = np.empty((2, count), np.float32)
    for query in range(len(queries)):
        for rank in range(count):
            point = np.uint64(neighbours[query, rank])
            orientation, depth, squared[rank] = patches[point, 4], patches[point, 3], 0
            for axis in range(3):
                offset = (points[point, axis] - queries[query, axis]) * scale
                values[rank, 9 + axis], values[rank, 12 + axis] = offset, patches[point, axis] * orientation
                depth += patches[point, axis] * offset
                squared[rank] += offset * offset
            depth = min(max(depth, -limit), limit)
            values[rank, 0], values[rank, 1] = depth * orientation, abs(depth)
            values[rank, 2], values[rank, 3] = np.sqrt(squared[rank]), abs(orientation)
            for column in range(5):
                values[rank, 4 + column] = patches[point, 5 + column]
        farthest, radii[query] = squared[count - 1], values[count - 1, 2]
        wide_total = narrow_total = np.float32(0)
        for rank in range(count):
            falloff = max(farthest - squared[rank], epsilon) / max(farthest - squared[0], epsilon)
            weights[0, rank] = falloff * values[rank, 4]
            weights[1, rank] = weights[0, rank] * falloff * falloff * falloff
            wide_total, narrow_total = wide_total + weights[0, rank], narrow_total + weights[1, rank]
        for rank in range(count):
            wide, narrow = weights[0, rank] / wide_total, weights[1, rank] / narrow_total
            for column in range(15):
                means[query, 0, column] += wide * values[rank, column]
                means[query, 1, column] += narrow * values[rank, column]
    return means, radii


@compile_kernel
def _select_initial_nodes(volume: np.ndarray, is_final: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the flat indices of `seeds` and of the inner ends of sign-changing edges, and mark them final."""
    values, flags, is_selected = volume.ravel(), is_final.ravel(), np.zeros(volume.size, np.bool_)
    row, plane = volume.shape[2], volume.shape[1] * volume.shape[2]
    is_selected[seeds] = True
    for node in range(plane, volume.size - plane):
        if values[node] > 0:
            for step in (-plane, plane, -row, row, -1, 1):
                is_selected[node] |= values[node + step] <= 0
    selected = np.flatnonzero(is_selected & ~flags)
    flags[selected] = True
    return selected


@compile_kernel
def _select_adjacent_nodes(volume: np.ndarray, is_final: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the flat indices of interpolated nodes across a sign change from `nodes`, and mark them final."""
    values, flags, selected, count = volume.ravel(), is_final.ravel(), np.empty(6 * len(nodes), np.int64), 0
    row, plane = volume.shape[2], volume.shape[1] * volume.shape[2]
    for node in nodes:
        for step in (-plane, plane, -row, row, -1, 1):
            if not flags[node + step] and (values[node] > 0) != (values[node + step] > 0):
                flags[node + step], selected[count] = True, node + step
                count += 1
    return selected[:count]
