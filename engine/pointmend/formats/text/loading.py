"""Loading of a text table with the fastest parser that accepts its rows."""

from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointmend.errors import log_and_suppress
from pointmend.formats.raw_data import (
    FormatError,
    check_count,
    check_row_count,
    format_trailing_notes,
    open_text,
)
from pointmend.formats.text.dialect import is_missing
from pointmend.formats.text.layout import TextLayout
from pointmend.formats.text.rows import load_rows, load_rows_with_polars
from pointmend.formats.text.summaries import is_summary

_BATCH_SIZE = 20_000


class ColumnSelection(NamedTuple):
    columns: list[int]
    axes: list[int]
    optional: Collection[int] = ()  # non-numeric cells in these columns become NaN


def load_table(path: Path, layout: TextLayout, selection: ColumnSelection) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the (N, len(selection.columns)) float64 table, with NaN for missing values, and any notes."""
    declared_count, column_indices = 0, selection.columns
    if path.suffix.lower() == ".pts":
        declared_count = next((int(line) for line in reversed(layout.preamble) if line.strip().isdecimal()), 0)
        check_count(declared_count)
    dialect, skipped_lines = layout.dialect, len(layout.preamble)
    table = load_rows_with_polars(path, skipped_lines, column_indices, dialect.delimiter or " ", dialect.decimal_mark)
    if table is None and dialect.decimal_mark == ".":
        with log_and_suppress(ValueError):
            table = _load_with_numpy(path, layout, column_indices, skipped_lines)
    if table is None:
        extra_counts: list[int] = []
        table = np.concatenate(list(_iterate_batches(path, layout, selection, extra_counts)))
        declared_count += sum(extra_counts)
    check_row_count(len(table), declared_count)
    if not declared_count:
        return table, ()
    # The count line marks the end of the points, but more than one trailing row means that it is wrong.
    if len(table) > declared_count + 1:
        raise FormatError(
            f"has {len(table):,} points and a count line of {declared_count:,}; correct or remove that line"
        )
    return table[:declared_count], format_trailing_notes(len(table) - declared_count)


def _load_with_numpy(
    source: Path | list[str], layout: TextLayout, column_indices: list[int], skiprows: int = 0
) -> np.ndarray:
    """Parse `source` with `np.loadtxt`, which raises ValueError on non-numeric cells."""
    # Without usecols NumPy also checks that every row is as long as the first.
    all_numeric = len(layout.numeric_columns) == layout.width and not layout.ragged
    options = {"delimiter": layout.dialect.delimiter, "skiprows": skiprows, "quotechar": '"', "comments": None}
    table = load_rows(source, usecols=None if all_numeric else column_indices, **options)
    if all_numeric and table.shape[1] != layout.width:
        raise ValueError("the row length differs from layout.width")
    return table[:, column_indices] if all_numeric and len(column_indices) < layout.width else table


def _iterate_batches(
    path: Path, layout: TextLayout, selection: ColumnSelection, counts: list[int]
) -> Iterator[np.ndarray]:
    """Yield the table in batches, parsing line by line where NumPy fails. PTS count lines are appended to `counts`."""
    dialect, line_number, total = layout.dialect, len(layout.preamble), 0
    column_indices, has_count_lines = selection.columns, path.suffix.lower() == ".pts"
    preamble_lines = {line.strip() for line in layout.preamble}
    with open_text(path) as file:
        lines = islice(file, line_number, None)
        while batch := list(islice(lines, _BATCH_SIZE)):
            table = None
            with log_and_suppress(ValueError):
                table = _load_with_numpy(
                    batch if dialect.decimal_mark == "." else _convert_decimal_commas(batch, layout),
                    layout,
                    column_indices,
                )
            if table is None:
                rows = []
                for row_number, line in enumerate(batch, line_number + 1):
                    text = line.strip().lstrip("\ufeff")
                    if has_count_lines and text.isdecimal():  # the count line of the next scan
                        counts.append(int(text))
                    elif (
                        text not in preamble_lines
                        and any(cells := dialect.split_cells(line))
                        and not is_summary(cells[0])
                    ):
                        rows.append(_parse_row(cells, row_number, layout, selection))
                table = np.array(rows, float).reshape(-1, len(column_indices))
            line_number, total = line_number + len(batch), total + len(table)
            check_count(total)
            yield table


def _convert_decimal_commas(batch: list[str], layout: TextLayout) -> list[str]:
    """Swap commas and points in `batch`, so that decimal commas parse and thousands separators fail."""
    if layout.dialect.delimiter == ",":
        raise ValueError("quoted decimal commas need the slow parser")
    return "".join(batch).translate(str.maketrans(",.", ".,")).split("\n")


def _parse_row(cells: list[str], row_number: int, layout: TextLayout, selection: ColumnSelection) -> list[float]:
    dialect = layout.dialect
    all_numeric = len(layout.numeric_columns) == layout.width and not layout.ragged
    last_required = max(column for column in selection.columns if column not in selection.optional)
    if len(cells) <= last_required or (all_numeric and any(map(dialect.is_number, cells[layout.width :]))):
        raise FormatError(f"line {row_number} has {len(cells)} values, and the other rows have {layout.width}")
    values = []
    for column in selection.columns:
        if dialect.is_number(cell := cells[column] if column < len(cells) else ""):
            values.append(float(cell.replace(",", ".")))
        elif is_missing(cell) or column in selection.optional or column > max(selection.axes) + 1:
            values.append(np.nan)
        else:
            raise FormatError(
                f"line {row_number} has '{cell[:40]}' where a number like 1234{dialect.decimal_mark}5 should be, "
                "with no unit or thousands mark"
            )
    return values
