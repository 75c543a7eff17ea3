"""Pairwise registration, and measures of whether two surfaces are one object. Lengths are fractions of the diagonal."""

from typing import NamedTuple

import numpy as np

from pointmend.geometry.frame import make_camera_axes
from pointmend.geometry.registration.oriented_cloud import OrientedPointCloud, transform_points
from pointmend.geometry.registration.poses import make_pose_matrix, run_icp, vote_poses

_COARSE_WIDTHS = np.array([0.05, 0.04, 0.03, 0.02, 0.015, 0.012])
_FINE_WIDTHS = np.array([0.02, 0.015, 0.012, 0.01, 0.008, 0.008, 0.008, 0.008])
_IMAGE_DIRECTIONS = np.array([(np.cos(angle), np.sin(angle)) for angle in np.arange(8) * np.pi / 4])
_MAX_CANDIDATE_COUNT = 5
_MIN_INLIER_FRACTION = 0.25  # after the coarse iterations


class Match(NamedTuple):
    """A pose and its quality measures. Fractions are of uniformly sampled points."""

    pose: np.ndarray  # (4, 4) from the moving surface to the fixed one
    overlap: float  # fraction of the moving points that lie on the fixed surface
    outlier_fraction: float  # fraction of the overlapping points whose residual exceeds the noise tolerance
    free_space_violation: float  # fraction of each surface's points in the other's free space, summed
    missing_fraction: float  # fraction of the fixed surface facing the moving sensor that gave no return
    silhouette_excess: float  # how far the fixed silhouette exceeds the moving one, in that sensor's image
    pose_constraint: float  # how well the overlap constrains the pose: 0 for a plane or an edge, up to 1/3

    @property
    def score(self) -> float:
        return self.overlap - self.outlier_fraction - 8 * self.free_space_violation - 0.3 * self.missing_fraction


def find_matches(moving: OrientedPointCloud, fixed: OrientedPointCloud) -> list[Match]:
    """Return the distinct matches by descending score. `moving` and `fixed` are z up and in the same units."""
    diagonal = max(moving.diagonal, fixed.diagonal)
    if not 0.15 * diagonal < min(moving.diagonal, fixed.diagonal):
        return []
    noise = 1.5 * np.hypot(moving.noise, fixed.noise)
    centroid = moving.points[moving.sample_indices].mean(axis=0)
    points, normals = moving.points[moving.sample_indices] - centroid, moving.normals[moving.sample_indices]
    normal_offset = fixed.normal_offset if moving.normal_offset else 0.0
    subset, target_indices = np.s_[:64], fixed.sample_indices[: 192 if len(fixed.images.cameras) == 1 else 384]
    poses = vote_poses(
        points[subset],
        normals[subset],
        fixed.points[target_indices],
        fixed.normals[target_indices],
        diagonal,
        bool(normal_offset),
    )
    target = fixed.points, fixed.normals, fixed.grid, normal_offset
    poses, scores = run_icp(
        poses, points[subset], normals[subset], *target, np.maximum(_COARSE_WIDTHS * diagonal, noise)
    )
    keep_mask = scores > max(_MIN_INLIER_FRACTION, 0.6 * scores.max())
    poses, scores = poses[keep_mask], scores[keep_mask]
    if not len(poses):
        return []
    centring = make_pose_matrix(np.append(0, -centroid))
    sample = fixed.points[fixed.sample_indices[:128]]
    for index, pose in enumerate(poses):
        free_counts, no_hit_counts = moving.images.count_votes(
            transform_points(sample, np.linalg.inv(make_pose_matrix(pose) @ centring)), 0.02 * diagonal + noise
        )
        scores[index] -= 3 * np.mean(free_counts > 0) + 0.2 * np.mean(no_hit_counts > 0)
    poses = _deduplicate_poses(poses[np.argsort(-scores)], diagonal)
    poses, _ = run_icp(poses, points[:256], normals[:256], *target, np.maximum(_FINE_WIDTHS * diagonal, noise))
    matches = [
        evaluate_match(moving, fixed, make_pose_matrix(pose) @ centring) for pose in _deduplicate_poses(poses, diagonal)
    ]
    return sorted(matches, key=lambda match: -match.score)


def refine_pose(moving: OrientedPointCloud, fixed: OrientedPointCloud) -> np.ndarray:
    """Return the (4, 4) ICP correction that aligns `moving` with `fixed`, which are already approximately aligned."""
    points, normals = moving.points[moving.sample_indices], moving.normals[moving.sample_indices]
    target = fixed.points, fixed.normals, fixed.grid, fixed.normal_offset if moving.normal_offset else 0.0
    widths = np.maximum(_FINE_WIDTHS[3:] * fixed.diagonal, 2 * fixed.noise)
    return make_pose_matrix(run_icp(np.zeros((1, 4)), points, normals, *target, widths)[0][0])


def evaluate_match(moving: OrientedPointCloud, fixed: OrientedPointCloud, pose: np.ndarray) -> Match:
    diagonal, inverse = max(moving.diagonal, fixed.diagonal), np.linalg.inv(pose)
    tolerance = min(0.004 * diagonal + 1.5 * np.hypot(moving.noise, fixed.noise), 0.05 * diagonal)
    points = transform_points(moving.points[moving.sample_indices], pose)
    normals = moving.normals[moving.sample_indices] @ pose[:3, :3].T.astype(np.float32)
    nearest = _find_correspondences(points + normals * np.float32(fixed.normal_offset), fixed)
    offsets, fixed_normals = points - fixed.points[nearest], fixed.normals[nearest]
    normal_distances = np.abs(np.einsum("nc,nc->n", offsets, fixed_normals))
    tangent_distances = np.sqrt(np.maximum(np.square(offsets).sum(axis=1) - normal_distances**2, 0))
    overlap_mask = (nearest >= 0) & (tangent_distances < max(1.2 * fixed.spacing, 0.02 * diagonal, tolerance))
    inlier_mask = overlap_mask & (normal_distances < tolerance)
    cosines = np.einsum("nc,nc->n", normals, fixed_normals)
    parallel_mask = (
        overlap_mask
        & ((cosines if moving.normal_offset and fixed.normal_offset else np.abs(cosines)) > 0.9)
        & (normal_distances < tolerance + 0.04 * diagonal)
    )

    margin, fixed_points = tolerance + 0.008 * diagonal, transform_points(fixed.points[fixed.sample_indices], inverse)
    violation = (
        fixed.images.compute_free_space_mask(points, margin).mean()
        + moving.images.compute_free_space_mask(fixed_points, margin).mean()
    )
    missing_fraction = silhouette_excess = 0.0
    if len(moving.images.cameras) == 1:
        rays = transform_points(moving.images.sensors, pose) - fixed.points[fixed.sample_indices]
        facing = np.maximum(np.einsum("nc,nc->n", rays, fixed.normals[fixed.sample_indices]), 0)
        missing_fraction = facing @ moving.images.count_votes(fixed_points, margin)[1] / max(facing.sum(), 1e-30)
        silhouette_excess = _compute_silhouette_excess(fixed_points, moving)
    if len(fixed.images.cameras) == 1:
        missing_fraction += fixed.images.count_votes(points, margin)[1].mean()
        silhouette_excess = max(silhouette_excess, _compute_silhouette_excess(points, fixed))
    # Correlate two independent estimates of each normal, so that their noise does not count as a constraint.
    covariance = fixed_normals[inlier_mask].T @ (normals[inlier_mask] * np.sign(cosines[inlier_mask])[:, None])
    constraint = np.linalg.eigvalsh(covariance + covariance.T)[0] / max(2 * inlier_mask.sum(), 1)
    outlier_fraction = (parallel_mask & ~inlier_mask).sum() / max(parallel_mask.sum(), 1)
    return Match(
        pose,
        float(inlier_mask.mean()),
        float(outlier_fraction),
        float(violation),
        float(missing_fraction),
        silhouette_excess / diagonal,
        float(constraint),
    )


def _compute_silhouette_excess(points: np.ndarray, view: OrientedPointCloud) -> float:
    """Return the largest distance of `points` outside the silhouette of `view`, over eight image directions."""
    sensor, view_points = view.images.sensors[0], view.points[view.sample_indices]
    forward = view_points.mean(axis=0) - sensor
    directions = _IMAGE_DIRECTIONS @ make_camera_axes(forward)[:2] * np.linalg.norm(forward)
    rays = [vectors - sensor for vectors in (points, view_points)]
    query_extents, view_extents = (
        np.sort(directions @ vectors.T / np.linalg.norm(vectors, axis=1), axis=1)[:, -3] for vectors in rays
    )
    return float((query_extents - view_extents).max())


def _find_correspondences(offset_points: np.ndarray, fixed: OrientedPointCloud) -> np.ndarray:
    """Return the (N,) index of the approximate nearest neighbour in `fixed` of `offset_points`; -1 if too far."""
    nearest, low, cell_size = fixed.grid
    cells = np.clip((offset_points - low) / cell_size, 0, np.subtract(nearest.shape, 1)).astype(int)
    return nearest[cells[:, 0], cells[:, 1], cells[:, 2]]


def _deduplicate_poses(poses: np.ndarray, diagonal: float) -> np.ndarray:
    yaw_distances = np.abs(np.sin((poses[:, None, 0] - poses[:, 0]) / 2))
    duplicates = 0.6 * yaw_distances + np.linalg.norm(poses[:, None, 1:] - poses[:, 1:], axis=2) / diagonal < 0.04
    return poses[~np.tril(duplicates, -1).any(axis=1)][:_MAX_CANDIDATE_COUNT]
