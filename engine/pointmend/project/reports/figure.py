"""A publication-style figure: one row per scan, one column per output, and a legend."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from pointmend.learning.runs.checkpoints import SOURCE_KEPT
from pointmend.project.reports.colors import apply_colormap
from pointmend.project.reports.comparison import METRICS, format_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CELL_INCHES = 1.6
_CAPTION_INCHES = 0.28  # height below each row
_TITLE_WIDTH = 21  # characters per column


@dataclass(frozen=True, eq=False)
class FigureCell:
    image: Image.Image
    errors: Mapping[bool, Mapping[str, float]]  # by whether the raw output is scored, then by metric
    source_kept: bool = False


@dataclass(frozen=True)
class FigureRow:
    name: str
    cells: Sequence[FigureCell]
    color_scale: tuple[str, float, float] | None = None  # (quantity, minimum, maximum) of the colormap


@dataclass(frozen=True)
class FigureData:
    titles: Sequence[str]
    rows: Sequence[FigureRow]
    swatches: Mapping[str, str] = field(default_factory=dict)  # colours by legend label


@dataclass(frozen=True)
class FigureStyle:
    metric: str = "cd_l2"  # printed below each cell that has it; "" for none
    raw: bool = False
    show_legend: bool = True
    show_names: bool = True


def preview_figure(data: FigureData, style: FigureStyle, pixel_width: int) -> bytes:
    """Return the figure as a PNG of width `pixel_width`."""
    from pointmend.project.reports.drawing import apply_style, render_png

    with apply_style(_collect_texts(data)):
        figure = _draw_figure(data, style)
        return render_png(figure, pixel_width / figure.get_figwidth())


def save_figure(path: Path, data: FigureData, style: FigureStyle) -> str:
    """Write the figure as PDF, SVG or PNG. Return a warning about missing glyphs, or ""."""
    from pointmend.project.reports.drawing import apply_style, save_image

    with apply_style(_collect_texts(data)) as missing_glyphs:
        return save_image(_draw_figure(data, style), path, missing_glyphs)


def _collect_texts(data: FigureData) -> list[str]:
    return [*data.titles, *data.swatches, *(row.name for row in data.rows)]


def _make_captions(row: FigureRow, style: FigureStyle) -> list[tuple[str, bool]]:
    """Return (caption, has the best error) for each cell of `row`."""
    errors = [cell.errors.get(style.raw, {}).get(style.metric) for cell in row.cells]
    distinct_errors = {float(format_number(error)) for error in errors if error is not None}
    best = (
        (max if METRICS[style.metric].higher_is_better else min)(distinct_errors)
        if style.metric and len(distinct_errors) > 1
        else np.nan
    )
    captions = []
    for cell, error in zip(row.cells, errors, strict=True):
        parts = ([] if error is None else [format_number(error)]) + [SOURCE_KEPT] * cell.source_kept
        captions.append(
            (", ".join(parts), error is not None and float(format_number(error)) == best and not cell.source_kept)
        )
    return captions


def _crop_images(row: FigureRow) -> list[Image.Image]:
    """Return the images of `row` without their common empty top and bottom margin."""
    side = row.cells[0].image.height
    boxes = [box for cell in row.cells if (box := cell.image.getbbox())] or [(0, 0, side, side)]
    # Keep a minimum height for the row label and the colour bar.
    margin = min(*(min(top, side - bottom) for _, top, _, bottom in boxes), side // 5)
    return [cell.image.crop((0, margin, side, side - margin)) for cell in row.cells]


def _wrap_title(title: str) -> list[str]:
    """Wrap `title` to `_TITLE_WIDTH`, breaking first at a comma."""
    name, comma, rest = title.partition(", ")
    parts = [name + comma.strip(), rest] if len(title) > _TITLE_WIDTH else [title]
    return [line for part in parts for line in textwrap.wrap(part, _TITLE_WIDTH)]


def _draw_figure(data: FigureData, style: FigureStyle) -> "Figure":
    """Draw the figure with manual positions: a layout engine takes seconds for 100 cells."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    titles = [_wrap_title(title) for title in data.titles]
    captions = [_make_captions(row, style) for row in data.rows]
    note = ""
    if style.metric and any(cell.errors for row in data.rows for cell in row.cells):
        metric = METRICS[style.metric]
        note = f"{metric.heading}{' of the raw output' * style.raw}; {metric.better} is better"
    has_colorbar = style.show_legend and any(row.color_scale for row in data.rows)
    swatches, per_line = data.swatches if style.show_legend else {}, max(1, round(1.3 * len(titles)))
    images = [_crop_images(row) for row in data.rows]
    heights = [_CELL_INCHES * first.height / first.width for first, *_ in images]
    left, top = 0.25 * style.show_names, 0.1 + 0.16 * max(map(len, titles))
    bottom = 0.05 + 0.2 * (bool(note) - len(swatches) // -per_line)
    width = left + _CELL_INCHES * len(titles) + 0.75 * has_colorbar
    height = top + sum(heights) + _CAPTION_INCHES * len(heights) + bottom
    figure = Figure(figsize=(width, height))

    def add_text(x: float, y: float, text: str, **options: object) -> None:
        figure.text(x / width, 1 - y / height, text, **{"ha": "center", "va": "center"} | options)

    def make_rect(x: float, y: float, rect_width: float, rect_height: float) -> tuple[float, float, float, float]:
        return x / width, 1 - (y + rect_height) / height, rect_width / width, rect_height / height

    for column, lines in enumerate(titles):
        add_text(left + _CELL_INCHES * (column + 0.5), top - 0.03, "\n".join(lines), va="bottom")
    for index, row in enumerate(data.rows):
        y, row_height = top + sum(heights[:index]) + _CAPTION_INCHES * index, heights[index]
        if style.show_names:
            max_length = round(17 * row_height)
            add_text(
                0.13,
                y + row_height / 2,
                row.name if len(row.name) <= max_length else f"…{row.name[1 - max_length :]}",
                size=7,
                rotation=90,
            )
        for column, (image, (text, best)) in enumerate(zip(images[index], captions[index], strict=True)):
            axes = figure.add_axes(make_rect(left + _CELL_INCHES * column, y, _CELL_INCHES, row_height))
            axes.imshow(image)
            axes.set_axis_off()
            add_text(
                left + _CELL_INCHES * (column + 0.5),
                y + row_height + 0.1,
                text,
                size=8,
                weight="bold" if best else "normal",
            )
        if has_colorbar and row.color_scale:
            title, low, high = row.color_scale
            bar = figure.add_axes(make_rect(width - 0.68, y + 0.1, 0.08, row_height - 0.2), xticks=[])
            bar.imshow(apply_colormap(np.linspace(1, 0, 64), 0, 1)[:, None], aspect="auto", extent=(0, 1, 0, 1))
            bar.set_yticks([0, 1], [f"{low:.3g}", f"{high:.3g}"], size=7)
            bar.yaxis.tick_right()
            add_text(width - 0.1, y + row_height / 2, title, size=7, rotation=90)
    if swatches:
        handles = [Line2D([], [], linestyle="", marker="o", color=color) for color in swatches.values()]
        anchor = (0.5, (0.02 + 0.2 * bool(note)) / height)
        spacing = {"borderaxespad": 0, "borderpad": 0.2, "handletextpad": 0, "columnspacing": 1}
        figure.legend(
            handles, list(swatches), loc="lower center", bbox_to_anchor=anchor, ncols=per_line, frameon=False, **spacing
        )
    add_text(width / 2, height - 0.12, note, size=min(8, 3.2 * width))
    return figure
