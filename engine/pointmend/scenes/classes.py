"""Class sets, and the plausible dimensions of each category."""

from dataclasses import dataclass

import numpy as np

from pointmend.errors import PointmendError
from pointmend.formats.labels.objects import normalise_category
from pointmend.networks.categories import resolve_category

CLASS_SETS = {
    "indoor": ("chair", "table", "sofa", "bed", "cabinet", "toilet", "bathtub", "lamp", "person", "other"),
    "street": ("car", "truck", "cycle", "person", "other"),
    "kitti": ("car", "truck", "cycle", "person"),
}
# The minimum and maximum length, width and height in metres, from typical dimensions with a wide margin.
_DIMENSION_RANGES = {
    "bathtub": ((1.0, 0.55, 0.35), (2.4, 1.9, 1.2)),
    "bed": ((1.2, 0.6, 0.2), (3.2, 2.8, 2.4)),
    "cabinet": ((0.25, 0.15, 0.25), (8.0, 3.5, 3.2)),
    "car": ((2.4, 1.4, 1.2), (6.2, 2.3, 2.7)),
    "chair": ((0.3, 0.3, 0.35), (1.4, 1.3, 1.6)),
    "cycle": ((1.2, 0.3, 0.8), (2.6, 1.2, 2.1)),
    "lamp": ((0.1, 0.1, 0.15), (2.0, 1.2, 2.6)),
    "other": ((0.0, 0.0, 0.0), (6.0, 4.0, 4.0)),
    "person": ((0.25, 0.2, 0.9), (1.3, 1.0, 2.2)),
    "sofa": ((0.8, 0.55, 0.45), (5.5, 4.0, 1.5)),
    "table": ((0.3, 0.25, 0.25), (7.0, 3.0, 1.6)),
    "toilet": ((0.4, 0.3, 0.35), (1.1, 0.9, 1.3)),
    "truck": ((4.5, 1.8, 1.9), (19.0, 3.0, 4.5)),
}
TRIM_FRACTION = 0.01  # of an object's points per side, when measuring its extents
_MAX_EXCESS = 1.1  # of measured extents over the maximum, for noise and mirrors
_MIN_VISIBLE_HEIGHT = 0.7  # of the minimum height, as the top may be unobserved


@dataclass(frozen=True)
class ClassSet:
    title: str
    names: tuple[str, ...]

    @classmethod
    def from_text(cls, text: str) -> "ClassSet":
        """Parse a key of `CLASS_SETS`, or comma-separated class names."""
        if (key := text.strip().lower()) in CLASS_SETS:
            return cls(key, CLASS_SETS[key])
        if not (names := tuple(dict.fromkeys(filter(None, map(normalise_category, text.split(",")))))):
            raise PointmendError(f"classes must be {', '.join(CLASS_SETS)} or names with commas between, not {text!r}")
        return cls(", ".join(names), names)

    def find_name(self, category: str | None) -> str | None:
        """Return the class that is `category`, or else the first that is a synonym of it, or None."""
        if category in self.names:
            return category
        built_in = resolve_category(category)
        return next((name for name in self.names if built_in and resolve_category(name) == built_in), None)

    def allows_export(self, category: str | None) -> bool:
        """Return whether an object of `category` is exported. KITTI has the class Misc, though it is never proposed."""
        return bool(self.find_name(category)) or (self.title == "kitti" and resolve_category(category) == "other")

    def list_undetectable(self) -> list[str]:
        """Return the classes that are no synonym of a category that can be proposed."""
        return [name for name in self.names if resolve_category(name) not in _DIMENSION_RANGES]


def get_dimension_range(category: str | None) -> np.ndarray | None:
    """Return the (2, 3) minimum and maximum length, width and height of `category` in metres, or None if unknown."""
    dimensions = _DIMENSION_RANGES.get(resolve_category(category) or "")
    return None if dimensions is None else np.array(dimensions)


def is_plausible(category: str | None, extents: np.ndarray, top_height: float = np.inf) -> bool:
    """Return whether a partial scan fits `category`, by its (3,) `extents` and `top_height` above ground in metres."""
    if (dimensions := get_dimension_range(category)) is None:
        return True
    ordered = np.array([extents[:2].max(), extents[:2].min(), extents[2]])
    return bool((ordered <= _MAX_EXCESS * dimensions[1]).all() and top_height >= _MIN_VISIBLE_HEIGHT * dimensions[0, 2])
