"""Connects each chart's export button to a file dialog."""

from collections.abc import Iterable
from functools import partial

from PySide6.QtWidgets import QWidget

from pointmend.errors import PointmendError
from pointmend.project.reports.plots import IMAGE_FORMATS, Plot, save_plot
from pointmend_app.panels.dialogs.file_dialogs import FileDialogs
from pointmend_app.panels.widgets.chart import Chart
from pointmend_app.state.learning.writing import write_file
from pointmend_app.state.workspace import Workspace


def connect_charts(panels: Iterable[QWidget], workspace: Workspace, dialogs: FileDialogs) -> None:
    def export_chart(plot: Plot) -> None:
        try:
            if path := dialogs.choose_save_path(
                "Export Chart", "chart.pdf", IMAGE_FORMATS | {".csv": "Its numbers as CSV"}
            ):
                write_file(workspace, path, partial(save_plot, path, plot))
        except PointmendError as error:
            workspace.report_error(error)

    for panel in panels:
        for chart in panel.findChildren(Chart):
            chart.export_requested.connect(export_chart)
