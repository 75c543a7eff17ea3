"""A pyqtgraph chart that uses the window's palette."""

import html
from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtWidgets import QFrame, QLabel, QSizePolicy

from pointmend.project.reports.plots import Plot, compute_constant_limits
from pointmend_app.panels.widgets.basic import (
    ElidedLabel,
    format_tooltip,
    make_column,
    make_label,
    make_row,
    make_tool_button,
)

_MAX_POINT_COUNT = 300
_DIRECTION_HINTS = {"lower": "↓ better", "higher": "↑ better"}


class _DecimalAxis(pg.AxisItem):
    """An axis with round tick values in decimal notation, on linear and log scales."""

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        if self.logMode:
            return self.logTickStrings(values, scale, spacing)
        return [f"{round(value / spacing) * spacing + 0.0:.7g}" for value in values]

    def logTickValues(self, minVal: float, maxVal: float, size: float, stdTicks: object) -> list:
        low, high = np.clip([minVal, maxVal], -30, 30)
        if high - low < 0.7:
            spacing = self.tickSpacing(10**low, 10**high, size)[0][0]
            values = spacing * np.arange(np.ceil(10**low / spacing), np.floor(10**high / spacing) + 1)
        else:
            mantissas = (1, 3) if high - low < 3 else (1,)
            values = np.outer(10.0 ** np.arange(np.floor(low), np.ceil(high) + 1), mantissas).ravel()
        return [(None, [exponent for exponent in np.log10(values[values > 0]).tolist() if low <= exponent <= high])]

    def logTickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        return [f"{10**value:.4g}" for value in values]


class Chart(QFrame):
    """A title, a plot and a legend. The legend is outside the plot, so that it covers no data."""

    export_requested = Signal(object)  # the chart's `Plot`

    def __init__(self, title: str = "", help: str = "", better: str = "") -> None:
        """`better` is "lower", "higher", or "" if neither direction is an improvement."""
        super().__init__()
        self.plot_data: Plot | None = None  # the displayed data, for export
        self._better_direction = better
        self.direction_label = make_label(role="muted")
        self.export_button = make_tool_button(
            "tray-arrow-down", "Export this chart", lambda: self.export_requested.emit(self.plot_data)
        )
        self.export_button.setStyleSheet("padding: 0")
        self.export_button.setEnabled(False)
        self.star_markers = pg.PlotDataItem(pen=None, symbol="star", symbolSize=15, symbolPen=None)
        self.star_markers.setZValue(1)
        self.setProperty("role", "card")
        self.title_label = ElidedLabel(title, "heading")
        self.title_label.setToolTip(format_tooltip(help))
        self.legend_label = QLabel(wordWrap=True, textFormat=Qt.TextFormat.RichText)
        self.plot_widget = pg.PlotWidget(
            background=None, enableMenu=False, axisItems={side: _DecimalAxis(side) for side in ("left", "bottom")}
        )
        self.plot_item = self.plot_widget.getPlotItem()
        self.plot_item.setMouseEnabled(False, False)
        self.plot_item.hideButtons()
        self.curves: dict[str, pg.PlotDataItem] = {}
        small_font = self.font()
        small_font.setPointSizeF(small_font.pointSizeF() * 0.88)
        self.legend_label.setFont(small_font)
        self.direction_label.setFont(small_font)
        self.legend_label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        for side in ("left", "bottom"):
            self.plot_item.getAxis(side).setStyle(tickFont=small_font, maxTickLevel=1, tickLength=-3)
            self.plot_item.getAxis(side).enableAutoSIPrefix(False)
        self.plot_widget.setMinimumSize(110, 60)
        layout = make_column(
            make_row(self.title_label, self.direction_label, self.export_button, spacing=4),
            self.plot_widget,
            self.legend_label,
            margin=5,
            spacing=1,
        )
        layout.setStretchFactor(self.plot_widget, 1)
        self.setLayout(layout)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self._apply_palette()

    def set_legend(self, entries: Sequence[tuple[str, str, str]]) -> None:
        """Set the legend from (colour, symbol, name) `entries`."""
        symbols = [f'<span style="color: {color}">{symbol}</span>&nbsp;' for color, symbol, _ in entries]
        names = [html.escape(name).replace(" ", "&nbsp;") for *_, name in entries]
        self.legend_label.setText("&nbsp; ".join(symbol + name for symbol, name in zip(symbols, names, strict=True)))

    def set_plot_data(self, plot: Plot) -> None:
        """Set the legend, direction hint and export data from `plot`, without drawing it."""
        self.plot_data = plot
        self.export_button.setEnabled(bool(plot.series))
        self.direction_label.setText(_DIRECTION_HINTS.get(plot.better) or (plot.better and f"{plot.better} is better"))
        self.direction_label.setToolTip(format_tooltip(plot.better and f"{plot.better.capitalize()} is better."))
        self.set_legend(
            [(series.color, series.legend_symbol, series.name) for series in plot.series if series.in_legend]
        )

    def draw_lines(self, plot: Plot) -> None:
        """Draw the lines and star markers of `plot`. Plot items are reused, because creating them is slow."""
        lines = {series.name: series for series in plot.series if series.style != "stars"}
        self.plot_item.setLogMode(y=bool(plot.log_axes))
        for name in self.curves.keys() - lines.keys():
            self.plot_item.removeItem(self.curves.pop(name))
        for name, line in lines.items():
            if name not in self.curves:
                self.curves[name] = self.plot_item.plot(antialias=True)
                self.curves[name].curve.setSegmentedLineMode("on")
            indices = np.unique(np.linspace(0, len(line.x) - 1, _MAX_POINT_COUNT).round().astype(int))
            symbol_options = {"symbolSize": 5, "symbolBrush": line.color, "symbolPen": None}
            x, y = (np.asarray(values, float)[indices] for values in (line.x, line.y))
            symbol = "o" if line.style == "dotted line" else None
            self.curves[name].setData(x, y, pen=pg.mkPen(line.color, width=1.5), symbol=symbol, **symbol_options)
        star_series = [series for series in plot.series if series.style == "stars" and len(series.x)]
        if star_series and self.star_markers not in self.plot_item.items:
            self.plot_item.addItem(self.star_markers)
        brushes = [series.color for series in star_series] or None
        self.star_markers.setData(
            [series.x[0] for series in star_series], [series.y[0] for series in star_series], symbolBrush=brushes
        )
        y_range = compute_constant_limits(np.concatenate([series.y for series in lines.values()])) if lines else None
        if y_range and not (plot.log_axes and y_range[0] <= 0):
            self.plot_item.setYRange(*(np.log10(y_range) if plot.log_axes else y_range))
        else:
            self.plot_item.enableAutoRange(y=True)
        self.set_plot_data(plot)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange and hasattr(self, "curves"):
            self._apply_palette()
        super().changeEvent(event)

    def _apply_palette(self) -> None:
        palette = self.palette()
        self.plot_widget.setBackground(palette.base().color())
        for side in ("left", "bottom"):
            self.plot_item.getAxis(side).setPen(palette.mid().color())
            self.plot_item.getAxis(side).setTextPen(palette.placeholderText().color())
