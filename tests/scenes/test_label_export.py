"""Round trips and conversions of annotations through the command line."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pointmend.errors import PointmendError
from pointmend.formats.labels.camera import KittiCamera
from pointmend.formats.labels.files import read_labels, write_boxes
from pointmend.formats.labels.label import BoxLabel, BoxLabels
from pointmend.formats.labels.points import write_point_labels
from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import make_yaw_rotation
from pointmend.scenes.label_export import export_boxes, make_point_labels
from pointmend.scenes.labelled import extract_labelled_objects
from pointmend.scenes.occlusion import estimate_occlusion
from pointmend_app.cli.main import run_cli

CLOUD = Cloud(np.random.default_rng(0).random((30, 3), np.float32))
CALIBRATION = "P2: 50 0 50 0 0 50 30 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0"
CAR = Box(np.array([10.0, 0, 0]), np.array([4.0, 2, 1.5]), np.eye(3))


@pytest.fixture
def calibration(tmp_path):
    (tmp_path / "calib.txt").write_text(CALIBRATION)
    return tmp_path / "calib.txt"


def run_extract(*arguments):
    return run_cli(["extract", *map(str, arguments)])


def test_command_line_preserves_kitti_rows(shared, tmp_path):
    root = shared / "data/faults/inputs/kitti"
    assert run_extract(root / "velodyne", "--write-labels", "kitti", "-o", tmp_path) == 0
    assert (tmp_path / "label_2/000001.txt").read_text() == (root / "label_2/000001.txt").read_text()


@pytest.mark.parametrize("name", ["from_zero.npy", "psr.json", "figures.json", "8_fields.txt", "int64.bin"])
def test_label_layout_is_identified(shared, tmp_path, name):
    root = shared / "data/faults/inputs"
    assert run_extract(root / "three_chairs.ply", "--labels", root / f"three_chairs_{name}", "-o", tmp_path) == 0
    assert len(list(tmp_path.rglob("*.ply"))) == 3


def test_command_line_converts_boxes_and_preserves_entries(shared, tmp_path):
    root = shared / "data/faults/inputs"
    formats = [f"--write-labels={name}" for name in ("sustech", "supervisely", "openpcdet")]
    labels_path = root / "three_chairs_psr.json"
    assert run_extract(root / "three_chairs.ply", "--labels", labels_path, *formats, "-o", tmp_path) == 0
    assert json.loads((tmp_path / "label/three_chairs.json").read_text()) == json.loads(labels_path.read_text())
    assert (tmp_path / "openpcdet/labels/three_chairs.txt").read_text().startswith("-1.0 0.0 0.47 0.55 0.55 1.0 0.0 Ch")
    assert json.loads((tmp_path / "supervisely/meta.json").read_text())["classes"][0]["title"] == "Chair"
    assert len(json.loads((tmp_path / "supervisely/key_id_map.json").read_text())["figures"]) == 3


@pytest.mark.parametrize("convention", ["sustech", "supervisely", "openpcdet"])
@pytest.mark.parametrize("seed", range(3))
def test_box_round_trip_is_idempotent(tmp_path, convention, seed):
    rng, path = np.random.default_rng(seed), tmp_path / ("a.txt" if convention == "openpcdet" else "a.json")
    axes = make_yaw_rotation(seed * 2.0) if convention == "openpcdet" else Rotation.random(rng=rng).as_matrix()
    box = Box(rng.normal(0, 50, 3), rng.uniform(0.2, 5, 3), axes)
    write_boxes(path, BoxLabels((BoxLabel("Stühl", box),)), path, convention)
    text, labels = path.read_bytes(), read_labels(path, CLOUD)
    write_boxes(path, labels, path, convention)
    assert path.read_bytes() == text
    assert labels.boxes[0].name == "Stühl"
    assert np.allclose(labels.boxes[0].box.corners, box.corners, rtol=0, atol=1e-6)


def test_supervisely_box_faces_y_and_keeps_tags_and_other_figures(tmp_path):
    write_boxes(path := tmp_path / "a.json", BoxLabels((BoxLabel("car", CAR),)), path, "supervisely")
    document = json.loads(path.read_text())
    assert document["figures"][0]["geometry"]["dimensions"] == {"x": 2, "y": 4, "z": 1.5}
    assert document["figures"][0]["geometry"]["rotation"]["z"] == pytest.approx(-np.pi / 2)
    document["objects"][0]["tags"] = [{"name": "parked"}]
    document["objects"].insert(0, {"key": "r", "classTitle": "road", "tags": []})
    document["figures"].insert(0, {"key": "f", "objectKey": "r", "geometryType": "point_cloud", "geometry": {}})
    path.write_text(json.dumps(document))
    write_boxes(path, read_labels(path, CLOUD), path, "supervisely")
    assert json.loads(path.read_text()) == document


@pytest.mark.parametrize(
    ("content", "cause"),
    [("[1]", "holds no boxes of labelCloud"), ('{"a": 1}', "holds no boxes"), ('[{"psr": {}}]', "key 'obj_type'")],
)
def test_unknown_json_layout_is_refused(tmp_path, content, cause):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(PointmendError, match=cause):
        read_labels(tmp_path / "a.json", CLOUD)


@pytest.mark.parametrize("background", [-1, -100])
def test_instance_zero_survives_round_trip(tmp_path, background):
    np.save(tmp_path / "a.npy", numbers := np.tile([background, 0, 1], 10))
    labels = read_labels(tmp_path / "a.npy", CLOUD)
    objects = [(item.number, "chair", item.indices) for item in extract_labelled_objects(labels, CLOUD)]
    write_point_labels(tmp_path / "b.npy", make_point_labels(30, objects, labels.background), CLOUD)
    assert [number for number, _, _ in objects] == [0, 1]
    assert read_labels(tmp_path / "b.npy", CLOUD).numbers.tolist() == numbers.tolist()


@pytest.mark.parametrize(("occluded_fraction", "expected"), [(0, 0), (0.3, 1), (0.8, 2)])
def test_occlusion_follows_fraction_of_blocked_rays(occluded_fraction, expected):
    points = np.column_stack([np.full(100, 8), np.linspace(-0.8, 0.8, 100), np.zeros(100)])
    points[: int(100 * occluded_fraction)] /= 2
    assert estimate_occlusion(CAR, Cloud.from_world(points), np.zeros(3)) == expected


def test_camera_view_omits_boxes_and_unknown_occlusion_is_stated(tmp_path, calibration):
    labels = BoxLabels((BoxLabel("Car", CAR), BoxLabel("Van", replace(CAR, centre=-CAR.centre))))
    cloud = Cloud.from_world(np.array([[0.0, 5, 0]]))
    notes = export_boxes(path := tmp_path / "a.txt", labels, cloud, path, "kitti", calibration, camera_view=True)
    assert path.read_text().split()[:3] == ["Car", "0.00", "3"]
    assert "Van" not in path.read_text()
    assert "omits 1 of 2" in notes[0]
    assert "occlusion 3" in notes[1]


def test_headings_are_converted_in_labelcloud_directory(tmp_path, calibration):
    (tmp_path / "_classes.json").write_text('{"format": "kitti", "created_with": {"name": "labelCloud"}}')
    (path := tmp_path / "a.txt").write_text("car 0 0 0 1 2 3 4 1.5 2 4 0 0.75 10 1.57079633\n")
    text, labels = path.read_text(), read_labels(path, CLOUD, calibration)
    write_boxes(path, labels, path, "kitti", calibration)
    assert labels.boxes[0].box.axes[0] == pytest.approx([1, 0, 0], abs=1e-6)
    assert path.read_text() == text


def test_class_file_of_empty_scene_has_one_class(tmp_path):
    write_boxes(path := tmp_path / "a.json", BoxLabels(), path, "centroid_abs")
    assert len(json.loads((tmp_path / "_classes.json").read_text())["classes"]) == 1


def test_kitti_image_size_follows_calibration(shared):
    assert KittiCamera.from_calibration(shared / "data/scenes/kitti/calib/000006.txt").size == (1238, 374)
