"""Charts of one metric: bars per category, and a per-scan scatter plot of one model against another."""

from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt, Signal

from pointmend.project.reports.colors import NEUTRAL, get_series_color
from pointmend.project.reports.comparison import MEAN_LABEL, METRICS, Comparison, ComparisonRow, format_number
from pointmend.project.reports.plots import Plot, Series, SeriesStyle, compute_constant_limits
from pointmend_app.panels.widgets.basic import format_tooltip
from pointmend_app.panels.widgets.chart import Chart


class CategoryBarChart(Chart):
    def __init__(self) -> None:
        super().__init__("By category")
        self.bars: list[pg.BarGraphItem] = []
        self.plot_item.invertY()

    def show_rows(self, comparison: Comparison, metric: str, rows: Sequence[ComparisonRow]) -> None:
        rows = [row for row in rows if row.category != MEAN_LABEL or len(rows) == 1]
        model_count = len(comparison.models)
        series = [
            Series(
                label,
                [row.cells[model_index].mean for row in rows],
                np.arange(len(rows)) + (model_index - (model_count - 1) / 2) * 0.76 / model_count,
                get_series_color(model_index),
                "bars",
            )
            for model_index, label in enumerate(comparison.get_labels(metric))
        ]
        self.plot_item.clear()
        self.bars = [
            pg.BarGraphItem(
                x0=0, y=item.y, width=item.x, height=0.7 / model_count, brush=item.color, pen=pg.mkPen(None)
            )
            for item in series
        ]
        for bars in self.bars:
            self.plot_item.addItem(bars)
        self.plot_item.getAxis("left").setTicks([[(index, row.category[:14]) for index, row in enumerate(rows)]])
        self.plot_item.setYRange(-0.6, len(rows) - 0.4, padding=0)
        better = "longer" if METRICS[metric].higher_is_better else "shorter"
        names = [row.category for row in rows]
        self.set_plot_data(
            Plot("By category", series, comparison.format_heading(metric), better=better, row_labels=names)
        )


class ScanScatterChart(Chart):
    """Filled markers are held-out scans, and hollow markers are training scans."""

    scan_clicked = Signal(str)

    def __init__(self) -> None:
        super().__init__("By scan")
        self._values: dict[str, list[float]] = {}
        self.scatter_item = pg.ScatterPlotItem(size=7, hoverable=True, hoverSize=12, tip=self._format_point_tooltip)
        self.plot_item.addItem(
            pg.InfiniteLine(angle=45, pen=pg.mkPen(NEUTRAL, style=Qt.PenStyle.DashLine)), ignoreBounds=True
        )
        self.plot_item.addItem(self.scatter_item)
        self.scatter_item.sigClicked.connect(lambda _, points, *__: self.scan_clicked.emit(points[0].data()))

    def _format_point_tooltip(self, x: float, y: float, data: str) -> str:
        return format_tooltip(f"{data}\n" + " → ".join(map(format_number, self._values[data])))

    def show_scans(self, comparison: Comparison, metric: str) -> None:
        scans, (first, *_, last) = comparison.list_scans(metric), comparison.get_labels(metric)
        values, color = comparison.get_value_matrix(scans, metric), get_series_color(len(comparison.models) - 1)
        # On a linear scale, a few outliers would compress all other points into a corner.
        use_log_scale = bool(values.min() > 0 and values.max() > 20 * values.min())
        self.plot_item.setLogMode(use_log_scale, use_log_scale)
        self._values = dict(zip(scans, values.tolist(), strict=True))
        styles: dict[str, SeriesStyle] = {"held out": "dots", "adapted on": "rings"}
        roles = np.array([comparison.get_role(scan) for scan in scans])
        series = [
            Series.from_points(role, values[roles == role][:, [0, -1]], color, style)
            for role, style in styles.items()
            if role in roles
        ]
        better = f"{'above' if METRICS[metric].higher_is_better else 'below'} the line"
        title = f"{comparison.format_heading(metric)} by scan"
        self.set_plot_data(Plot(title, series, first, last, better, "xy" if use_log_scale else "", diagonal=True))
        self.set_legend(
            [("", "→", first), ("", "↑", last), *((color, item.legend_symbol, item.name) for item in series)]
        )
        values = np.log10(values) if use_log_scale else values
        brushes = {"held out": pg.mkBrush(color), "adapted on": pg.mkBrush(None)}
        self.scatter_item.setData(
            values[:, 0],
            values[:, -1],
            data=scans,
            pen=pg.mkPen(color),
            brush=[brushes[role] for role in roles],
        )
        limits = compute_constant_limits(values) or (float(values.min()), float(values.max()))
        self.plot_item.setRange(xRange=limits, yRange=limits, padding=0.06)
        self.title_label.setToolTip(format_tooltip(f"Across: {first}\nUp: {last}\nClick a dot to open its scan."))
