"""A precomputed segmentation of a scene, for selecting objects by clicks with low latency."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from pointmend.geometry.box import compute_min_upright_box
from pointmend.geometry.cloud import Cloud, subsample_indices
from pointmend.geometry.scene.clusters import group_by_label
from pointmend.geometry.scene.repeated_instances import MIN_ROW_POINT_COUNT, split_row
from pointmend.scenes.context import SceneContext
from pointmend.scenes.graph import PatchGraph, build_graph
from pointmend.scenes.grouping import Grouping
from pointmend.scenes.progress import scale_progress
from pointmend.synthesis.scenes.builder import BACKGROUND, CATEGORIES

SelectionLevel = Literal["part", "object", "group"]
LEVELS: tuple[SelectionLevel, ...] = ("part", "object", "group")
# Lengths are in room-scale metres, as in a `PatchGraph`.
_SELECTION_RADIUS = 4.0  # from the nearest positive click
_SNAP_RADIUS = 0.06  # within which a click on the ground snaps to an object
_MIN_AREA, _MIN_UNKNOWN_AREA = 0.15, 0.45  # of a proposal, and of one of unknown category
_MIN_POINT_COUNT = 30
_PROPOSED_CATEGORIES = [name for name in CATEGORIES[len(BACKGROUND) :] if name != "plant"]
_MIN_ELIGIBLE_PROBABILITY = 0.5  # of the categories that are in the class set and of plausible dimensions
_PLATFORM_MARGIN = 0.5  # in metres, between the sensor and the footprint of its own vehicle
_MIN_CHAIR_PROBABILITY = 0.12  # above which an object is tested for being a row of chairs


class SurfaceType(IntEnum):
    OBJECT = 0
    GROUND = 1
    WALL = 2
    CEILING = 3


class Click(NamedTuple):
    point: int  # its index in the scene's cloud
    positive: bool = True


@dataclass(frozen=True, eq=False)
class Segments:
    surfaces: np.ndarray  # (N,) uint8 of SurfaceType
    proposal_indices: np.ndarray  # (N,) int32 per point, or -1
    _points: np.ndarray  # of the cloud
    _patches: np.ndarray  # (N,) patch index per point, or -1 on the ground
    _grouping: Grouping | None  # None if the cloud is all ground
    _scale: float = 1.0  # from the cloud's units to the grouping's

    def select_points(
        self, clicks: Sequence[Click], level: SelectionLevel = "object", excluded: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the ascending point indices that `clicks` on one object select, without those in `excluded`."""
        from pointmend.scenes.click_refinement import refine_selection

        clicks = [Click(point, click.positive) for click in clicks if (point := self._snap_to_object(click.point)) >= 0]
        patch_clicks = [(int(self._patches[point]), positive) for point, positive in clicks]
        if self._grouping is None or not (positives := [patch for patch, positive in patch_clicks if positive]):
            return np.zeros(0, np.int64)
        centres = self._grouping.centres
        nearby = (np.abs(centres[:, None, :2] - centres[positives, :2]).max(axis=2) < _SELECTION_RADIUS).any(axis=1)
        if excluded is not None:
            nearby &= self._count_points(excluded) <= self._point_counts / 2
        nearby[positives] = True
        grouping, local_indices = self._grouping.select_patches(nearby), np.cumsum(nearby) - 1
        local_clicks = [(int(local_indices[patch]), positive) for patch, positive in patch_clicks if nearby[patch]]
        local_clicks.insert(0, local_clicks.pop(local_clicks.index((local_indices[positives[0]], True))))
        if level == "part":
            selected = np.zeros(nearby.sum(), bool)
            for patch, positive in local_clicks:
                selected[grouping.select_part(patch)] = positive
        else:
            selected = refine_selection(grouping, local_clicks)
        if level == "group":
            negatives = [grouping.select_object(patch) for patch, positive in local_clicks if not positive]
            selected |= grouping.select_group(selected) & ~np.any(negatives, axis=0)
        patch_mask = np.zeros(len(nearby) + 1, bool)
        patch_mask[:-1][nearby] = selected
        point_mask = patch_mask[self._patches]
        for point, positive in clicks:
            if point_mask[point] != positive:
                point_mask[self._find_patch_neighbours(point)] = positive
        if excluded is not None:
            point_mask[excluded] = False
        return np.flatnonzero(point_mask)

    def get_proposals(self) -> list[np.ndarray]:
        """Return the point indices of each proposed object, by descending score. Proposals are disjoint."""
        proposed_indices = np.flatnonzero(self.proposal_indices >= 0)
        return [proposed_indices[indices] for _, indices in group_by_label(self.proposal_indices[proposed_indices])]

    def compute_class_probabilities(self, indices: np.ndarray) -> dict[str, float]:
        """Return the probability per object category of the points at `indices`; empty if all are ground."""
        if self._grouping is None or not (counts := self._count_points(indices)).any():
            return {}
        totals = (counts @ self._grouping.class_probabilities)[len(BACKGROUND) :] + 1e-9
        return dict(zip(CATEGORIES[len(BACKGROUND) :], (totals / totals.sum()).tolist(), strict=True))

    @cached_property
    def _point_counts(self) -> np.ndarray:
        return self._count_points(slice(None))

    def _count_points(self, indices: np.ndarray | slice) -> np.ndarray:
        """Return the (P,) count of the points at `indices` in each patch."""
        assert self._grouping is not None
        return np.bincount(self._patches[indices] + 1, minlength=len(self._grouping.areas) + 1)[1:]

    def _find_patch_neighbours(self, point: int) -> np.ndarray:
        """Return the indices of the 35% of the patch of `point` that is nearest to it."""
        indices = np.flatnonzero(self._patches == self._patches[point])
        distances = np.linalg.norm(self._points[indices] - self._points[point], axis=1)
        return indices[distances <= np.quantile(distances, 0.35)]

    def _snap_to_object(self, point: int) -> int:
        """Return `point`; or, if it is on the ground, the nearest object point within `_SNAP_RADIUS`, or else -1."""
        if self._patches[point] >= 0:
            return point
        position, radius = self._points[point], np.float32(_SNAP_RADIUS / self._scale)
        nearby = np.flatnonzero(np.abs(self._points[:, 0] - position[0]) < radius)
        nearby = nearby[self.surfaces[nearby] == SurfaceType.OBJECT]
        distances = np.linalg.norm(self._points[nearby] - position, axis=1)
        return int(nearby[distances.argmin()]) if (distances < radius).any() else -1


def segment_scene(
    cloud: Cloud, context: SceneContext, thickness_scale: float = 1.0
) -> Generator[float, None, Segments]:
    """Yield progress, and return the segmentation of `cloud`. `thickness_scale` scales the ground layer."""
    graph = yield from scale_progress(build_graph(cloud, context, thickness_scale), 0, 0.55)
    if graph is None:
        unassigned = np.full(len(cloud), -1, np.int32)
        return Segments(np.full(len(cloud), SurfaceType.GROUND, np.uint8), unassigned, cloud.points, unassigned, None)
    # Imported here, as they load torch.
    from pointmend.scenes.click_refinement import refine_selection
    from pointmend.scenes.network import run_segmenter

    probabilities, affinities = yield from scale_progress(run_segmenter(graph), 0.55, 0.9)
    grouping = _split_rows(Grouping.from_graph(graph, probabilities, affinities), graph)
    surfaces, proposal_indices = _classify_surfaces(grouping), _rank_proposals(grouping, graph, cloud, context)
    yield 0.95
    refine_selection(grouping, [(0, True), (0, False)])  # warm-up: loads the weights and compiles the kernels
    return Segments(
        surfaces[graph.patches], proposal_indices[graph.patches], cloud.points, graph.patches, grouping, graph.scale
    )


def _split_rows(grouping: Grouping, graph: PatchGraph) -> Grouping:
    """Return `grouping` with periodic rows of chairs split: the segmenter labels touching armchairs as a sofa."""
    chair, sofa = CATEGORIES.index("chair"), CATEGORIES.index("sofa")
    objects = grouping.objects
    row_labels = np.zeros(len(grouping.areas))
    probabilities = grouping.class_probabilities.copy()
    seats = np.flatnonzero(
        (grouping.object_probabilities[:, chair] > _MIN_CHAIR_PROBABILITY)[objects[graph.sample_patches]]
    )
    for _, indices in group_by_label(objects[graph.sample_patches[seats]]):
        if len(indices) >= MIN_ROW_POINT_COUNT and (labels := split_row(graph.samples[seats[indices]])).any():
            patches, inverse = np.unique(graph.sample_patches[seats[indices]], return_inverse=True)
            row_labels[patches] = np.rint(np.bincount(inverse, labels) / np.bincount(inverse))
            probabilities[patches, chair], probabilities[patches, sofa] = (
                probabilities[patches, chair] + probabilities[patches, sofa],
                0,
            )
    starts, ends = grouping.links.T
    is_cut = (objects[starts] == objects[ends]) & (row_labels[starts] != row_labels[ends])
    return replace(
        grouping, class_probabilities=probabilities, affinities=grouping.affinities * np.where(is_cut, 0.25, 1)
    )


def _classify_surfaces(grouping: Grouping) -> np.ndarray:
    """Return the (P + 1,) `SurfaceType` per patch, with the ground last."""
    probabilities = (grouping.object_probabilities[grouping.objects] + grouping.class_probabilities)[
        :, : len(BACKGROUND)
    ] / 2
    background_types = np.array([SurfaceType[name.upper()] for name in BACKGROUND])[
        grouping.class_probabilities[:, : len(BACKGROUND)].argmax(axis=1)
    ]
    return np.append(
        np.where(probabilities.sum(axis=1) > 0.5, background_types, SurfaceType.OBJECT), SurfaceType.GROUND
    ).astype(np.uint8)


def _rank_proposals(grouping: Grouping, graph: PatchGraph, cloud: Cloud, context: SceneContext) -> np.ndarray:
    """Return the (P + 1,) proposal index per patch, or -1, with the ground last."""
    probabilities, areas = grouping.object_probabilities, np.bincount(grouping.objects, grouping.areas)
    counts = np.bincount(grouping.objects, np.bincount(graph.patches + 1, minlength=len(graph.areas) + 1)[1:])
    known = probabilities[:, CATEGORIES.index("plant") + 1 :].sum(axis=1)
    unknown = probabilities[:, CATEGORIES.index("other")]
    min_areas = np.where(known > unknown, _MIN_AREA, _MIN_UNKNOWN_AREA)
    accepted = (known + unknown > 0.5) & (areas > min_areas) & (counts >= _MIN_POINT_COUNT)
    point_objects = np.append(np.where(accepted[grouping.objects], grouping.objects, -1), -1)[graph.patches]
    candidate_indices = np.flatnonzero(point_objects >= 0)
    for index, members in group_by_label(point_objects[candidate_indices]) if len(candidate_indices) else ():
        points = cloud.points[candidate_indices[members]]
        eligible = [CATEGORIES.index(name) for name in context.filter_categories(_PROPOSED_CATEGORIES, points)]
        is_probable = probabilities[index, eligible].sum() > _MIN_ELIGIBLE_PROBABILITY
        accepted[index] = is_probable and not _is_sensor_platform(points, cloud, context)
    order = np.argsort(-(known * np.sqrt(areas)))
    ranks = np.full(len(areas), -1, np.int32)
    ranks[order[accepted[order]]] = np.arange(accepted.sum())
    return np.append(ranks[grouping.objects], np.int32(-1))


def _is_sensor_platform(points: np.ndarray, cloud: Cloud, context: SceneContext) -> bool:
    """Return whether the object of the (N, 3) local `points` is the vehicle that carries an outdoor scene's sensor."""
    if cloud.sensor is None or not context.outdoors:
        return False
    offsets = points[subsample_indices(len(points), 2000)] - (cloud.sensor - cloud.origin)
    box = compute_min_upright_box(offsets @ context.ground.axes.T * context.scale)
    return bool((np.abs(box.axes @ box.centre) <= box.size / 2 + _PLATFORM_MARGIN)[:2].all())
