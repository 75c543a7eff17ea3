"""A scene's up axis, environment and class set, and the dimensions of its boxes."""

import json

import numpy as np
import pytest

from pointmend.errors import PointmendError
from pointmend.formats.reading import read_scene
from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import AXES, UPRIGHT, make_yaw_rotation
from pointmend.geometry.scene.up_axis import estimate_scene_up
from pointmend.scenes.boxes import clamp_box_dimensions
from pointmend.scenes.classes import ClassSet, get_dimension_range
from pointmend.scenes.context import SceneContext
from pointmend_app.cli.main import run_cli


@pytest.fixture
def room(shared):
    return np.load(shared / "data/scenes/rooms/scans/scene0002_00.npy")[:, :3].astype(np.float32)


def propose_boxes(path, output_directory, *options):
    arguments = [path, "--propose", "--write-labels", "json", "-o", output_directory, *options]
    assert run_cli(["extract", *map(str, arguments)]) == 0
    return json.loads((output_directory / f"labels/{path.stem}.json").read_text())["objects"]


@pytest.mark.parametrize("up", AXES)
def test_up_axis_is_found_from_floor(room, up):
    assert estimate_scene_up((room @ UPRIGHT[up]).astype(np.float32)) == up


def test_every_z_up_scene_is_estimated_as_z_up(shared):
    root = shared / "data/scenes"
    paths = [root / "depth_view.ply", *root.glob("rooms/scans/*"), *root.glob("kitti/velodyne/*")]
    assert {estimate_scene_up(read_scene(path).points) for path in paths} == {"z"}


def test_y_up_room_gives_upright_chairs_and_states_assumptions(shared, tmp_path, capsys):
    boxes = propose_boxes(shared / "data/faults/inputs/room_y_up.ply", tmp_path)
    assert [box["name"] for box in boxes] == ["chair"] * 3
    assert "assumed y up (--up), 1 unit = 1 m (--units), indoors (--environment)" in capsys.readouterr().err


def test_wide_floor_of_rooms_is_indoors_unless_overridden(room):
    offsets = np.indices((5, 2, 1)).reshape(3, -1).T * (np.ptp(room, axis=0) + 0.2)
    cloud = Cloud.from_world(np.concatenate([room[::4] + offset for offset in offsets]))
    overridden = SceneContext.from_cloud(cloud, environment="outdoors")
    assert not SceneContext.from_cloud(cloud).outdoors
    assert overridden.classes.title == "street"
    assert "environment" not in overridden.describe_assumptions()


@pytest.mark.parametrize("has_walls", [False, True])
def test_open_ground_is_outdoors_unless_walls_enclose_it(has_walls):
    rng = np.random.default_rng(0)
    parts = [rng.random((20_000, 3)) * [18, 18, 0.01], rng.random((1000, 3)) * [1, 1, 2.5] + [9, 9, 0]]
    for axis, position in [(0, 0), (0, 18), (1, 0), (1, 18)] * has_walls:
        parts.append(np.where(np.arange(3) == axis, position, rng.random((3000, 3)) * [18, 18, 2.5]))
    assert SceneContext.from_cloud(Cloud.from_world(np.concatenate(parts))).outdoors != has_walls


@pytest.mark.parametrize(("name", "car_count"), [("ego_roof", 2), ("barriers", 1)])
def test_sensor_platform_and_barriers_are_not_proposed(shared, tmp_path, name, car_count):
    boxes = propose_boxes(shared / f"data/faults/inputs/{name}.pcd.bin", tmp_path)
    assert [box["name"] for box in boxes] == ["car"] * car_count


def test_class_set_limits_proposals_and_names_them(shared, tmp_path):
    path = shared / "data/faults/inputs/barriers.pcd.bin"
    assert [box["name"] for box in propose_boxes(path, tmp_path / "a", "--classes", "Vehicle")] == ["vehicle"]
    assert not propose_boxes(path, tmp_path / "b", "--classes", "person")


def test_class_set_limits_exported_labels(shared, tmp_path):
    arguments = [shared / "data/faults/inputs/kitti/velodyne", "--write-labels", "kitti", "-o", tmp_path]
    assert run_cli(["extract", *map(str, arguments), "--classes", "pedestrian"]) == 0
    assert "Car " not in (tmp_path / "label_2/000001.txt").read_text().replace("DontCare", "")


def test_class_set_resolves_synonyms_and_rejects_empty_text():
    classes = ClassSet.from_text("Desk, bench")
    assert classes.find_name("table") == "desk"
    assert classes.find_name("chair") is None
    assert classes.list_undetectable() == ["bench"]
    with pytest.raises(PointmendError, match="classes must be"):
        ClassSet.from_text(" , ")


@pytest.mark.parametrize("seed", range(10))
def test_clamped_car_box_is_plausible_and_contains_measured_points(seed):
    rng = np.random.default_rng(seed)
    axes, centre, extents = make_yaw_rotation(rng.uniform(0, 7)), rng.normal(0, 20, 3), rng.uniform(0.5, [4, 2, 1.5])
    box = Box(centre, extents * rng.uniform(1, [4, 4, 1]), axes)
    measured = Cloud.from_world((rng.random((300, 3)) - 0.5) * extents @ axes + centre, sensor=np.zeros(3))
    clamped, (minimum, maximum) = clamp_box_dimensions(box, "car", measured, 1.0), get_dimension_range("car")
    assert (clamped.size >= minimum).all()
    assert (clamped.size <= maximum).all()
    assert clamped.contains_points(measured.world).mean() > 0.94
    assert clamped.corners[:, 2].min() == pytest.approx(box.corners[:, 2].min())
