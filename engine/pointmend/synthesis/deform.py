"""Shape augmentation: scaling, warping and splicing. Meshes are z up and face +x."""

import numpy as np
from scipy.spatial.transform import Rotation

from pointmend.geometry.cloud import Mesh, split_origin


def normalise_mesh(mesh: Mesh) -> Mesh:
    """Return `mesh` centred on its bounding box and scaled to a diagonal of 1."""
    vertices, _ = split_origin(mesh.vertices)
    return Mesh(vertices / np.float32(2 * np.linalg.norm(_compute_half_extents(vertices))), mesh.faces)


def _compute_half_extents(centred: np.ndarray) -> np.ndarray:
    return np.array([column.max() for column in centred.T])


def scale_randomly(mesh: Mesh, rng: np.random.Generator, magnitude: float) -> Mesh:
    """Scale each axis by up to exp(±`magnitude`), and randomly mirror y. A square footprint stays square."""
    factors = np.exp(rng.uniform(-magnitude, magnitude, 3))
    half_extents = _compute_half_extents(mesh.vertices)
    if abs(half_extents[0] - half_extents[1]) < 0.03 * half_extents[0]:
        factors[1] = factors[0]
    factors[1] *= rng.choice((-1, 1))
    return normalise_mesh(Mesh(mesh.vertices * factors.astype(np.float32), mesh.faces))


def rotate_randomly(mesh: Mesh, rng: np.random.Generator) -> Mesh:
    """Rotate `mesh` by 90° about x or y, or to a uniformly random orientation."""
    right_angle = Rotation.from_rotvec(np.eye(3)[rng.integers(2)] * np.pi / 2)
    rotation = Rotation.from_quat(rng.normal(size=4)) if rng.random() < 0.5 else right_angle
    return normalise_mesh(Mesh(rotation.apply(mesh.vertices).astype(np.float32), mesh.faces))


def warp_randomly(mesh: Mesh, rng: np.random.Generator, magnitude: float) -> Mesh:
    """Warp the normalised `mesh` piecewise linearly in z, and sometimes taper it. Its symmetry is preserved."""
    vertices, top = mesh.vertices.copy(), max(float(mesh.vertices[:, 2].max()), 1e-6)
    relative_z = vertices[:, 2] / top
    steps = np.cumsum([0, *np.exp(rng.uniform(-2 * magnitude, 2 * magnitude, 4))])
    vertices[:, 2] = np.interp(relative_z, np.linspace(-1, 1, 5), 2 * top * steps / steps[-1])
    if rng.random() < 0.25:
        vertices[:, :2] *= 1 + rng.uniform(-magnitude, magnitude) / 2 * relative_z[:, None]
    return normalise_mesh(Mesh(vertices, mesh.faces))


def remap_axes_randomly(mesh: Mesh, rng: np.random.Generator, magnitude: float) -> Mesh:
    """Remap x and |y| of a normalised `mesh` piecewise linearly. A mesh with a square footprint is unchanged."""
    vertices, half_extents = mesh.vertices.copy(), np.maximum(_compute_half_extents(mesh.vertices), 1e-6)
    if abs(half_extents[0] - half_extents[1]) <= 0.03 * half_extents[0]:
        return mesh
    knots = np.cumsum(np.column_stack([np.zeros(2), np.exp(rng.uniform(-magnitude, magnitude, (2, 3)))]), axis=1)
    knots /= knots[:, -1:]
    x, y = (vertices[:, :2] / half_extents[:2]).T
    vertices[:, 0] = np.interp(x, np.linspace(-1, 1, 4), knots[0]) * 2 * half_extents[0]
    vertices[:, 1] = np.sign(y) * np.interp(np.abs(y), np.linspace(0, 1, 4), knots[1]) * half_extents[1]
    return normalise_mesh(Mesh(vertices, mesh.faces))


def splice_meshes(upper: Mesh, lower: Mesh, relative_z: float) -> Mesh:
    """Join the normalised meshes `upper` and `lower`, each cut at `relative_z` (0 to 1) of its height."""
    half_extents = _compute_half_extents(upper.vertices)
    cut_z = (2 * relative_z - 1) * half_extents[2]
    below = lower.vertices * (half_extents / np.maximum(_compute_half_extents(lower.vertices), 1e-6))
    above = upper.vertices.copy()
    faces_above = upper.faces[(above[upper.faces, 2] > cut_z).any(axis=1)]
    faces_below = lower.faces[(below[lower.faces, 2] < cut_z).any(axis=1)]
    above[:, 2], below[:, 2] = np.maximum(above[:, 2], cut_z), np.minimum(below[:, 2], cut_z)
    return normalise_mesh(Mesh(np.vstack([above, below]), np.vstack([faces_above, faces_below + len(above)])))
