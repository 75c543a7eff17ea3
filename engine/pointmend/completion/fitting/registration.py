"""Robust Gauss-Newton registration of a parametric shape to a `FitTarget`: pose, scale and shape parameters.

The cost is the mean distance in both directions, plus a penalty on anisotropic scale.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pointmend.completion.fitting.parametric import ParametricShape
from pointmend.completion.fitting.target import FitTarget
from pointmend.geometry.frame import make_yaw_rotation
from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.meshing.proximity import find_closest_points
from pointmend.geometry.meshing.topology import compute_face_normal

_POSE_DOF = 7  # three translations, three scale factors and the yaw
_HUBER_SCALE = 0.005  # distances below this cost quadratically
_QUADRATIC_WEIGHT = 10.0  # weight of the squared distance, which keeps distant parts from being ignored
_BACKWARD_WEIGHT = 1.1
_DISC_RADIUS = 0.008  # point spacing of the completion: a sample within this tangential distance is on its surface
_ANISOTROPY_WEIGHT = 0.02
_GROUND_WEIGHT = 1.0
_DAMPING = 2e-3
_OVERRELAXATION = 1.4  # iteratively reweighted steps undershoot
_SAMPLE_COUNT = 512
_BARYCENTRICS = np.random.default_rng(0).dirichlet((1, 1, 1), _SAMPLE_COUNT).astype(np.float32)


class FitPrior(NamedTuple):
    """Cost terms of a shape that are known before registration."""

    bias: float = 1.0  # multiplies its cost
    complexity: float = 0.0  # makes the bias grow with the cost, since a complex shape roughly fits any noisy scan
    rigidity: float = 1.0
    on_ground: bool = False  # the shape must touch the known ground plane


@dataclass(frozen=True, eq=False)
class PosedShape:
    """A shape in the target's frame: scaled along its local axes, rotated about z, then translated."""

    shape: ParametricShape
    scales: np.ndarray  # (3,)
    yaw: float
    translation: np.ndarray  # (3,)
    prior: FitPrior
    cost: float = np.inf

    def transform_vertices(self, vertices: np.ndarray) -> np.ndarray:
        return (vertices @ (self.scales[:, None] * make_yaw_rotation(self.yaw)) + self.translation).astype(np.float32)

    @property
    def vertices(self) -> np.ndarray:
        return self.transform_vertices(self.shape.mesh.vertices)


class Correspondences(NamedTuple):
    """Surface points of a mesh, each with the direction and distance to its target."""

    faces: np.ndarray  # (M,)
    barycentrics: np.ndarray  # (M, 3) barycentric
    directions: np.ndarray  # (M, 3) unit vectors
    distances: np.ndarray  # (M,)
    weights: np.ndarray  # (M,) IRLS weights of the squared distances
    cost: float


def find_correspondences(
    target: FitTarget, vertices: np.ndarray, faces: np.ndarray, fraction: float = 1.0
) -> Correspondences:
    """Return the correspondences between `target` and a mesh in both directions, for `fraction` of the queries and
    samples."""
    queries, weights = (array[: int(len(array) * fraction)] for array in (target.queries, target.weights))
    face_indices, barycentrics = find_closest_points(queries, vertices, faces)
    sample_barycentrics = _BARYCENTRICS[: int(_SAMPLE_COUNT * fraction)]
    sample_faces, samples = _sample_surface(vertices, faces, sample_barycentrics)
    neighbours, penalties = target.find_nearest(samples)
    face_indices = np.concatenate([face_indices, sample_faces])
    barycentrics = np.concatenate([barycentrics, sample_barycentrics])
    weights = np.concatenate([weights / fraction, penalties * (_BACKWARD_WEIGHT / len(samples))])
    targets = np.concatenate([queries, neighbours])
    return Correspondences(
        face_indices,
        barycentrics,
        *_compute_residuals(
            vertices,
            faces,
            face_indices,
            barycentrics,
            targets,
            weights,
            len(queries),
            _QUADRATIC_WEIGHT * target.completion_weight,
        ),
    )


def build_normal_equations(
    correspondences: Correspondences, faces: np.ndarray, derivatives: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (K, K) matrix and (K,) right-hand side for K parameters, given the vertices' (V, 3, K)
    `derivatives`."""
    jacobian = _compute_residual_jacobian(
        faces, correspondences.faces, correspondences.barycentrics, correspondences.directions, derivatives
    )
    weighted = jacobian.T * correspondences.weights
    return (weighted @ jacobian).astype(float), (weighted @ correspondences.distances).astype(float)


def score_shape(target: FitTarget, posed: PosedShape, fraction: float = 1.0) -> PosedShape:
    vertices, prior = posed.vertices, posed.prior
    cost = find_correspondences(target, vertices, posed.shape.mesh.faces, fraction).cost
    cost += _ANISOTROPY_WEIGHT * prior.rigidity * 3 * np.log(posed.scales).var()
    cost += _GROUND_WEIGHT * _compute_ground_offset(target, posed, vertices) ** 2
    return replace(posed, cost=prior.bias * cost * (1 + prior.complexity * cost))


def register_shape(
    target: FitTarget, posed: PosedShape, steps: int, fraction: float = 1.0, fit_parameters: bool = False
) -> PosedShape:
    """Optimise the translation, yaw and scales of `posed` for `steps` steps, and with `fit_parameters` its
    shape too."""
    shape, faces = posed.shape, posed.shape.mesh.faces
    base_vertices = shape.mesh.vertices
    sites, derivatives = (
        shape.compute_derivatives() if fit_parameters else ([], np.zeros((len(base_vertices), 3, 0), np.float32))
    )
    initial = np.array([shape.parameters[site] for site in sites])
    parameters, count = initial.copy(), _POSE_DOF + len(sites)
    regulariser = np.zeros((count, count))
    regulariser[3:6, 3:6] = _ANISOTROPY_WEIGHT * posed.prior.rigidity * (np.eye(3) - 1 / 3)
    for _ in range(steps):
        vertices = posed.transform_vertices(
            base_vertices + derivatives @ (parameters - initial).astype(np.float32) if sites else base_vertices
        )
        axes, centre = make_yaw_rotation(posed.yaw), (vertices.max(axis=0) + vertices.min(axis=0)) / 2
        jacobian = _compute_vertex_jacobian(vertices - centre, axes, posed.scales, derivatives)
        matrix, rhs = build_normal_equations(find_correspondences(target, vertices, faces, fraction), faces, jacobian)
        matrix += regulariser + _DAMPING * np.eye(count)
        rhs[3:6] -= regulariser[3:6, 3:6] @ np.log(posed.scales)
        if posed.prior.on_ground or _compute_ground_offset(target, posed, vertices):
            bottom_jacobian = jacobian[vertices[:, 2].argmin(), 2]
            matrix += _GROUND_WEIGHT * np.outer(bottom_jacobian, bottom_jacobian)
            rhs += _GROUND_WEIGHT * bottom_jacobian * _compute_ground_offset(target, posed, vertices)
        # Hold a parameter fixed if it is at a bound and the gradient points outwards.
        clamped = _POSE_DOF + np.flatnonzero(
            ((parameters <= 0) & (rhs[_POSE_DOF:] < 0)) | ((parameters >= 1) & (rhs[_POSE_DOF:] > 0))
        )
        matrix[clamped, clamped] += 1e3
        step = _OVERRELAXATION * np.linalg.solve(matrix, rhs)
        parameters = (parameters + step[_POSE_DOF:]).clip(0, 1)
        factors, yaw = np.exp(step[3:6].clip(-0.3, 0.3)), posed.yaw + step[6]
        translation = (posed.translation - centre) @ axes.T * factors @ make_yaw_rotation(yaw) + centre + step[:3]
        posed = replace(posed, scales=posed.scales * factors, yaw=yaw, translation=translation)
    return score_shape(
        target,
        replace(posed, shape=shape.with_parameters(dict(zip(sites, parameters.tolist(), strict=True)))),
        fraction,
    )


def _compute_ground_offset(target: FitTarget, posed: PosedShape, vertices: np.ndarray) -> float:
    """Return the z offset that lifts `vertices` out of the ground, or lowers them onto it if
    `posed.prior.on_ground`."""
    offset = 0.0 if target.ground is None else target.ground - float(vertices[:, 2].min())
    return offset if posed.prior.on_ground else max(offset, 0.0)


@compile_kernel
def _compute_vertex_jacobian(
    centred: np.ndarray, axes: np.ndarray, scales: np.ndarray, derivatives: np.ndarray
) -> np.ndarray:
    """Return the (V, 3, 7 + K) Jacobian of the posed vertices with respect to the pose and K shape parameters."""
    jacobian = np.zeros((len(centred), 3, _POSE_DOF + derivatives.shape[2]), np.float32)
    for vertex in range(len(centred)):
        x, y, z = centred[vertex, 0], centred[vertex, 1], centred[vertex, 2]
        jacobian[vertex, 0, 6], jacobian[vertex, 1, 6] = -y, x
        for local_axis in range(3):
            jacobian[vertex, local_axis, local_axis] = 1
            projection = x * axes[local_axis, 0] + y * axes[local_axis, 1] + z * axes[local_axis, 2]
            for axis in range(3):
                jacobian[vertex, axis, 3 + local_axis] = projection * axes[local_axis, axis]
                factor = np.float32(scales[local_axis] * axes[local_axis, axis])
                for parameter in range(derivatives.shape[2] if factor else 0):
                    jacobian[vertex, axis, _POSE_DOF + parameter] += factor * derivatives[vertex, local_axis, parameter]
    return jacobian


@compile_kernel
def _sample_surface(
    vertices: np.ndarray, faces: np.ndarray, sample_barycentrics: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (S,) face indices and (S, 3) points of samples that are stratified by area."""
    areas, total = np.empty(len(faces)), 0.0
    for face in range(len(faces)):
        x, y, z = compute_face_normal(vertices, faces[face, 0], faces[face, 1], faces[face, 2])
        total += np.sqrt(x * x + y * y + z * z)
        areas[face] = total
    face_indices = np.empty(len(sample_barycentrics), np.int64)
    points = np.zeros((len(sample_barycentrics), 3), np.float32)
    face = 0
    for sample in range(len(sample_barycentrics)):
        while face < len(faces) - 1 and areas[face] < (sample + 0.5) / len(sample_barycentrics) * total:
            face += 1
        face_indices[sample] = face
        for corner in range(3):
            for axis in range(3):
                points[sample, axis] += sample_barycentrics[sample, corner] * vertices[faces[face, corner], axis]
    return face_indices, points


@compile_kernel
def _compute_residuals(
    vertices: np.ndarray,
    faces: np.ndarray,
    face_indices: np.ndarray,
    barycentrics: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    query_count: int,
    quadratic_weight: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    directions, distances = targets.copy(), np.empty(len(face_indices), np.float32)
    robust_weights, cost = np.empty(len(face_indices), np.float32), 0.0
    for match in range(len(face_indices)):
        a, b, c = faces[face_indices[match], 0], faces[face_indices[match], 1], faces[face_indices[match], 2]
        for axis in range(3):
            directions[match, axis] -= (
                barycentrics[match, 0] * vertices[a, axis]
                + barycentrics[match, 1] * vertices[b, axis]
                + barycentrics[match, 2] * vertices[c, axis]
            )
        x, y, z = directions[match, 0], directions[match, 1], directions[match, 2]
        if match >= query_count:
            # Treat the target point as a small disc parallel to the face.
            nx, ny, nz = compute_face_normal(vertices, a, b, c)
            height = (x * nx + y * ny + z * nz) / max(nx * nx + ny * ny + nz * nz, 1e-30)
            x, y, z = x - height * nx, y - height * ny, z - height * nz
            excess = max(1 - _DISC_RADIUS / max(np.sqrt(x * x + y * y + z * z), 1e-12), 0.0)
            x, y, z = x * excess + height * nx, y * excess + height * ny, z * excess + height * nz
        distance = max(np.sqrt(x * x + y * y + z * z), 1e-12)
        directions[match, 0], directions[match, 1], directions[match, 2] = x / distance, y / distance, z / distance
        smoothed = np.sqrt(distance**2 + _HUBER_SCALE**2)
        distances[match], robust_weights[match] = distance, weights[match] * (0.5 / smoothed + quadratic_weight)
        cost += weights[match] * (smoothed - _HUBER_SCALE + quadratic_weight * distance**2)
    return directions, distances, robust_weights, cost


@compile_kernel
def _compute_residual_jacobian(
    faces: np.ndarray,
    face_indices: np.ndarray,
    barycentrics: np.ndarray,
    directions: np.ndarray,
    derivatives: np.ndarray,
) -> np.ndarray:
    """Return the (M, K) derivatives of each surface point's position along its row of `directions`."""
    jacobian = np.zeros((len(face_indices), derivatives.shape[2]), np.float32)
    for match in range(len(face_indices)):
        for corner in range(3):
            vertex = faces[face_indices[match], corner]
            for axis in range(3):
                factor = barycentrics[match, corner] * directions[match, axis]
                for parameter in range(derivatives.shape[2]):
                    jacobian[match, parameter] += factor * derivatives[vertex, axis, parameter]
    return jacobian
