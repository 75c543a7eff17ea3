"""Exact closest points on a triangle mesh, with a tree that is cheap enough to build for every query."""

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel

_LEAF_SIZE = 2


def find_closest_points(queries: np.ndarray, vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (Q,) nearest face of each of (Q, 3) `queries`, and the (Q, 3) barycentric coordinates on it.

    It is fast if consecutive faces are close together, as after `sort_faces_spatially`.
    """
    return _search_box_heap(np.ascontiguousarray(queries, np.float32), vertices.astype(np.float32).take(faces, axis=0))


def compute_offsets_to_mesh(queries: np.ndarray, vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return the (Q, 3) vectors from `queries` to their closest points."""
    face, barycentric = find_closest_points(queries, vertices, faces)
    return np.einsum("qk,qkc->qc", barycentric, vertices[faces[face]]) - queries


def compute_signed_offsets(
    queries: np.ndarray, vertices: np.ndarray, faces: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (Q, 3) offsets to a closed mesh, and the (Q,) distances, which are negative inside."""
    offsets = compute_offsets_to_mesh(queries, vertices, faces)
    inside = compute_winding_numbers(np.asarray(queries, float), vertices.astype(float), faces) > 0
    return offsets, np.linalg.norm(offsets, axis=1) * np.where(inside, -1, 1)


def sort_faces_spatially(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return `faces` in the order of a k-d tree's leaves."""
    from scipy.spatial import cKDTree

    return faces[cKDTree(vertices[faces].mean(axis=1), leafsize=4).indices]


@compile_kernel
def _build_box_heap(corners: np.ndarray) -> np.ndarray:
    """Return the (nodes, 2, 3) bounds of a binary heap, whose leaves hold the (F, 3, 3) triangles in their order."""
    leaf_count = 1
    while leaf_count * _LEAF_SIZE < len(corners):
        leaf_count *= 2
    boxes = np.empty((2 * leaf_count, 2, 3), np.float32)
    for node in range(2 * leaf_count - 1, 0, -1):
        for axis in range(3):
            if node < leaf_count:
                low = min(boxes[2 * node, 0, axis], boxes[2 * node + 1, 0, axis])
                high = max(boxes[2 * node, 1, axis], boxes[2 * node + 1, 1, axis])
            else:
                low, high = np.float32(1e18), np.float32(-1e18)
                for face in range(
                    (node - leaf_count) * _LEAF_SIZE, min((node - leaf_count + 1) * _LEAF_SIZE, len(corners))
                ):
                    for corner in range(3):
                        low, high = min(low, corners[face, corner, axis]), max(high, corners[face, corner, axis])
            boxes[node, 0, axis], boxes[node, 1, axis] = low, high
    return boxes


@compile_kernel
def _compute_squared_box_distance(boxes: np.ndarray, node: int, x: float, y: float, z: float) -> float:
    index, zero = np.uint64(node), np.float32(0)
    dx = max(boxes[index, 0, 0] - x, x - boxes[index, 1, 0], zero)
    dy = max(boxes[index, 0, 1] - y, y - boxes[index, 1, 1], zero)
    dz = max(boxes[index, 0, 2] - z, z - boxes[index, 1, 2], zero)
    return float(dx * dx + dy * dy + dz * dz)


@compile_kernel
def _project_to_triangle(corners: np.ndarray, face: int, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Return the squared distance to a triangle, and the closest point's last two barycentric coordinates."""
    index = np.uint64(face)
    ax, ay, az = np.float64(corners[index, 0, 0]), np.float64(corners[index, 0, 1]), np.float64(corners[index, 0, 2])
    ux, uy, uz = corners[index, 1, 0] - ax, corners[index, 1, 1] - ay, corners[index, 1, 2] - az
    vx, vy, vz = corners[index, 2, 0] - ax, corners[index, 2, 1] - ay, corners[index, 2, 2] - az
    px, py, pz = x - ax, y - ay, z - az
    uu, uv, vv = ux * ux + uy * uy + uz * uz, ux * vx + uy * vy + uz * vz, vx * vx + vy * vy + vz * vz
    up, vp, area = ux * px + uy * py + uz * pz, vx * px + vy * py + vz * pz, uu * vv - uv * uv
    s, t = vv * up - uv * vp, uu * vp - uv * up
    if s > 0 and t > 0 and s + t < area:
        s, t = s / area, t / area
    else:
        # The best of the three edges, by the squared distance less that to the first corner.
        along_u, along_v = min(max(up / max(uu, 1e-30), 0.0), 1.0), min(max(vp / max(vv, 1e-30), 0.0), 1.0)
        across = min(max((vp - up - uv + uu) / max(uu - 2 * uv + vv, 1e-30), 0.0), 1.0)
        cost_u, cost_v = along_u * (along_u * uu - 2 * up), along_v * (along_v * vv - 2 * vp)
        s, t = 1 - across, across
        if min(cost_u, cost_v) < s * (s * uu - 2 * up) + t * (t * vv - 2 * vp) + 2 * s * t * uv:
            s, t = (along_u, 0.0) if cost_u < cost_v else (0.0, along_v)
    return (s * ux + t * vx - px) ** 2 + (s * uy + t * vy - py) ** 2 + (s * uz + t * vz - pz) ** 2, s, t


@compile_kernel
def _search_box_heap(queries: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    boxes = _build_box_heap(corners)
    leaf_count, nearest = len(boxes) // 2, 0
    face_indices, barycentric = np.empty(len(queries), np.int64), np.empty((len(queries), 3), np.float32)
    stack, distances = np.empty(64, np.int64), np.empty(64, np.float32)
    for query in range(len(queries)):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        best, s, t = _project_to_triangle(corners, nearest, x, y, z)  # the last answer is often a close bound
        stack[0], distances[0], depth = 1, 0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if distances[depth] >= best:
                continue
            if node < leaf_count:
                left = _compute_squared_box_distance(boxes, 2 * node, x, y, z)
                right = _compute_squared_box_distance(boxes, 2 * node + 1, x, y, z)
                stack[depth], distances[depth] = 2 * node + (left < right), max(left, right)
                depth += max(left, right) < best
                stack[depth], distances[depth] = 2 * node + (left >= right), min(left, right)
                depth += min(left, right) < best
                continue
            for face in range(
                (node - leaf_count) * _LEAF_SIZE, min((node - leaf_count + 1) * _LEAF_SIZE, len(corners))
            ):
                distance, face_s, face_t = _project_to_triangle(corners, face, x, y, z)
                if distance < best:
                    best, s, t, nearest = distance, face_s, face_t, face
        face_indices[query], barycentric[query, 0], barycentric[query, 1], barycentric[query, 2] = (
            nearest,
            1 - s - t,
            s,
            t,
        )
    return face_indices, barycentric


@compile_kernel
def compute_winding_numbers(queries: np.ndarray, vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return the (Q,) count of exits minus entries along the +z ray from each query."""
    order = np.argsort(queries[:, 0])
    # The small offsets keep rays off the edges of a mesh with round coordinates.
    xs, ys, zs = queries[order, 0] + 1.234e-9, queries[order, 1] + 2.718e-9, queries[order, 2]
    winding_numbers = np.zeros(len(queries), np.int64)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, bx, cx = vertices[a, 0], vertices[b, 0], vertices[c, 0]
        ay, by, cy = vertices[a, 1], vertices[b, 1], vertices[c, 1]
        area, low, high = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay), min(ay, by, cy), max(ay, by, cy)
        for ray in range(np.searchsorted(xs, min(ax, bx, cx)), np.searchsorted(xs, max(ax, bx, cx)) if area else 0):
            x, y = xs[ray], ys[ray]
            if low <= y <= high:
                weight_a = ((bx - x) * (cy - y) - (cx - x) * (by - y)) / area
                weight_b = ((cx - x) * (ay - y) - (ax - x) * (cy - y)) / area
                z = weight_a * vertices[a, 2] + weight_b * vertices[b, 2] + (1 - weight_a - weight_b) * vertices[c, 2]
                if min(weight_a, weight_b, 1 - weight_a - weight_b) >= 0 and z > zs[ray]:
                    winding_numbers[order[ray]] += 1 if area > 0 else -1
    return winding_numbers
