"""Shape search: rank a catalogue, register the best candidates, then search their discrete parameters."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from pointmend.completion.fitting import ALTERNATIVE_COUNT
from pointmend.completion.fitting.catalogue import Catalogue
from pointmend.completion.fitting.parametric import ParametricShape
from pointmend.completion.fitting.registration import FitPrior, PosedShape, register_shape, score_shape
from pointmend.completion.fitting.target import FitTarget
from pointmend.geometry.frame import make_yaw_rotation

_CANDIDATE_RANGE = 16, 44  # for the smallest catalogues, and for the largest
_FINALIST_COUNT, _REFINED_COUNT = 10, 4
_MIN_PER_SOURCE = 3
_MUTATION_COUNT = 70
_TYPICAL_FACES = 650  # larger meshes get fewer iterations, so that the fitting time is roughly constant
_REVERSAL_PENALTY = 0.35  # relative cost increase for facing opposite to the predicted front
_by_cost = attrgetter("cost")


class CandidateSource(NamedTuple):
    catalogue: Catalogue
    prior: FitPrior
    has_front: bool = False  # its shapes face +x


def search_shapes(target: FitTarget, sources: Sequence[CandidateSource], count: int = 1) -> list[PosedShape]:
    """Return up to `count` posed shapes by ascending cost. The first does not depend on `count`."""
    candidates = sorted(
        (register_shape(target, posed, 3, 0.3) for posed in _select_candidates(target, sources)), key=_by_cost
    )
    budget = _TYPICAL_FACES / max(len(candidates[0].shape.mesh.faces), _TYPICAL_FACES)
    finalists = _deduplicate_shapes(candidates)[: max(round(_FINALIST_COUNT * budget), ALTERNATIVE_COUNT)]
    finalists = _deduplicate_shapes(sorted((register_shape(target, posed, 2) for posed in finalists), key=_by_cost))
    refined_count = max(int(_REFINED_COUNT * budget**1.5), 1)
    best, *others = sorted((_fit_parameters(target, posed) for posed in finalists[:refined_count]), key=_by_cost)
    best = _fit_parameters(target, _search_choices(target, best, int(_MUTATION_COUNT * budget)))
    others += [_fit_parameters(target, posed) for posed in finalists[refined_count:count]]
    return [best, *sorted(others, key=_by_cost)][:count]


def _deduplicate_shapes(ranked: list[PosedShape]) -> list[PosedShape]:
    """Keep each shape's best yaw only, with the best shape of each name first."""
    shapes: dict[int, PosedShape] = {}
    names: dict[str, PosedShape] = {}
    for posed in ranked:
        shapes.setdefault(id(posed.shape), posed)
        names.setdefault(posed.shape.name, posed)
    return list(dict.fromkeys([*names.values(), *shapes.values()]))


def _select_candidates(target: FitTarget, sources: Sequence[CandidateSource]) -> list[PosedShape]:
    """Return the shapes and yaws that match best when scaled to the target's box, including a few per source."""
    ranked, count = [], int(np.clip(sum(len(source.catalogue.factories) for source in sources) / 30, *_CANDIDATE_RANGE))
    confident = target.queries[target.weights > 0.3 * np.median(target.weights)]
    for yaw in target.propose_yaws():
        axes = make_yaw_rotation(yaw)
        minimum, high = np.quantile(confident @ axes.T, (0.003, 0.997), axis=0)
        reversal = 0.0 if target.front is None else (1 - np.cos(yaw - target.front)) / 2
        for catalogue, prior, has_front in sources:
            low = np.append(minimum[:2], min(target.ground or 0, high[2])) if prior.on_ground else minimum
            extents, centre = np.maximum(high - low, 0.01), (low + high) / 2
            prior = prior._replace(bias=prior.bias * (1 + _REVERSAL_PENALTY * reversal * has_front))
            costs = prior.bias * catalogue.compute_costs(target.queries @ axes.T - centre, target.weights, extents)
            for index in np.argsort(costs)[: count // 3]:
                ranked.append((costs[index], catalogue, catalogue.factories[index], (yaw, extents, centre, prior)))
    ranked.sort(key=itemgetter(0))
    best_per_source = (
        [row for row in ranked if row[1] is source.catalogue][:_MIN_PER_SOURCE]
        for source in sources[: count // _MIN_PER_SOURCE]
    )
    selected = list({id(row): row for row in chain(*best_per_source, ranked)}.values())[:count]
    shapes = {factory: factory() for factory in dict.fromkeys(row[2] for row in selected)}
    return [_scale_to_box(shapes[factory], *pose) for _, _, factory, pose in selected]


def _scale_to_box(
    shape: ParametricShape, yaw: float, extents: np.ndarray, centre: np.ndarray, prior: FitPrior
) -> PosedShape:
    low, high = shape.mesh.vertices.min(axis=0), shape.mesh.vertices.max(axis=0)
    scales = extents / np.maximum(high - low, 1e-3 * (high - low).max())
    return PosedShape(shape, scales, yaw, (centre - scales * (low + high) / 2) @ make_yaw_rotation(yaw), prior)


def _fit_parameters(target: FitTarget, posed: PosedShape) -> PosedShape:
    if not posed.shape.parameters:
        return posed
    return min(posed, register_shape(target, register_shape(target, posed, 5, fit_parameters=True), 1), key=_by_cost)


def _search_choices(target: FitTarget, posed: PosedShape, budget: int) -> PosedShape:
    """Greedily try up to `budget` changes of a discrete generator parameter, keeping those that lower the cost."""
    rng = random.Random(0)
    best, pending = score_shape(target, posed, 0.6), posed.shape.list_alternatives(rng)
    for seed in range(budget if pending else 0):
        pending = pending or best.shape.list_alternatives(rng)
        site, value = pending.pop(0)
        if site in best.shape.parameters:
            shape = best.shape.with_parameters({site: value}, seed)
            if not np.array_equal(shape.mesh.vertices, best.shape.mesh.vertices):
                best = min(best, score_shape(target, replace(best, shape=shape), 0.6), key=_by_cost)
    return min(posed, score_shape(target, best), key=_by_cost)
