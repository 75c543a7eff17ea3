"""Render data for a scene: a bounded number of its points, its objects and their completions. For worker threads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pointmend.geometry.box import Box, compute_bounding_box
from pointmend.geometry.cloud import Cloud, Mesh, subsample_indices
from pointmend.geometry.scene.clusters import group_by_label
from pointmend.geometry.scene.screen_selection import ViewProjection
from pointmend.project.annotations.point_edits import get_object_label
from pointmend.project.reports.colors import GENERATED, MEASURED, apply_colormap, parse_hex_color
from pointmend.project.scans import Recipe
from pointmend.scenes import segments
from pointmend_app.state.annotation.scene_cloud import SceneData, VisibilityFilter, merge_indices
from pointmend_app.state.display.shapes import (
    SPLAT_SCALE,
    ColorScale,
    MeshShape,
    PointShape,
    RenderShape,
    estimate_spacing,
)

# Orange is reserved for the current object's generated points.
_PALETTE = (MEASURED, "#2fb592", "#d966a8", "#9478e8", "#86b82e", "#e8604f", "#22b8cf", "#c9b418", "#5a78f0", "#b5785a")
# Keeps black and white visible on any background.
_TONE_CURVE = (60 + 185 * np.linspace(0, 1, 256) ** 0.7).astype(np.uint8)
# (ground, top) colours, for a light and for a dark background.
_GREYS = np.array([[(190, 197, 207), (128, 141, 162)], [(92, 101, 116), (206, 214, 226)]])
# Points drawn: current object, all others, per object.
_CURRENT_BUDGET = 20_000
_OTHERS_BUDGET = 200_000
_MIN_BUDGET = 300


@dataclass(frozen=True, eq=False)
class SceneDisplayOptions:
    """Display options for scenes. They are not persisted."""

    hidden: frozenset[segments.SurfaceType] = frozenset({segments.SurfaceType.CEILING})  # a ceiling occludes the room
    cut: float = 1.0  # hide points above this fraction of the scene's height
    crop: Box | None = None
    thickness: float = 1.0  # of the ground, as a multiple of the default
    coloring: str = "kind"
    proposing: bool = False
    generated: bool = True
    form: str = "points"  # a key of FORMS
    names: bool = True
    boxes: bool = True
    box_views: bool = True
    photo: bool = True
    dark: bool = False  # whether the background is dark


def list_colorings(cloud: Cloud) -> list[str]:
    """Return the keys of `COLORINGS` that are available for `cloud`."""
    return ["kind", "height", *["rgb"] * (cloud.colors is not None), *["intensity"] * (cloud.intensity is not None)]


def get_object_color(snapshot: Recipe) -> str:
    """Return a colour determined by the object number, which is stable across frames."""
    return _PALETTE[((get_object_label(snapshot).number or 0) - 1) % len(_PALETTE)]


def format_object_title(snapshot: Recipe) -> str:
    return f"{snapshot.record.category or 'object'} {get_object_label(snapshot).number or 0}"


@dataclass(frozen=True, eq=False)
class ObjectRenderInput:
    name: str
    indices: np.ndarray
    color: str
    current: bool
    # Generated points relative to the scene's origin, or a mesh that replaces all points.
    geometry: np.ndarray | Mesh | None


@dataclass(frozen=True, eq=False)
class SceneRenderData:
    shapes: list[RenderShape]
    points: np.ndarray  # (N, 3) the scene's points, then generated ones
    origin: np.ndarray
    colors: np.ndarray  # (N, 3)
    indices: np.ndarray  # (S,) scene indices of the first S points
    object_indices: np.ndarray  # (N,) each point's index into `names`, or -1
    names: list[str]
    bounds: dict[str, Box]  # of each object's drawn points; no entry if all are cut or cropped
    scale: ColorScale | None


def _compute_colors(
    scene: SceneData, indices: np.ndarray, options: SceneDisplayOptions
) -> tuple[np.ndarray, ColorScale | None]:
    coloring, (ground_color, top_color) = options.coloring, _GREYS[int(options.dark)]
    values = {"height": scene.heights, "intensity": scene.cloud.intensity}.get(coloring)
    if values is not None and len(indices):
        low, high = np.quantile(values[indices[subsample_indices(len(indices), 20_000)]], (0.01, 0.99)).tolist()
        low = 0.0 if coloring == "height" else low
        scale = ColorScale(coloring.capitalize(), low, high if high > low else low + 1)
        return apply_colormap(values[indices], scale.low, scale.high), scale
    if scene.cloud.colors is not None:
        return _TONE_CURVE[scene.cloud.colors[indices]], None
    relative_height = np.sqrt(np.clip(scene.heights[indices] / (scene.top_height or 1), 0, 1))[:, None]
    return (ground_color + (top_color - ground_color) * relative_height).astype(np.uint8), None


def _sample_object_indices(item: ObjectRenderInput, count: int, object_count: int) -> np.ndarray:
    return subsample_indices(
        count, _CURRENT_BUDGET if item.current else max(_OTHERS_BUDGET // (2 * object_count), _MIN_BUDGET)
    )


def _select_measured_points(
    visibility: VisibilityFilter, view: ViewProjection | None, objects: Sequence[ObjectRenderInput]
) -> tuple[np.ndarray, np.ndarray]:
    """Return sorted scene indices to draw and their object indices. Objects ignore the hidden surface types."""
    object_samples = [item.indices[_sample_object_indices(item, len(item.indices), len(objects))] for item in objects]
    indices = visibility.get_render_indices(view)
    if object_samples:
        indices = merge_indices(indices, *object_samples)
        indices = indices[visibility.clip_mask[indices]]
    object_indices = np.full(len(indices), -1)
    for object_index, item in enumerate(objects if len(indices) else ()):
        positions = np.searchsorted(indices, item.indices).clip(max=len(indices) - 1)
        object_indices[positions[indices[positions] == item.indices]] = object_index
    return indices, object_indices


def build_render_data(
    visibility: VisibilityFilter,
    view: ViewProjection | None,
    objects: Sequence[ObjectRenderInput],
    options: SceneDisplayOptions,
) -> SceneRenderData:
    scene, origin, coloring = visibility.scene, visibility.scene.cloud.origin, options.coloring
    objects = sorted(objects, key=lambda item: item.current)
    indices, object_indices = _select_measured_points(visibility, view, objects)
    colors, scale = _compute_colors(scene, indices, options)
    if options.proposing and visibility.segments:
        numbers = visibility.segments.proposal_indices[indices]
        tints = np.array([parse_hex_color(color) for color in _PALETTE])[numbers[numbers >= 0] % len(_PALETTE)]
        colors[numbers >= 0] = 0.6 * tints + 0.4 * colors[numbers >= 0]
    if coloring == "kind" and objects:
        colors[object_indices >= 0] = np.array([parse_hex_color(item.color) for item in objects])[
            object_indices[object_indices >= 0]
        ]
    points = scene.cloud.points[indices]
    meshed = np.array([*(isinstance(item.geometry, Mesh) for item in objects), False])
    # Rotating-lidar points lie in rings, which wide splats would blur.
    width = scene.spacing * (0.8 if scene.context.outdoors else SPLAT_SCALE)
    unmeshed = ~meshed[object_indices] if meshed.any() else slice(None)
    size = 1.4 if scene.is_subsampled else 1  # one point per two pixels would otherwise leave holes
    shapes: list[RenderShape] = [PointShape(points[unmeshed], origin, colors[unmeshed], size=size, width=width / size)]
    generated = [(np.zeros((0, 3), np.float32), np.zeros((0, 3), np.uint8), np.zeros(0, int))]
    bounds, object_rows = {}, np.flatnonzero(object_indices >= 0)
    for object_index, rows in group_by_label(object_indices[object_rows]) if len(object_rows) else ():
        item = objects[object_index]
        bounds[item.name] = compute_bounding_box(points[object_rows[rows]] + origin, scene.context.ground.axes)
        if isinstance(mesh := item.geometry, Mesh):
            mesh_colors = mesh.colors if coloring == "rgb" and mesh.colors is not None else item.color
            shapes.append(MeshShape(mesh.vertices, mesh.origin, mesh_colors, faces=mesh.faces))
        elif isinstance(item.geometry, np.ndarray):
            sampled = item.geometry[_sample_object_indices(item, len(item.geometry), len(objects))]
            sampled = sampled[visibility.crop.contains_points(sampled + origin)] if visibility.crop else sampled
            tint = (
                parse_hex_color(GENERATED)
                if item.current
                else (parse_hex_color(item.color) // 2 + 120).astype(np.uint8)
            )
            generated.append((sampled, np.tile(tint, (len(sampled), 1)), np.full(len(sampled), object_index)))
    generated_points, tints, generated_indices = map(np.concatenate, zip(*generated, strict=True))
    if len(generated_points):
        shapes.append(
            PointShape(
                generated_points,
                origin,
                tints,
                width=min(SPLAT_SCALE * estimate_spacing(generated_points), 1.5 * width),
            )
        )
    points, colors, object_indices = map(
        np.concatenate, ((points, generated_points), (colors, tints), (object_indices, generated_indices))
    )
    return SceneRenderData(
        shapes, points, origin, colors, indices, object_indices, [item.name for item in objects], bounds, scale
    )
