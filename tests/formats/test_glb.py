"""glTF's linear colours, quantised positions and axes."""

import base64
import io
import json
import struct

import numpy as np
import pytest
import trimesh
from PIL import Image

from pointmend.errors import PointmendError
from pointmend.formats.collection import find_scans
from pointmend.formats.reading import read_mesh, read_scan
from pointmend.formats.scans.glb import GltfDocument
from pointmend.formats.writing import write_geometry
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.frame import AXES

VERTICES = np.array([[0, 0, 0.5], [1, 0, 0], [0, -1, 0]])
LINEAR_GREY = 0.21586  # sRGB's 128


def write_triangle(path, positions, colors, mode=4, scale=1):
    document = GltfDocument()
    stored = {"POSITION": positions, "COLOR_0": colors}
    attributes = {
        name: document.add_accessor(values, normalized=values.dtype.kind != "f") for name, values in stored.items()
    }
    document.layout |= {
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, "scale": [scale] * 3}],
        "materials": [{"pbrMetallicRoughness": {"metallicFactor": 0}}],
        "meshes": [{"primitives": [{"attributes": attributes, "material": 0, "mode": mode}]}],
    }
    path.write_bytes(document.to_bytes())
    return path


@pytest.mark.parametrize("mode", [0, 4])
@pytest.mark.parametrize(("dtype", "max_value"), [("u1", 255), ("<u2", 65535), ("<f4", 1)])
def test_linear_vertex_colors_with_material_are_read(tmp_path, dtype, max_value, mode):
    colors = np.full((3, 4), LINEAR_GREY * max_value).astype(dtype)
    assert (read_scan(write_triangle(tmp_path / "a.glb", VERTICES.astype("<f4"), colors, mode)).colors == 128).all()


def test_normalised_positions_are_scaled(tmp_path):
    path = write_triangle(tmp_path / "a.glb", (VERTICES * 32767).astype("<i2"), np.ones((3, 3), "<f4"), scale=2)
    np.testing.assert_allclose(read_mesh(path).world, 2 * VERTICES, atol=1e-4)


def test_colors_are_written_in_linear_space(tmp_path):
    write_geometry(
        tmp_path / "a.glb", Mesh(VERTICES.astype("f4"), np.array([[0, 1, 2]]), colors=np.full((3, 3), 128, np.uint8))
    )
    data = (tmp_path / "a.glb").read_bytes()
    [length] = struct.unpack_from("<I", data, 12)
    layout = json.loads(data[20 : 20 + length])
    accessor = layout["accessors"][layout["meshes"][0]["primitives"][0]["attributes"]["COLOR_0"]]
    start = 28 + length + layout["bufferViews"][accessor["bufferView"]]["byteOffset"]
    assert accessor["componentType"] == 5126
    np.testing.assert_allclose(np.frombuffer(data, "<f4", 9, start), LINEAR_GREY, atol=1e-5)


@pytest.mark.parametrize("up", AXES)
def test_truth_is_rotated_to_scan_axes(tmp_path, up):
    box = trimesh.creation.box(bounds=[[1, 2, 3], [2, 4, 6]])
    write_geometry(tmp_path / "whole.glb", Mesh(box.vertices.astype("f4"), box.faces), up=up)
    write_geometry(tmp_path / "scan.ply", Cloud.from_world(box.vertices[:5]))
    [entry] = find_scans(tmp_path / "scan.ply", tmp_path / "whole.glb")
    truth = entry.load_truth().world
    np.testing.assert_allclose([truth.min(axis=0), truth.max(axis=0)], box.bounds, atol=1e-5)
    assert (entry.up, find_scans(tmp_path / "whole.glb")[0].up, read_scan(tmp_path / "whole.glb").up) == (
        None,
        "y",
        "y",
    )


def make_document(colors=None):
    document = GltfDocument()
    meshes = [{"primitives": [document.add_primitive(VERTICES, np.array([[0, 1, 2]]), colors)]}]
    document.layout |= {"scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0}], "meshes": meshes}
    return document


def read_document(tmp_path, document):
    (tmp_path / "a.glb").write_bytes(document.to_bytes())
    return read_mesh(tmp_path / "a.glb")


def test_primitive_has_dielectric_material_and_buffer_targets():
    layout = make_document().layout
    material = layout["materials"][layout["meshes"][0]["primitives"][0]["material"]]
    assert material["pbrMetallicRoughness"]["metallicFactor"] == 0
    assert [view["target"] for view in layout["bufferViews"]] == [34962, 34963]


def test_instances_are_transformed_before_their_node(tmp_path):
    document = make_document()
    attributes = {
        "TRANSLATION": document.add_accessor(np.array([[0, 0, 0], [5, 0, 0]], "<f4")),
        "ROTATION": document.add_accessor(np.array([[0, 0, 0, 32767], [0, 0, 32767, 0]], "<i2"), normalized=True),
        "SCALE": document.add_accessor(np.array([[1, 1, 1], [2, 2, 2]], "<f4")),
    }
    extensions = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    document.layout["nodes"][0] |= {"scale": [10, 10, 10], "extensions": extensions}
    document.layout["extensionsRequired"] = [*extensions]
    expected = 10 * np.vstack([VERTICES, VERTICES * [-2, -2, 2] + [5, 0, 0]])
    assert sorted(read_document(tmp_path, document).world.round(4).tolist()) == sorted(expected.tolist())


@pytest.mark.parametrize("name", ["KHR_draco_mesh_compression", "KHR_node_visibility", "ACME_displacement"])
def test_unsupported_required_extension_is_rejected(tmp_path, name):
    document = make_document()
    document.layout["extensionsUsed"] = [name, "KHR_materials_unlit"]
    document.layout["extensionsRequired"] = ["KHR_materials_unlit"]
    assert len(read_document(tmp_path, document).faces) == 1
    document.layout["extensionsRequired"].append(name)
    with pytest.raises(PointmendError, match=name):
        read_document(tmp_path, document)


@pytest.mark.parametrize(
    ("stored", "is_normalised", "transform"),
    [
        (np.array([[0.1, 0.1], [0.9, 0.1], [0.1, 0.9]], "<f4"), False, {}),
        (np.array([[410, 410], [3686, 410], [410, 3686]], "<u2"), True, {"scale": [16, 16]}),
        (np.array([[0, 0], [8, 0], [0, 8]], "<u2"), False, {"scale": [0.1, 0.1], "offset": [0.1, 0.1]}),
        (np.array([[0.9, 0.1], [0.9, 0.9], [0.1, 0.1]], "<f4"), False, {"rotation": np.pi / 2, "offset": [0, 1]}),
    ],
)
def test_texture_transform_is_applied(tmp_path, stored, is_normalised, transform):
    quadrants = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [0, 0, 0]]], np.uint8)
    Image.fromarray(quadrants.repeat(8, 0).repeat(8, 1)).save(png := io.BytesIO(), "png")
    document = make_document()
    primitive = document.layout["meshes"][0]["primitives"][0]
    primitive["attributes"]["TEXCOORD_1"] = document.add_accessor(stored, normalized=is_normalised)
    primitive["material"] = 0
    texture = {"index": 0, "extensions": {"KHR_texture_transform": transform | {"texCoord": 1}}}
    document.layout |= {
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": texture}}],
        "textures": [{"source": 0}],
        "images": [{"uri": "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()}],
    }
    assert read_document(tmp_path, document).colors.tolist() == [[255, 0, 0], [0, 255, 0], [0, 0, 255]]
