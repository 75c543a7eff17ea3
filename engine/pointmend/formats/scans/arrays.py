"""NumPy arrays: NPY and NPZ."""

import math
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from pointmend.errors import log_and_suppress
from pointmend.formats.metadata import METADATA_SIZES, apply_metadata
from pointmend.formats.output_marker import NPY_HEADER_SIZE
from pointmend.formats.raw_data import AmbiguousColumnsError, FormatError, RawPointData, check_count, check_file_size
from pointmend.formats.text.column_inference import parse_unnamed_columns
from pointmend.formats.text.columns import (
    XYZ,
    build_raw_data,
    infer_roles_from_names,
    parse_named_columns,
    sanitise_fields,
)

_POINT_KEYS = ("points", "xyz", "vertices", "pointcloud", "point_cloud", "pcd", "pc", "coords", "coord", "partial")
_COLOR_KEYS, _NORMAL_KEYS = ("colors", "colours", "color", "rgb"), ("normals", "normal")
_MAX_COLUMNS = 64
_MAX_DEFLATE_RATIO = 1032


def read_npy(path: Path, columns: Sequence[str] | None = None) -> RawPointData:
    with path.open("rb") as file:
        shape, dtype = _read_array_header(file)
        check_file_size(path, file.tell() + math.prod(shape) * dtype.itemsize)
    if not math.prod(shape):
        raise FormatError("has no points")
    return _parse_array(np.asarray(np.load(path, mmap_mode="r")), columns)


def _read_array_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    major, _ = np.lib.format.read_magic(file)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise FormatError("holds pickled Python objects, which could run code; save it as a plain N × 3 array")
    check_count(max(shape, default=0))
    return shape, dtype


def _parse_array(array: np.ndarray, columns: Sequence[str] | None) -> RawPointData:
    if array.dtype.names:
        return parse_named_columns({name: array[name].ravel() for name in array.dtype.names})
    if array.dtype.kind not in "fiu":
        raise FormatError(f"holds {array.dtype} values, not coordinates")
    table = array[0] if array.ndim == 3 and len(array) == 1 else array
    if table.ndim == 3 and 3 <= table.shape[2] <= _MAX_COLUMNS and _is_organised(table):
        table = table.reshape(-1, table.shape[2])
    if table.ndim == 2 and 3 <= len(table) <= 10 and table.shape[1] > 16:
        table = table.T
    if table.ndim != 2 or not 3 <= table.shape[1] <= _MAX_COLUMNS:
        raise FormatError(f"holds an array of shape {array.shape}, and one cloud is N × 3, with any attributes after")
    check_count(len(table))
    return parse_table(table, columns)


def parse_table(table: np.ndarray, columns: Sequence[str] | None) -> RawPointData:
    """Return the points of the (N, width) `table`. `columns` longer than its width are meant for text files, and
    ignored."""
    width = table.shape[1]
    if columns is None or len(columns) > width:
        return parse_unnamed_columns(dict(enumerate(table.T)), width)
    if not set(roles := infer_roles_from_names(columns)) >= set(XYZ):
        raise AmbiguousColumnsError(f"the columns '{','.join(columns)}' do not give x, y and z", width)
    return replace(build_raw_data(roles, list(table.T[: len(roles)]), columns), fields={}, table=table)


def _is_organised(grid: np.ndarray) -> bool:
    """Return whether the (H, W, C) `grid` is an organised cloud, with adjacent points close, not a batch of H
    clouds."""
    rows = grid[:: max(1, len(grid) // 32), :, :3].astype(float)
    adjacent = np.linalg.norm(np.diff(rows, axis=1), axis=2)
    baseline = np.linalg.norm(rows - np.roll(rows, rows.shape[1] // 3, axis=1), axis=2)
    adjacent, baseline = adjacent[adjacent > 0], baseline[baseline > 0]
    return bool(len(grid) > 1 and len(adjacent) and len(baseline) and np.median(adjacent) < 0.15 * np.median(baseline))


def read_npz(path: Path, columns: Sequence[str] | None = None) -> RawPointData:
    with zipfile.ZipFile(path) as archive:
        members = {Path(m.filename).stem.lower(): m for m in archive.infolist() if m.filename.endswith(".npy")}

        def load_array(*keys: str) -> np.ndarray | None:
            member = next((members[key] for key in keys if key in members), None)
            if member is None:
                return None
            with archive.open(member) as file:
                shape, dtype = _read_array_header(file)
                if math.prod(shape) * dtype.itemsize > min(member.file_size, path.stat().st_size * _MAX_DEFLATE_RATIO):
                    raise FormatError(f"is truncated: {member.filename} is too short for its shape {shape}")
                file.seek(0)
                return np.lib.format.read_array(file)

        if (points := load_array(*_POINT_KEYS, *(members if len(members) == 1 else ()))) is not None:
            raw = _parse_array(points, columns)
        elif members.keys() >= set("xyz"):
            raw = parse_named_columns({axis: np.ravel(np.asarray(load_array(axis))) for axis in "xyz"})
        else:
            raise FormatError(f"has no array named points or xyz among: {', '.join(members)[:200]}")
        count = len(raw.xyz[0])
        for name, keys in (("colors", _COLOR_KEYS), ("normals", _NORMAL_KEYS)):
            if (values := load_array(*keys)) is not None and values.shape in ((count, 3), (count, 4)):
                raw = replace(raw, **{name: list(values.T[:3])})  # type: ignore[arg-type]
        if (intensity := load_array("intensity")) is not None and intensity.size == count:
            raw = replace(raw, intensity=intensity.ravel())
        metadata, extra_fields = {name: load_array(name) for name in (*METADATA_SIZES, "crs")}, {}
        for key in sorted(members.keys() - {*metadata, "intensity", *XYZ, *_POINT_KEYS}):
            with log_and_suppress(FormatError):
                field = load_array(key) if members[key].file_size < 8 * count + 1024 else None
                if field is not None and field.shape == (count,):
                    extra_fields[key] = field
        raw = replace(raw, fields={**raw.fields, **sanitise_fields(extra_fields)})
    return apply_metadata(raw, metadata)


def write_npy(path: Path, table: np.ndarray, add_marker: bool) -> None:
    with path.open("wb") as file:
        if not add_marker:
            np.save(file, table)
            return
        header = repr(np.lib.format.header_data_from_array_1_0(table := np.ascontiguousarray(table))).ljust(
            NPY_HEADER_SIZE - 11
        )
        file.write(np.lib.format.magic(1, 0) + (NPY_HEADER_SIZE - 10).to_bytes(2, "little") + f"{header}\n".encode())
        file.write(table.data)


def write_npz(path: Path, arrays: dict[str, np.ndarray], comment: str) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = comment.encode()
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)
