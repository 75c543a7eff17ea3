"""The boxes of the selected scans."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from PySide6.QtCore import QObject, Signal

from pointmend.geometry.box import Box
from pointmend.project.annotations import point_edits
from pointmend.project.records import Edit
from pointmend.project.scans import Recipe
from pointmend_app.state.annotation.edit_queue import ModelSnapshot
from pointmend_app.state.annotation.editor import ScanEditor
from pointmend_app.state.annotation.scene_cloud import VisibilityFilter
from pointmend_app.state.annotation.scene_rendering import format_object_title, get_object_color
from pointmend_app.state.annotation.scenes import SceneController
from pointmend_app.state.jobs import Job
from pointmend_app.state.workspace import Workspace


@dataclass(frozen=True, eq=False)
class DisplayBox:
    name: str
    title: str
    color: str
    box: Box
    selected: bool
    outlined: bool  # if False, the box is only the points' bounds, used to position the label


class BoxEditor(QObject):
    changed = Signal()  # `box` was fitted or is being dragged; the workspace signals saved changes

    def __init__(self, workspace: Workspace, editor: ScanEditor, scenes: SceneController) -> None:
        super().__init__(workspace)
        self._workspace, self._editor, self._scenes = workspace, editor, scenes
        self._fitted: tuple[str, Box | None] = "", None  # (snapshot version, box)
        self._dragged: Box | None = None
        workspace.current_changed.connect(partial(self.preview_box, None))
        self._scene_boxes: list[DisplayBox] | None = None
        for signal in (
            self.changed,
            scenes.changed,
            scenes.drawn,
            workspace.scans_changed,
            workspace.selection_changed,
        ):
            signal.connect(self._invalidate_cache)

    @property
    def box(self) -> Box | None:
        """The current scan's box, if that scan is displayed. A fitted box is None until `changed` is emitted."""
        if (snapshot := self._scenes.current if self._scenes.active else self._editor.current_snapshot) is None:
            return None
        if (stored := point_edits.get_stored_box(snapshot)) is None and self._fitted[0] != snapshot.version:
            self._fitted, models = (snapshot.version, None), self._editor.model_snapshot
            on_result = partial(self._store_fitted_box, snapshot.version)
            job = Job(
                lambda: point_edits.fit_points_box(snapshot, models.get_cloud(snapshot)), on_result, lambda _: None
            )
            self._workspace.file_worker.submit_job(job)
        return self._dragged or stored or self._fitted[1]

    def get_scene_boxes(self) -> list[DisplayBox]:
        """Return the boxes of the rendered objects, the selected ones first."""
        render_data = self._scenes.render_data
        selected = set(self._workspace.selected)
        current = self._workspace.current
        if self._scene_boxes is None:
            self._scene_boxes = []
            for item in self._scenes.objects if render_data else ():
                object_box = self.box if item.name == current else point_edits.get_stored_box(item)
                bounds = render_data.bounds.get(item.name) if render_data else None
                cropped = bounds is None and self._scenes.display_options.crop is not None and item.name != current
                if (box := object_box or bounds) and not cropped:
                    display_box = DisplayBox(
                        item.name,
                        format_object_title(item),
                        get_object_color(item),
                        box,
                        item.name in selected,
                        bool(object_box),
                    )
                    self._scene_boxes.append(display_box)
            self._scene_boxes.sort(key=lambda item: (item.name != current, not item.selected))
        return self._scene_boxes

    def preview_box(self, box: Box | None) -> None:
        """Display `box` during a drag, without saving it."""
        if box is not self._dragged:
            self._dragged = box
            self.changed.emit()

    def set_box(self, label: str, box: Box, *, merge: bool = False) -> None:
        """Save `box` as the current scan's box."""
        self.preview_box(None)
        if snapshot := self._editor.current_snapshot:
            self._workspace.push_edit(
                self._make_edit(label, snapshot, box, self._get_visibility(snapshot)), merge=merge
            )

    def update_box(self, label: str, transform: Callable[[Box], Box], *, merge: bool = False) -> None:
        """Apply `transform` to each selected scan's box; synchronously if all are known, to support key repeat."""
        snapshots, edit = self._workspace.get_snapshots(self._workspace.selected), Edit(label)
        boxes = [
            self.box if snapshot is snapshots[0] else point_edits.get_stored_box(snapshot) for snapshot in snapshots
        ]
        for snapshot, box in zip(snapshots, boxes, strict=True):
            if box is None:
                return self._enqueue_box_edit(
                    label, lambda models, item: transform(point_edits.get_box(item, models.get_cloud(item)))
                )
            edit.changes |= self._make_edit(label, snapshot, transform(box), self._get_visibility(snapshot)).changes
        self._workspace.push_edit(edit, merge=merge)

    def fit_to_points(self) -> None:
        self._enqueue_box_edit(
            "Fit box to points",
            lambda models, snapshot: point_edits.fit_points_box(snapshot, models.get_cloud(snapshot)),
        )

    def fit_to_completion(self) -> None:
        self._enqueue_box_edit(
            "Fit box to completion",
            lambda models, snapshot: point_edits.fit_completion_box(snapshot, models.get_final_completion(snapshot)),
        )

    def snap_boxes(self) -> None:
        """Translate and rotate each selected box onto the nearby points, preserving its size."""
        if visibility := self._scenes.visibility:
            self._enqueue_box_edit(
                "Snap box",
                lambda models, snapshot: visibility.snap_to_points(
                    point_edits.get_box(snapshot, models.get_cloud(snapshot))
                ),
            )

    def set_fills_box(self, fills_box: bool) -> None:
        """Set whether the selected scans' completions are constrained to fill their displayed boxes."""
        label = "Fill the box" if fills_box else "Complete freely"
        self._editor.edit_scans(
            lambda models, snapshot: point_edits.make_box_edit(
                label, snapshot, point_edits.get_box(snapshot, models.get_cloud(snapshot)), fills_box=fills_box
            )
        )

    def select_enclosed_points(self) -> None:
        """Define each selected object as the points inside its box, including after later box edits."""
        visibility, scene = self._scenes.visibility, self._scenes.name

        def make_edit(models: ModelSnapshot, snapshot: Recipe) -> Edit:
            box, label = point_edits.get_box(snapshot, models.get_cloud(snapshot)), "Take the points in the box"
            in_scene = visibility and snapshot.record.scene == scene
            return (
                point_edits.make_box_edit(label, snapshot, box, enclosed_indices=visibility.find_enclosed(box))
                if visibility and in_scene
                else Edit("")
            )

        self._editor.edit_scans(make_edit)

    def _get_visibility(self, snapshot: Recipe) -> VisibilityFilter | None:
        return self._scenes.visibility if snapshot.record.scene == self._scenes.name else None

    def _enqueue_box_edit(self, label: str, make_box: Callable[[ModelSnapshot, Recipe], Box]) -> None:
        filters = {
            snapshot.name: self._get_visibility(snapshot)
            for snapshot in self._workspace.get_snapshots(self._workspace.selected)
        }
        self._editor.edit_scans(
            lambda models, snapshot: self._make_edit(
                label, snapshot, make_box(models, snapshot), filters[snapshot.name]
            )
        )

    @staticmethod
    def _make_edit(label: str, snapshot: Recipe, box: Box, visibility: VisibilityFilter | None) -> Edit:
        enclosed = (
            visibility.find_enclosed(box) if visibility and point_edits.get_object_label(snapshot).encloses else None
        )
        return point_edits.make_box_edit(label, snapshot, box, enclosed_indices=enclosed)

    def _invalidate_cache(self) -> None:
        self._scene_boxes = None

    def _store_fitted_box(self, version: str, box: Box) -> None:
        if version == self._fitted[0]:
            self._fitted = version, box
            self.changed.emit()
