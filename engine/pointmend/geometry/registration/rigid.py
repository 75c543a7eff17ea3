"""Registration with six degrees of freedom, for scans that do not share an up axis, and for joint refinement."""

from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from pointmend.geometry.frame import make_sphere_directions, make_upright_axes
from pointmend.geometry.registration.matching import Match, evaluate_match, find_matches
from pointmend.geometry.registration.oriented_cloud import OrientedPointCloud, transform_points

# Robust kernel widths per iteration, as fractions of the diagonal.
_PAIR_WIDTHS = (0.04, 0.03, 0.02, 0.014, 0.01, 0.007, 0.005, 0.004)
_JOINT_WIDTHS = (0.03, 0.02, 0.012, 0.007, 0.004, 0.003, 0.002)
_PAIR_SAMPLE_COUNT = 256
_JOINT_SAMPLE_COUNT = 8000  # over all surfaces
_TILT_COUNT = 64  # up directions; no direction is more than 20 degrees from one of them
_MIN_NORMAL_COSINE = 0.7
_MAX_RESIDUAL = 0.01  # of a point that counts as overlapping, as a fraction of the diagonal, plus thrice the noise
_DAMPING = 1e-4  # keeps a pose unchanged along directions that the overlap does not constrain


class _Correspondences(NamedTuple):
    points: np.ndarray  # (N, 3) the moving sample, in the frame of the fixed surface
    normals: np.ndarray  # (N, 3) means of the two surfaces' normals, which cancel the first-order curvature error
    residuals: np.ndarray  # (N,) signed distances along `normals`; infinite where the surfaces do not overlap


def find_rigid_matches(moving: OrientedPointCloud, fixed: OrientedPointCloud, search_tilts: bool) -> list[Match]:
    """Return refined matches of `moving` to `fixed`. Unless `search_tilts`, both must be approximately z up."""
    if not search_tilts:
        return [refine_match(moving, fixed, match.pose) for match in find_matches(moving, fixed)]
    return [
        refine_match(moving, fixed, match.pose @ tilt)
        for tilt in _make_tilts()
        for match in find_matches(moving.apply_pose(tilt), fixed)[:1]
    ]


def refine_match(moving: OrientedPointCloud, fixed: OrientedPointCloud, pose: np.ndarray) -> Match:
    """Return the match after ICP from the (4, 4) `pose`."""
    poses = _run_icp([fixed, moving], [np.eye(4), pose], [(1, 0)], _PAIR_WIDTHS, _PAIR_SAMPLE_COUNT)
    return evaluate_match(moving, fixed, poses[1])


def refine_poses_jointly(surfaces: Sequence[OrientedPointCloud], poses: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the (4, 4) `poses` after ICP over all pairs of `surfaces`, which closes loops. The first is unchanged."""
    pairs = list(permutations(range(len(surfaces)), 2))
    return _run_icp(
        surfaces, poses, pairs, _JOINT_WIDTHS, max(_JOINT_SAMPLE_COUNT // len(surfaces), _PAIR_SAMPLE_COUNT)
    )


def measure_overlap(
    surfaces: Sequence[OrientedPointCloud], poses: Sequence[np.ndarray], index: int
) -> tuple[float, float]:
    """Return the fraction of `surfaces[index]` that lies on the others, and its RMS point-to-plane distance to them."""
    moving = surfaces[index]
    distances = np.abs(
        [
            _find_correspondences(moving, fixed, np.linalg.inv(pose) @ poses[index], 2 * _PAIR_SAMPLE_COUNT).residuals
            for fixed, pose in zip(surfaces, poses, strict=True)
            if fixed is not moving
        ]
    )
    overlap_mask = distances < _MAX_RESIDUAL * moving.diagonal + 3 * moving.noise
    mean_square = np.square(distances[overlap_mask]).sum() / max(overlap_mask.sum(), 1)
    return float(overlap_mask.any(axis=0).mean()), float(np.sqrt(mean_square))


def _make_tilts() -> np.ndarray:
    """Return (_TILT_COUNT, 4, 4) rotations that map evenly spread directions to z."""
    tilts = np.tile(np.eye(4), (_TILT_COUNT, 1, 1))
    tilts[:, :3, :3] = [make_upright_axes(direction) for direction in make_sphere_directions(_TILT_COUNT)]
    return tilts


def _find_correspondences(
    moving: OrientedPointCloud, fixed: OrientedPointCloud, pose: np.ndarray, sample_count: int
) -> _Correspondences:
    points = transform_points(moving.points[:sample_count], pose)
    normals = moving.normals[:sample_count] @ pose[:3, :3].T
    is_oriented = bool(moving.normal_offset and fixed.normal_offset)
    nearest = fixed.tree.query(points + normals * fixed.normal_offset * is_oriented)[1]
    fixed_normals, offsets = fixed.normals[nearest], points - fixed.points[nearest]
    cosines = np.einsum("nc,nc->n", normals, fixed_normals)
    mean_normals = fixed_normals + normals * np.where(cosines < 0, -1, 1)[:, None]
    mean_normals /= np.linalg.norm(mean_normals, axis=1, keepdims=True)
    residuals = np.einsum("nc,nc->n", offsets, mean_normals)
    overlap_mask = (cosines if is_oriented else np.abs(cosines)) > _MIN_NORMAL_COSINE
    overlap_mask &= np.square(offsets).sum(axis=1) - residuals**2 < (1.5 * fixed.spacing) ** 2
    return _Correspondences(points, mean_normals, np.where(overlap_mask, residuals, np.inf))


def _run_icp(
    surfaces: Sequence[OrientedPointCloud],
    initial_poses: Sequence[np.ndarray],
    pairs: Sequence[tuple[int, int]],
    widths: Sequence[float],
    sample_count: int,
) -> list[np.ndarray]:
    """Run point-to-plane ICP on all poses but the first, over the (moving, fixed) index `pairs` of `surfaces`."""
    poses, count, diagonal = np.array(initial_poses), len(surfaces), surfaces[0].diagonal
    noise = float(np.median([surface.noise for surface in surfaces]))
    for width in np.maximum(np.array(widths) * diagonal, 2 * noise):
        hessian, gradient = np.zeros((count, 6, count, 6)), np.zeros((count, 6))
        for moving, fixed in pairs:
            pose = np.linalg.inv(poses[fixed]) @ poses[moving]
            correspondences = _find_correspondences(surfaces[moving], surfaces[fixed], pose, sample_count)
            points, normals, residuals = (values[np.isfinite(correspondences.residuals)] for values in correspondences)
            points, normals = transform_points(points, poses[fixed]), normals @ poses[fixed, :3, :3].T
            jacobian = np.column_stack([np.cross(points / diagonal, normals), normals])
            weighted = jacobian.T / (1 + (residuals / width) ** 2) ** 2
            block, vector = weighted @ jacobian, weighted @ residuals / diagonal
            for first, second, sign in ((moving, fixed, 1), (fixed, moving, -1)):
                hessian[first, :, first] += block
                hessian[first, :, second] -= block
                gradient[first] += sign * vector
        system = hessian.reshape(6 * count, -1)[6:, 6:] + _DAMPING * sample_count * np.eye(6 * count - 6)
        steps = -np.linalg.solve(system, gradient[1:].ravel()).reshape(-1, 6)
        poses[1:, :3] = Rotation.from_rotvec(steps[:, :3]).as_matrix() @ poses[1:, :3]
        poses[1:, :3, 3] += steps[:, 3:] * diagonal
    return list(poses)
