"""Reflected and rotated copies of the measured points, validated against the prediction."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pointmend.completion.merging.config import SymmetryConfig
from pointmend.geometry.frame import make_yaw_rotation
from pointmend.geometry.free_space import compute_free_space_mask
from pointmend.geometry.search import find_knn
from pointmend.geometry.symmetry import compute_midpoint, refine_mirror_plane, reflect_points


class SymmetricCopy(NamedTuple):
    points: np.ndarray  # (n, 3)
    errors: np.ndarray  # (n,) error of the nearest predicted point


def find_symmetric_copies(
    measured: np.ndarray,
    predicted: np.ndarray,
    errors: np.ndarray,
    axes: np.ndarray,
    sensor: np.ndarray | None,
    diagonal: float,
    config: SymmetryConfig,
) -> Iterator[SymmetricCopy]:
    """Yield a copy of `measured`, which must be in random order, for each detected symmetry.

    The (2, 3) horizontal `axes` are the initial normals of vertical mirror planes. If both planes are valid, rotations
    by multiples of 90 degrees are tested too.
    """
    complete_points = np.concatenate([measured, predicted])
    tolerances = np.concatenate([np.zeros(len(measured), np.float32), errors]) + config.noise * diagonal
    validate_copy = partial(_validate_symmetry, measured, complete_points, tolerances, sensor, diagonal, config)
    planes = []
    for normal in axes:
        midpoint = compute_midpoint(complete_points, normal, config.trim_fraction)
        sample = measured[: config.sample_count]
        normal, plane_point = refine_mirror_plane(sample, complete_points, tolerances, normal, midpoint)
        if image := validate_copy(reflect_points(measured, normal, plane_point).astype(np.float32)):
            planes.append((normal, normal @ plane_point))
            yield image
    if len(planes) == 2:
        normals, offsets = zip(*planes, strict=True)
        pivot = np.linalg.lstsq(np.array(normals), np.array(offsets), rcond=None)[0]
        rotated = (
            ((measured - pivot) @ make_yaw_rotation(quarters * np.pi / 2) + pivot) for quarters in config.quarter_turns
        )
        yield from filter(None, (validate_copy(copy.astype(np.float32)) for copy in rotated))


def _validate_symmetry(
    measured: np.ndarray,
    complete_points: np.ndarray,
    tolerances: np.ndarray,
    sensor: np.ndarray | None,
    diagonal: float,
    config: SymmetryConfig,
    image: np.ndarray,
) -> SymmetricCopy | None:
    nearest = find_knn(image, complete_points, 1)[:, 0]
    supported = np.linalg.norm(image - complete_points[nearest], axis=1) < np.minimum(
        config.tolerance_factor * tolerances[nearest], config.max_distance * diagonal
    )
    if supported.mean() < config.min_support:
        return None
    if (
        compute_free_space_mask(image[: config.sample_count], measured, sensor, diagonal).mean()
        > config.max_free_space_fraction
    ):
        return None
    return SymmetricCopy(
        image[supported], np.maximum(tolerances[nearest][supported] - config.noise * diagonal, config.noise * diagonal)
    )
