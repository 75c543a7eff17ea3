"""A dialog that previews and exports a figure of the selected scans."""

from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QCheckBox, QDialog, QLabel, QLineEdit, QScrollArea, QWidget

from pointmend.errors import PointmendError
from pointmend.project.reports.comparison import METRICS
from pointmend.project.reports.figure import FigureData, FigureStyle, preview_figure, save_figure
from pointmend.project.reports.plots import IMAGE_FORMATS
from pointmend.project.results import ResultCache
from pointmend_app.panels.dialogs.file_dialogs import FileDialogs
from pointmend_app.panels.widgets.basic import (
    STRETCH,
    ValueComboBox,
    make_button,
    make_column,
    make_label,
    make_row,
    set_properties,
)
from pointmend_app.state.jobs import Job
from pointmend_app.state.learning.figures import FigureLayout, make_figure_data
from pointmend_app.state.learning.writing import write_file
from pointmend_app.state.messages import format_error
from pointmend_app.state.workspace import Workspace

_COLUMN_WIDTH = 170


class FigureDialog(QDialog):
    def __init__(
        self, parent: QWidget, workspace: Workspace, results: ResultCache, dialogs: FileDialogs, layout: FigureLayout
    ):
        super().__init__(parent)
        self.setWindowTitle("Export Figure")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._workspace, self._dialogs, self._width = workspace, dialogs, _COLUMN_WIDTH * len(layout.titles) + 60
        self._figure: FigureData | None = None
        errors = [(metric.heading, name) for name, metric in METRICS.items() if metric.needs_truth]
        self.error = ValueComboBox(
            [*errors, ("No errors", "")], self._start_preview, "The error under each completion."
        )
        self.raw = set_properties(QCheckBox("Of the raw output"), toolTip="As the papers score it.")
        self.legend, self.names = (set_properties(QCheckBox(text), checked=True) for text in ("Legend", "Scans' names"))
        for checkbox in (self.raw, self.legend, self.names):
            checkbox.toggled.connect(self._start_preview)
        self.titles = [
            set_properties(QLineEdit(title), cursorPosition=0, toolTip="This column's title.")
            for title in layout.titles
        ]
        for title in self.titles:
            title.textEdited.connect(self._start_preview)
        self.preview_label = QLabel(
            "Drawing…", textFormat=Qt.TextFormat.PlainText, alignment=Qt.AlignmentFlag.AlignCenter
        )
        self.preview_label.setStyleSheet("background: white; color: #5f6b7a")
        area = QScrollArea(widgetResizable=True)
        area.setWidget(self.preview_label)
        self.export_button = make_button("Export…", self._export_figure, role="primary", help="As PDF, SVG or PNG.")
        self.export_button.setEnabled(False)
        description = make_label("A row for each selected scan, and a column for each pane.", "muted")
        options = make_row(self.error, self.raw, self.legend, self.names, STRETCH, spacing=10)
        buttons = make_row(description, STRETCH, make_button("Cancel", self.reject), self.export_button)
        self.setLayout(make_column(options, make_row(*self.titles), area, buttons, margin=12, spacing=8))
        self.resize(max(self._width + 50, 620), min(200 * len(layout.rows) + 260, 800))
        task = partial(make_figure_data, results, layout)
        self._job = workspace.task_worker.submit_job(
            Job(task, self._set_figure, self._show_error, title="Drawing the figure")
        )
        self.finished.connect(lambda: workspace.task_worker.cancel_job(self._job))

    @property
    def _figure_style(self) -> FigureStyle:
        return FigureStyle(self.error.value, self.raw.isChecked(), self.legend.isChecked(), self.names.isChecked())

    def _set_figure(self, figure: FigureData) -> None:
        self._figure = figure
        for widget in (self.error, self.raw):
            widget.setVisible(any(cell.errors for figure_row in figure.rows for cell in figure_row.cells))
        self.export_button.setEnabled(True)
        self._start_preview()

    def _show_error(self, error: Exception) -> None:
        self.preview_label.setText(format_error(error))
        self._workspace.report_error(error)

    def _start_preview(self, *_: object) -> None:
        if self._figure:
            self._figure = replace(self._figure, titles=[title.text() for title in self.titles])
            self._workspace.task_worker.cancel_job(self._job)
            task = partial(
                preview_figure, self._figure, self._figure_style, round(self._width * self.devicePixelRatio())
            )
            self._job = self._workspace.task_worker.submit_job(Job(task, self._show_preview, self._show_error))

    def _show_preview(self, png: bytes) -> None:
        pixmap = QPixmap()
        pixmap.loadFromData(png)
        pixmap.setDevicePixelRatio(self.devicePixelRatio())
        self.preview_label.setPixmap(pixmap)

    def _export_figure(self) -> None:
        assert self._figure is not None
        try:
            if path := self._dialogs.choose_save_path("Export Figure", "figure.pdf", IMAGE_FORMATS):
                write_file(self._workspace, path, partial(save_figure, path, self._figure, self._figure_style))
                self.accept()
        except PointmendError as error:
            self._workspace.report_error(error)
