"""The label-free score: how well a model recovers measured points that were withheld from its input.

Errors are mean squared distances x 1e4, relative to the scan's diagonal, as CD-L2 is. Lower is better.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

import numpy as np

from pointmend.completion.observation import Observation
from pointmend.completion.outlier_filter import remove_outliers
from pointmend.completion.shape_completion import ConditioningCache, ShapeRequest, complete_shapes
from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.frame import make_camera_axes
from pointmend.geometry.free_space import compute_ray_offsets
from pointmend.geometry.pca import compute_local_pca
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.geometry.search import compute_knn_distances, compute_nearest_distances, find_knn
from pointmend.networks.adaptation_state import Template
from pointmend.networks.model import Model
from pointmend.networks.point_filter import PointFilter
from pointmend.synthesis.corruptions import occlude_points

_VOXEL_SIZE = 0.025
_RAY_COUNT = 16  # with fewer, true surfaces at depth edges count as lying in free space
_SILHOUETTE_WEIGHT = 0.5  # below 1, because an occluder may have hidden the object there
_ERROR_FLOOR = 0.05  # keeps the ratio of two near-zero errors stable
_MIN_FRONTAL_POINTS, _MIN_TEMPLATE_POINTS = 200, 100
_DEFAULT_SENSOR_DISTANCE = 4.0  # in diagonals, for scans without a sensor position


@dataclass(frozen=True, eq=False)
class ValidationCase:
    """A network input and the reference points for its completion."""

    observation: Observation
    reference: np.ndarray  # measured points, or the complete shape
    viewpoint: np.ndarray | None = None  # sensor position of `reference`; None if that is the complete shape

    def compute_error(self, prediction: np.ndarray, *, from_template: bool = False) -> float:
        """Return the two-way mean squared distance to `reference`, in squared percent of its diagonal.

        A prediction `from_template` may exceed the silhouette, as other scans measured what a real occluder hid.
        """
        is_complete = self.viewpoint is None
        surface = self.reference if is_complete else _remove_isolated_points(self.reference)
        diagonal = compute_diagonal(surface)

        def downsample_points(points: np.ndarray) -> np.ndarray:
            return points[voxel_downsample_indices(points, _VOXEL_SIZE * diagonal)]

        error = _compute_mean_square(downsample_points(surface), prediction)
        if self.viewpoint is None:
            error += _compute_mean_square(downsample_points(prediction), self.reference)
        else:
            weight = 0 if from_template else _SILHOUETTE_WEIGHT
            error += self._compute_free_space_error(downsample_points(prediction), self.viewpoint, weight)
            # Sensor outliers lie behind the surface, outside free space, so their retention is measured directly.
            retained = prediction[compute_nearest_distances(prediction, self.observation.points) == 0]
            error += _compute_mean_square(downsample_points(retained), self.reference) if len(retained) else 0
        return error * (100 / diagonal) ** 2

    def _compute_free_space_error(self, points: np.ndarray, viewpoint: np.ndarray, silhouette_weight: float) -> float:
        """Return the mean squared distance of `points` in front of the measured surface, or outside its silhouette.

        The silhouette counts only near withheld points, because the scan may be truncated elsewhere.
        """
        nearest, lateral_distances, clearances = compute_ray_offsets(points, self.reference, viewpoint, _RAY_COUNT)
        withheld = compute_nearest_distances(self.reference, self.observation.points) > 0
        in_front = np.maximum(clearances, 0) ** 2 * (self.observation.sensor is not None)
        outside = silhouette_weight * lateral_distances**2 * withheld[nearest]
        return float(np.where(lateral_distances < _VOXEL_SIZE, in_front, outside).mean())


def _compute_mean_square(queries: np.ndarray, references: np.ndarray) -> float:
    return float(np.square(compute_nearest_distances(queries, references)).mean())


def _remove_isolated_points(points: np.ndarray) -> np.ndarray:
    """Drop undetected outliers, which no completion should cover but which would dominate a squared distance."""
    knn_distances = compute_knn_distances(points, points, min(8, len(points)))[:, -1]
    return points[knn_distances <= 2 * np.median(knn_distances)]


def make_occlusion_cases(
    observation: Observation,
    case_count: int,
    point_filter: PointFilter | None = None,
    complete_points: np.ndarray | None = None,
) -> list[ValidationCase]:
    """Return `case_count` deterministic occlusions of `observation`, against `complete_points` or else its inliers."""
    rng, cases = np.random.default_rng(len(observation.points)), []
    reference, centroid = remove_outliers(observation, point_filter).points, observation.points.mean(axis=0)
    for index in range(case_count):
        direction = rng.normal(size=3)
        viewpoint = (
            centroid + direction / np.linalg.norm(direction) * _DEFAULT_SENSOR_DISTANCE
            if observation.sensor is None
            else observation.sensor
        )
        masked = replace(
            observation, points=occlude_points(observation.points, make_camera_axes(centroid - viewpoint), rng)
        )
        if index % 2 and complete_points is None:
            masked = _simulate_frontal_view(observation, rng) or masked
        cases.append(
            ValidationCase(masked, reference, viewpoint)
            if complete_points is None
            else ValidationCase(masked, complete_points)
        )
    return cases


def _simulate_frontal_view(observation: Observation, rng: np.random.Generator) -> Observation | None:
    """Keep only the points that face the dominant horizontal normal, so that the withheld sides test the depth."""
    points, sensor = observation.points, observation.sensor
    if sensor is None or len(points) < _MIN_FRONTAL_POINTS:
        return None
    normals, centroid = compute_local_pca(points, points, 16).normals, points.mean(axis=0)
    normals = normals * np.sign(np.einsum("nc,nc->n", normals, sensor - points))[:, None]
    candidates = normals[:64][np.abs(normals[:64, 2]) < 0.7] * (1, 1, 0)
    candidates /= np.linalg.norm(candidates, axis=1, keepdims=True) + 1e-12
    if not len(candidates):
        return None
    direction = candidates[(normals @ candidates.T > 0.9).sum(axis=0).argmax()] + (0, 0, rng.uniform(0, 0.2))
    position = centroid + direction * np.linalg.norm(sensor - centroid)
    visible = normals @ direction > 0.45
    # Isolated points with wrong normals would reveal the depth.
    visible &= visible[find_knn(points, points, 8)].mean(axis=1) > 0.6
    return replace(observation, points=points[visible], sensor=position) if 0.25 < visible.mean() < 0.92 else None


def compute_scan_errors(
    cases: Mapping[str, Sequence[ValidationCase]], model: Model, cache: ConditioningCache | None = None
) -> dict[str, float]:
    """Return, by scan name, the geometric mean error of `model` on its `cases`. `cache` is for `complete_shapes`."""
    errors = {}
    for name, scan_cases in cases.items():
        # A template that the scan contributed to contains its withheld points.
        templates = tuple(filter(None, (_remove_member(template, name) for template in model.measured.templates)))
        scan_model = replace(model, measured=replace(model.measured, templates=templates))
        shapes = complete_shapes([ShapeRequest(case.observation) for case in scan_cases], scan_model, cache=cache)
        errors[name] = geometric_mean(
            case.compute_error(shape.points, from_template=shape.match is not None) + _ERROR_FLOOR
            for case, shape in zip(scan_cases, shapes, strict=True)
        )
    return errors


def _remove_member(template: Template, name: str) -> Template | None:
    """Return `template` without the points of the scan `name`, or None if too few points remain."""
    if name not in template.members:
        return template
    keep_mask, surface = template.member_indices != template.members.index(name), template.surface
    if keep_mask.sum() < _MIN_TEMPLATE_POINTS:
        return None
    surface = replace(surface, points=surface.points[keep_mask], normals=surface.normals[keep_mask])
    return replace(template, surface=surface, member_indices=template.member_indices[keep_mask])
