"""The surface field's inputs, from a cloud with a bounding-box diagonal of about 1."""

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.sampling import voxel_downsample_indices
from pointmend.geometry.search import compute_knn_distances, find_knn

NEIGHBOUR_COUNT = 10  # of a query
MAX_ENCODER_POINT_COUNT = 8192
POINT_SPACING = 0.004
_ENCODER_SPACING, _CONTEXT_SPACING = 0.01, 0.018
_PLANE_NEIGHBOUR_COUNT, _CONTEXT_NEIGHBOUR_COUNT = 14, 16


def estimate_spacing(points: np.ndarray) -> float:
    """Return the typical distance between neighbours among shuffled (N, 3) `points`, or infinity for too few."""
    return float(np.median(compute_knn_distances(points[:200], points, 7)[:, -1]) / 1.7) if len(points) > 6 else np.inf


def select_encoder_points(cloud: np.ndarray) -> np.ndarray:
    """Return at most `MAX_ENCODER_POINT_COUNT` evenly spaced rows of a shuffled (N, 7) cloud."""
    groups = (np.flatnonzero(cloud[:, 6] == flag) for flag in (1, -1))
    indices = np.concatenate([group[voxel_downsample_indices(cloud[group, :3], _ENCODER_SPACING)] for group in groups])
    return cloud[np.random.default_rng(0).permutation(indices)[:MAX_ENCODER_POINT_COUNT]]


def describe_points(cloud: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (M, 3) unoriented normals and (M, 8) descriptors of the rows `indices` of a shuffled (N, 7) cloud.

    The descriptors, each scaled to about 1, are: the heights of the near and the wide neighbourhood's centroids and of
    the outward direction, which change sign with the normal; roughness; isotropy; log radius; the wide neighbourhood's
    thickness; and the flag.
    """
    points = np.ascontiguousarray(cloud[:, :3])
    context = points[voxel_downsample_indices(points, _CONTEXT_SPACING)]
    neighbours = find_knn(points[indices], points, min(_PLANE_NEIGHBOUR_COUNT, len(points)))
    context_neighbours = find_knn(points[indices], context, min(_CONTEXT_NEIGHBOUR_COUNT, len(context)))
    return _describe_neighbourhoods(cloud[indices], points, neighbours, context, context_neighbours)


def compute_plane_confidences(descriptors: np.ndarray) -> np.ndarray:
    """Return (N,) weights that are 1 for measured points in a small, flat neighbourhood, and fall to 0 for others."""
    roughness, log_radius, flags = descriptors[:, 3], descriptors[:, 5], descriptors[:, 7]
    return np.interp(roughness, (-0.1, 0.7), (1, 0)) * np.interp(log_radius, (0, 0.6), (1, 0)) * (flags > 0)


@compile_kernel
def _decompose_covariance(xx: float, yy: float, zz: float, xy: float, xz: float, yz: float) -> tuple[float, ...]:
    """Return the ascending eigenvalues of a 3 x 3 covariance of trace 1, then the first one's unit eigenvector."""
    a, b, c = xx - 1 / 3, yy - 1 / 3, zz - 1 / 3
    radius = np.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-12
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = np.arccos(min(max(determinant / (2 * radius**3), -1.0), 1.0)) / 3
    largest, smallest = 1 / 3 + 2 * radius * np.cos(angle), 1 / 3 + 2 * radius * np.cos(angle + 2 * np.pi / 3)
    a, b, c = xx - smallest, yy - smallest, zz - smallest
    normal, squared_length = (0.0, 0.0, 1.0), 0.0
    for x, y, z in (
        (xy * yz - xz * b, xz * xy - a * yz, a * b - xy * xy),
        (xy * c - xz * yz, xz * xz - a * c, a * yz - xy * xz),
        (b * c - yz * yz, yz * xz - xy * c, xy * yz - b * xz),
    ):
        if x * x + y * y + z * z > squared_length + 1e-30:
            squared_length = x * x + y * y + z * z
            length = np.sqrt(squared_length)
            normal = x / length, y / length, z / length
    return max(smallest, 0.0), max(1 - smallest - largest, 0.0), largest, normal[0], normal[1], normal[2]


@compile_kernel
def _describe_neighbourhoods(
    rows: np.ndarray, points: np.ndarray, neighbours: np.ndarray, context: np.ndarray, context_neighbours: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    normals, descriptors = np.empty((len(rows), 3), np.float32), np.empty((len(rows), 8), np.float32)
    count, context_count = neighbours.shape[1], context_neighbours.shape[1]
    for row in range(len(rows)):
        px, py, pz = rows[row, 0], rows[row, 1], rows[row, 2]
        mx = my = mz = xx = yy = zz = xy = xz = yz = 0.0
        for rank in range(count):
            index = neighbours[row, rank]
            x, y, z = points[index, 0] - px, points[index, 1] - py, points[index, 2] - pz
            mx, my, mz = mx + x / count, my + y / count, mz + z / count
            xx, yy, zz, xy, xz, yz = xx + x * x, yy + y * y, zz + z * z, xy + x * y, xz + x * z, yz + y * z
        xx, yy, zz = xx / count - mx * mx + 1e-14, yy / count - my * my + 1e-14, zz / count - mz * mz + 1e-14
        xy, xz, yz, trace = xy / count - mx * my, xz / count - mx * mz, yz / count - my * mz, xx + yy + zz
        smallest, middle, largest, nx, ny, nz = _decompose_covariance(
            xx / trace, yy / trace, zz / trace, xy / trace, xz / trace, yz / trace
        )
        # A second wall within the wider context shows as a mean height and a spread along the normal.
        mean_height = mean_square = 0.0
        for rank in range(context_count):
            index = context_neighbours[row, rank]
            height = (context[index, 0] - px) * nx + (context[index, 1] - py) * ny + (context[index, 2] - pz) * nz
            mean_height, mean_square = mean_height + height / context_count, mean_square + height**2 / context_count
        normals[row, 0], normals[row, 1], normals[row, 2] = nx, ny, nz
        descriptors[row, 0] = min(max((mx * nx + my * ny + mz * nz) / 0.002, -5.0), 5.0)
        descriptors[row, 1] = min(max(mean_height / 0.004, -5.0), 5.0)
        descriptors[row, 2] = rows[row, 3] * nx + rows[row, 4] * ny + rows[row, 5] * nz
        descriptors[row, 3] = np.sqrt(smallest / (middle + 1e-9)) * 4 - 1.5
        descriptors[row, 4] = np.sqrt(middle / largest) * 4 - 2.5
        descriptors[row, 5] = np.log(np.sqrt(trace) / 0.012 + 0.05) * 1.5
        descriptors[row, 6] = min(np.sqrt(max(mean_square - mean_height**2, 0.0)) / 0.004, 5.0) - 1
        descriptors[row, 7] = rows[row, 6]
    return normals, descriptors
