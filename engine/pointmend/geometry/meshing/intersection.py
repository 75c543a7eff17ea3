"""Detection of faces that cross each other."""

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.meshing.topology import compute_face_normal

_EPSILON = 1e-7  # a distance; crossings that are shallower are rounding errors


def find_intersecting_faces(vertices: np.ndarray, faces: np.ndarray, is_moved: np.ndarray | None = None) -> np.ndarray:
    """Return the (F,) mask of faces that cross another, in a mesh with a diagonal of about 1.

    With the (V,) mask `is_moved`, a pair is tested only if one of its faces has such a vertex.
    """
    vertices, mask = np.ascontiguousarray(vertices, float), np.zeros(len(faces), bool)
    order = np.argsort(_compute_morton_codes(vertices, faces))
    is_moved = np.ones(len(vertices), bool) if is_moved is None else is_moved
    mask[order] = _test_face_pairs(vertices, faces.take(order, axis=0), is_moved)
    return mask


def revert_intersections(moved: np.ndarray, original: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return the (V, 3) vertices `moved`, with those of intersecting faces back at their `original` positions."""
    vertices, is_changed = moved.copy(), np.ones(len(moved), bool)
    while is_changed.any():
        indices = faces[find_intersecting_faces(vertices, faces, is_changed)]
        is_changed[:] = False
        is_changed[indices] = (vertices[indices] != original[indices]).any(axis=-1)
        vertices[indices] = original[indices]
    return vertices


@compile_kernel
def _compute_morton_codes(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    low, scale = vertices.min(), 1023 / 3 / (vertices.max() - vertices.min() + 1e-30)
    codes = np.zeros(len(faces), np.int64)
    for face in range(len(faces)):
        for axis in range(3):
            total = vertices[faces[face, 0], axis] + vertices[faces[face, 1], axis] + vertices[faces[face, 2], axis]
            bits = int((total - 3 * low) * scale)
            bits = (bits | bits << 16) & 0x030000FF
            bits = (bits | bits << 8) & 0x0300F00F
            bits = (bits | bits << 4) & 0x030C30C3
            codes[face] |= ((bits | bits << 2) & 0x09249249) << axis
    return codes


@compile_kernel
def _test_face_pairs(vertices: np.ndarray, faces: np.ndarray, is_moved: np.ndarray) -> np.ndarray:
    """Traverse a binary heap of bounding boxes against itself. Its leaves are the faces, in their order."""
    leaf_count = 1
    while leaf_count < len(faces):
        leaf_count *= 2
    boxes, planes = np.empty((2 * leaf_count, 6), np.float32), np.empty((len(faces), 4))
    boxes[leaf_count + len(faces) :, :3], boxes[leaf_count + len(faces) :, 3:] = np.inf, -np.inf
    is_active = np.zeros(2 * leaf_count, np.bool_)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        is_active[leaf_count + face] = is_moved[a] | is_moved[b] | is_moved[c]
        for axis in range(3):
            boxes[leaf_count + face, axis] = min(vertices[a, axis], vertices[b, axis], vertices[c, axis])
            boxes[leaf_count + face, 3 + axis] = max(vertices[a, axis], vertices[b, axis], vertices[c, axis])
        x, y, z = compute_face_normal(vertices, a, b, c)
        scale = 1 / (np.sqrt(x * x + y * y + z * z) + 1e-300)
        planes[face, 0], planes[face, 1], planes[face, 2] = x * scale, y * scale, z * scale
        planes[face, 3] = -(x * vertices[a, 0] + y * vertices[a, 1] + z * vertices[a, 2]) * scale
    for node in range(leaf_count - 1, 0, -1):
        is_active[node] = is_active[2 * node] | is_active[2 * node + 1]
        for axis in range(3):
            boxes[node, axis] = min(boxes[2 * node, axis], boxes[2 * node + 1, axis])
            boxes[node, 3 + axis] = max(boxes[2 * node, 3 + axis], boxes[2 * node + 1, 3 + axis])
    mask, stack = np.zeros(len(faces), np.bool_), np.empty((256, 2), np.int64)
    for parent in range(1, leaf_count):
        stack[0, 0], stack[0, 1] = 2 * parent, 2 * parent + 1
        depth = int(is_active[parent] and _has_overlap(boxes, 2 * parent, 2 * parent + 1))
        while depth:
            depth -= 1
            first, second = stack[depth, 0], stack[depth, 1]
            if first < leaf_count:
                for child in range(4):
                    left, right = 2 * first + (child & 1), 2 * second + (child >> 1)
                    stack[depth, 0], stack[depth, 1] = left, right
                    depth += _has_overlap(boxes, left, right) & (is_active[left] | is_active[right])
                continue
            left_face, right_face = np.uint64(first - leaf_count), np.uint64(second - leaf_count)
            if _is_pierced(vertices, faces, planes, left_face, right_face) or _is_pierced(
                vertices, faces, planes, right_face, left_face
            ):
                mask[left_face] = mask[right_face] = True
    return mask


@compile_kernel
def _has_overlap(boxes: np.ndarray, first: int, second: int) -> bool:
    i, j = np.uint64(first), np.uint64(second)
    along_x = (boxes[i, 0] <= boxes[j, 3]) & (boxes[j, 0] <= boxes[i, 3])
    along_y = (boxes[i, 1] <= boxes[j, 4]) & (boxes[j, 1] <= boxes[i, 4])
    return bool(along_x & along_y & (boxes[i, 2] <= boxes[j, 5]) & (boxes[j, 2] <= boxes[i, 5]))


@compile_kernel
def _is_pierced(vertices: np.ndarray, faces: np.ndarray, planes: np.ndarray, face: np.uint64, other: np.uint64) -> bool:
    """Return whether an edge of face `other` passes through `face`. A shared vertex has height 0, so it does not."""
    nx, ny, nz, offset = planes[face, 0], planes[face, 1], planes[face, 2], planes[face, 3]
    p = np.uint64(faces[other, 2])
    start = nx * vertices[p, 0] + ny * vertices[p, 1] + nz * vertices[p, 2] + offset
    is_pierced = False
    for corner in range(3):
        q = np.uint64(faces[other, corner])
        end = nx * vertices[q, 0] + ny * vertices[q, 1] + nz * vertices[q, 2] + offset
        if min(start, end) < -_EPSILON and max(start, end) > _EPSILON:
            t, inside_count = start / (start - end), 0
            for side in range(3):
                a, b = faces[face, side], faces[face, (side + 1) % 3]
                x = vertices[p, 0] + t * (vertices[q, 0] - vertices[p, 0]) - vertices[a, 0]
                y = vertices[p, 1] + t * (vertices[q, 1] - vertices[p, 1]) - vertices[a, 1]
                z = vertices[p, 2] + t * (vertices[q, 2] - vertices[p, 2]) - vertices[a, 2]
                u = vertices[b, 0] - vertices[a, 0]
                v = vertices[b, 1] - vertices[a, 1]
                w = vertices[b, 2] - vertices[a, 2]
                inside_count += (v * z - w * y) * nx + (w * x - u * z) * ny + (u * y - v * x) * nz > 0
            is_pierced |= inside_count == 3
        p, start = q, end
    return is_pierced
