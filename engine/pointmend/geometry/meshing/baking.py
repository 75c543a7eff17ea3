"""Baking of a cloud's colours into a mesh's texture."""

from dataclasses import replace

import numpy as np

from pointmend.geometry.box import compute_diagonal
from pointmend.geometry.cloud import Cloud, Mesh, Texture
from pointmend.geometry.colors import estimate_spacing, fill_colors
from pointmend.geometry.meshing.atlas import build_atlas

_TEXELS_PER_SPACING = 2
_MAX_TEXEL_SIZE = 0.004  # as a fraction of the diagonal


def bake_texture(mesh: Mesh, cloud: Cloud) -> Mesh:
    """Return the closed `mesh` with a texture that resolves the points of `cloud`, if they have colours."""
    if cloud.colors is None:
        return mesh
    points = (cloud.points + (cloud.origin - mesh.origin)).astype(np.float32)
    texel_size = min(estimate_spacing(points) / _TEXELS_PER_SPACING, _MAX_TEXEL_SIZE * compute_diagonal(mesh.vertices))
    atlas = build_atlas(mesh.vertices, mesh.faces, texel_size)
    colors = fill_colors(points, cloud.colors, atlas.positions)
    # The mean colour between the charts keeps low mipmap levels from darkening.
    image = np.full((*atlas.covered_mask.shape, 3), colors.mean(axis=0), np.uint8)
    image[atlas.covered_mask] = colors
    return replace(mesh, texture=Texture(atlas.uv, image))
