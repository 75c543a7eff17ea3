"""The implicit surface of a cloud, as a closed mesh. Lengths are fractions of the bounding-box diagonal."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pointmend.completion.meshing.descriptors import POINT_SPACING, estimate_spacing
from pointmend.completion.meshing.field import CloudField
from pointmend.completion.meshing.rods import trace_missing_rods
from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Cloud, Mesh, subsample_indices
from pointmend.geometry.frame import SimilarityTransform, make_upright_axes, make_yaw_rotation
from pointmend.geometry.meshing.decimation import simplify_mesh
from pointmend.geometry.meshing.denoising import denoise_vertices, shrink_to_points
from pointmend.geometry.meshing.intersection import revert_intersections
from pointmend.geometry.meshing.isosurface import (
    add_capsules,
    extract_connected_surface,
    fill_leaky_cavities,
    smooth_volume,
)
from pointmend.geometry.meshing.output import build_world_mesh
from pointmend.geometry.meshing.topology import MeshArrays, label_components
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.geometry.search import compute_nearest_distances, find_knn
from pointmend.geometry.yaw import estimate_dominant_yaw
from pointmend.networks.surface_field import load_built_in_field

_MIN_POINT_COUNT, _MAX_POINT_COUNT = 16, 200_000
_MIN_PART_FRACTION = 0.015  # of the points; a detached part with fewer is an outlier
_CLUSTER_DISTANCE = 0.12
_EDGE_LENGTH = 4.0  # the maximum, in cells
_DILATION = 0.05  # in cells; it closes pinholes in thin walls
_RIDGE_GAIN = 0.4
_CLEARANCE = 0.002
_MAX_LEAK_WIDTH = 4  # in cells
_ROD_RADIUS = 0.006


class _Resolution(NamedTuple):
    cell_size: float
    field_radius: float  # see `CloudField.sample_volume`
    exclusion_radius: float  # generated points this near to measured ones are ignored
    smoothing_count: float  # passes over the volume
    denoising_count: float  # iterations over the mesh
    max_error: float  # of the decimation


# Interpolated by the spacing of the measured points, which `cell_size` follows.
_DENSE, _SPARSE = _Resolution(0.005, 0.01, 0.03, 1, 0, 0.0002), _Resolution(0.009, 0.018, 0.016, 3, 14, 0.0008)


def mesh_surface(cloud: Cloud, is_measured: np.ndarray, up: np.ndarray, detail: float, max_faces: int | None) -> Mesh:
    """Return one closed body without self-intersections, in the coordinates of `cloud`. `up` is a unit vector."""
    rows, frame = prepare_cloud(cloud, is_measured, up)
    return replace(build_world_mesh(_reconstruct_surface(rows, detail), cloud, frame, max_faces), method="surface")


def prepare_cloud(cloud: Cloud, is_measured: np.ndarray, up: np.ndarray) -> tuple[np.ndarray, SimilarityTransform]:
    """Return the (N, 7) input of `CloudField`, without distant outliers, and the transform to its frame."""
    rng = np.random.default_rng(0)
    groups = np.flatnonzero(is_measured), np.flatnonzero(~is_measured)
    indices = np.concatenate([rng.permutation(group)[:_MAX_POINT_COUNT] for group in groups])
    sample = np.unique(cloud.points[indices[subsample_indices(len(indices), 4000)]], axis=0)
    if len(sample) < _MIN_POINT_COUNT:
        raise PointmendError(f"a mesh needs at least {_MIN_POINT_COUNT} distinct points, not {len(sample)}")
    frame, half_extents = _estimate_frame(rng.permutation(sample), up)
    points = frame.to_local(cloud.points[indices])
    inliers = np.flatnonzero((np.abs(points) < half_extents + _CLUSTER_DISTANCE).all(axis=1))
    inliers = inliers[voxel_downsample_indices(points[inliers], POINT_SPACING)]
    points, indices = points[inliers], indices[inliers]
    # The outward direction: the file's normal, or else the direction to the sensor, which borrowed points lack.
    directions = (
        np.zeros_like(points)
        if cloud.normals is None
        else np.nan_to_num(cloud.normals[indices], posinf=0, neginf=0) @ frame.axes.T
    )
    if cloud.sensor is not None:
        uses_ray = ~directions.any(axis=1) & ~cloud.generated[indices]
        directions[uses_ray] = frame.to_local(cloud.sensor - cloud.origin) - points[uses_ray]
    directions = directions * is_measured[indices, None] / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12)
    return np.column_stack([points, directions, np.where(is_measured[indices], 1, -1)]).astype(np.float32), frame


def _estimate_frame(points: np.ndarray, up: np.ndarray) -> tuple[SimilarityTransform, np.ndarray]:
    """Return the upright frame of the large clusters of shuffled `points`, and their (3,) half extents in it."""
    centre = np.median(points, axis=0).astype(float)
    scale = 2.5 * float(np.quantile(np.linalg.norm(points - centre, axis=1), 0.9))
    frame = SimilarityTransform(make_upright_axes(up), centre, scale)
    local = frame.to_local(points)
    local = local[voxel_downsample_indices(local, _CLUSTER_DISTANCE / 4)]
    edges, lengths = _link_neighbours(local, 8)
    labels = label_components(edges[:, lengths < max(_CLUSTER_DISTANCE, 2 * np.median(lengths))], len(local))
    sizes = np.bincount(labels)
    local = local[sizes[labels] >= min(2 * _MIN_PART_FRACTION * len(local), sizes.max())]
    axes = make_yaw_rotation(estimate_dominant_yaw(local[:768]))
    low, high = (local @ axes.T).min(axis=0), (local @ axes.T).max(axis=0)
    diagonal = max(float(np.linalg.norm(high - low)), _CLUSTER_DISTANCE)
    return frame.compose(SimilarityTransform(axes, (low + high) / 2 @ axes, diagonal)), (high - low) / 2 / diagonal


def _link_neighbours(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, E) edges from each point to its `count` nearest, itself included, and their (E,) lengths."""
    neighbours = find_knn(points, points, min(count, len(points)))
    edges = np.array([np.arange(len(points)).repeat(neighbours.shape[1]), neighbours.ravel()])
    return edges, np.linalg.norm(points[edges[0]] - points[edges[1]], axis=1)


def _reconstruct_surface(rows: np.ndarray, detail: float) -> MeshArrays:
    is_measured = rows[:, 6] > 0
    spacing, spacing_range = estimate_spacing(rows[is_measured, :3]), (_DENSE.cell_size, _SPARSE.cell_size)
    resolution = _Resolution(
        *(float(np.interp(spacing, spacing_range, pair)) for pair in zip(_DENSE, _SPARSE, strict=True))
    )
    if is_measured.any():
        keep_mask = is_measured.copy()
        gaps = compute_nearest_distances(rows[~is_measured, :3], rows[is_measured, :3])
        keep_mask[~is_measured] = gaps > resolution.exclusion_radius
        rows = rows[keep_mask]
    cell_size = resolution.cell_size / float(np.clip(detail, 1, 2))
    volume, corner = CloudField(load_built_in_field(), rows).sample_volume(cell_size, resolution.field_radius)
    fill_leaky_cavities(volume, _MAX_LEAK_WIDTH)
    for _ in range(round(resolution.smoothing_count)):
        volume = smooth_volume(volume, _RIDGE_GAIN)
    volume += _DILATION
    nodes = (rows[voxel_downsample_indices(rows[:, :3], 0.012), :3] - corner) / cell_size
    radius = max(1.1, _ROD_RADIUS / cell_size)
    if volume[1:-1, 1:-1, 1:-1].max() <= 0 or np.median(volume[tuple(np.rint(nodes).astype(int).T)]) < -1:
        # The field finds no surface in most of the points, as in a few scattered ones, so rods join them instead.
        add_capsules(volume, *nodes[_link_neighbours(nodes, 4)[0]], radius)
    main_vertices, main_faces = extract_connected_surface(volume, nodes, np.inf, 1.0, radius)
    starts, ends = trace_missing_rods(nodes * cell_size, main_vertices * cell_size, main_faces)
    add_capsules(volume, starts / cell_size, ends / cell_size, radius)
    vertices, faces = extract_connected_surface(
        volume, nodes, _MIN_PART_FRACTION, _CLUSTER_DISTANCE / cell_size, radius
    )
    vertices = vertices * cell_size + corner
    if (iteration_count := round(resolution.denoising_count)) > 2:
        shrunk = shrink_to_points(vertices, faces, rows[:, :3], _CLEARANCE)
        vertices = revert_intersections(denoise_vertices(shrunk, faces, iteration_count), vertices, faces)
    max_length = _EDGE_LENGTH * resolution.cell_size / detail
    return simplify_mesh(vertices, faces, resolution.max_error / detail**1.5, max_length)
