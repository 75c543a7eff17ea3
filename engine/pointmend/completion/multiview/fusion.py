"""Fusion of registered scans into one cloud with all their points, and its completion."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pointmend.completion.instance_fusion.config import FUSION
from pointmend.completion.instance_fusion.grouping import GroupMember, InstanceGroup, make_oriented_cloud
from pointmend.completion.multiview.registration import find_largest_group
from pointmend.completion.observation import compute_normalisation
from pointmend.completion.preprocessing.normalisation import preprocess_scan
from pointmend.completion.result import Completion, Flag
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError
from pointmend.formats.text.columns import make_field_name
from pointmend.geometry.cloud import Cloud, Source
from pointmend.geometry.colors import fill_colors
from pointmend.geometry.pca import estimate_normals
from pointmend.geometry.registration.oriented_cloud import OrientedPointCloud, transform_points
from pointmend.geometry.registration.rigid import measure_overlap, refine_poses_jointly
from pointmend.geometry.registration.viewpoint import estimate_sensor_positions
from pointmend.geometry.search import find_knn

_DENSE_POINT_COUNT = 20_000  # per scan, for the joint refinement
_NORMAL_NEIGHBOUR_COUNT = 16


class ScanPose(NamedTuple):
    name: str
    matrix: np.ndarray  # (4, 4) from the scan's coordinates to the reference scan's
    residual: float  # RMS point-to-plane distance to the other scans where they overlap, in the reference scan's unit
    overlap: float  # fraction of the scan's surface that other scans cover

    @property
    def summary(self) -> str:
        rows = "; ".join(" ".join(f"{value + 0:.12g}" for value in row) for row in self.matrix[:3].round(12))
        return f"residual {self.residual:.2g}, overlap {self.overlap:.0%}, pose [{rows}]"


@dataclass(frozen=True, eq=False)
class FusedScans:
    """Registered scans, in the coordinates of the reference scan, which is the first that was placed."""

    scan: Scan  # all their points. The field `scan` of its cloud is each point's index in `poses`
    poses: tuple[ScanPose, ...]
    unplaced: tuple[str, ...]  # names of the scans that match no other, and are left out
    # Of the scans with a known sensor position, relative to the origin of `scan.cloud`; None if there are none.
    surface: OrientedPointCloud | None

    @property
    def warnings(self) -> list[str]:
        return [f"{name}: is not placed, as it does not match enough of the other scans" for name in self.unplaced]


class MergedScans(NamedTuple):
    completion: Completion
    fused: Cloud  # the measured points alone
    poses: tuple[ScanPose, ...]
    unplaced: tuple[str, ...]


class _PreparedScan(NamedTuple):
    scan: Scan
    members: dict[GroupMember, np.ndarray | None]  # with their sensor positions: two if those are estimated
    to_file: np.ndarray  # (4, 4) from the frame of the members' surfaces to the scan's coordinates


def fuse_scans(scans: Sequence[Scan]) -> Generator[float, None, FusedScans]:
    """Register and fuse `scans` of one object, yielding progress. Raise `PointmendError` if no two of them match."""
    if len(scans) < 2:
        raise PointmendError(f"merging needs at least 2 scans, not {len(scans)}")
    unit = scans[0].cloud.metres_per_unit
    prepared = {str(index): _prepare_scan(scan, str(index), unit) for index, scan in enumerate(scans)}
    min_count = FUSION.grouping.min_point_count
    members = [member for item in prepared.values() if len(item.scan.cloud) >= min_count for member in item.members]
    group = yield from find_largest_group(members, {key: item.to_file for key, item in prepared.items()})
    if len(group.members) < 2:
        raise PointmendError(
            f"no two of the {len(scans)} scans match; they need an overlap, one unit, and {min_count} points each"
        )
    group = group.select_members(sorted(range(len(group.members)), key=lambda index: int(group.names[index])))
    placed = [prepared[key] for key in group.names]
    surfaces = [
        _make_dense_surface(item, item.members[member]) for item, member in zip(placed, group.members, strict=True)
    ]
    poses = refine_poses_jointly(surfaces, group.poses)
    to_reference = placed[0].to_file @ np.linalg.inv(poses[0])
    scan_poses = []
    for index, item in enumerate(placed):
        overlap, residual = measure_overlap(surfaces, poses, index)
        matrix = to_reference @ poses[index] @ np.linalg.inv(item.to_file) if index else np.eye(4)
        scan_poses.append(ScanPose(item.scan.name, matrix, residual * _get_scale(to_reference), overlap))
    cloud = _concatenate_clouds([item.scan.cloud for item in placed], [pose.matrix for pose in scan_poses])
    to_reference[:3, 3] -= cloud.origin
    registered = InstanceGroup(group.members, tuple(to_reference @ pose for pose in poses))
    sensor_indices = [index for index, item in enumerate(placed) if item.scan.cloud.sensor is not None]
    categories = [item.scan.category for item in placed if item.scan.category]
    return FusedScans(
        replace(placed[0].scan, cloud=cloud, truth=None, category=next(iter(categories), None)),
        tuple(scan_poses),
        tuple(item.scan.name for key, item in prepared.items() if key not in group.names),
        registered.select_members(sensor_indices).surface if sensor_indices else None,
    )


def complete_fused_scans(fused: FusedScans, complete_scan: Callable[[Scan], Completion]) -> MergedScans:
    """Complete `fused`, without generated points in space that the sensors saw through."""
    completion, surface = complete_scan(fused.scan), fused.surface
    keep_mask, is_generated = np.ones(len(completion.flags), bool), completion.flags == Flag.GENERATED
    if surface is not None:
        margin = FUSION.template.free_space_margin * surface.diagonal + 2 * surface.noise
        generated = completion.everything.points[is_generated]
        keep_mask[is_generated] = ~surface.images.compute_free_space_mask(generated, margin)
    completion = replace(
        completion,
        everything=completion.everything.select_points(keep_mask),
        flags=completion.flags[keep_mask],
        point_uncertainty=completion.point_uncertainty[keep_mask],
        borrowed=None if completion.borrowed is None else completion.borrowed[keep_mask],
    )
    return MergedScans(completion, fused.scan.cloud, fused.poses, fused.unplaced)


def _prepare_scan(scan: Scan, key: str, metres_per_unit: float | None) -> _PreparedScan:
    """Return `scan` with its upright, centred surface, scaled to `metres_per_unit` if both units are known."""
    observation, frame, _ = preprocess_scan(scan.with_stored_ground())
    scale = metres_per_unit / scan.cloud.metres_per_unit if metres_per_unit and scan.cloud.metres_per_unit else 1.0
    to_file = np.eye(4)
    to_file[:3] = np.column_stack([frame.axes.T * scale, frame.centre])
    sensors: list[np.ndarray | None] = [observation.sensor]
    if observation.sensor is None:
        normalisation = compute_normalisation(observation.points, np.eye(3))
        estimates = estimate_sensor_positions(normalisation.to_local(observation.points))
        sensors = [normalisation.to_world(sensor) for sensor in estimates] or sensors
    unit = frame.scale / scale
    members = {
        GroupMember(key, make_oriented_cloud(replace(observation, sensor=sensor, unit=unit))): (
            None if sensor is None else sensor * unit
        )
        for sensor in sensors
    }
    return _PreparedScan(scan, members, to_file)


def _make_dense_surface(item: _PreparedScan, sensor: np.ndarray | None) -> OrientedPointCloud:
    cloud, to_surface = item.scan.cloud, np.linalg.inv(item.to_file)
    indices = np.random.default_rng(0).choice(len(cloud), min(len(cloud), _DENSE_POINT_COUNT), replace=False)
    points = transform_points(cloud.points[indices] + cloud.origin, to_surface)
    points = np.random.default_rng(0).permutation(np.unique(points, axis=0))
    surface = OrientedPointCloud.from_points(points, sensor)
    # Smoothing shrinks a curved surface by an amount that depends on the local density, which would bias the poses.
    return replace(surface, points=points[find_knn(surface.points, points, 1)[:, 0]])


def _get_scale(matrix: np.ndarray) -> float:
    return float(np.linalg.norm(matrix[:3, 0]))


def _orient_normals(cloud: Cloud) -> np.ndarray:
    """Return (N, 3) normals that face the sensor. Without a sensor they are the file's, or else zero."""
    if cloud.sensor is None:
        return np.zeros_like(cloud.points) if cloud.normals is None else cloud.normals
    normals = cloud.normals
    if normals is None:
        neighbours = find_knn(cloud.points, cloud.points, min(_NORMAL_NEIGHBOUR_COUNT, len(cloud)))
        normals = estimate_normals(cloud.points / np.abs(cloud.points).max(), neighbours)
    rays = cloud.sensor - cloud.origin - cloud.points
    return normals * np.where(np.einsum("nc,nc->n", normals, rays) < 0, -1, 1)[:, None]


def _concatenate_clouds(clouds: Sequence[Cloud], matrices: Sequence[np.ndarray]) -> Cloud:
    """Return all points of `clouds` after the (4, 4) `matrices`, with the origin and metadata of the first."""
    reference, sizes = clouds[0], [len(cloud) for cloud in clouds]
    point_arrays, normal_arrays = [], []
    for cloud, matrix in zip(clouds, matrices, strict=True):
        offset = matrix[:3, :3] @ cloud.origin + matrix[:3, 3] - reference.origin
        point_arrays.append(cloud.points @ matrix[:3, :3].T + offset)
        normal_arrays.append(_orient_normals(cloud) @ matrix[:3, :3].T / _get_scale(matrix))
    points, normals = (np.concatenate(arrays, dtype=np.float32) for arrays in (point_arrays, normal_arrays))

    def concatenate_values(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
        """Concatenate one array per cloud, with zeros for those that are None."""
        first = next((values for values in arrays if values is not None), None)
        if first is None:
            return None
        zeros = (np.zeros((size, *first.shape[1:]), first.dtype) for size in sizes)
        return np.concatenate([zero if values is None else values for values, zero in zip(arrays, zeros, strict=True)])

    colors = concatenate_values([cloud.colors for cloud in clouds])
    has_color = np.repeat([cloud.colors is not None for cloud in clouds], sizes)
    if colors is not None:
        colors[~has_color] = fill_colors(points[has_color], colors[has_color], points[~has_color])
    names = dict.fromkeys(name for cloud in clouds for name in cloud.fields)
    fields = {name: concatenate_values([cloud.fields.get(name) for cloud in clouds]) for name in names}
    fields[make_field_name("scan", set(names))] = np.repeat(np.arange(len(clouds), dtype=np.int32), sizes)
    source = reference.source or Source(None, 0, np.zeros(0, np.intp))
    return replace(
        reference,
        points=points,
        colors=colors,
        normals=normals if normals.any() else None,
        intensity=concatenate_values([cloud.intensity for cloud in clouds]),
        fields={name: values for name, values in fields.items() if values is not None},
        sensor=None,
        dropped=0,
        notes=(),
        source=replace(source, row_count=len(points), non_finite_rows=np.zeros(0, np.intp), viewpoint=None),
        rows=None,
    )
