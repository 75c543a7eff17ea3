"""A table of one run's checkpoints. A click selects a checkpoint as the adapted model."""

from PySide6.QtCore import QModelIndex
from PySide6.QtWidgets import QWidget

from pointmend.learning.runs.estimates import compute_true_changes, format_changes, format_estimates
from pointmend.project.runs import ModelId
from pointmend_app.panels.widgets.basic import ElidedLabel, make_button, make_column, make_row
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.panels.widgets.table import ReadOnlyTable, TableCell
from pointmend_app.state.learning.models import ModelController
from pointmend_app.state.learning.runs import RunController


class CheckpointTable(QWidget):
    def __init__(self, runs: RunController, models: ModelController, commands: Commands) -> None:
        super().__init__()
        self._runs, self._models = runs, models
        self._checkpoints: list[ModelId] = []
        self.table = ReadOnlyTable()
        self.table.setSelectionMode(ReadOnlyTable.SelectionMode.SingleSelection)
        self.export_button = make_button(
            "Export…",
            lambda: commands.trigger_action("export model"),
            help="The selected one, or else the last, as a model file.",
        )
        self.setLayout(
            make_column(
                self.table, make_row(ElidedLabel("Click one to show and score it."), self.export_button), spacing=2
            )
        )
        self.table.clicked.connect(self._select_checkpoint)

    def show_run(self, key: str) -> None:
        log, self._checkpoints = self._runs.get_log(key), self._models.list_checkpoints(ModelId("run", key))
        rows = [
            [
                TableCell(f"{checkpoint.step:,}" if checkpoint.step else "Source", checkpoint.step),
                TableCell(format_estimates(checkpoint.estimates) if checkpoint.step else ""),
                TableCell(
                    format_changes(compute_true_changes(log.checkpoints, checkpoint.step)) if checkpoint.step else ""
                ),
                TableCell(
                    ", ".join(category for category, step in log.selected_steps.items() if step == checkpoint.step)
                ),
            ]
            for checkpoint in log.checkpoints
        ]
        self.table.set_rows(("Step", "Estimated change", "True change", "Chosen for"), rows)
        self.table.setColumnHidden(2, not any(checkpoint.true_errors for checkpoint in log.checkpoints))
        self.export_button.setEnabled(bool(rows))
        if (adapted := self._models.adapted) in self._checkpoints:
            self.table.selectRow(self._checkpoints.index(adapted))

    def _select_checkpoint(self, index: QModelIndex) -> None:
        self._models.show_adapted(self._checkpoints[index.row()])
