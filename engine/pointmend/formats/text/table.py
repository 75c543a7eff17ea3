"""Reading and writing of text point files (XYZ, TXT, CSV, ASC, PTS) with any delimiter, header and column order."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointmend.formats.raw_data import AmbiguousColumnsError, FormatError, RawPointData
from pointmend.formats.text.column_inference import has_id_column, parse_unnamed_columns
from pointmend.formats.text.columns import (
    XYZ,
    build_raw_data,
    downcast_to_integer,
    infer_roles_from_names,
    normalise_column_name,
)
from pointmend.formats.text.dialect import is_missing
from pointmend.formats.text.layout import TextLayout, find_layout, is_row_like
from pointmend.formats.text.loading import ColumnSelection, load_table
from pointmend.formats.text.summaries import find_summary_rows
from pointmend.formats.units import DEGREES_MESSAGE

_GEOGRAPHIC_NAMES = {"lat", "latitude", "lon", "long", "lng", "longitude"}


def read_text(path: Path, columns: Sequence[str] | None = None) -> RawPointData:
    """Read a text table. `columns` overrides the header with names in column order; unknown names are skipped."""
    layout = find_layout(path)
    roles = _infer_header_roles(layout) if columns is None else infer_roles_from_names(columns)
    raw, axes = (
        _read_unnamed_columns(path, layout) if roles is None else _read_named_columns(path, layout, roles, columns)
    )
    if columns is None:
        _check_thousands_separators(layout, axes)
    title_lines = [number for number, line in enumerate(layout.preamble, 1) if is_row_like(line, layout.dialect)]
    notes = [f"line {number} has numbers, but is taken for a title" for number in title_lines[-1:]]
    raw = replace(raw, notes=(*notes, *raw.notes))
    summaries = find_summary_rows(path, layout.dialect, axes, raw.xyz)
    return replace(raw, invalid_masks={"of totals or statistics": summaries}) if summaries.any() else raw


def _check_thousands_separators(layout: TextLayout, axes: list[int]) -> None:
    """Reject integers with thousands separators. They parse as decimals, so values below 1,000 appear as outliers."""
    cells = [row[axis].lstrip("+-") for row in layout.rows for axis in axes if not is_missing(row[axis])]
    with_separator = [cell for cell in cells if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell)]
    without_separator = [int(cell) for cell in cells if re.fullmatch(r"\d{1,3}", cell)]
    if with_separator and without_separator and len(with_separator) + len(without_separator) == len(cells):
        upper_bound = 1 + max(int(cell[:-4]) for cell in with_separator)
        if max(without_separator) > 2 * upper_bound:
            advice = "remove its thousands marks, or give --columns if those are decimals"
            raise FormatError(f"has '{with_separator[0]}' beside '{max(without_separator)}'; {advice}")


def _read_named_columns(
    path: Path, layout: TextLayout, roles: list[str], column_names: Sequence[str] | None
) -> tuple[RawPointData, list[int]]:
    """Return the point data and the column indices of x, y and z."""
    names = list(column_names or layout.header)
    if len(roles) > layout.width or not set(roles) >= set(XYZ):
        raise AmbiguousColumnsError(f"the columns '{','.join(names)}' do not give x, y and z", layout.width)
    column_indices = [
        column for column, role in enumerate(roles) if role in XYZ or (role and column in layout.numeric_columns)
    ]
    is_header_aligned = (
        column_names is None and not layout.ragged and infer_roles_from_names(names)[: len(roles)] == roles
    )
    fields = [
        c
        for c in layout.numeric_columns
        if is_header_aligned and c < len(roles) and names[c] and c not in column_indices
    ]
    column_indices, axes = sorted(column_indices + fields), [roles.index(axis) for axis in XYZ]
    table, notes = load_table(path, layout, ColumnSelection(column_indices, axes, fields))
    # Multi-word names can outnumber the columns; then only the coordinates' names are known.
    by_role = dict(zip(infer_roles_from_names(names), names, strict=True))
    selected_names = [by_role[roles[column]] if roles[column] else names[column] for column in column_indices]
    raw = build_raw_data([roles[column] for column in column_indices], list(table.T), selected_names)
    typed = {name: downcast_to_integer(values, "i4") for name, values in raw.fields.items()}
    rounded = [name for name, values in typed.items() if (np.abs(values) > 2**53).any()]
    notes += (f"has more digits than float64 holds in {', '.join(rounded)}, which is rounded",) * bool(rounded)
    return replace(raw, fields=typed, notes=notes), axes


def _read_unnamed_columns(path: Path, layout: TextLayout) -> tuple[RawPointData, list[int]]:
    if layout.ragged:
        raise AmbiguousColumnsError("its rows differ in length")
    first_axis = _find_first_axis(layout)
    numeric = layout.numeric_columns[first_axis:]
    table, notes = load_table(path, layout, ColumnSelection(numeric, numeric[:3]))
    starts_with_x = numeric[3:4] != [numeric[0] + 3] or infer_roles_from_names(layout.header)[:3] == list(XYZ)
    has_id = not starts_with_x and has_id_column(list(table.T))
    if layout.header and not (starts_with_x or has_id):
        raise AmbiguousColumnsError("its first column may be x, or a number given to each point", layout.width)
    columns, is_pts = dict(zip(numeric, table.T, strict=True)), path.suffix.lower() == ".pts"
    raw = parse_unnamed_columns(columns, layout.width, starts_with_x=starts_with_x, is_pts=is_pts)
    return replace(raw, notes=notes), numeric[has_id : has_id + 3]


def _infer_header_roles(layout: TextLayout) -> list[str] | None:
    """Return the column roles from `layout.header`, or None if they must be inferred from the values."""
    names = layout.header
    roles, normalised = infer_roles_from_names(names), [normalise_column_name(name) for name in names]
    if not set(roles) >= set(XYZ):
        if _GEOGRAPHIC_NAMES.intersection(normalised):
            raise FormatError(DEGREES_MESSAGE)
        if names and (len(layout.numeric_columns) > 4 or {"x", "y"} & set(roles)):
            raise AmbiguousColumnsError(f"its header '{' '.join(names)[:80]}' does not name x, y and z", layout.width)
        return None
    if any(normalised.count(normalised[roles.index(axis)]) > 1 for axis in XYZ):
        raise AmbiguousColumnsError("its header names a coordinate twice", layout.width)
    # COLMAP format: comma-separated names for the first columns, followed by a variable-length list.
    has_comma_names = all(name.endswith(",") for name in names[: layout.width])
    if has_comma_names or (layout.ragged and (layout.dialect.delimiter or names[0].endswith(","))):
        return roles[: layout.width]
    value_count = 1 + max(column for row in layout.rows for column, cell in enumerate(row) if cell)
    name_count = 1 + max(column for column, name in enumerate(names) if name)
    if value_count <= len(names) and name_count <= layout.width:
        return roles[: layout.width]
    # With whitespace delimiters, a multi-word name misaligns the others, but not leading or trailing coordinates.
    if layout.dialect.delimiter is None and name_count > layout.width:
        if roles[:3] == list(XYZ):
            return None
        if set(roles[-3:]) == set(XYZ):
            return [""] * (layout.width - 3) + roles[-3:]
    raise AmbiguousColumnsError(
        f"its header has {name_count} names and its rows have {value_count} values", layout.width
    )


def _find_first_axis(layout: TextLayout) -> int:
    """Return the index in `layout.numeric_columns` of the first three adjacent columns."""
    numeric, cells = layout.numeric_columns, np.array(layout.rows)
    all_integers = layout.dialect.delimiter == "," and all(re.fullmatch(r"[+-]?\d*", cell) for cell in cells.flat)
    if all_integers and layout.width >= 6 and not np.char.startswith(cells[:, 1:6:2], "-").any():
        raise AmbiguousColumnsError(
            f"commas in '{','.join(layout.rows[0])}' may be separators or decimal marks", layout.width
        )
    first_axis = next((i for i in range(len(numeric) - 2) if numeric[i + 2] == numeric[i] + 2), None)
    if first_axis is None:
        raise AmbiguousColumnsError("it has no three columns of numbers side by side", layout.width)
    return first_axis


def write_text(path: Path, columns: dict[str, np.ndarray], comment: str = "") -> None:
    """Write a header comment, then one point per line, with nine significant digits of the cloud's extent."""
    extent = max(float(np.ptp(columns[axis])) for axis in XYZ) or 1.0
    decimals = max(4, 9 - int(np.log10(extent)))
    format_by_dtype = {"f": "%.7g", "d": "%.16g"}
    formats = [f"%.{decimals}f" if n in XYZ else format_by_dtype.get(v.dtype.char, "%d") for n, v in columns.items()]
    header = " ".join(columns) + (f" # {comment}" if comment else "")
    np.savetxt(path, np.column_stack(list(columns.values())), formats, header=header)
