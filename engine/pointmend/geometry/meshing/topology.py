"""Connectivity and normals of triangle meshes."""

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel

type MeshArrays = tuple[np.ndarray, np.ndarray]  # (V, 3) vertices and (F, 3) faces


def label_components(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Return the (node_count,) connected component of each node of a graph with (2, E) edges."""
    return _merge_sets(np.ascontiguousarray(edges, np.int64), node_count)


def label_vertex_components(faces: np.ndarray, vertex_count: int) -> np.ndarray:
    return label_components(np.array([faces[:, :2].ravel(), faces[:, 1:].ravel()]), vertex_count)


@compile_kernel
def _merge_sets(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Union-find. Components are numbered in the order of their first nodes."""
    parents = np.arange(node_count)
    for edge in range(edges.shape[1]):
        a, b = edges[0, edge], edges[1, edge]
        while parents[a] != a:
            parents[a] = parents[parents[a]]
            a = parents[a]
        while parents[b] != b:
            parents[b] = parents[parents[b]]
            b = parents[b]
        parents[max(a, b)] = min(a, b)
    labels, label_count = np.empty(node_count, np.int64), 0
    for node in range(node_count):
        labels[node] = label_count if parents[node] == node else labels[parents[node]]
        label_count += parents[node] == node
    return labels


def pair_half_edges(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices, each 3 * face + starting corner, of a closed mesh's half-edges and of their twins."""
    starts, ends = faces.ravel().astype(np.int64), faces[:, [1, 2, 0]].ravel().astype(np.int64)
    # Both orders list the same edges, so equal indices hold a half-edge and its twin.
    return np.argsort(starts << 32 | ends), np.argsort(ends << 32 | starts)


def remove_unused_vertices(vertices: np.ndarray, faces: np.ndarray) -> MeshArrays:
    is_used = np.bincount(faces.ravel(), minlength=len(vertices)) > 0
    return vertices[is_used], (np.cumsum(is_used) - 1)[faces]


@compile_kernel
def index_corners(faces: np.ndarray, vertex_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `starts` and `corners`. Vertex v is at corners[starts[v] : starts[v + 1]], each 4 * face + column."""
    starts = np.zeros(vertex_count + 2, np.int64)
    for face in range(len(faces)):
        for column in range(3):
            starts[faces[face, column] + 2] += 1
    starts, corners = np.cumsum(starts), np.empty(3 * len(faces), np.int64)
    for face in range(len(faces)):
        for column in range(3):
            corners[starts[faces[face, column] + 1]] = 4 * face + column
            starts[faces[face, column] + 1] += 1
    return starts, corners


@compile_kernel
def compute_face_normal(vertices: np.ndarray, a: int, b: int, c: int) -> tuple[float, float, float]:
    """Return the normal of the triangle with these vertex indices. Its length is twice the area."""
    u = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1], vertices[b, 2] - vertices[a, 2]
    v = vertices[c, 0] - vertices[a, 0], vertices[c, 1] - vertices[a, 1], vertices[c, 2] - vertices[a, 2]
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]
