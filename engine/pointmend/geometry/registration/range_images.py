"""Range images: the depth of the first hit along each sensor ray."""

from typing import NamedTuple

import numpy as np

from pointmend.geometry.frame import make_camera_axes
from pointmend.geometry.kernels.cpu_kernels import compile_kernel

IMAGE_SIZE = 64
_NO_HIT = -1.0  # no hit on or near the ray. Next to a hit the depth is 0, which means unknown


class RangeImages(NamedTuple):
    cameras: np.ndarray  # (V, 3, 4) float32, from a point to its (column, row, 1) times its depth
    depths: np.ndarray  # (V, IMAGE_SIZE, IMAGE_SIZE) float32, of the nearest hit around each ray

    @classmethod
    def from_points(cls, points: np.ndarray, sensor: np.ndarray | None, spacing: float) -> "RangeImages":
        """Return one image, or none if `sensor` is None or amid the (N, 3) `points`. `spacing` is the point spacing."""
        if sensor is not None:
            axes = make_camera_axes(points.mean(axis=0) - sensor)
            camera_points = (points - sensor) @ axes.T
            distance = camera_points[:, 2].mean()
            if camera_points[:, 2].min() > 0.2 * distance:
                projected = camera_points[:, :2] / camera_points[:, 2:]
                low, high = projected.min(axis=0), projected.max(axis=0)
                pixel_size = max((high - low).max() / (IMAGE_SIZE - 8), 0.3 * spacing / distance)
                intrinsics = np.diag([1 / pixel_size, 1 / pixel_size, 1])
                intrinsics[:2, 2] = IMAGE_SIZE / 2 - (low + high) / 2 / pixel_size
                camera = (intrinsics @ np.column_stack([axes, -axes @ sensor])).astype(np.float32)
                return cls(camera[None], _splat_depths(points, camera, float(spacing / distance / pixel_size))[None])
        return cls(np.empty((0, 3, 4), np.float32), np.empty((0, IMAGE_SIZE, IMAGE_SIZE), np.float32))

    def apply_pose(self, pose: np.ndarray) -> "RangeImages":
        """Return the images of the same points after the (4, 4) transform `pose`."""
        return self._replace(cameras=(self.cameras @ np.linalg.inv(pose)).astype(np.float32))

    @property
    def sensors(self) -> np.ndarray:
        """The (V, 3) sensor positions."""
        return np.linalg.solve(self.cameras[:, :, :3], -self.cameras[:, :, 3:])[..., 0]

    def count_votes(self, points: np.ndarray, margin: float) -> tuple[np.ndarray, np.ndarray]:
        """Return two (N,) view counts: with a hit more than `margin` behind each of `points`, and with no hit on its
        ray."""
        return _count_votes(np.ascontiguousarray(points, np.float32), self.cameras, self.depths, float(margin))

    def compute_free_space_mask(self, points: np.ndarray, margin: float) -> np.ndarray:
        """Return the (N,) mask of `points` in free space. One view may be occluded or wrong, so of many, several must
        agree."""
        free_counts, no_hit_counts = self.count_votes(points, margin)
        view_count = len(self.cameras)
        return (free_counts > view_count // 10) | (no_hit_counts > max(1, 0.7 * view_count))


@compile_kernel
def _project_point(camera: np.ndarray, point: np.ndarray) -> tuple[float, float, float]:
    x, y, z = point[0], point[1], point[2]
    depth = camera[2, 0] * x + camera[2, 1] * y + camera[2, 2] * z + camera[2, 3]
    column = camera[0, 0] * x + camera[0, 1] * y + camera[0, 2] * z + camera[0, 3]
    row = camera[1, 0] * x + camera[1, 1] * y + camera[1, 2] * z + camera[1, 3]
    return column / depth, row / depth, depth


@compile_kernel
def _splat_depths(points: np.ndarray, camera: np.ndarray, spacing: float) -> np.ndarray:
    """Return the depth image of `points`. `spacing` is in pixels."""
    depths = np.full((IMAGE_SIZE, IMAGE_SIZE), np.inf, np.float32)
    covered = np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.bool_)
    inner, outer = 0.7 * spacing + 0.3, 1.3 * spacing + 0.8
    for point in points:
        u, v, depth = _project_point(camera, point)
        for column in range(max(int(u - outer), 0), min(int(u + outer) + 1, IMAGE_SIZE)):
            for row in range(max(int(v - outer), 0), min(int(v + outer) + 1, IMAGE_SIZE)):
                distance = (column + 0.5 - u) ** 2 + (row + 0.5 - v) ** 2
                if distance < outer**2:
                    depths[column, row] = min(depths[column, row], depth)
                    covered[column, row] |= distance < inner**2
    for column in range(IMAGE_SIZE):
        for row in range(IMAGE_SIZE):
            if not covered[column, row]:
                depths[column, row] = _NO_HIT if depths[column, row] == np.inf else 0
    return depths


@compile_kernel
def _count_votes(
    points: np.ndarray, cameras: np.ndarray, depths: np.ndarray, margin: float
) -> tuple[np.ndarray, np.ndarray]:
    free_counts, no_hit_counts = np.zeros(len(points), np.int32), np.zeros(len(points), np.int32)
    for view in range(len(cameras)):
        for i in range(len(points)):
            u, v, depth = _project_point(cameras[view], points[i])
            hit_depth = (
                depths[view, int(u), int(v)] if depth > 0 and 0 <= u < IMAGE_SIZE and 0 <= v < IMAGE_SIZE else _NO_HIT
            )
            no_hit_counts[i] += hit_depth < 0
            free_counts[i] += 0 < depth < hit_depth - margin
    return free_counts, no_hit_counts
