"""Scale-invariant classification of a cloud as a scene or a single object."""

import numpy as np

_GRID_SIZE = 64
_MIN_POINT_COUNT = 10_000
_MAX_POINT_COUNT = 200_000


def is_scene(points: np.ndarray, axes: np.ndarray) -> bool:
    """Return whether (N, 3) `points`, upright in `axes`, are wide and low, with open ground and several objects."""
    if len(points) < _MIN_POINT_COUNT:
        return False
    points = points[:: 1 + len(points) // _MAX_POINT_COUNT] @ axes.T
    low, high = np.quantile(points, (0.01, 0.99), axis=0)
    extents = high - low
    if not 0 < extents[2] < 0.65 * extents[:2].min():
        return False
    from scipy import ndimage

    points = points[((points >= low) & (points <= high)).all(axis=1)]
    cells = ((points[:, :2] - low[:2]) / extents[:2].max() * (_GRID_SIZE - 1)).astype(int) @ (_GRID_SIZE, 1)
    heights, min_heights = (points[:, 2] - low[2]) / extents[2], np.full(_GRID_SIZE**2, np.inf)
    np.minimum.at(min_heights, cells, heights)
    above_ground = heights - ndimage.minimum_filter(min_heights.reshape(_GRID_SIZE, _GRID_SIZE), 7).ravel()[cells]

    def compute_footprint(mask: np.ndarray) -> np.ndarray:
        return np.bincount(cells[mask], minlength=_GRID_SIZE**2).reshape(_GRID_SIZE, _GRID_SIZE) > 0

    occupied = compute_footprint((above_ground > 0.12) & (above_ground < 0.6))
    open_ground = compute_footprint((above_ground < 0.08) & (heights < 0.4)) & ~occupied
    component_sizes = np.bincount(ndimage.label(occupied, np.ones((3, 3)))[0].ravel())[1:]
    return bool(open_ground.sum() > 0.35 * np.isfinite(min_heights).sum() and (component_sizes >= 3).sum() >= 5)
