"""Writing LAS and LAZ, through laspy."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pointmend.formats.crs import GEOTIFF_PREFIX
from pointmend.formats.scans.las import PROJECTION_USER_ID, SCAN_ANGLE_SCALES
from pointmend.formats.text.columns import RGB, RGB_16_BIT
from pointmend.geometry.cloud import Cloud, LasEncoding

_SECONDS_PER_WEEK = 604_800  # GPS week time exceeds this only in a flight that crosses the week's end
_STANDARD_TIME_BIT, _SYNTHETIC_RETURNS_BIT = 1, 8  # of the global encoding


def write_las(
    path: Path,
    columns: dict[str, np.ndarray],
    comment: str,
    cloud: Cloud,
    generated: np.ndarray,
    encodings: Mapping[str, LasEncoding],
) -> None:
    """Write LAS 1.4, compressed if the suffix is .laz.

    `columns` without a standard dimension become extra dimensions, stored as in `encodings`.
    """
    import laspy

    extra, crs = dict(columns), cloud.crs
    xyz = [extra.pop(axis) for axis in "xyz"]
    has_geotiff_keys = crs is not None and crs.startswith(GEOTIFF_PREFIX)
    # Point formats 6 and above require a WKT CRS.
    base_format, color_format = (
        ((1, 3) if "gps_time" in extra else (0, 2)) if has_geotiff_keys else (6, 8 if "nir" in extra else 7)
    )
    header: Any = laspy.LasHeader(version="1.4", point_format=color_format if "red" in extra else base_format)
    header.global_encoding.wkt, header.generating_software = not has_geotiff_keys, comment or "Pointmend"
    if cloud.source and (source := cloud.source.las):
        header.file_source_id = source.file_source_id
        header.global_encoding.value |= source.global_encoding & (_STANDARD_TIME_BIT | _SYNTHETIC_RETURNS_BIT)
    elif "gps_time" in extra and not 0 <= extra["gps_time"].min() <= extra["gps_time"].max() <= 2 * _SECONDS_PER_WEEK:
        header.global_encoding.value |= _STANDARD_TIME_BIT
    if "return_number" not in extra:
        header.global_encoding.value |= _SYNTHETIC_RETURNS_BIT
    if crs and has_geotiff_keys:
        for record, data in json.loads(crs.removeprefix(GEOTIFF_PREFIX)).items():
            header.vlrs.append(laspy.VLR(PROJECTION_USER_ID, int(record), record_data=bytes.fromhex(data)))
    elif crs:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(crs))
    extent = max(float(np.ptp(axis)) for axis in xyz) or 1.0
    header.scales = np.full(3, 10.0 ** np.ceil(np.log10(extent / 1e9)))
    header.offsets = np.array([axis.min() for axis in xyz])
    standard = {name: extra.pop(name).astype(np.uint16) * 257 for name in RGB if name in extra}
    for name, precise_name in zip(RGB, RGB_16_BIT, strict=True):
        if name in standard and precise_name in extra:  # valid where the point still has its measured colour
            is_valid = np.abs(standard[name] - (precise := extra.pop(precise_name)).astype(float)) <= 257
            standard[name] = np.where(is_valid, precise, standard[name]).astype(np.uint16)
    if "intensity" in extra:
        standard["intensity"] = _quantise_intensity(extra.pop("intensity"))
    standard |= _extract_standard_fields(extra, header.point_format, generated)
    encoded = [_encode_dimension(name, values, encodings.get(name), generated) for name, values in extra.items()]
    header.add_extra_dims([parameters for parameters, _ in encoded])
    for descriptor in (s for vlr in header.vlrs.get("ExtraBytesVlr") for s in vlr.extra_bytes_structs):
        descriptor.options &= ~(descriptor.MIN_BIT_MASK | descriptor.MAX_BIT_MASK)  # laspy computes wrong ranges
    las = laspy.LasData(header)
    las.x, las.y, las.z = xyz
    for name, values in standard.items():
        las[name] = values
    for parameters, stored in encoded:
        las.points.array[parameters.name] = stored
    las.write(path)


def _encode_dimension(
    name: str, values: np.ndarray, encoding: LasEncoding | None, generated: np.ndarray
) -> tuple[Any, np.ndarray]:
    """Return laspy's parameters and the stored numbers of an extra dimension, with no-data where `generated`."""
    from laspy import ExtraBytesParams

    if encoding is None:
        return ExtraBytesParams(name, values.dtype), values
    if encoding.scale:
        values = (values - encoding.offset) / encoding.scale
        values = values if np.dtype(encoding.dtype).kind == "f" else np.rint(values)
    stored = np.full(len(values), encoding.no_data or 0, encoding.dtype)
    stored[~generated] = values[~generated]
    numbers = (None if value is None else [value] for value in (encoding.offset, encoding.scale, encoding.no_data))
    return ExtraBytesParams(name, stored.dtype, encoding.description, *numbers), stored


def _extract_standard_fields(
    extra: dict[str, np.ndarray], point_format: Any, generated: np.ndarray
) -> dict[str, np.ndarray]:
    """Pop and return the standard LAS dimensions from `extra`. Out-of-range ones stay in it, with `_` appended."""
    dimensions, standard = {dimension.name: dimension for dimension in point_format.dimensions}, {}
    if "scan_angle" in extra:
        name = next(name for name in SCAN_ANGLE_SCALES if name in dimensions)
        extra[name] = np.rint(extra.pop("scan_angle") / SCAN_ANGLE_SCALES[name])
    for name in [name for name in extra if name in dimensions or name in point_format.dtype().names]:
        values, target = extra.pop(name), dimensions.get(name)
        is_integer = (values == np.rint(values)).all()
        if name == "gps_time":
            standard[name] = values
        elif (
            target
            and name not in tuple("XYZ")
            and is_integer
            and target.min <= values.min() <= values.max() <= target.max
        ):
            standard[name] = values.astype(target.dtype or np.uint8)
        else:
            extra[f"{name}_"] = values
    standard["synthetic"] = standard.get("synthetic", np.uint8(0)) | generated.astype(np.uint8)
    for name in ("return_number", "number_of_returns"):
        standard[name] = np.where(generated | (name not in standard), np.uint8(1), standard.get(name, np.uint8(1)))
    return standard


def _quantise_intensity(intensity: np.ndarray) -> np.ndarray:
    """Return `intensity` as uint16: unchanged if that is lossless, otherwise rescaled to 0-65,535."""
    values = np.nan_to_num(intensity.astype(float), posinf=0, neginf=0)
    low, high = min(values.min(), 0), max(values.max(), 1)
    is_lossless = low == 0 and high <= 65535 and (values == np.rint(values)).all()
    return np.rint(values if is_lossless else (values - low) / (high - low) * 65535).astype(np.uint16)
