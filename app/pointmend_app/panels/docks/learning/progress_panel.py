"""Live charts of one run, or of several overlaid."""

from dataclasses import replace

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QSlider

from pointmend.learning.runs.events import CONFIDENCE
from pointmend.project.reports.plots import Plot
from pointmend.project.reports.run_plots import make_checkpoint_plot, make_loss_plot, make_stat_plot
from pointmend_app.panels.docks.learning.run_controls import format_progress
from pointmend_app.panels.widgets.basic import (
    ElidedLabel,
    PlaceholderStack,
    ValueComboBox,
    make_column,
    make_container,
    make_label,
    make_row,
    set_properties,
)
from pointmend_app.panels.widgets.chart import Chart
from pointmend_app.panels.widgets.lazy import LazyPanel
from pointmend_app.state.learning.runs import RunController


class ProgressPanel(LazyPanel):
    def __init__(self, runs: RunController) -> None:
        self._runs = runs
        super().__init__(self._runs.changed, self._runs.stepped)
        self.status = ElidedLabel()
        self.smoothing = set_properties(QSlider(Qt.Orientation.Horizontal), maximum=99, value=70, toolTip="Smoothing")
        self.smoothing.setFixedWidth(90)
        self.log_scale = QCheckBox("Log scale")
        self.stat = ValueComboBox(on_change=lambda _: self.invalidate_content(), help="What else the method measures.")
        self.losses = Chart("Loss", "The weighted terms, by step. Their sum is minimised.")
        self.scores = Chart(
            "Estimated change in error, %",
            f"On points withheld from held-out scans. The bar at a star is the {CONFIDENCE:.0%} interval.",
        )
        self.errors = Chart(
            "True change in error, %", "CD-L2 against the truth. It is only shown, and never steers the run."
        )
        self.stats = Chart()
        options = make_row(
            self.status, self.stat, make_label("Smoothing", "muted"), self.smoothing, self.log_scale, spacing=8
        )
        self.content = PlaceholderStack(
            make_container(
                make_column(options, make_row(self.losses, self.scores, self.errors, self.stats, spacing=4), spacing=3)
            )
        )
        self.setLayout(make_column(self.content, margin=4))
        self.smoothing.valueChanged.connect(self.invalidate_content)
        self.log_scale.toggled.connect(self.invalidate_content)
        self._checkpoints_key: object = None

    def refresh_content(self) -> None:
        runs = self._runs
        logs = {runs.records[run_key].label: runs.get_log(run_key) for run_key in runs.compared}
        self.content.set_placeholder(
            "" if logs else "Press Adapt, and the run's losses and scores are drawn here as it goes."
        )
        if not logs:
            return
        name, first_log = next(iter(logs.items()))
        self.stat.set_items((stat, stat) for stat in dict.fromkeys(stat for log in logs.values() for stat in log.stats))
        self.stat.setVisible(self.stat.count() > 1)
        self.stats.title_label.setText(self.stat.currentText().capitalize())
        smoothing = self.smoothing.value() / 100
        for chart, plot in (
            (self.stats, make_stat_plot(logs, self.stat.currentText(), smoothing)),
            (self.losses, make_loss_plot(logs, smoothing)),
        ):
            self._draw_plot(chart, replace(plot, log_axes="y" if self.log_scale.isChecked() else ""))
        self.losses.show()
        if len(logs) == 1:
            self.status.setText(
                f"{name}: {first_log.error_message or format_progress(first_log, runs.get_status(runs.compared[0]))}"
            )
        else:
            self.status.setText(f"{len(logs)} runs: total losses, and means over categories")
        key = [(name, log.checkpoints[:]) for name, log in logs.items()]
        if key != self._checkpoints_key:
            self._checkpoints_key = key
            self._draw_plot(self.scores, make_checkpoint_plot(logs, ground_truth=False))
            self._draw_plot(self.errors, make_checkpoint_plot(logs, ground_truth=True))

    def _draw_plot(self, chart: Chart, plot: Plot) -> None:
        chart.setVisible(bool(plot.series))
        chart.draw_lines(plot)
        chart.plot_item.setXRange(0, max([5, *(series.x[-1] for series in plot.series if len(series.x))]), padding=0.04)
