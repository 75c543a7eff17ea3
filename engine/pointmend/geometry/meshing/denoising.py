"""Feature-preserving denoising: filter the faces' normals, then fit the vertices to them (Sun et al., 2007)."""

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.meshing.topology import compute_face_normal, index_corners
from pointmend.geometry.search import find_knn

_MAX_SHRINKAGE = 0.015  # of the diagonal
_MIN_COSINE = 0.75  # between the normals of two faces that smooth each other


def denoise_vertices(vertices: np.ndarray, faces: np.ndarray, iteration_count: int) -> np.ndarray:
    """Return the (V, 3) vertices of a closed mesh, with ripples flattened and creases sharpened."""
    normals = _filter_normals(vertices, faces, _find_adjacent_faces(faces, len(vertices)), iteration_count)
    return _fit_vertices(vertices, faces, normals, iteration_count)


def shrink_to_points(vertices: np.ndarray, faces: np.ndarray, points: np.ndarray, clearance: float) -> np.ndarray:
    """Return the vertices of a closed mesh, moved inwards to within `clearance` of the nearest `points`."""
    from scipy.sparse import csr_array

    starts, ends = faces.ravel(), faces[:, [1, 2, 0]].ravel()
    neighbour_mean = csr_array((1 / np.bincount(starts)[starts], (starts, ends)), (len(vertices),) * 2)
    a, b, c = vertices[faces.T]
    normals = np.column_stack([np.bincount(starts, axis.repeat(3)) for axis in np.cross(b - a, c - a).T])
    normals = neighbour_mean @ (neighbour_mean @ (normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30)))
    targets = points[find_knn(vertices, points, min(8, len(points)))].mean(axis=1)
    heights = (np.einsum("vc,vc->v", vertices - targets, normals) - clearance).clip(0, _MAX_SHRINKAGE)
    steps = heights[:, None] * normals
    for _ in range(4):
        steps = neighbour_mean @ steps
    return vertices - steps


@compile_kernel
def _find_adjacent_faces(faces: np.ndarray, vertex_count: int) -> np.ndarray:
    starts, corners = index_corners(faces, vertex_count)
    adjacent = np.zeros(faces.shape, np.uint32)
    for face in range(len(faces)):
        for column in range(3):
            start, end = faces[face, column], faces[face, (column + 1) % 3]
            for slot in range(starts[end], starts[end + 1]):
                if faces[corners[slot] >> 2, ((corners[slot] & 3) + 1) % 3] == start:
                    adjacent[face, column] = corners[slot] >> 2
    return adjacent


@compile_kernel
def _filter_normals(vertices: np.ndarray, faces: np.ndarray, adjacent: np.ndarray, iteration_count: int) -> np.ndarray:
    normals = np.empty((len(faces), 3))
    for face in range(len(faces)):
        x, y, z = compute_face_normal(vertices, faces[face, 0], faces[face, 1], faces[face, 2])
        scale = 1 / (np.sqrt(x * x + y * y + z * z) + 1e-300)
        normals[face, 0], normals[face, 1], normals[face, 2] = x * scale, y * scale, z * scale
    filtered = np.empty_like(normals)
    for _ in range(iteration_count):
        for face in range(len(faces)):
            nx, ny, nz = normals[face, 0], normals[face, 1], normals[face, 2]
            weight = 0.3 * (1 - _MIN_COSINE) ** 2
            x, y, z = weight * nx, weight * ny, weight * nz
            for column in range(3):
                other = adjacent[face, column]
                ox, oy, oz = normals[other, 0], normals[other, 1], normals[other, 2]
                weight = max(nx * ox + ny * oy + nz * oz - _MIN_COSINE, 0.0) ** 2
                x, y, z = x + weight * ox, y + weight * oy, z + weight * oz
            scale = 1 / (np.sqrt(x * x + y * y + z * z) + 1e-300)
            filtered[face, 0], filtered[face, 1], filtered[face, 2] = x * scale, y * scale, z * scale
        normals, filtered = filtered, normals
    return normals


@compile_kernel
def _fit_vertices(vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray, iteration_count: int) -> np.ndarray:
    current, steps = vertices.copy(), 1 / np.maximum(np.bincount(faces.ravel()), 1)
    for _ in range(iteration_count):
        updated = current.copy()
        for face in range(len(faces)):
            nx, ny, nz = normals[face, 0], normals[face, 1], normals[face, 2]
            a, b, c = np.uint64(faces[face, 0]), np.uint64(faces[face, 1]), np.uint64(faces[face, 2])
            height_a = current[a, 0] * nx + current[a, 1] * ny + current[a, 2] * nz
            height_b = current[b, 0] * nx + current[b, 1] * ny + current[b, 2] * nz
            height_c = current[c, 0] * nx + current[c, 1] * ny + current[c, 2] * nz
            mean = (height_a + height_b + height_c) / 3
            for vertex, height in ((a, height_a), (b, height_b), (c, height_c)):
                step = (mean - height) * steps[vertex]
                updated[vertex, 0] += step * nx
                updated[vertex, 1] += step * ny
                updated[vertex, 2] += step * nz
        current = updated
    return current
