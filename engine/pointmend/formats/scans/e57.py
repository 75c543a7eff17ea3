"""E57, through pye57: every scan, with its pose applied."""

from pathlib import Path
from typing import Any

import numpy as np

from pointmend.formats.raw_data import (
    METRE_UNITS,
    FormatError,
    RawPointData,
    check_count,
    check_file_size,
    check_row_count,
    concatenate_scans,
)

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_COLORS = ("colorRed", "colorGreen", "colorBlue")
_NORMALS = ("nor:normalX", "nor:normalY", "nor:normalZ")


def read_e57(path: Path) -> RawPointData:
    try:
        import pye57
    except ImportError:
        raise FormatError('needs the E57 reader: pip install "pointmend[e57]"') from None

    image = pye57.libe57.ImageFile(str(path), "r")
    try:
        headers = pye57.ScanHeader.from_data3d(image.root()["data3D"])
        count = sum(header.point_count for header in headers)
        check_count(count)
        check_file_size(path, count // 8)
        return concatenate_scans([_read_scan(image, header) for header in headers if header.point_count])
    finally:
        image.close()


def _read_scan(image: Any, header: Any) -> RawPointData:
    from pye57 import libe57

    coordinate_system, axes = (
        ("cartesian", _CARTESIAN) if _CARTESIAN[0] in header.point_fields else ("spherical", _SPHERICAL)
    )
    state_field, count = f"{coordinate_system}InvalidState", header.point_count
    type_codes = dict.fromkeys(axes, "d") | dict.fromkeys((*_COLORS, *_NORMALS, "intensity"), "f") | {state_field: "b"}
    fields = {name: np.empty(count, code) for name, code in type_codes.items() if name in header.point_fields}
    buffers = libe57.VectorSourceDestBuffer()
    for name, values in fields.items():
        buffers.append(libe57.SourceDestBuffer(image, name, values, count, True, True))
    reader = header.points.reader(buffers)
    try:
        check_row_count(reader.read(), count)
    finally:
        reader.close()

    def get_triple(names: tuple[str, ...]) -> Any:
        return [fields[name] for name in names] if fields.keys() >= set(names) else None

    xyz, normals = [fields[name] for name in axes], get_triple(_NORMALS)
    if coordinate_system == "spherical":
        distance, azimuth, elevation = xyz
        horizontal_range = distance * np.cos(elevation)
        xyz = [horizontal_range * np.cos(azimuth), horizontal_range * np.sin(azimuth), distance * np.sin(elevation)]
    if state_field in fields:
        xyz[0][fields[state_field] != 0] = np.nan
    rotation, position = _read_pose(header.node)
    if position.any() or not np.array_equal(rotation, np.eye(3)):
        xyz = list(rotation @ xyz + position[:, None])
        normals = normals and list(rotation @ normals)
    # Exporters give merged and unregistered clouds an identity pose, which is not the sensor position.
    is_single_station = (
        coordinate_system == "spherical" or "rowIndex" in header.point_fields or not np.allclose(rotation, np.eye(3))
    )
    sensor = position if is_single_station else None
    return RawPointData(xyz, get_triple(_COLORS), normals, fields.get("intensity"), sensor=sensor, units=METRE_UNITS)


def _read_pose(node: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the (3, 3) rotation and (3,) translation. Components are read by name, because their order varies."""
    from scipy.spatial.transform import Rotation

    def read_components(element: str, names: str) -> list[float]:
        defined = node.isDefined("pose") and node["pose"].isDefined(element)
        return [node["pose"][element][name].value() if defined else 0.0 for name in names]

    quaternion = read_components("rotation", "xyzw")
    return Rotation.from_quat(quaternion).as_matrix() if any(quaternion[:3]) else np.eye(3), np.array(
        read_components("translation", "xyz"), float
    )
