"""Reading LAS and LAZ, through laspy."""

import json
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from pointmend.formats.crs import GEOTIFF_PREFIX, GEOTIFF_RECORDS, apply_crs
from pointmend.formats.raw_data import (
    FormatError,
    RawPointData,
    check_count,
    check_file_size,
    check_row_count,
    count_trailing_records,
    format_trailing_notes,
    format_unread_notes,
    map_records,
)
from pointmend.formats.text.columns import NORMAL, RGB, make_field_name
from pointmend.geometry.cloud import LasEncoding, LasProperties

PROJECTION_USER_ID = "LASF_Projection"
_VLR_HEADER, _EVLR_HEADER = 54, 60
_LAYER_COUNTS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}  # LAZ layer count by point format
_CHUNK_SIZE = 1_000_000
SCAN_ANGLE_SCALES = {"scan_angle_rank": 1.0, "scan_angle": 0.006}  # degrees per unit, for point formats 0-5 and 6-10
_WAVEFORM_DIMENSIONS = re.compile(r"wavepacket_(index|offset|size)|return_point_wave_location|[xyz]_t")


def read_las(path: Path) -> RawPointData:
    import laspy

    _check_record_counts(path)
    with laspy.open(path) as reader:
        header = reader.header
        count = header.point_count
        check_count(count)
        if not count:
            raise FormatError("has no points")
        if header.are_points_compressed:
            _check_chunks(path, header)
            # Allocate only as points are decompressed, because the header's count may be corrupt.
            decompressed = bytearray()
            for chunk in reader.chunk_iterator(_CHUNK_SIZE):
                decompressed += chunk.array.view(np.uint8).data
            records, trailing_count = np.frombuffer(decompressed, header.point_format.dtype()), 0
            check_row_count(len(records), count)
        else:
            records = map_records(path, header.point_format.dtype(), header.offset_to_point_data, count)
            is_last = not (header.number_of_evlrs or header.start_of_waveform_data_packet_record)
            end = header.offset_to_point_data + records.nbytes
            trailing_count = count_trailing_records(path, end, records.itemsize) if is_last else 0
    xyz = [records[name] * scale for name, scale in zip("XYZ", header.scales, strict=True)]
    for axis, offset in zip(xyz, header.offsets, strict=True):
        axis += offset
    dimensions, encodings = _read_dimensions(records, header)
    waveforms = [name for name in dimensions if _WAVEFORM_DIMENSIONS.fullmatch(name) and name not in encodings]
    colors, normals = ([dimensions.pop(name, None) for name in group] for group in (RGB, NORMAL))
    withheld = dimensions.pop("withheld", None)
    raw = RawPointData(
        xyz,
        colors=_fill_missing_channels(colors, count),
        normals=_fill_missing_channels(normals, count),
        intensity=dimensions.pop("intensity", None),
        fields={name: values for name, values in dimensions.items() if name not in waveforms},
        las=LasProperties(header.global_encoding.value, header.file_source_id, encodings),
        invalid_masks={} if withheld is None else {"marked Withheld": withheld != 0},
        notes=format_trailing_notes(trailing_count) + format_unread_notes(waveforms),
    )
    return apply_crs(raw, _read_crs(header))


def _read_dimensions(records: np.ndarray, header: Any) -> tuple[dict[str, np.ndarray], dict[str, LasEncoding]]:
    """Return the dimensions, excluding coordinates and all-zero standard ones, and the extra dimensions' encodings.

    An extra dimension of several values becomes `name_0`, `name_1` and so on.
    """
    import laspy

    point_format = header.point_format
    # One bitwise OR over the records finds the non-zero dimensions, so that the others need not be unpacked.
    raw = records.view(np.uint8)
    aligned_size = len(records) // 256 * 256 * records.itemsize
    rows = np.append(np.bitwise_or.reduce(raw[:aligned_size].reshape(-1, 256 * records.itemsize)), raw[aligned_size:])
    any_bits = np.bitwise_or.reduce(rows.reshape(-1, records.itemsize)).view(records.dtype)
    in_use = laspy.PackedPointRecord(any_bits, point_format)
    points = laspy.ScaleAwarePointRecord(records, point_format, header.scales, header.offsets)
    standard = [
        name for name in point_format.standard_dimension_names if name not in tuple("XYZ") and np.any(in_use[name])
    ]
    dimensions = {name: np.asarray(points[name]) for name in standard}
    for name, degrees in SCAN_ANGLE_SCALES.items():
        if name in standard:
            dimensions["scan_angle"] = dimensions.pop(name) * np.float32(degrees)
    structs = {s.format_name(): s for vlr in header.vlrs.get("ExtraBytesVlr") for s in vlr.extra_bytes_structs}
    encodings = {}
    for dimension in point_format.extra_dimensions:
        stored, descriptor = records[dimension.name].reshape(len(records), -1).T, structs.get(dimension.name)
        no_data = descriptor.no_data if descriptor and descriptor.data_type else None
        for index, values in enumerate(stored):
            name = make_field_name(dimension.name + f"_{index}" * (len(stored) > 1), dimensions)
            numbers = (None if v is None else v[index].item() for v in (dimension.scales, dimension.offsets, no_data))
            encodings[name] = encoding = LasEncoding(values.dtype.str, dimension.description, *numbers)
            dimensions[name] = values * np.float64(encoding.scale) + encoding.offset if encoding.scale else values
    return dimensions, encodings


def _fill_missing_channels(channels: list[np.ndarray | None], count: int) -> list[np.ndarray] | None:
    present = [channel for channel in channels if channel is not None]
    return (
        [np.zeros(count, present[0].dtype) if channel is None else channel for channel in channels] if present else None
    )


def _check_record_counts(path: Path) -> None:
    """Validate the VLR and EVLR counts and lengths, for which laspy would loop or allocate without checking."""
    with path.open("rb") as file:
        header = file.read(375)
        if not header.startswith(b"LASF"):
            raise FormatError("is no LAS file: it does not start with 'LASF'")
        check_file_size(path, 227)
        points_offset, vlr_count = struct.unpack_from("<II", header, 96)
        check_file_size(path, max(points_offset, vlr_count * _VLR_HEADER))
        offset, evlr_count = struct.unpack_from("<QI", header, 235) if header[25] >= 4 else (0, 0)
        for _ in range(evlr_count):
            check_file_size(path, offset + _EVLR_HEADER)
            file.seek(offset + 20)
            offset += _EVLR_HEADER + struct.unpack("<Q", file.read(8))[0]
            check_file_size(path, offset)


def _check_chunks(path: Path, header: Any) -> None:
    """Validate the LAZ chunk table, because the decompressor aborts the process if an allocation fails."""
    import lazrs

    size = path.stat().st_size
    (table_offset,) = map_records(path, np.dtype("<i8"), header.offset_to_point_data, 1).tolist()
    if table_offset == -1:  # streamed output stores the table's offset at the end
        (table_offset,) = map_records(path, np.dtype("<i8"), size - 8, 1).tolist()
    if (
        table_offset < header.offset_to_point_data
        or map_records(path, np.dtype("<u4"), table_offset, 2)[1] > size // 20
    ):
        raise FormatError("is truncated or damaged: its chunk table is missing")
    laz_vlr = lazrs.LazVlr(header.vlrs.get("LasZipVlr")[0].record_data)
    with path.open("rb") as file:
        file.seek(header.offset_to_point_data)
        chunks = lazrs.read_chunk_table(file, laz_vlr)
    if sum(length for _, length in chunks) > size or laz_vlr.item_size() != header.point_format.size:
        raise FormatError("is truncated or damaged: its chunks do not fit the file")
    check_row_count(sum(count for count, _ in chunks), header.point_count)
    if max(count for count, _ in chunks) > max(header.point_count, 10 * _CHUNK_SIZE):
        raise FormatError("is damaged: a chunk claims more points than the file has")
    if layer_count := _LAYER_COUNTS.get(header.point_format.id):
        # After its first point and its count, a chunk lists the sizes of its layers.
        data, offset = map_records(path, np.dtype(np.uint8), 0, size), header.offset_to_point_data + 8
        for _, length in chunks:
            sizes = data[offset + header.point_format.size + 4 :][
                : 4 * (layer_count + header.point_format.num_extra_bytes)
            ]
            if length and sizes.view("<u4").sum() > length:
                raise FormatError("is damaged: a chunk's layers do not fit in it")
            offset += length


def _read_crs(header: Any) -> str | None:
    records = [record for record in [*header.vlrs, *(header.evlrs or ())] if record.user_id == PROJECTION_USER_ID]
    if wkt := next((record.string for record in records if getattr(record, "string", "")), None):
        return wkt
    keys = {r.record_id: r.record_data_bytes().hex() for r in records if r.record_id in GEOTIFF_RECORDS}
    return GEOTIFF_PREFIX + json.dumps(keys) if keys else None
