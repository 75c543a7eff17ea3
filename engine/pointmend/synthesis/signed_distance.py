"""Signed distances to triangle soups. A point is outside if a ray from it escapes; interior faces are ignored.

Meshes are centred, with a bounding-box diagonal of 1.
"""

import numpy as np

from pointmend.geometry.cloud import Mesh
from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.search import find_knn

_BIN_COUNT = 48
_RAY_AXES = np.array(
    [[0, 0, 1], [1, 0, 0], [0, 1, 0], [1, 1, 1], [1, -1, 1], [-1, 1, 1], [-1, -1, 1], [1, 1, 0], [1, -1, 0]], float
)
_SIDE_OFFSET = 0.0007
_THICKNESS_PROBE = 0.014


class SignedDistanceOracle:
    """`points` (M, 3) sample the mesh's exterior, with outward `normals`. An open sheet has samples on both sides."""

    def __init__(self, mesh: Mesh, rng: np.random.Generator, sample_count: int = 9000):
        self._vertices, self._faces = mesh.vertices.astype(float), mesh.faces.astype(np.int64)
        axes = _RAY_AXES + rng.normal(0, 0.03, _RAY_AXES.shape)
        self._bases = [np.linalg.qr(np.column_stack([axis, np.eye(3)]))[0][:, ::-1] for axis in axes]
        corners = self._vertices[self._faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        areas = np.linalg.norm(normals, axis=1)
        face_indices = np.searchsorted(areas.cumsum(), (np.arange(sample_count) + 0.5) / sample_count * areas.sum())
        face_indices = rng.permutation(face_indices)
        points = np.einsum("nk,nkc->nc", rng.dirichlet((1, 1, 1), sample_count), corners[face_indices])
        normals = normals[face_indices] / areas[face_indices, None]
        normals = np.stack([normals, -normals], 1).reshape(-1, 3)
        points = points.repeat(2, 0) + _SIDE_OFFSET * normals
        exterior = ~self._find_enclosed(points)
        self.points, self.normals = points[exterior].astype(np.float32), normals[exterior].astype(np.float32)
        self._face_indices = face_indices.repeat(2)[exterior]
        # On a sheet, samples of the near side are about as close to the probe as those of the far side.
        neighbours = find_knn(self.points - _THICKNESS_PROBE * self.normals, self.points, min(4, len(self.points)))
        is_opposite = np.einsum("nc,nkc->nk", self.normals, self.normals[neighbours]) < -0.3
        separations = np.einsum("nc,nkc->nk", self.normals, self.points[:, None] - self.points[neighbours])
        thicknesses = np.where(is_opposite & (separations > 0), (separations - 2 * _SIDE_OFFSET).clip(0), np.inf)
        self._thickness = thicknesses.min(axis=1)

    def compute_signed_distances(self, queries: np.ndarray, min_thickness: float) -> np.ndarray:
        """Return (Q,) distances, positive inside, to the solid with parts under `min_thickness` dilated to it."""
        nearest, queries = find_knn(queries, self.points, 4), queries.astype(float)
        distances = _compute_face_distances(self._vertices, self._faces, queries, self._face_indices[nearest])
        dilation = (min_thickness - self._thickness[nearest]).clip(0).mean(1) / 2
        return np.where(self._find_enclosed(queries), distances, -distances) + dilation

    def _find_enclosed(self, queries: np.ndarray) -> np.ndarray:
        undecided, enclosed = np.arange(len(queries)), np.zeros(len(queries), bool)
        for basis in self._bases:
            undecided = undecided[_cast_rays(self._vertices @ basis, self._faces, queries[undecided] @ basis) == 3]
        enclosed[undecided] = True
        return enclosed


@compile_kernel
def _get_bin(value: float) -> int:
    return min(max(int((value + 0.55) / 1.1 * _BIN_COUNT), 0), _BIN_COUNT - 1)


@compile_kernel
def _cast_rays(vertices: np.ndarray, faces: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return (Q,) bit masks: 1 if the query's +z ray hits a face, and 2 if its -z ray does."""
    starts, keys = np.zeros(_BIN_COUNT**2 + 1, np.int64), np.empty(len(queries), np.int64)
    for index in range(len(queries)):
        keys[index] = _get_bin(queries[index, 0]) * _BIN_COUNT + _get_bin(queries[index, 1])
        starts[keys[index] + 1] += 1
    starts = np.cumsum(starts)
    cursors, slots = starts.copy(), np.empty(len(queries), np.int64)
    binned, hits = np.empty((3, len(queries)), np.float32), np.zeros(len(queries), np.int32)
    for index in range(len(queries)):
        slots[index] = cursors[keys[index]]
        cursors[keys[index]] += 1
        for axis in range(3):
            binned[axis, slots[index]] = queries[index, axis]
    xs, ys, zs = binned[0], binned[1], binned[2]
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, ay, az = np.float32(vertices[a, 0]), np.float32(vertices[a, 1]), np.float32(vertices[a, 2])
        ux, uy, uz = np.float32(vertices[b, 0]) - ax, np.float32(vertices[b, 1]) - ay, np.float32(vertices[b, 2]) - az
        vx, vy, vz = np.float32(vertices[c, 0]) - ax, np.float32(vertices[c, 1]) - ay, np.float32(vertices[c, 2]) - az
        if abs(ux * vy - uy * vx) < 1e-12:
            continue
        inverse = np.float32(1) / (ux * vy - uy * vx)
        low_y, high_y = _get_bin(ay + min(0.0, float(uy), float(vy))), _get_bin(ay + max(0.0, float(uy), float(vy)))
        for row in range(
            _get_bin(ax + min(0.0, float(ux), float(vx))), _get_bin(ax + max(0.0, float(ux), float(vx))) + 1
        ):
            start, end = starts[row * _BIN_COUNT + low_y], starts[row * _BIN_COUNT + high_y + 1]
            for slot in range(np.uint64(start), np.uint64(end)):
                px, py = xs[slot] - ax, ys[slot] - ay
                s, t = (px * vy - py * vx) * inverse, (ux * py - uy * px) * inverse
                covers = (s >= 0) & (t >= 0) & (s + t <= 1)
                hits[slot] |= np.int32(covers) * (np.int32(1) if s * uz + t * vz > zs[slot] - az else np.int32(2))
    return hits[slots]


@compile_kernel
def _compute_squared_segment_distance(px: float, py: float, pz: float, dx: float, dy: float, dz: float) -> float:
    t = min(max((px * dx + py * dy + pz * dz) / (dx * dx + dy * dy + dz * dz + 1e-20), 0.0), 1.0)
    return (px - t * dx) ** 2 + (py - t * dy) ** 2 + (pz - t * dz) ** 2


@compile_kernel
def _compute_face_distances(
    vertices: np.ndarray, faces: np.ndarray, queries: np.ndarray, candidates: np.ndarray
) -> np.ndarray:
    """Return each query's distance to the nearest of its (Q, K) candidate faces."""
    squared = np.full(len(queries), np.inf)
    for index in range(len(queries)):
        for face in candidates[index]:
            a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
            ax, ay, az = vertices[a, 0], vertices[a, 1], vertices[a, 2]
            ux, uy, uz = vertices[b, 0] - ax, vertices[b, 1] - ay, vertices[b, 2] - az
            vx, vy, vz = vertices[c, 0] - ax, vertices[c, 1] - ay, vertices[c, 2] - az
            px, py, pz = queries[index, 0] - ax, queries[index, 1] - ay, queries[index, 2] - az
            nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
            norm = nx * nx + ny * ny + nz * nz + 1e-30
            s = ((py * vz - pz * vy) * nx + (pz * vx - px * vz) * ny + (px * vy - py * vx) * nz) / norm
            t = ((uy * pz - uz * py) * nx + (uz * px - ux * pz) * ny + (ux * py - uy * px) * nz) / norm
            if s >= 0 and t >= 0 and s + t <= 1:
                squared[index] = min(squared[index], (px * nx + py * ny + pz * nz) ** 2 / norm)
            else:
                squared[index] = min(
                    squared[index],
                    _compute_squared_segment_distance(px, py, pz, ux, uy, uz),
                    _compute_squared_segment_distance(px, py, pz, vx, vy, vz),
                    _compute_squared_segment_distance(px - ux, py - uy, pz - uz, vx - ux, vy - uy, vz - uz),
                )
    return np.sqrt(squared)
