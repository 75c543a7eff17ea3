"""Creation of objects from boxes: drawn, or copied and pasted."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pointmend.errors import PointmendError
from pointmend.geometry.box import Box
from pointmend.project.annotations import point_edits
from pointmend.project.annotations.point_edits import ObjectSelection
from pointmend.project.annotations.records import ObjectLabel
from pointmend.project.scans import Recipe
from pointmend_app.state.annotation.edit_queue import ModelSnapshot
from pointmend_app.state.annotation.editor import ScanEditor
from pointmend_app.state.annotation.extraction import ObjectExtractor
from pointmend_app.state.annotation.scene_cloud import VisibilityFilter
from pointmend_app.state.annotation.scenes import SceneController
from pointmend_app.state.workspace import Workspace


@dataclass(frozen=True, eq=False)
class _CopiedObject:
    scene: str | None
    category: str | None
    object_label: ObjectLabel
    box: Box
    clearance: float  # above the ground


def _extrude_footprint(visibility: VisibilityFilter, footprint: Box) -> Box:
    """Return `footprint` extruded from the ground to the highest point below the first large vertical gap."""
    scene, width = visibility.scene, float(footprint.size[:2].min())
    column = scene.move_to_ground(
        replace(footprint, size=np.append(footprint.size[:2], max(2 * scene.top_height, width)))
    )
    indices = visibility.find_enclosed(column)
    heights = np.sort(scene.heights[indices[visibility.mask[indices]]])
    gaps = np.flatnonzero(np.diff(heights) > np.maximum(0.3 * heights[:-1], 0.5 * width))
    height = 1.01 * heights[gaps[0] if len(gaps) else -1] if len(heights) else width
    return scene.move_to_ground(replace(footprint, size=np.append(footprint.size[:2], height)))


class BoxPlacer:
    def __init__(
        self, workspace: Workspace, scenes: SceneController, editor: ScanEditor, extractor: ObjectExtractor
    ) -> None:
        self._scenes, self._edit_queue, self._extractor = scenes, editor.edit_queue, extractor
        self.copied: list[_CopiedObject] = []
        workspace.about_to_close.connect(lambda: self.copied.clear())

    def add_from_footprint(self, footprint: Box) -> None:
        """Create an object from the points above the ground rectangle `footprint`."""
        if visibility := self._scenes.visibility:
            category = self._extractor.classes.selected

            def make_selections() -> list[ObjectSelection]:
                box = _extrude_footprint(visibility, footprint)
                return [ObjectSelection(visibility.find_enclosed(box), category, ObjectLabel(box, encloses=True))]

            self._extractor.extract_objects(make_selections)

    def copy_objects(self, target_scene: str | None = None) -> None:
        """Copy the selected objects, and paste them into `target_scene` if it is given."""
        visibility, name = self._scenes.visibility, self._scenes.name
        if visibility is None or not (selected := self._scenes.selected):
            return

        def make_copies(models: ModelSnapshot, snapshots: list[Recipe]) -> list[_CopiedObject]:
            boxes = [point_edits.get_box(snapshot, models.get_cloud(snapshot)) for snapshot in snapshots]
            return [
                _CopiedObject(
                    name,
                    snapshot.record.category,
                    point_edits.get_object_label(snapshot),
                    box,
                    visibility.scene.compute_clearance(box),
                )
                for snapshot, box in zip(snapshots, boxes, strict=True)
            ]

        def store_copies(copied: list[_CopiedObject]) -> None:
            self.copied = copied
            self._scenes.changed.emit()
            if target_scene in self._scenes.names:
                self._scenes.show_scene(target_scene)
                self.paste_objects()

        self._edit_queue.enqueue_edit(
            [snapshot.name for snapshot in selected], make_copies, store_copies, uses_model=False
        )

    def paste_objects(self, position: np.ndarray | None = None) -> None:
        """Paste at the same coordinates in another scene, or at `position` in the same one, and snap to the points."""
        self._scenes.call_when_segmented(partial(self._paste_copies, self.copied, position))

    def _paste_copies(self, copied: list[_CopiedObject], position: np.ndarray | None) -> None:
        if (visibility := self._scenes.visibility) is None or not copied:
            return
        first_box, same_scene = copied[0].box, copied[0].scene == self._scenes.name
        centroid = np.mean([item.box.centre for item in copied], axis=0)
        translation = (
            np.zeros(3)
            if not same_scene
            else 1.2 * first_box.size[1] * first_box.axes[1]
            if position is None
            else position - centroid
        )
        existing_boxes = [box for item in self._scenes.objects if (box := point_edits.get_stored_box(item))]

        def make_selections() -> list[ObjectSelection]:
            selections = []
            for item in copied:
                box = visibility.scene.move_to_ground(
                    replace(item.box, centre=item.box.centre + translation), item.clearance
                )
                box = box if same_scene and position is None else visibility.snap_to_points(box)
                number = None if same_scene else item.object_label.number  # stable across frames
                object_label = ObjectLabel(box, number, item.object_label.name, encloses=True)
                if not any(
                    other.contains_points(box.centre[None])[0] and box.contains_points(other.centre[None])[0]
                    for other in existing_boxes
                ):
                    selections.append(ObjectSelection(visibility.find_enclosed(box), item.category, object_label))
            if not selections:
                raise PointmendError("Nothing was pasted, as there is a box in that place already.")
            return selections

        self._extractor.extract_objects(make_selections)
