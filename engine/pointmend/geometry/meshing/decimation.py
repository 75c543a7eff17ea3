"""Edge collapses of least quadric error (Garland and Heckbert) that keep a surface closed and free of intersections.

VTK's decimators open the surface, and manifold3d's removes whatever is thinner than its tolerance, such as legs.
"""

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.meshing.intersection import find_intersecting_faces
from pointmend.geometry.meshing.topology import MeshArrays, compute_face_normal, index_corners, remove_unused_vertices

_MIN_COSINE = 0.3  # between a face's normals before and after a collapse
_MIN_QUALITY = 0.03  # twice a face's area, over the sum of its squared edge lengths; 0.29 if equilateral
_MIN_REDUCTION = 0.08  # of the face count in one pass, below which another pass is not worth its time


def simplify_mesh(vertices: np.ndarray, faces: np.ndarray, max_error: float, max_edge_length: float) -> MeshArrays:
    """Collapse the edges whose root mean square error is at most `max_error`. The mesh's diagonal is about 1."""
    quadrics = _accumulate_quadrics(vertices, faces)
    states = [(vertices, faces, quadrics)]
    while len(states) == 1 or len(states[-1][1]) < (1 - _MIN_REDUCTION) * len(states[-2][1]):
        states.append(_run_pass(*states[-1], max_error, max_edge_length, 0, None))
    # Intersections are rare, so only the passes from the first one that made any are repeated with checks.
    pass_count = len(states)
    while len(states) > 1 and find_intersecting_faces(*states[-1][:2]).any():
        states.pop()
    while len(states) < pass_count:
        states.append(_run_checked_pass(*states[-1], max_error, max_edge_length, 0))
    return remove_unused_vertices(*states[-1][:2])


def decimate_mesh(vertices: np.ndarray, faces: np.ndarray, max_faces: int) -> MeshArrays:
    """Return at most `max_faces`, or more if every remaining collapse would tear or intersect the surface."""
    vertices, faces = vertices.astype(float), faces.astype(np.int64)
    quadrics = _accumulate_quadrics(vertices, faces)
    while (face_count := len(faces)) > max_faces:
        target = max(max_faces, int(0.85 * face_count))
        vertices, faces, quadrics = _run_checked_pass(vertices, faces, quadrics, np.inf, np.inf, target)
        if len(faces) == face_count:
            break
    return remove_unused_vertices(vertices, faces)


def _run_checked_pass(
    vertices: np.ndarray, faces: np.ndarray, quadrics: np.ndarray, max_error: float, max_length: float, target: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Repeat one pass, each time without the collapses that left a face intersecting."""
    is_frozen = np.zeros(len(vertices), bool)
    while True:
        state = _run_pass(vertices, faces, quadrics, max_error, max_length, target, is_frozen)
        suspects = state[1][find_intersecting_faces(*state[:2])].ravel()
        moved = suspects[state[2][suspects, 10] != quadrics[suspects, 10]]
        if not len(moved):
            return state
        is_frozen[moved] = True


def _run_pass(
    vertices: np.ndarray,
    faces: np.ndarray,
    quadrics: np.ndarray,
    max_error: float,
    max_length: float,
    target: int,
    is_frozen: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Collapse edges that share no vertex, cheapest first, down to `target` faces."""
    edges, positions, costs = _evaluate_edges(vertices, faces, quadrics, max_error, max_length)
    vertices, faces, quadrics = vertices.copy(), faces.copy(), quadrics.copy()
    is_locked = np.zeros(len(vertices), bool) if is_frozen is None else is_frozen.copy()
    max_count = (len(faces) - target + 1) // 2
    _collapse_edges(vertices, faces, quadrics, is_locked, edges, positions, np.argsort(costs), max_length, max_count)
    return vertices, faces[faces[:, 0] >= 0], quadrics


@compile_kernel
def _accumulate_quadrics(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return (V, 11) area-weighted sums over faces' planes: xx, xy, xz, yy, yz, zz, xd, yd, zd, dd, and 1."""
    quadrics = np.zeros((len(vertices), 11))
    for face in range(len(faces)):
        a = faces[face, 0]
        x, y, z = compute_face_normal(vertices, a, faces[face, 1], faces[face, 2])
        area = np.sqrt(x * x + y * y + z * z) + 1e-12
        x, y, z = x / area, y / area, z / area
        d = -(x * vertices[a, 0] + y * vertices[a, 1] + z * vertices[a, 2])
        terms = x * x, x * y, x * z, y * y, y * z, z * z, x * d, y * d, z * d, d * d, 1.0
        for column in range(3):
            vertex = np.uint64(faces[face, column])
            for term in range(11):
                quadrics[vertex, term] += area * terms[term]
    return quadrics


@compile_kernel
def _evaluate_edges(
    vertices: np.ndarray, faces: np.ndarray, quadrics: np.ndarray, max_error: float, max_length: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (E, 2) edges within `max_error`, with the (E, 3) positions of least error and the (E,) costs."""
    edges, positions = np.empty((3 * len(faces), 2), np.int64), np.empty((3 * len(faces), 3))
    costs, q, count = np.empty(3 * len(faces), np.float32), np.empty(11), 0
    for face in range(len(faces)):
        for column in range(3):
            a, b = np.uint64(faces[face, column]), np.uint64(faces[face, (column + 1) % 3])
            if a > b:
                continue
            ux = vertices[b, 0] - vertices[a, 0]
            uy = vertices[b, 1] - vertices[a, 1]
            uz = vertices[b, 2] - vertices[a, 2]
            squared_length = ux * ux + uy * uy + uz * uz
            if squared_length > max_length**2:
                continue
            for term in range(11):
                q[term] = quadrics[a, term] + quadrics[b, term]
            x, y, z = vertices[a, 0] + ux / 2, vertices[a, 1] + uy / 2, vertices[a, 2] + uz / 2
            gx, gy = q[0] * x + q[1] * y + q[2] * z + q[6], q[1] * x + q[3] * y + q[4] * z + q[7]
            gz = q[2] * x + q[4] * y + q[5] * z + q[8]
            # Damping keeps the position at the midpoint along directions that the planes leave free.
            xx, yy, zz = q[0] + 0.01 * q[10], q[3] + 0.01 * q[10], q[5] + 0.01 * q[10]
            cxx, cxy, cxz = yy * zz - q[4] * q[4], q[2] * q[4] - q[1] * zz, q[1] * q[4] - q[2] * yy
            cyy, cyz, czz = xx * zz - q[2] * q[2], q[1] * q[2] - xx * q[4], xx * yy - q[1] * q[1]
            scale = 1 / (xx * cxx + q[1] * cxy + q[2] * cxz)
            x -= (cxx * gx + cxy * gy + cxz * gz) * scale
            y -= (cxy * gx + cyy * gy + cyz * gz) * scale
            z -= (cxz * gx + cyz * gy + czz * gz) * scale
            error = x * (q[0] * x + 2 * (q[1] * y + q[2] * z + q[6])) + y * (q[3] * y + 2 * (q[4] * z + q[7]))
            error += z * (q[5] * z + 2 * q[8]) + q[9]
            edges[count, 0], edges[count, 1] = a, b
            positions[count, 0], positions[count, 1], positions[count, 2] = x, y, z
            # The length term keeps triangles on flat regions from growing into slivers.
            costs[count] = error + 1e-3 * squared_length**2
            count += error <= max_error**2 * q[10]
    return edges[:count], positions[:count], costs[:count]


@compile_kernel
def _collapse_edges(
    vertices: np.ndarray,
    faces: np.ndarray,
    quadrics: np.ndarray,
    is_locked: np.ndarray,
    edges: np.ndarray,
    positions: np.ndarray,
    order: np.ndarray,
    max_length: float,
    max_count: int,
) -> None:
    """Collapse up to `max_count` edges in place. A removed face gets -1 as its first vertex."""
    starts, corners = index_corners(faces, len(vertices))
    marks = np.full(len(vertices), -1)
    for edge in order:
        a, b = edges[edge, 0], edges[edge, 1]
        if is_locked[a] or is_locked[b]:
            continue
        # The link condition: the ends share only the two neighbours across the edge, or the surface would pinch.
        common_count, degree_sum, is_valid = 0, 0, True
        x, y, z = positions[edge, 0], positions[edge, 1], positions[edge, 2]
        for end in (a, b):
            for slot in range(starts[end], starts[end + 1]):
                face, column = np.uint64(corners[slot] >> 2), corners[slot] & 3
                if faces[face, 0] < 0:
                    continue
                second, third = faces[face, (column + 1) % 3], faces[face, (column + 2) % 3]
                common_count, degree_sum = common_count + (marks[second] == edge), degree_sum + 1
                marks[second] = edge
                if is_valid and second != a + b - end and third != a + b - end:
                    is_valid = _is_valid_move(vertices, end, second, third, x, y, z, max_length)
        if not is_valid or common_count != 2 or degree_sum <= 6:
            continue
        for slot in range(starts[b], starts[b + 1]):
            face = np.uint64(corners[slot] >> 2)
            if faces[face, 0] == a or faces[face, 1] == a or faces[face, 2] == a:
                faces[face, 0] = -1
            elif faces[face, 0] >= 0:
                faces[face, corners[slot] & 3] = a
        for term in range(11):
            quadrics[a, term] += quadrics[b, term]
        vertices[a, 0], vertices[a, 1], vertices[a, 2] = x, y, z
        is_locked[a] = is_locked[b] = True
        max_count -= 1
        if not max_count:
            break


@compile_kernel
def _is_valid_move(
    vertices: np.ndarray, a: int, b: int, c: int, x: float, y: float, z: float, max_length: float
) -> bool:
    """Return whether face (a, b, c) keeps its orientation and a usable shape when `a` moves to (x, y, z)."""
    ox, oy, oz = compute_face_normal(vertices, a, b, c)
    ux, uy, uz = vertices[b, 0] - x, vertices[b, 1] - y, vertices[b, 2] - z
    vx, vy, vz = vertices[c, 0] - x, vertices[c, 1] - y, vertices[c, 2] - z
    nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
    old_norm, new_norm = ox * ox + oy * oy + oz * oz, nx * nx + ny * ny + nz * nz
    uu, vv, dot = ux * ux + uy * uy + uz * uz, vx * vx + vy * vy + vz * vz, ox * nx + oy * ny + oz * nz
    squared_lengths = 2 * (uu + vv - ux * vx - uy * vy - uz * vz)
    is_usable = (new_norm > (_MIN_QUALITY * squared_lengths) ** 2) | (new_norm >= old_norm)
    return bool((dot * abs(dot) > _MIN_COSINE**2 * old_norm * new_norm) & is_usable & (uu <= max_length**2))
