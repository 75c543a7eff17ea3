"""Types and helpers shared by the label formats."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from pointmend.errors import PointmendError
from pointmend.formats.raw_data import FormatError
from pointmend.geometry.box import Box

DECIMALS = 8
_MAX_FILE_BYTES = 64 << 20

# The first five are labelCloud's names for its box encodings.
Convention = Literal[
    "centroid_abs", "centroid_rel", "vertices", "kitti", "kitti_untransformed", "sustech", "supervisely", "openpcdet"
]
_MAX_TILT = 0.05  # degrees


@dataclass(frozen=True, eq=False)
class BoxLabel:
    """A named box with the original fields of its file, for a lossless round trip."""

    name: str
    box: Box
    kitti_fields: tuple[str, ...] = ()  # fields 2 to 8, then the score if there is one
    kitti_box: tuple[str, ...] = ()  # fields 9 to 15, used to detect changes to the box
    # labelCloud's three angles in radians, or its 24 vertex coordinates. `box` does not reproduce them exactly.
    labelcloud_fields: tuple[float, ...] = ()
    entries: dict[str, str] = field(default_factory=dict)  # its JSON entry or text row as read, by other convention
    occlusion: int | None = None  # KITTI's level from 0 to 3; overrides that in `kitti_fields`
    number: int = 1  # the preferred ID of a new entry

    @property
    def is_amodal(self) -> bool:
        """Whether the box encloses the complete object and is oriented to its front, which only KITTI guarantees."""
        return bool(self.kitti_fields and self.box.size.all())


@dataclass(frozen=True, eq=False)
class BoxLabels:
    boxes: tuple[BoxLabel, ...] = ()
    ignored: tuple[str, ...] = ()  # KITTI's DontCare rows
    document: str = ""  # Supervisely's JSON without the cuboids
    convention: Convention | None = None  # if it is neither labelCloud's nor KITTI's


class AmbiguousConventionError(PointmendError):
    """The label convention cannot be inferred. `choices` maps display titles to the candidate conventions."""

    def __init__(self, message: str, choices: dict[str, Convention]) -> None:
        super().__init__(message)
        self.choices = choices


def read_label_text(path: Path) -> str:
    if (size := path.stat().st_size) > _MAX_FILE_BYTES:
        raise FormatError(f"is too large for a label file: it has {size:,} bytes, and the limit is {_MAX_FILE_BYTES:,}")
    return path.read_text(encoding="utf-8-sig")


def make_validated_box(centre: np.ndarray, size: np.ndarray, axes: np.ndarray, location: str) -> Box:
    if not (np.isfinite([*centre, *size, *axes.ravel()]).all() and (size >= 0).all()):
        raise FormatError(f"{location} has a negative size, or a number that is not finite")
    return Box(centre, size, axes)


def check_upright(labels: BoxLabels, up: np.ndarray, format_name: str) -> None:
    for number, label in enumerate(labels.boxes, 1):
        if (tilt := np.degrees(np.arccos(np.clip(label.box.axes[2] @ up, -1, 1)))) > _MAX_TILT:
            raise PointmendError(
                f"{format_name} holds only upright boxes, and box {number} ({label.name}) is tilted by {tilt:.1f}°;"
                " fit it again, or use labelCloud's format"
            )


def round_value(value: float) -> float:
    return round(float(value), DECIMALS) + 0.0  # adding 0.0 converts -0.0 to 0.0


def wrap_angle(angle: float) -> float:
    """Wrap `angle` to (-pi, pi]. Values within rounding error of ±pi return pi."""
    angle = (angle + np.pi) % (2 * np.pi) - np.pi
    return np.pi if abs(angle) > np.pi - 10**-DECIMALS else angle
