"""An unbounded, reproducible source of training shapes, from meshes and from the generators."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Mesh
from pointmend.synthesis.deform import normalise_mesh, remap_axes_randomly, scale_randomly, splice_meshes, warp_randomly
from pointmend.synthesis.primitives import ParameterSampler
from pointmend.synthesis.shapes import GENERATORS
from pointmend.synthesis.shapes.other.abstract import generate_abstract_shape

# Fraction of LiDAR scans per road category. These categories are also deformed less than furniture.
LIDAR_FRACTIONS = {"car": 0.67, "truck": 0.75, "cycle": 0.6, "person": 0.5}
# Probability that a mesh's lower part is replaced by another's.
_SWAP_PROBABILITIES = {"chair": 0.3, "table": 0.3, "lamp": 0.3, "other": 0.12}
# Sampling weights, 1 by default. They are lower for categories with little variation or little use.
_CATEGORY_WEIGHTS = {
    "bathtub": 0.1, "bed": 0.3, "building": 0.45, "cabinet": 0.9, "car": 1.35, "chair": 1.6, "cycle": 0.45,
    "other": 5.4, "person": 0.5, "plane": 0.65, "sofa": 0.85, "table": 1.3, "toilet": 0.12, "truck": 0.25,
    "watercraft": 0.25,
}  # fmt: skip
_SATURATION_MESH_COUNT = 150
_ABSTRACT_FRACTION = 0.2  # of the category `other`


class LabelledMesh(NamedTuple):
    mesh: Mesh  # z up, facing +x, centred on its box, with a diagonal of 1
    category: str


def generate_shape(category: str, seed: int) -> LabelledMesh:
    return LabelledMesh(
        normalise_mesh(GENERATORS[category](ParameterSampler(f"{category}/{seed}")).to_mesh()), category
    )


class ShapeLibrary:
    def __init__(self, shapes: Sequence[LabelledMesh] = (), generated: Sequence[str] = ()):
        """`generated` names the generators to use. They supply most samples of a category that also has `shapes`."""
        if unknown := set(generated) - set(GENERATORS):
            raise PointmendError(f"no generator for {', '.join(sorted(unknown))}; there are: {', '.join(GENERATORS)}")
        self._meshes: dict[str, list[Mesh]] = {}
        for shape in shapes:
            self._meshes.setdefault(shape.category, []).append(shape.mesh)
        self._generated = set(generated)
        self.categories = tuple(sorted({*self._meshes, *generated}))
        if not self.categories:
            raise PointmendError("there are no shapes to train on: give meshes, or turn the generators on")
        weights = np.array([_CATEGORY_WEIGHTS.get(category, 1) for category in self.categories])
        self._probabilities = weights / weights.sum()

    def sample_shape(self, rng: np.random.Generator, category: str | None = None) -> LabelledMesh:
        category = category or self.categories[rng.choice(len(self.categories), p=self._probabilities)]
        meshes = self._meshes.get(category, [])
        is_rigid, has_generator = category in LIDAR_FRACTIONS, category in self._generated
        # Limit the mesh fraction, so that a few meshes do not dominate their category.
        max_mesh_fraction = 0.76 if category == "other" else 0.3 if is_rigid else 0.45
        if has_generator and category == "other" and rng.random() < _ABSTRACT_FRACTION:
            mesh = normalise_mesh(generate_abstract_shape(ParameterSampler(int(rng.integers(2**62)))).to_mesh())
        elif has_generator and rng.random() >= max_mesh_fraction * min(1, len(meshes) / _SATURATION_MESH_COUNT):
            mesh = generate_shape(category, int(rng.integers(2**62))).mesh
        else:
            return LabelledMesh(_sample_deformed_mesh(meshes, category, rng), category)
        return LabelledMesh(scale_randomly(mesh, rng, 0.04 if is_rigid else 0.16), category)


def _sample_deformed_mesh(meshes: Sequence[Mesh], category: str, rng: np.random.Generator) -> Mesh:
    mesh, is_rigid = meshes[int(rng.integers(len(meshes)))], category in LIDAR_FRACTIONS
    if rng.random() < _SWAP_PROBABILITIES.get(category, 0):
        mesh = splice_meshes(mesh, meshes[int(rng.integers(len(meshes)))], rng.uniform(0.25, 0.45))
    if rng.random() < 0.7:
        mesh = warp_randomly(mesh, rng, 0.07 if is_rigid else 0.2)
    if rng.random() < 0.3:
        mesh = remap_axes_randomly(mesh, rng, 0.1 if is_rigid else 0.3)
    return scale_randomly(mesh, rng, 0.07 if is_rigid else 0.25)
