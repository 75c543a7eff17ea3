"""Detection of spreadsheet rows of totals and statistics, which parse as points."""

import os
import re
from pathlib import Path

import numpy as np

from pointmend.formats.raw_data import ColumnTriple
from pointmend.formats.text.dialect import Dialect

_KEYWORDS = (
    r"(?:grand |sub-? ?)?(?:totals?|totale|totaal)|sums?|summe|gesamt|somme|suma|mean|average|avg|mittelwert|moyenne"
    r"|median|min(?:imum)?|max(?:imum)?|count|st(?:d|dd?ev|d\.? dev\.?)|合计|合計|итого"
)
_SUMMARY_PATTERN = re.compile(rf"(?:{_KEYWORDS}) ?:?|.{{1,40}} total", re.IGNORECASE)
_KEYWORD_PATTERN = re.compile(_KEYWORDS, re.IGNORECASE)
_TAIL_BYTES = 4 << 20  # spreadsheet exports are no larger


def is_summary(cell: str) -> bool:
    return _SUMMARY_PATTERN.fullmatch(cell) is not None


def find_summary_rows(path: Path, dialect: Dialect, axes: list[int], xyz: ColumnTriple) -> np.ndarray:
    """Return the (N,) mask of rows with a summary label, and of a last row that equals the sum of the others."""
    x, y, z = xyz
    mask = np.zeros(len(x), bool)
    labelled_rows = _find_labelled_rows(path, dialect, axes)
    if len(labelled_rows) <= min(1000, max(10, len(x) // 3)):  # more matches indicate points with that label
        for position in reversed(labelled_rows):
            mask[np.flatnonzero((x == position[0]) & (y == position[1]) & (z == position[2]) & ~mask)[-1:]] = True
    if len(x) > 8 and all(np.isclose(np.nansum(axis[:-1]), axis[-1], 1e-4, 0.01) for axis in xyz):
        mask[-1] |= any(not np.nanmin(axis[:-1]) <= axis[-1] <= np.nanmax(axis[:-1]) for axis in xyz)
    return mask


def _find_labelled_rows(path: Path, dialect: Dialect, axes: list[int]) -> list[list[float]]:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        tail = file.read()
    if not _KEYWORD_PATTERN.search(tail.translate(None, b"0123456789+-.,; \t\r\n").decode(errors="ignore")):
        return []
    rows = (
        dialect.split_cells(line)
        for line in tail.decode(errors="replace").splitlines()
        if _KEYWORD_PATTERN.search(line)
    )
    return [
        [float(cells[axis].replace(",", ".")) for axis in axes]
        for cells in rows
        if len(cells) > max(axes)
        and any(map(is_summary, cells[: min(axes)]))
        and all(dialect.is_number(cells[a]) for a in axes)
    ]
