"""The target of model fitting, upright, centred and with a diagonal of 1: scan, completion, free space and ground."""

from dataclasses import dataclass

import numpy as np

from pointmend.completion.fitting.families import FAMILIES, select_families
from pointmend.completion.result import Completion, Flag
from pointmend.errors import PointmendError
from pointmend.geometry.box import compute_min_upright_box
from pointmend.geometry.cloud import Mesh, subsample_indices
from pointmend.geometry.frame import (
    SimilarityTransform,
    make_upright_axes,
    make_yaw_rotation,
)
from pointmend.geometry.free_space import compute_free_space_mask
from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.pca import compute_local_pca
from pointmend.geometry.sampling import sample_surface, voxel_downsample_indices
from pointmend.geometry.search import compute_nearest_distances, find_knn, sample_farthest_indices
from pointmend.geometry.symmetry import find_mirror_plane
from pointmend.geometry.yaw import estimate_dominant_yaw

_MIN_POINT_COUNT = 16
_MAX_POINT_COUNT = 40_000
_SPACING = 0.006
_CELL, _MARGIN = 0.02, 0.1  # of the nearest-neighbour grid
_PATCH_SIZE = 20
_QUERY_COUNT = 640
_MEASURED_WEIGHT = 0.5  # total for the measured queries, relative to 1 for the queries of the full completion
_ERROR_SCALE = 0.02  # an expected error of this much halves a generated point's weight
# Interpolated by mean expected error: an uncertain completion of an unknown category is mostly diffuse.
_WEIGHT_BY_ERROR = (0.012, 0.02), (1.0, 0.3)
_FREE_SPACE_PENALTY = 4.0  # cost multiplier for a model point in free space
_SUPPORT_RADIUS = 0.04
_YAW_TOLERANCE = np.radians(8)


@dataclass(frozen=True, eq=False)
class FitTarget:
    frame: SimilarityTransform  # from the scan's local coordinates
    points: np.ndarray  # (N, 3) of the completion, downsampled
    measured: np.ndarray  # (N,) mask
    errors: np.ndarray  # (N,) predicted errors; 0 for measured points
    queries: np.ndarray  # (Q, 3) points to fit; every prefix covers the object uniformly
    weights: np.ndarray  # (Q,)
    completion_weight: float  # confidence in the completion, from 0 to 1
    noise: float  # standard deviation of the measured points about their surface
    sensor: np.ndarray | None
    ground: float | None
    front: float | None  # yaw in radians
    grid_origin: np.ndarray  # (3,) of the two grids
    nearest: np.ndarray  # index of the point nearest to each node
    penalty: np.ndarray  # weight of a model point at each node

    @classmethod
    def from_completion(cls, completion: Completion) -> "FitTarget":
        cloud, rng = completion.everything, np.random.default_rng(0)
        index_sets = (np.flatnonzero(completion.flags == flag) for flag in (Flag.MEASURED, Flag.GENERATED))
        indices = np.concatenate(
            [rng.permutation(subset[subsample_indices(len(subset), _MAX_POINT_COUNT)]) for subset in index_sets]
        )
        if len(np.unique(cloud.points[indices[subsample_indices(len(indices), 500)]], axis=0)) < _MIN_POINT_COUNT:
            raise PointmendError(f"a model or a mesh needs at least {_MIN_POINT_COUNT} distinct points")
        frame = _compute_frame(cloud.points[indices], completion.up)
        noise = _estimate_noise(frame.to_local(cloud.points[indices[completion.flags[indices] == Flag.MEASURED]]))
        indices = indices[voxel_downsample_indices(frame.to_local(cloud.points[indices]), _SPACING)]
        indices = indices[np.abs(frame.to_local(cloud.points[indices])).max(axis=1) < 0.8]  # drop distant outliers
        points, measured = frame.to_local(cloud.points[indices]), completion.flags[indices] == Flag.MEASURED
        errors = completion.point_uncertainty[indices] / frame.scale
        sensor = None if cloud.sensor is None or not measured.any() else frame.to_local(cloud.sensor - cloud.origin)
        ground = completion.ground
        if ground is not None:
            ground = float((ground - (cloud.origin + frame.centre) @ completion.up) / frame.scale)
        front = None if completion.front is None else float(np.arctan2(*(frame.axes @ completion.front)[1::-1]))
        completion_weight = 1.0
        if not measured.all() and any(FAMILIES[name].primitive for name in select_families(completion)):
            completion_weight = float(np.interp(errors[~measured].mean(), *_WEIGHT_BY_ERROR))
        queries, weights = _select_queries(
            points, measured, np.where(measured, 1, completion_weight / (1 + errors / _ERROR_SCALE))
        )
        return cls(
            frame,
            points,
            measured,
            errors,
            queries,
            weights,
            completion_weight,
            noise,
            sensor,
            ground,
            front,
            *_build_grids(points, measured, sensor, completion_weight),
        )

    def find_nearest(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (S, 3) completion points nearest to `samples`, and the (S,) weights of the samples."""
        return _query_grids(
            np.ascontiguousarray(samples, np.float32), self.points, self.grid_origin, self.nearest, self.penalty
        )

    def compute_free_space_mask(self, positions: np.ndarray) -> np.ndarray:
        """Return the (S,) mask of the (S, 3) `positions` that are in observed free space."""
        return self.find_nearest(positions)[1] > (self.completion_weight + _FREE_SPACE_PENALTY) / 2

    def measure_support(
        self, vertices: np.ndarray, faces: np.ndarray, radius: float = _SUPPORT_RADIUS
    ) -> tuple[float, float]:
        """Return the fractions of a mesh's area that are beyond `radius` from `points`, and also in free space."""
        samples = sample_surface(Mesh(vertices.astype(np.float32), faces), 1000, np.random.default_rng(0))
        unsupported = compute_nearest_distances(samples, self.points) > radius
        return float(unsupported.mean()), float((unsupported & self.compute_free_space_mask(samples)).mean())

    def propose_yaws(self) -> list[float]:
        """Return candidate yaws in radians, from the dominant planes, the mirror plane and `front`."""
        yaws: list[float] = []
        for yaw in (estimate_dominant_yaw(self.queries), self._estimate_mirror_yaw(), self.front):
            if yaw is not None and all(abs(np.sin(2 * (yaw - other))) > 2 * _YAW_TOLERANCE for other in yaws):
                yaws.append(yaw)
        return [yaw + quarters * np.pi / 2 for yaw in yaws for quarters in range(4)]

    def _estimate_mirror_yaw(self) -> float:
        angles = np.radians(np.arange(0, 180, 3))
        normals = np.array([make_yaw_rotation(angle)[1] for angle in angles])
        return float(angles[find_mirror_plane(self.queries[:200], normals, references=self.points)])


def _compute_frame(points: np.ndarray, up: np.ndarray) -> SimilarityTransform:
    axes = make_upright_axes(up)
    box = compute_min_upright_box(points[subsample_indices(len(points), 2000)] @ axes.T, 0.002)
    return SimilarityTransform(box.axes @ axes, box.centre @ axes, box.diagonal)


def _select_queries(points: np.ndarray, measured: np.ndarray, confidences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return farthest-point samples of `points` and their weights. Measured points get an additional fixed total
    weight."""
    measured_queries = (
        points[measured][sample_farthest_indices(points[measured], min(measured.sum(), _QUERY_COUNT // 3))]
        if measured.any()
        else points[:0]
    )
    indices = sample_farthest_indices(points, min(len(points), _QUERY_COUNT - len(measured_queries)))
    weights = np.concatenate(
        [
            np.full(len(measured_queries), _MEASURED_WEIGHT / max(len(measured_queries), 1)),
            confidences[indices] / len(indices),
        ]
    )
    order = np.argsort(
        np.concatenate([np.arange(count) / max(count, 1) for count in (len(measured_queries), len(indices))])
    )
    return np.concatenate([measured_queries, points[indices]])[order], weights[order]


def _estimate_noise(measured: np.ndarray) -> float:
    if len(measured) < 2 * _PATCH_SIZE:
        return 0.0
    return compute_local_pca(measured[:200], measured, _PATCH_SIZE).estimate_noise(0.35)


def _build_grids(
    points: np.ndarray, measured: np.ndarray, sensor: np.ndarray | None, completion_weight: float
) -> tuple[np.ndarray, ...]:
    grid_origin = points.min(axis=0) - np.float32(_MARGIN)
    shape = np.ceil((np.ptp(points, axis=0) + 2 * _MARGIN) / _CELL).astype(int) + 1
    nodes = (np.indices(shape).reshape(3, -1).T * _CELL + grid_origin).astype(np.float32)
    free_mask = compute_free_space_mask(nodes, points[measured][:2048], sensor, 1)
    penalty = np.where(free_mask, _FREE_SPACE_PENALTY, completion_weight).astype(np.float32)
    return grid_origin, find_knn(nodes, points, 1).reshape(shape), penalty.reshape(shape)


@compile_kernel
def _query_grids(
    samples: np.ndarray, points: np.ndarray, grid_origin: np.ndarray, nearest: np.ndarray, penalty: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    neighbours, weights = np.empty((len(samples), 3), np.float32), np.zeros(len(samples), np.float32)
    for sample in range(len(samples)):
        x, y, z = samples[sample, 0], samples[sample, 1], samples[sample, 2]
        i = min(max(int((x - grid_origin[0]) / _CELL), 0), nearest.shape[0] - 2)
        j = min(max(int((y - grid_origin[1]) / _CELL), 0), nearest.shape[1] - 2)
        k = min(max(int((z - grid_origin[2]) / _CELL), 0), nearest.shape[2] - 2)
        min_distance, best = np.inf, 0
        for node in range(8):
            index = i + (node >> 2), j + (node >> 1 & 1), k + (node & 1)
            point = nearest[index]
            distance = (points[point, 0] - x) ** 2 + (points[point, 1] - y) ** 2 + (points[point, 2] - z) ** 2
            weights[sample] += penalty[index] / 8
            if distance < min_distance:
                min_distance, best = distance, point
        neighbours[sample, 0], neighbours[sample, 1], neighbours[sample, 2] = (
            points[best, 0],
            points[best, 1],
            points[best, 2],
        )
    return neighbours, weights
