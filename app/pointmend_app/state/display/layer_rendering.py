"""Conversion of a layer's parts to coloured shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Cloud, subsample_indices
from pointmend.project.annotations.levelling import get_upright_axes
from pointmend.project.reports.colors import NEUTRAL, apply_colormap
from pointmend.project.results import ResultCache
from pointmend_app.state.display.layers import LAYER_TYPES, LayerPart, LayerRequest
from pointmend_app.state.display.shapes import (
    SPLAT_SCALE,
    ColorScale,
    Legend,
    MeshShape,
    PointShape,
    RenderShape,
    estimate_spacing,
)
from pointmend_app.state.learning.models import is_source_kept

_CONTEXT_OPACITY = 0.3
_MAX_SPHERE_COUNT = 60_000  # above this, points are too small for sphere shading to be visible
_OVERLAY_COLOR = "#b36ae2"


@dataclass(frozen=True, eq=False)
class LayerRenderData:
    """One layer of one scan, before the colour scale is applied, which depends on the other panes."""

    shapes: Sequence[RenderShape] = ()
    labels: Sequence[str] = ()  # legend label per shape; "" for none
    values: Sequence[np.ndarray | None] = ()  # scalars per shape that uses the colour scale
    limits: tuple[float, float] | None = None
    framing_points: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # a sample, for camera fitting
    up: np.ndarray | None = None  # (3,), if estimated by a completion
    is_tilted: bool = False
    notes: tuple[str, ...] = ()  # warnings from the scan's reader
    source_kept: bool = False  # the model is a run that uses its source for this scan
    message: str = ""
    error: Exception | None = None


@dataclass(frozen=True)
class Coloring:
    title: str
    compute_values: Callable[[ResultCache, LayerRequest, LayerPart], np.ndarray | None] | None = (
        None  # in the scan's units
    )
    from_zero: bool = True


def _compute_distances(part: LayerPart, target: Cloud) -> np.ndarray:
    from pointmend.geometry.search import compute_nearest_distances

    return compute_nearest_distances(part.cloud.points + (part.cloud.origin - target.origin), target.points)


def _compute_heights(results: ResultCache, request: LayerRequest, part: LayerPart) -> np.ndarray:
    up = get_upright_axes(request.snapshot)[2]
    return part.cloud.points @ up + part.cloud.origin @ up


def _get_intensity(results: ResultCache, request: LayerRequest, part: LayerPart) -> np.ndarray | None:
    if results.get_scan(request.snapshot).cloud.intensity is None:
        raise PointmendError("This file holds no intensity.")
    return part.cloud.intensity


def _compute_truth_distances(results: ResultCache, request: LayerRequest, part: LayerPart) -> np.ndarray | None:
    if (truth := results.get_scan(request.snapshot).truth) is None:
        raise PointmendError("No truth to measure against.")
    return None if request.layer_type == "truth" else _compute_distances(part, truth)


def _compute_scan_distances(results: ResultCache, request: LayerRequest, part: LayerPart) -> np.ndarray | None:
    return None if request.layer_type == "scan" else _compute_distances(part, results.get_scan(request.snapshot).cloud)


def _compute_change(results: ResultCache, request: LayerRequest, part: LayerPart) -> np.ndarray | None:
    """Return distances to the adapted completion for the source model, and to the source's for any other."""
    if request.model_pair is None:
        return None
    source, adapted = request.model_pair
    if adapted is None:
        raise PointmendError("Nothing has been adapted yet.")
    return _compute_distances(
        part, results.get_completion(request.snapshot, adapted if request.model == source else source).cloud
    )


COLORINGS = {
    "kind": Coloring("Measured or generated"),
    "rgb": Coloring("File's colours"),
    "height": Coloring("Height", _compute_heights, from_zero=False),
    "intensity": Coloring("Intensity", _get_intensity, from_zero=False),
    "truth": Coloring("Distance to truth", _compute_truth_distances),
    "scan": Coloring("Distance to scan", _compute_scan_distances),
    "change": Coloring("Change by adapting", _compute_change),
    "uncertainty": Coloring("Uncertainty", lambda results, request, part: part.uncertainty),
}


def render_layer(results: ResultCache, request: LayerRequest) -> LayerRenderData:
    """Compute the render data for `request`, without the colour scale. Slow: call on a worker."""
    parts = [part for part in LAYER_TYPES[request.layer_type].make_parts(results, request) if len(part.cloud)]
    coloring, message = COLORINGS[request.coloring], "".join(part.note for part in parts)
    values: list[np.ndarray | None] = []
    try:
        if coloring.compute_values:
            values = [None if part.is_context else coloring.compute_values(results, request, part) for part in parts]
    except PointmendError as error:
        message = str(error)
    if request.coloring == "rgb" and request.layer_type == "scan" and all(part.cloud.colors is None for part in parts):
        message = "This file holds no colours."
    render_data = replace(
        render_parts(parts, request.coloring, values),
        message=message,
        notes=results.get_scan(request.snapshot).cloud.notes,
    )
    source_kept = (
        not request.reviewed
        and request.layer_type != "masked"
        and is_source_kept(results, request.snapshot, request.model)
    )
    render_data = replace(render_data, source_kept=source_kept)
    if request.layer_type not in ("completion", "mesh"):
        return render_data
    completion = request.get_completion(results)
    return replace(render_data, up=completion.up, is_tilted=completion.looks_tilted or completion.was_levelled)


def render_parts(
    parts: Sequence[LayerPart], coloring: str, values: Sequence[np.ndarray | None] = ()
) -> LayerRenderData:
    limits, from_zero = None, COLORINGS[coloring].from_zero
    if samples := [
        part_values[subsample_indices(len(part_values), 10_000)] for part_values in values if part_values is not None
    ]:
        # Clip at a quantile, so that outliers do not compress the colour range.
        low, high = np.quantile(np.concatenate(samples), (0, 0.99 if from_zero else 1))
        limits = (0.0 if from_zero else float(low), float(high))
    labels = [part.label if coloring == "kind" or part.is_context else "" for part in parts]
    framing_points = [part.cloud.points[subsample_indices(len(part.cloud), 300)] + part.cloud.origin for part in parts]
    shapes = [_make_shape(part, coloring) for part in parts]
    return LayerRenderData(
        shapes, labels, values or [None] * len(parts), limits, np.concatenate([np.zeros((0, 3)), *framing_points])
    )


def _make_shape(part: LayerPart, coloring: str) -> RenderShape:
    cloud = part.cloud
    default_color = part.color if coloring == "kind" or part.is_context else NEUTRAL
    colors = cloud.colors if coloring == "rgb" and cloud.colors is not None and not part.is_context else default_color
    if part.faces is not None:
        return MeshShape(cloud.points, cloud.origin, colors, faces=part.faces)
    width = SPLAT_SCALE * estimate_spacing(cloud.points) if len(cloud) > _MAX_SPHERE_COUNT else None
    return PointShape(
        cloud.points, cloud.origin, colors, _CONTEXT_OPACITY if part.is_context else 1, size=part.size, width=width
    )


def compute_shared_scale(layers: Sequence[LayerRenderData], coloring: str) -> ColorScale | None:
    limits = [render_data.limits for render_data in layers if render_data.limits]
    if not limits:
        return None
    low, high = min(bounds[0] for bounds in limits), max(bounds[1] for bounds in limits)
    return ColorScale(COLORINGS[coloring].title, low, high if high > low else low + 1)


def apply_color_scale(render_data: LayerRenderData, scale: ColorScale | None) -> tuple[list[RenderShape], Legend]:
    shapes = [
        shape
        if values is None or scale is None
        else replace(shape, colors=apply_colormap(values, scale.low, scale.high))
        for shape, values in zip(render_data.shapes, render_data.values, strict=True)
    ]
    labelled = zip(render_data.shapes, render_data.labels, strict=True)
    swatches = tuple((str(shape.colors), label) for shape, label in labelled if label)
    return shapes, Legend(swatches, scale if render_data.limits else None)


def overlay_layers(base: LayerRenderData, overlay: LayerRenderData, title: str) -> LayerRenderData:
    """Return `base` with `overlay` added in one colour, omitting the measured points that both contain."""
    shared = {"Measured", "Rejected"} & set(base.labels) if len(overlay.shapes) > 1 else set()
    extra = [shape for shape, label in zip(overlay.shapes, overlay.labels, strict=True) if label not in shared]
    return replace(
        base,
        shapes=[*base.shapes, *(replace(shape, colors=_OVERLAY_COLOR) for shape in extra)],
        labels=[*base.labels, *(title if shape is extra[0] else "" for shape in extra)],
        values=[*base.values, *[None] * len(extra)],
        message=base.message or overlay.message,
    )


def compute_bounding_sphere(layers: Sequence[LayerRenderData]) -> tuple[np.ndarray, float] | None:
    """Return the (centre, radius) for camera fitting, ignoring the outermost 0.5% of points."""
    points = np.concatenate([np.zeros((0, 3)), *(render_data.framing_points for render_data in layers)])
    if not len(points):
        return None
    outlier_count = len(points) // 200
    ordered = np.sort(points, axis=0)
    centre = (ordered[outlier_count] + ordered[-1 - outlier_count]) / 2
    return centre, float(np.sort(np.linalg.norm(points - centre, axis=1))[-1 - outlier_count]) * 1.16
