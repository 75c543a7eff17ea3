"""The stages of completion, in an observation's frame.

`complete_shapes` serves users' scans, checkpoint selection, pseudo-labels and templates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pointmend.completion.inference import NetworkOutput, run_inference
from pointmend.completion.instance_fusion.template_matching import TemplateMatch, match_template
from pointmend.completion.merging.ground_contact import snap_to_ground
from pointmend.completion.merging.merge import MergeResult, merge_prediction
from pointmend.completion.observation import Observation
from pointmend.completion.outlier_filter import compute_outlier_mask, remove_outliers
from pointmend.completion.priors import ConditionedObservation, apply_size_priors
from pointmend.completion.sampling import predict_hypotheses
from pointmend.completion.scan import Hypothesis
from pointmend.networks.model import Model

# The results of the stages before the forward pass, which are shared by models that differ only in their weights.
ConditioningCache = dict[Observation, tuple[ConditionedObservation, TemplateMatch | None]]


class ShapeRequest(NamedTuple):
    observation: Observation
    measured: np.ndarray | None = None  # (N, 3) all points of the scan; by default, `observation.points`
    spacing: float = np.inf  # of the generated points, clipped to the range of `UpsamplingConfig`
    hypothesis: Hypothesis = 0  # only hypothesis 0 is completed from a template


class CompletedShape(NamedTuple):
    observation: Observation  # without the point filter's outliers, and with its size prior resolved
    prediction: NetworkOutput  # before merging, even if `match` replaces it
    match: TemplateMatch | None
    inliers: np.ndarray  # (n, 3) the measured points that are not rejected
    merged: MergeResult  # `rejected` has one entry per measured point

    @property
    def points(self) -> np.ndarray:
        """The inliers, followed by the generated points."""
        return np.concatenate([self.inliers, self.merged.generated])


def complete_shapes(
    requests: Sequence[ShapeRequest], model: Model, *, fast: bool = False, cache: ConditioningCache | None = None
) -> list[CompletedShape]:
    """Filter outliers, apply size priors, match templates, predict and merge, with batched inference.

    With `fast`, the prediction is one forward pass instead of the requested rank among the hypotheses of all views.
    """
    cache, point_filter = {} if cache is None else cache, model.measured.point_filter
    uncached = [request.observation for request in requests if request.observation not in cache]
    filtered = [remove_outliers(observation, point_filter) for observation in uncached]
    for observation, conditioned in zip(uncached, apply_size_priors(filtered, model), strict=True):
        cache[observation] = conditioned, match_template(conditioned.observation, model)

    observations = [cache[request.observation][0].observation for request in requests]
    if fast:
        predictions = run_inference(observations, model)
    else:
        predictions = predict_hypotheses(observations, model, [request.hypothesis for request in requests])

    shapes = []
    for request, prediction in zip(requests, predictions, strict=True):
        (observation, probabilities), match = cache[request.observation]
        match = match if request.hypothesis == 0 else None
        if probabilities is not None:
            prediction = prediction._replace(class_probabilities=probabilities)
        prediction = snap_to_ground(prediction, observation, observation.category or prediction.predict_category(model))
        measured = request.observation.points if request.measured is None else request.measured
        rejected = compute_outlier_mask(measured, request.observation, observation, point_filter)
        shape = match.replace_prediction(prediction) if match else prediction
        merged = merge_prediction(measured[~rejected], request.spacing, observation, shape)
        rejected[~rejected] = merged.rejected
        shapes.append(
            CompletedShape(observation, prediction, match, measured[~rejected], merged._replace(rejected=rejected))
        )
    return shapes
