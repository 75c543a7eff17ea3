"""Inference of the roles of unnamed columns from their values."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from pointmend.formats.raw_data import AmbiguousColorsError, AmbiguousColumnsError, RawPointData
from pointmend.formats.text.columns import NORMAL, RGB, XYZ, build_raw_data
from pointmend.formats.text.dialect import Dialect

_SAMPLE_SIZE = 2000
_MIN_SURFACE_POINTS = 200
_MIN_SORTED_ROWS = 8  # fewer rows may be sorted by chance


def parse_unnamed_columns(
    columns: dict[int, np.ndarray], width: int, *, starts_with_x: bool = False, is_pts: bool = False
) -> RawPointData:
    """Return the points in `columns`, which are keyed by index among the file's `width` columns. IDs are skipped."""
    indices, values = list(columns), list(columns.values())
    if not starts_with_x:
        indices, values = (indices[1:], values[1:]) if has_id_column(values) else (indices, values)
        check_starts_with_x(values, width)
    roles, color_starts = _infer_roles(values)
    if is_pts and 4 in color_starts:  # PTS defines intensity to precede the colour
        roles[3:] = "intensity", *RGB, *(role * (role in NORMAL) for role in roles[7:])
    elif len(color_starts) > 1:
        suggestion = [dict(zip(indices, roles, strict=True)).get(index) or "skip" for index in range(width)]
        raise AmbiguousColorsError("more than three of its columns may be red, green and blue", width, suggestion)
    return build_raw_data(roles, values)


def check_starts_with_x(columns: Sequence[np.ndarray], width: int) -> None:
    if len(columns) > 3 and (ambiguity := _find_ambiguity(columns)):
        raise AmbiguousColumnsError(ambiguity, width)


def has_id_column(columns: Sequence[np.ndarray]) -> bool:
    if len(columns) < 4 or not (is_integer := _find_integer_columns(_sample_rows(columns)))[0]:
        return False
    ids = columns[0][np.isfinite(columns[0])].astype(float)
    steps = np.diff(ids)
    if (steps == 1).all() or (not is_integer[1] and (steps > 0).all()):
        return True
    return not is_integer[1] and not is_integer[3] and len(np.unique(ids)) == len(ids)


def _find_ambiguity(columns: Sequence[np.ndarray]) -> str | None:
    """Return why the first of four or more `columns` may not be x, or None if it is unambiguous."""
    sample, (roles, _) = _sample_rows(columns), _infer_roles(columns)
    if not sample.size or roles[3:6] == list(NORMAL):
        return None
    is_integer = _find_integer_columns(sample)
    first, second = (column[:_SAMPLE_SIZE].astype(float) for column in columns[:2])
    integer_count = [*is_integer, False].index(False)
    if integer_count == 1:
        return "its first column may be x, or a number given to each point"
    precedes_floats = integer_count > 1 and is_integer[integer_count : integer_count + 3] == [False] * 3
    if precedes_floats and (integer_count == 2 or "" in roles):
        return f"its first {integer_count} columns may be coordinates, or a row, a column and the like"
    if integer_count > 1 and len(columns) > 4 and "" in roles and sample[:2].min() >= 0:
        return "its first two columns may be x and y, or a row and a column"
    is_timestamp = np.abs(sample[0]).min() > max(1e8 if is_integer[3] else 1e4, 100 * np.abs(sample[1]).max())
    steps = np.diff(sample[0]) * np.sign(sample[0, -1] - sample[0, 0] or 1)
    is_monotonic = len(steps) >= _MIN_SORTED_ROWS and (steps >= 0).all() and not _is_raster(first, second)
    if integer_count and is_monotonic and steps.all():
        return "its first column may be x, or a number given to each point"
    # An integer column after three float columns is a colour or an intensity, not z.
    if is_timestamp or (
        is_monotonic and not integer_count and (is_integer[1] or not (is_integer[3] or _is_sorted_by_x(columns)))
    ):
        return "its first column may be x, or a time"
    return None


def _is_sorted_by_x(columns: Sequence[np.ndarray]) -> bool:
    """Return whether a sorted first column is x rather than a timestamp: it lies on a surface and the fourth
    does not."""
    x, y, z = np.diff(_sample_rows([column[:_SAMPLE_SIZE] for column in columns[:3]]))
    if np.count_nonzero(tied := (x == 0) & (y == 0)) >= 3 * _MIN_SORTED_ROWS and (z[tied] > 0).all():
        return bool((y[x == 0] >= 0).all())  # voxels, sorted by x, then y, then z
    sample = _sample_rows(columns)[:4]
    if len(sample[0]) < _MIN_SURFACE_POINTS or not np.ptp(sample, axis=1).all():
        return False
    return (
        _compute_shuffle_ratio(sample[[1, 2, 0]]) > 1.25
        and _compute_shuffle_ratio(sample[1:]) < 1.08
        and not _is_scan_line(columns[1:3])
    )


def _compute_shuffle_ratio(xyz: np.ndarray) -> float:
    """Return the ratio of mean k-NN distances with and without shuffling the last row of the (3, n) `xyz`.

    The ratio is 1 if that coordinate is independent of the other two.
    """
    from scipy.spatial import KDTree

    points = (xyz / xyz.std(axis=1, keepdims=True)).T
    shuffled = np.column_stack([points[:, :2], np.random.default_rng(0).permutation(points[:, 2])])
    shuffled_distance, original_distance = (KDTree(cloud).query(cloud, 4)[0].mean() for cloud in (shuffled, points))
    return float(shuffled_distance / original_distance) if original_distance else np.inf


def _is_scan_line(columns: Sequence[np.ndarray]) -> bool:
    """Return whether consecutive rows are adjacent, as in scanner order. On flat ground, z then resembles noise."""
    rows = _sample_rows([column[:_SAMPLE_SIZE] for column in columns])
    return bool((np.median(np.abs(np.diff(rows)), axis=1) < 0.1 * rows.std(axis=1)).all())


def _is_raster(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the (first, second) pairs are unique cells that fill at least a quarter of a grid."""
    grid_shape = len(np.unique(first)), len(np.unique(second))
    return (
        min(grid_shape) > 1 and len(np.unique(first + 1j * second)) == len(first) >= grid_shape[0] * grid_shape[1] / 4
    )


def _sample_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return a strided sample of the finite rows as (columns, n) float64, in file order."""
    step = max(1, len(columns[0]) // _SAMPLE_SIZE)
    sample = np.array([column[::step] for column in columns[:16]], float)
    return sample[:, np.isfinite(sample).all(axis=0)]


def _find_integer_columns(sample: np.ndarray) -> list[bool]:
    return [bool(values.size and (values == np.rint(values)).all()) for values in sample]


def _infer_roles(columns: Sequence[np.ndarray]) -> tuple[list[str], list[int]]:
    """Return the probable roles of `columns` that start with x, y and z, and each index at which a colour may start.

    Unit vectors are normals. Colours are bytes, or floats from 0 to 1.
    """
    sample, roles = _sample_rows(columns), [*XYZ, *[""] * (len(columns) - 3)]

    def find_triples(matches: Callable[[np.ndarray], bool]) -> list[int]:
        return [n for n in range(3, len(sample) - 2) if not any(roles[n : n + 3]) and matches(sample[n : n + 3])]

    for start in find_triples(_is_unit_length)[:1]:
        roles[start : start + 3] = NORMAL
    color_starts = find_triples(_is_color_range)
    if color_starts[:2] == [3, 4] and len(color_starts) == 2 and np.isin(sample[6], (1, 255)).all():
        color_starts, roles[6] = [3], "alpha"
    if color_starts:
        # The channels of a colour have similar histograms, unlike a label or an intensity beside them.
        level_counts = np.log([len(np.unique(values)) for values in sample])
        start = min(color_starts, key=lambda n: np.ptp(level_counts[n : n + 3]))
        roles[start : start + 3] = RGB
    if roles.count("") == 1 and not (len(color_starts) > 1 and roles[3]):
        roles[roles.index("")] = "intensity"
    return roles, color_starts


def suggest_columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a probable name for each column of the first `rows` of a table, or [] if x, y and z are not evident."""
    table = np.array([[_parse_number(cell) for cell in row] for row in rows]).T
    is_numeric, width = np.isfinite(table).mean(axis=1) > 0.5, len(table)
    table = np.nan_to_num(table[:, np.isfinite(table[is_numeric]).all(axis=0)])
    is_float, is_leading = (table != np.rint(table)).any(axis=1), np.zeros(width, bool)
    for index in range(width - 3 if table.size else 0):  # counters and times before the coordinates
        steps, magnitudes = np.diff(table[index]), np.abs(table[index:])
        is_sorted = len(steps) >= _MIN_SORTED_ROWS and ((steps >= 0).all() or (steps <= 0).all())
        is_leading[index] = is_sorted or magnitudes[0].min() > max(1e4, 100 * magnitudes[1:4].max())
        if is_float[index] and not is_leading[index]:
            break
    # Names that differ only in x, y and z, such as `east_x`, are stronger evidence than the values.
    patterns = [[re.sub(axis, "*", name, flags=re.IGNORECASE) for name in header] for axis in XYZ]
    named = [n for n in range(len(header) - 2) if patterns[0][n] == patterns[1][n + 1] == patterns[2][n + 2]]
    starts = [n for n in range(width - 2) if is_float[n : n + 3].all()]
    starts = named or [n for n in starts if not is_leading[n]] or starts
    if not starts and is_numeric.all() and table.size:  # integer coordinates, possibly after a row and a column
        has_pixels = width > 4 and not is_float[:2].any() and _is_pixel_index(table)
        starts = [2 if has_pixels else int(is_leading[0])]
    if not starts or not table.size or (header and len(starts) > 1 and starts[0]):
        return []
    roles, color_starts = _infer_roles(list(table[starts[0] :]))
    roles = [*XYZ] if header or len(color_starts) > 1 else roles
    return [role or "skip" for role in [*[""] * starts[0], *roles, *[""] * width][:width]]


def _parse_number(cell: str) -> float:
    return float(number) if Dialect(None, ".").is_number(number := cell.replace(",", ".")) else np.nan


def _is_pixel_index(table: np.ndarray) -> bool:
    """Return whether the first two rows of the (columns, n) `table` are image indices that precede x, y and z."""
    is_unique = len(np.unique(table[0] + 1j * table[1])) == table.shape[1]
    return bool(is_unique and table[:2].min() >= 0 and RGB[0] not in _infer_roles(list(table))[0][3:5])


def _is_unit_length(values: np.ndarray) -> bool:
    lengths = np.linalg.norm(values, axis=0)
    return bool(lengths.any() and (np.abs(lengths[lengths > 0] - 1) < 0.02).all())


def _is_color_range(values: np.ndarray) -> bool:
    is_integer = (values == np.rint(values)).all()
    return bool(values.size and values.min() >= 0 and values.max() <= (255 if is_integer else 1.01))
