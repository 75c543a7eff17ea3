"""The current scan's mirror plane, and a preview of the reflection."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from PySide6.QtCore import QObject, Signal

from pointmend.completion.result import Flag
from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud, subsample_indices
from pointmend.geometry.scene.box_fitting import rotate_box_axes
from pointmend.project.annotations import point_edits, review_edits
from pointmend.project.scans import Recipe
from pointmend_app.state.annotation.edit_queue import ModelSnapshot
from pointmend_app.state.annotation.editor import ScanEditor
from pointmend_app.state.workspace import Workspace

_PREVIEW_POINT_COUNT = 12_000


@dataclass(frozen=True, eq=False)
class MirrorPlane:
    box: Box  # the plane passes through its centre, normal to its y axis; the +y side is the source
    sample: Cloud  # of the completion

    def get_side(self, position: np.ndarray) -> int:
        return 1 if (position - self.box.centre) @ self.box.axes[1] > 0 else -1

    @property
    def reflected_points(self) -> np.ndarray:
        """(M, 3) reflections of the source side, relative to `sample.origin`."""
        normal, points = self.box.axes[1], self.sample.points
        distances = (points - (self.box.centre - self.sample.origin)) @ normal
        return (points - 2 * np.outer(distances, normal))[distances > 0]


def _estimate_plane(models: ModelSnapshot, snapshots: list[Recipe]) -> MirrorPlane:
    """Return a plane through the completed object's centre, whose source side has more measured points."""
    [snapshot] = snapshots
    completion = models.get_final_completion(snapshot)
    box = snapshot.record.box or point_edits.fit_completion_box(snapshot, completion)
    if snapshot.record.box is None and abs(review_edits.estimate_mirror_normal(completion, box) @ box.axes[1]) < 0.5:
        box = rotate_box_axes(box)
    cloud, measured = completion.cloud, completion.everything.world[completion.flags == Flag.MEASURED]
    if np.median((measured - box.centre) @ box.axes[1]) < 0:
        box = rotate_box_axes(box, 2)
    return MirrorPlane(box, cloud.select_points(subsample_indices(len(cloud), _PREVIEW_POINT_COUNT)))


class MirrorEditor(QObject):
    changed = Signal()

    def __init__(self, workspace: Workspace, editor: ScanEditor) -> None:
        super().__init__(workspace)
        self._workspace, self._editor = workspace, editor
        self.plane: MirrorPlane | None = None
        self._enabled = False
        workspace.current_changed.connect(self._request_plane)

    def set_enabled(self, enabled: bool) -> None:
        if enabled != self._enabled:
            self._enabled = enabled
            self._request_plane()

    def move_plane(self, box: Box) -> None:
        if self.plane:
            self._set_plane(self._workspace.current, replace(self.plane, box=box))

    def set_source_side(self, position: np.ndarray) -> None:
        if self.plane and self.plane.get_side(position) < 0:
            self.move_plane(rotate_box_axes(self.plane.box, 2))

    def apply_mirror(self) -> None:
        if self.plane:
            box = self.plane.box
            self._editor.edit_current(
                lambda models, snapshot: review_edits.make_mirror_edit(
                    snapshot, models.get_final_completion(snapshot), box.axes[1], box.centre
                )
            )

    def _request_plane(self) -> None:
        if self.plane:
            self.plane = None
            self.changed.emit()
        if self._enabled and (name := self._workspace.current) is not None:
            self._editor.edit_queue.enqueue_edit([name], _estimate_plane, partial(self._set_plane, name))

    def _set_plane(self, name: str | None, plane: MirrorPlane) -> None:
        if self._enabled and name == self._workspace.current:
            self.plane = plane
            self.changed.emit()
