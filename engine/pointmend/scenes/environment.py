"""Classification of a scene as indoors or outdoors."""

import numpy as np
from scipy import ndimage

# Lengths are in metres.
_MIN_CELL_SIZE, _MAX_CELL_COUNT = 0.5, 1000  # per axis
_MIN_CLEARANCE = 2.0  # from open ground to the nearest obstacle
_MIN_OPEN_AREA, _MIN_OPEN_FRACTION = 40.0, 0.1  # in m², and of the ground


def is_outdoors(xy: np.ndarray, heights: np.ndarray) -> bool:
    """Return whether the scene has open ground: far from obstacles, not enclosed by walls, and without a ceiling.

    (N, 2) `xy` and (N,) `heights` above the ground are in metres.
    """
    low, high = np.quantile(xy, (0.002, 0.998), axis=0)
    inside = ((xy >= low) & (xy <= high)).all(axis=1)
    if not inside.any() or _has_ceiling(xy, heights):
        return False
    cell_size = max(_MIN_CELL_SIZE, float((high - low).max()) / _MAX_CELL_COUNT)
    cells, heights = ((xy[inside] - low) / cell_size).astype(int), heights[inside]

    def compute_footprint(min_height: float, max_height: float) -> np.ndarray:
        footprint = np.zeros(cells.max(axis=0) + 1, bool)
        footprint[tuple(cells[(heights > min_height) & (heights < max_height)].T)] = True
        return footprint

    ground, obstacles = compute_footprint(-0.2, 0.2), compute_footprint(0.3, 2.0)
    clearances = ndimage.distance_transform_edt(~obstacles) * cell_size
    enclosed = ndimage.binary_fill_holes(ndimage.binary_dilation(compute_footprint(1.8, 3.0)))
    open_count = (ground & (clearances > _MIN_CLEARANCE) & ~enclosed).sum()
    return bool(open_count * cell_size**2 >= _MIN_OPEN_AREA and open_count >= _MIN_OPEN_FRACTION * ground.sum())


def _has_ceiling(xy: np.ndarray, heights: np.ndarray) -> bool:
    """Return whether over 70% of the floor's cells have points above 2.1 m. `xy` and `heights` are in metres."""
    cells = np.floor(xy).astype(np.int64) @ np.array([1 << 32, 1])
    floor = np.unique(cells[heights < 0.2])
    return bool(len(floor) and np.isin(floor, cells[heights > 2.1]).mean() > 0.7)
