"""Random assets for rooms and streets."""

from collections.abc import Mapping, Sequence

import numpy as np

from pointmend.geometry.cloud import Mesh
from pointmend.synthesis.primitives import MeshBuilder, make_rotation
from pointmend.synthesis.scenes.builder import SceneAsset, SceneBuilder
from pointmend.synthesis.shapes import GENERATORS

# The minimum and maximum (depth, width, height) of a mesh that is accepted as metric and facing +x.
_EXTENT_RANGES = {
    "chair": ((0.35, 0.35, 0.4), (1.0, 1.0, 1.3)),
    "table": ((0.3, 0.3, 0.3), (1.4, 2.8, 1.15)),
    "sofa": ((0.5, 0.7, 0.55), (2.6, 3.4, 1.2)),
    "bed": ((1.7, 0.8, 0.3), (2.5, 2.2, 1.9)),
    "cabinet": ((0.25, 0.3, 0.35), (0.8, 2.6, 2.4)),
    "toilet": ((0.5, 0.3, 0.35), (0.9, 0.6, 1.1)),
    "bathtub": ((0.6, 1.3, 0.4), (1.2, 2.1, 0.9)),
    "lamp": ((0.15, 0.15, 0.9), (0.7, 0.7, 2.0)),
    "person": ((0.2, 0.3, 1.1), (1.0, 1.0, 2.0)),
    "car": ((2.5, 1.3, 1.1), (5.6, 2.3, 2.3)),
    "truck": ((4.5, 1.8, 1.9), (13, 3.0, 4.2)),
    "cycle": ((1.3, 0.3, 0.8), (2.4, 1.0, 2.0)),
}


class AssetFactory:
    """A source of random assets for one `SceneBuilder`. `meshes` are keyed by category, z up and facing +x."""

    def __init__(self, builder: SceneBuilder, meshes: Mapping[str, Sequence[Mesh]]) -> None:
        self.builder, self.sampler, self._meshes = builder, builder.sampler, meshes

    def sample_asset(self, category: str, max_height: float = np.inf, min_height: float = 0) -> SceneAsset:
        min_extents, max_extents = _EXTENT_RANGES[category]
        stored = self._meshes.get(category) if self.sampler.sample_bernoulli(0.35) else None
        for attempt in range(30):
            mesh = (
                self.sampler.choice(stored) if stored and attempt < 15 else GENERATORS[category](self.sampler).to_mesh()
            )
            size = np.ptp(mesh.vertices, axis=0)
            if (size >= min_extents).all() and (size <= max_extents).all() and min_height <= size[2] <= max_height:
                break
        return self.builder.make_asset(mesh, category, self.builder.rng.uniform(0.92, 1.08, 3))

    def make_block(self, category: str, depth: float, width: float, height: float, rounding: float = 0) -> SceneAsset:
        return self.builder.make_asset(MeshBuilder().add_box((0, depth), (0, width), (0, height), rounding), category)

    def make_clutter(self, size: float) -> SceneAsset:
        """Return a small object of the category "other", whose longest extent is `size`."""
        sampler, stored = self.sampler, self._meshes.get("other")
        match sampler.sample_weighted(stored=4 if stored else 0, generated=2, box=2, heap=2):
            case "stored":
                mesh = sampler.choice(stored or ())
            case "generated":
                mesh = GENERATORS["other"](sampler).to_mesh()
            case "box":
                mesh = (
                    MeshBuilder()
                    .add_box((0, 1), (0, sampler(0.4, 1)), (0, sampler(0.1, 1.1)), sampler.sample_choice(0, 0, 0.7))
                    .to_mesh()
                )
            case _:
                heap = MeshBuilder()
                for _ in range(sampler.randint(1, 5)):
                    heap.add_sphere(
                        (sampler(0, 0.6), sampler(0, 0.4), sampler(0, 0.3)), sampler(0.15, 0.35), sampler(0.4, 1.3)
                    )
                mesh = heap.to_mesh()
        return self.builder.make_asset(mesh, "other", size / np.ptp(mesh.vertices, axis=0).max())

    def make_screen(self, width: float) -> SceneAsset:
        stand_height = self.sampler(0.03, 0.18)
        stand = (
            MeshBuilder()
            .add_box((-0.1, 0.1), (-0.12, 0.12), (0, 0.02))
            .add_box((-0.05, -0.02), (-0.03, 0.03), (0, stand_height + 0.1))
        )
        return self.builder.make_asset(
            stand.add_box((-0.02, 0.03), (-width / 2, width / 2), (stand_height, stand_height + 0.6 * width)), "other"
        )

    def make_cushion(self, width: float, tilt: float) -> SceneAsset:
        flat = MeshBuilder().add_box((0, self.sampler(0.3, 0.45)), (0, width), (0, self.sampler(0.1, 0.2)), 1)
        return self.builder.make_asset(MeshBuilder().add_part(flat, make_rotation("y", tilt)), "other")

    def make_curtain(self, width: float, height: float) -> SceneAsset:
        ys = np.linspace(0, width, int(width / 0.04) + 2)
        folds = self.sampler(0.015, 0.06) * np.sin(np.cumsum(self.builder.rng.uniform(0.4, 1.8, len(ys))))
        rings = np.array([[(x, y, z) for z in (0, height, height / 2)] for x, y in zip(folds, ys, strict=True)])
        return self.builder.make_asset(MeshBuilder().add_loft(rings, capped=False), "wall")

    def make_foliage(
        self, size: Sequence[float], leaf_size: float, category: str = "plant", fill_box: bool = False
    ) -> SceneAsset:
        """Return random leaf triangles in an ellipsoid with the extents `size`, or in a box if `fill_box`."""
        rng, half_extents = self.builder.rng, np.array(size) / 2
        count = int(np.clip(self.sampler(4, 16) * (half_extents @ half_extents[[1, 2, 0]]) / leaf_size**2, 30, 2500))
        centres = rng.uniform(-1, 1, (count, 3))
        if not fill_box:
            centres *= rng.uniform(0.6, 1, (count, 1)) / np.linalg.norm(centres, axis=1, keepdims=True)
        corners = (centres * half_extents)[:, None] + rng.normal(0, leaf_size * 0.6, (count, 3, 3)).clip(
            -leaf_size, leaf_size
        )
        return self.builder.make_asset(Mesh(corners.reshape(-1, 3), np.arange(3 * count).reshape(-1, 3)), category)
