"""Similarity transforms: the rotation, translation and scale between a scan's coordinates and a network's."""

from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

Axis = Literal["z", "y", "x", "-z", "-y", "-x"]
Up = Literal[Axis, "auto"]
AXES: tuple[Axis, ...] = get_args(Axis)

# Rows are the upright frame's axes. With y up this keeps +x, the canonical frame's front.
UPRIGHT = {
    "x": np.array([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]]),
    "y": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "z": np.eye(3),
}
UPRIGHT |= {f"-{axis}": np.diag([1.0, -1, -1]) @ rows for axis, rows in UPRIGHT.items()}


def find_nearest_axis(direction: np.ndarray) -> Axis:
    """Return the signed coordinate axis that is closest to the (3,) `direction`."""
    return max(AXES, key=lambda axis: float(UPRIGHT[axis][2] @ direction))


def resolve_up[T: Up](*candidates: T | None) -> T | Literal["z"]:
    """Return the first of `candidates` that is not None, or else the default up axis."""
    return next((up for up in candidates if up is not None), "z")


def get_axis_frame(up: Up | None) -> np.ndarray:
    """Return `UPRIGHT[up]`. None, and "auto" until it is estimated, count as the default up axis."""
    return UPRIGHT[resolve_up(None if up == "auto" else up)]


def make_upright_axes(up: np.ndarray) -> np.ndarray:
    """Return (3, 3) row axes with the unit vector `up` as z, as close as possible to `UPRIGHT` of the nearest axis."""
    front = UPRIGHT[find_nearest_axis(up)][0]
    front = front - up * (front @ up)
    front /= np.linalg.norm(front)
    return np.array([front, np.cross(up, front), up])


def make_sphere_directions(count: int) -> np.ndarray:
    """Return (count, 3) evenly spread unit vectors: a Fibonacci sphere."""
    z, azimuths = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.column_stack([np.sqrt(1 - z**2) * np.cos(azimuths), np.sqrt(1 - z**2) * np.sin(azimuths), z])


def make_camera_axes(forward: np.ndarray) -> np.ndarray:
    """Return the rows right, up and forward of a camera without roll that faces `forward`."""
    x, y, z = forward / max(float(np.linalg.norm(forward)), 1e-30)
    horizontal = max(np.hypot(x, y), 1e-9)
    x, y = (x, y) if horizontal > 1e-9 else (horizontal, 0)
    return np.array(
        [[y / horizontal, -x / horizontal, 0], [-z * x / horizontal, -z * y / horizontal, horizontal], [x, y, z]]
    )


@dataclass(frozen=True, eq=False)
class SimilarityTransform:
    """local = axes @ (world - centre) / scale. The axes may include a reflection."""

    axes: np.ndarray = field(default_factory=lambda: np.eye(3))  # (3, 3), orthonormal rows
    centre: np.ndarray = field(default_factory=lambda: np.zeros(3))
    scale: float = 1.0

    def to_local(self, world: np.ndarray) -> np.ndarray:
        """Transform (..., 3) `world` points to local coordinates, as float32."""
        return ((world - self.centre) @ (self.axes.T / self.scale)).astype(np.float32)

    def to_world(self, local: np.ndarray) -> np.ndarray:
        """Transform (..., 3) `local` points to world coordinates, as float64."""
        return local @ (self.axes * self.scale) + self.centre

    def compose(self, inner: "SimilarityTransform") -> "SimilarityTransform":
        """Return the transform whose `to_local` applies this one's and then that of `inner`."""
        return SimilarityTransform(inner.axes @ self.axes, self.to_world(inner.centre), self.scale * inner.scale)


def make_yaw_rotation(yaw: float) -> np.ndarray:
    """Return the (3, 3) row axes of a frame rotated anticlockwise by `yaw` radians about z."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
