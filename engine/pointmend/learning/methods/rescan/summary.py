"""User-facing summary of the statistics that a Rescan run estimated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pointmend.completion.shape_completion import ShapeRequest, complete_shapes
from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.search import compute_nearest_distances
from pointmend.learning.data.targets import Target
from pointmend.learning.methods.rescan.target_statistics import CategoryStatistics, TargetStatistics
from pointmend.learning.runs.directory import UNCATEGORISED
from pointmend.learning.sensor.model import SensorModel
from pointmend.learning.sensor.residuals import BIN_EDGES
from pointmend.networks.model import Model

LengthFormatter = Callable[[float], str]
_MAX_COMPARED_SCANS, _MAX_LISTED_SCANS = 48, 3


def format_run_summary(
    statistics: TargetStatistics,
    targets: Sequence[Target],
    selected_steps: Mapping[str, int],
    source: Model,
    adapted: Model,
    budget_fraction: float,
) -> list[str]:
    """Return one sentence each on the sensor, on each category, and on the scans whose completions changed most."""
    format_length = _make_length_formatter({target.observation.metres_per_unit for target in targets})
    sentences = [_describe_sensor(statistics.sensor, format_length)] if statistics.sensor else []
    if all(target.observation.sensor is None for target in targets):
        sentences.append("The sensor was not measured, as the scans do not say where it stood.")
    for category in sorted(statistics.categories, key=lambda category: category.name or ""):
        if phrases := _describe_category(category, format_length):
            sentences.append(f"{category.name or 'Scans without a category'}: {'; '.join(phrases)}.")
    adapted_targets = sorted(
        (target for target in targets if selected_steps.get(target.category)), key=lambda target: target.name_hash
    )
    if changed := _find_largest_changes(
        adapted_targets[: max(round(_MAX_COMPARED_SCANS * budget_fraction), _MAX_LISTED_SCANS)],
        selected_steps,
        source,
        adapted,
    ):
        sentences.append(f"Changed most, in a sample: {', '.join(changed)}.")
    return sentences


def _make_length_formatter(metres_per_unit: set[float | None]) -> LengthFormatter:
    metres = next(iter(metres_per_unit)) if len(metres_per_unit) == 1 else None

    def format_length(value: float) -> str:
        scales = ((1, "m"), (0.01, "cm"), (0.001, "mm")) if metres else ((1, "units"),)
        value *= metres or 1
        scale, unit = next((pair for pair in scales if value >= pair[0]), scales[-1])
        return f"{np.format_float_positional(value / scale, 2, fractional=False, trim='-')} {unit}"

    return format_length


def _describe_sensor(sensor: SensorModel, format_length: LengthFormatter) -> str:
    views = sensor.views
    diagonal, distance = np.median([(view.diagonal, view.diagonal * view.distance) for view in views], axis=0)
    phrases = [f"about {format_length(distance)} from the objects"]
    if np.median([view.vertical_spacing / view.horizontal_spacing for view in views]) > 1.6:
        phrases.append(
            f"rings {format_length(np.median([view.vertical_spacing * view.diagonal for view in views]))} apart"
        )
    if sensor.noise > 0.001:
        phrases.append(f"depth noise of {format_length(sensor.noise * diagonal)}")
    if step := np.median([view.range_step * view.diagonal for view in views]):
        phrases.append(f"depth in steps of {format_length(step)}")
    if sensor.ripple > 0.009:  # fine geometric detail is indistinguishable from smaller ripples
        phrases.append(f"surfaces that ripple by {format_length(sensor.ripple * diagonal)}")
    if sensor.has_outliers:
        surface_rate, edge_rate = sensor.outlier_probabilities.sum(axis=1)
        behind = sensor.outlier_probabilities[:, BIN_EDGES[:-1] > 0].sum() / sensor.outlier_probabilities.sum()
        side = "behind" if behind > 0.75 else "in front of" if behind < 0.25 else "off"
        location = "edges" if edge_rate > 2.5 * surface_rate else "the surface"
        phrases.append(f"{sensor.outlier_fraction:.0%} false points {side} {location}")
    if sensor.return_probabilities.min() < 0.6:
        phrases.append("few hits on slanted surfaces")
    if sensor.hole_fraction > 0.05:
        phrases.append("holes in surfaces")
    if (hidden := np.mean([view.occluded_fraction for view in views])) > 0.05:
        phrases.append(f"about {hidden:.0%} of each object out of sight")
    return f"The sensor: {'; '.join(phrases)}."


def _describe_category(category: CategoryStatistics, format_length: LengthFormatter) -> list[str]:
    phrases = []
    if counts := [len(shape.scans) for shape in category.fused_shapes]:
        times = f"{min(counts)} to {max(counts)} times each" if min(counts) < max(counts) else f"{counts[0]} times"
        phrases.append(f"{len(counts)} shape{'s' * (len(counts) > 1)} seen {times}")
    if category.extents is not None:
        phrases.append("usually {} long, {} wide and {} high".format(*map(format_length, category.extents)))
    if category.reviewed_shapes:
        phrases.append(f"learned from {len(category.reviewed_shapes)} that you reviewed")
    if category.pseudo_labels:
        phrases.append(
            f"{'a new kind, ' * category.is_novel}learned from {len(category.pseudo_labels)} of its best-seen scans"
        )
    return phrases


def _find_largest_changes(
    targets: Sequence[Target], selected_steps: Mapping[str, int], source: Model, adapted: Model
) -> list[str]:
    untrained, changes = replace(adapted, network=source.network), {}
    adapted.network.eval()
    for target in targets:
        selected = untrained if selected_steps.get(target.category, selected_steps.get(UNCATEGORISED)) == 1 else adapted
        old, new = (
            complete_shapes([ShapeRequest(target.observation)], model, fast=True)[0].points
            for model in (source, selected)
        )
        distance = compute_nearest_distances(old[::8], new).mean() + compute_nearest_distances(new[::8], old).mean()
        changes[target.name] = distance / compute_diagonal(new)
    return sorted(changes, key=lambda name: -changes[name])[:_MAX_LISTED_SCANS]
