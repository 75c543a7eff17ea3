import json
import struct

import numpy as np
import pytest
import trimesh

import pointmend
from pointmend.errors import PointmendError
from pointmend.formats.labels.files import read_labels
from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.frame import UPRIGHT, make_yaw_rotation
from pointmend.geometry.sampling import sample_surface
from pointmend.scenes.glb import GlbNode, write_nodes
from pointmend.synthesis.primitives import ParameterSampler
from pointmend.synthesis.shapes import GENERATORS
from pointmend_app.cli.main import run_cli

TO_BLENDER = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])  # for row vectors: Blender maps (x, y, z) to (x, -z, y)


def read_glb_json(path):
    data = path.read_bytes()
    return json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])


@pytest.mark.filterwarnings("ignore:.*is shifted by")
@pytest.mark.parametrize(("up", "unit", "translation"), [("z", 1, 0), ("-y", 0.001, 0), ("z", 1, 5e6)])
def test_glb_node_keeps_object_pose_in_blender_axes(tmp_path, up, unit, translation):
    solid = trimesh.creation.box((2, 1, 0.5))
    rotation = make_yaw_rotation(0.7)
    position = np.array([3 + translation, 4, 1.25])
    world = (solid.vertices @ rotation + position) @ UPRIGHT[up] / unit
    cloud = Cloud.from_world(world)
    mesh = Mesh(cloud.points, solid.faces, cloud.origin, np.full((8, 3), 128, np.uint8))
    box = Box(cloud.origin, np.ones(3), rotation @ UPRIGHT[up])
    note = write_nodes(path := tmp_path / "a.glb", [GlbNode("<sofa>_1", "<sofa>", mesh, box)], up, unit)
    offset = json.loads(path.with_name("a.glb.offset.json").read_text())["offset"] if translation else np.zeros(3)
    assert bool(note) == bool(translation)
    assert read_glb_json(path)["nodes"][0]["extras"] == {"category": "<sofa>"}
    scene = trimesh.load_scene(path)
    matrix, name = scene.graph["<sofa>_1"]
    assert (matrix[:3, 3] + offset) @ TO_BLENDER == pytest.approx(position - [0, 0, 0.25], abs=1e-5)
    assert matrix[:3, 2] @ TO_BLENDER == pytest.approx(rotation[0])
    local = scene.geometry[name]
    assert local.bounds == pytest.approx(np.array([[-0.5, 0, -1], [0.5, 0.5, 1]]), abs=1e-5)
    assert local.volume > 0
    assert np.allclose(local.vertex_normals[local.faces], local.face_normals[:, None], atol=1e-5)
    assert (pointmend.read(path).colors == 128).all()


@pytest.fixture
def room(tmp_path):
    """A floor at z = 2, a wall, and a chair that faces y, in millimetres."""
    rng = np.random.default_rng(0)
    chair = sample_surface(GENERATORS["chair"](ParameterSampler(1)).to_mesh(), 1500, rng) @ make_yaw_rotation(
        np.pi / 2
    ) + [2, 2, 0]
    points = np.concatenate([chair, rng.random((8000, 3)) * [4, 4, 0], rng.random((5000, 3)) * [0, 4, 2.5]])
    cloud = Cloud.from_world((points + np.array([0, 0, 2])) * 1000, sensor=np.array([3e3, 4e3, 3.5e3]))
    pointmend.write(tmp_path / "room.ply", cloud)
    return tmp_path / "room.ply"


def test_extract_command_writes_scans_labels_and_glb(room, tmp_path, capsys):
    command = ["extract", str(room), "--propose", "--glb", "-o", str(output_directory := tmp_path / "out")]
    assert run_cli(command) == 0
    cloud, chair = pointmend.read(room), pointmend.read(output_directory / "chair/room_1.ply")
    labels = read_labels(output_directory / "labels/room.npy", cloud)
    assert labels.names == {1: "chair"}
    assert np.allclose(chair.world, cloud.world[labels.numbers == 1], atol=1e-3)
    assert (labels.numbers[:1500] == 1).mean() > 0.9
    assert not labels.numbers[1500:].any()
    assert chair.metres_per_unit == 0.001
    assert chair.ground == pytest.approx([0, 0, 1, 2000], abs=5)
    assert chair.sensor.tolist() == cloud.sensor.tolist()
    [label] = read_labels(output_directory / "labels/room.json", cloud).boxes
    assert label.box.axes[0, 1] > 0.95
    assert label.box.corners[:, 2].min() == pytest.approx(2000, abs=5)
    [node] = read_glb_json(output_directory / "room.glb")["nodes"]
    assert node["name"] == "chair_1"
    assert node["translation"] @ TO_BLENDER == pytest.approx([2, 2, 2], abs=0.1)
    assert run_cli(command) == 1
    assert "room.glb: exists already" in capsys.readouterr().err


def test_extract_completes_labelled_objects_and_rejects_invalid_outputs(room, tmp_path):
    np.save(tmp_path / "room.npy", pointmend.read(room).world)
    np.save(tmp_path / "labels.npy", np.repeat([4, 0], [1500, 13_000]))
    scene = pointmend.extract(tmp_path / "room.npy", labels=tmp_path / "labels.npy")
    assert [
        (scene_object.number, scene_object.category, len(scene_object.indices)) for scene_object in scene.objects
    ] == [(4, "chair", 1500)]
    for name, cause in (("room.npy", "is the input"), ("a.txt", "no calibration"), ("a.obj", "can be written as")):
        with pytest.raises(PointmendError, match=cause):
            scene.write(tmp_path / name, overwrite=True)
