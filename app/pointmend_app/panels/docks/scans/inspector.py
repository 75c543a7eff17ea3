"""The properties and metrics of the current scan."""

from functools import partial

import numpy as np

from pointmend.completion.result import Flag
from pointmend.errors import PointmendError
from pointmend.project.annotations.records import FrozenCompletion, get_annotation
from pointmend.project.reports.comparison import METRICS, format_number
from pointmend.project.results import ModelSpec, ResultCache
from pointmend.project.scans import Recipe
from pointmend_app.panels.widgets.basic import PlaceholderStack, format_tooltip, make_column, make_container, make_label
from pointmend_app.panels.widgets.lazy import LazyPanel
from pointmend_app.panels.widgets.table import ReadOnlyTable, TableCell
from pointmend_app.state.jobs import Job
from pointmend_app.state.learning.models import ModelController, is_source_kept
from pointmend_app.state.workspace import Workspace


def _compute_details(
    results: ResultCache, snapshot: Recipe, models: list[ModelSpec]
) -> tuple[str, list[str], list[list[TableCell]]]:
    cloud, completions = results.get_scan(snapshot).cloud, [results.get_completion(snapshot, model) for model in models]
    adapted_heading = "Source kept" if is_source_kept(results, snapshot, models[-1]) else "Adapted"
    best, headings = completions[-1], ["", "Source", adapted_heading][: 1 + len(models)]
    metrics = [results.compute_metrics(snapshot, model) for model in models]
    if (frozen := get_annotation(snapshot, FrozenCompletion)) and frozen.corrected:
        from pointmend.learning.evaluation import compute_scan_metrics

        headings.append("Corrected")
        completions.append(results.get_final_completion(snapshot, models[0], models[-1]))
        metrics.append(metrics[-1] | compute_scan_metrics(results.get_scan(snapshot), completions[-1]))
    summary = [
        f"{len(cloud):,} points",
        *(note[0].upper() + note[1:] for note in cloud.notes),
        "Extent " + " × ".join(f"{extent:.3g}" for extent in np.ptp(cloud.points, axis=0)),
        f"Category: {best.category or 'unknown'}" + " (predicted)" * bool(best.category and best.category_predicted),
        f"Sensor position {'unknown' if cloud.sensor is None else 'known'}",
        *(f"It {warning}." for warning in best.cautions),
    ]
    rows = [
        [
            TableCell(flag.name.capitalize()),
            *(TableCell(f"{(completion.flags == flag).sum():,}", 0) for completion in completions),
        ]
        for flag in (Flag.GENERATED, Flag.REJECTED)
    ]
    titles = {
        "uncertainty": "Uncertainty",
        **{name: metric.title.removesuffix(" score") for name, metric in METRICS.items()},
    }
    rows += [
        [TableCell(title), *(TableCell(format_number(values[name]), 0) for values in metrics)]
        for name, title in titles.items()
        if all(name in values for values in metrics)
    ]
    return "\n".join(summary), headings, rows


class Inspector(LazyPanel):
    def __init__(self, workspace: Workspace, models: ModelController) -> None:
        self._models, self._workspace = models, workspace
        super().__init__(self._workspace.current_changed, self._models.changed)
        self._job: Job | None = None
        self.name = make_label(role="heading", wrap=True)
        self.summary = make_label(role="muted", wrap=True)
        self.table = ReadOnlyTable()
        self.name.setMinimumWidth(1)
        self._details_widget = make_container(make_column(self.name, self.summary, self.table))
        self.content = PlaceholderStack(self._details_widget)
        self.setLayout(make_column(self.content, margin=8))

    def refresh_content(self) -> None:
        workspace = self._workspace
        if self._job:
            workspace.model_worker.cancel_job(self._job)
        if workspace.current is None:
            self.content.set_placeholder("Select a scan to see its details.")
            return
        snapshot = workspace.get_snapshot(workspace.current)
        models = list(filter(None, (self._models.source_spec, self._models.get_spec("adapted"))))
        self._details_widget.setEnabled(False)
        task = partial(_compute_details, self._models.results, snapshot, models)
        self._job = workspace.model_worker.submit_job(
            Job(task, lambda result: self._show_details(snapshot, *result), self._handle_error)
        )

    def _show_details(self, snapshot: Recipe, summary: str, headings: list[str], rows: list[list[TableCell]]) -> None:
        self.content.set_placeholder("")
        self._details_widget.setEnabled(True)
        self.name.setText(snapshot.path.name if snapshot.scene is None else snapshot.name)
        self.name.setToolTip(format_tooltip(str(snapshot.path)))
        self.summary.setText(summary)
        self.table.set_rows(headings, rows)

    def _handle_error(self, error: Exception) -> None:
        self.content.set_placeholder("This scan could not be completed.")
        if not isinstance(error, PointmendError):
            self._workspace.report_error(error)
