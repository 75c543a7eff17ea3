"""Edits for review verdicts and corrections. `completion` is always the final one, with annotations applied."""

from dataclasses import replace
from typing import Any

import numpy as np

from pointmend.completion.result import Completion, Flag
from pointmend.geometry.box import Box, compute_diagonal
from pointmend.geometry.cloud import subsample_indices
from pointmend.geometry.symmetry import find_mirror_plane, reflect_points
from pointmend.project.annotations.records import FrozenCompletion, Review, Verdict, get_annotation
from pointmend.project.records import Edit
from pointmend.project.scans import Recipe
from pointmend.project.text import format_count

_VERBS = {"accepted": "Accept", "rejected": "Reject", "flagged": "Flag", None: "Clear the verdict on"}


def get_review(snapshot: Recipe) -> Review:
    return get_annotation(snapshot, Review) or Review()


def make_review_edit(label: str, snapshot: Recipe, **fields: Any) -> Edit:
    """Return an edit that sets `fields` of the scan's `Review`."""
    review, edit = replace(get_review(snapshot), **fields), Edit(label)
    if review == get_review(snapshot):
        return edit
    return edit.remove_record(Review, snapshot.name) if review == Review() else edit.put_record(snapshot.name, review)


def make_accept_edit(snapshot: Recipe, completion: Completion) -> Edit:
    """Return an edit that accepts `completion` and freezes it against later model changes."""
    return _make_set_verdict_edit(snapshot, "accepted").put_record(
        snapshot.name, freeze_completion(snapshot, completion)
    )


def make_verdict_edit(snapshot: Recipe, verdict: Verdict | None) -> Edit:
    """Return an edit that rejects, flags or clears the verdict, and unfreezes the completion unless corrected."""
    edit, frozen = _make_set_verdict_edit(snapshot, verdict), get_annotation(snapshot, FrozenCompletion)
    return edit.remove_record(FrozenCompletion, snapshot.name) if frozen and not frozen.corrected else edit


def make_unfreeze_edit(label: str, snapshot: Recipe, **fields: Any) -> Edit:
    """Return an edit that unfreezes the completion and clears an "accepted" verdict, which referred to it."""
    verdict = get_review(snapshot).verdict
    edit = make_review_edit(label, snapshot, verdict=None if verdict == "accepted" else verdict, **fields)
    return edit.remove_record(FrozenCompletion, snapshot.name) if get_annotation(snapshot, FrozenCompletion) else edit


def get_generated_points(completion: Completion) -> np.ndarray:
    """Return the (M, 3) float32 generated points, relative to the scan's origin."""
    return completion.everything.points[completion.flags == Flag.GENERATED]


def make_erase_generated_edit(snapshot: Recipe, completion: Completion, indices: np.ndarray) -> Edit:
    """Return an edit that erases `indices` of the generated points and marks their positions as free space."""
    edit = Edit(f"Erase {format_count(len(indices), 'generated point')}")
    frozen = freeze_completion(snapshot, completion)
    if not len(indices):
        return edit
    remaining = {name: np.delete(getattr(frozen, name), indices, axis=0) for name in ("generated", "uncertainty")}
    erased = np.concatenate([frozen.erased, frozen.generated[indices]])
    return edit.put_record(snapshot.name, replace(frozen, erased=erased, corrected=True, **remaining))


def estimate_mirror_normal(completion: Completion, box: Box) -> np.ndarray:
    """Return the (3,) unit normal of the object's mirror plane through the centre of `box`."""
    world, normals = completion.cloud.world, box.axes[1::-1]
    return normals[find_mirror_plane(world[subsample_indices(len(world), 4000)] - box.centre, normals, np.zeros(3))]


def make_mirror_edit(snapshot: Recipe, completion: Completion, normal: np.ndarray, plane_point: np.ndarray) -> Edit:
    """Return an edit that replaces generated points behind a plane by reflections of those on its `normal` side."""
    from scipy.spatial import cKDTree

    from pointmend.geometry.scene.voxels import downsample_voxels

    frozen, points = freeze_completion(snapshot, completion), completion.everything.points
    plane_point = plane_point - frozen.origin
    front_mask, is_generated = (points - plane_point) @ normal > 0, completion.flags == Flag.GENERATED
    bbox_diagonal = compute_diagonal(points[completion.keep_mask])
    source_indices = np.flatnonzero(front_mask & completion.keep_mask)
    source_indices = source_indices[downsample_voxels(points[source_indices], bbox_diagonal / 300, 20_000)[0]]
    reflections = reflect_points(points[source_indices], normal, plane_point).astype(np.float32)
    # Measured points are retained, so skip reflections that duplicate them.
    fill_mask = cKDTree(points[completion.flags == Flag.MEASURED]).query(reflections)[0] > 0.01 * bbox_diagonal
    keep_mask, erased = front_mask[is_generated], frozen.erased[(frozen.erased - plane_point) @ normal > 0]
    mirrored = replace(
        frozen,
        generated=np.concatenate([points[is_generated][keep_mask], reflections[fill_mask]]),
        uncertainty=np.concatenate(
            [frozen.uncertainty[keep_mask], completion.point_uncertainty[source_indices[fill_mask]]]
        ),
        erased=np.concatenate([erased, reflect_points(erased, normal, plane_point).astype(np.float32)]),
        corrected=True,
    )
    return Edit("Mirror one side").put_record(snapshot.name, mirrored)


def _make_set_verdict_edit(snapshot: Recipe, verdict: Verdict | None) -> Edit:
    return make_review_edit(f"{_VERBS[verdict]} {snapshot.name}", snapshot, verdict=verdict)


def freeze_completion(snapshot: Recipe, completion: Completion) -> FrozenCompletion:
    cloud, flags = completion.everything, completion.flags
    uncertainty = completion.point_uncertainty[flags == Flag.GENERATED]
    no_points = np.zeros((0, 3), np.float32)
    frozen = FrozenCompletion(
        cloud.origin, get_generated_points(completion), uncertainty, cloud.points[flags == Flag.REJECTED], no_points
    )
    return get_annotation(snapshot, FrozenCompletion) or frozen
