"""GLB. Attributes that trimesh would misread are decoded first; trimesh then applies the scene graph."""

import json
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pointmend.formats.output_marker import OUTPUT_MARKER
from pointmend.formats.raw_data import METRE_UNITS, FormatError, RawPointData, check_file_size
from pointmend.formats.scans.meshes import load_scene_geometry
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.meshing.texture import encode_png, split_at_seams

_INSTANCING, _TEXTURE_TRANSFORM = "EXT_mesh_gpu_instancing", "KHR_texture_transform"
_APPLIED_EXTENSIONS = (_INSTANCING, _TEXTURE_TRANSFORM, "KHR_mesh_quantization", "EXT_texture_webp")
_APPEARANCE_PREFIXES = ("KHR_materials_", "KHR_lights_", "KHR_texture_", "EXT_texture_")  # no effect on geometry
# glTF's default material is metallic. Vertex colours multiply the first of these; the second is for uncoloured meshes.
_MATERIALS = [
    {"name": name, "pbrMetallicRoughness": {"baseColorFactor": [*[lightness] * 3, 1], "metallicFactor": 0}}
    for name, lightness in (("scanned", 1.0), ("plain", 0.6))
]
_VERTEX_TARGET, _INDEX_TARGET = 34962, 34963
# Shared accessors and instances multiply a file's data. These bound the elements that reading may create.
_BASE_ELEMENT_LIMIT, _ELEMENTS_PER_BYTE, _ELEMENTS_PER_PRIMITIVE = 2_000_000, 32, 200
_COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_ACCESSOR_TYPES = ("SCALAR", "VEC2", "VEC3", "VEC4")


class GltfDocument:
    """A glTF JSON document and its single binary buffer."""

    def __init__(self, layout: dict[str, Any] | None = None, data: bytes = b"") -> None:
        self.layout: dict[str, Any] = layout or {"asset": {"version": "2.0", "generator": OUTPUT_MARKER}}
        self._data, self._parts, self._size = data, [data], len(data)

    def read_accessor(self, index: int, is_color: bool = False) -> np.ndarray:
        """Return the (N, width) values of accessor `index`, with normalised integers scaled to [-1, 1]."""
        if "sparse" in (accessor := self.layout["accessors"][index]):
            raise FormatError("has sparse accessors; export it without them")
        view = self.layout["bufferViews"][accessor["bufferView"]]
        dtype = np.dtype(_COMPONENT_TYPES[accessor["componentType"]])
        width = 1 + _ACCESSOR_TYPES.index(accessor["type"])
        start = view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
        strides = (view.get("byteStride", width * dtype.itemsize), dtype.itemsize)
        stored = np.ndarray((accessor["count"], width), dtype, self._data, start, strides)
        is_normalised = dtype.kind != "f" and (is_color or accessor.get("normalized"))
        return np.maximum(stored / np.iinfo(dtype).max, -1) if is_normalised else stored

    def add_accessor(self, values: np.ndarray, target: int = _VERTEX_TARGET, **properties: Any) -> int:
        """Append the (N, width) `values` to the buffer, and return the new accessor's index."""
        view = self._add_view(values.tobytes(), target=target)
        component_type = next(code for code, dtype in _COMPONENT_TYPES.items() if values.dtype == dtype)
        shape = {"type": _ACCESSOR_TYPES[values.shape[1] - 1], "count": len(values)}
        return self._add_entry("accessors", bufferView=view, componentType=component_type, **shape, **properties)

    def _add_view(self, data: bytes, **properties: Any) -> int:
        offset = self._size + -self._size % 4
        self._parts += [bytes(offset - self._size), data]
        self._size = offset + len(data)
        return self._add_entry("bufferViews", buffer=0, byteOffset=offset, byteLength=len(data), **properties)

    def _add_entry(self, key: str, **entry: Any) -> int:
        self.layout.setdefault(key, []).append(entry)
        return len(self.layout[key]) - 1

    def add_mesh(self, mesh: Mesh, normals: np.ndarray | None = None) -> dict[str, Any]:
        """Return a primitive of `mesh.world`, with its texture or else its colours, and the (V, 3) unit `normals`."""
        if mesh.texture is None:
            primitive = self.add_primitive(mesh.world, mesh.faces, mesh.colors)
        else:
            indices, uv, faces = split_at_seams(mesh.faces, mesh.texture)
            primitive = self.add_primitive(mesh.world[indices], faces, None)
            primitive["attributes"]["TEXCOORD_0"] = self.add_accessor(uv.astype("<f4"))
            image = self._add_entry("images", bufferView=self._add_view(encode_png(mesh.texture)), mimeType="image/png")
            pbr = {"baseColorTexture": {"index": self._add_entry("textures", source=image)}, "metallicFactor": 0}
            primitive["material"] = self._add_entry("materials", name=f"texture {image}", pbrMetallicRoughness=pbr)
            normals = None if normals is None else normals[indices]
        if normals is not None:
            primitive["attributes"]["NORMAL"] = self.add_accessor(normals.astype("<f4"))
        return primitive

    def add_primitive(self, vertices: np.ndarray, faces: np.ndarray, colors: np.ndarray | None) -> dict[str, Any]:
        """Return a mesh primitive. `colors` are sRGB bytes, stored as linear floats, because linear bytes lose
        precision."""
        positions = vertices.astype("<f4")
        bounds = {"min": positions.min(axis=0).tolist(), "max": positions.max(axis=0).tolist()}
        attributes = {"POSITION": self.add_accessor(positions, **bounds)}
        if colors is not None:
            srgb = colors / 255
            linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
            attributes["COLOR_0"] = self.add_accessor(linear.astype("<f4"))
        self.layout.setdefault("materials", [*_MATERIALS])
        indices = self.add_accessor(faces.astype("<u4").reshape(-1, 1), _INDEX_TARGET)
        return {"attributes": attributes, "indices": indices, "material": int(colors is None)}

    def to_bytes(self) -> bytes:
        data = b"".join([*self._parts, bytes(-self._size % 4)])
        self.layout.setdefault("buffers", [{}])[0]["byteLength"] = len(data)
        text = json.dumps(self.layout).encode()
        text += b" " * (-len(text) % 4)
        header = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(data), len(text), b"JSON")
        return b"".join([header, text, struct.pack("<I4s", len(data), b"BIN"), data])


def read_glb(path: Path) -> RawPointData:
    data = path.read_bytes()
    if not data.startswith(b"glTF"):
        raise FormatError("is no GLB file: it does not start with 'glTF'")
    check_file_size(path, 20)
    length, json_length = struct.unpack_from("<II", data, 8)
    check_file_size(path, length)
    layout = json.loads(data[20 : 20 + json_length])
    required = [name for name in layout.get("extensionsRequired", ()) if name not in _APPLIED_EXTENSIONS]
    if unknown := [name for name in required if not name.startswith(_APPEARANCE_PREFIXES)]:
        advice = "compression" if "compression" in unknown[0] else "that extension"
        raise FormatError(f"requires {unknown[0][:60]}, which is not supported; export it without {advice}")
    if len(buffers := layout.get("buffers", ())) != 1 or "uri" in buffers[0]:
        raise FormatError("keeps its geometry outside its binary chunk" if buffers else "has no points")
    _check_expansion(layout, len(data))
    document = GltfDocument(layout, data[28 + json_length : length])
    _expand_instances(document)
    _decode_attributes(document)
    notes = tuple(f"requires {name[:60]}, which is ignored; colours may differ" for name in required[:3])
    return replace(load_scene_geometry(path, document.to_bytes()), units=METRE_UNITS, notes=notes)


def _get_instance_attributes(node: dict[str, Any]) -> dict[str, int]:
    return node.get("extensions", {}).get(_INSTANCING, {}).get("attributes", {}) if "mesh" in node else {}


def _check_expansion(layout: dict[str, Any], file_size: int) -> None:
    """Raise `FormatError` if the nodes are not trees, or if `layout` expands to far more than `file_size` bytes."""
    nodes, counts = layout.get("nodes", ()), [abs(accessor["count"]) for accessor in layout["accessors"]]
    children = [child for node in nodes for child in node.get("children", ())]
    roots = {root for scene in layout.get("scenes", ()) for root in scene.get("nodes", ())}
    if len({*children, *roots}) < len(children) + len(roots) or min([0, *children, *roots]) < 0:
        raise FormatError("is damaged: a node has more than one parent")

    def count_elements(primitive: dict[str, Any]) -> int:
        indices = [*primitive["attributes"].values(), primitive.get("indices", primitive["attributes"]["POSITION"])]
        return _ELEMENTS_PER_PRIMITIVE + 2 * max(counts[index] for index in indices)

    sizes = [sum(map(count_elements, mesh["primitives"])) for mesh in layout.get("meshes", ())]
    total = sum(counts) + sum(sizes) + sum(abs(view["byteLength"]) for view in layout["bufferViews"])
    for node in (node for node in nodes if "mesh" in node):
        instance_count = max((counts[index] for index in _get_instance_attributes(node).values()), default=1)
        total += instance_count * max(sizes[node["mesh"]], _ELEMENTS_PER_PRIMITIVE)
    if not total <= _BASE_ELEMENT_LIMIT + _ELEMENTS_PER_BYTE * file_size:
        raise FormatError(f"is damaged, or has too many instances: its {file_size:,} bytes claim far more geometry")


def _expand_instances(document: GltfDocument) -> None:
    """Replace the mesh of each instanced node by one child node per instance."""
    for node in [*(nodes := document.layout.get("nodes", []))]:
        attributes = _get_instance_attributes(node)
        if names := [name for name in ("translation", "rotation", "scale") if name.upper() in attributes]:
            columns, mesh = [document.read_accessor(attributes[n.upper()]).tolist() for n in names], node.pop("mesh")
            node["children"] = [*node.get("children", ()), *range(len(nodes), len(nodes) + len(columns[0]))]
            nodes += [{"mesh": mesh, **dict(zip(names, row, strict=True))} for row in zip(*columns, strict=True)]


def _decode_attributes(document: GltfDocument) -> None:
    """Convert linear vertex colours to sRGB bytes, and make TEXCOORD_0 the transformed base-colour coordinates.

    Untextured materials, which would hide the vertex colours, are removed.
    """
    layout = document.layout
    for primitive in (item for mesh in layout.get("meshes", ()) for item in mesh["primitives"]):
        attributes = primitive["attributes"]
        document.read_accessor(attributes["POSITION"])  # rejects sparse and missing data, which trimesh reads as zeros
        if "COLOR_0" in attributes:
            linear = np.clip(np.nan_to_num(document.read_accessor(attributes["COLOR_0"], is_color=True)[:, :3]), 0, 1)
            srgb = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
            attributes["COLOR_0"] = document.add_accessor(np.rint(255 * srgb).astype("u1"))
        material = layout["materials"][primitive["material"]] if "material" in primitive else {}
        texture = material.get("pbrMetallicRoughness", {}).get("baseColorTexture", {})
        transform = texture | texture.get("extensions", {}).get(_TEXTURE_TRANSFORM, {})
        if texture and (name := f"TEXCOORD_{transform.get('texCoord', 0)}") in attributes:
            cosine, sine = np.cos(angle := transform.get("rotation", 0)), np.sin(angle)
            scaled = document.read_accessor(attributes[name]) * np.array(transform.get("scale", 1), float).reshape(-1)
            uv = scaled @ [[cosine, -sine], [sine, cosine]] + np.array(transform.get("offset", 0), float).reshape(-1)
            attributes["TEXCOORD_0"] = document.add_accessor(uv.astype("<f4"))
        elif "COLOR_0" in attributes:
            primitive.pop("material", None)


def write_glb(path: Path, mesh: Mesh) -> None:
    """Write `mesh`, whose world coordinates are in metres with y up."""
    document = GltfDocument()
    meshes = [{"primitives": [document.add_mesh(mesh)]}]
    document.layout |= {"scene": 0, "scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0}], "meshes": meshes}
    path.write_bytes(document.to_bytes())
