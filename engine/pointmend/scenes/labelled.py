"""Extraction of labelled objects from a scene."""

from dataclasses import dataclass

import numpy as np

from pointmend.formats.labels.label import BoxLabel, BoxLabels
from pointmend.formats.labels.objects import find_points_in_box, normalise_category
from pointmend.formats.labels.points import PointLabels
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.scene.clusters import build_neighbour_links, group_by_label, label_components
from pointmend.geometry.scene.voxels import downsample_voxels
from pointmend.scenes.context import SceneContext


@dataclass(frozen=True, eq=False)
class LabelledObject:
    number: int  # the box's 0-based index in its file, or the points' label value
    name: str | None
    indices: np.ndarray  # ascending, into the scene's cloud
    label: BoxLabel | None = None


def extract_labelled_objects(labels: BoxLabels | PointLabels, cloud: Cloud) -> list[LabelledObject]:
    if isinstance(labels, BoxLabels):
        return [
            LabelledObject(number, label.name, find_points_in_box(label.box, cloud), label)
            for number, label in enumerate(labels.boxes)
        ]
    labelled = np.flatnonzero(labels.numbers != labels.background)
    groups = [(number, labelled[member_indices]) for number, member_indices in group_by_label(labels.numbers[labelled])]
    if not labels.are_classes:
        return [LabelledObject(number, labels.names.get(number), indices) for number, indices in groups]
    instances = [
        (number, indices[member_indices])
        for number, indices in groups
        for _, member_indices in group_by_label(_cluster_instances(cloud.points[indices]))
    ]
    return [
        LabelledObject(index, labels.names.get(number, f"class {number - 1}"), indices)
        for index, (number, indices) in enumerate(instances, 1)
    ]


def filter_by_class(objects: list[LabelledObject], context: SceneContext) -> list[LabelledObject]:
    """Return the `objects` that the class set of `context` allows. Unnamed ones are classified later."""
    return [item for item in objects if not (name := normalise_category(item.name)) or context.allows_export(name)]


def _cluster_instances(points: np.ndarray) -> np.ndarray:
    """Return (N,) cluster labels for the `points` of one class, linked within a quarter of their smallest extent."""
    extents = np.ptp(points, axis=0)
    link_distance = max(0.25 * float(extents.min()), 1e-3 * float(extents.max())) or 1.0
    voxel_indices, inverse_indices, voxel_size = downsample_voxels(points, link_distance / 1.5, 500_000)
    return label_components(len(voxel_indices), *build_neighbour_links(points[voxel_indices], 2 * voxel_size))[
        inverse_indices
    ]
