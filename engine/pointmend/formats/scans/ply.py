"""PLY: ASCII and both binary byte orders, with arbitrary elements and list properties."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from pointmend.errors import log_and_suppress
from pointmend.formats.metadata import apply_metadata, parse_metadata_comments
from pointmend.formats.raw_data import (
    FormatError,
    RawPointData,
    check_count,
    check_file_size,
    check_line_end,
    check_row_count,
    count_trailing_records,
    format_trailing_notes,
    format_unread_notes,
    map_records,
    open_text,
    read_header_lines,
)
from pointmend.formats.scans.polygons import triangulate_mixed_polygons, triangulate_polygons
from pointmend.formats.text.columns import NORMAL, RGB, downcast_to_integer, parse_named_columns
from pointmend.formats.text.rows import count_trailing_rows, load_counted_rows, load_rows, normalise_nans
from pointmend.geometry.cloud import Mesh

_TYPES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"}
_SIZED_TYPES = {np.dtype(code).name: code for code in "bBhHiIqQefd"}
_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": ""}
_MIN_OPACITY_LOGIT = -3.9  # an alpha of 0.02

# A scalar property is an (N,) array; a list is an (N, n) array, or N sequences where their lengths vary.
_Values = dict[str, np.ndarray | list]


@dataclass
class _PlyElement:
    name: str
    count: int
    types: dict[str, str] = field(default_factory=dict)  # struct codes by property
    length_types: dict[str, str] = field(default_factory=dict)  # struct codes of the list properties' lengths


def read_ply(path: Path) -> RawPointData:
    lines, offset = read_header_lines(path, "end_header")
    byte_order, elements = _parse_header(lines)
    if byte_order:
        element_values, end = _read_binary_elements(path, elements, byte_order, offset)
    else:
        element_values = dict(_read_text_elements(path, elements, len(lines)))
    vertex = next((element for element in elements if element.name == "vertex"), None)
    if vertex is None or not vertex.count:
        raise FormatError("has no points")
    scalars = {name: np.asarray(v) for name, v in element_values["vertex"].items() if name not in vertex.length_types}
    face = element_values.get("face", {})
    polygons = face.get("vertex_indices", face.get("vertex_index"))
    triangulate: Callable = triangulate_polygons if isinstance(polygons, np.ndarray) else triangulate_mixed_polygons
    faces = None if polygons is None else triangulate(polygons)
    sensor = None
    if "view_px" in (camera := element_values.get("camera", {})):
        # PCL always writes a camera element, at the origin if it is unknown.
        position = np.array([camera[f"view_p{axis}"][0] for axis in "xyz"], float)
        sensor = position if position.any() else None
    notes = format_unread_notes(list(vertex.length_types))
    if byte_order:
        last = elements[-1]
        record_size = sum(
            struct.calcsize(code) * (3 if name in last.length_types else 1) for name, code in last.types.items()
        )
        notes += format_trailing_notes(count_trailing_records(path, end, record_size + len(last.length_types)))
    else:
        row_count = sum(element.count for element in elements)
        notes += format_trailing_notes(count_trailing_rows(path, len(lines), row_count)) + check_line_end(path)
        scalars = {name: downcast_to_integer(values, vertex.types[name]) for name, values in scalars.items()}
    invalid_masks = {}
    if "opacity" in scalars and scalars.keys() & {"f_dc_0", "scale_0"}:
        invalid_masks["of invisible splats"] = scalars["opacity"] < _MIN_OPACITY_LOGIT
    raw = parse_named_columns(_convert_splat_colors(scalars))
    raw = replace(raw, faces=faces, sensor=sensor, invalid_masks=invalid_masks, notes=notes)
    return apply_metadata(raw, parse_metadata_comments(lines))


def _convert_splat_colors(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Convert a Gaussian splat's zeroth-order spherical harmonics to colours, and drop its other parameters."""
    if not columns.keys() >= {f"f_dc_{n}" for n in range(3)}:
        return columns
    colors = {name: np.clip(0.5 + columns[f"f_dc_{n}"] / np.sqrt(4 * np.pi), 0, 1) for n, name in enumerate(RGB)}
    splat_prefixes = ("f_dc_", "f_rest_", "scale_", "rot_", "opacity", *NORMAL)
    return colors | {name: values for name, values in columns.items() if not name.startswith(splat_prefixes)}


def _parse_header(lines: list[list[str]]) -> tuple[str, list[_PlyElement]]:
    if [token.lower() for token in lines[0]] != ["ply"]:
        raise FormatError("is no PLY file: it does not start with 'ply'")
    byte_order, codes = None, _TYPES | _SIZED_TYPES
    elements: list[_PlyElement] = []
    for tokens in lines[1:-1]:
        match tokens:
            case ["format", encoding, *_] if encoding in _BYTE_ORDERS:
                byte_order = _BYTE_ORDERS[encoding]
            case ["element", name, count]:
                check_count(int(count), "faces" if name == "face" else "points")
                elements.append(_PlyElement(name, int(count)))
            case ["property", "list", length, item, name] if elements and length in codes and item in codes:
                elements[-1].types[name], elements[-1].length_types[name] = codes[item], codes[length]
            case ["property", type_name, *name_tokens] if elements and type_name in codes:
                check_count(len(elements[-1].types), "properties")
                label = " ".join(name_tokens)
                elements[-1].types[label + "'" * sum(n.rstrip("'") == label for n in elements[-1].types)] = codes[
                    type_name
                ]
            case ["format" | "element" | "property", *_]:
                raise FormatError(f"is damaged: its header has the line '{' '.join(tokens)[:80]}'")
    if byte_order is None:
        raise FormatError("is damaged: its header has no format line")
    return byte_order, [element for element in elements if element.count and element.types]


def _read_binary_elements(
    path: Path, elements: list[_PlyElement], byte_order: str, offset: int
) -> tuple[dict[str, _Values], int]:
    """Return the values by element name, and the byte offset after the last element."""
    data, element_values = map_records(path, np.dtype(np.uint8), 0, path.stat().st_size), dict[str, _Values]()
    for element in elements:
        min_record_size = sum(
            struct.calcsize(element.length_types.get(name, code)) for name, code in element.types.items()
        )
        check_file_size(path, offset + element.count * min_record_size)
        # Usually all records have the same list lengths, so the element can be viewed as one structured array.
        first, _ = _read_records(data, offset, replace(element, count=1), byte_order)
        layout: list[tuple] = []
        for name, code in element.types.items():
            if name in element.length_types:
                layout += [(f"{name} length", byte_order + element.length_types[name])]
                layout += [(name, byte_order + code, (len(first[name][0]),))]
            else:
                layout += [(name, byte_order + code)]
        end = offset + element.count * np.dtype(layout).itemsize
        records = data[offset:end].view(layout) if end <= len(data) else None
        if records is not None and all(
            (records[f"{n} length"] == len(first[n][0])).all() for n in element.length_types
        ):
            element_values[element.name] = {name: records[name] for name in element.types}
        else:
            element_values[element.name], end = _read_records(data, offset, element, byte_order)
        offset = end
    return element_values, offset


def _read_records(data: np.ndarray, offset: int, element: _PlyElement, byte_order: str) -> tuple[_Values, int]:
    """Read `element` record by record. Return its values and the byte offset after it."""
    values: dict[str, list] = {name: [] for name in element.types}
    sizes = {code: struct.calcsize(byte_order + code) for code in _SIZED_TYPES.values()}
    view = data.data
    try:
        for _ in range(element.count):
            for name, code in element.types.items():
                if length_type := element.length_types.get(name):
                    (length,) = struct.unpack_from(byte_order + length_type, view, offset)
                    offset += sizes[length_type]
                    values[name].append(struct.unpack_from(f"{byte_order}{length}{code}", view, offset))
                    offset += length * sizes[code]
                else:
                    values[name] += struct.unpack_from(byte_order + code, view, offset)
                    offset += sizes[code]
    except struct.error:
        raise FormatError(f"is truncated or damaged in its {element.name} data") from None
    return dict(values), offset


def _read_text_elements(path: Path, elements: list[_PlyElement], header_length: int) -> Iterator[tuple[str, _Values]]:
    skipped = 0
    if elements and not elements[0].length_types:
        first, *elements = elements
        rows = load_counted_rows(path, header_length, first.count, len(first.types))
        yield first.name, dict(zip(first.types, rows.T, strict=True))
        skipped = first.count
    with open_text(path) as file:
        lines = islice(filter(str.strip, islice(file, header_length, None)), skipped, None)
        for element in elements:
            yield element.name, _parse_lines(list(islice(lines, element.count)), element)


def _parse_lines(lines: list[str], element: _PlyElement) -> _Values:
    check_row_count(len(lines), element.count, f"{element.name} rows")
    if len(element.types) == len(element.length_types) == 1:
        with log_and_suppress(ValueError):  # polygons of mixed sizes are parsed below
            rows = load_rows(lines)
            if (rows[:, 0] == rows.shape[1] - 1).all():
                return dict.fromkeys(element.types, rows[:, 1:])
    values: dict[str, list] = {name: [] for name in element.types}
    for line in normalise_nans(lines):
        tokens, position = line.split(), 0
        for name in element.types:
            length = int(tokens[position]) if name in element.length_types and position < len(tokens) else 0
            if not 0 <= length < len(tokens) - position:
                raise FormatError(f"is truncated or damaged at the {element.name} row '{line.strip()[:60]}'")
            values[name].append(
                tokens[position + 1 : position + 1 + length]
                if name in element.length_types
                else float(tokens[position])
            )
            position += 1 + length
    return dict(values)


def write_ply(path: Path, records: np.ndarray, comments: list[str], mesh: Mesh | None = None) -> None:
    """Write a structured array of vertices, and a mesh's faces, as little-endian binary."""
    names = {code: name for name, code in _TYPES.items()}
    lines = ["ply", "format binary_little_endian 1.0", *(f"comment {line}" for line in comments if line)]
    lines.append(f"element vertex {len(records)}")
    lines += [f"property {names[records.dtype[name].char]} {name}" for name in records.dtype.names or ()]
    if mesh is not None:
        lines += [f"element face {len(mesh.faces)}", "property list uchar int vertex_indices"]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "end_header\n"]).encode())
        file.write(records.data)
        if mesh is not None:
            faces = np.empty(len(mesh.faces), [("length", "u1"), ("corners", "<i4", (3,))])
            faces["length"], faces["corners"] = 3, mesh.faces
            file.write(faces.data)
