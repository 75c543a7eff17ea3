"""A table of the project's runs, and the settings that differ between the selected runs."""

from collections import defaultdict
from functools import partial
from statistics import fmean

from PySide6.QtCore import QItemSelectionModel
from PySide6.QtWidgets import QApplication, QInputDialog, QMenu, QSplitter, QTabWidget

from pointmend.learning.runs.checkpoints import format_selection_note
from pointmend.learning.runs.directory import UNCATEGORISED
from pointmend.learning.runs.estimates import (
    compute_true_changes,
    format_changes,
    format_estimates,
    get_selected_estimates,
)
from pointmend.learning.runs.events import CONFIDENCE
from pointmend.project.run_launch import format_command_line
from pointmend.project.runs import ModelId
from pointmend.project.text import format_count, format_duration
from pointmend_app.panels.docks.learning.checkpoint_table import CheckpointTable
from pointmend_app.panels.docks.learning.run_controls import format_progress
from pointmend_app.panels.widgets.basic import (
    STRETCH,
    PlaceholderStack,
    make_button,
    make_column,
    make_container,
    make_row,
    make_tool_button,
)
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.panels.widgets.lazy import LazyPanel
from pointmend_app.panels.widgets.table import ReadOnlyTable, TableCell
from pointmend_app.state.learning.capabilities import Capabilities
from pointmend_app.state.messages import Message
from pointmend_app.state.state import AppState

_HEADERS = ("Name", "Status", "Method", "Steps", "Time", "Estimated change in error", "Result")


class RunsPanel(LazyPanel):
    def __init__(self, state: AppState, commands: Commands) -> None:
        self._state, self._runs, self._workspace = state, state.runs, state.workspace
        super().__init__(self._runs.changed, self._runs.stepped)
        self._errors: dict[ModelId, dict[str, float]] = {}
        self._requested_key: object = None  # the last measurement request, so that a cancelled one is not resubmitted
        for signal in (state.scores.changed, state.models.changed, self._workspace.scans_changed):
            signal.connect(self._clear_errors)
        self._keys: list[str] = []
        self._is_populating = False
        self.table, self.settings = ReadOnlyTable(), ReadOnlyTable()
        self.resume_button = make_button("Resume", self._resume_runs, "play")
        self.rename_button = make_button("Rename…", self._rename_run, "pencil-outline")
        self.delete_button = make_button(
            "Delete", self._delete_runs, "delete-outline", "Edit > Undo brings it back until the project is closed."
        )
        self.compare_button = make_button(
            "Compare",
            lambda: self._state.views.compare_models(self._state.models.compared),
            "view-column-outline",
            "Select several runs with Ctrl or Shift. The panes, Progress and Metrics then show them together.",
        )
        self.source_button = make_button(
            "Use as Source",
            lambda: self._state.models.set_source(ModelId("run", self._runs.compared[0])),
            "source-branch",
        )
        self.copy_button = make_button(
            "Copy as Command",
            self._copy_command,
            "console",
            "The command line that makes this run, for a server or a script.",
        )
        self.report_button = make_button(
            "Report…",
            lambda: commands.trigger_action("export report"),
            "file-chart-outline",
            "The run as one HTML file.",
        )
        self.study_button = make_tool_button(
            "flask-outline", "Several methods and seeds, compared in one table.", text="Study"
        )
        self.study_button.setMenu(menu := QMenu(self.study_button))
        menu.addActions([commands.actions[name] for name in ("study", "stop study", "resume study", "study table")])
        state.studies.finished.connect(partial(self._handle_study_finished, commands))
        tables = QSplitter(childrenCollapsible=False)
        tables.addWidget(self.table)
        self.checkpoints = CheckpointTable(state.runs, state.models, commands)
        self.details = QTabWidget(documentMode=True)
        self.details.addTab(self.settings, "Settings")
        self.details.addTab(self.checkpoints, "Checkpoints")
        tables.addWidget(self.details)
        tables.setSizes([6500, 3500])
        layout = make_column(
            make_row(
                self.resume_button,
                self.rename_button,
                self.delete_button,
                self.compare_button,
                self.study_button,
                STRETCH,
                self.source_button,
                self.copy_button,
                self.report_button,
            ),
            tables,
            spacing=4,
        )
        layout.setStretchFactor(tables, 1)
        self.content = PlaceholderStack(
            make_container(layout),
            make_button("New Study…", lambda: commands.trigger_action("study")),
            make_button("Import Run…", lambda: commands.trigger_action("open run")),
        )
        self.setLayout(make_column(self.content, margin=4))
        self.table.selectionModel().selectionChanged.connect(self._handle_selection_changed)
        self.table.doubleClicked.connect(self._rename_run)

    def refresh_content(self) -> None:
        runs, compared = self._runs, self._runs.compared
        self._keys = list(runs.records)[::-1]
        self.content.set_placeholder(
            "" if self._keys else "Runs that you start appear here. So can runs made on the command line."
        )
        with_truth = bool(self._names_with_truth) or any(
            compute_true_changes(runs.get_log(key).checkpoints) for key in self._keys
        )
        self._is_populating = True
        self.table.set_rows(
            [*_HEADERS[:-1], *["True change"] * with_truth, _HEADERS[-1]],
            [self._make_row_cells(key, with_truth) for key in self._keys],
        )
        flags = QItemSelectionModel.SelectionFlag.Select | QItemSelectionModel.SelectionFlag.Rows
        for key in compared:
            self.table.selectionModel().select(self.table.model().index(self._keys.index(key), 0), flags)
        self._is_populating = False
        if compared:
            self._show_settings(compared)
            self.checkpoints.show_run(compared[0])
            self._measure_unlogged_errors()
            is_ready = len(compared) == 1 and self._state.scores.is_final(ModelId("run", compared[0]))
            self.resume_button.setEnabled(any(runs.get_status(key) in ("Stopped", "Paused") for key in compared))
            self.rename_button.setEnabled(len(compared) == 1)
            self.copy_button.setEnabled(len(compared) == 1)
            self.compare_button.setEnabled(len(compared) > 1)
            self.source_button.setEnabled(is_ready)
            self.report_button.setEnabled(is_ready)

    def _make_row_cells(self, key: str, with_truth: bool) -> list[TableCell]:
        record, log, status = self._runs.records[key], self._runs.get_log(key), self._runs.get_status(key)
        steps = len(log.steps)
        result = format_selection_note(log.selected_steps) or ("adapted" if record.plan.source else "trained")
        status_text = status if log.steps else format_progress(log, status)
        if log.has_diverged:
            status_text = "Diverged"
        elif log.steps and status != "Finished":
            status_text += f", {log.progress:.0%}"
        return [
            TableCell(record.label),
            TableCell(status_text),
            TableCell(record.plan.method),
            TableCell(f"{steps:,}", steps),
            TableCell(format_duration(log.seconds), log.seconds),
            TableCell(
                format_estimates(self._filter_adapted(key, get_selected_estimates(log.checkpoints))),
                help=f"On points withheld from the run's validation scans, with {CONFIDENCE:.0%} intervals.",
            ),
            *([self._make_error_cell(key)] if with_truth else []),
            TableCell(
                result if len(log.checkpoints) > 1 else "",
                help=log.finished_event.summary if log.finished_event else "",
            ),
        ]

    @property
    def _names_with_truth(self) -> list[str]:
        return [name for name, scan in self._workspace.project.scans.items() if scan.has_truth]

    def _filter_adapted[Value](self, key: str, by_category: dict[str, Value]) -> dict[str, Value]:
        """Drop the categories for which run `key` selected its source model."""
        selected_steps = self._runs.get_log(key).selected_steps
        return {name: value for name, value in by_category.items() if selected_steps.get(name)}

    def _make_error_cell(self, key: str) -> TableCell:
        """Return the true change that the run logged or, if it logged none, that on all scans with ground truth."""
        changes, scans = compute_true_changes(self._runs.get_log(key).checkpoints), "the run's validation scans"
        if not changes:
            before, after = map(self._compute_mean_errors, self._get_model_pair(key))
            changes = {name: after[name] / error - 1 for name, error in before.items() if error and name in after}
            scans = "all the scans that have truth"
        return TableCell(format_changes(self._filter_adapted(key, changes)), help=f"In CD-L2, on {scans}.")

    def _get_model_pair(self, key: str) -> tuple[ModelId, ModelId]:
        source = self._runs.records[key].plan.source
        return source if source and self._state.scores.is_final(source) else ModelId("run", key, 0), ModelId("run", key)

    def _compute_mean_errors(self, model: ModelId) -> dict[str, float]:
        if model not in self._errors:
            names, by_category = self._names_with_truth, defaultdict(list)
            scores = self._state.scores.get_scores(model, names)
            for name, values in scores.items():
                if "cd_l2" in values:
                    by_category[self._workspace.project.scans[name].category or UNCATEGORISED].append(values["cd_l2"])
            self._errors[model] = {
                name: fmean(errors) for name, errors in by_category.items() if len(scores) == len(names)
            }
        return self._errors[model]

    def _clear_errors(self) -> None:
        self._errors.clear()
        self.invalidate_content()

    def _measure_unlogged_errors(self) -> None:
        """Measure the runs that logged no true error: their ground truth was attached later, or only to test scans."""
        runs, scores, names = self._runs, self._state.scores, self._names_with_truth
        unlogged_keys = [key for key in self._keys if not compute_true_changes(runs.get_log(key).checkpoints)]
        models = list(filter(scores.is_final, (model for key in unlogged_keys for model in self._get_model_pair(key))))
        if names and models and not runs.active and not scores.is_measuring and (models, names) != self._requested_key:
            self._requested_key = models, names
            scores.request_scores(models, names=names)

    def _show_settings(self, keys: list[str]) -> None:
        """Show all settings of a single run, or the settings that differ between several."""
        records, models = [self._runs.records[key] for key in keys], self._state.models
        columns = [
            {
                "method": spec.method,
                "from": models.format_title(spec.initial_model) if spec.initial_model else spec.network,
                **({"scans": len(spec.scans)} if spec.scans else {}),
                **({"data": spec.data} if spec.data else {}),
                **(metadata.settings if metadata else spec.settings),
            }
            for key, record in zip(keys, records, strict=True)
            for spec, metadata in [(record.plan, self._runs.get_log(key).metadata)]
        ]
        values_by_name = {
            name: [str(settings.get(name, "–")) for settings in columns] for settings in columns for name in settings
        }
        rows = [
            [TableCell(name), *map(TableCell, values)]
            for name, values in values_by_name.items()
            if len(keys) == 1 or len(set(values)) > 1
        ]
        self.settings.set_rows(
            ["Setting" if len(keys) == 1 else "Differences", *(record.label for record in records)], rows
        )

    def _handle_selection_changed(self) -> None:
        keys = [self._keys[row] for row in sorted(index.row() for index in self.table.selectionModel().selectedRows())]
        if keys and not self._is_populating:
            self._runs.set_compared(keys)
            if len(keys) == 1 and self._runs.records[keys[0]].plan.source:
                self._state.models.show_adapted(ModelId("run", keys[0]))

    def _handle_study_finished(self, commands: Commands, keys: list[str]) -> None:
        runs, best_key = self._runs, self._runs.get_best_key(keys[0])
        failed_count = sum(not runs.get_log(key).is_finished for key in keys)
        text = "The study has finished."
        offer = ("Export the Table…", partial(commands.trigger_action, "export metrics"))
        if failed_count:
            text = f"{failed_count:,} of the study's {format_count(len(keys), 'run')} did not finish."
            offer = "Resume Study", partial(commands.trigger_action, "resume study")
        if failed_count < len(keys) and (finished_event := runs.get_log(best_key).finished_event):
            runs.set_compared([best_key])
            self._state.models.show_adapted(ModelId("run", best_key))
            commands.trigger_action("study table")
            text += (
                f" Its table is under Metrics. The best run is {runs.records[best_key].label}. {finished_event.summary}"
            )
        self._workspace.post_message(Message(text, "warning" if failed_count else "info", action=offer))

    def _rename_run(self) -> None:
        key = self._runs.compared[0]
        name, accepted = QInputDialog.getText(self, "Rename Run", "Name:", text=self._runs.records[key].label)
        if accepted and key in self._runs.records:
            self._runs.rename_run(key, name)

    def _resume_runs(self) -> None:
        for key in self._runs.compared:
            self._runs.resume_run(key)

    def _delete_runs(self) -> None:
        self._runs.delete_runs(*self._runs.compared)

    def _copy_command(self) -> None:
        key = self._runs.compared[0]

        def copy_to_clipboard(capabilities: Capabilities) -> None:
            spec = self._runs.records[key].plan
            command, warning = format_command_line(
                self._workspace.project, key, capabilities.methods.get(spec.method, capabilities.training)
            )
            QApplication.clipboard().setText(command)
            self._workspace.post_message(
                Message(f"Copied the command. {warning}".strip(), "warning" if warning else "info", command)
            )

        self._state.capabilities.call_when_ready(copy_to_clipboard)
