import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pointmend.errors import PointmendError
from pointmend.formats.labels.files import read_labels, write_boxes
from pointmend.formats.labels.label import AmbiguousConventionError, BoxLabel, BoxLabels
from pointmend.formats.labels.points import PointLabels, write_point_labels
from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import UPRIGHT, make_yaw_rotation
from pointmend.scenes.labelled import extract_labelled_objects

CLOUD = Cloud(np.random.default_rng(0).random((30, 3), np.float32))
SCENE = Path("scenes/a.ply")
CALIBRATION = "R0_rect: 1 0.01 0 -0.01 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 -0.1 1 0 0 -0.3\n"


@pytest.fixture
def calibration(tmp_path):
    (tmp_path / "calib.txt").write_text(CALIBRATION)
    return tmp_path / "calib.txt"


def write_centroid_file(path, rotations):
    box = {
        "name": "test_bbox",
        "centroid": dict.fromkeys("xyz", 0),
        "dimensions": dict.fromkeys(("length", "width", "height"), 1),
    }
    path.write_text(json.dumps({"objects": [box | {"rotations": dict(zip("xyz", rotations, strict=True))}]}))
    return path


@pytest.mark.parametrize("convention", ["centroid_abs", "centroid_rel", "vertices", "kitti", "kitti_untransformed"])
@settings(max_examples=6)
@given(seed=st.integers(0, 1000))
def test_box_round_trips_are_idempotent(convention, seed, calibration, tmp_path):
    rng, is_kitti = np.random.default_rng(seed), convention.startswith("kitti")
    rotations = [make_yaw_rotation(yaw) for yaw in (np.pi, -np.pi / 2, np.pi / 2, rng.uniform(-4, 4))]
    rotations += (
        []
        if is_kitti
        else [Rotation.random(1, seed).as_matrix()[0], Rotation.from_euler("yz", [np.pi / 2, 1]).as_matrix().T]
    )
    original = labels = BoxLabels(
        tuple(BoxLabel("Stühl", Box(rng.normal(0, 50, 3), rng.uniform(0.2, 5, 3), axes)) for axes in rotations)
    )
    path, texts = Path(tempfile.mkdtemp(dir=tmp_path), "a.txt" if is_kitti else "a.json"), set()
    for _ in range(10):
        write_boxes(path, labels, SCENE, convention, calibration)
        labels = read_labels(path, CLOUD, calibration)
        texts.add(path.read_bytes())
    for before, after in zip(original.boxes, labels.boxes, strict=True):
        assert after.name == before.name
        assert np.allclose(after.box.corners, before.box.corners, rtol=0, atol=1e-6)
    assert len(texts) == 1


def test_output_matches_labelcloud_reference_values(tmp_path):
    labels = read_labels(write_centroid_file(tmp_path / "a.json", (90, 180, 270)), CLOUD)
    write_boxes(tmp_path / "out/a.json", labels, SCENE, "centroid_rel")
    written = json.loads((tmp_path / "out/a.json").read_text())
    assert list(written["objects"][0]["rotations"].values()) == [1.57079633, 3.14159265, -1.57079633]
    assert (written["folder"], written["filename"]) == ("scenes", "a.ply")
    labels = read_labels(write_centroid_file(tmp_path / "a.json", (0, 0, 270)), CLOUD)
    write_boxes(tmp_path / "kitti/a.txt", labels, SCENE, "kitti_untransformed")
    assert (tmp_path / "kitti/a.txt").read_text() == "test_bbox 0 0 0 0 0 0 0 1 1 1 0 0 0 -1.57079633\n"


def test_euler_order_and_vertex_order_match_labelcloud(tmp_path):
    [label] = read_labels(write_centroid_file(tmp_path / "a.json", (90, 0, 90)), CLOUD).boxes
    assert np.allclose(label.box.axes, [[0, 1, 0], [0, 0, 1], [1, 0, 0]])
    write_boxes(
        tmp_path / "v/a.json",
        BoxLabels((BoxLabel("a", Box(np.zeros(3), np.full(3, 2.0), np.eye(3))),)),
        SCENE,
        "vertices",
    )
    vertices = json.loads((tmp_path / "v/a.json").read_text())["objects"][0]["vertices"]
    assert (
        " ".join("".join("+-"[value < 0] for value in item) for item in vertices) == "--- -+- ++- +-- --+ -++ +++ +-+"
    )


def test_ambiguous_angle_unit_requires_convention(tmp_path):
    path = write_centroid_file(tmp_path / "a.json", (0, 0, 1.5))
    with pytest.raises(AmbiguousConventionError, match="degrees or radians"):
        read_labels(path, CLOUD)
    (tmp_path / "_classes.json").write_text(
        '{"format": "centroid_rel", "classes": [{"name": "old", "id": 4}], "default": 4}'
    )
    labels = read_labels(path, CLOUD)
    assert labels.boxes[0].box.axes[0, 1] == pytest.approx(np.sin(1.5))
    write_boxes(path, labels, SCENE, "centroid_abs")
    classes = json.loads((tmp_path / "_classes.json").read_text())
    assert '"z": 1.5' in path.read_text()
    assert [item["id"] for item in classes["classes"]] == [4, 5]
    with pytest.raises(PointmendError, match="are centroid_rel"):
        write_boxes(tmp_path / "a.txt", labels, SCENE, "kitti_untransformed")


def test_kitti_uses_camera_frame_and_preserves_other_fields(tmp_path, calibration):
    text = "Car 0.50 1 -1.5 1 2 3 4 1.5 1.6 4 0 1.6 9.7 -1.57079633 0.93\n"
    text += "DontCare -1 -1 -10 1 2 3 4 -1 -1 -1 -1000 -1000 -1000 -10\n"
    (path := tmp_path / "a.txt").write_text(text)
    labels = read_labels(path, CLOUD, calibration)
    [box] = [label.box for label in labels.boxes]
    assert box.centre == pytest.approx([10, 0, -0.95], abs=0.02)
    assert box.axes[0] == pytest.approx([1, 0, 0], abs=1e-7)
    write_boxes(path, labels, SCENE, "kitti", calibration)
    assert path.read_text() == text
    for operation in (lambda: read_labels(path, CLOUD), lambda: write_boxes(path, labels, SCENE, "kitti")):
        with pytest.raises(AmbiguousConventionError, match="no calibration") as error_info:
            operation()
        assert list(error_info.value.choices.values()) == ["kitti_untransformed"]
        assert path.read_text() == text


def test_only_edited_kitti_rows_change_and_alpha_matches_yaw(tmp_path, calibration):
    row = "Car 0.00 1 2.04 334.85 178.94 624.50 372.04 1.57 1.50 3.68 -1.17 1.65 7.86 1.90"
    (path := tmp_path / "a.txt").write_text(row)
    [car] = read_labels(path, CLOUD, calibration).boxes
    longer = replace(car, box=replace(car.box, size=car.box.size + np.array([0.5, 0, 0])))
    flipped = replace(car, box=replace(car.box, axes=car.box.axes * [[-1], [-1], [1]]))
    write_boxes(path, BoxLabels((car, longer, flipped, BoxLabel("Car", car.box))), SCENE, "kitti", calibration)
    rows = np.loadtxt(path, str)
    assert " ".join(rows[0]) == row
    assert rows[1, 2] == "1"
    assert rows[1, 10] == "4.18"
    assert rows[1:, 3].astype(float) == pytest.approx([2.04, 2.04 - np.pi, 2.04], abs=0.01)


@pytest.mark.parametrize("convention", ["kitti", "kitti_untransformed"])
@pytest.mark.parametrize("pitch", [0.2, 2, 90])
def test_kitti_rejects_pitched_box(tmp_path, calibration, convention, pitch):
    axes = Rotation.from_euler("y", pitch, degrees=True).as_matrix()
    labels = BoxLabels((BoxLabel("a", Box(np.zeros(3), np.ones(3), axes)),))
    with pytest.raises(PointmendError, match=rf"box 1 \(a\) is tilted by {pitch:.1f}°"):
        write_boxes(tmp_path / "a.txt", labels, SCENE, convention, calibration)
    assert not (tmp_path / "a.txt").exists()


def write_calibration(path, rotation=None):
    """Write a calibration for a 100 × 60 image and focal length 50. The camera faces +x, then `rotation` is applied."""
    pose = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]]) @ (np.eye(3) if rotation is None else rotation)
    numbers = " ".join(map(str, np.column_stack([pose, np.zeros(3)]).ravel()))
    path.write_text(f"P2: 50 0 50 0 0 50 30 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: {numbers}")
    return path


@pytest.mark.parametrize("rotation", [np.eye(3), make_yaw_rotation(np.pi / 2), make_yaw_rotation(2.5), UPRIGHT["y"]])
def test_kitti_rows_are_invariant_to_lidar_orientation(tmp_path, rotation):
    # In front, at the image edge, behind, enclosing the camera.
    centres = (
        [11, 0, 0],
        [11, -10, 0],
        [-11, 0, 0],
        [0.5, 0, 0],
    )
    boxes = [Box(centre @ rotation, np.full(3, 2.0), rotation) for centre in centres]
    calibration, path = write_calibration(tmp_path / "calib.txt", rotation), tmp_path / "a.txt"
    write_boxes(path, BoxLabels(tuple(BoxLabel("Car", box) for box in boxes)), SCENE, "kitti", calibration)
    rows = np.loadtxt(path, usecols=range(1, 15))
    assert rows[0] == pytest.approx([0, 0, -np.pi / 2, 45, 25, 55, 35, 2, 2, 2, 0, 1, 11, -np.pi / 2])
    assert rows[1, :7] == pytest.approx([0.34, 0, -np.pi / 2 - np.arctan(10 / 11), 87.5, 25, 99, 35], abs=0.006)
    assert rows[2:, [0, 3, 4, 5, 6]].tolist() == [[1, 0, 0, 0, 0], [0.99, 0, 0, 99, 59]]
    assert np.allclose(read_labels(path, CLOUD, calibration).boxes[1].box.corners, boxes[1].corners)


def test_computed_image_fields_match_kitti_reference(shared, tmp_path):
    root = shared / "data/scenes/kitti"
    reference_path, calibration = root / "label_2/000008.txt", root / "calib/000008.txt"
    boxes_only = BoxLabels(
        tuple(BoxLabel(item.name, item.box) for item in read_labels(reference_path, CLOUD, calibration).boxes)
    )
    write_boxes(tmp_path / "a.txt", boxes_only, root / "velodyne/000008.bin", "kitti", calibration)
    actual, expected = (
        np.loadtxt(path, usecols=(1, 3, 4, 5, 6, 7, 14), max_rows=6) for path in (tmp_path / "a.txt", reference_path)
    )
    assert (np.abs(actual - expected).max(axis=0) < [0.03, 0.05, 3, 3, 3, 3, 1e-6]).all()


def test_angles_are_read_by_name_and_no_local_path_is_written(tmp_path):
    content = json.loads(write_centroid_file(tmp_path / "a.json", (0, 0, 90)).read_text())
    content["objects"][0]["rotations"] = {"z": 90, "y": 0, "x": 0}
    (tmp_path / "a.json").write_text(json.dumps(content))
    labels = read_labels(tmp_path / "a.json", CLOUD)
    assert np.allclose(labels.boxes[0].box.axes, make_yaw_rotation(np.pi / 2))
    write_boxes(tmp_path / "out/a.json", labels, tmp_path / SCENE, "centroid_abs")
    assert json.loads((tmp_path / "out/a.json").read_text())["path"] == "scenes/a.ply"


@pytest.mark.parametrize("name", ["a.npy", "segmentation/a.bin"])
def test_point_label_round_trips_are_idempotent(tmp_path, name):
    labels, contents = PointLabels(np.arange(30) % 3 * 7, {7: "chair", 14: "table"}), set()
    for _ in range(10):
        write_point_labels(tmp_path / name, labels)
        labels = read_labels(tmp_path / name, CLOUD)
        contents.add(b"".join(path.read_bytes() for path in sorted(tmp_path.rglob("*.*"))))
    assert len(contents) == 1
    assert [labels.names.get(n) if n else None for n in labels.numbers] == [None, "chair", "table"] * 10


def test_class_is_clustered_into_instances():
    points = np.random.default_rng(0).random((200, 3), np.float32)
    objects = extract_labelled_objects(
        PointLabels(np.ones(400, int), {1: "car"}, True),
        Cloud(np.concatenate([points, points + np.float32([3, 0, 0])])),
    )
    assert [(item.name, item.indices.min(), len(item.indices)) for item in objects] == [
        ("car", 0, 200),
        ("car", 200, 200),
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.bin", b"\0" * 1234, "has 1,234 labels, but the cloud has 30 points"),
        ("a.txt", b"1\n" * 29, "has 29 labels, but the cloud has 30 points"),
        ("a.txt", b"0.5\n" * 30, "not whole numbers"),
        ("a.txt", b"Car 1 2 3\n", "line 1 has 4 fields"),
        ("a.txt", b"Car 0 0 0 0 0 0 0 nan 1 1 0 0 0 0\n", "not finite"),
        ("a.npy", b"nothing", "is damaged"),
        ("a.json", b'{"objects": [{"name": "a"}]}', "is damaged"),
        ("a.xml", b"", "is no label file"),
    ],
)
def test_invalid_label_error_names_file_and_cause(tmp_path, calibration, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PointmendError, match=f"{name}: .*{cause}"):
        read_labels(tmp_path / name, CLOUD, calibration)
