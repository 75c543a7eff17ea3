"""A fitted model as a completion's mesh, and the test of whether the two agree.

Lengths are fractions of the bounding-box diagonal.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pointmend.completion.fitting.families import FAMILIES, select_families
from pointmend.completion.fitting.fit import fit_solid
from pointmend.completion.fitting.target import FitTarget
from pointmend.completion.meshing.descriptors import estimate_spacing
from pointmend.completion.result import Completion
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.meshing.proximity import compute_offsets_to_mesh, compute_signed_offsets
from pointmend.geometry.meshing.topology import MeshArrays
from pointmend.geometry.meshing.union import to_mesh_arrays
from pointmend.geometry.meshing.warping import warp_vertices
from pointmend.geometry.sampling import sample_surface, voxel_downsample_indices
from pointmend.geometry.search import find_knn

_OVERLAP = 0.003  # closes the seams between a model's parts, and thickens its thinnest
_EDGE_LENGTH = 0.025
_SPACING = 0.012
_MAX_WARP_WIDTH, _MIN_WARP_WIDTH = 0.06, 0.014
_GENERATED_WEIGHT = 0.25
_INTERIOR_DEPTH = 0.018
_TYPICAL_NOISE = 0.004
_MAX_RESIDUAL, _MAX_GUESS_RESIDUAL, _MAX_RATIO = 1.7, 0.75, 12.0


class WarpedModel(NamedTuple):
    target: FitTarget
    name: str
    surface: MeshArrays  # in the frame of `target`


def fit_warped_model(completion: Completion, detail: float, use_assemblies: bool) -> WarpedModel:
    """Return the best model, deformed smoothly towards the points of `completion`."""
    target = FitTarget.from_completion(completion)
    name, solid = fit_solid(completion, target, overlap=_OVERLAP, use_assemblies=use_assemblies)
    if target.measured.any():
        # The two sides of a sparsely measured slab look like noise, which the residuals of a model do not include.
        offsets = compute_offsets_to_mesh(target.points[target.measured][:500], *to_mesh_arrays(solid))
        target = replace(target, noise=min(target.noise, float(np.median(np.linalg.norm(offsets, axis=1)))))
    vertices, faces = to_mesh_arrays(solid.refine_to_length(_EDGE_LENGTH / detail))
    indices = voxel_downsample_indices(target.points, _SPACING / max(detail, 1))
    # Generated shelves, and seats measured through a car's windows, must not pull the surface inwards.
    is_exterior = compute_signed_offsets(target.points[indices], vertices, faces)[1] > -_INTERIOR_DEPTH
    indices = indices[is_exterior | (target.measured[indices] & (not FAMILIES[name].low_variance))]
    measured, noise = target.measured[indices], target.noise / target.completion_weight
    weights = np.where(measured, 1, _GENERATED_WEIGHT * target.completion_weight)
    tolerances = np.where(measured, noise, target.errors[indices] / target.completion_weight) / 2
    widths = np.geomspace(_MAX_WARP_WIDTH, min(max(_MIN_WARP_WIDTH / detail**0.5, 5 * noise), _MAX_WARP_WIDTH), 4)
    warped = warp_vertices(vertices, faces, target.points[indices], weights, tolerances, widths)
    return WarpedModel(target, name, (warped, faces))


def agrees_with_completion(model: WarpedModel, completion: Completion) -> bool:
    """Return whether the points lie on the model, and the model lies on the points, within their expected errors."""
    # Some primitive is always the best one, so a family that is only a guess must agree more closely.
    is_guess = "other" in select_families(completion) and completion.odds.get(model.name, 0) < 0.5
    forward, backward = compute_residuals(model)
    # The completion of a very noisy scan is worse than its expected errors say.
    limit = _MAX_GUESS_RESIDUAL if is_guess else _MAX_RESIDUAL * max(model.target.noise / _TYPICAL_NOISE, 1)
    # A family that varies little, such as cars, is trusted further where it has no points: glass and the underside.
    return max(forward, backward / (1 + FAMILIES[model.name].low_variance)) <= limit


def compute_residuals(model: WarpedModel) -> tuple[float, float]:
    """Return the mean distances from the points to the model and back, in units of their tolerances."""
    target, (vertices, faces) = model.target, model.surface
    errors = np.where(target.measured, 2 * target.noise, target.errors) / target.completion_weight
    tolerances = min(estimate_spacing(target.points[target.measured]), _SPACING) / 2 + errors
    indices = voxel_downsample_indices(target.points, _SPACING)
    distances = compute_signed_offsets(target.points[indices], vertices, faces)[1]
    may_be_interior = ~target.measured[indices] | FAMILIES[model.name].low_variance
    forward = np.where(may_be_interior, distances.clip(0), np.abs(distances)) / tolerances[indices]
    samples = sample_surface(Mesh(vertices.astype(np.float32), faces), 2000, np.random.default_rng(0))
    nearest = find_knn(samples, target.points, 1)[:, 0]
    backward = np.linalg.norm(samples - target.points[nearest], axis=1) / (_SPACING + tolerances[nearest])
    return _compute_power_mean(forward), _compute_power_mean(backward)


def _compute_power_mean(ratios: np.ndarray) -> float:
    """Return the fourth-power mean, in which a small part that is far away outweighs widespread noise."""
    return float((ratios.clip(max=_MAX_RATIO) ** 4).mean() ** 0.25)
