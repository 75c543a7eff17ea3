""".bin files: headerless float32 rows, as in KITTI, nuScenes and detection toolkits, and COLMAP's points."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointmend.formats.raw_data import (
    MAX_COORDINATE,
    METRE_UNITS,
    AmbiguousColumnsError,
    FormatError,
    RawPointData,
    check_count,
    check_file_size,
    map_records,
)
from pointmend.formats.scans.arrays import parse_table
from pointmend.formats.text.column_inference import check_starts_with_x, has_id_column

COLMAP_POINTS_STEM = "points3d"
_COLMAP_POINT = struct.Struct("<Q3d3BdQ")  # id, position, colour, error, and the count of 8-byte track elements
_WIDTHS, _UNUSUAL_WIDTHS = range(3, 11), range(11, 65)
_MIN_SWEEP_EXTENT = 20.0  # metres; a smaller cloud is a crop of a sweep, and may have been translated
_SAMPLE_SIZE = 50_000  # float32 values
_BIN_COUNT = 8


def read_bin(path: Path, columns: Sequence[str] | None = None) -> RawPointData:
    """Read rows of x, y, z and reflectance (KITTI), plus ring (nuScenes). `columns` names every value of a row."""
    if path.stem.lower() == COLMAP_POINTS_STEM:
        return _read_colmap_points(path)
    size = path.stat().st_size
    numbers = map_records(path, np.dtype("<f4"), 0, size // 4)
    head = numbers[:_SAMPLE_SIZE]
    # Other data types decode to exponents of both extremes; a timestamp or a sentinel has only one.
    magnitudes = np.abs(head[np.isfinite(head) & (head != 0)])
    if min((magnitudes > MAX_COORDINATE).sum(), (magnitudes < 1 / MAX_COORDINATE).sum()) > 0.01 * len(head):
        raise FormatError("is no KITTI scan: its numbers are not float32")
    inferred_width = _infer_width(numbers)
    width = len(columns) if columns else inferred_width or _get_default_width(path)
    if size % (4 * width):
        cause = f"has rows of other than the {width} columns named" if columns else "is no KITTI scan"
        raise FormatError(f"is truncated, or {cause}: its size is no multiple of {4 * width} bytes")
    check_count(len(numbers) // width)
    table = numbers.reshape(-1, width)
    if columns:
        note = f"is read in rows of the {width} columns named, but its values suggest {inferred_width}"
        return replace(parse_table(table, columns), notes=(note,) * bool(width % (inferred_width or width)))
    if width not in _WIDTHS:
        raise AmbiguousColumnsError("has no header, and rows of an unusual width", width)
    if width not in (4, 5) or has_id_column(list(table[:_SAMPLE_SIZE].T)):
        return parse_table(table, None)
    x, y, z, reflectance, *_ = table.T
    if ((reflectance[:10_000] < 0) | (reflectance[:10_000] > 65535)).any():
        if not inferred_width:
            raise AmbiguousColumnsError("is no KITTI scan of x, y, z and reflectance")
        return parse_table(table, None)
    check_starts_with_x(list(table.T), width)
    x_sample = x[:: max(1, len(x) // 10_000)]
    is_sweep = np.fmax.reduce(x_sample) - np.fmin.reduce(x_sample) > _MIN_SWEEP_EXTENT
    return RawPointData((x, y, z), intensity=reflectance, sensor=np.zeros(3) if is_sweep else None, units=METRE_UNITS)


def preview_bin(path: Path, width: int | None) -> np.ndarray:
    """Return the whole rows of `path`, as (N, `width`). By default the width is inferred."""
    numbers = map_records(path, np.dtype("<f4"), 0, path.stat().st_size // 4)
    width = width or _infer_width(numbers) or _get_default_width(path)
    return numbers[: len(numbers) // width * width].reshape(-1, width)


def _get_default_width(path: Path) -> int:
    return 5 if path.name.lower().endswith(".pcd.bin") else 4


def _read_colmap_points(path: Path) -> RawPointData:
    data, offset, rows = path.read_bytes(), 8, []
    for _ in range(int.from_bytes(data[:8], "little")):
        _, *row, _, track_length = _COLMAP_POINT.unpack_from(data, offset)
        rows.append(row)
        offset += _COLMAP_POINT.size + 8 * track_length
    check_file_size(path, offset)
    table = np.array(rows).reshape(-1, 6).T
    return RawPointData(list(table[:3]), list(table[3:].astype(np.uint8)))


def _holds_two_returns(numbers: np.ndarray, width: int) -> bool:
    """Return whether rows of `width` hold returns of two alternating beams, whose x and y follow the same azimuth."""
    first, second = numbers[: len(numbers) // width * width].reshape(-1, 2, width // 2).transpose(1, 2, 0)[:, :2]
    # Normals and colours may also correlate with x and y, but are never below -1.
    return second.min() < -1.01 and all(np.corrcoef(pair)[0, 1] > 0.5 for pair in zip(first, second, strict=True))


def _infer_width(numbers: np.ndarray) -> int | None:
    """Return the row width whose column distributions differ most, by the Bayesian information criterion, or None."""
    wide_widths = [width for width in _UNUSUAL_WIDTHS if not len(numbers) % width]
    numbers = np.nan_to_num(numbers[:_SAMPLE_SIZE], posinf=0, neginf=0)
    if len(numbers) < 10 * _BIN_COUNT:
        return None
    bin_indices = np.searchsorted(np.quantile(numbers, np.arange(1, _BIN_COUNT) / _BIN_COUNT), numbers)

    def compute_bic_score(width: int) -> float:
        counts = np.bincount(
            np.arange(len(bin_indices)) % width * _BIN_COUNT + bin_indices, minlength=width * _BIN_COUNT
        )
        table = counts.reshape(width, _BIN_COUNT)
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)).ravel() / len(bin_indices)
        nonzero = counts > 0
        g_statistic = 2 * counts[nonzero] @ np.log(counts[nonzero] / expected[nonzero])
        return float(g_statistic - (width - 1) * (_BIN_COUNT - 1) * np.log(len(bin_indices)))

    scores = {width: compute_bic_score(width) for width in _WIDTHS}
    # Twice the true width scores as high, and slightly higher if the sensor's beams alternate.
    best_width = next((width for width, score in scores.items() if score > 0.8 * max(scores.values()) > 0), None)
    # A grid's period can mask or mimic the width, but consecutive rows are similar only at the true width.
    ranks = np.searchsorted(np.sort(numbers), numbers)
    rank_deltas = {width: np.abs(ranks[width:] - ranks[:-width]).mean() for width in (*_WIDTHS, *wide_widths)}
    smoothest_width = min((w for w in _WIDTHS if not best_width or w % best_width), key=rank_deltas.__getitem__)
    baseline = rank_deltas[best_width] if best_width else np.median([rank_deltas[width] for width in _WIDTHS])
    if rank_deltas[smoothest_width] < (0.97 - 3 / np.sqrt(len(numbers))) * baseline:
        best_width, baseline = smoothest_width, rank_deltas[smoothest_width]
    if best_width in (6, 8, 10) and _holds_two_returns(numbers, best_width):
        best_width //= 2
    # Long periods in rows of up to 5 values come from a sensor's beams or a grid.
    periods = [w for w in wide_widths if best_width and best_width <= 5 and w > 16 and not w % best_width]
    wide_scores = {w: compute_bic_score(w) for w in wide_widths if w not in periods and rank_deltas[w] < baseline}
    min_score = max(0, 1.5 * max(scores.values()), 0.8 * max(wide_scores.values(), default=0))
    return next((width for width, score in wide_scores.items() if score > min_score), best_width)
