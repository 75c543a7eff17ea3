"""Anisotropic scale between two surfaces. A scaled copy registers to within the noise almost everywhere."""

import numpy as np

from pointmend.geometry.registration.oriented_cloud import OrientedPointCloud, transform_points
from pointmend.geometry.search import find_knn

_KERNEL_WIDTHS = (0.03, 0.02, 0.014, 0.01, 0.007, 0.007)  # per iteration, as fractions of the diagonal
_SCALE_REGULARISATION = 5e-5  # keeps the scale at 1 along directions that the scan does not constrain
_REFERENCE_NOISE = 0.005  # noisier surfaces fit best by shrinking, so their scale is regularised far more


def estimate_anisotropic_scale(moving: OrientedPointCloud, fixed: OrientedPointCloud, pose: np.ndarray) -> float:
    """Return the largest relative scale change of `moving` when it is fitted to `fixed`, starting from `pose`.

    This is point-to-plane ICP over yaw, translation, a symmetric horizontal scale matrix and a vertical scale.
    """
    points = transform_points(moving.points[moving.sample_indices], pose).astype(float)
    normals, diagonal = moving.normals[moving.sample_indices] @ pose[:3, :3].T, fixed.diagonal
    centroid, parameters = points.mean(axis=0), np.zeros(8)
    (x, y, z), zero, one = (points - centroid).T / diagonal, np.zeros(len(points)), np.ones(len(points))
    # Displacement per parameter and point: four pose parameters, then the scales xx, yy, zz and xy.
    pose_terms = [(-y, x, zero), (one, zero, zero), (zero, one, zero), (zero, zero, one)]
    displacements = np.array([*pose_terms, (x, zero, zero), (zero, y, zero), (zero, zero, z), (y, x, zero)]).transpose(
        2, 1, 0
    )
    noise_ratio = max(max(moving.noise, fixed.noise) / diagonal / _REFERENCE_NOISE, 1)
    regulariser = len(points) * np.diag(np.repeat([1e-6, _SCALE_REGULARISATION * noise_ratio**4], 4))
    for width in np.maximum(_KERNEL_WIDTHS, 1.5 * np.hypot(moving.noise, fixed.noise) / diagonal):
        transformed = points + displacements @ parameters * diagonal
        nearest = find_knn((transformed + normals * fixed.normal_offset).astype(np.float32), fixed.offset_points, 1)[
            :, 0
        ]
        fixed_normals, offsets = fixed.normals[nearest], (fixed.points[nearest] - transformed) / diagonal
        residuals, cosines = (np.einsum("nc,nc->n", fixed_normals, vectors) for vectors in (offsets, normals))
        # Exclude points beyond the boundary of `fixed`, which would bias the scale downwards.
        overlap_mask = np.square(offsets).sum(axis=1) - residuals**2 < (0.8 * fixed.spacing / diagonal) ** 2
        weights = (
            overlap_mask & ((cosines if fixed.normal_offset and moving.normal_offset else np.abs(cosines)) > 0.9)
        ) / (1 + (residuals / width) ** 2) ** 2
        jacobian = np.einsum("nc,nck->nk", fixed_normals, displacements)
        weighted = jacobian.T * weights
        parameters += np.linalg.solve(
            weighted @ jacobian + regulariser, weighted @ residuals - regulariser @ parameters
        )
    xx, yy, zz, xy = parameters[4:]
    return float(max(abs(zz), *np.abs(np.linalg.eigvalsh([[xx, xy], [xy, yy]]))))
