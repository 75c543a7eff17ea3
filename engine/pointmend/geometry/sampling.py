"""Uniform sampling of meshes and clouds."""

import numpy as np

from pointmend.geometry.cloud import Mesh
from pointmend.geometry.kernels.cpu_kernels import compile_kernel


@compile_kernel
def _sample_triangles(vertices: np.ndarray, faces: np.ndarray, randoms: np.ndarray) -> np.ndarray:
    cumulative_areas, total = np.empty(len(faces)), 0.0
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ux, uy, uz = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1], vertices[b, 2] - vertices[a, 2]
        vx, vy, vz = vertices[c, 0] - vertices[a, 0], vertices[c, 1] - vertices[a, 1], vertices[c, 2] - vertices[a, 2]
        total += np.sqrt((uy * vz - uz * vy) ** 2 + (uz * vx - ux * vz) ** 2 + (ux * vy - uy * vx) ** 2)
        cumulative_areas[face] = total
    points, face = np.empty((len(randoms), 3), np.float32), 0
    for i in range(len(randoms)):
        while face < len(faces) - 1 and cumulative_areas[face] < (i + 0.5) / len(randoms) * total:
            face += 1
        s, t = randoms[i, 0], randoms[i, 1]
        if s + t > 1:
            s, t = 1 - s, 1 - t
        # Inside-out Fisher-Yates shuffle.
        swap_index = min(int(randoms[i, 2] * (i + 1)), i)
        for axis in range(3):
            a, b, c = vertices[faces[face, 0], axis], vertices[faces[face, 1], axis], vertices[faces[face, 2], axis]
            points[i, axis] = points[swap_index, axis]
            points[swap_index, axis] = a + s * (b - a) + t * (c - a)
    return points


def sample_surface(mesh: Mesh, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, 3) float32 points in random order, uniform by area, in the local coordinates of `mesh`."""
    return _sample_triangles(mesh.vertices, mesh.faces, rng.random((count, 3)))


@compile_kernel
def voxel_downsample_indices(points: np.ndarray, voxel_size: float) -> np.ndarray:
    """Return the ascending indices of the first of the (N, 3) `points` in each occupied voxel."""
    mask = (1 << int(np.log2(len(points) + 1) + 2)) - 1
    table, indices, count = np.full(mask + 1, -1, np.int64), np.empty(len(points), np.int64), 0
    for i in range(len(points)):
        key = np.int64(0)
        for axis in range(3):
            key = key << 21 | np.int64(np.floor(points[i, axis] / voxel_size)) & 0x1FFFFF
        slot = (key * 0x2545F4914F6CDD1D >> 32) & mask
        while table[slot] != -1 and table[slot] != key:
            slot = (slot + 1) & mask
        if table[slot] == -1:
            table[slot], indices[count] = key, i
            count += 1
    return indices[:count]


def resize_points(points: np.ndarray, count: int) -> np.ndarray:
    """Return the first `count` of `points`, repeated cyclically if there are fewer."""
    return np.resize(points, (count, 3))
