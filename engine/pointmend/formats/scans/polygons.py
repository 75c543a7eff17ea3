"""Fan triangulation of polygons."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from pointmend.formats.raw_data import FormatError


def triangulate_polygons(polygons: np.ndarray) -> np.ndarray:
    """Return (F * (n - 2), 3) triangles from (F, n) `polygons`, each a fan around its first vertex."""
    if polygons.dtype.kind == "f" and (polygons != np.rint(polygons)).any():
        raise FormatError("is damaged: a face has a corner that is no whole number")
    fan_indices = np.array([(0, i, i + 1) for i in range(1, polygons.shape[1] - 1)], int).reshape(-1, 3)
    return polygons[:, fan_indices].reshape(-1, 3).astype(np.int64)


def triangulate_mixed_polygons(polygons: Iterable[Sequence]) -> np.ndarray:
    """Return (F, 3) triangles from `polygons` of varying vertex counts."""
    by_size = defaultdict(list)
    for polygon in polygons:
        by_size[len(polygon)].append(polygon)
    return np.concatenate(
        [np.zeros((0, 3), np.int64), *(triangulate_polygons(np.array(group, float)) for group in by_size.values())]
    )
