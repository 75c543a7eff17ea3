"""Procedural shape families, their fitting constraints, and their selection for a completion."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pointmend.completion.result import Completion
from pointmend.networks.categories import list_spellings, resolve_category
from pointmend.synthesis.primitives import MeshBuilder, ParameterSampler, make_rotation, make_superellipse
from pointmend.synthesis.shapes import GENERATORS
from pointmend.synthesis.shapes.other.household import make_vessel
from pointmend.synthesis.shapes.person import generate_cycle


class ShapeFamily(NamedTuple):
    generator: Callable[[ParameterSampler], MeshBuilder]
    catalogue_size: int = 300  # larger for generators with more discrete variants
    has_front: bool = False  # at +x
    may_float: bool = False  # needs no ground contact
    curved: bool = False  # has no planar faces to preserve
    primitive: bool = False  # a simple solid, which is never deformed
    rigidity: float = 1.0  # weight of the anisotropic-scale penalty; high for round shapes
    low_variance: bool = False  # shapes vary little, so off-model points are clutter or returns through a window


def _generate_tipped(generator: Callable[[ParameterSampler], MeshBuilder], sampler: ParameterSampler) -> MeshBuilder:
    return MeshBuilder().add_part(generator(sampler), make_rotation("y", np.pi / 2 * sampler.sample_bernoulli(0.15)))


def _generate_cylinder(sampler: ParameterSampler) -> MeshBuilder:
    height, bevel = sampler.sample_choice(sampler(0.3, 2), sampler(2, 5), sampler(4, 9)), sampler(0.02, 0.12)
    return MeshBuilder().add_lathe(
        [(1 - bevel, 0), (1, bevel), (1, height - bevel), (1 - bevel, height)], section=make_superellipse(2, 24)
    )


def _generate_ball(sampler: ParameterSampler) -> MeshBuilder:
    return MeshBuilder().add_sphere((0, 0, 0), 1, sampler(0.7, 1.4), side_count=24)


def _generate_box(sampler: ParameterSampler) -> MeshBuilder:
    x, y = sampler(0.08, 0.5), sampler(0.12, 0.5)
    return MeshBuilder().add_box((-x, x), (-y, y), (0, sampler(0.15, 1)), sampler.sample_choice(0, 0.12))


def _make_lathe_family(generator: Callable[[ParameterSampler], MeshBuilder]) -> ShapeFamily:
    return ShapeFamily(generator, 100, may_float=True, primitive=True, rigidity=100)


FAMILIES = {
    "bathtub": ShapeFamily(GENERATORS["bathtub"]),
    "bed": ShapeFamily(GENERATORS["bed"], has_front=True),
    "cabinet": ShapeFamily(GENERATORS["cabinet"], 800, has_front=True, may_float=True),
    "car": ShapeFamily(GENERATORS["car"], has_front=True, curved=True, low_variance=True),
    "chair": ShapeFamily(GENERATORS["chair"], 2000, has_front=True),
    "lamp": ShapeFamily(GENERATORS["lamp"], 2000, may_float=True),
    "person": ShapeFamily(GENERATORS["person"], has_front=True, rigidity=4, low_variance=True),
    "plane": ShapeFamily(GENERATORS["plane"], 800, has_front=True, may_float=True, curved=True),
    "sofa": ShapeFamily(GENERATORS["sofa"], 800, has_front=True),
    "table": ShapeFamily(GENERATORS["table"], 1500),
    "toilet": ShapeFamily(GENERATORS["toilet"], has_front=True, curved=True),
    "truck": ShapeFamily(GENERATORS["truck"], has_front=True, low_variance=True),
    "watercraft": ShapeFamily(GENERATORS["watercraft"], has_front=True, may_float=True, curved=True),
    "bicycle": ShapeFamily(partial(generate_cycle, motor=False), has_front=True, rigidity=3, low_variance=True),
    "motorcycle": ShapeFamily(partial(generate_cycle, motor=True), has_front=True, rigidity=3, low_variance=True),
    "ball": ShapeFamily(_generate_ball, 12, may_float=True, primitive=True, rigidity=8),
    "box": ShapeFamily(_generate_box, 100, may_float=True, primitive=True, rigidity=3),
    "bottle": _make_lathe_family(partial(_generate_tipped, partial(make_vessel, category="bottle"))),
    "bowl": _make_lathe_family(partial(make_vessel, category="bowl")),
    "cup": _make_lathe_family(partial(make_vessel, category="cup")),
    "cylinder": _make_lathe_family(partial(_generate_tipped, _generate_cylinder)),
    "other": ShapeFamily(partial(_generate_tipped, GENERATORS["other"]), 2000, may_float=True, curved=True),
}
# A family's bias multiplies its cost.
_SUBFAMILIES = {
    "building": {"box": 1.0, "other": 1.0},
    "cycle": {"bicycle": 1.0, "motorcycle": 1.2},
    "other": {"ball": 1.0, "box": 1.0, "cylinder": 1.0, "bottle": 1.1, "bowl": 1.1, "cup": 1.1, "other": 1.0},
}
_SYNONYMS = {
    "ball": "sphere fruit apple orange",
    "bicycle": "bike cyclist bicyclist",
    "bottle": "flask",
    "bowl": "dish basin",
    "box": "boxes carton crate parcel",
    "cup": "mug beaker bucket",
    "cylinder": "can tin barrel drum",
    "motorcycle": "motorbike motorcyclist scooter",
}
_FAMILY_BY_NAME = {name: family for family, names in _SYNONYMS.items() for name in (family, *names.split())}
_MIN_PROBABILITY, _OVERRIDE_PROBABILITY = 0.15, 0.9  # to try a predicted category, and to override an unknown name


def select_families(completion: Completion) -> dict[str, float]:
    """Return the cost multiplier of each candidate family for `completion`."""
    provided = None if completion.category_predicted else completion.category
    if family := next((_FAMILY_BY_NAME[name] for name in list_spellings(provided) if name in _FAMILY_BY_NAME), None):
        return {family: 1.0}
    probabilities = {
        category: probability
        for name, probability in completion.odds.items()
        if probability >= _MIN_PROBABILITY and (category := resolve_category(name))
    }
    if category := resolve_category(provided if probabilities else completion.category):
        probabilities = {category: 1.0}
    elif (provided or completion.category is None) and max(probabilities.values(), default=0) < _OVERRIDE_PROBABILITY:
        # An unknown name may be an arbitrary directory name, but more often denotes an unsupported category.
        probabilities = {
            category: probability / 5 for category, probability in probabilities.items() if probability > 0.5
        } | {"other": 1.0}
    probabilities = probabilities or {"other": 1.0}
    return {
        family: bias * probability**-0.1
        for category, probability in probabilities.items()
        for family, bias in _SUBFAMILIES.get(category, {category: 1.0}).items()
    }
