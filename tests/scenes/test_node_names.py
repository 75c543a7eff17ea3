import json

import numpy as np

from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Mesh
from pointmend.scenes.glb import GlbNode, write_nodes


def test_unprintable_characters_are_replaced_in_glb_names(tmp_path):
    mesh, box = Mesh(np.eye(3, dtype=np.float32), np.array([[0, 1, 2]])), Box(np.zeros(3), np.ones(3), np.eye(3))
    write_nodes(path := tmp_path / "scene.glb", [GlbNode("a\0/机\ud800_1", "a\0/机\ud800", mesh, box)], "z", 1.0)
    data = path.read_bytes()
    [node] = json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])["nodes"]
    assert node["name"] == "a_/机__1"
    assert node["extras"]["category"] == "a_/机_"
