"""OBJ and STL through trimesh, with checks for corruption that trimesh ignores."""

import io
import itertools
import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pointmend.atomic import write_atomically
from pointmend.formats.output_marker import OUTPUT_MARKER
from pointmend.formats.raw_data import (
    FormatError,
    RawPointData,
    check_count,
    check_file_size,
    concatenate_scans,
    count_trailing_records,
    format_trailing_notes,
    map_records,
    open_text,
)
from pointmend.formats.text.columns import find_color_maximum
from pointmend.formats.text.rows import load_rows, normalise_nans
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.meshing.texture import encode_obj

_OBJ_VERTEX = re.compile(r"^[ \t]*v[ \t].*", re.MULTILINE)
_OBJ_COLOR = re.compile(r"^([ \t]*+v(?:[ \t]++[^\s#]++){3})((?:[ \t]++[^\s#]++){3})", re.MULTILINE)
_STL_FACE = np.dtype([("normal", "<f4", (3,)), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])

# Without a handler, trimesh's warnings about corrupt files would be printed with their tracebacks.
logging.getLogger("trimesh").addHandler(logging.NullHandler())


def read_obj(path: Path) -> RawPointData:
    """Read an OBJ file as mesh programs do: vertices are split along seams, and unreferenced ones are dropped."""
    return load_scene_geometry(path, _read_obj_text(path).encode())


def read_obj_rows(path: Path) -> RawPointData:
    """Read an OBJ file with one vertex per `v` line, in file order."""
    text, counter = _read_obj_text(path), itertools.count()
    vertex_data = load_scene_geometry(path, "\n".join(map(str.strip, _OBJ_VERTEX.findall(text))).encode())
    if not re.search(r"\n[ \t]*f[ \t]", text):
        return vertex_data
    # trimesh reorders vertices, so pass each vertex's index as its x coordinate.
    indexed_data = load_scene_geometry(path, _OBJ_VERTEX.sub(lambda _: f"v {next(counter)} 0 0", text).encode())
    rows, count, colors = indexed_data.xyz[0].astype(np.intp), len(vertex_data.xyz[0]), vertex_data.colors
    if indexed_data.colors is not None:
        vertex_colors = np.zeros((3, count), np.uint8)
        vertex_colors[:, rows] = indexed_data.colors
        colors = list(vertex_colors)
    return replace(
        vertex_data,
        colors=colors,
        faces=rows[indexed_data.faces],
        vertex_count=len(rows) if 2 * len(rows) > count else None,
    )


def _read_obj_text(path: Path) -> str:
    with open_text(path) as file:
        text = "".join(normalise_nans(file)).replace("\\\n", "")
    incomplete_pattern = r"(?:[ \t]++[^\s\\]++){0,2}+[ \t]*+"
    # Modelling programs write degenerate faces of one or two vertices. One without a newline indicates truncation.
    text = re.sub(rf"\nf{incomplete_pattern}(?=\n)", "", text)
    if incomplete_match := re.search(rf"\n[vf]{incomplete_pattern}(?=\n|\Z)", text):
        raise FormatError(f"is truncated or damaged at the line '{incomplete_match[0].strip()[:60]}'")
    if "," in text and (comma_match := re.search(r"^v[ \t][^#\n,]*,.*", text, re.MULTILINE)):
        raise FormatError(f"has commas in the line '{comma_match[0][:60]}', and OBJ needs decimal points")
    colors = [match[2] for match in itertools.islice(_OBJ_COLOR.finditer(text), 100_000)]
    if colors and (maximum := find_color_maximum(list(load_rows(colors).T))) > 1:  # trimesh clips colours to 1
        return _OBJ_COLOR.sub(lambda m: m[1] + "".join(f" {float(value) / maximum}" for value in m[2].split()), text)
    return text


def read_stl(path: Path) -> RawPointData:
    size = path.stat().st_size
    with path.open("rb") as file:
        header = file.read(512)
    count = int.from_bytes(header[80:84], "little")
    if size != 84 + count * _STL_FACE.itemsize and b"\0" not in header and b"solid" in header[:80].lower():
        text = path.read_bytes()
        if b"endsolid" not in text[-512:].lower():
            raise FormatError("is truncated: it does not end with 'endsolid'")
        raw = load_scene_geometry(path, text.decode("ascii", "ignore").encode())
        if raw.faces is None or len(raw.faces) != text.lower().count(b"endfacet"):
            raise FormatError("is damaged: some of its facets cannot be read")
        return raw
    check_file_size(path, 84 + count * _STL_FACE.itemsize)
    check_count(count, "faces")
    vertices = map_records(path, _STL_FACE, 84, count)["corners"].reshape(-1, 3)
    trailing_count = count_trailing_records(path, 84 + count * _STL_FACE.itemsize, _STL_FACE.itemsize)
    return RawPointData(
        list(vertices.T), faces=np.arange(3 * count).reshape(-1, 3), notes=format_trailing_notes(trailing_count)
    )


def load_scene_geometry(path: Path, data: bytes) -> RawPointData:
    """Return all geometry in the file contents `data`, with the scene graph's transforms applied."""
    import trimesh

    resolver = trimesh.resolvers.FilePathResolver(path)
    scene = trimesh.load_scene(io.BytesIO(data), path.suffix[1:].lower(), resolver=resolver, process=False)
    instances = [(matrix, scene.geometry[name]) for matrix, name in map(scene.graph.get, scene.graph.nodes_geometry)]
    instances = [(matrix, part) for matrix, part in instances if isinstance(part, trimesh.Trimesh | trimesh.PointCloud)]
    check_count(sum(len(part.vertices) for _, part in instances))
    check_count(sum(len(getattr(part, "faces", ())) for _, part in instances), "faces")
    parts, faces, vertex_offset = [], [np.zeros((0, 3), np.int64)], 0
    colors = {key: _get_vertex_colors(part) for key, part in {id(part): part for _, part in instances}.items()}
    for matrix, part in instances:
        parts.append(RawPointData(list(trimesh.transform_points(part.vertices, matrix).T), colors[id(part)]))
        part_faces = np.asarray(getattr(part, "faces", faces[0])).reshape(-1, 3)
        if part_faces.size and part_faces.max() >= len(part.vertices):
            raise FormatError("is damaged: a face uses a vertex that it does not have")
        faces.append(vertex_offset + (part_faces[:, ::-1] if np.linalg.det(matrix) < 0 else part_faces))
        vertex_offset += len(part.vertices)
    return replace(concatenate_scans(parts), faces=np.concatenate(faces))


def _get_vertex_colors(part: Any) -> list[np.ndarray] | None:
    visual = part.visual
    if visual.kind == "texture" and visual.uv is not None:
        material = visual.material
        image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
        # trimesh substitutes a 2 × 2 grey image for a missing texture.
        colors = material.to_color(visual.uv) if image is not None and min(image.size) > 2 else None
    else:
        colors = visual.vertex_colors if visual.kind == "vertex" else None
    return list(np.asarray(colors).T[:3]) if colors is not None and len(colors) == len(part.vertices) else None


def get_material_paths(path: Path) -> list[Path]:
    """Return the paths of the material and the image of a textured mesh at `path`; none unless it is an OBJ."""
    return [path.with_name(path.name + suffix) for suffix in (".mtl", ".png") if path.suffix.lower() == ".obj"]


def write_mesh(path: Path, item: Mesh, material_paths: list[Path]) -> None:
    """Write `item` in its world coordinates, as STL or OBJ by the suffix of `path`, and any texture beside it."""
    import trimesh

    mesh = trimesh.Trimesh(vertices := item.world, item.faces, vertex_colors=item.colors, process=False)
    if path.suffix.lower() == ".stl":
        path.write_bytes(OUTPUT_MARKER.encode().ljust(80) + mesh.export(file_type="stl")[80:])
        return
    # OBJ uses fixed decimals: enough for nine significant digits of the mesh's extent.
    digits = max(4, 9 - int(np.log10(np.ptp(vertices, axis=0).max() or 1)))
    if item.texture is None:
        text = mesh.export(file_type="obj", digits=digits, header=OUTPUT_MARKER, include_normals=False)
    else:
        text, *contents = encode_obj(item, item.texture, digits, OUTPUT_MARKER, *(p.name for p in material_paths))
        for material_path, content in zip(material_paths, contents, strict=True):
            with write_atomically(material_path) as temporary_path:
                temporary_path.write_bytes(content)
    path.write_bytes(text.encode(errors="surrogateescape"))
