"""Compiled depth rendering. A camera is at the origin and looks along +z; pixels lie on the plane z = 1."""

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel


@compile_kernel
def render_triangles(vertices: np.ndarray, faces: np.ndarray, du: float, dv: float) -> np.ndarray:
    """Return the (n, 3) first hits of rays through a grid with steps `du` and `dv`. All `vertices` must have z > 0."""
    u, v, inverse_z = vertices[:, 0] / vertices[:, 2] / du, vertices[:, 1] / vertices[:, 2] / dv, 1 / vertices[:, 2]
    u0, v0 = np.floor(u.min()), np.floor(v.min())
    u, v = u - u0, v - v0
    inverse_depths = np.zeros((int(v.max()) + 1, int(u.max()) + 1))
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        area = (u[b] - u[a]) * (v[c] - v[a]) - (u[c] - u[a]) * (v[b] - v[a])
        if abs(area) < 1e-9:
            continue
        for row in range(int(np.ceil(min(v[a], v[b], v[c]))), int(max(v[a], v[b], v[c])) + 1):
            for column in range(int(np.ceil(min(u[a], u[b], u[c]))), int(max(u[a], u[b], u[c])) + 1):
                weight_a = ((u[b] - column) * (v[c] - row) - (u[c] - column) * (v[b] - row)) / area
                weight_b = ((u[c] - column) * (v[a] - row) - (u[a] - column) * (v[c] - row)) / area
                # The tolerance prevents cracks between adjacent triangles.
                if min(weight_a, weight_b, 1 - weight_a - weight_b) >= -1e-9:
                    inverse = (
                        weight_a * inverse_z[a] + weight_b * inverse_z[b] + (1 - weight_a - weight_b) * inverse_z[c]
                    )
                    inverse_depths[row, column] = max(inverse_depths[row, column], inverse)
    rows, columns = np.nonzero(inverse_depths)
    hits = np.empty((len(rows), 3))
    for i in range(len(rows)):
        depth = 1 / inverse_depths[rows[i], columns[i]]
        hits[i, 0], hits[i, 1], hits[i, 2] = (columns[i] + u0) * du * depth, (rows[i] + v0) * dv * depth, depth
    return hits
