"""Seeded fuzzing of the PLY, PCD and GLB parsers in a child process with a memory cap.

Run as a script, this file reads every file in the directory that it is given, and prints those that fail.
"""

import copy
import json
import random
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pointmend.errors import PointmendError
from pointmend.formats.reading import read_scan
from pointmend.formats.scans.glb import GltfDocument

MEMORY_CAP = 256 << 20  # bytes of address space, beyond that of the imported libraries
MUTATION_COUNT = 60
NUMBERS = [0, -1, 1, 3, 255, 65536, 99_999_999, 400_000_000, 2**31, 2**63, 1e308]
VERTICES = np.random.default_rng(0).random((12, 3)).astype("<f4")
FACES = np.arange(12).reshape(4, 3)


def make_ply_and_pcd_files():
    import lzf

    text = "".join(f"{x} {y} {z}\n" for x, y, z in VERTICES).encode()
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    ply = f"ply\nformat {{}} 1.0\nelement vertex 12\n{properties}element face 2\n"
    ply += "property list uint int vertex_indices\nend_header\n"
    pcd = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 12\nHEIGHT 1\nPOINTS 12\nDATA {}\n"
    polygons, packed = struct.pack("<9i", 3, 0, 1, 2, 4, 3, 4, 5, 6), lzf.compress(VERTICES.T.tobytes(), 999)
    return {
        "text.ply": ply.format("ascii").encode() + text + b"3 0 1 2\n4 3 4 5 6\n",
        "binary.ply": ply.format("binary_little_endian").encode() + VERTICES.tobytes() + polygons,
        "text.pcd": pcd.format("ascii").encode() + text,
        "binary.pcd": pcd.format("binary").encode() + VERTICES.tobytes(),
        "packed.pcd": pcd.format("binary_compressed").encode() + struct.pack("<II", len(packed), 144) + packed,
    }


def make_glb_document(vertices=VERTICES, instance_count=2):
    document = GltfDocument()
    meshes = [{"primitives": [document.add_primitive(vertices, FACES, np.zeros(vertices.shape, np.uint8))]}]
    attributes = {"TRANSLATION": document.add_accessor(np.zeros((instance_count, 3), "<f4"))}
    nodes = [{"children": [1]}, {"mesh": 0, "extensions": {"EXT_mesh_gpu_instancing": {"attributes": attributes}}}]
    document.layout |= {"scenes": [{"nodes": [0]}], "nodes": nodes, "meshes": meshes}
    return document


def mutate_bytes(data, rng):
    if rng.random() < 0.6:
        number = rng.choice(list(re.finditer(rb"\d+", data))[:16])
        return data[: number.start()] + str(rng.choice(NUMBERS)).encode() + data[number.end() :]
    offset = rng.randrange(len(data))
    patch = rng.choice([b"\xff\xff\xff\x7f", b"\xff\xff\xff\x00", b"\n", rng.randbytes(4)])
    return data[:offset] + patch + data[offset + rng.choice([0, len(patch), len(data)]) :]


def mutate_glb(document, rng):
    """Return `document` with one JSON number replaced, so that its container stays valid."""
    mutated, text = copy.deepcopy(document), json.dumps(document.layout)
    number = rng.choice(list(re.finditer(r"(?<=[ \[])\d+(?=[,\]}])", text)))
    mutated.layout = json.loads(text[: number.start()] + str(rng.choice(NUMBERS)) + text[number.end() :])
    return mutated.to_bytes()


def make_expansion_bombs():
    """Return small files that describe gigabytes of data, or a cycle, by name."""
    documents = {name: make_glb_document(np.tile(VERTICES, (1000, 1))) for name in ("views", "primitives", "cycle")}
    documents["views"].layout["bufferViews"] *= 2000
    documents["primitives"].layout["meshes"][0]["primitives"] *= 3000
    documents["cycle"].layout["nodes"][1]["children"] = [0]
    documents["instances"] = make_glb_document(np.tile(VERTICES, (1000, 1)), 10_000)
    properties = b"ply\nformat ascii 1.0\nelement vertex 1\n" + b"property int x\n" * 60_000 + b"end_header\n"
    return {f"{name}.glb": document.to_bytes() for name, document in documents.items()} | {"names.ply": properties}


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
def test_each_input_gives_cloud_or_one_line_within_memory_cap(tmp_path):
    rng, document = random.Random(0), make_glb_document()
    valid_files = make_ply_and_pcd_files() | {"a.glb": document.to_bytes()}
    files = make_expansion_bombs() | {f"valid-{name}": data for name, data in valid_files.items()}
    for index in range(MUTATION_COUNT):
        files |= {f"{index}-{name}": mutate_bytes(data, rng) for name, data in valid_files.items()}
        files |= {f"{index}-json-{number}.glb": mutate_glb(document, rng) for number in range(2)}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    result = subprocess.run([sys.executable, __file__, tmp_path], capture_output=True, text=True, timeout=600)
    assert result.stderr == ""
    assert result.stdout == f"{len(files)} files\n"


def read_with_memory_cap(directory):
    import resource

    for path in directory.glob("valid-*"):  # also loads the libraries
        read_scan(path)
    limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + MEMORY_CAP
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    for path in (paths := sorted(directory.iterdir())):
        try:
            assert np.isfinite(read_scan(path).world).all()
        except PointmendError as error:
            cause = str(error).removeprefix(f"{path}: ")
            if cause == str(error) or re.search(r"\n|memory|Error|file \(", cause):
                print(error)
    print(f"{len(paths)} files")


if __name__ == "__main__":
    read_with_memory_cap(Path(sys.argv[1]))
