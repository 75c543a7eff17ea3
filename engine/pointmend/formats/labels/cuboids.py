"""The boxes of SUSTechPOINTS, Supervisely (which CVAT uses) and OpenPCDet: a centre, extents and angles in radians."""

import json
import re
from itertools import count
from typing import Any
from uuid import uuid4

import numpy as np
from scipy.spatial.transform import Rotation

from pointmend.formats.labels.label import BoxLabel, BoxLabels, check_upright, make_validated_box, round_value
from pointmend.formats.raw_data import FormatError
from pointmend.geometry.box import Box
from pointmend.geometry.frame import make_yaw_rotation
from pointmend.geometry.scene.box_fitting import rotate_box_axes

# The keys of an entry's pose and extents, and the quarter turns from its x axis to its front. Supervisely's faces +y.
_LAYOUTS = {"sustech": ("psr", "scale", 0), "supervisely": ("geometry", "dimensions", 1)}


def _decode_box(entry: dict[str, Any], convention: str, location: str = "") -> Box:
    key, size_key, quarters = _LAYOUTS[convention]
    centre, size, angles = (
        np.array([entry[key][name][axis] for axis in "xyz"], float) for name in ("position", size_key, "rotation")
    )
    axes = Rotation.from_euler("XYZ", angles).as_matrix().T
    return rotate_box_axes(make_validated_box(centre, size, axes, location), quarters)


def _parse_entry(name: Any, entry: dict[str, Any], convention: str, number: int) -> BoxLabel:
    box = _decode_box(entry, convention, f"object {number}")
    return BoxLabel(str(name or ""), box, entries={convention: json.dumps(entry)})


def _is_same_box(first: Box, second: Box) -> bool:
    return np.allclose(first.corners, second.corners, rtol=0, atol=1e-6)


def _encode_entry(label: BoxLabel, convention: str) -> dict[str, Any]:
    """Return the entry that `label` was read from, with the pose replaced if its box has changed."""
    entry, (key, size_key, quarters) = json.loads(label.entries.get(convention, "{}")), _LAYOUTS[convention]
    if not (entry and _is_same_box(_decode_box(entry, convention), label.box)):
        box = rotate_box_axes(label.box, -quarters)
        angles = Rotation.from_matrix(box.axes.T).as_euler("XYZ", suppress_warnings=True)
        vectors = {"position": box.centre, size_key: box.size, "rotation": angles}
        entry[key] = {name: dict(zip("xyz", map(round_value, xyz), strict=True)) for name, xyz in vectors.items()}
    return entry


def parse_sustech(entries: list[dict[str, Any]]) -> BoxLabels:
    boxes = (_parse_entry(entry["obj_type"], entry, "sustech", number) for number, entry in enumerate(entries, 1))
    return BoxLabels(tuple(boxes), convention="sustech")


def format_sustech(labels: BoxLabels) -> str:
    entries = [_encode_entry(label, "sustech") | {"obj_type": label.name} for label in labels.boxes]
    used_ids = {str(entry.get("obj_id")) for entry in entries}
    for label, entry in zip(labels.boxes, entries, strict=True):
        unused_id = next(text for text in map(str, count(label.number)) if text not in used_ids)
        used_ids.add(str(entry.setdefault("obj_id", unused_id)))
    return json.dumps(entries, indent=2)


def parse_supervisely(document: dict[str, Any]) -> BoxLabels:
    objects, boxes, other_figures = {item["key"]: item for item in document["objects"]}, [], []
    for number, figure in enumerate(document["figures"], 1):
        if figure["geometryType"] == "cuboid_3d":
            owner = objects[figure["objectKey"]]
            boxes.append(_parse_entry(owner["classTitle"], figure | {"object": owner}, "supervisely", number))
        else:
            other_figures.append(figure)
    other_objects = [objects[key] for key in dict.fromkeys(figure["objectKey"] for figure in other_figures)]
    remainder = json.dumps(document | {"objects": other_objects, "figures": other_figures})
    return BoxLabels(tuple(boxes), document=remainder, convention="supervisely")


def format_supervisely(labels: BoxLabels) -> str:
    document: dict[str, Any] = {"description": "", "key": uuid4().hex, "tags": [], "objects": [], "figures": []}
    document |= json.loads(labels.document or "{}")
    objects = {item["key"]: item for item in document["objects"]}
    for label in labels.boxes:
        figure: dict[str, Any] = {"key": uuid4().hex, "geometryType": "cuboid_3d"} | _encode_entry(label, "supervisely")
        if (owner := figure.pop("object", {})).get("classTitle") != label.name:
            owner = {"key": uuid4().hex, "classTitle": label.name, "tags": owner.get("tags", [])}
        objects[owner["key"]] = owner
        document["figures"].append(figure | {"objectKey": owner["key"]})
    return json.dumps(document | {"objects": list(objects.values())}, indent=4)


def _parse_row(row: str, number: int = 0) -> BoxLabel:
    if len(tokens := row.split()) != 8:
        raise FormatError(f"is no OpenPCDet label file: line {number} has {len(tokens)} fields, and not 8")
    values = np.array(tokens[:7], float)
    box = make_validated_box(values[:3], values[3:6], make_yaw_rotation(values[6]), f"line {number}")
    return BoxLabel(tokens[7], box, entries={"openpcdet": row})


def parse_openpcdet(text: str) -> BoxLabels:
    rows = ((row, number) for number, row in enumerate(text.splitlines(), 1) if row.strip() and row[0] != "#")
    return BoxLabels(tuple(_parse_row(*item) for item in rows), convention="openpcdet")


def format_openpcdet(labels: BoxLabels) -> str:
    check_upright(labels, np.eye(3)[2], "OpenPCDet")
    rows = []
    for label in labels.boxes:
        box, row = label.box, label.entries.get("openpcdet", "")
        values = map(round_value, (*box.centre, *box.size, np.arctan2(box.axes[0, 1], box.axes[0, 0])))
        fields = row.split()[:7] if row and _is_same_box(_parse_row(row).box, box) else map(str, values)
        rows.append(" ".join([*fields, re.sub(r"\s", "_", label.name) or "object"]) + "\n")
    return "".join(rows)
