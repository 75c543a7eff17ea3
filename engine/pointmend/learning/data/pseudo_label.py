"""Pseudo-labels: estimates of a scan's complete shape."""

import numpy as np

from pointmend.completion.shape_completion import ShapeRequest, complete_shapes
from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.geometry.search import compute_nearest_distances
from pointmend.learning.data.targets import Target
from pointmend.networks.model import Model

_VOXEL_SIZE = 0.012  # relative to the bounding-box diagonal


def make_pseudo_label(target: Target, model: Model) -> np.ndarray:
    """Return (n, 3) uniformly spaced, shuffled points in the observation's coordinates.

    They are `target.approved` if set, else the completion by `model` without generated points near `target.empty`.
    """
    complete_points = target.approved
    if complete_points is None:
        [shape] = complete_shapes([ShapeRequest(target.observation)], model)
        generated = shape.merged.generated
        if target.empty is not None:
            generated = generated[compute_nearest_distances(generated, target.empty) > 0.028]
        complete_points = np.concatenate([shape.inliers, generated])
    downsampled = complete_points[
        voxel_downsample_indices(complete_points, _VOXEL_SIZE * compute_diagonal(complete_points))
    ]
    return np.random.default_rng(0).permutation(downsampled)
