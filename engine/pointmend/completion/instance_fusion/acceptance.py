"""The rules that accept or reject a registration of two surfaces as views of one object."""

import numpy as np

from pointmend.completion.instance_fusion.config import FUSION
from pointmend.geometry.registration.anisotropic_scale import estimate_anisotropic_scale
from pointmend.geometry.registration.matching import Match
from pointmend.geometry.registration.oriented_cloud import OrientedPointCloud
from pointmend.geometry.search import compute_nearest_distances


def is_consistent(match: Match, scan: OrientedPointCloud, fixed: OrientedPointCloud) -> bool:
    """Return whether the free-space violation, outlier fraction and scale error of `match` are within tolerance."""
    config, tolerance = FUSION.consistency, _compute_noise_tolerance(scan)
    return (
        match.free_space_violation <= config.max_free_space_violation + tolerance
        and match.outlier_fraction <= config.max_outlier_fraction + tolerance
        and estimate_anisotropic_scale(scan, fixed, match.pose) <= config.max_scale_error + tolerance
    )


def has_sufficient_coverage(match: Match, scan: OrientedPointCloud) -> bool:
    """Return whether `scan` covers enough of the target's silhouette.

    A planar patch or a corner fits any larger object, so the allowed occlusion grows with the scan's detail.
    """
    config = FUSION.coverage
    occlusion = min(
        config.occlusion_per_constraint * match.pose_constraint,
        config.occlusion_per_detail * (scan.non_planar_fraction - config.min_detail),
        config.max_occlusion,
    )
    tolerance = max(occlusion, 0) + _compute_noise_tolerance(scan)
    return (
        match.missing_fraction < config.max_missing_fraction + tolerance
        and match.silhouette_excess < config.max_silhouette_excess + tolerance
    )


def can_join_group(match: Match, scan: OrientedPointCloud, group: OrientedPointCloud, is_linked: bool) -> bool:
    """Return whether `match` is consistent and overlaps enough; a weaker pose constraint requires more overlap."""
    config = FUSION.overlap
    if is_linked and match.overlap > config.linked_overlap and match.free_space_violation < config.linked_max_violation:
        return True
    if not is_consistent(match, scan, group):
        return False
    if not (len(scan.images.cameras) and len(group.images.cameras)):
        return match.overlap > config.sensorless_overlap and _is_distinctive(match, scan)
    if _is_pose_constrained(match, scan, group):
        min_overlap = config.strong_overlap
    else:
        min_overlap = config.weak_overlap if match.pose_constraint > config.weak_constraint else config.max_overlap
    min_overlap = min(min_overlap + config.overlap_per_missing * match.missing_fraction, config.max_overlap)
    return match.overlap > min_overlap and has_sufficient_coverage(match, scan)


def can_merge_scan(match: Match, scan: OrientedPointCloud, group: OrientedPointCloud) -> bool:
    """Return whether `match` may add the points of `scan` to `group`, which the user states to be the same object."""
    return match.overlap > FUSION.overlap.linked_overlap and is_consistent(match, scan, group)


def can_merge_groups(match: Match, new: OrientedPointCloud, old: OrientedPointCloud, is_linked: bool) -> bool:
    config = FUSION.overlap
    if is_linked and match.overlap > config.linked_overlap:
        return True
    is_detailed = new.non_planar_fraction > config.min_detail
    min_overlap = config.detailed_group_overlap if is_detailed else config.planar_group_overlap
    return match.overlap > min_overlap and _is_pose_constrained(match, new, old) and is_consistent(match, new, old)


def can_use_template(
    match: Match, scan: OrientedPointCloud, measured: OrientedPointCloud, complete_points: np.ndarray
) -> bool:
    """Return whether all of `scan` lies on a template and covers enough of it to exclude other objects.

    `measured` is the template's fused surface. `complete_points` adds its generated points, in the frame of `scan`.
    """
    config = FUSION.matching
    distances = compute_nearest_distances(scan.points[scan.sample_indices], complete_points)
    outlier_fraction = (distances > config.outlier_distance * scan.diagonal + 2 * scan.noise).mean()
    if match.overlap < config.min_overlap or outlier_fraction > config.max_outlier_fraction:
        return False
    if not is_consistent(match, scan, measured):
        return False
    if not len(scan.images.cameras):
        return _is_distinctive(match, scan)
    missing_fraction = float(scan.images.count_votes(complete_points, 0)[1].mean()) - config.fill_tolerance
    return has_sufficient_coverage(match._replace(missing_fraction=max(match.missing_fraction, missing_fraction)), scan)


def _compute_noise_tolerance(surface: OrientedPointCloud) -> float:
    """Return the fraction of violating or missing points that the relative noise of `surface` accounts for."""
    config = FUSION.consistency
    excess_noise = surface.noise / surface.diagonal - config.base_noise
    return float(np.clip(config.noise_slope * excess_noise, 0, config.max_noise_tolerance))


def _is_pose_constrained(match: Match, moving: OrientedPointCloud, fixed: OrientedPointCloud) -> bool:
    """Return whether the overlap, or the silhouettes in several views, constrain the pose of `match`."""
    config = FUSION.overlap
    return match.pose_constraint > config.strong_constraint or (
        len(fixed.images.cameras) >= config.min_view_count and moving.non_planar_fraction > config.min_view_detail
    )


def _is_distinctive(match: Match, scan: OrientedPointCloud) -> bool:
    """Return whether the surface of `scan` alone identifies its shape, as it must without a sensor position."""
    config = FUSION.overlap
    return match.pose_constraint > config.sensorless_constraint and scan.non_planar_fraction > config.min_detail
