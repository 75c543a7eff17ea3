import json

import numpy as np
import pytest

from pointmend.formats.reading import read_scan
from pointmend_app.cli.main import run_cli


def run_extract(*arguments):
    return run_cli(["extract", *map(str, arguments)])


def count_output_points(directory):
    return {path.relative_to(directory).as_posix(): len(read_scan(path)) for path in directory.rglob("*.*")}


@pytest.fixture
def scenes(tmp_path):
    """Two scenes with 40, 10 and 9 points around x = 0, 10 and 20, far from the origin."""
    for directory in ("scenes", "labels"):
        (tmp_path / directory).mkdir()
    points = np.random.default_rng(0).random((59, 3)) + np.repeat([0, 10, 20], [40, 10, 9])[:, None] * [1, 0, 0]
    for name in "ab":
        np.save(tmp_path / "scenes" / f"{name}.npy", points + 5e6)
    return tmp_path / "scenes"


def test_objects_are_written_by_category_and_unlabelled_scene_is_reported(scenes, tmp_path, capsys):
    dimensions = dict.fromkeys(("length", "width", "height"), 3)
    objects = [
        {
            "name": name,
            "centroid": {"x": 5e6 + x, "y": 5e6, "z": 5e6},
            "dimensions": dimensions,
            "rotations": dict.fromkeys("xyz", 0),
        }
        for name, x in (("Chair", 0), ("bins/boxes", 10), ("Chair", 20))
    ]
    (tmp_path / "labels/a.json").write_text(json.dumps({"objects": objects}))
    assert run_extract(scenes, "-o", tmp_path / "out") == 1
    assert count_output_points(tmp_path / "out") == {"chair/a_0.ply": 40, "bins_boxes/a_1.ply": 10}
    assert np.abs(read_scan(tmp_path / "out/chair/a_0.ply").world - np.load(scenes / "a.npy")[:40]).max() < 1e-5
    captured = capsys.readouterr()
    assert "b.npy: has no labels" in captured.err
    assert "left out 1 " in captured.out
    assert run_extract(scenes / "a.npy", "-o", tmp_path / "out") == 1
    assert "exists already" in capsys.readouterr().err


def test_point_labels_are_applied_and_count_mismatch_is_reported(scenes, tmp_path, capsys):
    np.save(tmp_path / "labels/a.npy", np.repeat([7, 0, 3], [40, 10, 9]))
    np.save(tmp_path / "labels/b.npy", np.ones(58, int))
    assert run_extract(scenes, "-o", tmp_path / "out", "--labels", tmp_path / "labels", "--format", "npy") == 1
    assert count_output_points(tmp_path / "out") == {"object/a_7.npy": 40}
    assert "has 58 labels, but the cloud has 59 points" in capsys.readouterr().err


def test_missing_calibration_error_suggests_untransformed_convention(scenes, tmp_path, capsys):
    (tmp_path / "labels/a.txt").write_text("Car 0 0 0 0 0 0 0 3 3 3 5e6 5e6 5e6 0\n")
    assert run_extract(scenes / "a.npy", "-o", tmp_path / "out") == 1
    assert "--calib or --convention kitti_untransformed" in capsys.readouterr().err
    assert run_extract(scenes / "a.npy", "-o", tmp_path / "out", "--convention", "kitti_untransformed") == 0
    assert count_output_points(tmp_path / "out") == {"car/a_0.ply": 40}


def test_extracted_kitti_cars_preserve_sensor_position(shared, tmp_path):
    assert run_extract(shared / "data/scenes/kitti", "-o", tmp_path) == 0
    assert sum("/000008_" in name or "/000010_" in name for name in count_output_points(tmp_path)) == 15
    for name in ("000008_1", "000008_3", "000010_1"):
        actual = read_scan(tmp_path / f"car/{name}.ply")
        expected = np.load(shared / f"data/real/kitti_cars/car/{name}.npy")
        assert len(actual) == pytest.approx(len(expected), rel=0.05)
        assert actual.sensor.tolist() == [0, 0, 0]


def test_labelcloud_rotation_key_order_is_ignored(shared, tmp_path):
    fixture_directory = shared / "data/faults"
    for order in ("xyz", "zyx"):
        assert (
            run_extract(
                fixture_directory / "chair.ply",
                "--labels",
                fixture_directory / f"rotations_{order}.json",
                "-o",
                tmp_path / order,
            )
            == 0
        )
        assert count_output_points(tmp_path / order) == {"chair/chair_0.ply": 600}
