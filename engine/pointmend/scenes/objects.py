"""An object extracted from a scene: its category, completion and box."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pointmend.completion.result import Completion
from pointmend.completion.scan import Scan
from pointmend.formats.labels.label import BoxLabel
from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud
from pointmend.scenes.boxes import clamp_box_dimensions, compute_object_box
from pointmend.scenes.context import SceneContext
from pointmend.synthesis.scenes.builder import CATEGORIES

Completer = Callable[[Scan], Completion]
_SMOOTHING = 0.02  # added to every probability, so that neither classifier alone excludes a category
_ABSENT_PROBABILITY = 0.001  # of a category that the segmenter lacks, such as a boat


@dataclass(frozen=True, eq=False)
class SceneObject:
    indices: np.ndarray  # ascending, into the scene's cloud
    category: str | None
    box: Box  # of the complete object, with x towards its front
    completion: Completion
    number: int = 0  # among the objects of its scene
    label: BoxLabel | None = None  # as imported


def classify_object(
    cloud: Cloud,
    indices: np.ndarray,
    context: SceneContext,
    complete: Completer,
    category: str | None = None,
    class_probabilities: Mapping[str, float] | None = None,
) -> SceneObject:
    """Complete the points of `cloud` at `indices`, with the ground and units of `context`.

    If `category` is None, it is predicted from their shape and from `class_probabilities`, which are
    `Segments.compute_class_probabilities(indices)`. It is then in the class set and plausible for the object's
    dimensions, or else "other".
    """
    scan = context.apply_context(Scan(cloud.select_points(indices), category=category, up=context.up))
    completion = complete(scan)
    if category is None and completion.odds.keys() & set(CATEGORIES) - {"other"}:
        scene_scores = {name: value + _SMOOTHING for name, value in (class_probabilities or {}).items()}
        joint_scores = {
            name: (completion.odds[name] + _SMOOTHING) * scene_scores.get(name, _ABSENT_PROBABILITY)
            for name in context.filter_categories(completion.odds, cloud.points[indices])
        }
        best_category = max(joint_scores, key=lambda name: joint_scores[name], default="other")
        if best_category != completion.most_probable_category:
            completion = replace(complete(replace(scan, category=best_category)), category_predicted=True)
        category = context.classes.find_name(best_category) or best_category
    else:
        category = completion.most_probable_category  # a cut object needs a class, even an uncertain one
    box = compute_object_box(completion)
    if context.is_metric:
        box = clamp_box_dimensions(box, category, scan.cloud, context.scale)
    return SceneObject(indices, category, box, completion)
