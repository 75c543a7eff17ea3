"""PTX: one grid of points per scanner position, with its registration matrix."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from pointmend.errors import log_and_suppress
from pointmend.formats.raw_data import (
    FormatError,
    RawPointData,
    check_count,
    check_file_size,
    check_row_count,
    concatenate_scans,
    open_text,
)
from pointmend.formats.text.rows import load_rows, normalise_nans

_BATCH_SIZE = 100_000
_MAX_RANGE = 10_000  # metres


def read_ptx(path: Path) -> RawPointData:
    scans: list[RawPointData] = []
    total = 0
    with open_text(path) as file:
        lines = filter(str.strip, file)
        while header := [line.split() for line in islice(lines, 10)]:
            if [len(tokens) for tokens in header] != [1, 1, 3, 3, 3, 3, 4, 4, 4, 4]:
                raise FormatError(f"is truncated or damaged in the header of scan {len(scans) + 1}")
            columns, rows = int(header[0][0]), int(header[1][0])
            total += columns * rows
            check_count(total)
            check_file_size(path, 6 * total)
            if columns * rows:
                scans.append(_read_scan(lines, columns, rows, np.array(header[6:], float)))
    return concatenate_scans(scans)


def _read_scan(lines: Iterator[str], columns: int, rows: int, matrix: np.ndarray) -> RawPointData:
    values = np.concatenate([np.zeros((0, 7)), *_iterate_batches(normalise_nans(islice(lines, columns * rows)))])
    check_row_count(len(values), columns * rows)
    xyz = matrix[:3, :3].T @ values[:, :3].T + matrix[3, :3, None]
    xyz[0, ~values[:, :3].any(axis=1)] = np.nan  # 0 0 0 marks a cell with no return
    # Converters write arbitrary clouds as a grid, far from the nominal scanner position.
    has_sensor = min(columns, rows) > 1 and np.median(np.abs(values[::97, :3])) < _MAX_RANGE
    return RawPointData(
        list(xyz),
        colors=list(values.T[4:7]) if np.isfinite(values[:, 6]).any() else None,
        intensity=values[:, 3] if np.isfinite(values[:, 3]).any() else None,
        sensor=matrix[3, :3] if has_sensor else None,
    )


def _iterate_batches(lines: Iterator[str]) -> Iterator[np.ndarray]:
    """Yield (n, 7) batches of x, y, z, intensity and colour, with NaN for absent columns."""
    while batch := list(islice(lines, _BATCH_SIZE)):
        rows = None
        with log_and_suppress(ValueError):
            rows = load_rows(batch)
        if rows is None:
            # Some scanners omit the colour of empty cells.
            rows = load_rows("0 0 0 0 0 0 0" if _is_colorless_empty_cell(line.split()) else line for line in batch)
        if rows.shape[1] < 3:
            raise FormatError(f"is truncated or damaged at the row '{batch[0].strip()[:60]}'")
        yield np.pad(rows[:, :7], ((0, 0), (0, max(0, 7 - rows.shape[1]))), constant_values=np.nan)


def _is_colorless_empty_cell(tokens: list[str]) -> bool:
    return len(tokens) == 4 and not any(map(float, tokens[:3]))
