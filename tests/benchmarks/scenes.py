"""Time the scene tools in CPU time, and measure clicks, proposals and boxes on labelled scenes.

python tests/benchmarks/scenes.py speed [POINTS]
python tests/benchmarks/scenes.py rooms SCENES [HALF]    holds rooms/scans and rooms/labels
python tests/benchmarks/scenes.py kitti SCENES [HALF]    holds kitti/
python tests/benchmarks/scenes.py vehicles SCENES [HALF] holds kitti/

Scenes alternate by sorted name between the halves `tuning` and `held-out`.
"""

import os

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

import sys
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from clicking import compute_iou, simulate_clicks
from overlap import compute_box_iou

import pointmend
from pointmend.formats.labels.camera import KittiCamera
from pointmend.formats.labels.files import read_labels
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.sampling import sample_surface
from pointmend.geometry.scene.screen_selection import ScreenRegion, ViewProjection
from pointmend.scenes.context import SceneContext
from pointmend.scenes.objects import classify_object
from pointmend.scenes.progress import run_generator
from pointmend.scenes.segments import Click, segment_scene
from pointmend.synthesis.library import generate_shape
from pointmend.synthesis.scenes.scanning import scan_room

SESSIONS = 5  # per object, with different first clicks
CAR_CLICKS = 2


def time_action(title, action):
    start = time.process_time()
    result = action()
    print(f"{title:50}{time.process_time() - start:8.3f} s", flush=True)
    return result


def generate_car_park(count):
    """Return `count` points of 100 cars on a sloping 100 × 100 plane."""
    rng = np.random.default_rng(0)
    points = rng.random((count, 3), np.float32)
    points *= np.float32([100, 100, 0.03])
    for number, part in enumerate(np.array_split(points[: count // 2], 100)):
        car = sample_surface(generate_shape("car", number % 10).mesh, len(part), rng) * 5
        part[:] = car + np.float32([number % 10 * 10 + 5, number // 10 * 10 + 5, -car[:, 2].min()])
    points[:, 2] += 0.04 * points[:, 0]
    return points


def benchmark_speed(count="5000000"):
    from matplotlib.path import Path as Polygon

    points, origin, angles = generate_car_park(int(count)), np.zeros(3), np.linspace(0, 2 * np.pi, 200)
    view = ViewProjection(
        np.array([[900.0, 0, -600, 27_000], [0, -900, -400, 93_000], [0, 0, -1, 120], [0, 0, -1, 120]]), 1200, 800
    )
    outline = [600, 400] + np.column_stack([np.cos(angles), np.sin(angles)]) * (250 + 60 * np.sin(7 * angles))[:, None]
    lasso = ScreenRegion(view, "lasso", outline)
    brush = ScreenRegion(view, "brush", outline, 14)
    visible_mask = np.ones(len(points), bool)
    warmup_points = points[:: len(points) // 20_000].copy()
    (
        brush.select_points(warmup_points, origin),
        segment_cloud(Cloud(warmup_points))[1].select_points([Click(0), Click(9, False)]),
    )  # loads the compiled code

    def select_with_matplotlib():
        projected = points @ view.matrix[:3, :3].T + view.matrix[:3, 3]
        return Polygon(outline).contains_points(projected[:, :2] / projected[:, 2:])

    print(f"{len(points):,} points")
    print(
        "  took"
        f" {len(time_action('Lasso of 200 corners', lambda: lasso.select_points(points, origin, visible_mask))):,}"
    )
    if len(points) <= 5_000_000:
        print(f"  took {time_action('The same by NumPy and matplotlib', select_with_matplotlib).sum():,}")
    time_action("Brush", lambda: brush.select_points(points, origin, visible_mask))
    time_action("Level of detail", lambda: view.find_frontmost(points, origin, visible_mask, 2))
    cloud = Cloud(points, metres_per_unit=1.0)
    context = time_action("Ground", lambda: SceneContext.from_cloud(cloud))
    segments = time_action("Objects", lambda: run_generator(segment_scene(cloud, context)))
    print(f"  proposed {segments.proposal_indices.max() + 1} objects for 100 cars")
    car = points[: len(points) // 200]
    clicks = [Click(int(car[:, 2].argmax())), Click(int(car[:, 0].argmax()), False), Click(int(car[:, 0].argmin()))]
    assigned_indices = np.arange(len(points) // 10, len(points) // 2)
    print(f"  took {len(time_action('Click', lambda: segments.select_points(clicks[:1]))):,} of {len(car):,}")
    time_action(
        "Third click, with 80 cars cut already", lambda: segments.select_points(clicks, excluded=assigned_indices)
    )
    room, numbers, categories = scan_room(10**6, {})
    copies = np.random.default_rng(0).integers(len(room), size=len(points))
    cloud = replace(room.select_points(copies), points=room.points[copies] + (points % np.float32(0.01)))
    print(f"{len(cloud):,} points of one room")
    segments = time_action("Ground and objects", lambda: segment_cloud(cloud)[1])
    object_indices = np.flatnonzero(
        numbers[copies] == np.argmax(np.bincount(numbers) * (categories[: numbers.max() + 1] > 4))
    )
    clicks = [Click(int(point), index % 3 != 2) for index, point in enumerate(object_indices[:20])]
    for count in (1, 3, 20):
        time_action(f"Click {count}", partial(segments.select_points, clicks[:count]))


def segment_cloud(cloud):
    return (context := SceneContext.from_cloud(cloud)), run_generator(segment_scene(cloud, context))


def split_scenes(directory, requested_half):
    paths = sorted(directory.iterdir())
    return [
        (half, paths[start::2]) for start, half in enumerate(("tuning", "held-out")) if requested_half in (None, half)
    ]


def benchmark_rooms(directory, half=None):
    for title, paths in split_scenes(Path(directory, "rooms/scans"), half):
        sessions, matched, correct_names, proposed = [], [], [], 0
        for path in paths:
            cloud, rng = pointmend.read(path), np.random.default_rng(0)
            labels, (_, segments) = read_labels(path.parents[1] / "labels" / path.name, cloud), segment_cloud(cloud)
            proposed += len(proposals := segments.get_proposals())
            for number, name in labels.names.items():
                truth = labels.numbers == number
                sessions += [
                    simulate_clicks(segments.select_points, cloud.points, truth, rng, 4) for _ in range(SESSIONS)
                ]
                best = max(proposals, key=lambda indices: compute_iou(indices, truth))
                matched.append(compute_iou(best, truth) >= 0.5)
                probabilities = segments.compute_class_probabilities(best)
                correct_names += [max(probabilities, key=probabilities.get) == name] * int(matched[-1])
        print(f"{title}: {len(matched)} pieces in {len(paths)} rooms")
        print("  IoU of one random click, then after 1, 2 and 3 corrective ones")
        print("    median", *np.median(sessions, axis=0).round(2), " mean", *np.mean(sessions, axis=0).round(2))
        print(f"  matched by a proposal: {np.mean(matched):.0%}, with {proposed / len(matched):.1f} proposals a piece")
        print(f"  of those, named right by the scene network alone: {np.mean(correct_names):.0%}")


def benchmark_kitti(directory, half=None):
    model = pointmend.load_model()
    for title, paths in split_scenes(Path(directory, "kitti/velodyne"), half):
        rows = defaultdict(list)
        for path in paths:
            cloud = pointmend.read(path)
            rng = np.random.default_rng(0)
            root = path.parents[1]
            file_name = f"{path.stem}.txt"
            context, segments = segment_cloud(cloud)
            for label in read_labels(root / "label_2" / file_name, cloud, root / "calib" / file_name).boxes:
                if label.name != "Car" or (truth := label.box.contains_points(cloud.world)).sum() < 50:
                    continue
                # The box includes road points, which a user would not click.
                body = np.flatnonzero(truth & (cloud.world[:, 2] > label.box.corners[:, 2].min() + 0.2))
                for point in rng.choice(body, CAR_CLICKS):
                    for name, value in score_car_click(
                        cloud, context, segments, model, point, label.box, truth
                    ).items():
                        rows[name].append(value)
        print(f"{title}: {len(rows['points']) // CAR_CLICKS} cars in {len(paths)} frames, {CAR_CLICKS} clicks on each")
        print(f"  median IoU of the points {np.median(rows['points']):.2f}; of the box {np.median(rows['box']):.2f}")
        print(f"  facing the right way {np.mean(rows['facing']):.0%}; named car {np.mean(rows['named']):.0%}")
        print(
            "  boxes:", *(f"{box:.2f}{'' if ok else '!'}" for box, ok in zip(rows["box"], rows["facing"], strict=True))
        )


def benchmark_vehicles(directory, half=None):
    """Match proposed vehicles in the camera's view to KITTI's, by centres within 1.5 m."""
    for title, paths in split_scenes(Path(directory, "kitti/velodyne"), half):
        is_real, is_found, widths = [], [], []
        for path in paths:
            scene, root = pointmend.extract(path), path.parents[1]
            camera = KittiCamera.from_calibration(calibration := root / f"calib/{path.stem}.txt")
            boxes = [item.box for item in scene.objects if item.category in ("car", "truck")]
            labels = read_labels(root / f"label_2/{path.stem}.txt", scene.cloud, calibration).boxes
            labels = [label for label in labels if label.name in ("Car", "Van", "Truck")]
            widths += [box.size[1] for box in boxes]
            for box in filter(camera.project_rectangle, boxes):
                is_real.append(any(is_near(box, label.box) for label in labels))
            for label in labels:
                truncation, occlusion, _, _, top, _, bottom = map(float, label.kitti_fields[:7])
                if truncation <= 0.3 and occlusion <= 1 and bottom - top >= 25:
                    is_found.append(any(is_near(box, label.box) for box in boxes))
        print(f"{title}: precision {sum(is_real)}/{len(is_real)}, recall of moderate {sum(is_found)}/{len(is_found)}")
        print(f"  under 1.3 m or over 3.2 m wide: {sum(not 1.3 <= width <= 3.2 for width in widths)}/{len(widths)}")


def is_near(first, second):
    return np.linalg.norm((first.centre - second.centre)[:2]) <= 1.5


def score_car_click(cloud, context, segments, model, point, box, truth):
    if len(indices := segments.select_points([Click(int(point))])) < 10:
        return dict.fromkeys(("points", "box", "facing", "named"), 0)
    predicted_box = classify_object(cloud, indices, context, model.complete_scan, "car").box
    category = classify_object(
        cloud, indices, context, model.complete_scan, class_probabilities=segments.compute_class_probabilities(indices)
    ).category
    facing = predicted_box.axes[0] @ box.axes[0] > np.cos(np.pi / 4)
    return {
        "points": compute_iou(indices, truth),
        "box": compute_box_iou(predicted_box, box),
        "facing": facing,
        "named": category == "car",
    }


if __name__ == "__main__":
    {"speed": benchmark_speed, "rooms": benchmark_rooms, "kitti": benchmark_kitti, "vehicles": benchmark_vehicles}[
        sys.argv[1]
    ](*sys.argv[2:])
