"""The current scan's alternative completions, with thumbnails."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from PySide6.QtCore import QObject, Signal

from pointmend.completion.result import Flag
from pointmend.errors import PointmendError
from pointmend.geometry.frame import make_upright_axes
from pointmend.project.hypotheses import (
    AlternativeCompletion,
    generate_alternatives,
    is_current_completion,
    make_select_edit,
)
from pointmend.project.reports.colors import GENERATED, MEASURED
from pointmend.project.reports.thumbnail import render_thumbnails, select_view_axes
from pointmend.project.results import ModelSpec, ResultCache
from pointmend.project.scans import Recipe
from pointmend_app.state.jobs import Job
from pointmend_app.state.learning.models import ModelController
from pointmend_app.state.workspace import Workspace

THUMBNAIL_SIZE = 220


def _render_alternatives(
    results: ResultCache, snapshot: Recipe, model: ModelSpec
) -> Iterator[tuple[AlternativeCompletion, np.ndarray]]:
    best = results.get_completion(snapshot, model)
    axes = select_view_axes(best.cloud.points, make_upright_axes(best.up))
    for alternative in generate_alternatives(results, snapshot, model):
        points, flags = alternative.completion.everything.points, alternative.completion.flags
        parts = [(points[flags == Flag.MEASURED], MEASURED), (points[flags == Flag.GENERATED], GENERATED)]
        yield alternative, np.array(render_thumbnails([parts], axes, THUMBNAIL_SIZE)[0])


class HypothesisBrowser(QObject):
    """Computes the alternatives on request, and emits `changed` as each one arrives."""

    changed = Signal()

    def __init__(self, workspace: Workspace, models: ModelController) -> None:
        super().__init__(workspace)
        self._workspace, self._models = workspace, models
        self.alternatives: list[AlternativeCompletion] = []
        self.thumbnails: list[np.ndarray] = []  # (THUMBNAIL_SIZE, THUMBNAIL_SIZE, 4) uint8 RGBA
        self.error_message = ""
        self._key: tuple[str, ModelSpec] | None = None
        self._job: Job | None = None
        self._pending_offset = 0
        workspace.current_changed.connect(self._handle_scan_change)
        models.changed.connect(self._handle_scan_change)

    @property
    def current_index(self) -> int | None:
        """The index of the scan's current completion in `alternatives`; None if it was corrected manually."""
        if not self.alternatives or self._workspace.current is None:
            return None
        snapshot, best = self._workspace.get_snapshot(self._workspace.current), self.alternatives[0].completion
        return next(
            (
                index
                for index, alternative in enumerate(self.alternatives)
                if is_current_completion(snapshot, alternative, best)
            ),
            None,
        )

    def request_alternatives(self) -> None:
        if self._workspace.current is None or self._key is not None:
            return
        snapshot, model = self._workspace.get_snapshot(self._workspace.current), self._model
        self._key = (snapshot.version, model)
        work = partial(_render_alternatives, self._models.results, snapshot, model)
        self._job = self._workspace.model_worker.submit_job(
            Job(work, self._handle_result, self._handle_error, self._append_alternative, priority=5)
        )

    def select_alternative(self, index: int) -> None:
        if self._workspace.current is not None and index != self.current_index:
            self._workspace.push_edit(
                make_select_edit(self._workspace.get_snapshot(self._workspace.current), self.alternatives[index])
            )

    def select_relative(self, offset: int) -> None:
        """Select the hypothesis `offset` positions from the current one, within the same category."""
        self.request_alternatives()
        self._pending_offset += offset
        self._apply_pending_offset()

    @property
    def _model(self) -> ModelSpec:
        return self._models.get_spec("adapted") or self._models.source_spec

    def _handle_scan_change(self) -> None:
        current = self._workspace.current
        if self._key and (current is None or self._key != (self._workspace.get_snapshot(current).version, self._model)):
            if self._job:
                self._workspace.model_worker.cancel_job(self._job)
            self.alternatives, self.thumbnails, self.error_message = [], [], ""
            self._key, self._job, self._pending_offset = None, None, 0
        self.changed.emit()

    def _append_alternative(self, item: tuple[AlternativeCompletion, np.ndarray]) -> None:
        self.alternatives.append(item[0])
        self.thumbnails.append(item[1])
        self.changed.emit()
        self._apply_pending_offset()

    def _handle_result(self, _: object) -> None:
        self._job = None
        self._apply_pending_offset()

    def _apply_pending_offset(self) -> None:
        """Apply `_pending_offset` once the alternative that it points to is available."""
        indices = [index for index, alternative in enumerate(self.alternatives) if alternative.category is None]
        current_index = self.current_index
        target_index = (indices.index(current_index) if current_index in indices else 0) + self._pending_offset
        if self._job is None or (current_index in indices and 0 <= target_index < len(indices)):
            offset, self._pending_offset = self._pending_offset, 0
            if offset and indices:
                self.select_alternative(indices[target_index % len(indices)])

    def _handle_error(self, error: Exception) -> None:
        self._job, self.error_message = None, "This scan could not be completed."
        if not isinstance(error, PointmendError):
            self._workspace.report_error(error)
        self.changed.emit()
