"""Mesh primitives for the shape generators. Shapes are z up and face +x, so y is the lateral axis."""

import math
import random
from collections.abc import Sequence
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pointmend.geometry.cloud import Mesh


class ParameterSampler(random.Random):
    """A seeded sampler of shape parameters. Calling it samples uniformly between `low` and `high`."""

    def __call__(self, low: float, high: float) -> float:
        return self.uniform(low, high)

    def sample_bernoulli(self, probability: float) -> bool:
        return self.random() < probability

    def sample_choice[Option](self, *options: Option) -> Option:
        return self.choice(options)

    def sample_weighted(self, **weights: float) -> str:
        return self.choices(list(weights), list(weights.values()))[0]


def make_rotation(axis: str, angle: float) -> np.ndarray:
    """Return the matrix that rotates column vectors anticlockwise by `angle` radians about `axis`: "x", "y" or "z"."""
    cos, sin = np.cos(angle), np.sin(angle)
    first, second, matrix = ("xyz".index(axis) + 1) % 3, ("xyz".index(axis) + 2) % 3, np.eye(3)
    matrix[first, first], matrix[first, second], matrix[second, first], matrix[second, second] = cos, -sin, sin, cos
    return matrix


@cache
def make_superellipse(exponent: float = 2, side_count: int = 16) -> np.ndarray:
    """Return (side_count, 2) points on a superellipse in [-1, 1]. `exponent` 2 is a circle; 20 or more, a square."""
    if exponent >= 20:
        return np.array([[1.0, 1], [-1, 1], [-1, -1], [1, -1]])
    angles = np.linspace(0, 2 * np.pi, side_count, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return circle / (np.abs(circle) ** exponent).sum(axis=1, keepdims=True) ** (1 / exponent)


@cache
def _make_loft_faces(ring_count: int, side_count: int, capped: bool) -> np.ndarray:
    grid = np.arange(ring_count * side_count).reshape(ring_count, side_count)
    shifted = np.roll(grid, -1, axis=1)
    # Adjacent faces are consecutive, which speeds up the closest-point search.
    faces = [np.stack([grid[:-1], shifted[:-1], shifted[1:], grid[:-1], shifted[1:], grid[1:]], -1)]
    if capped:
        fan = np.column_stack([np.zeros(side_count - 2, int), np.arange(1, side_count - 1), np.arange(2, side_count)])
        faces = [fan[:, ::-1], *faces, fan + (ring_count - 1) * side_count]
    return np.concatenate([block.reshape(-1, 3) for block in faces])


def _make_corner_rings() -> np.ndarray:
    """Return the (6, 12, 3) rings of a unit sphere whose octants form the corners of a rounded box."""
    arc = np.array([[1, 0], [0.7, 0.7], [0, 1]])
    ring = np.repeat(make_superellipse(20), 3, axis=0) * np.concatenate([arc, arc[::-1], arc, arc[::-1]])
    profile = np.concatenate([arc[::-1] * (1, -1), arc])
    return np.stack([np.column_stack([ring * radius, np.full(12, height)]) for radius, height in profile])


_CORNER_RINGS = _make_corner_rings()


def _make_normal_basis(x: float, y: float, z: float) -> np.ndarray:
    """Return (2, 3) unit vectors normal to (x, y, z), in scalar arithmetic, as a fit builds thousands of tubes."""
    length = math.hypot(x, y, z) + 1e-9
    x, y, z = x / length, y / length, z / length
    a, b, c = (-x * y, 1 - y * y, -z * y) if abs(y) < 0.8 else (1 - x * x, -y * x, -z * x)
    return np.array([(a, b, c), (y * c - z * b, z * a - x * c, x * b - y * a)]) / math.hypot(a, b, c)


class MeshBuilder:
    """An accumulator of surface components. They may intersect, as the parts of most CAD models do."""

    def __init__(self) -> None:
        self._components: list[tuple[np.ndarray, np.ndarray]] = []

    def add_loft(self, rings: np.ndarray, capped: bool = True) -> Self:
        """Add the surface through `rings`, which are (ring_count, side_count, 3) closed loops."""
        self._components.append((rings.reshape(-1, 3), _make_loft_faces(rings.shape[0], rings.shape[1], capped)))
        return self

    def add_lathe(
        self,
        profile: ArrayLike,
        origin: ArrayLike = (0, 0, 0),
        section: np.ndarray | None = None,
        capped: bool = True,
    ) -> Self:
        """Add a loft of `section`, by default a circle, scaled to each (radius, z) of `profile`."""
        section = make_superellipse() if section is None else section
        radii, heights = np.asarray(profile, float).T
        rings = np.empty((len(radii), len(section), 3))
        rings[..., :2], rings[..., 2] = radii[:, None, None] * section, heights[:, None]
        return self.add_loft(rings + np.asarray(origin), capped)

    def add_box(self, x: Sequence[float], y: Sequence[float], z: Sequence[float], rounding: float = 0) -> Self:
        """Add a box over the (from, to) intervals `x`, `y` and `z`. `rounding`, from 0 to 1, rounds its edges."""
        if not rounding:
            return self.add_loft(
                np.array([[(x[i], y[j], height) for i, j in ((1, 1), (0, 1), (0, 0), (1, 0))] for height in z], float)
            )
        half_extents = np.array([x[1] - x[0], y[1] - y[0]]) / 2
        centre = (x[0] + half_extents[0], y[0] + half_extents[1], 0)
        half_extents = np.abs(half_extents)
        bevel = rounding * min(*half_extents, abs(z[1] - z[0]) / 2)
        rings = _CORNER_RINGS * bevel
        rings[..., :2] += np.repeat(make_superellipse(20), 3, axis=0) * (half_extents - bevel)
        rings[:3, :, 2] += min(z) + bevel
        rings[3:, :, 2] += max(z) - bevel
        return self.add_loft(rings + centre)

    def add_tube(self, path: ArrayLike, radius: ArrayLike, square: bool = False) -> Self:
        """Add a tube along the (n, 3) `path`, with one `radius` or one per point."""
        path = np.asarray(path, float)
        radii = np.full(len(path), radius, float)
        section = make_superellipse(20) if square else make_superellipse(2, 6 if radii.max() < 0.04 else 12)
        for start, segment in enumerate((path[1:] - path[:-1]).tolist()):
            ring = section @ _make_normal_basis(*segment)
            self.add_loft(path[start : start + 2, None] + radii[start : start + 2, None, None] * ring)
        return self

    def add_sphere(self, origin: ArrayLike, radius: float, z_scale: float = 1, side_count: int = 12) -> Self:
        angles = np.linspace(-1.4, 1.4, side_count // 2 + 1)
        return self.add_lathe(
            radius * np.column_stack([np.cos(angles), z_scale * np.sin(angles)]),
            origin,
            make_superellipse(2, side_count),
        )

    def add_limb(self, path: ArrayLike, radii: Sequence[float]) -> Self:
        """Add a tube with a sphere at each point of `path` after the first, so that its joints are round."""
        for joint, radius in zip(np.asarray(path)[1:], radii[1:], strict=True):
            self.add_sphere(joint, radius)
        return self.add_tube(path, radii)

    def add_wheel(self, x: float, y: Sequence[float], radius: float) -> Self:
        """Add a cylinder that rests on z = 0, with its axis along the (from, to) interval `y`."""
        dx, dz = radius * make_superellipse().T
        return self.add_loft(
            np.stack([np.column_stack([x + dx, np.full(len(dz), side_y), radius + dz]) for side_y in y])
        )

    def add_part(self, other: "MeshBuilder", matrix: np.ndarray | None = None, origin: ArrayLike = (0, 0, 0)) -> Self:
        """Add the components of `other`, transformed by `matrix` and then translated to `origin`."""
        translation = np.asarray(origin)
        self._components += [
            ((vertices if matrix is None else vertices @ matrix.T) + translation, faces)
            for vertices, faces in other._components
        ]
        return self

    def add_mirrored(self, part: "MeshBuilder") -> Self:
        """Add `part` and its reflection in the plane y = 0."""
        return self.add_part(part).add_part(part, np.diag([1.0, -1, 1]))

    def add_radial(self, part: "MeshBuilder", count: int, start: float = 0) -> Self:
        """Add `count` copies of `part` at equal angles about the z axis, beginning at `start` radians."""
        for index in range(count):
            self.add_part(part, make_rotation("z", start + 2 * np.pi * index / count))
        return self

    def to_mesh(self) -> Mesh:
        starts = np.cumsum([0] + [len(vertices) for vertices, _ in self._components])
        faces = np.concatenate([faces + start for (_, faces), start in zip(self._components, starts, strict=False)])
        return Mesh(np.concatenate([v for v, _ in self._components]).astype(np.float32), faces.astype(np.int32))
