"""Every interface writes meshes and boxes in the unit and the axes that the output format requires."""

import json

import numpy as np
import pyproj
import pytest
import trimesh

import pointmend
from pointmend.formats.labels.files import read_labels
from pointmend.formats.writing import write_geometry
from pointmend.geometry.cloud import Cloud
from pointmend.networks.files import save_model
from pointmend_app.cli.main import run_cli

US_FOOT = 1200 / 3937
COLUMN = trimesh.creation.box(bounds=[[0, 0, 0], [0.4, 0.4, 1]]).sample(1500, seed=0)


def test_glb_is_in_metres_and_upright_from_cli_and_python(tiny_model, tmp_path):
    scan_path, model_path = tmp_path / "scan.csv", tmp_path / "model.safetensors"
    np.savetxt(scan_path, COLUMN[:, [2, 0, 1]] * 1000, "%.2f", ",", header="X (mm),Y (mm),Z (mm)", comments="")
    save_model(tiny_model, model_path)
    options = ["--model", str(model_path), "--up", "x", "--format", "glb", "--detail", "0.25"]
    assert run_cli(["complete", str(scan_path), "-o", str(tmp_path / "out"), *options, "--mesh-method", "surface"]) == 0
    mesh = pointmend.to_mesh(pointmend.complete(scan_path, model_path, up="x"), detail=0.25, mesh_method="surface")
    assert pointmend.write(tmp_path / "python.glb", mesh) is None
    for path in (tmp_path / "out/scan.glb", tmp_path / "python.glb"):
        assert trimesh.load_mesh(path).extents[1] == pytest.approx(np.ptp(mesh.vertices[:, 0]) / 1000, rel=1e-3)


def test_boxes_use_the_vertical_unit_of_the_crs(tiny_model, tmp_path):
    floor = np.random.default_rng(0).uniform([-2, -2, 0], [2, 2, 0], (1500, 3))
    stored = (np.vstack([COLUMN, floor]) + np.array([500_000, 4_000_000, 100])) / [1, 1, US_FOOT]
    write_geometry(tmp_path / "scene.las", Cloud.from_world(stored, crs=pyproj.CRS("EPSG:26918+6360").to_wkt()))
    np.save(tmp_path / "labels.npy", np.repeat([1, 0], 1500))
    scene = pointmend.extract(tmp_path / "scene.las", tiny_model, labels=tmp_path / "labels.npy")
    scene.write(tmp_path / "boxes.json")
    [written], box = json.loads((tmp_path / "boxes.json").read_text())["objects"], scene.objects[0].box
    assert written["centroid"]["z"] == pytest.approx(box.centre[2] / US_FOOT)
    assert written["dimensions"]["height"] == pytest.approx(box.size[2] / US_FOOT)
    [label] = read_labels(tmp_path / "boxes.json", scene.cloud).boxes
    np.testing.assert_allclose(label.box.corners, box.corners, rtol=0, atol=1e-5)


def test_extract_takes_columns_and_states_the_assumed_unit(tmp_path, capsys):
    np.save(tmp_path / "scene.npy", np.column_stack([np.arange(1500) % 16, COLUMN]))
    np.savetxt(tmp_path / "labels.txt", np.ones(1500), "%d")
    arguments = [tmp_path / "scene.npy", "--labels", tmp_path / "labels.txt", "-o", tmp_path / "out"]
    assert run_cli(["extract", *map(str, arguments), "--columns", "skip,x,y,z"]) == 0
    assert "states no unit" in capsys.readouterr().err
    np.testing.assert_allclose(pointmend.read(tmp_path / "out/object/scene_1.ply").world, COLUMN, atol=1e-6)
