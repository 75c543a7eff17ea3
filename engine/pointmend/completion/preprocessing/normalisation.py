"""Normalisation of a scan to an `Observation`."""

from typing import NamedTuple

import numpy as np

from pointmend.completion.observation import MAX_POINT_COUNT, Observation, compute_normalisation
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError
from pointmend.geometry.frame import UPRIGHT, SimilarityTransform
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.geometry.search import compute_knn_distances

_MIN_POINT_COUNT = 4
_SAMPLE_SIZE = 100_000
_MIN_EXTENT = 1e-15  # below it, squared distances between neighbours underflow float32
_OUTLIER_FACTOR = 20  # multiple of the 80th percentile of the distances to the median point


class NormalisedScan(NamedTuple):
    observation: Observation
    world_to_normalised: SimilarityTransform  # from the file's coordinates to the observation's
    spacing: float  # between neighbouring points of the full scan, in normalised units


def preprocess_scan(scan: Scan, axes: np.ndarray | None = None) -> NormalisedScan:
    """Rotate `scan` upright, centre, scale and subsample it, and remove its isolated points.

    The rows of `axes`, with z up, override `scan.up`. If `axes` is None, "auto" is treated as z.
    """
    cloud = scan.cloud
    indices = np.random.default_rng(0).choice(len(cloud), min(len(cloud), _SAMPLE_SIZE), replace=False)
    sample = _remove_distant_points(cloud.points[indices] + cloud.origin)
    _check_rank(scan.name, sample)
    bbox_frame = compute_normalisation(sample, scan.axes if axes is None else axes)
    if scan.box is not None:
        world_to_normalised = scan.box.frame
    elif scan.aligned:
        world_to_normalised = SimilarityTransform(UPRIGHT["y"])
        if bbox_frame.scale > 3 or np.linalg.norm(bbox_frame.centre) > 2:
            raise PointmendError(f"{scan.name}: is not aligned: the canonical frame is centred and 1 across")
    else:
        world_to_normalised = bbox_frame
    points, diagonal = world_to_normalised.to_local(sample), bbox_frame.scale / world_to_normalised.scale
    # The offset moves voxel boundaries off round coordinates, where surfaces often lie.
    points = points[voxel_downsample_indices(points + np.float32(0.00123), diagonal / 150)]
    voxel_count = len(points)
    points = points[: 2 * MAX_POINT_COUNT]
    knn_distance = compute_knn_distances(points, points, min(5, len(points)))[:, -1]
    median_distance = float(np.median(knn_distance))
    points = points[knn_distance <= max(5 * median_distance, 0.06 * diagonal)][:MAX_POINT_COUNT]
    observation = Observation(
        points,
        None if cloud.sensor is None else world_to_normalised.to_local(cloud.sensor),
        scan.category,
        boxed=scan.box is not None or scan.aligned,
        box_size=None if scan.box is None else scan.box.size / scan.box.diagonal,
        unit=world_to_normalised.scale,
        ground=_normalise_ground(scan, world_to_normalised),
        metres_per_unit=cloud.metres_per_unit,
        constraints=scan.constraints,
    )
    spacing = 0.9 * median_distance * np.sqrt(min(voxel_count, 2 * MAX_POINT_COUNT) / len(cloud))
    return NormalisedScan(observation, world_to_normalised, float(spacing))


def _remove_distant_points(world: np.ndarray) -> np.ndarray:
    if len(world) <= _MIN_POINT_COUNT:
        return world
    distances = np.linalg.norm(world - np.median(world[:1000], axis=0), axis=1)
    radius = _OUTLIER_FACTOR * np.quantile(distances[:1000], 0.8, method="lower")
    return world[distances <= radius] if radius else world


def _normalise_ground(scan: Scan, world_to_normalised: SimilarityTransform) -> float | None:
    if scan.ground is None or scan.needs_levelling or scan.aligned or scan.box is not None:
        return None
    return float((scan.ground - world_to_normalised.centre @ scan.axes[2]) / world_to_normalised.scale)


def _check_rank(name: str, world: np.ndarray) -> None:
    if not len(world):
        raise PointmendError(f"{name}: has no points")
    singular_values = np.linalg.svd(world - world[0], compute_uv=False)
    if not singular_values[0] > 0:
        raise PointmendError(f"{name}: is a single point, which is too little to complete")
    if (extent := np.ptp(world, axis=0).max()) < _MIN_EXTENT:
        raise PointmendError(f"{name}: is {extent:.0e} units across, and the minimum is {_MIN_EXTENT:g}; scale it up")
    if len(world) < _MIN_POINT_COUNT or singular_values[1] < 1e-4 * singular_values[0]:
        reason = f"has only {len(world)} points" if len(world) < _MIN_POINT_COUNT else "its points lie on one line"
        raise PointmendError(f"{name}: {reason}, which is too little to complete")
