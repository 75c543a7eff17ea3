"""Conversion of the panes' layers to a figure's images and errors. All functions run on a worker thread."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np

from pointmend.errors import PointmendError, log_and_suppress
from pointmend.geometry.frame import make_upright_axes
from pointmend.project.annotations.levelling import get_upright_axes
from pointmend.project.reports.figure import FigureCell, FigureData, FigureRow
from pointmend.project.reports.thumbnail import render_thumbnails, select_view_axes
from pointmend.project.results import ResultCache
from pointmend_app.state.display.layer_rendering import (
    LayerRenderData,
    apply_color_scale,
    compute_shared_scale,
    render_layer,
)
from pointmend_app.state.display.layers import LayerRequest
from pointmend_app.state.learning.models import is_source_kept

_CELL_PIXELS = 480  # 300 dpi


@dataclass(frozen=True, eq=False)
class FigureLayout:
    titles: Sequence[str]
    rows: Sequence[Sequence[LayerRequest]]  # one request per layer, for each scan
    view: np.ndarray | None  # (3, 3) in the upright frame; None selects a view per scan


def make_figure_data(results: ResultCache, layout: FigureLayout) -> Generator[float, None, FigureData]:
    """Render `layout`, yielding progress. A cell is empty if its layer is unavailable for that scan."""
    rows, swatches = [], dict[str, str]()
    for index, requests in enumerate(layout.rows):
        yield index / len(layout.rows)
        snapshot = requests[0].snapshot
        layers = [_render_or_empty(results, request) for request in requests]
        scale = compute_shared_scale(layers, requests[0].coloring)
        shapes, legends = zip(*(apply_color_scale(layer, scale) for layer in layers), strict=True)
        swatches |= {label: color for legend in legends for color, label in legend.swatches}
        upright = get_upright_axes(snapshot)
        upright = make_upright_axes(next((layer.up for layer in layers if layer.up is not None), upright[2]))
        points = results.get_scan(snapshot).cloud.points
        axes = select_view_axes(points, upright) if layout.view is None else layout.view @ upright
        clouds = [[(shape.points + shape.origin, shape.colors) for shape in layer_shapes] for layer_shapes in shapes]
        cells = [
            FigureCell(image, *(_compute_errors(results, request) if layer.shapes else ({}, False)))
            for image, request, layer in zip(
                render_thumbnails(clouds, axes, _CELL_PIXELS), requests, layers, strict=True
            )
        ]
        rows.append(FigureRow(snapshot.name, cells, (scale.title, scale.low, scale.high) if scale else None))
    return FigureData(layout.titles, rows, swatches)


def _render_or_empty(results: ResultCache, request: LayerRequest) -> LayerRenderData:
    with log_and_suppress(PointmendError):
        return render_layer(results, request)
    return LayerRenderData()


def _compute_errors(results: ResultCache, request: LayerRequest) -> tuple[dict[bool, dict[str, float]], bool]:
    """Return `FigureCell.errors` (empty for an intermediate layer), and whether a run kept its source model."""
    from pointmend.learning.evaluation import evaluate_against_truth

    scan, errors = results.get_scan(request.snapshot), {}
    if scan.truth is not None and request.layer_type in ("completion", "raw", "final"):
        model_pair = request.model_pair if request.layer_type == "final" else None
        completion = (
            results.get_final_completion(request.snapshot, *model_pair)
            if model_pair
            else request.get_completion(results)
        )
        errors = {
            raw: evaluate_against_truth(scan, completion, raw=raw or request.layer_type == "raw")._asdict()
            for raw in (False, True)
        }
    return errors, not request.reviewed and is_source_kept(results, request.snapshot, request.model)
