"""Box snapping accuracy: labelled car boxes are displaced by a typical inter-frame motion, then snapped.

python tests/benchmarks/box_snapping.py KITTI_FOLDER FRAME...
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from overlap import compute_box_iou

from pointmend.formats.labels.files import read_labels
from pointmend.geometry.frame import make_yaw_rotation
from pointmend.project.scans import SceneRecord
from pointmend_app.state.annotation.scene_cloud import SceneData, VisibilityFilter


def main(directory: Path, frames: list[str]) -> None:
    rng, rows = np.random.default_rng(0), []
    for frame in frames:
        visible = VisibilityFilter(scene := SceneData.from_record(SceneRecord(directory / f"velodyne/{frame}.bin")))
        for label in read_labels(
            directory / f"label_2/{frame}.txt", scene.cloud, directory / f"calib/{frame}.txt"
        ).boxes:
            if label.name == "Car" and len(visible.find_enclosed(box := label.box)) >= 50:
                for _ in range(4):
                    translation, yaw = rng.uniform(-1, 1, 3) * (2, 0.5, 0), np.radians(rng.uniform(-10, 10))
                    displaced = replace(box, centre=box.centre + translation, axes=make_yaw_rotation(yaw) @ box.axes)
                    displaced = scene.move_to_ground(displaced, scene.compute_clearance(box))
                    start = time.process_time()
                    snapped_box, seconds = visible.snap_to_points(displaced), time.process_time() - start
                    rows.append((compute_box_iou(box, displaced), compute_box_iou(box, snapped_box), seconds))
    before, after, seconds = np.array(rows).T
    print(f"{len(rows) // 4} cars, moved by up to 2 m and 10°; {np.median(seconds):.3f} s each")
    for title, values in (("Pasted in place", before), ("Snapped", after)):
        print(f"{title}: median IoU {np.median(values):.2f}; {(values >= 0.7).mean():.0%} at 0.7 or more")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
