"""Atomic writing of clouds and meshes, in their world coordinates."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointmend.atomic import write_atomically
from pointmend.errors import PointmendError, log_and_suppress
from pointmend.formats.metadata import METADATA_SIZES, format_metadata_comments, get_metadata
from pointmend.formats.output_marker import OUTPUT_MARKER
from pointmend.formats.scans.arrays import write_npy, write_npz
from pointmend.formats.scans.glb import write_glb
from pointmend.formats.scans.las_writing import write_las
from pointmend.formats.scans.meshes import get_material_paths, write_mesh
from pointmend.formats.scans.offset import format_offset_notes, write_with_offset
from pointmend.formats.scans.pcd import IDENTITY_VIEWPOINT, write_pcd
from pointmend.formats.scans.ply import write_ply
from pointmend.formats.text.columns import NORMAL, RGB, XYZ, make_field_name, to_records
from pointmend.formats.text.table import write_text
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.frame import UPRIGHT, Axis, resolve_up

CLOUD_FORMATS = ("ply", "pcd", "las", "laz", "xyz", "npy", "npz")
MESH_FORMATS = ("ply", "obj", "stl", "glb")
TEXTURE_FORMATS = ("obj", "glb")
_NPZ_KEYS = ("points", "colors", "normals", "intensity", "crs", *METADATA_SIZES)
_CRS_FORMATS = ("ply", "pcd", "las", "laz", "npz")
UNKNOWN_UNIT_NOTE = "GLB lengths are metres, but the scan's unit is unknown, so they are unscaled; give it with --units"
_GENERATED_FLAG = 1  # value of the `flag` field


class OutputExistsError(PointmendError):
    """The output path exists, and `overwrite` is False."""


def write_geometry(
    path: Path | str,
    item: Cloud | Mesh,
    *,
    overwrite: bool = False,
    fields: Mapping[str, np.ndarray] | None = None,
    up: Axis | None = None,
) -> str | None:
    """Write `item` in the format given by the suffix of `path`. Return a note on anything that is lost or moved.

    `fields` maps names to (N,) per-point values, written before `item.fields`; in NPY they are the columns after z.
    `up` overrides the up axis of a mesh (z if it has none), which GLB output rotates to y.
    """
    path = Path(path)
    file_format = path.suffix[1:].lower()
    geometry_type, formats = ("cloud", CLOUD_FORMATS) if isinstance(item, Cloud) else ("mesh", MESH_FORMATS)
    if file_format not in formats:
        raise PointmendError(f"{path}: a {geometry_type} can be written as {', '.join(formats)}")
    if not len(item.points if isinstance(item, Cloud) else item.faces):
        raise PointmendError(f"{path}: not written, as the {geometry_type} is empty")
    check_not_source(path, item)
    is_textured = isinstance(item, Mesh) and item.texture is not None
    for target in () if overwrite else (path, *get_material_paths(path) * is_textured):
        check_not_exists(target)
    if isinstance(item, Mesh):
        notes = _write_mesh(path, item, resolve_up(up, item.up))
    else:
        added_fields = {name: _to_portable_dtype(values) for name, values in (fields or {}).items()}
        with write_atomically(path) as temporary_path:
            notes = _write_cloud(temporary_path, file_format, item, added_fields)
    if losses := _list_losses(file_format, item):
        notes.append(f"{file_format.upper()} cannot hold the scan's {', '.join(losses)}")
    viewpoint = item.source and item.source.viewpoint
    if viewpoint and viewpoint != IDENTITY_VIEWPOINT and file_format != "pcd":
        notes.append("viewers that apply the scan's VIEWPOINT show this file apart from it; PCD output keeps it")
    return f"{path}: {'; '.join(notes)}" if notes else None


def _list_losses(file_format: str, item: Cloud | Mesh) -> list[str]:
    """Return the properties of `item` that are missing or inexact in `file_format`."""
    losses = ["CRS"] * bool(item.crs and file_format not in _CRS_FORMATS)
    if isinstance(item, Mesh) or file_format in ("las", "laz"):
        return losses + ["texture"] * (bool(getattr(item, "texture", None)) and file_format not in TEXTURE_FORMATS)
    if file_format == "npy":
        return losses + [f"field {name}" for name in item.fields]
    encodings = item.source.las.encodings if item.source and item.source.las else {}
    for name, values in item.fields.items():
        if file_format in ("ply", "xyz") and values.dtype.kind in "iu" and np.abs(values.astype(float)).max() >= 2**53:
            losses.append(f"64-bit integers in {name} exactly")
        if name in encodings and encodings[name].no_data is not None:
            losses.append(f"no-data mark of {name}")
    return losses


def check_not_source(path: Path, item: Cloud | Mesh) -> None:
    source = item.source and item.source.path and get_file_identity(item.source.path)
    if source and source == get_file_identity(path):
        raise PointmendError(f"{path}: is the input, which is never overwritten; choose another name")


def check_not_exists(path: Path) -> None:
    if os.path.lexists(path):
        raise OutputExistsError(f"{path}: exists already, and is replaced only when you ask for it (--overwrite)")


def get_file_identity(path: Path) -> tuple[int, int] | Path | None:
    with log_and_suppress(OSError):
        stat_result = path.stat()
        # Some network file systems report inode 0 for every file.
        return (stat_result.st_dev, stat_result.st_ino) if stat_result.st_ino else path.resolve()
    return None


def _to_portable_dtype(values: np.ndarray) -> np.ndarray:
    """Cast `values` to uint8, float32 or int32, which every format supports."""
    return values.astype("u1" if values.dtype in (bool, np.uint8) else "<f4" if values.dtype.kind == "f" else "<i4")


def _make_columns(world: np.ndarray, colors: np.ndarray | None) -> dict[str, np.ndarray]:
    return dict(zip(XYZ, world.T, strict=True)) | ({} if colors is None else dict(zip(RGB, colors.T, strict=True)))


def _to_stored_dtype(values: np.ndarray, file_format: str) -> np.ndarray:
    """Return `values` as little-endian, changing the dtype only where `file_format` or its readers require it."""
    if values.dtype.kind in "iu" and values.itemsize == 8:
        if np.abs(values.astype(float)).max() < 2**31:
            return values.astype("<i4")
        if file_format in ("ply", "xyz"):
            return values.astype("<f8")
    return _to_portable_dtype(values) if values.dtype.char in "?eg" else values.astype(values.dtype.newbyteorder("<"))


def _downcast_coordinates(world: np.ndarray, measured_mask: np.ndarray | None = None) -> np.ndarray:
    """Return `world` as float32, which many programs require, if the rounding error is negligible.

    `measured_mask` selects the points that come from the source file.
    """
    downcast = world.astype("<f4")
    errors, extent = np.abs(world - downcast), np.ptp(world, axis=0).max()
    # Generated points need no more precision than a float32 source scan.
    tolerance_factor = 10 if measured_mask is not None and not errors[measured_mask].any() else 1
    return downcast if errors.max() <= tolerance_factor * min(1e-4, 1e-5 * extent) else world


def _restore_heights[Item: (Cloud, Mesh)](item: Item) -> tuple[np.ndarray, Item]:
    """Return the world coordinates of `item` in the units of its CRS, and `item` without a unit if z has another."""
    if not item.source or item.source.height_scale == 1:
        return item.world, item
    return item.world / [1, 1, item.source.height_scale], replace(item, metres_per_unit=None)


def _write_cloud(path: Path, file_format: str, cloud: Cloud, fields: dict[str, np.ndarray]) -> list[str]:
    """Write `cloud` and `fields`. Return a note for each field of `cloud` that is renamed to avoid a clash."""
    generated = cloud.generated | (fields.get("flag", 0) == _GENERATED_FLAG)
    world, cloud = _restore_heights(cloud)
    comment = OUTPUT_MARKER if generated.any() or "flag" in fields else ""
    columns = _make_columns(
        _downcast_coordinates(world, ~generated) if file_format in ("ply", "pcd") else world, cloud.colors
    )
    if cloud.normals is not None:
        columns |= dict(zip(NORMAL, cloud.normals.T, strict=True))
    if cloud.intensity is not None:
        columns["intensity"] = cloud.intensity
    names, used_names = {}, {*columns, *fields, *cloud.fields}
    for name in cloud.fields:
        is_clash = name in columns | fields or (file_format == "npz" and name in _NPZ_KEYS)
        names[name] = make_field_name(name, used_names) if is_clash else name
        used_names.add(names[name])
    extra_fields = fields | {names[name]: _to_stored_dtype(v, file_format) for name, v in cloud.fields.items()}
    match file_format:
        case "ply":
            write_ply(
                path, to_records(columns | extra_fields), [comment, *format_metadata_comments(get_metadata(cloud))]
            )
        case "pcd":
            write_pcd(path, columns | extra_fields, comment, cloud)
        case "las" | "laz":
            stored = cloud.source.las.encodings if cloud.source and cloud.source.las else {}
            encodings = {names[name]: encoding for name, encoding in stored.items() if name in names}
            write_las(path, columns | extra_fields, comment, cloud, generated, encodings)
        case "xyz":
            write_text(path, columns | extra_fields, comment)
        case "npy":
            write_npy(path, np.column_stack([world, *fields.values()]), bool(comment))
        case "npz":
            arrays = {name: getattr(cloud, name) for name in ("colors", "normals", "intensity")} | get_metadata(cloud)
            present = {name: values for name, values in arrays.items() if values is not None}
            write_npz(path, {"points": world} | present | extra_fields, comment)
    return [f"field {old} is renamed {new}" for old, new in names.items() if old != new and file_format != "npy"]


def _write_mesh(path: Path, mesh: Mesh, up: Axis) -> list[str]:
    """Write `mesh`: as GLB in metres with y up, otherwise in the units of its CRS. Return notes."""
    suffix = path.suffix.lower()
    if suffix == ".glb":
        world = mesh.world @ UPRIGHT[up].T @ UPRIGHT["y"] * (mesh.metres_per_unit or 1)
    else:
        world, mesh = _restore_heights(mesh)
    with write_with_offset(path, world) as (temporary_path, offset):
        if suffix == ".ply":
            records = to_records(_make_columns(_downcast_coordinates(world), mesh.colors))
            write_ply(temporary_path, records, [OUTPUT_MARKER, *format_metadata_comments(get_metadata(mesh))], mesh)
        else:
            stored = replace(mesh, vertices=world - offset, origin=np.zeros(3))
            if suffix == ".glb":
                write_glb(temporary_path, stored)
            else:
                write_mesh(temporary_path, stored, get_material_paths(path))
    return [*format_offset_notes(path, offset), *[UNKNOWN_UNIT_NOTE] * (suffix == ".glb" and not mesh.metres_per_unit)]
