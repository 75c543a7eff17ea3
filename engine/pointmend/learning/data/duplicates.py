"""Detection of scans that repeat another scan's measurements."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from pointmend.geometry.search import compute_nearest_distances
from pointmend.learning.data.targets import Target

# In normalised units, where a scan's diagonal is about 1.
_MAX_DESCRIPTOR_DISTANCE, _MAX_MEAN_DISTANCE = 0.02, 0.008
_CANDIDATE_COUNT, _QUERY_COUNT = 8, 256


def find_duplicates(targets: Sequence[Target]) -> dict[str, str]:
    """Map the name of each duplicate in `targets` to the name of its original.

    Duplicates have the same category, size and points, up to translation, point order and slight noise. A target with
    user feedback or constraints is never a duplicate.
    """
    targets = sorted(targets, key=lambda target: (not _is_annotated(target), target.name))
    descriptors = np.array([_compute_descriptor(target) for target in targets])
    tree, originals = KDTree(descriptors), dict[str, str]()
    for index, target in enumerate(targets):
        if _is_annotated(target):
            continue
        neighbours = tree.query_ball_point(descriptors[index], _MAX_DESCRIPTOR_DISTANCE, p=np.inf)
        candidates = [other for other in neighbours if other < index and targets[other].name not in originals]
        candidates.sort(key=lambda other: np.abs(descriptors[other] - descriptors[index]).max())
        for other in candidates[:_CANDIDATE_COUNT]:
            if _is_duplicate(target, targets[other]):
                originals[target.name] = targets[other].name
                break
    return originals


def _is_annotated(target: Target) -> bool:
    constraints = target.constraints
    return target.is_reviewed or target.rejected or constraints.joined is not None or bool(constraints.apart)


def _compute_descriptor(target: Target) -> list[float]:
    points = target.observation.points
    return [*points.mean(axis=0), *points.std(axis=0), np.log(target.observation.unit or 1)]


def _is_duplicate(first: Target, second: Target) -> bool:
    clouds = first.observation.points, second.observation.points
    return (
        first.name != second.name
        and first.category == second.category
        and all(
            compute_nearest_distances(queries[:_QUERY_COUNT], references).mean() < _MAX_MEAN_DISTANCE
            for queries, references in (clouds, clouds[::-1])
        )
    )
