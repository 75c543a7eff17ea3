"""Screen-space point selection: by a drawn region, and by visibility for the level of detail."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from pointmend.geometry.kernels.cpu_kernels import compile_kernel

RegionShape = Literal["lasso", "rectangle", "brush"]


@compile_kernel
def _project_point(points: np.ndarray, i: int, matrix: np.ndarray, width: int, height: int) -> tuple[int, float]:
    """Return the flat pixel index of `points[i]`, or -1 if it is outside the image, and its depth."""
    x, y, z = points[i, 0], points[i, 1], points[i, 2]
    w = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3]
    u = (matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3]) / w
    v = (matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3]) / w
    depth = matrix[3, 0] * x + matrix[3, 1] * y + matrix[3, 2] * z + matrix[3, 3]
    return int(v) * width + int(u) if w > 0 and 0 <= u < width and 0 <= v < height else -1, depth


@compile_kernel
def _test_depths(points: np.ndarray, matrix: np.ndarray, max_depths: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of `points` whose depth is at most `max_depths` at their pixel."""
    inside, flat_depths = np.empty(len(points), np.bool_), max_depths.ravel()
    for i in range(len(points)):
        pixel, depth = _project_point(points, i, matrix, max_depths.shape[1], max_depths.shape[0])
        inside[i] = pixel >= 0 and np.float32(depth) <= flat_depths[pixel]
    return inside


@compile_kernel
def _render_depths(points: np.ndarray, visible_mask: np.ndarray, matrix: np.ndarray, width: int, height: int) -> tuple:
    """Return, per pixel, the index of the nearest visible point or -1, and that point's depth."""
    indices, depths = np.full(width * height, -1, np.int64), np.full(width * height, np.inf, np.float32)
    for i in range(len(points)):
        if visible_mask[i]:
            pixel, depth = _project_point(points, i, matrix, width, height)
            if pixel >= 0 and depth < depths[pixel]:
                indices[pixel], depths[pixel] = i, depth
    return indices, depths.reshape(height, width)


@dataclass(frozen=True, eq=False)
class ViewProjection:
    """A snapshot of a camera's projection. The pixel origin is at the top left."""

    matrix: np.ndarray  # (4, 4) from (x, y, z, 1) in the file's coordinates to (column * w, row * w, w, depth)
    width: int
    height: int

    def get_local_matrix(self, origin: np.ndarray, pixel_size: float = 1.0) -> np.ndarray:
        """Return the matrix for points relative to `origin`, and for pixels scaled by `pixel_size`."""
        translated = np.column_stack([self.matrix[:, :3], self.matrix @ [*origin, 1]])
        return translated / np.array([[pixel_size], [pixel_size], [1], [1]])

    def find_frontmost(
        self, points: np.ndarray, origin: np.ndarray, visible_mask: np.ndarray, pixel_size: float
    ) -> np.ndarray:
        """Return the index of the nearest point of `visible_mask` in each square of `pixel_size` pixels."""
        size = int(self.width / pixel_size) + 1, int(self.height / pixel_size) + 1
        indices = _render_depths(points, visible_mask, self.get_local_matrix(origin, pixel_size), *size)[0]
        return np.sort(indices[indices >= 0])


@dataclass(frozen=True, eq=False)
class ScreenRegion:
    """A region drawn over a view. A lasso or a rectangle selects at any depth; a brush, only the front surface."""

    view: ViewProjection
    shape: RegionShape
    path: np.ndarray  # (K, 2) pixel positions of the mouse
    radius: float = 0.0  # of a brush, in pixels

    @property
    def outline(self) -> np.ndarray:
        """(K, 2) corners of a lasso or a rectangle."""
        (left, top), (right, bottom) = self.path[0], self.path[-1]
        corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
        return corners if self.shape == "rectangle" else self.path

    def select_points(
        self, points: np.ndarray, origin: np.ndarray, visible_mask: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the ascending indices of the points `origin + points` that are in the region and in `visible_mask`."""
        matrix = self.view.get_local_matrix(origin)
        inside = _test_depths(points, matrix, np.where(self._rasterise_mask(), np.float32("inf"), np.float32("-inf")))
        indices = np.flatnonzero(inside if visible_mask is None else inside & visible_mask)
        if self.shape != "brush" or not len(indices):
            return indices
        candidates = points[indices]
        depths = _render_depths(candidates, np.ones(len(candidates), bool), matrix, self.view.width, self.view.height)[
            1
        ]
        front_depths = ndimage.minimum_filter(depths, 2 * int(self.radius) + 1)
        # In a perspective projection w is the depth, and a pixel's world size is proportional to it.
        right = matrix[0, :3] - matrix[3, :3] * (matrix[0, :3] @ matrix[3, :3])
        pixel_size = (front_depths if matrix[2, :3].any() else 1) / np.linalg.norm(right)
        return indices[
            _test_depths(candidates, matrix, (front_depths + 3 * self.radius * pixel_size).astype(np.float32))
        ]

    def _rasterise_mask(self) -> np.ndarray:
        image = Image.new("1", (self.view.width, self.view.height))
        draw = ImageDraw.Draw(image)
        if self.shape == "brush":
            draw.line(self.path.ravel().tolist(), 1, round(2 * self.radius))
            for centre in self.path:
                draw.ellipse([*(centre - self.radius), *(centre + self.radius)], 1)
        elif len(self.outline) > 2:
            draw.polygon(self.outline.ravel().tolist(), 1)
        return np.asarray(image)
