"""Low-order deformation of a fitted shape, which preserves its symmetry and its planar faces."""

import numpy as np
from scipy.linalg import block_diag

from pointmend.completion.fitting.registration import PosedShape, build_normal_equations, find_correspondences
from pointmend.completion.fitting.target import FitTarget
from pointmend.geometry.frame import make_yaw_rotation

_SLICE_COUNT = 6
_LATTICE = (5, 3, 3)
_STEP_COUNT = 5
_STIFFNESS, _CURVATURE_WEIGHT = 0.3, 0.5


def deform_shape(target: FitTarget, posed: PosedShape, curved: bool) -> np.ndarray:
    """Return the (V, 3) vertices of `posed`, fitted to `target` by per-axis warps and, if `curved`, a lattice."""
    initial, faces, axes = posed.vertices, posed.shape.mesh.faces, make_yaw_rotation(posed.yaw)
    local = initial @ axes.T
    extents = np.ptp(local, axis=0) + 1e-9
    local = (local - local.min(axis=0)) / extents
    # The deformation is mirror-symmetric in y.
    side, local[:, 1] = 2 * local[:, 1] - 1, np.abs(2 * local[:, 1] - 1)
    bases = [
        _compute_hat_basis(local[:, axis], _SLICE_COUNT // 2 + 1 if axis == 1 else _SLICE_COUNT + 1)
        for axis in range(3)
    ]
    # Penalise second differences between slices, or a slanted leg would zigzag.
    curvatures = [np.diff(np.eye(block.shape[1]), 2, axis=0) for block in bases]
    if curved:
        x, y, z = (_compute_hat_basis(local[:, axis], _LATTICE[axis]) for axis in range(3))
        lattice = np.einsum("vi,vj,vk->vijk", x, y, z).reshape(len(local), -1)
        bases = [np.hstack([block, lattice]) for block in bases]
    bases[1] = bases[1] * np.clip(3 * side, -1, 1)[:, None]
    # Limit the displacement along an axis with a small extent.
    amplitudes = np.minimum(extents / 0.4, 1)
    derivatives = np.concatenate(
        [(amplitudes[a] * axes[a])[:, None] * bases[a][:, None] for a in range(3)], axis=2, dtype=np.float32
    )
    curvatures = [
        np.pad(block, ((0, 0), (0, basis.shape[1] - block.shape[1])))
        for block, basis in zip(curvatures, bases, strict=True)
    ]
    stiffness = _STIFFNESS * np.eye(derivatives.shape[2]) + _CURVATURE_WEIGHT * block_diag(
        *(block.T @ block for block in curvatures)
    )
    coefficients, vertices = np.zeros(derivatives.shape[2]), initial
    for _ in range(_STEP_COUNT):
        matrix, rhs = build_normal_equations(find_correspondences(target, vertices, faces), faces, derivatives)
        coefficients += np.linalg.solve(matrix + stiffness, rhs - stiffness @ coefficients)
        vertices = initial + derivatives @ coefficients.astype(np.float32)
    return vertices


def _compute_hat_basis(coordinates: np.ndarray, count: int) -> np.ndarray:
    """Return (V, count) linear interpolation weights of `coordinates` for uniform knots on [0, 1]."""
    return np.maximum(1 - np.abs(coordinates[:, None] * (count - 1) - np.arange(count)), 0)
