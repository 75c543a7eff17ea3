"""PCD, the Point Cloud Library's format, in its three encodings."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pointmend.formats.metadata import apply_metadata, format_metadata_comments, get_metadata, parse_metadata_comments
from pointmend.formats.raw_data import (
    FormatError,
    RawPointData,
    check_count,
    check_line_end,
    count_trailing_records,
    format_trailing_notes,
    format_unread_notes,
    map_records,
    read_header_lines,
)
from pointmend.formats.text.columns import RGB, XYZ, downcast_to_integer, parse_named_columns, to_records
from pointmend.formats.text.rows import count_trailing_rows, load_counted_rows
from pointmend.geometry.cloud import Cloud

_MAX_LZF_RATIO = 88  # a three-byte back reference expands to at most 264 bytes
IDENTITY_VIEWPOINT = (0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0)
_FIELD_NAMES = {"nx": "normal_x", "ny": "normal_y", "nz": "normal_z"}


def read_pcd(path: Path) -> RawPointData:
    lines, offset = read_header_lines(path, "DATA")
    header = {tokens[0].upper(): tokens[1:] for tokens in lines if tokens}
    names = [name.lower() for name in header.get("FIELDS", header.get("COLUMNS", []))]
    if not names or not header.keys() & {"POINTS", "WIDTH"}:
        raise FormatError("is damaged: its header lacks FIELDS or POINTS")
    check_count(len(names), "properties")
    descriptors = (
        header.get(key, default * len(names)) for key, default in (("TYPE", "F"), ("SIZE", "4"), ("COUNT", "1"))
    )
    columns = [column for column in zip(names, *descriptors, strict=True) if int(column[3])]  # PCL writes empty padding
    names = [name for name, *_ in columns]
    layout = np.dtype(
        [(f"f{i}", f"<{type_code.lower()}{size}", (int(n),)) for i, (_, type_code, size, n) in enumerate(columns)]
    )
    height = int(header.get("HEIGHT", ["1"])[0])
    grid_size = int(header["WIDTH"][0]) * height if "WIDTH" in header else 0
    count = int(header.get("POINTS", [grid_size])[0])
    check_count(count)
    if grid_size > count:
        raise FormatError(f"is damaged: WIDTH × HEIGHT is {grid_size:,} but POINTS is {count:,}")
    if not count:
        raise FormatError("has no points")

    match [token.lower() for token in header["DATA"]]:
        case ["ascii"]:
            starts = np.cumsum([0, *(layout[i].shape[0] for i in range(len(names)))])
            rows = load_counted_rows(path, len(lines), count, int(starts[-1]))
            values = [rows[:, start] for start in starts[:-1]]
            trailing_count = count_trailing_rows(path, len(lines), count)
        case ["binary"]:
            records = map_records(path, layout, offset, count)
            values = [records[f"f{i}"][:, 0] for i in range(len(names))]
            trailing_count = count_trailing_records(path, offset + records.nbytes, layout.itemsize)
        case ["binary_compressed"]:
            values, trailing_count = _decompress_fields(path, layout, offset, count), 0
        case other:
            raise FormatError(f"has the unknown encoding '{' '.join(other)[:40]}'")

    notes = format_trailing_notes(trailing_count) + check_line_end(path) * (header["DATA"][0].lower() == "ascii")
    # Multi-valued descriptors, such as histograms, are skipped.
    types = {name: layout[i].base for i, name in enumerate(names) if layout[i].shape == (1,) or name in XYZ}
    fields = {name: column for name, column in zip(names, values, strict=True) if name in types}
    if (packed := fields.get("rgb", fields.get("rgba"))) is not None:
        fields |= dict(zip(RGB, _unpack_rgb(packed), strict=True))
    raw = parse_named_columns(fields)
    provided = [float(token) for token in header.get("VIEWPOINT", ())][:7]
    viewpoint = (*provided, *IDENTITY_VIEWPOINT[len(provided) :])
    has_sensor = 1 < height < count or any(viewpoint[:3])
    raw = replace(
        raw,
        sensor=np.array(viewpoint[:3], float) if has_sensor else None,
        viewpoint=viewpoint if np.isfinite(viewpoint).all() else None,
        fields={
            name: downcast_to_integer(column, types.get(name, column.dtype)) for name, column in raw.fields.items()
        },
        notes=notes + format_unread_notes([name for name in names if name not in types and name != "_"]),
    )
    return apply_metadata(raw, parse_metadata_comments(lines))


def _decompress_fields(path: Path, layout: np.dtype, offset: int, count: int) -> list[np.ndarray]:
    """Return the first component of each field. Compressed data is stored in field-major order."""
    import lzf

    packed_size, size = map_records(path, np.dtype("<u4"), offset, 2).tolist()
    packed = map_records(path, np.dtype(np.uint8), offset + 8, packed_size)
    if size != count * layout.itemsize or size > packed_size * _MAX_LZF_RATIO:
        raise FormatError(f"is damaged: its compressed data does not hold {count:,} points")
    data = lzf.decompress(packed.tobytes(), size)
    if data is None or len(data) != size:
        raise FormatError("is damaged: its compressed data does not unpack")
    return [
        np.frombuffer(data, dtype, count, count * start)[:, 0] for dtype, start, *_ in (layout.fields or {}).values()
    ]


def _unpack_rgb(packed: np.ndarray) -> np.ndarray:
    """Return (3, N) uint8 from 0xAARRGGBB, stored as an integer or as the float with the same bits."""
    if packed.dtype == np.float64:
        # ASCII files use either representation, regardless of TYPE.
        is_integer = ((packed == np.rint(packed)) & (packed >= -(2**31)) & (packed < 2**32)).all()
        packed = packed.astype(np.int64).astype("<u4") if is_integer else packed.astype("<f4")
    return np.ascontiguousarray(packed).view(np.uint8).reshape(len(packed), -1).T[2::-1]


def write_pcd(path: Path, columns: dict[str, np.ndarray], comment: str, cloud: Cloud) -> None:
    """Write binary PCD. Viewers transform the points by VIEWPOINT, so it is only copied from a PCD source.

    Any other sensor position is written as a comment.
    """
    viewpoint = (cloud.source and cloud.source.viewpoint) or IDENTITY_VIEWPOINT
    metadata = get_metadata(cloud)
    if any(viewpoint[:3]) and np.array_equal(metadata.get("sensor", ()), viewpoint[:3]):
        del metadata["sensor"]
    fields = {_FIELD_NAMES.get(name, name): values for name, values in columns.items() if name not in RGB}
    if "red" in columns:
        red, green, blue = (columns[name].astype("<u4") for name in RGB)
        fields["rgb"] = (red << 16 | green << 8 | blue).view("<f4")
    records = to_records(fields)
    lines = [
        *(f"# {line}" for line in (comment, *format_metadata_comments(metadata)) if line),
        "VERSION 0.7",
        "FIELDS " + " ".join(fields),
        "SIZE " + " ".join(str(values.itemsize) for values in fields.values()),
        "TYPE " + " ".join(values.dtype.kind.upper() for values in fields.values()),
        "COUNT" + " 1" * len(fields),
        f"WIDTH {len(records)}",
        "HEIGHT 1",
        "VIEWPOINT " + " ".join(repr(value).removesuffix(".0") for value in viewpoint),
        f"POINTS {len(records)}",
        "DATA binary\n",
    ]
    with path.open("wb") as file:
        file.write("\n".join(lines).encode())
        file.write(records.data)
