"""Point-cloud thumbnails, rendered with NumPy so that no graphics context or GUI thread is needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from pointmend.geometry.box import compute_min_upright_box
from pointmend.geometry.cloud import subsample_indices
from pointmend.project.reports.colors import parse_hex_color

# (N, 3) points, each with (N, 3) colours or one "#rrggbb".
ColoredPointSets = Sequence[tuple[np.ndarray, np.ndarray | str]]


def make_view_axes(azimuth: float, elevation: float) -> np.ndarray:
    """Return the (right, up, backward) row axes of a camera at `azimuth` and `elevation` degrees, with z up."""
    yaw, pitch = np.radians([azimuth, elevation])
    right = np.array([-np.sin(yaw), np.cos(yaw), 0])
    back = np.array([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)])
    return np.array([right, np.cross(back, right), back])


def select_view_axes(points: np.ndarray, upright: np.ndarray) -> np.ndarray:
    """Return three-quarter view axes for (N, 3) `points`, facing the longer side and opposite a tall back."""
    upright_points = points[subsample_indices(len(points), 300)] @ upright.T
    box = compute_min_upright_box(upright_points)
    local = (upright_points - box.centre) @ box.axes.T / (box.diagonal or 1)
    top = local[local[:, 2] >= 0.6 * local[:, 2].max() - 1e-9, :2].mean(axis=0)
    length, width = box.size[:2] / (box.diagonal or 1)
    scores = [width - 3 * top[0], length - 3 * top[1], width + 3 * top[0], length + 3 * top[1]]
    return make_view_axes(90 * int(np.argmax(scores)) + 36, 22) @ box.axes @ upright


@dataclass(frozen=True, eq=False)
class _OrthographicView:
    """A square orthographic view, in world coordinates."""

    axes: np.ndarray  # (3, 3); rows are right, up and towards the viewer
    centre: np.ndarray  # (3,)
    span: float

    @classmethod
    def from_points(cls, world: np.ndarray, axes: np.ndarray) -> Self:
        """Return the view along `axes` that frames the (N, 3) points `world`."""
        projected = world @ axes.T
        low, high = projected.min(axis=0), projected.max(axis=0)
        return cls(axes, (low + high) / 2 @ axes, float((high - low)[:2].max()) * 1.1 or 1.0)


def _render_spheres(
    world: np.ndarray, colors: np.ndarray, view: _OrthographicView, resolution: int, radius: float
) -> np.ndarray:
    """Render (N, 3) `world` points with (N, 3) `colors` as spheres of `radius` pixels, to square uint8 RGBA."""
    projected = (world - view.centre) @ view.axes.T * (resolution / view.span)
    steps = np.arange(-int(radius), int(radius) + 1)
    dx, dy = (grid.ravel() for grid in np.meshgrid(steps, steps))
    inside = dx**2 + dy**2 <= radius**2
    dx, dy = dx[inside], dy[inside]
    sphere_height = np.sqrt(1 - (dx**2 + dy**2) / (radius + 0.5) ** 2)
    light = np.clip(0.42 + 0.6 * sphere_height - 0.2 * (dx + dy) / radius, 0, 1.05)

    column = np.rint(resolution / 2 + projected[:, :1]).astype(np.int64) + dx
    row = np.rint(resolution / 2 - projected[:, 1:2]).astype(np.int64) + dy
    visible = np.flatnonzero((column >= 0) & (column < resolution) & (row >= 0) & (row < resolution))
    pixel = (row * resolution + column).ravel()[visible]
    depth = (projected[:, 2:] + sphere_height * radius).ravel()[visible]
    z_buffer = np.full(resolution * resolution, -np.inf)
    np.maximum.at(z_buffer, pixel, depth)
    front = depth == z_buffer[pixel]
    point_index, offset_index = np.divmod(visible[front], len(sphere_height))

    depth_shading = np.clip(0.9 + 0.45 * projected[point_index, 2] / resolution, 0.6, 1.08)
    image = np.zeros((resolution * resolution, 4), np.uint8)
    image[pixel[front], :3] = np.minimum(colors[point_index] * (light[offset_index] * depth_shading)[:, None], 255)
    image[pixel[front], 3] = 255
    return image.reshape(resolution, resolution, 4)


def render_thumbnails(point_sets: Sequence[ColoredPointSets], axes: np.ndarray, resolution: int) -> list[Image.Image]:
    """Render each of `point_sets` with one camera along `axes`, on a transparent background."""
    clouds = []
    for point_set in point_sets:
        parts = [(np.zeros((0, 3)), np.zeros((0, 3)))]
        for points, colors in point_set:
            indices = subsample_indices(len(points), resolution * 16)
            parts.append(
                (
                    points[indices],
                    np.broadcast_to(parse_hex_color(colors) if isinstance(colors, str) else colors, points.shape)[
                        indices
                    ],
                )
            )
        clouds.append([np.concatenate(arrays) for arrays in zip(*parts, strict=True)])
    view = _OrthographicView.from_points(np.concatenate([points for points, _ in clouds]), axes)
    # Supersample by 2 for antialiasing.
    radius = max(resolution / 62, 2.2 if max(len(points) for points, _ in clouds) > 400 else 3.7)
    return [
        Image.fromarray(_render_spheres(points, colors, view, 2 * resolution, radius)).reduce(2)
        for points, colors in clouds
    ]
