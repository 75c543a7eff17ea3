"""Export of a scene's labels, for the window, the command line and Python."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pointmend.atomic import write_atomically
from pointmend.errors import PointmendError
from pointmend.formats.labels.camera import KittiCamera, find_image
from pointmend.formats.labels.files import write_boxes
from pointmend.formats.labels.kitti import to_kitti_name
from pointmend.formats.labels.label import BoxLabel, BoxLabels, Convention, read_label_text
from pointmend.formats.labels.objects import DEFAULT_OBJECT_NAME, normalise_category
from pointmend.formats.labels.points import PointLabels
from pointmend.formats.raw_data import wrap_read_errors
from pointmend.geometry.cloud import Cloud
from pointmend.scenes.occlusion import UNKNOWN_OCCLUSION, estimate_occlusion

_SUFFIXES: dict[Convention, str] = {"kitti": ".txt", "kitti_untransformed": ".txt", "openpcdet": ".txt"}


def format_category(category: str | None, imported_name: str | None) -> str:
    """Return `imported_name` if it is a spelling of `category`, and otherwise `category`."""
    is_same = imported_name and normalise_category(imported_name) == category
    return (imported_name if is_same else category) or DEFAULT_OBJECT_NAME


def apply_category(label: BoxLabel, category: str | None, convention: Convention) -> BoxLabel:
    """Return `label` named after `category`. In KITTI files, all but unchanged KITTI names get KITTI's spelling."""
    name = format_category(category, label.name)
    is_verbatim = not convention.startswith("kitti") or (label.kitti_fields and name == label.name)
    return replace(label, name=name if is_verbatim else to_kitti_name(name))


def select_convention(path: Path, imported: Convention | None) -> Convention:
    """Return the `imported` convention if the suffix of `path` allows it, and otherwise KITTI's or labelCloud's."""
    suffix = path.suffix.lower()
    if imported and get_label_suffix(imported) == suffix:
        return imported
    return "kitti" if suffix == ".txt" else "centroid_abs"


def get_label_suffix(convention: Convention) -> str:
    return _SUFFIXES.get(convention, ".json")


def get_instance_ids(numbers: Sequence[int], background: int = 0) -> list[int]:
    """Return the object `numbers` as per-point labels: offset by 1 if any equals `background`."""
    return [number + (background in numbers) for number in numbers]


def make_point_labels(
    point_count: int, objects: Sequence[tuple[int, str, np.ndarray]], background: int = 0
) -> PointLabels:
    """Return the labels of `objects`, each given as (number, name, point indices)."""
    numbers, names = np.full(point_count, background, np.int64), {}
    instance_ids = get_instance_ids([number for number, _, _ in objects], background)
    for instance_id, (_, name, indices) in zip(instance_ids, objects, strict=True):
        numbers[indices], names[instance_id] = instance_id, name
    return PointLabels(numbers, names, background=background)


def export_boxes(
    path: Path,
    labels: BoxLabels,
    cloud: Cloud,
    scene_path: Path,
    convention: Convention,
    calibration: Path | None = None,
    camera_view: bool = False,
) -> list[str]:
    """Write `labels`, without the boxes outside the camera's image if `camera_view`. Return notes for the user."""
    boxes, notes = labels.boxes, []
    if camera_view:
        camera = KittiCamera.from_calibration(calibration, find_image(scene_path)) if calibration else None
        if camera is None or camera.projection is None:
            raise PointmendError(f"{scene_path}: has no camera view; that needs P2 in calib/{scene_path.stem}.txt")
        boxes = tuple(label for label in boxes if camera.project_rectangle(label.box))
        if omitted_count := len(labels.boxes) - len(boxes):
            notes.append(f"{path}: omits {omitted_count:,} of {len(labels.boxes):,} boxes, outside the camera's view")
    if convention in ("kitti", "kitti_untransformed"):
        # KITTI's calibration refers to the LiDAR's own frame.
        sensor = np.zeros(3) if cloud.sensor is None and calibration else cloud.sensor
        completed = tuple(_add_occlusion(label, cloud, sensor) for label in boxes)
        if unknown_count := sum(
            before.occlusion is None and after.occlusion == UNKNOWN_OCCLUSION
            for before, after in zip(boxes, completed, strict=True)
        ):
            cause = "the sensor position is unknown" if sensor is None else "too few sensor rays point at them"
            notes.append(f"{path}: {unknown_count:,} of {len(boxes):,} boxes have occlusion 3 (unknown), as {cause}")
        boxes = completed
    write_boxes(path, replace(labels, boxes=boxes), scene_path, convention, calibration, cloud.height_scale)
    if convention == "supervisely" and path.parent.name == "ann":
        _update_supervisely_project(path)
    return notes


def _add_occlusion(label: BoxLabel, cloud: Cloud, sensor: np.ndarray | None) -> BoxLabel:
    """Return `label` with an estimated occlusion, unless it has one."""
    if label.kitti_fields or label.occlusion is not None:
        return label
    return replace(label, occlusion=estimate_occlusion(label.box, cloud, sensor))


def _update_supervisely_project(annotation_path: Path) -> None:
    """Add the classes and keys of `<project>/<dataset>/ann/<file>` to the project's meta.json and key_id_map.json."""
    document, root = json.loads(annotation_path.read_text("utf-8")), annotation_path.absolute().parents[2]
    contents: dict[Path, dict[str, Any]] = {}
    for path in (meta_path := root / "meta.json", ids_path := root / "key_id_map.json"):
        with wrap_read_errors(path):
            contents[path] = json.loads(read_label_text(path)) if path.exists() else {}
    with wrap_read_errors(meta_path):
        defaults: dict[str, Any] = {"classes": [], "tags": [], "projectType": "point_clouds"}
        meta = contents[meta_path] = defaults | contents[meta_path]
        titles = {item["classTitle"] for item in document["objects"]} - {item["title"] for item in meta["classes"]}
        for title in sorted(titles):
            class_id = max((item.get("id", 0) for item in meta["classes"]), default=0) + 1
            meta["classes"].append({"id": class_id, "title": title, "shape": "cuboid_3d", "color": "#0072B2"})
    with wrap_read_errors(ids_path):
        groups = {"tags": [], "objects": document["objects"], "figures": document["figures"], "videos": [document]}
        for group, items in groups.items():
            ids = contents[ids_path].setdefault(group, {})
            new_keys = [item["key"] for item in items if item["key"] not in ids]
            ids |= {key: number for number, key in enumerate(new_keys, max(ids.values(), default=0) + 1)}
    for path, content in contents.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(content, indent=4), "utf-8")
