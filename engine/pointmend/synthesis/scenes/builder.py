"""A builder for scenes: coloured instances, and their footprints on the floor."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from pointmend.geometry.cloud import Mesh
from pointmend.geometry.frame import make_yaw_rotation
from pointmend.geometry.sampling import sample_surface
from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler

BACKGROUND = ("ground", "wall", "ceiling")  # one instance each, whatever its component count
CATEGORIES = (
    *BACKGROUND,
    *("other", "plant", "chair", "table", "sofa", "bed", "cabinet", "toilet", "bathtub", "lamp"),
    *("person", "car", "truck", "cycle"),
)


@dataclass(frozen=True)
class Pose2D:
    """A position on the floor and a yaw in radians."""

    x: float
    y: float
    yaw: float

    def apply_offset(self, forward: float = 0, left: float = 0, yaw: float = 0) -> "Pose2D":
        x, y, _ = np.array([forward, left, 0]) @ make_yaw_rotation(self.yaw)
        return Pose2D(self.x + x, self.y + y, self.yaw + yaw)


@dataclass(frozen=True, eq=False)
class SceneAsset:
    """A shape that faces +x, with the centre of its base at the origin."""

    mesh: Mesh
    category: str
    colors: np.ndarray  # (F, 3) from 0 to 1

    @property
    def extents(self) -> np.ndarray:
        return self.mesh.vertices.max(axis=0) * (2, 2, 1)


@dataclass
class SceneBuilder:
    sampler: ParameterSampler
    rng: np.random.Generator
    bounds: tuple[float, float, float, float] = (-np.inf, np.inf, -np.inf, np.inf)  # x range, then y range
    # With world vertices and instance id.
    placements: list[tuple[SceneAsset, np.ndarray, int]] = field(default_factory=list)
    categories: list[str] = field(default_factory=lambda: list(BACKGROUND))  # by instance id
    _footprints: list[np.ndarray] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._palette = [self._make_color() for _ in range(4)]

    def _make_color(self) -> np.ndarray:
        tint = self.sampler.sample_choice(0.0, 0.1, 0.3, 0.4) * np.array([1, 0, -1]) + self.rng.normal(0, 0.06, 3)
        vivid = self.rng.normal(0, 0.35, 3) * self.sampler.sample_bernoulli(0.2)
        return (self.sampler(0.08, 0.85) * (1 + tint + vivid)).clip(0.02, 1)

    def sample_color(self) -> np.ndarray:
        """Return a colour, from the scene's palette with probability 0.5, as objects in one scene often match."""
        return self.sampler.choice(self._palette) if self.sampler.sample_bernoulli(0.5) else self._make_color()

    def make_asset(self, shape: Mesh | MeshBuilder, category: str, scale: ArrayLike = 1.0) -> SceneAsset:
        """Return `shape` multiplied by `scale`, with its base centred on the origin, in one to three colours."""
        mesh = shape.to_mesh() if isinstance(shape, MeshBuilder) else shape
        vertices = mesh.vertices * np.asarray(scale)
        low, high = vertices.min(axis=0), vertices.max(axis=0)
        vertices = vertices - [*(low + high)[:2] / 2, low[2]]
        colors = np.tile(self.sample_color(), (len(mesh.faces), 1))
        if self.sampler.sample_bernoulli(0.5):
            colors[vertices[mesh.faces, 2].mean(axis=1) < self.sampler(0.3, 0.95) * (high - low)[2]] = (
                self.sample_color()
            )
        if self.sampler.sample_bernoulli(0.3):
            colors[self.sampler.randrange(len(colors)) :] = self.sample_color()
        return SceneAsset(Mesh(vertices, mesh.faces), category, colors)

    def add_asset(self, asset: SceneAsset, pose: Pose2D, z: float = 0, instance_id: int | None = None) -> int:
        """Add `asset` at `pose` and height `z` without a collision test, and return its instance id."""
        if asset.category in BACKGROUND:
            instance_id = BACKGROUND.index(asset.category)
        if instance_id is None:
            instance_id = len(self.categories)
            self.categories.append(asset.category)
        self.placements.append(
            (asset, asset.mesh.vertices @ make_yaw_rotation(pose.yaw) + [pose.x, pose.y, z], instance_id)
        )
        return instance_id

    def reserve_footprint(self, extents: ArrayLike, pose: Pose2D, footprint_scale: float = 1.0) -> bool:
        """Reserve `extents` times `footprint_scale` at `pose` if that area is free, and return whether it was."""
        half_extents = (
            np.abs(make_yaw_rotation(pose.yaw)[:2, :2].T) @ np.asarray(extents)[:2] / 2 * footprint_scale - 0.01
        )
        footprint = np.array(
            [pose.x - half_extents[0], pose.x + half_extents[0], pose.y - half_extents[1], pose.y + half_extents[1]]
        )
        if ((footprint - self.bounds) * (1, -1, 1, -1) < 0).any() or not self.is_free(footprint):
            return False
        self._footprints.append(footprint)
        return True

    def is_free(self, area: ArrayLike) -> bool:
        """Return whether `area`, in the layout of `bounds`, overlaps no reserved footprint."""
        occupied, footprint = np.reshape(self._footprints, (-1, 4)), np.asarray(area)
        return not ((occupied[:, ::2] < footprint[1::2]) & (occupied[:, 1::2] > footprint[::2])).all(axis=1).any()

    def try_add_asset(self, asset: SceneAsset, pose: Pose2D, footprint_scale: float = 1.0) -> bool:
        """Add `asset` at `pose` if its footprint is free, and return whether it was added."""
        if fits := self.reserve_footprint(asset.extents, pose, footprint_scale):
            self.add_asset(asset, pose)
        return fits

    def sample_support_poses(self, count: int) -> list[tuple[Pose2D, float]]:
        """Return `count` random poses on top of the last asset, each with its height."""
        asset, vertices, _ = self.placements[-1]
        points = sample_surface(Mesh(vertices.astype(np.float32), asset.mesh.faces), 500, self.rng)
        centre = (points.min(axis=0) + points.max(axis=0))[:2] / 2
        positions = centre + (points[self.rng.integers(500, size=count), :2] - centre) * 0.75
        nearest = np.argsort(np.abs(points[:, :2] - positions[:, None]).max(axis=2), axis=1)[:, :8]
        return [
            (Pose2D(x, y, self.sampler(0, 6.3)), z)
            for (x, y), z in zip(positions.tolist(), points[nearest, 2].max(axis=1), strict=True)
        ]
