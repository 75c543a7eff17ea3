"""Template construction: a group's scans are fused, and the result is completed once."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pointmend.completion.inference import run_inference
from pointmend.completion.instance_fusion.config import FUSION
from pointmend.completion.instance_fusion.grouping import InstanceGroup
from pointmend.completion.observation import MAX_POINT_COUNT, Observation, compute_normalisation
from pointmend.completion.priors import NO_PRIOR
from pointmend.completion.shape_completion import ShapeRequest, complete_shapes
from pointmend.geometry.box import compute_min_upright_box
from pointmend.geometry.registration.oriented_cloud import fuse_surfaces
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.geometry.search import compute_nearest_distances
from pointmend.networks.adaptation_state import AdaptationState, Template
from pointmend.networks.model import Model

_CONFIG = FUSION.template


def exceeds_member_extents(group: InstanceGroup, observations: Mapping[str, Observation], model: Model) -> bool:
    """Return whether the fused `group` exceeds the upper quartile of the extents of its members' completions.

    Different objects with similar sides, such as cars, can match pairwise and fuse into a shape that is none of them.
    """
    if any(member.constraints.joined is not None for member in group.members):
        return False
    batch = [replace(observations[name], size_prior=NO_PRIOR) for name in group.names[: _CONFIG.max_prediction_count]]
    extents = [
        _compute_extents(np.concatenate([item.points, output.fine])) * (item.unit or 1)
        for item, output in zip(batch, run_inference(batch, model), strict=True)
    ]
    reference = np.quantile(extents, _CONFIG.extent_quantile, axis=0)
    max_extents = _CONFIG.max_extent_ratio * reference + _CONFIG.extent_tolerance * np.linalg.norm(reference)
    return bool((_compute_extents(group.surface.points) > max_extents).any())


def _compute_extents(points: np.ndarray) -> np.ndarray:
    """Return the shorter and longer horizontal extents and the height of `points`, trimming residual outliers."""
    extents = compute_min_upright_box(points, _CONFIG.trim_fraction).size
    return np.array([*np.sort(extents[:2]), extents[2]])


def build_template(group: InstanceGroup, category: str | None, model: Model) -> Template:
    surface, member_indices = fuse_surfaces(group.registered_surfaces)
    frame, sensors, sensor = compute_normalisation(surface.points, np.eye(3)), surface.images.sensors, None
    rays = sensors - frame.centre
    if (
        len(rays)
        and np.linalg.norm((rays / np.linalg.norm(rays, axis=1)[:, None]).mean(axis=0)) > _CONFIG.single_view_cosine
    ):
        sensor = frame.to_local(sensors.mean(axis=0))
    points = frame.to_local(surface.points)
    observation = Observation(points[:MAX_POINT_COUNT], sensor, category, boxed=model.frame != "scan", unit=frame.scale)
    # The point filter applies to single scans only, and a template must not be completed from another template.
    [shape] = complete_shapes([ShapeRequest(observation, points)], replace(model, measured=AdaptationState()))
    merged = shape.merged
    fill, errors = frame.to_world(merged.generated).astype(np.float32), merged.errors * frame.scale
    indices = voxel_downsample_indices(fill, _CONFIG.fill_spacing * surface.diagonal)
    fill, errors = fill[indices], errors[indices].astype(np.float32)
    margin = _CONFIG.free_space_margin * surface.diagonal + 2 * surface.noise
    keep_mask = compute_nearest_distances(fill, surface.points) > _CONFIG.min_fill_distance * surface.diagonal
    keep_mask &= ~surface.images.compute_free_space_mask(fill, margin)
    fill, errors = fill[keep_mask], errors[keep_mask]
    must_link_keys = tuple(
        sorted({member.constraints.joined for member in group.members if member.constraints.joined is not None})
    )
    return Template(
        category, tuple(group.names), surface, member_indices.astype(np.int32), fill, errors, must_link_keys
    )
