"""The last steps of every mesh: the face limit, colours, and the scan's coordinates."""

import numpy as np

from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.colors import fill_colors
from pointmend.geometry.frame import SimilarityTransform
from pointmend.geometry.meshing.decimation import decimate_mesh
from pointmend.geometry.meshing.isosurface import build_offset_surface
from pointmend.geometry.meshing.topology import MeshArrays
from pointmend.geometry.sampling import sample_surface

_MIN_VERTEX_DISTANCE = 5e-5  # of the diagonal, so that no file's rounding merges two vertices


def build_world_mesh(surface: MeshArrays, cloud: Cloud, frame: SimilarityTransform, max_faces: int | None) -> Mesh:
    """Transform the unit-sized `surface` from `frame` to the coordinates of `cloud`, and transfer its colours."""
    vertices, faces = surface if max_faces is None else limit_face_count(*surface, max_faces)
    colors = None if cloud.colors is None else fill_colors(frame.to_local(cloud.points), cloud.colors, vertices)
    local = (frame.to_world(separate_vertices(vertices)) - frame.centre).astype(np.float32)
    return Mesh(local, faces.astype(np.int32), cloud.origin + frame.centre, colors, source=cloud.source)


def limit_face_count(vertices: np.ndarray, faces: np.ndarray, max_faces: int) -> MeshArrays:
    """Decimate to `max_faces`. Every tunnel needs faces, so the surface is dilated until few enough remain."""
    result, radius = decimate_mesh(vertices, faces, max_faces), 0.012
    while len(result[1]) > max_faces:
        points = sample_surface(Mesh(vertices.astype(np.float32), faces), 40_000, np.random.default_rng(0))
        result, radius = decimate_mesh(*build_offset_surface(points, radius), max_faces), 1.6 * radius
    return result


def separate_vertices(vertices: np.ndarray) -> np.ndarray:
    """Return `vertices` with nearly coincident ones perturbed. STL joins faces by position, and would merge them."""
    from scipy.spatial import cKDTree

    vertices, rng = vertices.copy(), np.random.default_rng(0)
    distance = _MIN_VERTEX_DISTANCE * compute_diagonal(vertices)
    for _ in range(8):
        indices = cKDTree(vertices, balanced_tree=False).query_pairs(distance, output_type="ndarray")[:, 0]
        if not len(indices):
            break
        vertices[indices] += rng.normal(0, distance, (len(indices), 3))
    return vertices
