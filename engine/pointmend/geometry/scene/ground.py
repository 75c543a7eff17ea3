"""The floor or terrain under a scene."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse

from pointmend.geometry.cloud import subsample_indices
from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.scene.voxels import compute_robust_bounds

_SAMPLE_COUNT = 600_000
_MAX_CELL_COUNT = 1200  # per axis
_MAX_SLOPE = 0.3  # between adjacent cells of one ground region
_MAX_OCCLUDED_SLOPE = 0.1  # assumed where the ground is occluded


@compile_kernel
def _compute_heights(
    points: np.ndarray, axes: np.ndarray, corner: np.ndarray, cell_size: float, elevations: np.ndarray
) -> np.ndarray:
    heights = np.empty(len(points), np.float32)
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        u = (axes[0, 0] * x + axes[0, 1] * y + axes[0, 2] * z - corner[0]) / cell_size - 0.5
        v = (axes[1, 0] * x + axes[1, 1] * y + axes[1, 2] * z - corner[1]) / cell_size - 0.5
        u, v = min(max(u, 0), elevations.shape[0] - 1.001), min(max(v, 0), elevations.shape[1] - 1.001)
        row, column = int(u), int(v)
        u, v = u - row, v - column
        near = elevations[row, column] * (1 - v) + elevations[row, column + 1] * v
        far = elevations[row + 1, column] * (1 - v) + elevations[row + 1, column + 1] * v
        heights[i] = axes[2, 0] * x + axes[2, 1] * y + axes[2, 2] * z - near * (1 - u) - far * u
    return heights


@compile_kernel
def _limit_slope(elevations: np.ndarray, max_step: float) -> np.ndarray:
    """Return `elevations` lowered so that they rise by at most `max_step` per cell of distance from any other cell."""
    elevations = elevations.copy()
    for _ in range(2):
        for row in range(elevations.shape[0]):
            for column in range(elevations.shape[1]):
                for row_step, column_step in ((-1, -1), (-1, 0), (-1, 1), (0, -1)):
                    if row + row_step >= 0 and 0 <= column + column_step < elevations.shape[1]:
                        limit = elevations[row + row_step, column + column_step] + max_step * np.hypot(
                            row_step, column_step
                        )
                        elevations[row, column] = min(elevations[row, column], limit)
        elevations = elevations[::-1, ::-1].copy()
    return elevations


@dataclass(frozen=True, eq=False)
class Ground:
    """A height map of the ground, in the upright frame `axes`."""

    axes: np.ndarray  # (3, 3); the last row is up
    corner: np.ndarray  # (2,)
    cell_size: float
    elevations: np.ndarray  # (R, C)
    thickness: float  # points up to this height are ground
    object_height: float  # the typical height of the objects on it

    def compute_heights(self, points: np.ndarray) -> np.ndarray:
        """Return the (N,) float32 heights of (N, 3) `points` above the ground."""
        return _compute_heights(points, self.axes, self.corner, self.cell_size, self.elevations)


def find_ground(points: np.ndarray, axes: np.ndarray) -> Ground:
    """Fit a height map to the lowest horizontal regions of (N, 3) `points`, interpolating under occluders."""
    upright = points[subsample_indices(len(points), _SAMPLE_COUNT)] @ axes.T
    low, high = compute_robust_bounds(upright)
    extent = float((high - low).max()) or 1.0
    upright = upright[((upright >= low - extent / 4) & (upright <= high + extent / 4)).all(axis=1)]
    corner, z = upright[:, :2].min(axis=0), upright[:, 2]
    object_height = _estimate_object_height(upright - [*corner, 0], extent)
    # Each cell must contain several ground points, even in a sparse scene.
    cell_size = max(object_height / 6, 1.5 * extent / _MAX_CELL_COUNT, 1.5 * extent / np.sqrt(len(upright)))
    cells, shape = _compute_cell_indices(upright[:, :2] - corner, cell_size)
    lowest = _compute_cell_minima(cells, z, shape)
    offsets = z - lowest.ravel()[cells]
    in_layer = offsets <= 0.35 * cell_size
    counts = np.bincount(cells[in_layer], minlength=lowest.size).reshape(shape)
    wall_counts = np.bincount(cells[~in_layer & (offsets <= 0.9 * cell_size)], minlength=lowest.size).reshape(shape)
    layer = np.bincount(cells[in_layer], z[in_layer], lowest.size).reshape(shape) / np.maximum(counts, 1)
    ground_mask = _find_ground_cells(layer, (counts > 0) & (wall_counts <= 0.15 * counts), cell_size)
    if not ground_mask.any():
        return Ground(axes, corner, cell_size, np.full((2, 2), z.min()), 0.0, object_height)
    elevations = _inpaint_elevations(layer, ground_mask)
    residuals = _compute_heights(upright, np.eye(3), corner, cell_size, elevations)[
        in_layer & ground_mask.ravel()[cells]
    ]
    # The upper quantile covers kerbs, rugs and drift as well as noise.
    thickness = np.clip(2 * np.quantile(np.abs(residuals), 0.9), 0.01 * object_height, 0.12 * object_height)
    return Ground(axes, corner, cell_size, elevations, float(thickness), object_height)


def _compute_cell_indices(xy: np.ndarray, cell_size: float) -> tuple[np.ndarray, tuple[int, int]]:
    rows, columns = (xy / cell_size).astype(np.int64).T
    shape = int(rows.max()) + 2, int(columns.max()) + 2
    return rows * shape[1] + columns, shape


def _compute_cell_minima(cells: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    minima = np.full(shape[0] * shape[1], np.inf)
    np.minimum.at(minima, cells, values)
    return minima.reshape(shape)


def _estimate_object_height(upright: np.ndarray, extent: float) -> float:
    cells, shape = _compute_cell_indices(upright[:, :2], extent / 24)
    spans = -_compute_cell_minima(cells, -upright[:, 2], shape) - _compute_cell_minima(cells, upright[:, 2], shape)
    spans = np.sort(spans[np.isfinite(spans)])
    # A median weighted by the spans themselves, so that bare ground has little influence.
    return max(float(spans[np.searchsorted(np.cumsum(spans), spans.sum() / 2)]), 1e-3 * extent)


def _find_ground_cells(layer: np.ndarray, flat_mask: np.ndarray, cell_size: float) -> np.ndarray:
    """Return the cells of `flat_mask` in connected regions with none lower nearby, excluding seats and roofs."""
    indices = np.cumsum(flat_mask).reshape(flat_mask.shape) - 1
    heights, links = layer[flat_mask], []
    if not len(heights):
        return flat_mask
    for first, second in ((np.s_[1:, :], np.s_[:-1, :]), (np.s_[:, 1:], np.s_[:, :-1])):
        linked = flat_mask[first] & flat_mask[second] & (np.abs(layer[first] - layer[second]) <= _MAX_SLOPE * cell_size)
        links.append(np.stack([indices[first][linked], indices[second][linked]]))
    ends = np.hstack(links)
    graph = sparse.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(heights),) * 2)
    regions = sparse.csgraph.connected_components(graph, directed=False)[1]
    sizes = np.bincount(regions)
    # Ignore small regions, which reflections produce below the ground.
    large = sizes[regions] >= min(12, sizes.max())
    large_heights = np.full(flat_mask.shape, np.inf)
    large_heights[flat_mask] = np.where(large, heights, np.inf)
    is_lowest = heights <= _limit_slope(large_heights, _MAX_OCCLUDED_SLOPE * cell_size)[flat_mask] + 0.7 * cell_size
    main_mask = flat_mask.copy()
    main_mask[flat_mask] = large & (np.bincount(regions, is_lowest) >= np.minimum(0.3 * sizes, 4))[regions]
    # Far from a LiDAR, ground cells are isolated. Accept those within the slope limits of the main regions.
    lower_bound = -_limit_slope(np.where(main_mask, -layer, np.inf), _MAX_OCCLUDED_SLOPE * cell_size) - 0.5 * cell_size
    candidates = flat_mask & (layer >= lower_bound)
    upper_bound = (
        _limit_slope(np.where(candidates | main_mask, layer, np.inf), _MAX_OCCLUDED_SLOPE * cell_size)
        + 0.25 * cell_size
    )
    return main_mask | (candidates & (layer <= upper_bound))


def _inpaint_elevations(layer: np.ndarray, ground_mask: np.ndarray) -> np.ndarray:
    nearest = ndimage.distance_transform_edt(~ground_mask, return_distances=False, return_indices=True)
    elevations = layer[tuple(nearest)]
    for _ in range(6):
        elevations = np.where(ground_mask, layer, ndimage.uniform_filter(elevations, 3, mode="nearest"))
    return ndimage.median_filter(elevations, 3, mode="nearest")
