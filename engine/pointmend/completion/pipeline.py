"""The completion pipeline of the GUI, CLI and API: normalise, predict, merge, and return to the scan's coordinates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pointmend.completion.preprocessing.canonical import with_estimated_box
from pointmend.completion.preprocessing.normalisation import NormalisedScan, preprocess_scan
from pointmend.completion.preprocessing.scene_detection import is_scene
from pointmend.completion.preprocessing.up_axis import estimate_upright_axes
from pointmend.completion.result import Completion, Flag
from pointmend.completion.scan import Scan
from pointmend.completion.shape_completion import CompletedShape, ShapeRequest, complete_shapes
from pointmend.errors import SceneError
from pointmend.geometry.cloud import Cloud, subsample_indices
from pointmend.geometry.colors import fill_colors
from pointmend.geometry.frame import SimilarityTransform
from pointmend.geometry.search import find_knn
from pointmend.networks.categories import resolve_category
from pointmend.networks.model import Model

_MIN_CATEGORY_PROBABILITY = 0.7  # below it, the category is reported as unknown
_TILT_THRESHOLD = 0.7
_MAX_LEVELLING_COSINE = np.cos(np.radians(20))  # between the default up axis and an estimate that replaces it
_SPARSE_POINT_COUNT = 30
_MAX_SOURCE_POINT_COUNT = 200_000  # of the colours and intensities of generated points


def preprocess_for_model(scan: Scan, model: Model) -> NormalisedScan:
    """Normalise `scan`, estimating the up axis if it is "auto" and the box if `model.frame` requires one."""
    scan = scan.with_stored_ground()
    has_pose = scan.aligned or scan.box is not None
    if model.frame == "sphere" or (model.frame == "canonical" and not has_pose):
        return preprocess_scan(with_estimated_box(scan, model))
    if has_pose:
        return preprocess_scan(scan)
    if scan.needs_levelling:
        return preprocess_scan(scan, estimate_upright_axes(preprocess_scan(scan).observation, model))
    if model.get_category_index(scan.category) < 0 and is_scene(scan.cloud.points, scan.axes):
        raise SceneError(
            f"{scan.name}: looks like a whole room or street; cut its objects out in the window or with"
            " `pointmend extract`, or give its category if it is one object"
        )
    return preprocess_scan(scan)


def complete_scan(scan: Scan, model: Model) -> Completion:
    """Complete one scan. The result depends only on `scan` and `model`."""
    return complete_scans([scan], model)[0]


def complete_scans(scans: Sequence[Scan], model: Model) -> list[Completion]:
    """Complete `scans` with batched inference. A clearly tilted scan without a stated up axis is completed upright."""
    scans = [scan.with_stored_ground() for scan in scans]
    completions = _complete_as_oriented(scans, model)
    for index, scan in enumerate(scans):
        if completions[index].looks_tilted and (levelled := _level_scan(scan, model)):
            [completion] = _complete_as_oriented([levelled], model)
            # An object of no known category looks plausible in many poses, so it does not confirm the estimate.
            if not completion.looks_tilted and resolve_category(completion.category) not in (None, "other"):
                completions[index] = replace(completion, was_levelled=True)
    return completions


def _level_scan(scan: Scan, model: Model) -> Scan | None:
    """Return `scan` with its estimated up vector, if nothing states its pose and the estimate clearly differs."""
    has_pose = scan.aligned or any(value is not None for value in (scan.box, scan.ground, scan.up_vector))
    if scan.up_is_stated or has_pose or model.frame != "scan":
        return None
    up = estimate_upright_axes(preprocess_scan(scan).observation, model)[2]
    return replace(scan, up_vector=up @ scan.axes) if up[2] < _MAX_LEVELLING_COSINE else None


def _complete_as_oriented(scans: Sequence[Scan], model: Model) -> list[Completion]:
    normalised = [preprocess_for_model(scan, model) for scan in scans]
    requests = [
        ShapeRequest(observation, _make_local_frame(scan, frame).to_local(scan.cloud.points), spacing, scan.guess)
        for scan, (observation, frame, spacing) in zip(scans, normalised, strict=True)
    ]
    return [
        _build_completion(scan, item.world_to_normalised, shape, model)
        for scan, item, shape in zip(scans, normalised, complete_shapes(requests, model), strict=True)
    ]


def _make_local_frame(scan: Scan, world_to_normalised: SimilarityTransform) -> SimilarityTransform:
    """Return `world_to_normalised` for points that are relative to `scan.cloud.origin`."""
    return replace(world_to_normalised, centre=world_to_normalised.centre - scan.cloud.origin)


def _build_completion(
    scan: Scan, world_to_normalised: SimilarityTransform, shape: CompletedShape, model: Model
) -> Completion:
    observation, prediction, match, _, merged = shape
    cloud, rejected, transform = scan.cloud, merged.rejected, _make_local_frame(scan, world_to_normalised)
    from_template, template_scan_names = match.find_source_scans(merged.generated) if match else (None, ())

    def to_scan_coordinates(points: np.ndarray) -> np.ndarray:
        return transform.to_world(points).astype(np.float32)

    flags = np.full(len(cloud) + len(merged.generated), Flag.GENERATED, np.uint8)
    flags[: len(cloud)] = np.where(rejected, Flag.REJECTED, Flag.MEASURED)
    probabilities = prediction.class_probabilities
    class_probabilities = (
        {}
        if probabilities is None
        else {model.categories[index]: float(probabilities[index]) for index in np.argsort(-probabilities)}
    )
    category = scan.category or prediction.predict_category(model, _MIN_CATEGORY_PROBABILITY)
    is_sparse = len(observation.points) < _SPARSE_POINT_COUNT
    front_norm = 0.0 if prediction.front is None else float(np.linalg.norm(prediction.front))
    return Completion(
        everything=append_generated_points(
            cloud, to_scan_coordinates(merged.generated), ~rejected, world_to_normalised.axes[2]
        ),
        flags=flags,
        point_uncertainty=np.pad(merged.errors * world_to_normalised.scale, (len(cloud), 0)).astype(np.float32),
        uncertainty=merged.uncertainty,
        raw=cloud.with_points(to_scan_coordinates(prediction.fine)),
        coarse=cloud.with_points(to_scan_coordinates(prediction.coarse)),
        category=category,
        category_predicted=scan.category is None and bool(class_probabilities),
        frame=world_to_normalised.compose(prediction.frame),
        up=world_to_normalised.axes[2],
        looks_tilted=not is_sparse and not scan.needs_levelling and prediction.tilt_probability > _TILT_THRESHOLD,
        front=prediction.front @ world_to_normalised.axes / front_norm
        if prediction.front is not None and front_norm
        else None,
        ground=None if observation.ground is None else scan.ground,
        odds=class_probabilities,
        too_sparse=is_sparse,
        borrowed=None if from_template is None else np.pad(from_template, (len(cloud), 0)),
        lenders=template_scan_names,
    )


def append_generated_points(cloud: Cloud, generated: np.ndarray, inlier_mask: np.ndarray, up: np.ndarray) -> Cloud:
    """Append `generated` to `cloud`, with zero normals, the nearest inlier's intensity, and filled-in colours."""
    inliers, colors, intensity = np.flatnonzero(inlier_mask), cloud.colors, cloud.intensity
    inliers = inliers[subsample_indices(len(inliers), _MAX_SOURCE_POINT_COUNT)]
    if colors is not None:
        colors = np.concatenate([colors, fill_colors(cloud.points[inliers], colors[inliers], generated, up)])
    if intensity is not None:
        intensity = np.concatenate([intensity, intensity[inliers[find_knn(generated, cloud.points[inliers], 1)[:, 0]]]])
    normals = None if cloud.normals is None else np.pad(cloud.normals, ((0, len(generated)), (0, 0)))
    points = np.concatenate([cloud.points, generated])
    return replace(cloud, points=points, normals=normals, colors=colors, intensity=intensity)
