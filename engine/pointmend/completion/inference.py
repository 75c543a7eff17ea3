"""Batched inference on observations, with outputs transformed back to each observation's frame."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from pointmend.completion.observation import Observation, compute_network_frame, make_inputs
from pointmend.errors import NonFiniteOutputError, PointmendError
from pointmend.geometry.frame import SimilarityTransform
from pointmend.networks.base import Inputs, Prediction
from pointmend.networks.devices import has_native_bf16
from pointmend.networks.model import Model
from pointmend.networks.tensors import map_tensors

_MAX_BATCH_POINTS = 16_384


class NetworkOutput(NamedTuple):
    """A network's output in the observation's frame."""

    fine: np.ndarray  # (N, 3) float32
    coarse: np.ndarray  # (M, 3) float32
    error: np.ndarray | None  # (N,) expected distance to the true surface, if the network predicts it
    class_probabilities: np.ndarray | None  # one per model category; they sum to 1 - `tilt_probability`
    tilt_probability: float  # that the input is not upright; 0 if the network does not predict it
    frame: SimilarityTransform  # from the observation to the network
    disagreement: float | None = None  # root mean square distance between the predictions for several views
    front: np.ndarray | None = None  # (3,) facing direction; its norm, at most 1, is the confidence
    mean_prediction: "NetworkOutput | None" = None  # for a hypothesis: the prediction without a latent
    marginal_error: np.ndarray | None = None  # (N,) as in `Prediction`
    uncertainty: float | None = None  # as in `Prediction`

    def predict_category(self, model: Model, min_probability: float = 0.0) -> str | None:
        """Return the most probable of `model.categories`, or None if none reaches `min_probability`."""
        probabilities = self.class_probabilities
        if probabilities is None or not model.categories:
            return None
        is_uncertain = probabilities.max() < min_probability * probabilities.sum()
        return None if is_uncertain else model.categories[probabilities.argmax()]


def _autocast_network(model: Model) -> torch.autocast:
    use_bf16 = model.network.completes_in_bf16 and model.device.type == "cpu" and has_native_bf16(model.device)
    return torch.autocast("cpu", torch.bfloat16, use_bf16)


@torch.no_grad()
def run_network(inputs: Inputs, model: Model, *, vote: bool = False) -> Prediction:
    """Run the forward pass on `inputs`, in the precision used for completion."""
    with _autocast_network(model):
        return model.network(inputs, vote=vote)


def run_inference(observations: Sequence[Observation], model: Model) -> list[NetworkOutput]:
    """Run one forward pass per observation, in the network's current mode."""
    return [
        output
        for _, inputs, frames in _iterate_batches(observations, model, [0.0] * len(observations))
        for output in _unbatch_prediction(run_network(inputs, model), frames, model)
    ]


@torch.no_grad()
def run_ranking(observations: Sequence[Observation], model: Model, ranks: Sequence[int]) -> list[NetworkOutput]:
    """Return the output of `Network.predict_ranked` per observation."""
    outputs = []
    for rows, inputs, frames in _iterate_batches(observations, model, [0.0] * len(observations)):
        with _autocast_network(model):
            outputs += _unbatch_prediction(model.network.predict_ranked(inputs, ranks[rows]), frames, model)
    return outputs


@torch.no_grad()
def run_sampling(
    observations: Sequence[Observation], model: Model, yaws: Sequence[float], rngs: Sequence[np.random.Generator]
) -> list[tuple[NetworkOutput, ...]]:
    """Return the outputs of `Network.sample_hypotheses` per observation. See `compute_network_frame` for `yaws`."""
    outputs: list[tuple[NetworkOutput, ...]] = []
    for rows, inputs, frames in _iterate_batches(observations, model, yaws):
        with _autocast_network(model):
            predictions = model.network.sample_hypotheses(inputs, rngs[rows])
        if len(predictions) != 1 + model.network.sample_count:
            raise PointmendError(f"{model.name}: sample_hypotheses must return 1 + sample_count predictions")
        outputs += zip(*(_unbatch_prediction(item, frames, model) for item in predictions), strict=True)
    return outputs


def _iterate_batches(
    observations: Sequence[Observation], model: Model, yaws: Sequence[float]
) -> Iterator[tuple[slice, Inputs, list[SimilarityTransform]]]:
    """Yield each batch's slice of `observations`, its network inputs, and its transforms to the network's frame."""
    batch_size = max(1, _MAX_BATCH_POINTS // model.network.input_points)
    for start in range(0, len(observations), batch_size):
        rows = slice(start, start + batch_size)
        frames = [
            compute_network_frame(item, model, yaw) for item, yaw in zip(observations[rows], yaws[rows], strict=True)
        ]
        yield rows, make_inputs(list(map(Observation.to_frame, observations[rows], frames)), model), frames


def _unbatch_prediction(
    prediction: Prediction, frames: Sequence[SimilarityTransform], model: Model
) -> list[NetworkOutput]:
    """Split `prediction` into one output per batch element, transformed back from its frame in `frames`."""
    probabilities = None if prediction.category_logits is None else prediction.category_logits.softmax(-1)
    tensors = prediction.fine, prediction.coarse, prediction.error, prediction.front, probabilities
    fine, coarse, errors, fronts, probabilities = map_tensors(tensors, lambda tensor: tensor.float().cpu().numpy())
    marginal_errors, uncertainties = map_tensors(
        (prediction.marginal_error, prediction.uncertainty), lambda tensor: tensor.float().cpu().numpy()
    )
    if not np.isfinite(fine).all():
        raise NonFiniteOutputError(f"{model.name}: this model's output is not finite")
    outputs = []
    for row, frame in enumerate(frames):
        # Some networks pass their input through, zero padding included.
        valid = fine[row].any(axis=1) if model.padding == "zeros" else slice(None)
        outputs.append(
            NetworkOutput(
                frame.to_world(fine[row, valid]).astype(np.float32),
                frame.to_world(coarse[row]).astype(np.float32),
                None if errors is None else errors[row, valid] * np.float32(frame.scale),
                None if probabilities is None else probabilities[row, :-1],
                0.0 if probabilities is None else float(probabilities[row, -1]),
                frame,
                front=None if fronts is None else fronts[row] @ frame.axes[:2],
                marginal_error=None if marginal_errors is None else marginal_errors[row] * np.float32(frame.scale),
                uncertainty=None if uncertainties is None else float(uncertainties[row]),
            )
        )
    return outputs
