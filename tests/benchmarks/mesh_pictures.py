"""Headless flat-shaded rendering of meshes and clouds."""

import numba
import numpy as np
from PIL import Image, ImageDraw

from pointmend.geometry.cloud import Mesh
from pointmend.project.reports.thumbnail import make_view_axes


@numba.njit(cache=True)
def _rasterise_faces(projected, faces, shades, image_size):
    image, depth_buffer = np.full((image_size, image_size), 255.0), np.full((image_size, image_size), -np.inf)
    for face in range(len(faces)):
        ax, ay, az = projected[faces[face, 0]]
        bx, by, bz = projected[faces[face, 1]]
        cx, cy, cz = projected[faces[face, 2]]
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        for y in range(max(int(min(ay, by, cy)), 0), min(int(max(ay, by, cy)) + 1, image_size) if area else 0):
            for x in range(max(int(min(ax, bx, cx)), 0), min(int(max(ax, bx, cx)) + 1, image_size)):
                a = ((bx - x) * (cy - y) - (cx - x) * (by - y)) / area
                b = ((cx - x) * (ay - y) - (ax - x) * (cy - y)) / area
                z = a * az + b * bz + (1 - a - b) * cz
                if min(a, b, 1 - a - b) >= -1e-9 and z > depth_buffer[y, x]:
                    depth_buffer[y, x], image[y, x] = z, shades[face] * min(0.92 + 0.4 * z / image_size, 1.1)
    return image


def render_shapes(shapes, azimuth=35, elevation=22, pixels=130):
    """Yield one image per z-up mesh or (N, 3) cloud in `shapes`, with a shared view direction and scale."""
    axes, image_size = make_view_axes(azimuth, elevation), 2 * pixels
    rotated = [(shape.vertices if isinstance(shape, Mesh) else shape) @ axes.T for shape in shapes]
    low, high = np.vstack(rotated).min(axis=0), np.vstack(rotated).max(axis=0)
    for shape, points in zip(shapes, rotated, strict=True):
        projected = (points - (low + high) / 2) * (0.92 * image_size / (high - low)[:2].max()) + (
            image_size / 2,
            image_size / 2,
            0,
        )
        if isinstance(shape, Mesh):
            triangles = projected[shape.faces]
            normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
            normals *= np.sign(normals[:, 2:]) / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12)
            shades = 115 + 115 * normals @ (-0.4, 0.65, 0.65)
            grey = _rasterise_faces(projected.astype(float), shape.faces.astype(int), shades, image_size)
            image = Image.fromarray(grey.clip(0, 255).astype(np.uint8)).convert("RGB")
        else:
            image = Image.new("RGB", (image_size, image_size), "white")
            draw = ImageDraw.Draw(image)
            for x, y, z in projected[np.argsort(projected[:, 2])]:
                draw.ellipse([x - 1.5, y - 1.5, x + 1.5, y + 1.5], (20, int(100 + 200 * z / image_size), 210))
        yield image.transpose(Image.Transpose.FLIP_TOP_BOTTOM).reduce(2)


def save_contact_sheet(cells, columns, path):
    """Save a grid of (caption, images) `cells` to `path`."""
    pixels, count = cells[0][1][0].width, len(cells[0][1])
    page = Image.new("RGB", (columns * count * pixels, -(-len(cells) // columns) * pixels), "white")
    for index, (caption, images) in enumerate(cells):
        left, top = index % columns * count * pixels, index // columns * pixels
        for position, image in enumerate(images):
            page.paste(image, (left + position * pixels, top))
        ImageDraw.Draw(page).text((left + 2, top), caption, "black")
    page.save(path)
