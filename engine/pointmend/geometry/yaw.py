"""Estimation of the dominant horizontal axes of a man-made object."""

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel


@compile_kernel
def compute_planarity_scores(points: np.ndarray, directions: np.ndarray, bin_width: float) -> np.ndarray:
    """Return how concentrated the histogram of (N, 3) `points` is along each of the (D, 3) unit `directions`."""
    radius = np.sqrt((points * points).sum(axis=1).max()) / bin_width
    scores, histogram = np.empty(len(directions)), np.empty(int(2 * radius) + 4)
    for d in range(len(directions)):
        x, y, z = directions[d, 0] / bin_width, directions[d, 1] / bin_width, directions[d, 2] / bin_width
        histogram[:] = 0
        for i in range(len(points)):
            position = points[i, 0] * x + points[i, 1] * y + points[i, 2] * z + radius + 1
            bin_index = int(position)
            histogram[bin_index] += bin_index + 1 - position
            histogram[bin_index + 1] += position - bin_index
        # Include adjacent bins, so that the score does not depend on the bin boundaries.
        scores[d] = (histogram * histogram).sum() + (histogram[1:] * histogram[:-1]).sum()
    return scores / len(points) ** 2


_ANGLES = np.radians(np.arange(0, 180, 1.5))
_HORIZONTAL_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), np.zeros_like(_ANGLES)])


def estimate_dominant_yaw(points: np.ndarray) -> float:
    """Return the yaw in [0, pi/2) that best aligns the faces of centred, unit-sized, z-up `points` with the axes."""
    scores = compute_planarity_scores(points, _HORIZONTAL_DIRECTIONS, 0.012).reshape(2, -1)
    return float(_ANGLES[np.argmax(scores[0] * scores[1])])
