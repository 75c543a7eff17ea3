"""The bar below the panes that navigates scans and checkpoints."""

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QSlider, QWidget

from pointmend.learning.runs.directory import UNCATEGORISED
from pointmend.project.runs import ModelId
from pointmend_app.panels.widgets.basic import (
    ElidedLabel,
    format_tooltip,
    make_button,
    make_container,
    make_label,
    make_row,
    set_properties,
)
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.state.state import AppState


class ScanNavigator(QWidget):
    def __init__(self, state: AppState, commands: Commands) -> None:
        super().__init__()
        self._workspace, self._models, self._runs = state.workspace, state.models, state.runs
        self._checkpoints: list[ModelId] = []
        self.position_label = make_label(role="muted")
        self.name = ElidedLabel(role="heading")
        self.step = make_label(role="muted")
        self.slider = set_properties(
            QSlider(Qt.Orientation.Horizontal),
            pageStep=1,
            toolTip=format_tooltip("Show the adapted model at each of its checkpoints."),
        )
        self.slider.setFixedWidth(150)
        self.step.setMinimumWidth(self.fontMetrics().horizontalAdvance("By category"))
        self.best_button = make_button(
            "Best",
            self._select_best_checkpoint,
            help="Show each category's best checkpoint, or the latest while the run is going.",
        )
        self.best_button.setCheckable(True)
        self.best_button.setStyleSheet("padding: 2px 8px")
        self.checkpoint_bar = make_container(
            make_row(make_label("Checkpoint", "muted"), self.slider, self.step, self.best_button)
        )
        self.upright_button = make_button(
            "Tilted? Stand It Up",
            lambda: commands.trigger_action("up auto"),
            "alert-outline",
            "This scan seems to lie on its side. Work out which way is up, for all selected scans.",
        )
        self.upright_button.setStyleSheet("padding: 2px 8px")
        self.upright_button.hide()
        state.views.drawn.connect(lambda: self.upright_button.setVisible(state.views.is_tilted))
        self.notes = ElidedLabel(role="muted")
        state.views.drawn.connect(lambda: self._show_notes(state.views.notes))
        step_buttons = [commands.make_tool_button(name) for name in ("previous", "next")]
        self.setLayout(
            make_row(
                make_row(*step_buttons, spacing=0),
                self.position_label,
                self.name,
                self.notes,
                self.upright_button,
                self.checkpoint_bar,
                spacing=8,
            )
        )
        self.slider.valueChanged.connect(lambda position: self._models.show_adapted(self._checkpoints[position]))
        for signal in (self._workspace.current_changed, self._workspace.order_changed):
            signal.connect(self._show_scan)
        for signal in (self._models.changed, self._workspace.current_changed):
            signal.connect(self._show_checkpoints)

    def _show_scan(self) -> None:
        current, order = self._workspace.current, self._workspace.order
        self.position_label.setText(f"{order.index(current) + 1:,} of {len(order):,}" if current in order else "")
        self.name.setText(current or "")

    def _show_notes(self, notes: tuple[str, ...]) -> None:
        self.notes.setText("File: " * bool(notes) + "; ".join(notes))
        self.notes.setToolTip(format_tooltip("; ".join(notes)))
        self.notes.setVisible(bool(notes))

    def _select_best_checkpoint(self) -> None:
        self._models.show_adapted(ModelId("run", self._checkpoints[0].key))
        self.best_button.setChecked(True)

    def _get_best_step(self, key: str) -> int | None:
        """Return the selected step of the run `key` for the current scan, or None if it depends on the predicted
        category."""
        record = self._workspace.project.scans.get(self._workspace.current or "")
        selected_steps = self._runs.get_log(key).selected_steps
        return selected_steps.get((record and record.category) or UNCATEGORISED, selected_steps.get(UNCATEGORISED))

    def _show_checkpoints(self) -> None:
        adapted = self._models.adapted
        self._checkpoints = self._models.list_checkpoints(adapted) if adapted else []
        self.checkpoint_bar.setVisible(bool(self._checkpoints))
        if adapted and self._checkpoints:
            is_running = adapted.key == self._runs.active
            steps = [checkpoint.step or 0 for checkpoint in self._checkpoints]
            current_step = (
                adapted.step
                if adapted.step is not None
                else steps[-1]
                if is_running
                else self._get_best_step(adapted.key)
            )
            with QSignalBlocker(self.slider):
                self.slider.setRange(0, len(steps) - 1)
                self.slider.setValue(steps.index(current_step) if current_step in steps else 0)
            self.step.setText(
                "By category" if current_step is None else f"Step {current_step:,}" if current_step else "The source"
            )
            self.best_button.setText("Latest" if is_running else "Best")
            self.best_button.setChecked(adapted.step is None)
