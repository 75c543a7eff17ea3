"""A panel that compares models' metrics per category and per scan."""

from collections.abc import Callable
from functools import partial

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QMenu, QSplitter

from pointmend.learning.runs.checkpoints import SOURCE_KEPT
from pointmend.project.reports.comparison import METRICS, NO_TRUTH, Comparison, ComparisonRow, format_number
from pointmend.project.reports.grid import RUNS_HEADING, GridCell, TableGrid, build_grid, build_runs_grid
from pointmend.project.runs import ModelId
from pointmend_app.panels.docks.learning.metrics_plots import CategoryBarChart, ScanScatterChart
from pointmend_app.panels.widgets.basic import (
    STRETCH,
    PlaceholderStack,
    ValueComboBox,
    add_checkable_action,
    escape_mnemonics,
    format_tooltip,
    make_button,
    make_column,
    make_container,
    make_label,
    make_row,
    make_tool_button,
    set_properties,
)
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.panels.widgets.lazy import LazyPanel
from pointmend_app.panels.widgets.table import ReadOnlyTable, TableCell
from pointmend_app.state.jobs import Job
from pointmend_app.state.state import AppState

_RUNS_KEY = "runs"
_VERDICT_COLORS = {"better": "#2f8fe0", "worse": "#e0692a", "": ""}
_PROTOCOLS = (("Finished completion", False), ("Raw output (papers)", True))
_PROTOCOL_HELP = """Finished completion: the scan and the generated points, as exported.
Raw output: the network's own points, as the papers score them."""


def _make_cell(item: GridCell) -> TableCell:
    return TableCell(item.text + item.mark, item.value, _VERDICT_COLORS[item.verdict], item.best, item.detail)


def _make_scan_rows(comparison: Comparison, metric: str) -> tuple[list[str], list[list[TableCell]]]:
    scans, table_rows, (baseline, *labels) = comparison.list_scans(metric), [], comparison.get_labels(metric)
    for scan, (first, *others) in zip(scans, comparison.get_value_matrix(scans, metric).tolist(), strict=True):
        table_rows.append(
            [TableCell(scan), TableCell(comparison.get_role(scan)), TableCell(format_number(first), first)]
        )
        for model, other in zip(comparison.models[1:], others, strict=True):
            change = 100 * (other / first - 1) if first else 0
            text = SOURCE_KEPT if model.compute_source_fraction([scan]) >= 1 else f"{change:+.1f}%"
            table_rows[-1] += [TableCell(format_number(other), other), TableCell(text, change)]
    return ["Scan", "Role", baseline, *(header for label in labels for header in (label, "Change"))], table_rows


def _make_table(
    comparison: Comparison, metric: str, per_scan: bool
) -> tuple[list[ComparisonRow], TableGrid, list[str], list[list[TableCell]]]:
    rows = comparison.rows(metric)
    grid = build_grid(comparison, metric, rows)
    if per_scan:
        return rows, grid, *_make_scan_rows(comparison, metric)
    return rows, grid, grid.headers, [list(map(_make_cell, items)) for items in grid.rows]


class MetricsPanel(LazyPanel):
    def __init__(self, state: AppState, commands: Commands) -> None:
        self._state, self._workspace = state, state.workspace
        super().__init__(state.scores.changed, state.models.changed, self._workspace.order_changed)
        self._selected_models: list[ModelId] = []  # if empty, the source model and the selected runs are shown
        self._requested_key: object = None  # the last measurement request, so that a cancelled one is not resubmitted
        self._job: Job | None = None
        self.metric_combo = ValueComboBox(on_change=lambda _: self.invalidate_content())
        subsets = (("All scans", "all"), ("Held out", "held out"), ("Adapted on", "adapted on"))
        self.subset = ValueComboBox(
            subsets, lambda _: self.invalidate_content(), "A run never learns from its held-out scans."
        )
        self.protocol = ValueComboBox(_PROTOCOLS, lambda _: self.invalidate_content(), _PROTOCOL_HELP)
        self.checkpoint = ValueComboBox(
            (("Chosen checkpoints", False), ("Last step", True)),
            lambda _: self.invalidate_content(),
            "Of each run: what it chose by its estimated error, which may be the source model, or where it ended.",
        )
        self.per_scan = QCheckBox("Per scan")
        self.per_scan.toggled.connect(self.invalidate_content)
        self.with_truth = set_properties(
            QCheckBox("With truth"), checked=True, toolTip="Leave out the scans that have no truth."
        )
        self.with_truth.toggled.connect(self.invalidate_content)
        self.search_filter = set_properties(
            QCheckBox("Search results"), toolTip="Only the scans that the list's search has found."
        )
        self.search_filter.toggled.connect(self.invalidate_content)
        self.models_button = make_tool_button(
            "compare-horizontal", "The models to compare. The first is the baseline.", text="Models"
        )
        self.models_button.setMenu(menu := QMenu(self.models_button))
        menu.aboutToShow.connect(partial(self._populate_model_menu, menu))
        self.note = make_label(role="muted", wrap=True)
        self.measure_button = make_button(
            "Measure", self.measure_scans, help="Measure the scans that have no numbers yet."
        )
        self.panes_button = make_tool_button(
            "view-column-outline", "Show these models in the panes, ready for File > Export Figure", self._show_in_panes
        )
        self.table, self.bars, self.scatter = ReadOnlyTable(), CategoryBarChart(), ScanScatterChart()
        views = QSplitter(childrenCollapsible=False)
        for view, size in (
            (make_container(make_column(self.table, self.note, spacing=2)), 5000),
            (self.bars, 2400),
            (self.scatter, 3000),
        ):
            views.addWidget(view)
            views.setStretchFactor(views.count() - 1, size // 200)
        views.setSizes([5000, 2400, 3000])
        self.content = PlaceholderStack(views)
        options = make_row(
            self.metric_combo,
            self.protocol,
            self.models_button,
            self.checkpoint,
            self.subset,
            self.search_filter,
            self.with_truth,
            self.per_scan,
            STRETCH,
            self.measure_button,
            self.panes_button,
            commands.make_tool_button("export metrics"),
        )
        self.setLayout(make_column(options, self.content, margin=4, spacing=3))
        self._compared_runs = state.runs.compared
        state.runs.changed.connect(self._handle_runs_changed)
        self.scatter.scan_clicked.connect(self._select_scan)
        self.table.clicked.connect(
            lambda index: self._select_scan(self.table.get_row_title(index)) if self.per_scan.isChecked() else None
        )
        self._workspace.measure_worker.changed.connect(
            lambda: None if state.scores.is_measuring else self.invalidate_content()
        )

    @property
    def models(self) -> list[ModelId]:
        models = self._state.models
        first, *others = self._visible_models
        return list(
            dict.fromkeys([first, *(map(models.get_last_checkpoint, others) if self.checkpoint.value else others)])
        )

    @property
    def _visible_models(self) -> list[ModelId]:
        models, is_ready = self._state.models, self._state.scores.is_final
        defaults = [models.source, *models.compared]
        return (
            list(filter(is_ready, self._selected_models))
            or list(filter(is_ready, dict.fromkeys(defaults)))
            or [ModelId()]
        )

    def show_models(self, models: list[ModelId]) -> None:
        """Compare `models`, with the first as the baseline, on held-out scans if there are any."""
        self._selected_models = models
        self.per_scan.setChecked(False)
        comparison = self.get_comparison()
        self.subset.set_value("held out" if "held out" in map(comparison.get_role, self._names) else "all")
        self.invalidate_content()

    @property
    def _candidates(self) -> list[str]:
        return sorted(
            (self._workspace.order if self.search_filter.isChecked() else None) or self._workspace.project.scans
        )

    @property
    def _names_with_truth(self) -> list[str]:
        return [name for name in self._candidates if self._workspace.project.scans[name].has_truth]

    @property
    def _names(self) -> list[str]:
        return (self._names_with_truth if self.with_truth.isChecked() else None) or self._candidates

    def get_comparison(self) -> Comparison:
        return self._state.scores.build_comparison(self.models, self.subset.value, self._names, self.protocol.value)

    def measure_scans(self, on_done: Callable[[], object] | None = None) -> None:
        self._state.scores.request_scores(self.models, on_done, self._names)
        self.invalidate_content()

    def showEvent(self, event: QShowEvent) -> None:
        self._requested_key = None
        self.invalidate_content()

    def refresh_content(self) -> None:
        workspace, comparison = self._workspace, self.get_comparison()
        key = (
            [self._state.models.get_spec(model) for model in self.models],
            [snapshot.annotated_version for snapshot in workspace.get_snapshots(self._names)],
        )
        self.search_filter.setVisible(0 < len(workspace.order) < len(workspace.project.scans))
        self.with_truth.setVisible(0 < len(self._names_with_truth) < len(self._candidates))
        is_incomplete = any(len(model.values) < len(comparison.categories) for model in comparison.models)
        if key != self._requested_key:
            self._requested_key = key
            self.measure_scans()
        self.measure_button.setVisible(is_incomplete and not self._state.scores.is_measuring)
        metrics = comparison.list_metrics()
        items = [(METRICS[name].heading, name) for name in metrics]
        if comparison.runs and metrics:
            items.insert(sum(METRICS[name].needs_truth for name in metrics), (RUNS_HEADING, _RUNS_KEY))
        self.metric_combo.set_items(items)
        self.metric_combo.setVisible(bool(metrics))
        self.protocol.setVisible("cd_l2" in metrics)
        self.checkpoint.setVisible(
            any(model.kind == "run" and model.step is None for model in self._visible_models[1:])
        )
        if not metrics:
            self.content.set_placeholder(
                "Measuring…" if self._state.scores.is_measuring else "There are no measurements of these scans."
            )
            return
        metric = self.metric_combo.value
        self.metric_combo.setToolTip(format_tooltip(METRICS[metric].help) if metric in METRICS else "")
        if self._job:
            workspace.file_worker.cancel_job(self._job)
        for widget in (self.bars, self.subset, self.per_scan):
            widget.setVisible(metric != _RUNS_KEY)
        if metric == _RUNS_KEY:
            self._show_runs(build_runs_grid(comparison))
            return
        task = partial(_make_table, comparison, metric, self.per_scan.isChecked())
        self._job = workspace.file_worker.submit_job(
            Job(task, lambda result: self._show_results(comparison, metric, *result), priority=5)
        )

    def _show_runs(self, grid: TableGrid) -> None:
        self.content.set_placeholder("")
        self.table.setSortingEnabled(False)
        self.table.set_rows(grid.headers, [list(map(_make_cell, items)) for items in grid.rows])
        self.note.setText(grid.caption)
        self.scatter.hide()

    def _show_results(
        self,
        comparison: Comparison,
        metric: str,
        rows: list[ComparisonRow],
        grid: TableGrid,
        headers: list[str],
        table_rows: list[list[TableCell]],
    ) -> None:
        self.content.set_placeholder("")
        self.table.setSortingEnabled(self.per_scan.isChecked())
        self.table.set_rows(headers, table_rows)
        no_truth = [NO_TRUTH] * ("cd_l2" not in comparison.list_metrics())
        self.note.setText(" ".join([*grid.footnotes, *(no_truth or [grid.caption])]))
        self.bars.show_rows(comparison, metric, rows)
        self.scatter.setVisible(len(comparison.models) > 1)
        if len(comparison.models) > 1:
            self.scatter.show_scans(comparison, metric)

    def _show_in_panes(self) -> None:
        """Show the compared models in the panes, using only the first seed of each variant."""
        representatives = [group[0] for group in self._state.scores.group_seed_runs(self.models)]
        self._state.views.compare_models([model for model in representatives if model != self._state.models.source])

    def _select_scan(self, name: str) -> None:
        if name in self._workspace.project.scans:
            self._workspace.select_scan(name)

    def _populate_model_menu(self, menu: QMenu) -> None:
        for child in menu.findChildren(QMenu):
            child.deleteLater()
        menu.clear()
        visible_models, models, is_ready = self._visible_models, self._state.models, self._state.scores.is_final
        for model in filter(is_ready, dict.fromkeys([*visible_models, *models.model_ids])):
            add_checkable_action(
                menu, models.format_full_title(model), model in visible_models, partial(self._toggle_model, model)
            )
        menu.addSeparator()
        for run in filter(models.list_checkpoints, models.model_ids):
            checkpoint_menu = menu.addMenu(escape_mnemonics(f"Checkpoints of {models.format_title(run)}"))
            for model in models.list_checkpoints(run):
                add_checkable_action(
                    checkpoint_menu, f"Step {model.step:,}", model in visible_models, partial(self._toggle_model, model)
                )

    def _toggle_model(self, model: ModelId) -> None:
        visible_models = self._visible_models
        self._selected_models = (
            [other for other in visible_models if other != model]
            if model in visible_models
            else [*visible_models, model]
        )
        self.invalidate_content()

    def _handle_runs_changed(self) -> None:
        """Discard this panel's model selection when the selected runs change."""
        if (compared := self._state.runs.compared) != self._compared_runs:
            self._selected_models, self._compared_runs = [], compared
