"""A scene's points and their visibility. Thread-safe."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pointmend.errors import PointmendError
from pointmend.formats.labels.objects import find_points_in_box
from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud, subsample_indices
from pointmend.geometry.scene.screen_selection import ViewProjection
from pointmend.project.annotations.snapping import snap_box
from pointmend.project.scans import SceneRecord, get_scene_context, load_scene
from pointmend.scenes.context import SceneContext
from pointmend.scenes.segments import Segments, SurfaceType
from pointmend_app.state.display.shapes import estimate_spacing

MAX_POINT_COUNT = 100_000_000
LOD_THRESHOLD = 400_000  # a larger scene is drawn as an overview sample plus view-dependent detail
_OVERVIEW_POINT_COUNT = 120_000
_DETAIL_PIXELS = 2.0


def read_scene(record: SceneRecord) -> Cloud:
    if len(cloud := load_scene(record)) > MAX_POINT_COUNT:
        raise PointmendError(f"{record.path}: has {len(cloud):,} points; the limit for a scene is {MAX_POINT_COUNT:,}")
    return cloud


def merge_indices(*indices: np.ndarray) -> np.ndarray:
    """Return the sorted union of `indices`. Sorting is many times faster than the hashing in `np.union1d`."""
    ordered = np.sort(np.concatenate(indices).astype(np.intp))
    return ordered[np.diff(ordered, prepend=-1) > 0]


@dataclass(frozen=True, eq=False)
class SceneData:
    cloud: Cloud
    context: SceneContext
    heights: np.ndarray  # (N,) above the ground
    top_height: float  # 0.995 quantile of `heights`
    spacing: float
    inlier_indices: np.ndarray  # of a sample of the points, without distant outliers

    @classmethod
    def from_record(cls, record: SceneRecord) -> SceneData:
        cloud = read_scene(record)
        context = get_scene_context(record)
        heights, sample = context.ground.compute_heights(cloud.points), subsample_indices(len(cloud), 5000)
        points = cloud.points[sample]
        distances = np.linalg.norm(points - np.quantile(points, (0.1, 0.9), axis=0).mean(axis=0), axis=1)
        inlier_indices = sample[distances <= 1.5 * np.quantile(distances, 0.85)]
        top_height = float(np.quantile(heights[sample], 0.995))
        return cls(cloud, context, heights, top_height, estimate_spacing(cloud.points), inlier_indices)

    @property
    def up(self) -> np.ndarray:
        return self.context.ground.axes[2]

    @property
    def is_subsampled(self) -> bool:
        return len(self.cloud) > LOD_THRESHOLD

    def compute_height(self, position: np.ndarray) -> float:
        """Return the height above the ground of the (3,) world `position`."""
        return float(self.context.ground.compute_heights((position - self.cloud.origin).astype(np.float32)[None])[0])

    def compute_clearance(self, box: Box) -> float:
        """Return the distance from the ground to the bottom of `box`."""
        return self.compute_height(box.centre) - float(box.size[2]) / 2

    def move_to_ground(self, box: Box, clearance: float = 0.0) -> Box:
        return replace(box, centre=box.centre + self.up * (clearance - self.compute_clearance(box)))


@dataclass(frozen=True, eq=False)
class VisibilityFilter:
    """A filter on a scene's points. Hidden points are excluded from rendering, clicks and region selection."""

    scene: SceneData
    segments: Segments | None = None
    hidden: frozenset[SurfaceType] = frozenset()
    max_height_fraction: float = 1.0  # hide points above this fraction of the scene's height
    crop: Box | None = None
    _render_indices: dict[ViewProjection | None, np.ndarray] = field(default_factory=dict, init=False)

    @cached_property
    def clip_mask(self) -> np.ndarray:
        """(N,) mask of the points below `max_height_fraction` and inside `crop`."""
        mask = self.scene.heights <= (
            self.max_height_fraction * self.scene.top_height if self.max_height_fraction < 1 else np.inf
        )
        if self.crop:
            crop_mask = np.zeros_like(mask)
            crop_mask[find_points_in_box(self.crop, self.scene.cloud)] = True
            mask &= crop_mask
        return mask

    @cached_property
    def mask(self) -> np.ndarray:
        if self.segments is None or not self.hidden:
            return self.clip_mask
        return (
            self.clip_mask & np.array([surface not in self.hidden for surface in SurfaceType])[self.segments.surfaces]
        )

    @property
    def inlier_points(self) -> np.ndarray:
        """(K, 3) world positions of the visible sampled inliers, or of all of them if none is visible."""
        inlier_indices, cloud = self.scene.inlier_indices, self.scene.cloud
        return (
            cloud.points[
                inlier_indices[self.mask[inlier_indices]] if self.mask[inlier_indices].any() else inlier_indices
            ]
            + cloud.origin
        )

    @cached_property
    def hidden_surface_names(self) -> list[str]:
        """The names of the hidden surface types that occur in the scene."""
        surfaces = self.segments.surfaces if self.segments else np.zeros(0)
        return [
            surface.name.lower() + "s" * (surface == SurfaceType.WALL)
            for surface in sorted(self.hidden)
            if (surfaces == surface).any()
        ]

    def get_render_indices(self, view: ViewProjection | None) -> np.ndarray:
        """Return sorted indices: all visible points, or for a large scene a sample plus the frontmost in `view`."""
        cloud = self.scene.cloud
        if view not in self._render_indices:
            indices = subsample_indices(len(cloud), _OVERVIEW_POINT_COUNT if self.scene.is_subsampled else len(cloud))
            indices = indices[self.mask[indices]]
            if view is not None and self.scene.is_subsampled:
                indices = merge_indices(
                    indices, view.find_frontmost(cloud.points, cloud.origin, self.mask, _DETAIL_PIXELS)
                )
            self._render_indices.clear()
            self._render_indices[view] = indices
        return self._render_indices[view]

    def exclude_ground(self, indices: np.ndarray) -> np.ndarray:
        """Return the `indices` that are not ground points."""
        if self.segments is None:
            return indices[self.scene.heights[indices] > self.scene.context.ground.thickness]
        return indices[self.segments.surfaces[indices] != SurfaceType.GROUND]

    def find_enclosed(self, box: Box) -> np.ndarray:
        """Return the sorted indices of the non-ground points in `box`."""
        return self.exclude_ground(find_points_in_box(box, self.scene.cloud))

    def snap_to_points(self, box: Box) -> Box:
        """Return `box` snapped to the nearby points, preserving its ground clearance."""
        cloud, search_extent = self.scene.cloud, 3 * box.size[:2].max()
        nearby = self.find_enclosed(replace(box, size=np.array([search_extent, search_extent, 2 * box.size[2]])))
        world = cloud.points[nearby[subsample_indices(len(nearby), 50_000)]] + cloud.origin
        return self.scene.move_to_ground(snap_box(box, world, cloud.sensor), self.scene.compute_clearance(box))
