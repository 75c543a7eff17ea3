"""Conversion of `RawPointData` to a `Cloud`: valid rows only, in local float32 coordinates that preserve precision."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pointmend.formats.invalid_returns import find_invalid_returns
from pointmend.formats.raw_data import MAX_COORDINATE, ColumnTriple, FormatError, RawPointData, check_count
from pointmend.formats.text.columns import convert_colors
from pointmend.formats.units import check_aspect_ratio, check_precision
from pointmend.geometry.cloud import Cloud, Source, subsample_indices

_BLOCK_SIZE = 16_384  # points per block, sized to fit the CPU cache
_SAMPLE_SIZE = 4096


def build_cloud(raw: RawPointData, path: Path | None = None, *, keep_all_rows: bool = False) -> Cloud:
    """Return a cloud of the valid rows of `raw`, or of every finite row if `keep_all_rows` is set."""
    count = len(raw.xyz[0])
    check_count(count)
    if not count:
        raise FormatError("has no points")
    raw = _validate_faces(raw)
    sample = _gather_finite_rows(raw.xyz, subsample_indices(count, _SAMPLE_SIZE))
    origin = _choose_origin(sample)
    points, max_magnitude = _to_local(raw.xyz, origin)
    finite, dropped_counts, rows = None, dict[str, int](), None
    if raw.invalid_masks or not _has_only_valid_rows(raw, sample, origin, points, max_magnitude):
        finite = np.isfinite(raw.xyz[0]) & np.isfinite(raw.xyz[1]) & np.isfinite(raw.xyz[2])
        keep_mask, dropped_counts = _compute_keep_mask(raw, finite, keep_all_rows)
        if dropped_counts:
            rows = np.flatnonzero(keep_mask)
            sample = _gather_finite_rows(raw.xyz, rows[subsample_indices(len(rows), _SAMPLE_SIZE)])
            points, max_magnitude = _to_local([axis[keep_mask] for axis in raw.xyz], origin := _choose_origin(sample))
    if not max(max_magnitude, np.abs(origin).max()) <= MAX_COORDINATE:
        raise FormatError(f"is damaged: it has coordinates beyond {MAX_COORDINATE:g}")

    def copy_rows(values: np.ndarray) -> np.ndarray:
        """Copy the retained rows, because `values` may be a view of a memory-mapped file."""
        return np.array(values) if rows is None else values[rows]

    def select_rows(columns: ColumnTriple) -> ColumnTriple:
        return columns if rows is None else [values[rows] for values in columns]

    notes = [f"dropped {n:,} row{'s' * (n > 1)} {reason}" for reason, n in dropped_counts.items()]
    unit = raw.units[0]
    notes += check_precision(sample, raw.xyz[0].dtype, unit) or check_aspect_ratio(sample, unit)
    not_finite = np.zeros(0, np.intp) if finite is None else np.flatnonzero(~finite)
    colors, color_fields = (None, {}) if raw.colors is None else convert_colors(select_rows(raw.colors))
    return Cloud(
        points,
        origin,
        colors=colors,
        normals=None if raw.normals is None else _to_local(select_rows(raw.normals), np.zeros(3))[0],
        intensity=None if raw.intensity is None else copy_rows(raw.intensity).astype(np.float32, copy=False),
        sensor=raw.sensor if raw.sensor is not None and np.isfinite(raw.sensor).all() else None,
        crs=raw.crs,
        dropped=count - len(points),
        metres_per_unit=unit or None,
        ground=raw.ground,
        fields={name: copy_rows(values) for name, values in raw.fields.items()} | color_fields,
        notes=(*raw.notes, *notes),
        source=Source(path and path.absolute(), count, not_finite, raw.viewpoint, raw.height_scale, raw.las),
        rows=rows,
    )


def is_mesh(raw: RawPointData) -> bool:
    """Return whether the faces reference at least half of the points in `raw`."""
    if raw.faces is None:
        return False
    used = np.zeros(len(raw.xyz[0]), bool)
    used[raw.faces] = True
    return bool(used.mean() >= 0.5)


def _validate_faces(raw: RawPointData) -> RawPointData:
    if raw.faces is None or not raw.faces.size:
        return replace(raw, faces=None)
    check_count(len(raw.faces), "faces")
    if not 0 <= raw.faces.min() <= raw.faces.max() < len(raw.xyz[0]):
        raise FormatError("is damaged: a face uses a vertex that it does not have")
    return raw


def _gather_finite_rows(xyz: ColumnTriple, rows: np.ndarray) -> np.ndarray:
    """Return the finite points among `rows` as (n, 3) float64."""
    sample = np.column_stack([axis[rows] for axis in xyz]).astype(float)
    return sample[np.isfinite(sample).all(axis=1)]


def _has_only_valid_rows(
    raw: RawPointData, sample: np.ndarray, origin: np.ndarray, points: np.ndarray, max_magnitude: float
) -> bool:
    """Return whether `sample` and the bounds rule out invalid rows in a large cloud, which avoids a full search."""
    if len(points) <= _SAMPLE_SIZE or not len(sample) or not max_magnitude <= 2 * np.abs(sample - origin).max():
        return False
    if np.abs(origin).max() <= max_magnitude and (points[:, 0] == np.float32(-origin[0])).any():
        return False
    return not find_invalid_returns(list(sample.T), np.ones(len(sample), bool), raw.sensor)


def _compute_keep_mask(raw: RawPointData, finite: np.ndarray, keep_all_rows: bool) -> tuple[np.ndarray, dict[str, int]]:
    """Return the (N,) mask of valid rows, and the count of dropped rows by reason."""
    keep_mask, counts = np.ones(len(finite), bool), {}

    def drop_rows(masks: dict[str, np.ndarray]) -> None:
        for reason, mask in masks.items():
            if count := np.count_nonzero(mask & keep_mask):
                keep_mask[mask], counts[reason] = False, int(count)
        if not keep_mask.any():
            causes = "" if not finite.any() else f", but for those {' or '.join(counts)}"
            raise FormatError(f"has no finite points among its {len(keep_mask):,}{causes}")

    drop_rows({"without finite coordinates": ~finite})
    if not keep_all_rows:
        drop_rows(dict(raw.invalid_masks))
        drop_rows(find_invalid_returns(raw.xyz, keep_mask, raw.sensor, is_mesh(raw)))
    return keep_mask, counts


def _choose_origin(sample: np.ndarray) -> np.ndarray:
    """Return the local origin: per axis, 0 if `sample` is near zero, otherwise its median, which is robust to outliers.

    In both cases float32 coordinates round-trip exactly.
    """
    if not len(sample):
        return np.zeros(3)
    sorted_sample, count = np.sort(sample, axis=0), len(sample)
    median = sorted_sample[count // 2]
    spread = (sorted_sample[-1 - count // 10] - sorted_sample[count // 10]).max()
    return np.where(np.abs(median) > 2 * spread, median.astype(np.float32).astype(float), 0.0)


def _to_local(xyz: ColumnTriple, origin: np.ndarray) -> tuple[np.ndarray, float]:
    """Return (N, 3) float32 coordinates relative to `origin`, and their maximum magnitude (NaN if any is NaN)."""
    points, extrema = np.empty((len(xyz[0]), 3), np.float32), []
    # `origin` is representable in float32, so float32 columns need no upcast.
    offsets = origin.astype(np.float32) if all(axis.dtype == np.float32 for axis in xyz) else origin
    interleaved, tiled_offsets = _get_interleaved_view(xyz), np.tile(offsets, min(_BLOCK_SIZE, len(points)))
    for start in range(0, len(points), _BLOCK_SIZE):
        block = points[start : start + _BLOCK_SIZE].ravel()
        if interleaved is not None:
            np.subtract(interleaved[3 * start :][: len(block)], tiled_offsets[: len(block)], out=block)
        else:
            for column, axis in enumerate(xyz):
                np.subtract(axis[start : start + _BLOCK_SIZE], offsets[column], out=block[column::3])
        extrema += [block.min(), block.max()]
    return points, float(np.abs(extrema).max())


def _get_interleaved_view(xyz: ColumnTriple) -> np.ndarray | None:
    """Return a (3N,) view x, y, z, x, ... if `xyz` is interleaved in memory; NumPy processes it twice as fast."""
    x, itemsize = xyz[0], xyz[0].itemsize
    for column, axis in enumerate(xyz):
        if (axis.dtype, axis.strides, axis.ctypes.data) != (
            x.dtype,
            (3 * itemsize,),
            x.ctypes.data + column * itemsize,
        ):
            return None
    return np.lib.stride_tricks.as_strided(x, (3 * len(x),), (itemsize,), writeable=False)
