"""Estimation of a published model's canonical frame from the built-in model's completion of the scan."""

from dataclasses import replace

import numpy as np

from pointmend.completion.inference import run_inference
from pointmend.completion.observation import compute_normalisation
from pointmend.completion.preprocessing.normalisation import preprocess_scan
from pointmend.completion.preprocessing.up_axis import estimate_upright_axes
from pointmend.completion.scan import Scan
from pointmend.geometry.box import Box, compute_bounding_box
from pointmend.geometry.frame import SimilarityTransform, make_yaw_rotation
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.geometry.symmetry import find_mirror_plane
from pointmend.geometry.yaw import estimate_dominant_yaw
from pointmend.networks.files import get_built_in_model
from pointmend.networks.model import Model

# These categories are nearly symmetric in both planes, so the aspect ratio determines the front axis.
_LONGER_THAN_WIDE = {"car": True, "watercraft": True, "table": False, "cabinet": False}
_MIN_FRONT_CONFIDENCE = 0.5  # below it, the shape's geometry determines the front
_TRIM_FRACTION = 0.004  # fraction of the completed points that the box excludes on each side


def with_estimated_box(scan: Scan, model: Model) -> Scan:
    """Return `scan` with a box that defines the training frame of `model`. A boxed or aligned scan keeps its axes."""
    source_model = get_built_in_model()
    observation, world_to_normalised, _ = preprocess_scan(scan)
    if scan.needs_levelling and not observation.boxed:
        observation, world_to_normalised, _ = preprocess_scan(scan, estimate_upright_axes(observation, source_model))
    [prediction] = run_inference([observation], source_model)
    complete_points = np.concatenate([observation.points, prediction.fine])
    complete_points = complete_points[voxel_downsample_indices(complete_points, 0.015)]
    axes = np.eye(3)
    if not observation.boxed:
        index = source_model.get_category_index(scan.category or prediction.predict_category(source_model))
        axes = estimate_canonical_axes(complete_points, source_model.categories[index] if index >= 0 else None)
        if prediction.front is not None and np.linalg.norm(prediction.front) >= _MIN_FRONT_CONFIDENCE:
            candidates = [make_yaw_rotation(index * np.pi / 2) @ axes for index in range(4)]
            axes = candidates[np.argmax([candidate[0] @ prediction.front for candidate in candidates])]
    box = compute_bounding_box(complete_points, axes, _TRIM_FRACTION)
    if model.frame == "sphere":
        centroid = complete_points.mean(axis=0, dtype=float)
        radius = np.quantile(np.linalg.norm(complete_points - centroid, axis=1), 1 - _TRIM_FRACTION)
        box = Box(centroid, box.size * radius / box.diagonal, axes)
    return replace(scan, box=_transform_box(box, world_to_normalised))


def estimate_canonical_axes(complete_points: np.ndarray, category: str | None) -> np.ndarray:
    """Return the (3, 3) rows front, left and up of the z-up cloud `complete_points`.

    Assumes left-right symmetry, and that the highest part (a backrest, a tail fin, a cabin) is towards the rear.
    """
    yaw = estimate_dominant_yaw(compute_normalisation(complete_points, np.eye(3)).to_local(complete_points))
    points = compute_normalisation(complete_points, make_yaw_rotation(yaw)).to_local(complete_points)
    if category in _LONGER_THAN_WIDE:
        along_x = (np.ptp(points[:, 0]) > np.ptp(points[:, 1])) == _LONGER_THAN_WIDE[category]
    else:
        along_x = find_mirror_plane(points, np.eye(3)[:2], np.zeros(3)) == 1
    top = points[points[:, 2] >= np.quantile(points[:, 2], 0.85), 0 if along_x else 1]
    return make_yaw_rotation(yaw + (0 if along_x else np.pi / 2) + (np.pi if top.mean() > 0 else 0))


def _transform_box(box: Box, world_to_normalised: SimilarityTransform) -> Box:
    return Box(
        world_to_normalised.to_world(box.centre),
        box.size * world_to_normalised.scale,
        box.axes @ world_to_normalised.axes,
    )
