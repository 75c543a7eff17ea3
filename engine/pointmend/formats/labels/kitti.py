"""KITTI label files: boxes in the camera frame, or in the scan frame for labelCloud's untransformed variant."""

import re
from pathlib import Path

import numpy as np

from pointmend.formats.labels.camera import KittiCamera
from pointmend.formats.labels.label import (
    DECIMALS,
    BoxLabel,
    BoxLabels,
    check_upright,
    make_validated_box,
    read_label_text,
    round_value,
    wrap_angle,
)
from pointmend.formats.raw_data import FormatError, wrap_read_errors
from pointmend.geometry.box import Box
from pointmend.geometry.frame import make_yaw_rotation

_CLASSES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
_NAMES = {name.lower(): name for name in _CLASSES} | {"person": "Pedestrian", "cycle": "Cyclist", "other": "Misc"}
_IGNORED = "DontCare"
_TRUNCATION, OCCLUSION, _ALPHA, _RECTANGLE = 0, 1, 2, slice(3, 7)  # indices into the fields after the name
_YAW_PRECISION = 0.005  # radians; KITTI's files have two decimals


def to_kitti_name(category: str) -> str:
    """Return KITTI's class name for `category`, or `category` if there is none."""
    return _NAMES.get(category.lower(), category)


def read_kitti(path: Path, camera: KittiCamera | None) -> BoxLabels:
    """Read a KITTI label file. If `camera` is None, the boxes are in the scan frame."""
    boxes, ignored = [], []
    with wrap_read_errors(path):
        for number, line in enumerate(read_label_text(path).splitlines(), 1):
            if not (tokens := line.split()):
                continue
            if len(tokens) not in (15, 16):
                raise FormatError(f"is no KITTI label file: line {number} has {len(tokens)} fields, and not 15 or 16")
            if tokens[0] == _IGNORED:
                ignored.append(line)
                continue
            height, width, length, *location, yaw = np.array(tokens[1:], float)[7:14]
            centre, axes = np.array(location), make_yaw_rotation(yaw)
            if camera is not None:
                centre = np.linalg.solve(camera.pose, [*location, 1])[:3] + camera.up * height / 2
                # The horizontal direction that has this yaw in the camera frame.
                front = np.cross([np.sin(yaw), 0, np.cos(yaw)] @ camera.pose[:3, :3], camera.up)
                front /= np.linalg.norm(front)
                axes = np.array([front, np.cross(camera.up, front), camera.up])
            box = make_validated_box(centre, np.array([length, width, height]), axes, f"line {number}")
            boxes.append(BoxLabel(tokens[0], box, (*tokens[1:8], *tokens[15:]), tuple(tokens[8:15])))
    return BoxLabels(tuple(boxes), tuple(ignored))


def format_kitti(labels: BoxLabels, camera: KittiCamera | None) -> str:
    check_upright(labels, np.eye(3)[2] if camera is None else camera.up, "KITTI")
    return "".join(f"{line}\n" for line in (*(_format_row(label, camera) for label in labels.boxes), *labels.ignored))


def _format_row(label: BoxLabel, camera: KittiCamera | None) -> str:
    """Return the row for `label`, preserving its original fields unless a change to the box invalidates them."""
    fields, box_fields = list(label.kitti_fields or ("0",) * 7), list(label.kitti_box)
    if label.occlusion is not None:
        fields[OCCLUSION] = str(label.occlusion)
    numbers = _encode_box(label.box, camera)
    original = np.array(box_fields, float) if box_fields else np.full(7, np.nan)
    is_unchanged = np.allclose(numbers[:-1] - original[:-1], 0, atol=1e-6)
    if changed := not (is_unchanged and abs(wrap_angle(numbers[-1] - original[-1])) <= _YAW_PRECISION):
        box_fields = [_format_number(number) for number in numbers]
    if camera is not None and (changed or not any(map(float, fields[_RECTANGLE]))):
        *_, x, _, z, yaw = map(float, box_fields)
        fields[_ALPHA] = _format_number(wrap_angle(yaw - np.arctan2(x, z)))
        if camera.projection is not None:
            rectangle, truncation = camera.project_with_truncation(label.box)
            fields[_TRUNCATION] = f"{truncation:.2f}"
            fields[_RECTANGLE] = [f"{edge:.2f}" for edge in rectangle or (0, 0, 0, 0)]
    return " ".join([re.sub(r"\s", "_", label.name) or "Misc", *fields[:7], *box_fields, *fields[7:]])


def _encode_box(box: Box, camera: KittiCamera | None) -> np.ndarray:
    """Return fields 9 to 15: height, width, length, location and yaw."""
    if camera is None:
        return np.array([*box.size[::-1], *box.centre, wrap_angle(np.arctan2(box.axes[0, 1], box.axes[0, 0]))])
    location = camera.pose[:3] @ [*(box.centre - camera.up * box.size[2] / 2), 1]
    right, _, forward = camera.pose[:3, :3] @ box.axes[0]
    return np.array([*box.size[::-1], *location, wrap_angle(np.arctan2(-forward, right))])


def _format_number(value: float) -> str:
    return np.format_float_positional(round_value(value), DECIMALS, trim="-")
