"""Labels KITTI frames from nothing in the real window, and counts the actions that each car takes.

xvfb-run -a -s "-screen 0 1600x1000x24" python tests/benchmarks/labelling.py KITTI_FOLDER OUTPUT_FOLDER FRAME...

A simulated user takes KITTI's labels as ground truth. It presses 1 once, clicks a random point of each car of
50 points or more, and then corrects the largest error until the box faces forwards and has KITTI's IoU of 0.7.
Moving the camera is not counted.
"""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from driving import open_window, wait_until_idle
from overlap import compute_box_iou
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog, QWidget

from pointmend.formats.labels.files import read_labels
from pointmend.geometry.box import Box
from pointmend.project.scans import SceneRecord
from pointmend_app.viewport.annotation.outlines import project_to_screen

MIN_IOU, MAX_ACTIONS = 0.7, 12


def drag_mouse(window, view: QWidget, *path: np.ndarray) -> None:
    positions = [QPoint(round(x), round(y)) for x, y in path]
    QTest.mousePress(view, Qt.MouseButton.LeftButton, pos=positions[0])
    for position in positions[1:]:
        QTest.mouseMove(view, position)
    QTest.mouseRelease(view, Qt.MouseButton.LeftButton, pos=positions[-1])
    wait_until_idle(window)


def press_key(window, key: Qt.Key) -> None:
    QTest.keyClick(window.annotator.page.pane, key)
    wait_until_idle(window)


def correct_box(window, box: Box, truth: Box) -> str:
    """Apply one correction that moves `box` towards `truth`, and return the action's name."""
    views, heading_cosine = window.annotator.page.box_views, box.axes[0] @ truth.axes[0]
    if heading_cosine < -0.7:
        press_key(window, Qt.Key.Key_G)
        return "G"
    if heading_cosine < np.cos(np.radians(6)):
        centre, front = views["Top"].to_screen(np.array([box.centre, box.centre + box.axes[0] * box.size[0] / 2]))
        drag_mouse(
            window, views["Top"], front + np.array([20, 0]), centre + 60 * (box.axes[:2] @ truth.axes[0]) * (1, -1)
        )
        return "turn"
    target_offsets = box.axes @ (truth.centre - box.centre) + np.outer([1, -1], truth.size / 2)
    current_offsets = np.outer([1, -1], box.size / 2)
    side, axis = np.unravel_index((np.abs(target_offsets - current_offsets) / truth.size).argmax(), (2, 3))
    view = views["Side" if axis == 2 else "Top"]
    drag_mouse(
        window,
        view,
        *(
            view.to_screen(box.centre + box.axes[axis] * offsets[side, axis])
            for offsets in (current_offsets, target_offsets)
        ),
    )
    return "drag an edge"


def label_car(window, points: np.ndarray, truth: Box, rng: np.random.Generator) -> tuple[list[str], float]:
    """Label one car. Return the actions, and the IoU of the initial box."""
    pane, boxes, initial_count = window.annotator.page.pane, window.state.boxes, len(window.state.scenes.objects)
    pane.camera.fit_points(truth.centre + 3 * (truth.corners - truth.centre), pane.size())
    actions: list[str] = []
    while len(window.state.scenes.objects) == initial_count and len(actions) < MAX_ACTIONS:
        drag_mouse(window, pane, project_to_screen(pane, rng.choice(points, 1))[0])
        actions.append("click")
    initial_iou = compute_box_iou(truth, boxes.box)
    while len(actions) < MAX_ACTIONS and not (
        compute_box_iou(truth, boxes.box) >= MIN_IOU and boxes.box.axes[0] @ truth.axes[0] > 0
    ):
        actions.append(correct_box(window, boxes.box, truth))
    return actions, initial_iou


def main(window, directory: Path, output: Path, frames: list[str]) -> None:
    window.state.scenes.open_scenes([SceneRecord(directory / f"velodyne/{frame}.bin") for frame in sorted(frames)])
    wait_until_idle(window)
    window.banner.dismiss_message()
    press_key(window, Qt.Key.Key_1)
    rng, counts = np.random.default_rng(0), []
    for frame in sorted(frames):
        cloud, calibration = window.state.scenes.visibility.scene.cloud, directory / f"calib/{frame}.txt"
        labels = read_labels(directory / f"label_2/{frame}.txt", cloud, calibration).boxes
        cars = [
            label.box for label in labels if label.name == "Car" and label.box.contains_points(cloud.world).sum() >= 50
        ]
        results = [label_car(window, cloud.world[car.contains_points(cloud.world)], car, rng) for car in cars]
        press_key(window, Qt.Key.Key_Z)
        with patch.object(QFileDialog, "getSaveFileName", return_value=(str(output / f"{frame}.txt"), "")):
            window.commands.trigger_action("export labels")
        wait_until_idle(window)
        window.grab().save(str(output / f"{frame}.png"))
        written = read_labels(output / f"{frame}.txt", cloud, calibration).boxes
        for car, (actions, initial_iou) in zip(cars, results, strict=True):
            final_iou = max(compute_box_iou(car, label.box) for label in written)
            count = car.contains_points(cloud.world).sum()
            print(f"| {frame} | {count:,} | {', '.join(actions)} | {initial_iou:.2f} | {final_iou:.2f} |")
            counts.append(len(actions))
        press_key(window, Qt.Key.Key_Right)
    print(f"{len(counts)} cars took {sum(counts)} actions; {counts.count(1)} took one")


if __name__ == "__main__":
    app = QApplication([])
    with open_window() as main_window:
        main(main_window, Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
