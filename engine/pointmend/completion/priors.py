"""Size priors: they refine the category probabilities and the predicted extent of a truncated scan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pointmend.completion.inference import NetworkOutput, run_inference
from pointmend.completion.observation import Observation
from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.search import compute_nearest_distances
from pointmend.networks.categories import SizePrior, get_metric_size_prior
from pointmend.networks.model import Model

NO_PRIOR = SizePrior(np.nan, np.nan)
_MAX_SPREAD = 0.25  # a prior with a larger spread is uninformative
_MAX_Z_SCORE = 2.0  # standard deviations
_MAX_SIZE_RATIO = 1.6  # prior over estimate; prevents completing a small object as a part of one twice its size
_ATYPICAL_FRACTION = 0.02  # fraction of objects, such as toys, whose size is independent of their category
_GENERIC_PRIOR = SizePrior(1.0, 1.2)  # for an unknown category, in metres


class ConditionedObservation(NamedTuple):
    observation: Observation  # with `size_prior` resolved
    class_probabilities: np.ndarray | None  # updated by the size in metres, or None if that does not apply


def apply_size_priors(observations: Sequence[Observation], model: Model) -> list[ConditionedObservation]:
    """Resolve each observation's size prior, applying it only if it is compatible with the unconditioned prediction."""
    results = [ConditionedObservation(item, None) for item in observations]
    indices = [index for index, item in enumerate(observations) if _can_use_prior(item, model)]
    unconditioned = [replace(observations[index], size_prior=NO_PRIOR) for index in indices]
    baselines, proposed = dict(zip(indices, run_inference(unconditioned, model), strict=True)), {}
    for index, output in baselines.items():
        results[index], prior = _propose_prior(observations[index], output, model)
        if prior is not None:
            proposed[index] = replace(results[index].observation, size_prior=prior)
    for (index, conditioned), output in zip(
        proposed.items(), run_inference(list(proposed.values()), model), strict=True
    ):
        assert conditioned.size_prior
        assert conditioned.unit
        if _preserves_orientation(baselines[index], output, conditioned.size_prior.diagonal / conditioned.unit):
            results[index] = results[index]._replace(observation=conditioned)
    return results


def _can_use_prior(observation: Observation, model: Model) -> bool:
    has_prior = observation.size_prior or model.get_size_prior(observation.category) or observation.metres_per_unit
    return model.frame == "scan" and observation.unit is not None and bool(has_prior)


def _propose_prior(
    observation: Observation, baseline: NetworkOutput, model: Model
) -> tuple[ConditionedObservation, SizePrior | None]:
    """Return `observation` without a prior, and its prior if that is compatible with the unconditioned `baseline`."""
    metres, unit, category = observation.metres_per_unit, observation.unit or 1, observation.category
    prior = observation.size_prior or model.get_size_prior(category)
    partial_size, complete_size = (
        _compute_diagonal(points @ baseline.frame.axes.T) * unit for points in (observation.points, baseline.fine)
    )
    # The spread of the estimate grows with the extrapolated part of its size.
    estimate, probabilities = SizePrior(complete_size, 0.04 + 0.6 * abs(np.log(complete_size / partial_size))), None
    if metres:
        if category is None and baseline.class_probabilities is not None and model.categories:
            metric_size = estimate._replace(diagonal=complete_size * metres)
            likelihoods = [_compute_likelihood(metric_size, name) for name in model.categories]
            probabilities = baseline.class_probabilities * likelihoods
            probabilities *= baseline.class_probabilities.sum() / (probabilities.sum() + 1e-30)
            category = baseline._replace(class_probabilities=probabilities).predict_category(model)
        if not prior and (default_prior := get_metric_size_prior(category)):
            prior = default_prior._replace(diagonal=default_prior.diagonal / metres)
    is_compatible = prior is not None and _is_compatible(estimate, prior)
    return ConditionedObservation(
        replace(observation, size_prior=NO_PRIOR, category=category), probabilities
    ), prior if is_compatible else None


def _is_compatible(estimate: SizePrior, prior: SizePrior) -> bool:
    is_close = (
        abs(_compute_z_score(estimate, prior)) < _MAX_Z_SCORE and prior.diagonal < _MAX_SIZE_RATIO * estimate.diagonal
    )
    return is_close and prior.spread <= _MAX_SPREAD


def _preserves_orientation(baseline: NetworkOutput, conditioned: NetworkOutput, diagonal: float) -> bool:
    """Return whether `conditioned` extends `baseline` to the prior's `diagonal` without rotating or displacing it."""
    baseline_diagonal = _compute_diagonal(baseline.fine @ baseline.frame.axes.T)
    displacement = (
        np.sqrt(np.square(compute_nearest_distances(baseline.fine[::8], conditioned.fine)).mean()) / baseline_diagonal
    )
    # Log aspect ratios of the footprints; the sign identifies the longer axis.
    before, after = (
        np.log(np.divide(*np.ptp(item.fine @ baseline.frame.axes[:2].T, axis=0))) for item in (baseline, conditioned)
    )
    return bool(before * after > -0.15 and displacement < 0.015 + 0.08 * abs(np.log(diagonal / baseline_diagonal)))


def _compute_diagonal(points: np.ndarray) -> float:
    return max(compute_diagonal(points, 0.002), 1e-6)


def _compute_z_score(estimate: SizePrior, prior: SizePrior) -> float:
    return float(np.log(estimate.diagonal / prior.diagonal) / np.hypot(estimate.spread, prior.spread))


def _compute_likelihood(metric_size: SizePrior, category: str) -> float:
    def compute_density(prior: SizePrior) -> float:
        return float(
            np.exp(-(_compute_z_score(metric_size, prior) ** 2) / 2) / np.hypot(metric_size.spread, prior.spread)
        )

    return compute_density(get_metric_size_prior(category) or _GENERIC_PRIOR) + _ATYPICAL_FRACTION * compute_density(
        _GENERIC_PRIOR
    )
