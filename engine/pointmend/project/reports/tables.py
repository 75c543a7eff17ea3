"""Serialisation of a comparison to CSV, JSON, LaTeX, HTML or plain text."""

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from importlib.resources import files
from pathlib import Path

from pointmend.atomic import write_atomically
from pointmend.errors import PointmendError
from pointmend.learning.runs.checkpoints import format_source_note
from pointmend.project.reports.comparison import METRICS, NO_TRUTH, Comparison, ModelScores
from pointmend.project.reports.grid import (
    ALL_SOURCE_MARK,
    PARTIAL_SOURCE_MARK,
    RUNS_HEADING,
    GridCell,
    TableGrid,
    build_grids,
)

TABLE_FORMATS = {".csv": "CSV", ".tex": "LaTeX tables", ".html": "Web page", ".json": "JSON"}
_MAX_TABLE_WIDTH = 80  # characters; a wider LaTeX table is scaled to the line width
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " ", "\r": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"±": r"$\pm$", "×": r"$\times$", "²": "$^2$", "³": "$^3$", "⁴": "$^4$"}
    | {ALL_SOURCE_MARK: r"$^\dagger$", PARTIAL_SOURCE_MARK: r"$^\ddagger$"}
)


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula (CSV injection)."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def _get_change_fields(change: Sequence[float] | None) -> dict[str, float | None]:
    values = [value if math.isfinite(value) else None for value in change or (math.nan,) * 3]
    return dict(zip(("change_percent", "change_low", "change_high"), values, strict=True))


def _make_summary_rows(comparison: Comparison) -> list[dict]:
    runs = {run.label: run for run in comparison.runs}

    def get_cost_fields(label: str) -> dict[str, float | None]:
        run = runs.get(label)
        return {"seconds": run.seconds if run else None, "steps": run.step_count if run else None}

    rows = [
        {"category": row.category, "scans": row.scan_count, "model": model.label, "metric": METRICS[metric].heading}
        | {"value": cell.mean, **_get_change_fields(cell.change), "best": cell.best}
        | {"note": _format_note(model, cell.source_fraction)}
        | {"seeds": len(model.seeds) or None, "seed_deviation": cell.deviation, "scored": comparison.output}
        | get_cost_fields(model.label)
        for metric in comparison.list_metrics()
        for row in comparison.rows(metric)
        for model, cell in zip(comparison.models, row.cells, strict=True)
    ]
    for run in comparison.runs:
        changes = {
            category: [math.nan if value is None else 100 * value for value in astuple(estimate)]
            for category, estimate in run.estimates.items()
        }
        rows += [
            dict.fromkeys(rows[0])
            | {"category": category, "model": run.label, "metric": RUNS_HEADING, "note": run.note}
            | _get_change_fields(change)
            | get_cost_fields(run.label)
            for category, change in (changes or {"": []}).items()
        ]
    return rows


def _format_note(model: ModelScores, source_fraction: float) -> str:
    return ", ".join(filter(None, [format_source_note(source_fraction), model.note]))


def _make_scan_rows(comparison: Comparison) -> list[dict]:
    metrics = comparison.list_metrics()
    return [
        {
            "scan": scan,
            "category": comparison.get_category(scan),
            "role": comparison.get_role(scan),
            "model": model.label,
        }
        | {METRICS[metric].heading: model.values[scan].get(metric) for metric in metrics}
        | {"note": _format_note(model, model.compute_source_fraction([scan])), "scored": comparison.output}
        for scan in sorted({scan for metric in metrics for scan in comparison.list_scans(metric)})
        for model in comparison.models
    ]


def format_csv(rows: Sequence[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(
        [_escape_formula(value) if isinstance(value, str) else value for value in row.values()] for row in rows
    )
    return text.getvalue()


def format_json(comparison: Comparison) -> str:
    content = {
        "format": 1,
        "subset": comparison.subset,
        "categories": _make_summary_rows(comparison),
        "scans": _make_scan_rows(comparison),
    }
    return json.dumps(content, indent=1, ensure_ascii=False)


def _format_latex_cell(cell: GridCell) -> str:
    text = cell.text.translate(_LATEX_ESCAPES)
    text = text if cell.value is None else text.replace("-", "$-$")
    return (rf"\textbf{{{text}}}" if cell.best else text) + cell.mark.translate(_LATEX_ESCAPES)


def _format_latex_table(grid: TableGrid) -> str:
    columns = zip(grid.headers, *([cell.text for cell in row] for row in grid.rows), strict=True)
    is_wide = sum(max(map(len, column)) + 2 for column in columns) > _MAX_TABLE_WIDTH
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{' '.join([grid.caption, *grid.footnotes]).translate(_LATEX_ESCAPES)}}}",
        *[r"\resizebox{\linewidth}{!}{"] * is_wide,
        rf"\begin{{tabular}}{{l{'r' * (len(grid.headers) - 1)}}}",
        r"\toprule",
        " & ".join(header.translate(_LATEX_ESCAPES) for header in grid.headers) + r" \\",
    ]
    for index, row in enumerate(grid.rows):
        lines += [r"\midrule"] * (index in (0, grid.separator_index)) + [
            " & ".join(map(_format_latex_cell, row)) + r" \\"
        ]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", *["}"] * is_wide, r"\end{table}"])


def format_latex(comparison: Comparison) -> str:
    """Return a booktabs table per metric, with the best values in bold."""
    tables = map(_format_latex_table, build_grids(comparison).values())
    return "% Needs \\usepackage{booktabs,graphicx}\n" + "\n\n".join(tables) + "\n"


def format_html(
    comparison: Comparison, title: str = "Comparison", template: str = "page.html", **context: object
) -> str:
    """Return an HTML page with a table per metric. `template` may extend page.html, and receives `context`."""
    from jinja2 import Environment, FunctionLoader, StrictUndefined

    metrics = comparison.list_metrics()
    grids = build_grids(comparison)
    loader = FunctionLoader(lambda name: files(__package__).joinpath(name).read_text("utf-8"))
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    no_truth = NO_TRUTH * ("cd_l2" not in metrics)
    return environment.get_template(template).render(title=title, grids=grids, no_truth=no_truth, **context)


def format_text(comparison: Comparison) -> str:
    """Return the first table and the runs' table for a terminal, with an asterisk on the best values."""
    grids = build_grids(comparison)
    headings = [heading for index, heading in enumerate(grids) if not index or heading == RUNS_HEADING]
    return "\n\n".join(_format_text_table(grids[heading]) for heading in headings)


def _format_text_table(grid: TableGrid) -> str:
    lines = [grid.headers, *(["*" * cell.best + cell.text + cell.mark for cell in row] for row in grid.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ("  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip() for name, *rest in lines)
    has_best = any(cell.best for row in grid.rows for cell in row)
    return "\n".join([*table, "", grid.caption + " * marks the best." * has_best, *grid.footnotes])


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        # Excel needs the byte-order mark to read UTF-8.
        temporary_path.write_bytes(
            text.encode("utf-8-sig" if path.suffix.lower() == ".csv" else "utf-8", "backslashreplace")
        )


def write_table(path: Path, comparison: Comparison, *, per_scan: bool = False) -> None:
    """Write `comparison` in the format of the suffix of `path`. `per_scan` affects only CSV; JSON has both."""
    if not comparison.list_metrics():
        raise PointmendError("There are no measurements to export yet.")
    make_rows = _make_scan_rows if per_scan else _make_summary_rows
    writers = {
        ".csv": lambda comparison: format_csv(make_rows(comparison)),
        ".json": format_json,
        ".tex": format_latex,
        ".html": format_html,
    }
    if (suffix := path.suffix.lower()) not in writers:
        raise PointmendError(f"{path}: metrics are written as {', '.join(writers)}")
    write_text(path, writers[suffix](comparison))
