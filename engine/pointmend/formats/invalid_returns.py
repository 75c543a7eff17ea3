"""Detection of invalid returns stored as finite numbers: zeros, sentinels such as -9999, and duplicate positions."""

import re
from collections.abc import Iterator
from functools import reduce

import numpy as np

from pointmend.formats.raw_data import ColumnTriple
from pointmend.geometry.cloud import subsample_indices

_SAMPLE_SIZE = 4096
_MAX_COPLANAR_COUNT = 100_000
_MIN_REFERENCE_COUNT = 3  # remaining points that a candidate is compared with
_MAX_REASON_COUNT = 3
_MIN_POINT_COUNT = 20  # with fewer, every point is distant from the others
# Limits of the numeric types, and the no-data values of Surfer and netCDF.
_SENTINEL_MAGNITUDES = (32767, 32768, 65535, 2**31, 2**32, 1.70141e38, 3.402823e38, 9.96921e36, 1.797693e308)


def find_invalid_returns(
    xyz: ColumnTriple, valid_mask: np.ndarray, sensor: np.ndarray | None = None, is_mesh: bool = False
) -> dict[str, np.ndarray]:
    """Return (N,) masks, by reason, of the rows in `valid_mask` that both match a sentinel and are outliers.

    `is_mesh` loosens the outlier test, because mesh vertices are duplicated and sparse.
    """
    invalid_masks = _find_sentinels(xyz, valid_mask, sensor, is_mesh)
    if not is_mesh:
        invalid_masks |= _find_distant_constant(xyz, reduce(np.greater, invalid_masks.values(), valid_mask))
    return {f"{reason}, which marks a missing return": mask for reason, mask in invalid_masks.items()}


def _find_distant_constant(xyz: ColumnTriple, valid_mask: np.ndarray) -> dict[str, np.ndarray]:
    """Mask a device-specific sentinel on one axis, such as 65.535 m: a repeated value far outside the others' range."""
    axes = [axis[valid_mask].astype(float) for axis in xyz]
    extents = np.array([np.ptp(axis) if len(axis) else 0 for axis in axes])
    for column, axis in enumerate(axes if len(axes[0]) > _MIN_POINT_COUNT else []):
        lateral_extent = np.linalg.norm(np.delete(extents, column))
        for value in (axis.min(), axis.max()) if extents[column] > 10 * lateral_extent > 0 else ():
            other_values = axis[axis != value]
            if (
                len(axis) - _MIN_REFERENCE_COUNT >= len(other_values) >= _MIN_POINT_COUNT
                and 0 < 10 * np.ptp(other_values) < extents[column]
            ):
                return {_format_reason(column, value): valid_mask & (xyz[column] == value)}
    return {}


def _format_reason(column: int, value: float) -> str:
    return f"whose {'xyz'[column]} is {round(value, 6) + 0:.10g}"


def _find_sentinels(
    xyz: ColumnTriple, valid_mask: np.ndarray, sensor: np.ndarray | None, is_mesh: bool
) -> dict[str, np.ndarray]:
    candidates = {(0.0, 0.0, 0.0): False} | (
        {}
        if is_mesh or np.count_nonzero(valid_mask) < _MIN_POINT_COUNT
        else dict(_find_duplicate_positions(xyz, valid_mask))
    )
    remaining, position_masks, value_masks = valid_mask.copy(), {}, {}

    def exclude_rows(mask: np.ndarray) -> bool:
        mask &= remaining
        if not 0 < np.count_nonzero(mask) <= np.count_nonzero(remaining) - _MIN_REFERENCE_COUNT:
            return False
        remaining[mask] = False
        return True

    for position in candidates:
        if exclude_rows(mask := (xyz[0] == position[0]) & (xyz[1] == position[1]) & (xyz[2] == position[2])):
            position_masks[position] = mask
    for column, axis in enumerate(xyz):
        for reducer in (np.min, np.max):
            while _is_sentinel(value := reducer(axis[remaining])) and exclude_rows(mask := axis == value):
                value_masks[column, float(value)] = mask
    if not position_masks and not value_masks:
        return {}

    def compute_bounds() -> tuple[np.ndarray, np.ndarray, float]:
        """Return the bounding box of the `remaining` rows and the outlier distance threshold."""
        low, high = (np.array([float(reducer(axis[remaining])) for axis in xyz]) for reducer in (np.min, np.max))
        is_sparse = is_mesh or np.count_nonzero(remaining) < _MIN_POINT_COUNT
        return low, high, float(np.linalg.norm(high - low)) * (100 if is_sparse else 1)

    (low, high, threshold), invalid_masks = compute_bounds(), {}
    if is_mesh and not (high > low).all():
        return {}
    for (column, value), mask in value_masks.items():
        distance, extent = max(low[column] - value, value - high[column]), high[column] - low[column]
        if distance > (10 * threshold if abs(value) < 1 else max(extent, 0.01 * abs(value))):  # floors are often at 0
            invalid_masks[_format_reason(column, value)] = mask
        else:
            remaining |= mask
    low, high, threshold = (
        compute_bounds() if position_masks and len(invalid_masks) < len(value_masks) else (low, high, threshold)
    )
    for position, mask in position_masks.items():
        is_distant = np.linalg.norm(position - np.clip(position, low, high)) > threshold
        is_known = not any(position) or (sensor is not None and np.allclose(position, sensor, 0, 1e-5 * threshold))
        is_repeated = (
            is_known and not is_mesh and np.count_nonzero(mask) > _count_vertex_duplicates(position, xyz, remaining)
        )
        if is_distant or is_repeated or (candidates[position] and _is_isolated(position, xyz, remaining, threshold)):
            # A position with a sentinel coordinate is counted with that sentinel, and further positions together.
            reason = f"at exactly ({', '.join(f'{value + 0:.10g}' for value in position)})"
            reason = reason if len(invalid_masks) < _MAX_REASON_COUNT else "at another repeated position"
            reason = next((r for r in map(_format_reason, range(3), position) if r in invalid_masks), reason)
            invalid_masks[reason] = mask | invalid_masks.get(reason, False)
    return invalid_masks


def _count_vertex_duplicates(position: tuple[float, ...], xyz: ColumnTriple, remaining: np.ndarray) -> int:
    """Return how many duplicates are plausible at `position`: per-face sampling duplicates every vertex of a face."""
    coplanar_mask = remaining & ((xyz[0] == position[0]) | (xyz[1] == position[1]) | (xyz[2] == position[2]))
    rows = np.flatnonzero(coplanar_mask)[:_MAX_COPLANAR_COUNT]
    _, counts = np.unique(np.column_stack([axis[rows] for axis in xyz]), axis=0, return_counts=True)
    return int(counts.max(initial=1))


def _is_sentinel(value: np.number) -> bool:
    magnitude = abs(float(value))
    if magnitude < 1e-6 or any(abs(magnitude - limit) <= 2e-6 * limit for limit in _SENTINEL_MAGNITUDES):
        return True
    nines_pattern = r"9{3,}(\.9+)?" if value < 0 else r"9{4,}(\.9+)?|9{3}\.9+"
    return re.fullmatch(rf"{nines_pattern}|(1|9\.9+)e\+\d+", f"{magnitude:.7g}") is not None


def _sample_points(xyz: ColumnTriple, mask: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(mask)
    rows = rows[subsample_indices(len(rows), _SAMPLE_SIZE)]
    return np.column_stack([axis[rows] for axis in xyz]).astype(float)


def _find_duplicate_positions(xyz: ColumnTriple, valid_mask: np.ndarray) -> Iterator[tuple[tuple[float, ...], bool]]:
    """Yield (position, is_frequent): first extreme positions that are duplicated or have x = y = z, then frequent ones.

    A position is frequent if its count is at least 5 times the median count.
    """
    for axis in xyz:
        for reducer in (np.min, np.max):
            rows = np.flatnonzero(valid_mask & (axis == reducer(axis[valid_mask])))
            first, last = (tuple(float(coordinates[row]) for coordinates in xyz) for row in rows[[0, -1]])
            if first == last and (len(rows) > 1 or len(set(first)) == 1):
                yield first, False
    sample = _sample_points(xyz, valid_mask)
    keys = (sample.view(np.uint64) >> np.array([0, 11, 23], np.uint64)) @ np.array(
        [1, 0x9E3779B1, 0x85EBCA77], np.uint64
    )
    _, first_indices, counts = np.unique(keys, return_index=True, return_counts=True)
    median_count = np.median(counts)
    for index in np.argsort(-counts)[:32]:
        if counts[index] >= 5 * median_count:
            yield tuple(sample[first_indices[index]].tolist()), True


def _is_isolated(position: tuple[float, ...], xyz: ColumnTriple, remaining: np.ndarray, scale: float) -> bool:
    """Return whether `position` has no neighbours, as a sensor position does. Padding duplicates a surface point."""
    neighbours = np.unique(_sample_points(xyz, remaining), axis=0)
    return bool(np.linalg.norm(neighbours - position, axis=1).min() > scale * max(0.05, 4 / np.sqrt(len(neighbours))))
