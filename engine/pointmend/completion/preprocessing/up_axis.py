"""Estimation of the up axis of an arbitrarily rotated scan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from pointmend.completion.inference import run_inference
from pointmend.completion.observation import Observation, make_inputs
from pointmend.geometry.frame import SimilarityTransform, make_upright_axes, make_yaw_rotation
from pointmend.geometry.yaw import compute_planarity_scores, estimate_dominant_yaw
from pointmend.networks.builtin.ranked_transformer import RankedCompletionTransformer
from pointmend.networks.builtin.up_estimator import get_built_in_up_estimator
from pointmend.networks.categories import resolve_category
from pointmend.networks.files import get_built_in_model
from pointmend.networks.model import Model
from pointmend.networks.tensors import map_tensors

_DIRECTION_COUNT = 2500
_PLANE_COUNT = 3
_SAMPLE_COUNT = 600
_SLICE_WIDTH = 0.015
_SHORTLIST_SIZE = 8
_ERROR_WEIGHT = 2  # of the log expected error, relative to the log probability of being upright
_PRIOR_WEIGHT = 0.35  # of the estimator's log density, likewise
_FILE_AXIS_BONUS = 0.5  # log prior; in most files, up is a coordinate axis
_BANDWIDTH = 0.25  # chord distance that is added to each mixture component's scale
_PARALLEL_COSINE = np.cos(np.radians(4))
_REFINEMENT_COSINE = np.cos(np.radians(40))
# The estimator is not equivariant, so each frame is also presented with its axes permuted and reversed.
_AUGMENTATIONS = np.array([np.eye(3), -np.roll(np.eye(3), 1, axis=0)])


class _Mixture(NamedTuple):
    weights: np.ndarray  # (K,)
    directions: np.ndarray  # (K, 3)
    scales: np.ndarray  # (K,) as in `UpMixture`

    def compute_density(self, queries: np.ndarray) -> np.ndarray:
        """Return the (Q,) unnormalised, smoothed density at the (Q, 3) unit vectors `queries`."""
        bandwidths = self.scales + _BANDWIDTH
        distances = np.linalg.norm(queries[:, None] - self.directions, axis=-1)
        return np.exp(-distances / bandwidths) @ (self.weights / bandwidths**2)

    def compute_local_mean(self, centre: np.ndarray) -> np.ndarray:
        """Return the precision-weighted mean direction of the components near the unit vector `centre`."""
        weights = self.weights / self.scales**2 * (self.directions @ centre > _REFINEMENT_COSINE)
        mean = weights @ self.directions + 1e-6 * centre
        return mean / np.linalg.norm(mean)


def estimate_upright_axes(observation: Observation, model: Model) -> np.ndarray:
    """Return (3, 3) rows with z up.

    The up estimator proposes directions and gives each a prior. `model` then completes the scan about the most probable
    ones, and the direction wins whose completion is also the most upright and has the lowest expected error.
    """
    points = observation.points[:_SAMPLE_COUNT]
    frames = [np.eye(3), *(_align_yaw(points, normal) for normal in _find_plane_normals(points))]
    mixture = _predict_mixture(observation, frames, model)
    mode = mixture.directions[mixture.compute_density(mixture.directions).argmax()]
    refined = _predict_mixture(observation, [_align_yaw(points, mode)], model).compute_local_mean(mode)
    # The order matters: a file axis or a measured plane is more exact than a regressed direction near it.
    candidates = _remove_near_duplicates(
        [*(sign * axis for rows in frames for axis in rows for sign in (1, -1)), refined, mode]
    )
    densities = mixture.compute_density(candidates)
    shortlist = np.argsort(-densities)[:_SHORTLIST_SIZE]
    log_priors = _PRIOR_WEIGHT * np.log(densities) + _FILE_AXIS_BONUS * (np.abs(candidates).max(axis=1) == 1)
    scores = log_priors[shortlist] + _score_completions(observation, candidates[shortlist], model)
    return make_upright_axes(candidates[shortlist[scores.argmax()]])


@torch.no_grad()
def _predict_mixture(observation: Observation, frames: Sequence[np.ndarray], model: Model) -> _Mixture:
    """Pool the estimator's mixtures for the scan in all `frames`. Without its own, `model` uses the built-in one."""
    if isinstance(model.network, RankedCompletionTransformer):
        estimator = model.network.up_estimator
    else:
        model, estimator = get_built_in_model(), get_built_in_up_estimator()
    axes = (_AUGMENTATIONS[:, None] @ np.array(frames)).reshape(-1, 3, 3)
    points, hints = make_inputs([observation.to_frame(SimilarityTransform(rows)) for rows in axes], model)
    logits, directions, scales, _ = estimator(points, hints.sensor, hints.category)
    weights, directions, scales = map_tensors(
        (logits.softmax(-1), directions, scales), lambda tensor: tensor.cpu().numpy()
    )
    return _Mixture(weights.ravel(), (directions @ axes).reshape(-1, 3), scales.ravel())


def _score_completions(observation: Observation, ups: np.ndarray, model: Model) -> np.ndarray:
    """Return a (K,) log likelihood of the completion of `observation` about each of the (K, 3) `ups`."""
    uncategorised = replace(observation, category=None)
    outputs = run_inference([uncategorised.to_frame(SimilarityTransform(make_upright_axes(up))) for up in ups], model)
    # Objects that are filed under "other" often resemble a known category.
    index = -1 if resolve_category(observation.category) == "other" else model.get_category_index(observation.category)
    scores = []
    for output in outputs:
        assert output.class_probabilities is not None
        assert output.error is not None
        likelihood = output.class_probabilities[index] if index >= 0 else output.class_probabilities.sum()
        scores.append(np.log(likelihood + 1e-4) - _ERROR_WEIGHT * np.log(output.error.mean()))
    return np.array(scores)


def _remove_near_duplicates(directions: Sequence[np.ndarray]) -> np.ndarray:
    unique: list[np.ndarray] = []
    for direction in directions:
        if all(direction @ other < _PARALLEL_COSINE for other in unique):
            unique.append(direction)
    return np.array(unique)


def _find_plane_normals(points: np.ndarray) -> list[np.ndarray]:
    # A Fibonacci spiral over a hemisphere.
    indices = np.arange(_DIRECTION_COUNT)
    heights, angles = (indices + 0.5) / _DIRECTION_COUNT, indices * np.pi * (3 - 5**0.5)
    radii = np.sqrt(1 - heights**2)
    directions = np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])
    scores, normals = compute_planarity_scores(points, directions, _SLICE_WIDTH), []
    for _ in range(_PLANE_COUNT):
        normals.append(directions[scores.argmax()])
        scores[np.abs(directions @ normals[-1]) > np.cos(np.radians(25))] = 0
    return normals


def _align_yaw(points: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Return (3, 3) rows with `up` as z, and with x and y along the dominant directions of `points`."""
    axes = make_upright_axes(up)
    return make_yaw_rotation(estimate_dominant_yaw(SimilarityTransform(axes).to_local(points))) @ axes
