"""Test-time augmentation: fusion of the predictions for several views of one observation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pointmend.completion.inference import NetworkOutput
from pointmend.completion.observation import Observation
from pointmend.geometry.search import find_knn
from pointmend.networks.model import Model


def get_view_yaws(model: Model) -> tuple[float, ...]:
    """Return the yaw of each view, in radians. A network that needs the canonical frame has one view."""
    return (0.0, np.pi / 2) if model.frame == "scan" else (0.0,)


def make_views(observation: Observation, view_count: int) -> list[Observation]:
    """Return `view_count` copies of `observation`, each with a different point order."""
    starts = np.arange(view_count) * len(observation.points) // view_count
    return [replace(observation, points=np.roll(observation.points, start, axis=0)) for start in starts]


def fuse_predictions(predictions: Sequence[NetworkOutput]) -> NetworkOutput:
    """Concatenate `predictions`, averaging each point with its nearest neighbour in the others by inverse error."""
    if len(predictions) == 1:
        return predictions[0]
    fused_points, errors, squared_distances = [], [], []
    for source in predictions:
        source_error = np.ones(len(source.fine), np.float32) if source.error is None else source.error
        weighted_sum, weights = source.fine / source_error[:, None], 1 / source_error
        for target in (other for other in predictions if other is not source):
            nearest = find_knn(source.fine, target.fine, 1)[:, 0]
            weight = np.ones_like(source_error) if target.error is None else 1 / target.error[nearest]
            weighted_sum, weights = weighted_sum + target.fine[nearest] * weight[:, None], weights + weight
            squared_distances.append(np.square(target.fine[nearest] - source.fine).sum(axis=1).mean())
        fused_points.append(weighted_sum / weights[:, None])
        errors.append(len(predictions) / weights)
    error = None if predictions[0].error is None else np.concatenate(errors)
    probabilities = [item.class_probabilities for item in predictions if item.class_probabilities is not None]
    return predictions[0]._replace(
        fine=np.concatenate(fused_points),
        error=error,
        class_probabilities=np.mean(probabilities, axis=0) if probabilities else None,
        tilt_probability=float(np.mean([item.tilt_probability for item in predictions])),
        disagreement=float(np.sqrt(np.mean(squared_distances))),
    )
