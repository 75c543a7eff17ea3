"""Conversion of a mesh to points: its vertices, or surface samples where its faces are large."""

from dataclasses import replace

import numpy as np

from pointmend.formats.raw_data import RawPointData
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.surface import find_large_faces, sample_surface_cloud

_SAMPLE_COUNT = 16_384
_MAX_LARGE_FACE_FRACTION = 0.1  # of the surface area; above it, the faces are sampled


def build_mesh(raw: RawPointData, vertices: Cloud) -> Mesh:
    """Return the mesh of `vertices` and `raw.faces`, excluding faces that reference a dropped row."""
    faces = np.zeros((0, 3), np.int32) if raw.faces is None else raw.faces
    if vertices.rows is not None and faces.size:
        faces = vertices.to_rows(np.arange(len(vertices)), -1)[faces]
        faces = faces[(faces >= 0).all(axis=1)]
    return Mesh(vertices.points, faces.astype(np.int32), vertices.origin, vertices.colors)


def sample_uniform_points(mesh: Mesh, vertices: Cloud, *, keep_unreferenced: bool = True) -> Cloud:
    """Return uniform points on `mesh`: its unique vertices, or surface samples if its faces are large."""
    if find_large_faces(mesh)[1] > _MAX_LARGE_FACE_FRACTION:
        # Many unreferenced vertices are a point cloud in the same file; a few are modelling artefacts.
        unreferenced = np.setdiff1d(np.arange(len(vertices)), mesh.faces)
        is_cloud = keep_unreferenced and len(unreferenced) >= max(200, 0.1 * len(vertices))
        return _sample_faces(mesh, vertices, max(_SAMPLE_COUNT, len(vertices)), unreferenced if is_cloud else None)
    if len(vertices) < 2 * len(mesh.faces):
        return vertices
    # A triangle soup, as in STL, repeats each vertex about six times.
    return vertices.select_points(np.sort(np.unique(vertices.points.view("V12"), return_index=True)[1]))


def append_face_samples(mesh: Mesh, vertices: Cloud) -> Cloud:
    """Return all `vertices` in order, followed by samples of the large faces."""
    large_mask, area_fraction = find_large_faces(mesh)
    if area_fraction <= _MAX_LARGE_FACE_FRACTION:
        return vertices
    return _sample_faces(
        replace(mesh, faces=mesh.faces[large_mask]),
        vertices,
        round(area_fraction * _SAMPLE_COUNT),
        np.arange(len(vertices)),
    )


def _sample_faces(mesh: Mesh, vertices: Cloud, count: int, vertex_indices: np.ndarray | None = None) -> Cloud:
    """Return the vertices at `vertex_indices`, then `count` samples with the row and fields of their nearest vertex."""
    samples = sample_surface_cloud(mesh, count, np.random.default_rng(0))
    vertex_indices = np.zeros(0, np.intp) if vertex_indices is None else vertex_indices
    combined = vertices.select_points(np.append(vertex_indices, samples.from_rows(np.arange(len(vertices)))))
    combined.points[len(vertex_indices) :] = samples.points
    if combined.colors is not None:
        combined.colors[len(vertex_indices) :] = samples.colors
    return combined if len(vertex_indices) else replace(combined, normals=samples.normals)
