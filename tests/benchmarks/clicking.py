"""A click simulator for interactive segmentation: a random first click, then clicks in the largest error region."""

import numpy as np
from scipy.spatial import cKDTree

from pointmend.scenes.segments import Click


def compute_iou(indices, truth):
    """Return the IoU of the selected `indices` and the (N,) mask `truth`."""
    intersection = truth[indices].sum()
    return intersection / (len(indices) + truth.sum() - intersection)


def choose_corrective_click(points, indices, truth):
    """Return a click on the false-negative or false-positive point that is farthest from its region's boundary."""
    selected, best = np.zeros(len(truth), bool), (-1, None)
    selected[indices] = True
    for error_mask, positive in ((truth & ~selected, True), (selected & ~truth, False)):
        if len(error_indices := np.flatnonzero(error_mask)):
            error_points = points[error_indices]
            neighbours = np.flatnonzero(
                np.abs(points[:, 0] - error_points[:, 0].mean()) < np.ptp(error_points[:, 0]) + 0.3
            )
            neighbours = neighbours[
                (
                    (points[neighbours] > error_points.min(axis=0) - 0.3)
                    & (points[neighbours] < error_points.max(axis=0) + 0.3)
                ).all(1)
            ]
            depths = cKDTree(
                points[neighbours[~error_mask[neighbours]]], balanced_tree=False, compact_nodes=False
            ).query(error_points)[0]
            best = max(best, (depths.max(), Click(int(error_indices[depths.argmax()]), positive)))
    return best[1]


def simulate_clicks(select, points, truth, rng, count):
    """Return the IoU after each of `count` clicks. The first click is on a random point of `truth`."""
    clicks, ious = [Click(int(rng.choice(np.flatnonzero(truth))))], []
    while True:
        ious.append(compute_iou(indices := select(clicks), truth))
        if len(ious) == count:
            return ious
        clicks += filter(None, [choose_corrective_click(points, indices, truth)])
