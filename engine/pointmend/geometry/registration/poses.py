"""Compiled pose search: Hough voting by point pairs with similar normals, then ICP.

A pose is (yaw, x, y, z): a rotation about the z axis, then a translation.
"""

from typing import NamedTuple

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel

_YAW_COUNT = 24
_BIN_COUNT = 32
_CELL_SIZE, _RADIUS = 0.018, 4  # as a fraction of the diagonal, and in cells
_TANGENT_WEIGHT = 0.02  # weight of the residual within the tangent plane


class NearestPointGrid(NamedTuple):
    nearest: np.ndarray  # (X, Y, Z) int32 index of the point nearest to each cell; -1 if none is within _RADIUS
    low: np.ndarray  # (3,) float32
    cell_size: float


def build_nearest_grid(points: np.ndarray, diagonal: float) -> NearestPointGrid:
    cell_size = _CELL_SIZE * diagonal
    low = (points.min(axis=0) - (_RADIUS + 1) * cell_size).astype(np.float32)
    return NearestPointGrid(_fill_grid(((points - low) / cell_size).astype(np.float32)), low, cell_size)


def make_pose_matrix(pose: np.ndarray) -> np.ndarray:
    """Return the (4, 4) transform of `pose`."""
    cos, sin = np.cos(pose[0]), np.sin(pose[0])
    return np.array([[cos, -sin, 0, pose[1]], [sin, cos, 0, pose[2]], [0, 0, 1, pose[3]], [0, 0, 0, 1]])


@compile_kernel
def _fill_grid(points: np.ndarray) -> np.ndarray:
    pad = _RADIUS + 2
    shape = int(points[:, 0].max()) + pad, int(points[:, 1].max()) + pad, int(points[:, 2].max()) + pad
    nearest, distances = np.full(shape, -1, np.int32), np.full(shape, _RADIUS**2, np.float32)
    for i in range(len(points)):
        x, y, z = points[i, 0] - 0.5, points[i, 1] - 0.5, points[i, 2] - 0.5
        for a in range(int(x) - _RADIUS + 1, int(x) + _RADIUS + 1):
            for b in range(int(y) - _RADIUS + 1, int(y) + _RADIUS + 1):
                xy_distance = (a - x) ** 2 + (b - y) ** 2
                for c in range(int(z) - _RADIUS + 1, int(z) + _RADIUS + 1):
                    distance = xy_distance + (c - z) ** 2
                    if distance < distances[a, b, c]:
                        distances[a, b, c], nearest[a, b, c] = distance, i
    return nearest


@compile_kernel
def vote_poses(
    points: np.ndarray,
    normals: np.ndarray,
    targets: np.ndarray,
    target_normals: np.ndarray,
    diagonal: float,
    signed: bool,
) -> np.ndarray:
    """Return (2 * _YAW_COUNT, 4) poses: per yaw, the two translations that match the most centred `points` to `targets`
    with similar normals. The sign of a normal is ignored unless `signed`."""
    poses, cell_size = np.zeros((2 * _YAW_COUNT, 4)), 0.055 * diagonal
    centre = np.array([(targets[:, axis].min() + targets[:, axis].max()) / 2 for axis in range(3)])
    scaled = ((targets - centre) / cell_size + _BIN_COUNT / 2).astype(np.float32)
    us, vs, ws = target_normals[:, 0].copy(), target_normals[:, 1].copy(), target_normals[:, 2].copy()
    votes, last_voter = np.zeros(_BIN_COUNT**3, np.int16), np.zeros(_BIN_COUNT**3, np.int16)
    voted_bins = np.empty(len(points) * len(targets), np.int32)
    for yaw_index in range(_YAW_COUNT):
        yaw, count = 2 * np.pi * yaw_index / _YAW_COUNT, 0
        cos, sin = np.float32(np.cos(yaw)), np.float32(np.sin(yaw))
        for i in range(len(points)):
            x = (cos * points[i, 0] - sin * points[i, 1]) / cell_size
            y = (sin * points[i, 0] + cos * points[i, 1]) / cell_size
            u, v = cos * normals[i, 0] - sin * normals[i, 1], sin * normals[i, 0] + cos * normals[i, 1]
            z, w = points[i, 2] / cell_size, normals[i, 2]
            for j in range(len(targets)):
                cosine = u * us[j] + v * vs[j] + w * ws[j]
                if cosine > 0.88 or (not signed and cosine < -0.88):
                    a, b, c = scaled[j, 0] - x, scaled[j, 1] - y, scaled[j, 2] - z
                    if min(a, b, c) >= 0 and max(a, b, c) < _BIN_COUNT:
                        bin_index = (int(a) * _BIN_COUNT + int(b)) * _BIN_COUNT + int(c)
                        if last_voter[bin_index] != i + 1:
                            last_voter[bin_index], voted_bins[count] = i + 1, bin_index
                            votes[bin_index] += 1
                            count += 1
        first = np.full(3, -_BIN_COUNT)
        for rank in range(2):
            best, max_votes = np.full(3, _BIN_COUNT // 2), 0
            for bin_index in voted_bins[:count]:
                if votes[bin_index] > max_votes:
                    a, b, c = bin_index // _BIN_COUNT**2, bin_index // _BIN_COUNT % _BIN_COUNT, bin_index % _BIN_COUNT
                    if max(abs(a - first[0]), abs(b - first[1]), abs(c - first[2])) > 1:
                        best[0], best[1], best[2], max_votes = a, b, c, votes[bin_index]
            first = best
            poses[2 * yaw_index + rank, 0] = yaw
            poses[2 * yaw_index + rank, 1:] = (best + 0.5 - _BIN_COUNT / 2) * cell_size + centre
        for bin_index in voted_bins[:count]:
            votes[bin_index] = last_voter[bin_index] = 0
    return poses


@compile_kernel
def run_icp(
    poses: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    targets: np.ndarray,
    target_normals: np.ndarray,
    grid: NearestPointGrid,
    normal_offset: float,
    widths: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `poses` refined by point-to-plane ICP, and their inlier fractions.

    There is one iteration per robust kernel width in `widths`. `grid` indexes `targets` displaced by `normal_offset`
    along their normals; that is 0 if the normals are unoriented.
    """
    poses, scores = poses.copy(), np.zeros(len(poses))
    (nearest, low, cell_size), system, row = grid, np.zeros((4, 5)), np.zeros(5)
    for pose_index in range(len(poses)):
        pose = poses[pose_index]
        for width in widths:
            cos, sin, score = np.cos(pose[0]), np.sin(pose[0]), 0.0
            system[:] = 0
            for i in range(len(points)):
                x, y = cos * points[i, 0] - sin * points[i, 1], sin * points[i, 0] + cos * points[i, 1]
                u, v = cos * normals[i, 0] - sin * normals[i, 1], sin * normals[i, 0] + cos * normals[i, 1]
                px, py, pz, w = x + pose[1], y + pose[2], points[i, 2] + pose[3], normals[i, 2]
                a, b = (px + normal_offset * u - low[0]) / cell_size, (py + normal_offset * v - low[1]) / cell_size
                c = (pz + normal_offset * w - low[2]) / cell_size
                if not (0 <= a < nearest.shape[0] and 0 <= b < nearest.shape[1] and 0 <= c < nearest.shape[2]):
                    continue
                j = nearest[int(a), int(b), int(c)]
                if j < 0:
                    continue
                nx, ny, nz = target_normals[j, 0], target_normals[j, 1], target_normals[j, 2]
                if normal_offset and u * nx + v * ny + w * nz < 0:
                    continue
                dx, dy, dz = targets[j, 0] - px, targets[j, 1] - py, targets[j, 2] - pz
                residual = dx * nx + dy * ny + dz * nz
                excess = max(dx * dx + dy * dy + dz * dz - (1.3 * cell_size) ** 2, 0)
                weight = 1 / (1 + (residual * residual + 0.3 * excess) / width**2) ** 2
                score += weight
                row[0], row[1], row[2], row[3], row[4] = x * ny - y * nx, nx, ny, nz, residual
                for first in range(4):
                    for second in range(first, 5):
                        system[first, second] += weight * row[first] * row[second]
                # Points beyond the boundary of `targets` weigh more, to constrain sliding along a plane.
                tangent_weight = weight * _TANGENT_WEIGHT * (6 if excess else 1)
                system[0, 0] += tangent_weight * (x * x + y * y)
                system[0, 4] += tangent_weight * (x * dy - y * dx)
                for axis, offset in ((1, dx), (2, dy), (3, dz)):
                    system[axis, axis] += tangent_weight
                    system[axis, 4] += tangent_weight * offset
            scores[pose_index] = score / len(points)
            if score < 3:
                break
            pose += _solve_system(system)
    return poses, scores


@compile_kernel
def _solve_system(system: np.ndarray) -> np.ndarray:
    """Solve the (4, 5) augmented symmetric `system` in place. Only its upper triangle is read."""
    for pivot in range(4):
        system[pivot, pivot] += 1e-30
        for row in range(pivot + 1, 4):
            for column in range(row, 5):
                system[row, column] -= system[pivot, row] / system[pivot, pivot] * system[pivot, column]
    for pivot in range(3, -1, -1):
        for column in range(pivot + 1, 4):
            system[pivot, 4] -= system[pivot, column] * system[column, 4]
        system[pivot, 4] /= system[pivot, pivot]
    return system[:, 4]
