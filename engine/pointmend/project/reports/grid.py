"""Table layout for one metric of a comparison, shared by the GUI, terminal, LaTeX and HTML output."""

from dataclasses import dataclass

from pointmend.learning.runs.checkpoints import SOURCE_KEPT
from pointmend.learning.runs.estimates import format_estimate, format_percent
from pointmend.learning.runs.events import CONFIDENCE, Estimate
from pointmend.project.reports.comparison import (
    MEAN_LABEL,
    METRICS,
    Comparison,
    ComparisonCell,
    ComparisonRow,
    classify_change,
    format_change,
    format_number,
)
from pointmend.project.text import format_count, format_duration

RUNS_HEADING = "Estimated change in error"
ALL_SOURCE_MARK, PARTIAL_SOURCE_MARK = "†", "‡"
_FOOTNOTES = {
    ALL_SOURCE_MARK: "Source kept: these are the source model's results.",
    PARTIAL_SOURCE_MARK: "Source kept for some of these scans or seeds.",
}


@dataclass(frozen=True)
class GridCell:
    text: str
    value: float | None = None  # None for a label
    best: bool = False
    verdict: str = ""  # "better" or "worse" than the baseline, if statistically significant
    mark: str = ""  # footnote marker
    detail: str = ""  # the change, if it has no separate column


@dataclass(frozen=True)
class TableGrid:
    caption: str
    headers: list[str]
    rows: list[list[GridCell]]
    separator_index: int | None  # of the row that has a horizontal rule above it

    @property
    def footnotes(self) -> list[str]:
        marks = {cell.mark for row in self.rows for cell in row}
        return [f"{mark} {text}" for mark, text in _FOOTNOTES.items() if mark in marks]


def build_grid(comparison: Comparison, metric: str, rows: list[ComparisonRow] | None = None) -> TableGrid:
    """Return the table for `metric`: one row per category, or per model given over two models or several seeds."""
    rows, labels = rows or comparison.rows(metric), comparison.get_labels(metric)
    caption = _make_caption(comparison, metric)
    if len(labels) > 2 or any(model.seeds for model in comparison.models):
        grid_rows = [
            [GridCell(label), *(_make_mean_cell(row.cells[index], metric, row is rows[-1]) for row in rows)]
            + [_make_change_cell(rows[-1].cells[index], metric)] * (len(labels) > 1)
            for index, label in enumerate(labels)
        ]
        headers = ["Model", *(row.category for row in rows), "Change [95%]"]
        return TableGrid(caption, headers[: len(grid_rows[0])], grid_rows, 1)
    grid_rows = [
        [GridCell(row.category), GridCell(f"{row.scan_count:,}", row.scan_count)]
        + [_make_mean_cell(cell, metric, True) for cell in row.cells]
        + [_make_change_cell(cell, metric) for cell in row.cells[1:]]
        for row in rows
    ]
    headers = ["Category", "Scans", *labels, "Change [95%]"]
    return TableGrid(
        caption, headers[: len(grid_rows[0])], grid_rows, len(rows) - 1 if rows[-1].category == MEAN_LABEL else None
    )


def build_runs_grid(comparison: Comparison) -> TableGrid:
    """Return one row per item of `comparison.runs`, with its estimates, time, steps and note."""
    runs = comparison.runs
    categories = sorted({category for run in runs for category in (*run.estimates, *run.true_changes)})
    has_notes = any(run.note for run in runs)
    rows = [
        [
            GridCell(run.label),
            *(_make_estimate_cell(run.estimates.get(name), run.true_changes.get(name)) for name in categories),
            GridCell("" if run.seconds is None else format_duration(run.seconds), run.seconds),
            GridCell("" if run.step_count is None else f"{run.step_count:,}", run.step_count),
            *[GridCell(run.note)] * has_notes,
        ]
        for run in runs
    ]
    caption = (
        f"{RUNS_HEADING} from the source model, on points withheld from each run's validation scans, with"
        f" {CONFIDENCE:.0%} intervals. Time includes preparation. Figures are means over seeds."
    )
    return TableGrid(caption, ["Run", *categories, "Time", "Steps", *["Note"] * has_notes], rows, None)


def build_grids(comparison: Comparison) -> dict[str, TableGrid]:
    """Return all tables by heading: the metrics that need ground truth, the runs, and the other metrics."""
    grids: dict[bool, dict[str, TableGrid]] = {True: {}, False: {}}
    for metric in comparison.list_metrics():
        grids[METRICS[metric].needs_truth][METRICS[metric].heading] = build_grid(comparison, metric)
    return grids[True] | ({RUNS_HEADING: build_runs_grid(comparison)} if comparison.runs else {}) | grids[False]


def _make_estimate_cell(estimate: Estimate | None, true_change: float | None) -> GridCell:
    if estimate == Estimate(0, 0, 0):
        return GridCell(SOURCE_KEPT, 0)
    suffix = "" if true_change is None else f", true {format_percent(true_change)}"
    if estimate is None:
        return GridCell(f"too few scans{suffix}", 0)
    verdict = "better" if (estimate.high or 0) < 0 else "worse" if (estimate.low or 0) > 0 else ""
    return GridCell(format_estimate(estimate) + suffix, estimate.change, verdict=verdict)


def _make_mean_cell(cell: ComparisonCell, metric: str, has_change_column: bool) -> GridCell:
    text = format_number(cell.mean) + (
        f" ± {format_number(cell.deviation, cell.mean)}" if has_change_column and cell.deviation else ""
    )
    mark = ALL_SOURCE_MARK if cell.source_fraction >= 1 else PARTIAL_SOURCE_MARK if cell.source_fraction else ""
    if has_change_column:
        return GridCell(text, cell.mean, cell.best, mark=mark)
    return GridCell(text, cell.mean, cell.best, classify_change(cell, metric), mark, format_change(cell))


def _make_change_cell(cell: ComparisonCell, metric: str) -> GridCell:
    return GridCell(format_change(cell), cell.change[0] if cell.change else 0, verdict=classify_change(cell, metric))


def _make_caption(comparison: Comparison, metric: str) -> str:
    scans, definition = comparison.list_scans(metric), METRICS[metric]
    adapted_count = sum(comparison.get_role(scan) == "adapted on" for scan in scans)
    roles = f", {adapted_count:,} of them adapted on" if adapted_count else ", none adapted on"
    roles *= len(comparison.models) > 1
    sentences = [
        f"{comparison.format_heading(metric)}, on {format_count(len(scans), 'scan')}{roles}.",
        f"{definition.better.title()} is better.",
    ]
    if seed_counts := sorted({len(model.seeds) for model in comparison.models if model.seeds}):
        sentences.append(f"Means ± standard deviations over {' or '.join(map(str, seed_counts))} seeds.")
    if len(comparison.models) > 1:
        resampled_over = "paired scans and seeds" if seed_counts else "paired scans"
        sentences.append(f"Changes are from {comparison.models[0].label}, with 95% intervals over {resampled_over}.")
    return " ".join(sentences)
