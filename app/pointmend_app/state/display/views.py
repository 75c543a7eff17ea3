"""The panes' layers, and their render data for the current scan and, prefetched, its neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from cachetools import LRUCache
from PySide6.QtCore import QObject, QTimer, Signal

from pointmend.errors import PointmendError
from pointmend.project.annotations.records import FrozenCompletion, get_annotation
from pointmend.project.annotations.review_edits import get_review
from pointmend.project.runs import ModelId
from pointmend.project.scans import Recipe
from pointmend_app.state.display.layer_rendering import LayerRenderData, render_layer
from pointmend_app.state.display.layers import LAYER_TYPES, Layer, LayerRequest
from pointmend_app.state.jobs import Job, Worker
from pointmend_app.state.learning.models import ModelController
from pointmend_app.state.messages import format_error
from pointmend_app.state.workspace import Workspace

MAX_PANE_COUNT = 6
_NO_SCANS_MESSAGE = "There are no scans yet. Drop some here, or choose File > Add Folder."
_PREFETCH_OFFSETS = (1, -1, 2, 3)
_MAX_CACHED_POINTS = 20_000_000


@dataclass(frozen=True)
class PaneSetup:
    layer: Layer
    second: Layer | None = None
    flicker: bool = False  # alternate the two layers instead of overlaying them

    @property
    def layers(self) -> list[Layer]:
        return [self.layer, self.second] if self.second else [self.layer]


def _make_panes(*layers: Layer) -> tuple[PaneSetup, ...]:
    return tuple(PaneSetup(layer) for layer in layers)


_SCAN, _SOURCE, _ADAPTED = Layer(), Layer("completion", "source"), Layer("completion", "adapted")
PRESETS = {
    "Compare": _make_panes(_SCAN, _SOURCE, _ADAPTED),
    "Compare with Truth": _make_panes(_SCAN, Layer("truth"), _SOURCE, _ADAPTED),
    "Inside PointSFDA": _make_panes(
        _SCAN,
        Layer("raw", "source"),
        Layer("skeleton", "source"),
        Layer("masked"),
        Layer("masked completion"),
        Layer("raw"),
    ),
    "Inside DAPoinTr": _make_panes(
        _SCAN, Layer("coarse"), Layer("vote", index=1), Layer("vote", index=2), Layer("vote"), Layer("completion")
    ),
    "Mesh": _make_panes(_SCAN, Layer("completion"), Layer("mesh")),
}


def _estimate_cache_cost(render_data: LayerRenderData) -> int:
    return min(
        20_000 + sum(len(shape.points) for shape in render_data.shapes), _MAX_CACHED_POINTS // (2 * MAX_PANE_COUNT + 2)
    )


class PaneController(QObject):
    layout_changed = Signal()  # the panes, their layers or the colouring changed
    drawn = Signal()  # the result of `get_render_data` may have changed
    failed = Signal(Exception)  # rendering the current scan failed; emitted once per selection of it

    def __init__(self, workspace: Workspace, models: ModelController) -> None:
        super().__init__(workspace)
        self._workspace, self._models = workspace, models
        self.panes = PRESETS["Compare"]
        self.coloring = "kind"
        self.mask: tuple[Literal["octant", "nearest"], int] = ("octant", 0)
        self._cache: LRUCache[LayerRequest, LayerRenderData] = LRUCache(_MAX_CACHED_POINTS, _estimate_cache_cost)
        self._jobs: dict[LayerRequest, tuple[Worker, Job]] = {}
        self._current: dict[Layer, LayerRequest | str] = {}
        self._reported_errors: set[str] = set()
        self._active = True
        # Defer jobs until after painting, so that workers do not delay the display of a cached scan.
        self._schedule_timer = QTimer(self, singleShot=True, interval=0)
        self._schedule_timer.timeout.connect(self._schedule_jobs)
        workspace.about_to_close.connect(self._schedule_timer.stop)
        workspace.about_to_close.connect(self._jobs.clear)
        workspace.reset.connect(self._reset_model_ids)
        workspace.scans_changed.connect(self._retry_failures)
        workspace.current_changed.connect(self._handle_current_change)
        workspace.order_changed.connect(self._refresh_requests)
        models.changed.connect(self._refresh_requests)
        for worker in (workspace.file_worker, workspace.model_worker):
            worker.changed.connect(self._handle_cancellation)

    def set_panes(self, panes: tuple[PaneSetup, ...]) -> None:
        self.panes = panes
        self.layout_changed.emit()
        self._refresh_requests()

    def set_active(self, active: bool) -> None:
        """Set whether the panes are displayed. No jobs are started while they are inactive."""
        if active != self._active:
            self._active = active
            self._schedule_timer.start()

    def compare_models(self, models: Sequence[ModelId]) -> None:
        """Show the scan, the source model, `models` and any ground truth, up to `MAX_PANE_COUNT` panes."""
        truth = any(scan.has_truth for scan in self._workspace.project.scans.values())
        layers = [_SCAN, _SOURCE, *(Layer("completion", model) for model in models), *[Layer("truth")] * truth]
        self.set_panes(_make_panes(*layers[:MAX_PANE_COUNT]))

    def set_pane(self, index: int, setup: PaneSetup) -> None:
        self.set_panes((*self.panes[:index], setup, *self.panes[index + 1 :]))

    def set_pane_count(self, count: int) -> None:
        shown = {setup.layer for setup in self.panes}
        candidates = (_SCAN, _SOURCE, _ADAPTED, Layer("mesh"), Layer("truth"), Layer("masked"), Layer("skeleton"))
        self.set_panes((*self.panes, *_make_panes(*(layer for layer in candidates if layer not in shown)))[:count])

    def set_coloring(self, coloring: str) -> None:
        self.coloring = coloring
        self.set_panes(self.panes)

    def resample_mask(self, mask_type: Literal["octant", "nearest"] | None = None) -> None:
        self.mask = (mask_type or self.mask[0], self.mask[1] + 1)
        self.set_panes(self.panes)

    def format_title(self, layer: Layer) -> str:
        layer_type = LAYER_TYPES[layer.kind]
        if layer_type.requires in ("scan", "annotations"):
            return f"{layer_type.title}, alternative {layer.index}" if layer.index else layer_type.title
        model, current = self._models.format_title(layer.model), self._workspace.current
        if current is not None and (
            review_state := self._get_review_state(self._workspace.get_snapshot(current), layer)
        ):
            return (
                f"{review_state.capitalize()} completion"
                if layer.kind == "completion"
                else f"{layer_type.title} · {review_state}"
            )
        if layer.kind == "completion":
            return model
        title = f"Layer {layer.index} vote" if layer.index else layer_type.title
        omit_model = layer.kind == "masked" or (layer.model == "best" and self._models.adapted is None)
        return title if omit_model else f"{title} · {model.removesuffix(' model')}"

    def get_render_data(self, layer: Layer) -> LayerRenderData | None:
        """Return the render data of `layer` for the current scan, or None while it is being computed."""
        request = self._current.get(layer, "" if self._workspace.project.scans else _NO_SCANS_MESSAGE)
        return LayerRenderData(message=request) if isinstance(request, str) else self._cache.get(request)

    @property
    def is_ready(self) -> bool:
        return all(self.get_render_data(layer) is not None for layer in self._current)

    @property
    def notes(self) -> tuple[str, ...]:
        return next(
            (
                render_data.notes
                for render_data in map(self.get_render_data, self._current)
                if render_data and render_data.notes
            ),
            (),
        )

    @property
    def is_tilted(self) -> bool:
        return any(render_data and render_data.is_tilted for render_data in map(self.get_render_data, self._current))

    def make_request(self, name: str, layer: Layer) -> LayerRequest | str:
        """Return the request for `layer` of scan `name`, or a message if its model is unavailable."""
        snapshot, requires, models = self._workspace.get_snapshot(name), LAYER_TYPES[layer.kind].requires, self._models
        model = models.get_spec(layer.model) if requires in ("model", "mask") else None
        if model is None and requires in ("model", "mask"):
            return models.format_missing_reason(layer.model)
        reviewed = bool(self._get_review_state(snapshot, layer))
        paired = reviewed or requires == "annotations" or (self.coloring == "change" and requires != "scan")
        return LayerRequest(
            snapshot,
            snapshot.annotated_version if reviewed or requires == "annotations" else snapshot.version,
            layer.kind,
            layer.index,
            self.coloring,
            model,
            (models.source_spec, models.get_spec("adapted")) if paired else None,
            self.mask if requires == "mask" else None,
            reviewed,
        )

    def _get_review_state(self, snapshot: Recipe, layer: Layer) -> str:
        """Return "corrected", "accepted", "preferred" or "". Corrections apply to every layer of the best model."""
        models, frozen = self._models, get_annotation(snapshot, FrozenCompletion)
        if layer.kind not in ("completion", "mesh") or models.get_spec(layer.model) != models.get_spec("best"):
            return ""
        if frozen and frozen.corrected:
            return "corrected"
        if layer.model != "best" or models.get_spec("adapted") is None:
            return ""
        return "accepted" if frozen else "preferred" if get_review(snapshot).prefers_source else ""

    def _handle_current_change(self) -> None:
        self._reported_errors.clear()
        self._refresh_requests()

    def _refresh_requests(self) -> None:
        layers = [layer for setup in self.panes for layer in setup.layers]
        name = self._workspace.current
        self._current = {layer: self.make_request(name, layer) for layer in layers} if name is not None else {}
        self._emit_updates()
        self._schedule_timer.start()

    def _schedule_jobs(self) -> None:
        """Submit render jobs for the current scan, then for its neighbours at lower priority."""
        workspace = self._workspace
        priorities = {request: 0 for request in self._current.values() if isinstance(request, LayerRequest)}
        for priority, offset in enumerate(_PREFETCH_OFFSETS, 1):
            if (neighbour := workspace.get_neighbour(offset)) is not None:
                for request in (self.make_request(neighbour, layer) for layer in self._current):
                    if isinstance(request, LayerRequest):
                        priorities.setdefault(request, priority)
        priorities = priorities if self._active else {}
        for request, (worker, job) in list(self._jobs.items()):
            if not job.started and priorities.get(request) != job.priority:
                del self._jobs[request]
                worker.cancel_job(job)
        for request, priority in priorities.items():
            if request not in self._cache and request not in self._jobs:
                worker = (
                    workspace.file_worker
                    if LAYER_TYPES[request.layer_type].requires == "scan"
                    else workspace.model_worker
                )
                work = partial(render_layer, self._models.results, request)
                job = Job(
                    work, partial(self._store_result, request), partial(self._handle_error, request), priority=priority
                )
                job.title = "" if priority else f"Preparing {request.snapshot.name}"
                self._jobs[request] = worker, worker.submit_job(job)

    def _handle_cancellation(self) -> None:
        """If the user cancelled one layer's job, cancel all of them until the scan is next displayed."""
        if any(job.cancelled for _, job in self._jobs.values()):
            jobs = list(self._jobs.values())
            self._jobs.clear()
            for worker, job in jobs:
                worker.cancel_job(job)
            self._current |= {layer: "Cancelled." for layer in self._current if self.get_render_data(layer) is None}
            self.drawn.emit()

    def _store_result(self, request: LayerRequest, render_data: LayerRenderData) -> None:
        del self._jobs[request]
        self._cache[request] = render_data
        if request in self._current.values():
            self._emit_updates()

    def _handle_error(self, request: LayerRequest, error: Exception) -> None:
        # A traceback keeps its frames' clouds alive, so retain it only for unexpected errors.
        stored_error = error.with_traceback(None) if isinstance(error, PointmendError) else error
        self._store_result(request, LayerRenderData(message=format_error(error), error=stored_error))

    def _emit_updates(self) -> None:
        self.drawn.emit()
        for render_data in map(self.get_render_data, self._current):
            if render_data and render_data.error and render_data.message not in self._reported_errors:
                self._reported_errors.add(render_data.message)
                self.failed.emit(render_data.error)

    def _retry_failures(self) -> None:
        for request in [request for request, render_data in self._cache.items() if render_data.error]:
            del self._cache[request]
        self._refresh_requests()

    def _reset_model_ids(self) -> None:
        """Replace the panes' `ModelId`s, which belong to the previous project, with the "adapted" role."""

        def generalise_layer(layer: Layer) -> Layer:
            return replace(layer, model="adapted") if isinstance(layer.model, ModelId) else layer

        setups = (
            PaneSetup(generalise_layer(setup.layer), setup.second and generalise_layer(setup.second), setup.flicker)
            for setup in self.panes
        )
        self.panes = tuple(dict.fromkeys(setups))
        self.layout_changed.emit()
