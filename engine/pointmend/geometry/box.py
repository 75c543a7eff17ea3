"""Bounds, diagonals and oriented boxes."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from pointmend.geometry.cloud import subsample_indices
from pointmend.geometry.frame import SimilarityTransform, make_yaw_rotation

_CORNER_SIGNS = np.array(list(product((-0.5, 0.5), repeat=3)))
_YAWS = np.radians(np.arange(180))
_MAX_TRIMMED_SEARCH_POINTS = 768


@dataclass(frozen=True, eq=False)
class Box:
    """An oriented box in file coordinates. Its local x axis is the object's front, and its local z axis is up."""

    centre: np.ndarray  # (3,) float64
    size: np.ndarray  # (3,) length, width, height
    axes: np.ndarray  # (3, 3); rows are the box's x, y and z

    @property
    def diagonal(self) -> float:
        return float(np.linalg.norm(self.size))

    @property
    def frame(self) -> SimilarityTransform:
        """The frame in which the box is centred, axis-aligned and has a diagonal of 1."""
        return SimilarityTransform(self.axes, self.centre, self.diagonal)

    @property
    def corners(self) -> np.ndarray:
        """(8, 3); z varies fastest, then y, then x."""
        return (_CORNER_SIGNS * self.size) @ self.axes + self.centre

    def scale_heights(self, factor: float) -> "Box":
        """Return the box with the file's z multiplied by `factor`. This is invertible, and exact for an upright box."""
        return Box(self.centre * [1, 1, factor], self.size * factor ** (self.axes[:, 2] ** 2), self.axes)

    def contains_points(self, world: np.ndarray) -> np.ndarray:
        """Return the (N,) mask of the (N, 3) `world` points that are inside the box."""
        return (np.abs((world - self.centre) @ self.axes.T) <= self.size / 2).all(axis=1)


def compute_bounds(points: np.ndarray, trim_fraction: float = 0.0) -> np.ndarray:
    """Return the (2, D) minimum and maximum of (N, D) `points`, without `trim_fraction` of them at each end."""
    if trim_fraction:
        return np.quantile(points, (trim_fraction, 1 - trim_fraction), axis=0)
    return np.array([points.min(axis=0), points.max(axis=0)])


def compute_diagonal(points: np.ndarray, trim_fraction: float = 0.0) -> float:
    """Return the diagonal of the axis-aligned box of (N, 3) `points`. See `compute_bounds` for `trim_fraction`."""
    low, high = compute_bounds(points, trim_fraction)
    return float(np.linalg.norm(high - low))


def compute_bounding_box(world: np.ndarray, axes: np.ndarray, trim_fraction: float = 0.0) -> Box:
    """Return the box with the (3, 3) row `axes` around (N, 3) `world`. See `compute_bounds` for `trim_fraction`."""
    low, high = compute_bounds((axes @ world.T).T, trim_fraction)
    return Box((low + high) / 2 @ axes, high - low, axes)


def compute_min_upright_box(world: np.ndarray, trim_fraction: float = 0.0) -> Box:
    """Return the z-up `compute_bounding_box` with the shortest diagonal, searching yaw in 1° steps."""
    sample = world[subsample_indices(len(world), _MAX_TRIMMED_SEARCH_POINTS)] if trim_fraction else world
    low, high = compute_bounds((np.column_stack([np.cos(_YAWS), np.sin(_YAWS)]) @ sample[:, :2].T).T, trim_fraction)
    yaw = _YAWS[np.square(high - low).reshape(2, -1).sum(axis=0).argmin()]
    return compute_bounding_box(world, make_yaw_rotation(yaw), trim_fraction)
