"""Parsing of numeric text rows, with a fast path for regular files."""

import re
import warnings
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from pointmend.errors import log_and_suppress
from pointmend.formats.raw_data import FormatError, check_file_size, check_row_count, open_text

_MIN_POLARS_BYTES = 2 << 20  # below this, importing polars takes longer than parsing with NumPy
_WINDOWS_NAN = re.compile(r"nan\((?:ind|snan)\)|1\.#[a-z]+0*", re.IGNORECASE)


def normalise_nans(lines: Iterable[str]) -> Iterator[str]:
    """Replace the Windows C library's `-nan(ind)` and `1.#QNAN`; the latter would parse as 1 and a comment."""
    return (_WINDOWS_NAN.sub("nan", line) if "#" in line or "(" in line else line for line in lines)


def load_rows(source: Any, **options: Any) -> np.ndarray:
    """Return (rows, columns) float64 from a path or lines. Callers check the row count, so warnings are suppressed."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        # Latin-1 decodes any byte, and encodes numbers as UTF-8 does.
        return np.loadtxt(source, ndmin=2, encoding="latin-1", **options)


def load_rows_with_polars(
    path: Path,
    skipped_lines: int,
    column_indices: list[int],
    separator: str,
    decimal_mark: str = ".",
    count: int | None = None,
) -> np.ndarray | None:
    """Return the `column_indices` of a large file with exactly one `separator` between cells; otherwise None."""
    if path.stat().st_size < _MIN_POLARS_BYTES or not find_spec("polars"):  # not in the desktop bundle
        return None
    import polars

    with open_text(path) as file:
        cells = next(islice(file, skipped_lines, None), "").rstrip("\n").split(separator)
    width = len(cells)
    if width <= max(column_indices) or (separator == " " and not all(cells[:-1])):
        return None
    schema = {str(column): polars.Float64 if column in column_indices else polars.String for column in range(width)}
    table = None
    with log_and_suppress(polars.exceptions.PolarsError):
        table = polars.read_csv(
            path.absolute(),
            has_header=False,
            schema=schema,
            separator=separator,
            decimal_comma=decimal_mark == ",",
            skip_lines=skipped_lines,
            n_rows=count,
            glob=False,
        )
    if table is None:
        return None
    # Blank lines and short rows parse as nulls. Except for trailing blank lines, they need the slower parser.
    row_count = len(table)
    while row_count and len(table) - row_count < 100 and not any(cell is not None for cell in table.row(row_count - 1)):
        row_count -= 1
    numbers = table[:row_count, column_indices]
    return None if any(numbers.null_count().row(0)) else numbers.to_numpy()


def load_counted_rows(path: Path, skipped_lines: int, count: int, width: int) -> np.ndarray:
    """Return the (count, width) numbers after a text header of `skipped_lines` lines."""
    check_file_size(path, 2 * count * width)
    with open_text(path) as file:
        first_line = next(islice(file, skipped_lines, None), "")
    if len(first_line.split()) == width:
        rows = load_rows_with_polars(path, skipped_lines, list(range(width)), " ", count=count)
        if rows is not None and len(rows) == count:
            return rows
    rows = None
    with log_and_suppress(ValueError):
        rows = load_rows(path, skiprows=skipped_lines, max_rows=count, comments=None)
    if rows is None:
        with open_text(path) as file:
            rows = load_rows(normalise_nans(file), skiprows=skipped_lines, max_rows=count)
    check_row_count(len(rows), count)
    if rows.shape[1] != width:
        raise FormatError(f"is damaged: its header names {width} values a point, and its rows have {rows.shape[1]}")
    return rows


def count_trailing_rows(path: Path, skipped_lines: int, count: int) -> int:
    """Return the number of numeric lines after the header and its `count` declared rows."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(1 << 22), b"")
        newline_count = sum(np.count_nonzero(np.frombuffer(block, np.uint8) == 10) for block in blocks)
        file.seek(-1, 2)
        if newline_count + (file.read() != b"\n") <= skipped_lines + count:
            return 0
    with open_text(path) as text:
        lines = filter(str.strip, islice(text, skipped_lines, None))
        return sum(line.lstrip()[0] in "+-.0123456789" for line in islice(lines, count, None))
