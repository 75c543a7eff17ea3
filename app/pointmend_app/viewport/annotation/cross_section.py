"""Orthographic projection of the points in and around a box. Rasterising with NumPy avoids three OpenGL views."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtGui import QColor

from pointmend.geometry.box import Box
from pointmend_app.state.annotation.scene_rendering import SceneRenderData

_HALF_DEPTH_FRACTION = 0.58  # half-thickness of the displayed slab, as a fraction of the box depth
_BACKGROUND_ALPHA, _GENERATED_ALPHA = 150, 110  # out of 255


def render_cross_section(
    render_data: SceneRenderData,
    name: str,
    box: Box,
    axes: Sequence[int],
    scale: float,
    centre_pixel: np.ndarray,
    image_size: tuple[int, int],
    background_color: QColor,
    pixel_ratio: float,
) -> np.ndarray:
    """Return an (H, W, 4) uint8 image with the box's `axes` pointing right and up, at `scale` pixels per unit.

    The box centre is at `centre_pixel`. The object `name` uses its point colours. Its generated points are single
    translucent pixels inside the box, beneath the measured points. All other points use `background_color`.
    """
    plane, centre = box.axes[list(axes)], (box.centre - render_data.origin).astype(np.float32)
    normal = np.cross(*plane).astype(np.float32)
    depths = (render_data.points @ normal - centre @ normal) / (_HALF_DEPTH_FRACTION * box.size[3 - sum(axes)] or 1)
    object_mask = render_data.object_indices == (render_data.names.index(name) if name in render_data.names else -2)
    measured_mask = np.arange(len(object_mask)) < len(render_data.indices)
    indices = np.flatnonzero(object_mask | (measured_mask & (np.abs(depths) <= 1)))
    indices = indices[measured_mask[indices] | box.contains_points(render_data.points[indices] + render_data.origin)]
    pixels = ((render_data.points[indices] - centre) @ plane.T * (scale, -scale) + centre_pixel).astype(int)
    point_size = round(pixel_ratio * (3 if (object_mask & measured_mask).sum() < 1500 else 2))
    pixels -= point_size // 2
    visible_mask = ((pixels >= 0) & (pixels <= np.array(image_size) - point_size)).all(axis=1)
    indices, pixels = indices[visible_mask], pixels[visible_mask]
    colors = np.tile(
        np.array(
            [background_color.red(), background_color.green(), background_color.blue(), _BACKGROUND_ALPHA], np.uint8
        ),
        (len(indices), 1),
    )
    is_object, is_opaque = object_mask[indices], (object_mask & measured_mask)[indices]
    colors[is_object, :3] = render_data.colors[indices[is_object]] * (
        0.82 + 0.18 * depths[indices[is_object], None].clip(-1, 1)
    )
    colors[is_object, 3] = np.where(is_opaque[is_object], 255, _GENERATED_ALPHA)
    image = np.zeros((image_size[1], image_size[0], 4), np.uint8)
    order = np.lexsort((depths[indices], is_object))
    is_measured = measured_mask[indices[order]]
    for layer, size in ((order[~is_measured], round(pixel_ratio)), (order[is_measured], point_size)):
        offsets = np.indices((size, size)).reshape(2, 1, size * size) + (point_size - size) // 2
        image[pixels[layer, 1:] + offsets[0], pixels[layer, :1] + offsets[1]] = colors[layer, None]
    return image
