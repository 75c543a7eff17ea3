"""labelCloud's JSON: centroids with angles in degrees or radians, or eight vertices."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pointmend.formats.labels.label import (
    AmbiguousConventionError,
    BoxLabel,
    BoxLabels,
    make_validated_box,
    round_value,
    wrap_angle,
)

_DIMENSION_KEYS = ("length", "width", "height")
_VERTEX_ORDER = [0, 2, 6, 4, 1, 3, 7, 5]  # indices into `Box.corners`


def parse_labelcloud(path: Path, objects: list[dict[str, Any]], convention: str | None) -> BoxLabels:
    """Parse the `objects` of the file `path`. If `convention` does not give the angle unit, it is inferred."""
    angles = np.array([_get_rotations(entry) for entry in objects if "centroid" in entry], float)
    is_stated = convention in ("centroid_abs", "centroid_rel")
    degrees = convention == "centroid_abs" if is_stated else _is_in_degrees(path, angles)
    return BoxLabels(tuple(_parse_label(entry, degrees, f"object {number}") for number, entry in enumerate(objects, 1)))


def _get_rotations(entry: dict[str, Any]) -> list[float]:
    """Return the x, y and z rotations by key, because other programs may write them in any order."""
    return [entry["rotations"][axis] for axis in "xyz"]


def _is_in_degrees(path: Path, angles: np.ndarray) -> bool:
    if (np.abs(angles) > 2 * np.pi).any() or not angles.any():
        return True
    if (angles < 0).any():
        return False
    raise AmbiguousConventionError(
        f"{path}: does not say whether its angles are degrees or radians, and no _classes.json beside it does",
        {"Degrees": "centroid_abs", "Radians": "centroid_rel"},
    )


def _parse_label(entry: dict[str, Any], degrees: bool, location: str) -> BoxLabel:
    name = "" if entry.get("name") is None else str(entry["name"]).rstrip("\0")
    if "centroid" not in entry:
        vertices = np.array(entry["vertices"], float).reshape(8, 3)
        edges = vertices[[3, 1, 4]] - vertices[0]
        # The nearest rotation by SVD, which also handles a box of zero thickness.
        left, _, right = np.linalg.svd(edges)
        left[:, 2] *= np.linalg.det(left @ right)
        box = make_validated_box(vertices.mean(axis=0), np.linalg.norm(edges, axis=1), left @ right, location)
        return BoxLabel(name, box, labelcloud_fields=tuple(vertices.ravel().tolist()))
    x, y, z = np.array(_get_rotations(entry), float) * (np.pi / 180 if degrees else 1)
    centre = np.array([entry["centroid"][axis] for axis in "xyz"], float)
    size = np.array([entry["dimensions"][key] for key in _DIMENSION_KEYS], float)
    return BoxLabel(
        name, make_validated_box(centre, size, _compute_axes((x, y, z)), location), labelcloud_fields=(x, y, z)
    )


def _compute_axes(angles: Sequence[float]) -> np.ndarray:
    return Rotation.from_euler("xyz", angles).as_matrix().T


def _get_euler_angles(label: BoxLabel) -> Sequence[float]:
    if len(label.labelcloud_fields) == 3 and np.allclose(
        _compute_axes(label.labelcloud_fields), label.box.axes, rtol=0, atol=1e-9
    ):
        return label.labelcloud_fields
    (xx, xy, xz), (yx, yy, yz), (_, _, zz) = label.box.axes
    if np.hypot(xx, xy) < 1e-9:  # gimbal lock: roll and yaw share an axis
        return 0.0, -np.sign(xz) * np.pi / 2, np.arctan2(-yx, yy)
    return np.arctan2(yz, zz), np.arctan2(-xz, np.hypot(xx, xy)), np.arctan2(xy, xx)


def format_labelcloud(labels: BoxLabels, scene: Path, convention: str) -> str:
    objects = [{"name": label.name} | _encode_box(label, convention) for label in labels.boxes]
    # Label files are shared, so the path is relative, to reveal nothing about this machine.
    path = Path(scene.parent.name, scene.name).as_posix()
    content = {"folder": scene.parent.name, "filename": scene.name, "path": path, "objects": objects}
    return json.dumps(content, indent="\t")


def _encode_box(label: BoxLabel, convention: str) -> dict[str, Any]:
    box = label.box
    if convention == "vertices":
        corners, original = box.corners[_VERTEX_ORDER], np.reshape(label.labelcloud_fields, (-1, 3))
        unchanged = original.shape == corners.shape and np.allclose(original, corners, rtol=0, atol=1e-6)
        return {
            "vertices": [[round_value(value) for value in corner] for corner in (original if unchanged else corners)]
        }
    in_degrees = convention == "centroid_abs"
    angles = [
        round_value(np.degrees(angle)) % 360 if in_degrees else wrap_angle(angle) for angle in _get_euler_angles(label)
    ]
    groups: dict[str, tuple[Sequence[str], Any]] = {
        "centroid": ("xyz", box.centre),
        "dimensions": (_DIMENSION_KEYS, box.size),
        "rotations": ("xyz", angles),
    }
    return {name: dict(zip(keys, map(round_value, values), strict=True)) for name, (keys, values) in groups.items()}
