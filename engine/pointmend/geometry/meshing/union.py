"""The union, as one closed solid, of parts that overlap, touch, are disconnected or have no thickness."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.meshing.isosurface import build_offset_surface
from pointmend.geometry.meshing.proximity import compute_offsets_to_mesh
from pointmend.geometry.meshing.topology import MeshArrays, label_vertex_components
from pointmend.geometry.sampling import sample_surface

if TYPE_CHECKING:
    from manifold3d import Manifold

# Lengths are fractions of the mesh's diagonal.
_SHEET_HALF_THICKNESS = 0.003
_STRUT_RADIUS = 0.003
_WELD_TOLERANCE = 1e-5
_MAX_STRUT_COUNT = 200
_OFFSET_RADIUS = 0.006


def compute_mesh_union(vertices: np.ndarray, faces: np.ndarray, overlap: float) -> "Manifold":
    """Return the union of the parts of a unit-sized mesh. Cavities are filled, and struts join disconnected parts.

    Each part is first enlarged by about `overlap`, so that touching parts merge.
    """
    from manifold3d import Manifold, OpType

    rng, parts = np.random.default_rng(0), []
    for part in _make_solids(vertices.astype(float), faces):
        low, high = np.reshape(part.bounding_box(), (2, 3))
        # Random scale factors prevent coplanar faces.
        scale_factors = 1 + np.minimum(overlap * rng.uniform(1, 2, 3) / (high - low + 1e-12), 1)
        parts.append(part.translate(-(low + high) / 2).scale(scale_factors).translate((low + high) / 2))
    shells = _fill_cavities(Manifold.batch_boolean(parts, OpType.Add).simplify(10 * _WELD_TOLERANCE))
    if not shells:
        raise PointmendError("the model has no surface")
    if len(shells) > 1:
        shells = _fill_cavities(Manifold.batch_boolean([*shells, *_make_struts(shells[:_MAX_STRUT_COUNT])], OpType.Add))
    return shells[0]


def to_mesh_arrays(solid: "Manifold") -> MeshArrays:
    mesh = solid.to_mesh64()
    return np.array(mesh.vert_properties[:, :3]), np.array(mesh.tri_verts, np.int32)


def _fill_cavities(solid: "Manifold") -> list["Manifold"]:
    """Return the outer shells of `solid`, by descending area."""
    from manifold3d import Manifold, OpType

    shells = list(_split_shells(solid))
    outer = [shell for shell, outward in shells if outward]
    if 1 < len(outer) < len(shells):  # a shell may lie inside another's cavity
        outer = [shell for shell, outward in _split_shells(Manifold.batch_boolean(outer, OpType.Add)) if outward]
    return sorted(outer, key=lambda shell: -shell.surface_area())


def _split_shells(solid: "Manifold") -> Iterator[tuple["Manifold", bool]]:
    """Yield each connected shell and whether it faces outwards. `decompose` does not separate cavities."""
    from manifold3d import Manifold, Mesh64

    for vertices, faces in _split_components(*to_mesh_arrays(solid)):
        yield Manifold(Mesh64(vertices, faces.astype(np.uint64))), _compute_volume(vertices, faces) > 0


def _split_components(vertices: np.ndarray, faces: np.ndarray) -> Iterator[MeshArrays]:
    labels = label_vertex_components(faces, len(vertices))[faces[:, 0]]
    order = np.argsort(labels, kind="stable")
    for component_faces in np.split(faces[order], np.flatnonzero(np.diff(labels[order])) + 1) if len(faces) else ():
        used, corners = np.unique(component_faces, return_inverse=True)
        yield vertices[used], corners.reshape(-1, 3)


def _compute_volume(vertices: np.ndarray, faces: np.ndarray) -> float:
    return float(np.linalg.det(vertices[faces] - vertices[0]).sum() / 6)


def _make_struts(shells: list["Manifold"]) -> Iterator["Manifold"]:
    """Yield struts that join `shells` in a minimum spanning tree, by Prim's algorithm."""
    from manifold3d import Manifold

    meshes, rng = [to_mesh_arrays(shell) for shell in shells], np.random.default_rng(0)
    ends = np.stack([_sample_endpoints(Mesh(vertices.astype(np.float32), faces), rng) for vertices, faces in meshes])
    offsets, unconnected, newest = np.full(ends.shape, np.inf), list(range(1, len(shells))), 0
    corners = _STRUT_RADIUS * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)
    while unconnected:
        new_offsets = compute_offsets_to_mesh(ends[unconnected].reshape(-1, 3), *meshes[newest]).reshape(
            len(unconnected), -1, 3
        )
        nearer = np.square(new_offsets).sum(axis=2) < np.square(offsets[unconnected]).sum(axis=2)
        offsets[unconnected] = np.where(nearer[..., None], new_offsets, offsets[unconnected])
        index, end = divmod(int(np.square(offsets[unconnected]).sum(axis=2).argmin()), ends.shape[1])
        newest = unconnected.pop(index)
        start = ends[newest, end]
        yield Manifold.hull_points(np.vstack([start + corners, start + offsets[newest, end] + corners]))


def _sample_endpoints(mesh: Mesh, rng: np.random.Generator) -> np.ndarray:
    return np.vstack([sample_surface(mesh, 32, rng), np.resize(rng.permutation(mesh.vertices), (32, 3))])


def _make_solids(vertices: np.ndarray, faces: np.ndarray) -> Iterator["Manifold"]:
    """Yield a solid per component: unchanged if closed, else welded, else thickened, else offset."""
    remaining = list(_split_components(vertices, faces))
    for repair in (None, _weld_vertices, _thicken_sheet):
        if repair is _weld_vertices and remaining:
            remaining = list(_split_components(*_weld_vertices(*_concatenate_meshes(remaining))))
        solids = [_make_solid(*(_thicken_sheet(*part) if repair is _thicken_sheet else part)) for part in remaining]
        yield from (solid for solid in solids if solid is not None)
        remaining = [part for part, solid in zip(remaining, solids, strict=True) if solid is None]
    if remaining:
        vertices, faces = _concatenate_meshes(remaining)
        points = sample_surface(Mesh(vertices.astype(np.float32), faces), 60_000, np.random.default_rng(0))
        if len(np.unique(points[:100], axis=0)) == 100:  # otherwise the faces have no area
            parts = _split_components(*build_offset_surface(points, _OFFSET_RADIUS))
            yield from filter(None, (_make_solid(*part) for part in parts))


def _concatenate_meshes(parts: list[MeshArrays]) -> MeshArrays:
    starts = np.cumsum([0, *(len(vertices) for vertices, _ in parts[:-1])])
    faces = np.vstack([faces + start for (_, faces), start in zip(parts, starts, strict=True)])
    return np.vstack([vertices for vertices, _ in parts]), faces


def _weld_vertices(vertices: np.ndarray, faces: np.ndarray) -> MeshArrays:
    _, first, inverse = np.unique(np.rint(vertices / _WELD_TOLERANCE), axis=0, return_index=True, return_inverse=True)
    faces = first[inverse.ravel()][faces]
    return vertices, faces[(faces != faces[:, [1, 2, 0]]).all(axis=1)]


def _make_solid(vertices: np.ndarray, faces: np.ndarray) -> "Manifold | None":
    """Return the solid that `faces` enclose, or None if they are open or have no volume. They may be wound inwards."""
    from manifold3d import Manifold, Mesh64

    starts, ends, count = faces.ravel(), faces[:, [1, 2, 0]].ravel(), len(vertices)
    edges = np.unique(starts * count + ends)
    volume = _compute_volume(vertices, faces)
    if abs(volume) < 1e-12 or len(edges) < len(starts) or not np.array_equal(edges, np.sort(ends * count + starts)):
        return None
    return Manifold(Mesh64(vertices, np.ascontiguousarray(faces if volume > 0 else faces[:, ::-1], np.uint64)))


def _thicken_sheet(vertices: np.ndarray, faces: np.ndarray) -> MeshArrays:
    """Return a sheet extruded to both sides, with side faces along its boundary edges."""
    count, normals = len(vertices), np.zeros_like(vertices)
    a, b, c = vertices[faces.T]
    np.add.at(normals, faces, np.cross(b - a, c - a)[:, None])
    normals *= _SHEET_HALF_THICKNESS / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30)
    starts, ends = faces.ravel(), faces[:, [1, 2, 0]].ravel()
    boundary_mask = ~np.isin(starts * count + ends, ends * count + starts)
    starts, ends = starts[boundary_mask], ends[boundary_mask]
    walls = [
        np.column_stack(columns) for columns in ((ends, starts, starts + count), (ends, starts + count, ends + count))
    ]
    return np.vstack([vertices + normals, vertices - normals]), np.vstack([faces, faces[:, ::-1] + count, *walls])
