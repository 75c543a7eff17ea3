"""OFF meshes, including ModelNet's variant without whitespace between the keyword and the counts."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pointmend.formats.raw_data import (
    FormatError,
    RawPointData,
    check_count,
    check_file_size,
    check_row_count,
    format_trailing_notes,
    open_text,
)
from pointmend.formats.scans.polygons import triangulate_mixed_polygons
from pointmend.formats.text.rows import load_rows, normalise_nans


def read_off(path: Path) -> RawPointData:
    with open_text(path) as file:
        lines = filter(None, (line.partition("#")[0].strip() for line in normalise_nans(file)))
        keyword = re.fullmatch(r"(?:ST)?(C?)(N?)OFF\s*(.*)", next(lines, ""))
        if not keyword:
            raise FormatError("is no OFF file: it does not start with 'OFF'")
        has_colors, has_normals, counts = keyword.groups()
        vertex_count, face_count = map(int, (counts or next(lines, "")).split()[:2])
        check_count(vertex_count)
        check_count(face_count, "faces")
        check_file_size(path, 6 * vertex_count + 2 * face_count)
        if not vertex_count:
            raise FormatError("has no points")
        vertices = load_rows(islice(lines, vertex_count))
        check_row_count(len(vertices), vertex_count)
        polygons = list(_parse_polygons(islice(lines, face_count)))
        check_row_count(len(polygons), face_count, "faces")
        notes = format_trailing_notes(sum(1 for _ in lines))
    x, y, z, *attributes = vertices.T
    normals, attributes = (
        (attributes[:3], attributes[3:]) if has_normals and len(attributes) >= 3 else (None, attributes)
    )
    colors = attributes[:3] if has_colors and len(attributes) >= 3 else None
    return RawPointData((x, y, z), colors, normals, faces=triangulate_mixed_polygons(polygons), notes=notes)


def _parse_polygons(lines: Iterator[str]) -> Iterator[list[str]]:
    for line in lines:
        vertex_count, *tokens = line.split()
        if not 0 <= int(vertex_count) <= len(tokens):
            raise FormatError(f"is truncated or damaged at the face '{line[:60]}'")
        yield tokens[: int(vertex_count)]
