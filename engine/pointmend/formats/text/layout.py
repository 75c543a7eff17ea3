"""Detection of a text table's layout from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pointmend.errors import log_and_suppress
from pointmend.formats.raw_data import MAX_HEADER_BYTES, FormatError, open_text
from pointmend.formats.text.columns import UNIT_PATTERN, XYZ, infer_roles_from_names
from pointmend.formats.text.dialect import Dialect, find_dialect, is_missing
from pointmend.formats.units import parse_column_unit

_HEAD_LINES = 300
# Includes numbers that are rejected later: `(1.5)`, `1.5-`, `1.5 mm` and `1,234.5`.
_NUMBER_LIKE = re.compile(
    r"[+\-−(]?[.,]?\d[\d.,'’\s]*(e[+-]?\d+)?[-)]?|[+-]?(nan|inf|infinity|\d+[.,]\d+ ?[a-z]{1,2})", re.IGNORECASE
)


@dataclass(frozen=True)
class TextLayout:
    dialect: Dialect
    preamble: list[str]  # the lines before the first data row
    header: list[str]  # column names; empty if there are none
    rows: list[list[str]]  # the cells of the first rows, all of equal length
    numeric_columns: list[int]  # indices of the numeric columns
    ragged: bool = False  # rows end in variable-length lists, which `rows` omits

    @property
    def width(self) -> int:
        return len(self.rows[0])


def _read_head(path: Path) -> list[str]:
    with open_text(path) as file:
        text = file.read(MAX_HEADER_BYTES // 8)
    if "\0" in text:
        raise FormatError("is not UTF-8 text; if it is UTF-16 or 'Unicode text', save it again as UTF-8")
    lines = text.split("\n")
    complete_lines = lines if len(text) < MAX_HEADER_BYTES // 8 else lines[:-1]
    return list(islice(complete_lines, _HEAD_LINES))


def is_point_table(path: Path) -> bool:
    """Return whether a .txt or .csv file is a point table, possibly corrupt, rather than notes or a file list."""
    lines = []  # an unreadable file counts as a table, so that its error is reported
    with log_and_suppress(OSError), open_text(path) as file:
        lines = [line for line in file.read(16384).replace("\0", "").splitlines() if line.strip()]
    tokenised_lines = [re.split(r'[\s,;|"]+', line) for line in lines if not line.startswith(("#", "//"))]
    row_count = sum(sum(bool(_NUMBER_LIKE.fullmatch(token)) for token in line) >= 3 for line in tokenised_lines)
    return 2 * row_count >= len(tokenised_lines) or any(
        set(infer_roles_from_names(line)) >= set(XYZ) for line in tokenised_lines[: 1 + 20 * bool(row_count)]
    )


def find_layout(path: Path) -> TextLayout:
    lines = _read_head(path)
    dialect = find_dialect(lines)
    if dialect is None:
        example = next((line.strip() for line in reversed(lines) if re.search(r"\d", line)), None)
        hint = f" like -1234.5, with no unit or thousands mark: one line reads '{example[:60]}'" if example else ""
        raise FormatError(f"has no rows of three numbers{hint}")
    rows_by_line = {
        number: dialect.split_cells(line) for number, line in enumerate(lines) if dialect.count_numbers(line) >= 3
    }
    [(width, width_frequency)] = Counter(map(len, rows_by_line.values())).most_common(1)
    [(_, count_frequency)] = Counter(dialect.count_numbers(lines[number]) for number in rows_by_line).most_common(1)
    if ragged := len(rows_by_line) >= 5 and max(width_frequency, count_frequency) < 0.7 * len(rows_by_line):
        width = sorted(map(len, rows_by_line.values()))[len(rows_by_line) // 10]
        rows_by_line = {number: row[:width] for number, row in rows_by_line.items()}
    rows_by_line = {number: row for number, row in rows_by_line.items() if len(row) == width}
    numeric_columns = [
        column for column, cells in enumerate(zip(*rows_by_line.values(), strict=True)) if _is_numeric_column(cells)
    ]
    start = next(
        (n for n in range(max(rows_by_line)) if _is_row(lines[n], dialect, numeric_columns, width)), max(rows_by_line)
    )
    # A line after the column names is data, not a title, so a malformed row there is reported.
    after_header = (
        n for n in range(1, start) if is_row_like(lines[n], dialect) and _has_axis_names(lines[n - 1], dialect)
    )
    start = next(after_header, start)
    rows = [row for number, row in rows_by_line.items() if number >= start]
    # pandas names unnamed columns 0, 1, 2.
    is_range_header = [cell for cell in rows[0] if cell] == [str(i) for i in range(width - (not rows[0][0]))]
    has_decimals = any(dialect.decimal_mark in cell for row in rows[1:] for cell in row)
    if is_range_header and len(rows) > 1 and (width > 3 or (dialect.delimiter and has_decimals)):
        start, rows = start + 1, rows[1:]
    return TextLayout(
        dialect, lines[:start], _parse_header(lines[:start], dialect, width), rows, numeric_columns, ragged
    )


def is_row_like(line: str, dialect: Dialect) -> bool:
    """Return whether `line` has at least three decimal numbers, which is rare in a title."""
    return sum(dialect.decimal_mark in cell and dialect.is_number(cell) for cell in dialect.split_cells(line)) >= 3


def _has_axis_names(line: str, dialect: Dialect) -> bool:
    return set(infer_roles_from_names(dialect.split_cells(line.lstrip("#/%! ")))) >= set(XYZ)


def _is_numeric_column(cells: tuple[str, ...]) -> bool:
    """Return whether most `cells` resemble numbers. Malformed ones count, so that they are reported, not skipped."""
    present = [cell for cell in cells if not is_missing(cell)]
    return 2 * sum(bool(_NUMBER_LIKE.fullmatch(cell)) for cell in present) > len(present)


def _is_row(line: str, dialect: Dialect, numeric_columns: list[int], width: int) -> bool:
    """Return whether `line` is a data row, possibly malformed, rather than a title that contains numbers."""
    cells = dialect.split_cells(line)
    values = [cells[column] for column in numeric_columns if column < len(cells)]
    numbers = [cell for cell in values if _NUMBER_LIKE.fullmatch(cell)]
    has_decimals = any(dialect.decimal_mark in cell for cell in numbers)
    if len(cells) != width:
        return len(numbers) == len(values) >= (2 if has_decimals else 3)
    if any(map(is_missing, values)) and all(cell and (is_missing(cell) or cell in numbers) for cell in values):
        return True
    has_text = any(not is_missing(cell) and not re.search(r"\d|nan|inf", cell.lower()) for cell in values)
    has_date = re.search(r"[^\W\d].*\s0\d\b", line) is not None
    return len(numbers) >= 2 and (has_decimals or not (has_text or has_date))


def _compact_units(line: str) -> str:
    """Rewrite `X (US ft)` as `X(USft)`, which is one cell in every dialect."""
    return UNIT_PATTERN.sub(lambda unit: re.sub(r"[\s,;|#]", "", unit[0]), line)


def _parse_header(preamble: list[str], dialect: Dialect, width: int) -> list[str]:
    """Return the column names: the last `preamble` line that names x, y and z, else the last line if it has `width`
    names."""
    raw_lines = [line.strip(" ").lstrip("#/%! ") for line in reversed(preamble) if re.search(r"\w", line)]
    lines = [_compact_units(line) for line in raw_lines]
    for line, next_line in zip(lines, ["", *raw_lines], strict=False):
        # The header's delimiter often differs from the rows'.
        for names in (dialect.split_cells(line), re.split(r"[\s,;|]+", re.sub(r"^\w+:\s", "", line).strip())):
            if set(infer_roles_from_names(names)) >= set(XYZ):
                units = [f"({cell.strip('[]()')})" for cell in dialect.split_cells(next_line)]
                if len(units) == len(names) and sum(parse_column_unit(unit) is not None for unit in units) >= 3:
                    return [name + unit for name, unit in zip(names, units, strict=True)]
                return names
    # A title can also have `width` words, but a header directly precedes the rows and contains no numbers.
    names = dialect.split_cells(lines[0]) if lines and preamble[-1].strip() else []
    return names if len(names) == width and any(names[1:]) and not any(map(dialect.is_number, names)) else []
