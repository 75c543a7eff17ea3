from dataclasses import replace

import numpy as np
import pytest
from clicking import compute_iou, simulate_clicks
from scipy.spatial.transform import Rotation

from pointmend.completion.scan import Scan
from pointmend.formats.labels.files import read_labels
from pointmend.formats.reading import read_scan
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import UPRIGHT, make_yaw_rotation
from pointmend.geometry.sampling import sample_surface
from pointmend.scenes.context import SceneContext
from pointmend.scenes.graph import build_graph
from pointmend.scenes.progress import run_generator
from pointmend.scenes.segments import LEVELS, Click, SurfaceType, segment_scene
from pointmend.synthesis.library import generate_shape
from pointmend.synthesis.scenes.builder import CATEGORIES
from pointmend.synthesis.scenes.scanning import scan_room, scan_street

FLOOR, WALL, CEILING = 0, 1, 2


def sample_object(category, seed, height, count=2500):
    points = sample_surface(generate_shape(category, seed).mesh, count, np.random.default_rng(seed))
    return (points - [0, 0, points[:, 2].min()]) * height / np.ptp(points[:, 2])


def make_room(ceiling=False):
    """Return points and instance ids for a floor, a wall and furniture, including a cabinet against the wall."""
    rng = np.random.default_rng(0)
    cabinet = sample_object("cabinet", 1, 0.9)
    cabinet = cabinet[cabinet[:, 0] > cabinet[:, 0].min() + 0.02]  # its back is occluded
    builder = {
        FLOOR: rng.random((16_000, 3)) * [7, 6, 0],
        WALL: rng.random((8000, 3)) * [0, 6, 2.6],
        CEILING: rng.random((8000 * ceiling, 3)) * [7, 6, 0] + [0, 0, 2.6],
        3: sample_object("chair", 0, 0.9) @ make_yaw_rotation(0.6) + [2, 1.5, 0],
        4: sample_object("table", 1, 0.75) + np.array([4.5, 4, 0]),
        5: sample_object("sofa", 2, 0.8, 5000) + np.array([5.5, 1.4, 0]),
        6: cabinet + np.array([0.01 - cabinet[:, 0].min(), 4, 0]),
    }
    points = np.concatenate(list(builder.values()))
    return points + rng.normal(0, 0.004, points.shape), np.repeat(
        list(builder), [len(part) for part in builder.values()]
    )


def segment_cloud(cloud, up="z"):
    return run_generator(segment_scene(cloud, SceneContext.from_cloud(cloud, up)))


def compute_click_iou(segments, truth):
    """Return the median IoU with the mask `truth` of five random single clicks."""
    points = np.random.default_rng(0).choice(np.flatnonzero(truth), 5)
    return np.median([compute_iou(segments.select_points([Click(point)]), truth) for point in points])


@pytest.mark.parametrize(
    ("tilt", "ceiling", "unit", "up"), [(0, False, 1, "z"), (8, False, 1000, "y"), (0, True, 0.01, "-x")]
)
def test_room_is_segmented_at_any_scale_tilt_and_up_axis(tilt, ceiling, unit, up):
    points, instances = make_room(ceiling)
    tilted = Rotation.from_euler("y", tilt, degrees=True).apply(points)
    segments = segment_cloud(Cloud.from_world(tilted @ UPRIGHT[up] * unit), up)
    for number, surface in ((FLOOR, SurfaceType.GROUND), (WALL, SurfaceType.WALL), (CEILING, SurfaceType.CEILING))[
        : 2 + ceiling
    ]:
        assert (segments.surfaces[instances == number] == surface).mean() > 0.9
    assert min(compute_click_iou(segments, instances == number) for number in (3, 4, 5, 6)) > 0.65
    assert {np.bincount(instances[indices]).argmax() for indices in segments.get_proposals()} == {3, 4, 5, 6}


def test_levels_nest_and_omit_excluded_and_ground_points():
    points, instances = make_room()
    box = np.random.default_rng(0).random((600, 3))
    box[np.arange(600), np.arange(600) % 3] = np.arange(600) % 2  # on the faces of a cube
    top = np.flatnonzero(instances == 4)[points[instances == 4, 2].argmax()]
    segments = segment_cloud(Cloud.from_world(np.concatenate([points, box * 0.3 + [4.4, 3.9, 0.75]])))
    part, complete, group = (set(segments.select_points([Click(top)], level).tolist()) for level in LEVELS)
    assert part < complete < group
    assert min(len(part), len(group - complete)) > 200
    excluded = np.flatnonzero((instances == 4) & (points[:, 2] < 0.4))
    assert not np.isin(segments.select_points([Click(top)], excluded=excluded), excluded).any()
    assert not len(segments.select_points([Click(np.linalg.norm(points - [3, 5.5, 0], axis=1).argmin())]))


def test_further_clicks_improve_iou_in_cluttered_rooms():
    sessions, rng = [], np.random.default_rng(0)
    for seed in (10**6, 10**6 + 1, 10**6 + 2):  # disjoint from the training seeds
        cloud, instance_ids, categories = scan_room(seed, {})
        select = segment_cloud(cloud).select_points
        is_furniture = (categories > CATEGORIES.index("plant")) & (
            np.bincount(instance_ids, minlength=len(categories)) > 200
        )
        sessions += [
            simulate_clicks(select, cloud.points, instance_ids == instance_id, rng, 3)
            for instance_id in np.flatnonzero(is_furniture)
        ]
    first, _, third = np.transpose(sessions)
    assert len(sessions) >= 10
    assert first.mean() > 0.8
    # Selections that are nearly correct after one click cannot improve much.
    assert (third - first)[first < 0.85].mean() > 0.05
    assert third[first >= 0.85].mean() > 0.9


def test_further_click_only_adds_or_only_subtracts():
    points, instances = make_room()
    select, chair, table = (
        segment_cloud(Cloud.from_world(points)).select_points,
        *(np.flatnonzero(instances == n) for n in (3, 4)),
    )
    top, back, seat = table[points[table, 2].argmax()], *chair[np.argsort(points[chair, 2])[[-1, 1000]]]
    single = set(select([Click(seat)]).tolist())
    assert back in single
    assert set(select([Click(seat), Click(back, False)]).tolist()) <= single - {back}
    both = select([Click(seat), Click(top)])
    assert single <= set(both.tolist())
    assert np.isin(table, both).mean() > 0.9


def test_street_is_classified_as_outdoors_and_cars_are_proposed():
    cloud, instance_ids, categories = scan_street(10**6, {})
    context = SceneContext.from_cloud(cloud := replace(cloud, metres_per_unit=None))
    assert context.outdoors
    assert context.metres_per_unit == 1
    segments = run_generator(segment_scene(cloud, context))
    cars = np.flatnonzero(
        (categories == CATEGORIES.index("car")) & (np.bincount(instance_ids, minlength=len(categories)) > 200)
    )
    best = [
        max(segments.get_proposals(), key=lambda indices: compute_iou(indices, instance_ids == car)) for car in cars
    ]
    assert np.median([compute_iou(indices, instance_ids == car) for indices, car in zip(best, cars, strict=True)]) > 0.8
    assert np.median([segments.compute_class_probabilities(indices)["car"] for indices in best]) > 0.5


@pytest.mark.parametrize(
    ("unit", "expected_units"), [(1, 1), (100, 0.01), (1000, 0.001), (1 / 0.3048, None), (0.1, None)]
)
def test_apply_context_sets_ground_and_only_unambiguous_units(unit, expected_units):
    points, instances = make_room()
    cloud = Cloud.from_world((points + np.array([0, 0, 40])) * unit)
    context, seat = SceneContext.from_cloud(cloud), cloud.select_points((instances == 3) & (points[:, 2] > 0.35))
    scan = context.apply_context(Scan(seat))
    assert scan.cloud.metres_per_unit == expected_units
    assert scan.ground / unit == pytest.approx(40, abs=0.01)
    top = cloud.select_points((instances == 4) & (points[:, 2] > 0.6))
    assert context.apply_context(Scan(top)).ground == pytest.approx(scan.ground, rel=1e-3)
    hanging = cloud.select_points((instances == WALL) & (points[:, 2] > 1.6))
    assert context.apply_context(Scan(hanging)).ground is None
    assert context.apply_context(Scan(seat, up="y")).ground is None


@pytest.mark.parametrize(
    "points",
    [
        np.zeros((1, 3)),
        np.ones((50, 3)),
        np.arange(60).reshape(20, 3),
        np.random.default_rng(0).random((500, 3)) * [1, 1, 0],
        np.random.default_rng(0).random((500, 3)) * [0, 0, 1],
    ],
    ids=["point", "same point", "line", "bare floor", "pole"],
)
def test_degenerate_clouds_have_no_proposals(points):
    segments = segment_cloud(Cloud.from_world(points))
    assert len(segments.surfaces) == len(points)
    assert not segments.get_proposals()
    assert len(segments.select_points([Click(0), Click(len(points) // 2, False)])) <= len(points)


def test_scene_above_max_patch_count_is_downsampled(monkeypatch):
    monkeypatch.setattr("pointmend.scenes.graph._MAX_PATCH_COUNT", 100)
    cloud = Cloud.from_world(make_room()[0])
    assert 20 < len(run_generator(build_graph(cloud, SceneContext.from_cloud(cloud))).areas) <= 100


def test_one_click_selects_real_chairs_and_cars(shared):
    scenes = shared / "data/scenes"
    segments, instances = segment_cloud(read_scan(scenes / "room_xyzrgb.npy")), np.load(scenes / "room_instances.npy")
    assert np.median([compute_click_iou(segments, instances == number) for number in (11, 12, 13, 14)]) >= 0.7
    cars = []
    for path in (scenes / f"kitti/velodyne/{frame}.bin" for frame in ("000008", "000010")):
        segments, text = segment_cloud(cloud := read_scan(path)), f"{path.stem}.txt"
        for label in read_labels(scenes / "kitti/label_2" / text, cloud, scenes / "kitti/calib" / text).boxes:
            if label.name == "Car" and (truth := label.box.contains_points(cloud.world)).sum() >= 100:
                cars.append(compute_click_iou(segments, truth))
    assert len(cars) == 9
    assert np.median(cars) >= 0.7
