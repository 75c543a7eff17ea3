"""Reading of any supported scan or mesh file as a `Cloud` or `Mesh`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pointmend.formats.cloud_conversion import build_cloud, is_mesh
from pointmend.formats.mesh_sampling import append_face_samples, build_mesh, sample_uniform_points
from pointmend.formats.raw_data import (
    AmbiguousColumnsError,
    FormatError,
    RawPointData,
    check_line_end,
    wrap_read_errors,
)
from pointmend.formats.scans.arrays import read_npy, read_npz
from pointmend.formats.scans.bin import preview_bin, read_bin
from pointmend.formats.scans.e57 import read_e57
from pointmend.formats.scans.glb import read_glb
from pointmend.formats.scans.las import read_las
from pointmend.formats.scans.meshes import read_obj, read_obj_rows, read_stl
from pointmend.formats.scans.off import read_off
from pointmend.formats.scans.offset import read_offset
from pointmend.formats.scans.pcd import read_pcd
from pointmend.formats.scans.ply import read_ply
from pointmend.formats.scans.ptx import read_ptx
from pointmend.formats.text.column_inference import suggest_columns
from pointmend.formats.text.columns import XYZ
from pointmend.formats.text.layout import find_layout
from pointmend.formats.text.table import read_text
from pointmend.formats.units import DEGREES_MESSAGE, is_geographic, unify_units
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.frame import Axis

Columns = Sequence[str] | None
TEXT_SUFFIXES = (".xyz", ".txt", ".csv", ".asc", ".pts", ".tsv", ".xyzn", ".xyzrgb")
_READERS: dict[str, Callable[[Path], RawPointData]] = {
    ".ply": read_ply,
    ".pcd": read_pcd,
    ".las": read_las,
    ".laz": read_las,
    ".e57": read_e57,
    ".ptx": read_ptx,
    ".obj": read_obj,
    ".off": read_off,
    ".stl": read_stl,
    ".glb": read_glb,
}
# Formats whose columns may be unnamed.
_TABLE_READERS: dict[str, Callable[[Path, Columns], RawPointData]] = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".bin": read_bin,
    **dict.fromkeys(TEXT_SUFFIXES, read_text),
}
TABLE_SUFFIXES = tuple(_TABLE_READERS)
SCAN_SUFFIXES = (*_READERS, *_TABLE_READERS)
SUGGESTION_ROW_COUNT = 300
MESH_SUFFIXES = (".ply", ".obj", ".off", ".stl", ".glb")


@dataclass(frozen=True)
class FileInfo:
    points: int  # measured points, or a mesh's vertices
    dropped: int
    faces: int  # triangles
    min: list[float]
    max: list[float]
    attributes: list[str]  # of colors, normals, intensity
    fields: list[str]
    sensor: list[float] | None
    crs: str | None
    metres_per_unit: float | None
    up: str | None
    notes: list[str]


def get_declared_up(path: Path) -> Axis | None:
    return "y" if path.suffix.lower() == ".glb" else None


def read_scan(path: Path | str, columns: Columns = None, *, keep_all_rows: bool = False) -> Cloud:
    """Read a scan in its world coordinates. Invalid rows are dropped, and reported in `dropped` and `notes`.

    A mesh yields its vertices, or uniform surface samples if its faces are large. `columns` names the columns of a text
    file or array in order, such as ("id", "x", "y", "z"). `keep_all_rows` drops only the non-finite rows.
    """
    return _read_cloud(Path(path), columns, keep_all_rows, sample_uniform_points)


def read_scene(path: Path | str, columns: Columns = None, *, keep_all_rows: bool = False) -> Cloud:
    """Read a scan as `read_scan` does, but keep every mesh vertex, so that per-row labels stay aligned."""
    return _read_cloud(Path(path), columns, keep_all_rows, append_face_samples)


def read_mesh(path: Path | str) -> Mesh:
    """Read a mesh as triangles, with its vertices as stored."""
    with wrap_read_errors(Path(path)):
        raw = unify_units(read_raw_data(Path(path), None, by_rows=False))
        vertices = build_cloud(raw, Path(path))
        mesh = build_mesh(raw, vertices).with_scan_metadata(vertices, get_declared_up(Path(path)))
        if not len(mesh.faces):
            raise FormatError("has no faces")
        if not np.ptp(mesh.vertices, axis=0).any():
            raise FormatError("has no size")
        return mesh


def describe_file(path: Path | str, columns: Columns = None, *, keep_all_rows: bool = False) -> FileInfo:
    """Return a summary of the file, with bounds at the stored precision and in its CRS, if it has one."""
    with wrap_read_errors(Path(path)):
        raw = unify_units(original := read_raw_data(Path(path), columns))
        cloud = build_cloud(raw, keep_all_rows=keep_all_rows)
        xyz = [cloud.from_rows(axis) for axis in (original if original.crs else raw).xyz]
        return FileInfo(
            points=raw.vertex_count or len(cloud),
            dropped=cloud.dropped,
            faces=len(build_mesh(raw, cloud).faces),
            min=[float(axis.min()) for axis in xyz],
            max=[float(axis.max()) for axis in xyz],
            attributes=[name for name in ("colors", "normals", "intensity") if getattr(cloud, name) is not None],
            fields=list(cloud.fields),
            sensor=None if cloud.sensor is None else cloud.sensor.tolist(),
            crs=cloud.crs,
            metres_per_unit=cloud.metres_per_unit,
            up=get_declared_up(Path(path)),
            notes=[*cloud.notes, *[DEGREES_MESSAGE] * is_geographic(cloud, raw.units[0])],
        )


def read_first_rows(path: Path, count: int, width: int | None = None) -> tuple[list[str], list[list[str]]]:
    """Return a table's column names, if any, and its first `count` rows as strings.

    `width` is the row width of a .bin file, which is inferred by default.
    """
    with wrap_read_errors(path):
        if path.suffix.lower() in TEXT_SUFFIXES:
            layout = find_layout(path)
            return layout.header if len(layout.header) == layout.width else [], layout.rows[:count]
        is_bin = path.suffix.lower() == ".bin"
        table = preview_bin(path, width) if is_bin else _TABLE_READERS[path.suffix.lower()](path, XYZ).table
        if table is None:
            raise FormatError("names its own columns")
        return [], [[str(value) for value in row] for row in table[:count]]


def make_cloud(world: np.ndarray, *, keep_all_rows: bool = False) -> Cloud:
    """Return a cloud from the (N, 3) coordinates `world`, validated as for a file. Raises `FormatError`."""
    return reject_geographic(build_cloud(RawPointData(list(world.T)), keep_all_rows=keep_all_rows), None)


def _read_cloud(
    path: Path, columns: Columns, keep_all_rows: bool, mesh_to_points: Callable[[Mesh, Cloud], Cloud]
) -> Cloud:
    with wrap_read_errors(path):
        raw = unify_units(read_raw_data(path, columns))
        cloud = replace(build_cloud(raw, path, keep_all_rows=keep_all_rows), up=get_declared_up(path))
        if len((mesh := build_mesh(raw, cloud)).faces) and is_mesh(raw):
            cloud = mesh_to_points(mesh, cloud)
        return reject_geographic(cloud, raw.units[0])


def reject_geographic(cloud: Cloud, unit: float | None) -> Cloud:
    if is_geographic(cloud, unit):
        raise FormatError(DEGREES_MESSAGE)
    return cloud


def read_raw_data(path: Path, columns: Columns, *, by_rows: bool = True) -> RawPointData:
    suffix = path.suffix.lower()
    size = path.stat().st_size
    if not path.is_file():
        raise FormatError("is not a file")
    if suffix not in SCAN_SUFFIXES:
        raise FormatError(f"is of no known type; these are read: {' '.join(sorted(SCAN_SUFFIXES))}")
    if not size:
        raise FormatError("is empty")
    if suffix in _TABLE_READERS:
        try:
            raw = _TABLE_READERS[suffix](path, columns)
        except AmbiguousColumnsError as error:
            if error.suggestion or not error.width:
                raise
            suggestion = suggest_columns(*read_first_rows(path, SUGGESTION_ROW_COUNT))
            raise AmbiguousColumnsError(error.cause, error.width, suggestion) from error
    else:
        raw = read_obj_rows(path) if by_rows and suffix == ".obj" else _READERS[suffix](path)
    if suffix in (*TEXT_SUFFIXES, ".obj", ".off", ".ptx"):
        raw = replace(raw, notes=(*raw.notes, *check_line_end(path)))
    if (offset := read_offset(path)) is not None:
        xyz = [axis + translation for axis, translation in zip(raw.xyz, offset, strict=True)]
        raw = replace(raw, xyz=xyz, notes=(*raw.notes, "is shifted by the .offset.json beside it"))
    return raw
