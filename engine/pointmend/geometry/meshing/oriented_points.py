"""Consistent orientation of normals, and two implicit surfaces from them: moving least squares and Poisson."""

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel

_PROPAGATION_STEPS = 30
_PADDING = 10  # cells between the periodic copies of the grid


@compile_kernel
def propagate_orientations(
    points: np.ndarray, normals: np.ndarray, orientations: np.ndarray, neighbours: np.ndarray, thickness: float
) -> np.ndarray:
    """Return (N,) `orientations`, from -1 to 1, averaged along the surface over the (N, K) `neighbours`.

    A neighbour that is more than `thickness` off the tangent planes lies on another wall, and has little weight.
    """
    weights = np.empty(neighbours.shape, np.float32)
    for point in range(len(points)):
        total = 1e-9
        for rank in range(neighbours.shape[1]):
            other, cosine, height, other_height = np.uint64(neighbours[point, rank]), 0.0, 0.0, 0.0
            for axis in range(3):
                cosine += normals[point, axis] * normals[other, axis]
                height += normals[point, axis] * (points[other, axis] - points[point, axis])
                other_height += normals[other, axis] * (points[other, axis] - points[point, axis])
            # On a curved surface the two heights cancel.
            separation = (height + np.sign(cosine) * other_height) / (2 * thickness)
            weights[point, rank] = cosine**3 / (1 + separation**4)
            total += abs(weights[point, rank])
        for rank in range(neighbours.shape[1]):
            weights[point, rank] /= total
    current = orientations.copy()
    for _ in range(_PROPAGATION_STEPS):
        previous, current = current, np.zeros_like(current)
        for point in range(len(points)):
            for rank in range(neighbours.shape[1]):
                current[point] += weights[point, rank] * previous[np.uint64(neighbours[point, rank])]
    return current


@compile_kernel
def interpolate_planes(
    queries: np.ndarray, neighbours: np.ndarray, points: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    """Implicit moving least squares over each query's (Q, K) `neighbours`, nearest first.

    `normals` point outwards, and their lengths are confidences. Return (3, Q): the signed distance, positive inside;
    the length of the mean normal, which is 1 only on a confident, smooth surface; and the nearest point's distance.
    """
    count = neighbours.shape[1]
    result, offsets, squared = np.empty((3, len(queries)), np.float32), np.empty((count, 3)), np.empty(count)
    for query in range(len(queries)):
        for rank in range(count):
            squared[rank] = 0
            for axis in range(3):
                offsets[rank, axis] = points[np.uint64(neighbours[query, rank]), axis] - queries[query, axis]
                squared[rank] += offsets[rank, axis] ** 2
        depth = total = x = y = z = 0.0
        for rank in range(count):
            point, weight = np.uint64(neighbours[query, rank]), squared[count - 1] - squared[rank] + 1e-9
            nx, ny, nz = weight * normals[point, 0], weight * normals[point, 1], weight * normals[point, 2]
            depth += nx * offsets[rank, 0] + ny * offsets[rank, 1] + nz * offsets[rank, 2]
            total, x, y, z = total + weight, x + nx, y + ny, z + nz
        result[0, query], result[1, query] = depth / total, np.sqrt(x * x + y * y + z * z) / total
        result[2, query] = np.sqrt(squared[0])
    return result


def solve_poisson(positions: np.ndarray, normals: np.ndarray, prior: np.ndarray, prior_length: float) -> np.ndarray:
    """Return the indicator function, 1 inside, whose gradient best matches the outward `normals` at `positions`.

    Lengths are in cells, and each normal's length is its sample's area. Over distances of more than about
    `prior_length`, the result tends to the volume `prior`, which has the grid's shape.
    """
    from scipy import fft

    shape = tuple(fft.next_fast_len(size + _PADDING, real=True) for size in prior.shape)
    source = _splat_divergence(positions.astype(float), normals.astype(float), *shape)
    interior = tuple(slice(size) for size in prior.shape)
    source[interior] += prior / prior_length**2
    x, y, z = (np.float32(4) * np.sin(np.pi * np.arange(size, dtype=np.float32) / size) ** 2 for size in shape)
    eigenvalues = x[:, None, None] + y[:, None] + z[: shape[2] // 2 + 1] + np.float32(prior_length**-2)
    return fft.irfftn(fft.rfftn(source) / eigenvalues, shape)[interior]


@compile_kernel
def _splat_divergence(positions: np.ndarray, normals: np.ndarray, size_x: int, size_y: int, size_z: int) -> np.ndarray:
    """Return the divergence of the normals, each as two opposite charges half a cell to either side of its point."""
    divergence = np.zeros((size_x, size_y, size_z), np.float32)
    for point in range(len(positions)):
        area = np.sqrt(normals[point, 0] ** 2 + normals[point, 1] ** 2 + normals[point, 2] ** 2) + 1e-30
        for side in (-0.5, 0.5):
            x = positions[point, 0] + side * normals[point, 0] / area
            y = positions[point, 1] + side * normals[point, 1] / area
            z = positions[point, 2] + side * normals[point, 2] / area
            for corner in range(8):
                i, j, k = int(x) + (corner >> 2), int(y) + (corner >> 1 & 1), int(z) + (corner & 1)
                divergence[i, j, k] -= 2 * side * area * (1 - abs(x - i)) * (1 - abs(y - j)) * (1 - abs(z - k))
    return divergence
