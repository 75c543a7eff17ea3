"""UV atlases: charts of adjacent faces are projected along a coordinate axis, and packed into one image."""

from typing import NamedTuple

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel
from pointmend.geometry.meshing.topology import label_components, pair_half_edges

_DIRECTIONS = np.concatenate([np.eye(3), -np.eye(3)])
_MIN_PROJECTION_COSINE = 0.35  # between a face's normal and its chart's direction; it bounds the stretch
_SMOOTHING_ITERATIONS = 6
_PADDING = 3  # texels around each chart, which keep filtering from mixing charts
_MAX_IMAGE_SIZE = 2048  # approximate, along each side


class Atlas(NamedTuple):
    uv: np.ndarray  # (F, 3, 2) per corner, from 0 to 1, with the origin at the image's top left
    covered_mask: np.ndarray  # (H, W) texels in or next to a chart
    positions: np.ndarray  # (N, 3) surface position of each covered texel, in row-major order


def build_atlas(vertices: np.ndarray, faces: np.ndarray, texel_size: float) -> Atlas:
    """Return an atlas of the closed mesh without overlapping faces. `texel_size` grows if the image is too large."""
    corners = vertices[faces].astype(float)
    adjacent = np.array(pair_half_edges(faces)) // 3
    directions = _choose_directions(corners, adjacent)
    # Swapping the axes of negative directions keeps every chart's winding the same.
    axes = (directions[:, None] + np.where(directions[:, None] < 3, (2, 1), (1, 2))) % 3
    projected = np.take_along_axis(corners, axes[:, None], axis=2)
    labels = directions.copy()
    while True:
        charts = label_components(adjacent[:, labels[adjacent[0]] == labels[adjacent[1]]], len(faces))
        pixels, width, height = _pack_charts(projected, charts, texel_size)
        positions, distances, overlap_mask = _rasterise_faces(pixels, corners, width, height)
        if not overlap_mask.any():
            covered_mask = np.isfinite(distances)
            return Atlas((pixels / (width, height)).astype(np.float32), covered_mask, positions[covered_mask])
        # A chart can wind over itself like a spiral staircase. Its hidden faces become charts of their own.
        labels[overlap_mask] = len(_DIRECTIONS) + np.flatnonzero(overlap_mask)


def _choose_directions(corners: np.ndarray, adjacent: np.ndarray) -> np.ndarray:
    """Return each face's index in `_DIRECTIONS`. Smoothing over the (2, E) `adjacent` faces avoids tiny charts."""
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    cosines = normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-300) @ _DIRECTIONS.T
    neighbours, scores = adjacent[1, np.argsort(adjacent[0])].reshape(-1, 3), cosines
    for _ in range(_SMOOTHING_ITERATIONS):
        scores = (scores + scores[neighbours].sum(axis=1)) / 4
    return np.where(cosines > _MIN_PROJECTION_COSINE, scores, scores - 2).argmax(axis=1)


def _pack_charts(projected: np.ndarray, charts: np.ndarray, texel_size: float) -> tuple[np.ndarray, int, int]:
    """Return the (F, 3, 2) `projected` corners in texels after shelf packing, and the image's width and height."""
    lows, highs = np.full((charts.max() + 1, 2), np.inf), np.full((charts.max() + 1, 2), -np.inf)
    np.minimum.at(lows, charts, projected.min(axis=1))
    np.maximum.at(highs, charts, projected.max(axis=1))
    texel_size = max(texel_size, float(np.sqrt((highs - lows).prod(axis=1).sum() / 0.7)) / _MAX_IMAGE_SIZE)
    texel_size = max(texel_size, float((highs - lows).max()) / _MAX_IMAGE_SIZE)
    sizes = np.ceil((highs - lows) / texel_size).astype(int) + 2 * _PADDING
    width = max(int(np.sqrt(1.2 * sizes.prod(axis=1).sum())), int(sizes[:, 0].max()))
    offsets, x, y, height = np.empty_like(sizes), 0, 0, 0
    for chart in np.argsort(-sizes[:, 1], kind="stable"):
        if x + sizes[chart, 0] > width:
            x, y = 0, height
        offsets[chart] = x, y
        x, height = x + sizes[chart, 0], max(height, y + int(sizes[chart, 1]))
    return (projected - lows[charts, None]) / texel_size + offsets[charts, None] + _PADDING, width, height


@compile_kernel
def _rasterise_faces(
    pixels: np.ndarray, corners: np.ndarray, width: int, height: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return per texel the position on its nearest face and the signed distance to that face's boundary, which is
    infinite beyond the padding, and the (F,) mask of the faces that cover a texel of another face."""
    positions, distances = np.zeros((height, width, 3), np.float32), np.full((height, width), np.inf, np.float32)
    overlap_mask, weights = np.zeros(len(pixels), np.bool_), np.empty(3)
    for face in range(len(pixels)):
        xs, ys = pixels[face, :, 0], pixels[face, :, 1]
        area = (xs[1] - xs[0]) * (ys[2] - ys[0]) - (ys[1] - ys[0]) * (xs[2] - xs[0])
        if abs(area) < 1e-9:
            continue
        for row in range(int(ys.min()) - _PADDING, int(np.ceil(ys.max())) + _PADDING):
            for column in range(int(xs.min()) - _PADDING, int(np.ceil(xs.max())) + _PADDING):
                if not (0 <= row < height and 0 <= column < width):
                    continue
                distance = -np.inf
                for corner in range(3):
                    start, end = (corner + 1) % 3, (corner + 2) % 3
                    dx, dy = xs[end] - xs[start], ys[end] - ys[start]
                    weights[corner] = (dx * (row + 0.5 - ys[start]) - dy * (column + 0.5 - xs[start])) / area
                    distance = max(distance, -weights[corner] * abs(area) / np.sqrt(dx * dx + dy * dy))
                overlap_mask[face] |= max(distance, distances[row, column]) < -0.01
                if distance < min(distances[row, column], _PADDING):
                    distances[row, column] = distance
                    for axis in range(3):
                        a, b, c = corners[face, 0, axis], corners[face, 1, axis], corners[face, 2, axis]
                        positions[row, column, axis] = weights[0] * a + weights[1] * b + weights[2] * c
    return positions, distances, overlap_mask
