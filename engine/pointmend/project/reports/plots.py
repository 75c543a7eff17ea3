"""Toolkit-independent chart descriptions, built by the GUI and rendered to reports and files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from pointmend.project.reports.colors import NEUTRAL
from pointmend.project.reports.tables import format_csv, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

IMAGE_FORMATS = {".pdf": "PDF", ".svg": "SVG", ".png": "PNG image"}
SeriesStyle = Literal["line", "dotted line", "dots", "rings", "triangles", "stars", "bars"]
FloatSequence = Sequence[float] | np.ndarray
_LEGEND_SYMBOLS = {"rings": "○", "triangles": "▲", "stars": "★", "bars": "■"}
_STYLE_OPTIONS: dict[str, dict] = {
    "line": {},
    "dotted line": {"marker": "."},
    "dots": {"linestyle": "", "marker": "o", "markersize": 4},
    "rings": {"linestyle": "", "marker": "o", "markersize": 4, "markerfacecolor": "none"},
    "triangles": {"linestyle": "", "marker": "^", "markersize": 4, "alpha": 0.6},
    "stars": {"linestyle": "", "marker": "*", "markersize": 12},
}


@dataclass(frozen=True, eq=False)
class Series:
    name: str
    x: FloatSequence  # bar lengths for the "bars" style
    y: FloatSequence
    color: str
    style: SeriesStyle = "line"
    in_legend: bool = True

    @classmethod
    def from_points(
        cls, name: str, points: np.ndarray, color: str, style: SeriesStyle, *, in_legend: bool = True
    ) -> Self:
        """Build a series from (N, 2) `points`."""
        return cls(name, points[:, 0], points[:, 1], color, style, in_legend)

    @property
    def legend_symbol(self) -> str:
        """The character that represents the series in a text legend."""
        return _LEGEND_SYMBOLS.get(self.style, "●")


@dataclass(frozen=True)
class Plot:
    title: str
    series: Sequence[Series]
    x_label: str = ""  # the axes are hidden if both labels are empty
    y_label: str = ""
    better: str = ""  # such as "lower", for "lower is better"
    log_axes: Literal["", "y", "xy"] = ""
    row_labels: Sequence[str] = ()  # labels of y = 0, 1, 2, ..., top to bottom, for bars
    diagonal: bool = False  # draw y = x

    @property
    def texts(self) -> list[str]:
        return [self.title, self.x_label, self.y_label, *self.row_labels, *(series.name for series in self.series)]


def compute_constant_limits(values: FloatSequence) -> tuple[float, float] | None:
    """Return axis limits if `values` are nearly constant (autoscaling would magnify rounding noise), else None."""
    low, high = np.min(values), np.max(values)
    margin = 0.05 * abs(high) or 1
    return (float(low - margin), float(high + margin)) if high - low <= 1e-5 * abs(high) else None


def draw_plot(plot: Plot, *, legend: bool = True) -> "Figure":
    """Return `plot` as a matplotlib figure. Call within `drawing.apply_style`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.4, max(3.2, 0.1 * len(plot.row_labels) * (len(plot.series) + 1))), layout="constrained")
    axes, handles = figure.subplots(), []
    for series in plot.series:
        if series.style == "bars":
            handles.append(axes.barh(series.y, series.x, 0.7 / len(plot.series), color=series.color))
        else:
            handles += axes.plot(series.x, series.y, color=series.color, **_STYLE_OPTIONS[series.style])
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    axes.set_title(plot.title + f"\n({plot.better} is better)" * bool(plot.better), fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.ticklabel_format(useOffset=False)
    if plot.x_label == "Step":
        axes.locator_params("x", integer=True)
    for name in plot.log_axes:
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        axis.set_major_formatter("{x:g}")  # the default labels need mathtext, which is disabled
        axis.set_minor_formatter("{x:g}" if np.ptp(np.log10(axis.get_view_interval())) < 1 else "")
    if plot.row_labels:
        axes.set_yticks(range(len(plot.row_labels)), plot.row_labels)
        axes.invert_yaxis()
    elif plot.diagonal:
        limits = [*axes.get_xlim(), *axes.get_ylim()]
        bounds = min(limits), max(limits)
        axes.plot(bounds, bounds, "--", color=NEUTRAL, linewidth=1)
        axes.set(xlim=bounds, ylim=bounds, box_aspect=1)
    elif not (plot.x_label or plot.y_label):
        axes.set_axis_off()
    elif constant_limits := compute_constant_limits(np.concatenate([series.y for series in plot.series])):
        axes.set_ylim(constant_limits)
    legend_entries = [
        (handle, series.name) for handle, series in zip(handles, plot.series, strict=True) if series.in_legend
    ]
    if legend and legend_entries:
        legend_options = {
            "loc": "outside right center",
            "ncols": 1 + len(legend_entries) // 18,
            "fontsize": 8,
            "frameon": False,
        }
        figure.legend(*zip(*legend_entries, strict=True), **legend_options)
    return figure


def save_plot(path: Path, plot: Plot) -> str:
    """Write `plot` as PDF, SVG or PNG, or its data as CSV. Return a warning about missing glyphs, or ""."""
    from pointmend.project.reports.drawing import apply_style, save_image

    if path.suffix.lower() != ".csv":
        with apply_style(plot.texts) as missing_glyphs:
            return save_image(draw_plot(plot), path, missing_glyphs)
    rows = [
        {
            "series": series.name,
            "mark": series.style,
            "x": float(x),
            "y": plot.row_labels[round(y)] if plot.row_labels else float(y),
        }
        for series in plot.series
        for x, y in zip(series.x, series.y, strict=True)
    ]
    write_text(path, format_csv(rows))
    return ""
