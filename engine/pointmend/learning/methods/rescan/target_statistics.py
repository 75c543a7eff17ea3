"""Statistics that Rescan estimates before training: sensor model, fused templates, size priors and pseudo-labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pointmend.completion.inference import run_inference
from pointmend.completion.instance_fusion.grouping import GroupMember, find_groups, make_oriented_cloud
from pointmend.completion.instance_fusion.templates import build_template, exceeds_member_extents
from pointmend.completion.observation import Observation
from pointmend.completion.outlier_filter import remove_outliers
from pointmend.completion.priors import NO_PRIOR
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.frame import SimilarityTransform
from pointmend.learning.data.pseudo_label import make_pseudo_label
from pointmend.learning.data.targets import Target
from pointmend.learning.methods.rescan.config import RescanConfig
from pointmend.learning.methods.rescan.reference_shapes import ReferenceShape
from pointmend.learning.methods.rescan.size_prior import compute_extents, estimate_size_prior
from pointmend.learning.sensor.calibration import calibrate_sensor
from pointmend.learning.sensor.model import SensorModel
from pointmend.learning.sensor.point_filter import train_point_filter
from pointmend.learning.sensor.views import estimate_view
from pointmend.networks.adaptation_state import AdaptationState, Template
from pointmend.networks.categories import SizePrior, resolve_category
from pointmend.networks.model import Model
from pointmend.networks.point_filter import PointFilter
from pointmend.synthesis.library import generate_shape
from pointmend.synthesis.shapes import GENERATORS

# Totals over all categories at a `budget_fraction` of 1.
_SIZE_BUDGET, _FUSION_BUDGET, _REGISTRATION_BUDGET, _PSEUDO_LABEL_BUDGET = 400, 1200, 10_000, 240
_MIN_REGISTRATIONS, _MIN_PSEUDO_LABELS = 400, 8
_MIN_VIEW_COUNT = 4
_PSEUDO_LABEL_FRACTION = 0.7


class SourcePrediction(NamedTuple):
    """The source model's prediction for one scan."""

    complete_points: np.ndarray
    diagonal: float  # in the observation's coordinates
    generator: str  # name of the shape generator for its category


@dataclass
class CategoryStatistics:
    """Estimated statistics and reference shapes of one category."""

    name: str | None
    scan_count: int
    generators: list[str]  # one name per sampled scan; "other" if no generator matches
    boxed_fraction: float
    size_prior: SizePrior | None = None
    extents: np.ndarray | None = None  # median, in scan units
    fused_shapes: list[ReferenceShape] = field(default_factory=list)
    fused_fraction: float = 0.0  # fraction of scans that belong to a fused group
    reviewed_shapes: list[ReferenceShape] = field(default_factory=list)
    pseudo_labels: list[ReferenceShape] = field(default_factory=list)

    @property
    def is_novel(self) -> bool:
        return 2 * self.generators.count("other") > len(self.generators)


@dataclass(frozen=True)
class TargetStatistics:
    categories: Sequence[CategoryStatistics]
    sensor: SensorModel | None  # None if too few scans have a sensor position
    known_sensor_fraction: float  # fraction of scans that `sensor` represents
    adaptation_state: AdaptationState

    @property
    def size_priors(self) -> dict[str, SizePrior]:
        return {category.name or "": category.size_prior for category in self.categories if category.size_prior}


def estimate_target_statistics(targets: Sequence[Target], model: Model, config: RescanConfig) -> TargetStatistics:
    """Estimate the statistics of `targets`. Work is bounded by counts, not time, so that resuming reproduces them."""
    by_category: dict[str | None, list[Target]] = {}
    for target in sorted(targets, key=lambda target: (target.constraints.joined is None, target.name_hash)):
        by_category.setdefault(target.observation.category, []).append(target)

    def split_budget(total: int, minimum: int) -> int:
        return max(round(total * config.budget_fraction / len(by_category)), minimum)

    sampled = {name: members[: min(split_budget(_SIZE_BUDGET, 8), 96)] for name, members in by_category.items()}
    sampled_targets = sorted(
        (target for members in sampled.values() for target in members), key=lambda target: target.name_hash
    )
    predictions = _predict_targets(sampled_targets, None, model)
    sensor, known_sensor_fraction, point_filter = (
        _estimate_sensor(predictions, config) if config.sensor else (None, 0.0, None)
    )
    if point_filter:
        predictions = _predict_targets(sampled_targets, point_filter, model)

    categories, templates = [], list[Template]()
    for name, members in by_category.items():
        generators = [predictions[target].generator for target in sampled[name]]
        boxed = [target.observation.boxed for target in members]
        category = CategoryStatistics(name, len(members), generators, float(np.mean(boxed)))
        if config.twins:
            compared = [
                _remove_target_outliers(target, point_filter) for target in members[: split_budget(_FUSION_BUDGET, 24)]
            ]
            templates += _add_fused_shapes(
                category, compared, split_budget(_REGISTRATION_BUDGET, _MIN_REGISTRATIONS // len(by_category)), model
            )
        if config.sizes and model.frame == "scan":
            _add_size_prior(category, sampled[name], predictions, templates)
        categories.append(category)

    # When adapting an adapted model, keep its templates that have no member in `targets`.
    names = {target.name for target in targets}
    inherited = (template for template in model.measured.templates if names.isdisjoint(template.members))
    adaptation_state = AdaptationState(
        (*inherited, *templates), point_filter if sensor else model.measured.point_filter
    )
    statistics = TargetStatistics(categories, sensor, known_sensor_fraction, adaptation_state)
    conditioned_model = replace(model, size_priors=model.size_priors | statistics.size_priors)
    grouped = {name for template in templates for name in template.members}
    for category in categories:
        reviewed = [target for target in by_category[category.name] if target.is_reviewed and not target.rejected]
        category.reviewed_shapes = [
            _make_reference_shape(_remove_target_outliers(target, point_filter), conditioned_model)
            for target in reviewed[:_PSEUDO_LABEL_BUDGET]
        ]
        if config.similar:
            ungrouped = [
                target for target in sampled[category.name] if target.name not in grouped and not target.rejected
            ]
            max_count = split_budget(_PSEUDO_LABEL_BUDGET, -(-_MIN_PSEUDO_LABELS // len(by_category)))
            category.pseudo_labels = make_pseudo_labels(ungrouped, max_count, point_filter, conditioned_model)
    return statistics


def make_pseudo_labels(
    targets: Sequence[Target], max_count: int, point_filter: PointFilter | None, model: Model
) -> list[ReferenceShape]:
    """Complete the same-category `targets` with the largest boxes."""
    by_volume = sorted(
        (_remove_target_outliers(target, point_filter) for target in targets),
        key=lambda target: -_compute_bbox_volume(target),
    )
    return [
        _make_reference_shape(target, model)
        for target in by_volume[: min(int(_PSEUDO_LABEL_FRACTION * len(targets)), max_count)]
    ]


def _remove_target_outliers(target: Target, point_filter: PointFilter | None) -> Target:
    return replace(target, observation=remove_outliers(target.observation, point_filter))


def _compute_bbox_volume(target: Target) -> float:
    """Return the scan's bounding-box volume, which predicts coverage better than the model's uncertainty does."""
    return float(np.prod(compute_extents(target.observation.points) * (target.observation.unit or 1)))


def _predict_targets(
    targets: Sequence[Target], point_filter: PointFilter | None, model: Model
) -> dict[Target, SourcePrediction]:
    observations = [
        replace(remove_outliers(target.observation, point_filter), size_prior=NO_PRIOR) for target in targets
    ]
    predictions = {}
    for target, observation, output in zip(targets, observations, run_inference(observations, model), strict=True):
        complete_points = output.fine if target.approved is None else target.approved
        category = observation.category or output.predict_category(model)
        generator, bbox_diagonal = resolve_category(category), float(np.linalg.norm(compute_extents(complete_points)))
        predictions[target] = SourcePrediction(
            complete_points, bbox_diagonal, generator if generator in GENERATORS else "other"
        )
    return predictions


def _estimate_sensor(
    predictions: Mapping[Target, SourcePrediction], config: RescanConfig
) -> tuple[SensorModel | None, float, PointFilter | None]:
    views, scans, generators = [], [], dict[str | None, list[str]]()
    for target, prediction in predictions.items():
        observation = target.observation
        if (
            view := estimate_view(observation, prediction.complete_points, prediction.diagonal)
        ) and observation.sensor is not None:
            views.append(view)
            scans.append((observation.points / prediction.diagonal, observation.sensor / prediction.diagonal))
            generators.setdefault(view.category, []).append(prediction.generator)
    if len(views) < _MIN_VIEW_COUNT:
        return None, 0.0, None

    def sample_mesh(category: str | None, rng: np.random.Generator) -> Mesh:
        return generate_shape(str(rng.choice(generators[category])), int(rng.integers(2**62))).mesh

    sensor = calibrate_sensor(views, scans, sample_mesh)
    return sensor, len(views) / len(predictions), train_point_filter(sensor, sample_mesh, config.seed)


def _add_fused_shapes(
    category: CategoryStatistics, targets: Sequence[Target], max_registrations: int, model: Model
) -> list[Template]:
    targets = list({target.name: target for target in targets}.values())  # group members are identified by name
    observations = {target.name: target.observation for target in targets}
    groups = find_groups(
        [GroupMember(target.name, make_oriented_cloud(target.observation), target.constraints) for target in targets],
        max_registrations,
    )
    groups = [group for group in groups if not exceeds_member_extents(group, observations, model)]
    templates = [build_template(group, category.name, model) for group in groups]
    for group, template in zip(groups, templates, strict=True):
        scans = [_to_group_frame(observations[name], pose) for name, pose in zip(group.names, group.poses, strict=True)]
        category.fused_shapes.append(
            ReferenceShape.from_points(np.random.default_rng(0).permutation(template.complete_points), 1, scans)
        )
    category.fused_fraction = sum(len(group.members) for group in groups) / len(targets)
    return templates


def _to_group_frame(observation: Observation, pose: np.ndarray) -> Observation:
    """Transform `observation` by `pose` into its group's frame, which is in scan units."""
    unit, rotation = observation.unit or 1, pose[:3, :3]
    return observation.to_frame(SimilarityTransform(rotation, -pose[:3, 3] @ rotation / unit, 1 / unit))


def _add_size_prior(
    category: CategoryStatistics,
    targets: Sequence[Target],
    predictions: Mapping[Target, SourcePrediction],
    templates: Sequence[Template],
) -> None:
    fused = {
        name: box
        for template in templates
        for box in [compute_extents(template.complete_points)]
        for name in template.members
    }
    targets = [target for target in targets if not target.observation.boxed and not target.rejected]
    units = [target.observation.unit or 1 for target in targets]
    boxes = [
        fused[target.name] if target.name in fused else compute_extents(predictions[target].complete_points) * unit
        for target, unit in zip(targets, units, strict=True)
    ]
    diagonals = [float(np.linalg.norm(box)) / unit for box, unit in zip(boxes, units, strict=True)]
    category.size_prior = estimate_size_prior([target.observation for target in targets], diagonals)
    if category.size_prior:
        category.extents = np.median([(max(box[:2]), min(box[:2]), box[2]) for box in boxes], axis=0)


def _make_reference_shape(target: Target, model: Model) -> ReferenceShape:
    return ReferenceShape.from_points(
        make_pseudo_label(target, model), target.observation.unit or 1, [target.observation]
    )
