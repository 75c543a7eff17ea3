"""Selection of a shape hypothesis for an observation, or of the mean prediction ("hedge").

A network that scores its own hypotheses decodes only the requested one. Any other decodes all of them, and a geometric
cost ranks them. Stored `planner` models define their output by that cost, so it must not change.
"""

from collections.abc import Sequence
from itertools import batched

import numpy as np

from pointmend.completion.augmentation import fuse_predictions, get_view_yaws, make_views
from pointmend.completion.inference import NetworkOutput, run_ranking, run_sampling
from pointmend.completion.merging.ground_contact import compute_ground_offset
from pointmend.completion.observation import Observation
from pointmend.completion.scan import Hypothesis
from pointmend.errors import PointmendError
from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.free_space import compute_free_space_mask
from pointmend.geometry.search import compute_nearest_distances
from pointmend.networks.model import Model

_MAX_CONFIDENT_ERROR = 0.012  # expected error, as a fraction of the bounding-box diagonal
_ERROR_WEIGHT, _FREE_SPACE_WEIGHT, _GROUND_WEIGHT = 0.04, 0.003, 0.3


def count_hypotheses(model: Model) -> int:
    return model.network.ranked_count or max(1, model.network.sample_count * len(get_view_yaws(model)))


def predict_hypotheses(
    observations: Sequence[Observation], model: Model, hypotheses: Sequence[Hypothesis]
) -> list[NetworkOutput]:
    """Return the hypothesis of the requested rank, among those of all views, for each observation."""
    for hypothesis in hypotheses:
        if hypothesis != "hedge" and not 0 <= hypothesis < count_hypotheses(model):
            raise PointmendError(
                f"{model.name}: has no guess {hypothesis}; it offers 0 to {count_hypotheses(model) - 1}, and hedge"
            )
    ranks = {
        index: int(item) for index, item in enumerate(hypotheses) if item != "hedge" and model.network.ranked_count
    }
    ranked = iter(run_ranking([observations[index] for index in ranks], model, list(ranks.values())))
    unranked = [index for index in range(len(observations)) if index not in ranks]
    sampled = iter(_sample_and_select([observations[i] for i in unranked], model, [hypotheses[i] for i in unranked]))
    return [next(ranked if index in ranks else sampled) for index in range(len(observations))]


def _sample_and_select(
    observations: Sequence[Observation], model: Model, hypotheses: Sequence[Hypothesis]
) -> list[NetworkOutput]:
    yaws = get_view_yaws(model)
    views = [view for observation in observations for view in make_views(observation, len(yaws))]
    # The views of one observation share a generator, so that they get different noise.
    rngs = [rng for _ in observations for rng in [np.random.default_rng(0)] * len(yaws)]
    outputs = batched(run_sampling(views, model, yaws * len(observations), rngs), len(yaws))
    return [_select_hypothesis(*arguments, model) for arguments in zip(outputs, observations, hypotheses, strict=True)]


def _select_hypothesis(
    view_outputs: Sequence[Sequence[NetworkOutput]], observation: Observation, hypothesis: Hypothesis, model: Model
) -> NetworkOutput:
    mean_prediction = fuse_predictions([outputs[0] for outputs in view_outputs])
    candidates = [output for outputs in view_outputs for output in outputs[1:]]
    if hypothesis == "hedge" or not candidates:
        return mean_prediction
    category = observation.category or mean_prediction.predict_category(model)
    candidates.sort(key=lambda output: _compute_cost(output, mean_prediction, observation, category))
    return _merge_confident_points(candidates[hypothesis], mean_prediction)._replace(
        mean_prediction=mean_prediction,
        class_probabilities=mean_prediction.class_probabilities,
        tilt_probability=mean_prediction.tilt_probability,
    )


def _merge_confident_points(prediction: NetworkOutput, mean_prediction: NetworkOutput) -> NetworkOutput:
    """Append the low-error points of `mean_prediction`, on which all likely shapes agree, to `prediction`."""
    if prediction.error is None or mean_prediction.error is None:
        return prediction
    confident_mask = mean_prediction.error < _MAX_CONFIDENT_ERROR * compute_diagonal(prediction.fine)
    return prediction._replace(
        fine=np.concatenate([prediction.fine, mean_prediction.fine[confident_mask]]),
        error=np.concatenate([prediction.error, mean_prediction.error[confident_mask]]),
    )


def _compute_cost(
    prediction: NetworkOutput, mean_prediction: NetworkOutput, observation: Observation, category: str | None
) -> float:
    """Return a weighted sum of distances to the mean prediction, scan and ground, error and free-space violation."""
    diagonal = compute_diagonal(mean_prediction.fine)
    sample = prediction.fine[::8]
    partial_points = observation.points
    accuracy = np.square(compute_nearest_distances(sample, mean_prediction.fine[::2])).mean()
    squared_distances = np.square(
        compute_nearest_distances(np.concatenate([mean_prediction.fine[::16], partial_points[:256]]), prediction.fine)
    )
    completeness, fidelity = np.split(squared_distances, [len(mean_prediction.fine[::16])])
    free_space_fraction = compute_free_space_mask(sample, partial_points, observation.sensor, diagonal).mean()
    ground_offset = compute_ground_offset(prediction, observation, category)
    distance = (accuracy + completeness.mean() + fidelity.mean() + _GROUND_WEIGHT * ground_offset**2) / diagonal**2
    mean_error = 0 if prediction.error is None else prediction.error.mean()
    return float(distance + _ERROR_WEIGHT * mean_error / diagonal + _FREE_SPACE_WEIGHT * free_space_fraction)
