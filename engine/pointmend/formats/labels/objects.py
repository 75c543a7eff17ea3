"""The names and points of labelled objects."""

import re

import numpy as np

from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud

DEFAULT_OBJECT_NAME = "object"
_WINDOWS_DEVICE_PATTERN = r"(?i)^(con|conin\$|conout\$|prn|aux|nul|(?:com|lpt)[0-9¹²³])(?= *(?:\.|$))"
MIN_OBJECT_POINTS = 10  # smaller objects are not completed


def normalise_category(name: str | None) -> str | None:
    """Return `name` in lower case, as models expect, or None if it is empty or `DEFAULT_OBJECT_NAME`."""
    return None if name is None or name.strip().lower() in ("", DEFAULT_OBJECT_NAME) else name.strip().lower()


def sanitise_file_name(text: str) -> str:
    """Return `text` as a single path component that is valid on every file system."""
    name = "".join("_" if c in '<>:"/\\|?*' or not c.isprintable() else c for c in text).strip(". ")
    name = name.encode(errors="replace")[:150].decode(errors="ignore").rstrip(". ") or "_"
    return re.sub(_WINDOWS_DEVICE_PATTERN, r"\1_", name)


def find_points_in_box(box: Box, cloud: Cloud) -> np.ndarray:
    """Return the ascending indices of the points of `cloud` inside `box`."""
    centre, radius = (box.centre - cloud.origin).astype(np.float32), np.float32(box.diagonal * 0.51)
    candidates = np.flatnonzero(np.abs(cloud.points[:, 0] - centre[0]) <= radius)
    return candidates[box.contains_points(cloud.points[candidates] + cloud.origin)]
