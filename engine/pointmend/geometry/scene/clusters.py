"""Connected components of point clouds."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

_NEIGHBOUR_COUNT = 10


def label_components(count: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return (count,) connected-component labels, from 0, of the graph with edges from `starts` to `ends`."""
    graph = sparse.coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def group_by_label(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct value of the (N,) `labels`, with its ascending indices."""
    order = np.argsort(labels, kind="stable")
    values, starts = np.unique(labels[order], return_index=True)
    return zip(values.tolist(), np.split(order, starts[1:]), strict=False)


def build_neighbour_links(points: np.ndarray, min_radius: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Return the endpoints of links between neighbours in (N, 3) `points`. The radius grows with the local spacing."""
    count = min(_NEIGHBOUR_COUNT + 1, len(points))
    distances, nearest = cKDTree(points, balanced_tree=False).query(points, range(1, count + 1))
    # Use the neighbourhood's median spacing, so that an isolated point cannot link two components.
    radii = np.maximum(2 * np.median(distances[:, min(3, count - 1)][nearest], axis=1), min_radius)
    linked = distances <= np.minimum(radii[:, None], radii[nearest])
    return np.nonzero(linked)[0], nearest[linked]
