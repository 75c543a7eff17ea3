"""Merging of predicted and measured points, in the observation's frame."""

from typing import NamedTuple

import numpy as np

from pointmend.completion.inference import NetworkOutput
from pointmend.completion.merging.config import DEFAULT_MERGE_CONFIG, MergeConfig, RejectionConfig
from pointmend.completion.merging.filters import compute_duplicate_mask
from pointmend.completion.merging.symmetry import find_symmetric_copies
from pointmend.completion.merging.upsampling import (
    compute_diffuse_mask,
    downsample_diffuse_points,
    fit_weighted_planes,
    project_to_planes,
    upsample_points,
)
from pointmend.completion.observation import Observation
from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.free_space import compute_free_space_mask
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.geometry.search import compute_knn_distances, compute_nearest_distances, find_knn


class MergeResult(NamedTuple):
    rejected: np.ndarray  # (N,) mask of the scan's points that are not part of the object
    generated: np.ndarray  # (M, 3)
    errors: np.ndarray  # (M,) expected distance of each to the true surface
    uncertainty: float  # summary of `errors`, as a fraction of the bounding-box diagonal


def merge_prediction(
    measured: np.ndarray,
    spacing: float,
    observation: Observation,
    prediction: NetworkOutput,
    config: MergeConfig = DEFAULT_MERGE_CONFIG,
) -> MergeResult:
    """Fill the holes in the (N, 3) `measured` points, which are `spacing` apart, from `prediction`."""
    diagonal = compute_diagonal(prediction.fine)
    points, errors, partial_points, sensor = prediction.fine, prediction.error, observation.points, observation.sensor
    rejected = np.zeros(len(measured), bool)
    if errors is None:
        errors = config.base_error * diagonal + config.error_slope * compute_nearest_distances(points, partial_points)
    else:
        rejected = _find_outliers(measured, partial_points, points, diagonal, config.rejection)
        partial_points = partial_points[
            ~_find_outliers(partial_points, partial_points, points, diagonal, config.rejection)
        ]
    reference = prediction.mean_prediction or prediction
    rms_error = np.sqrt(np.square(errors if reference.error is None else reference.error).mean())
    uncertainty = prediction.uncertainty or float(np.sqrt(rms_error * (reference.disagreement or rms_error)) / diagonal)

    order = np.argsort(errors)
    order = order[voxel_downsample_indices(points[order], config.voxel_size * diagonal)]
    points, errors = points[order], errors[order]
    planes = fit_weighted_planes(points, errors, diagonal, config.smoothing)
    points = smoothed = project_to_planes(points, planes, config.smoothing.factor)
    diffuse = compute_diffuse_mask(errors, planes, diagonal, config.diffuse)

    # Symmetric copies of the scan come first, so that they have priority in voxel downsampling.
    images = find_symmetric_copies(
        partial_points, points, errors, prediction.frame.axes[:2], sensor, diagonal, config.symmetry
    )
    layers = [*((*image, np.zeros(len(image.points), bool)) for image in images), (points, errors, diffuse)]
    points, errors, diffuse = (np.concatenate(arrays) for arrays in zip(*layers, strict=True))
    unique = voxel_downsample_indices(points, config.voxel_size * diagonal)
    unique = unique[
        downsample_diffuse_points(points[unique], errors[unique], diffuse[unique], diagonal, config.diffuse)
    ]
    planar, diffuse = unique[~diffuse[unique]], unique[diffuse[unique]]

    spacing = float(
        np.clip(spacing, config.upsampling.min_spacing * diagonal, config.upsampling.max_spacing * diagonal)
    )
    dense = upsample_points(points[planar], errors[planar], spacing, config.upsampling)
    points, errors = np.concatenate([dense[0], points[diffuse]]), np.concatenate([dense[1], errors[diffuse]])
    inliers = measured[~rejected]
    inliers = inliers[voxel_downsample_indices(inliers, config.upsampling.min_spacing * diagonal)]
    keep_mask = compute_nearest_distances(points, inliers) > config.min_scan_distance * diagonal
    keep_mask &= ~compute_free_space_mask(points, partial_points, sensor, diagonal, config.free_space_margin)
    keep_mask[keep_mask] = ~compute_duplicate_mask(
        points[keep_mask], smoothed, inliers, sensor, diagonal, config.duplicates
    )
    points, errors = points[keep_mask], errors[keep_mask]
    if prediction.marginal_error is not None:
        errors = prediction.marginal_error[find_knn(points, prediction.fine, 1)[:, 0]]
    elif prediction.mean_prediction is not None and prediction.mean_prediction.error is not None:
        # A hypothesis underestimates its error. Combine the mean prediction's local error with the distance to it.
        nearest = find_knn(points, prediction.mean_prediction.fine, 1)[:, 0]
        distances = np.linalg.norm(points - prediction.mean_prediction.fine[nearest], axis=1)
        errors = np.maximum(errors, np.hypot(prediction.mean_prediction.error[nearest], distances / 2))
    return MergeResult(rejected, points, errors, uncertainty)


def _find_outliers(
    points: np.ndarray, partial_points: np.ndarray, predicted: np.ndarray, diagonal: float, config: RejectionConfig
) -> np.ndarray:
    """Return the (N,) mask of `points` that are far from `predicted`, and either isolated or at floor level."""
    min_distance, floor_tolerance = config.min_distance * diagonal, config.floor_tolerance * diagonal
    rejected = compute_nearest_distances(points, predicted) > min_distance
    if rejected.mean() > config.max_distant_fraction:
        return np.zeros(len(points), bool)
    candidates, k = points[rejected], min(config.neighbour_count, len(partial_points))
    median_distance = np.median(compute_knn_distances(partial_points[:256], partial_points, k)[:, -1])
    max_knn_distance = max(config.isolation_ratio * median_distance, min_distance)
    is_isolated = compute_knn_distances(candidates, partial_points, k)[:, -1] > max_knn_distance
    floor_z = np.quantile(partial_points[:, 2], config.floor_quantile)
    is_above_floor = np.quantile(predicted[:, 2], config.floor_quantile) > floor_z - 2 * floor_tolerance
    rejected[rejected] = is_isolated | (is_above_floor & (np.abs(candidates[:, 2] - floor_z) < floor_tolerance))
    return rejected
