"""Sharp edges for renderers that interpolate vertex normals."""

from dataclasses import replace

import numpy as np

from pointmend.geometry.cloud import Mesh
from pointmend.geometry.meshing.topology import label_components, pair_half_edges

_MIN_SMOOTH_COSINE = np.cos(np.radians(35))


def split_at_creases(mesh: Mesh) -> Mesh:
    """Return the same closed surface, with separate vertices on the two sides of each sharp edge."""
    a, b, c = mesh.vertices[mesh.faces.T].astype(float)
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-300
    starts, (edges, twins) = mesh.faces.ravel(), pair_half_edges(mesh.faces)
    is_smooth = np.einsum("ec,ec->e", normals[edges // 3], normals[twins // 3]) > _MIN_SMOOTH_COSINE
    groups = label_components(np.array([edges, twins - twins % 3 + (twins + 1) % 3])[:, is_smooth], len(starts))
    source = np.empty(groups.max() + 1, int)
    source[groups] = starts
    colors = None if mesh.colors is None else mesh.colors[source]
    return replace(mesh, vertices=mesh.vertices[source], faces=groups.reshape(-1, 3), colors=colors)
