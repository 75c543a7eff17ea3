"""Points on the surface of a mesh."""

import numpy as np

from pointmend.geometry.cloud import Cloud, Mesh


def _compute_area_normals(corners: np.ndarray) -> np.ndarray:
    """Return the (F, 3) normals of the (F, 3, 3) triangles `corners`, each with a length of twice the area."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def find_large_faces(mesh: Mesh) -> tuple[np.ndarray, float]:
    """Return the (F,) mask of faces whose vertices are sparser than a 2,048-point sample, and their area fraction."""
    corners = mesh.vertices[mesh.faces].astype(float)
    areas = np.linalg.norm(_compute_area_normals(corners), axis=1) / 2
    longest_squared = np.square(corners - corners[:, [1, 2, 0]]).sum(axis=2).max(axis=1)
    large_mask = longest_squared > 9 * areas.sum() / 2048
    return large_mask, float(areas[large_mask].sum() / (areas.sum() or 1))


def sample_surface_cloud(mesh: Mesh, count: int, rng: np.random.Generator) -> Cloud:
    """Return `count` shuffled points, uniform by area, with normals, colours and their nearest vertices as `rows`."""
    corners = mesh.vertices[mesh.faces].astype(float)
    normals = _compute_area_normals(corners)
    lengths = np.linalg.norm(normals, axis=1)
    cumulative = np.cumsum(lengths)
    if not cumulative[-1] > 0:
        raise ValueError("the mesh has no area")
    ranks = rng.permutation(count)
    quantiles = (ranks + 0.5) / count * cumulative[-1]
    faces = np.searchsorted(cumulative, quantiles)
    # A Fibonacci lattice covers each face more uniformly than random sampling.
    radial = np.sqrt(np.clip((cumulative[faces] - quantiles) / lengths[faces], 0, 1))
    lateral = (ranks * (np.sqrt(5) - 1) / 2 + rng.random()) % 1
    weights = np.column_stack([1 - radial, radial * lateral, radial * (1 - lateral)])
    colors = None if mesh.colors is None else np.einsum("nk,nkc->nc", weights, mesh.colors[mesh.faces[faces]])
    return Cloud(
        np.einsum("nk,nkc->nc", weights, corners[faces]).astype(np.float32),
        mesh.origin,
        colors=None if colors is None else np.rint(colors).astype(np.uint8),
        normals=(normals[faces] / lengths[faces, None]).astype(np.float32),
        rows=mesh.faces[faces, weights.argmax(axis=1)],
    )
