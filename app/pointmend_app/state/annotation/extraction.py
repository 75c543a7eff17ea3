"""Extraction of objects from the displayed scene. Points are saved immediately; category and box follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np

from pointmend.errors import PointmendError, log_and_suppress
from pointmend.formats.labels.objects import MIN_OBJECT_POINTS
from pointmend.geometry.scene.screen_selection import ScreenRegion
from pointmend.project.annotations import point_edits
from pointmend.project.annotations.point_edits import ObjectSelection
from pointmend.project.annotations.records import ObjectLabel
from pointmend.project.records import Edit
from pointmend.project.scans import Recipe, ScanRecord, SceneRecord
from pointmend.project.text import format_count
from pointmend.scenes.segments import LEVELS, Click, Segments, SelectionLevel
from pointmend_app.state.annotation.classes import ClassShortcuts
from pointmend_app.state.annotation.edit_queue import ModelSnapshot
from pointmend_app.state.annotation.editor import ScanEditor, make_batch_edit
from pointmend_app.state.annotation.scene_cloud import VisibilityFilter
from pointmend_app.state.annotation.scenes import SceneController
from pointmend_app.state.messages import Message
from pointmend_app.state.workspace import Workspace

SelectionMode = Literal["new", "add", "subtract"]
_GROUND_MESSAGE = "That is the ground. Click an object, or draw around it with the lasso."


@dataclass(frozen=True)
class ClickPrompt:
    """The clicks and granularity level that selected an object's points."""

    clicks: tuple[Click, ...]
    level: SelectionLevel = "object"

    def select_points(self, visibility: VisibilityFilter, segments: Segments, assigned: np.ndarray) -> np.ndarray:
        indices, cloud = segments.select_points(self.clicks, self.level, assigned), visibility.scene.cloud
        return (
            indices[visibility.crop.contains_points(cloud.points[indices] + cloud.origin)]
            if visibility.crop
            else indices
        )


def _make_classify_edit(visibility: VisibilityFilter, models: ModelSnapshot, snapshot: Recipe) -> Edit:
    """Return an edit that stores the predicted category and box, so that later models do not change them."""
    from pointmend.scenes.objects import classify_object

    record, object_label = snapshot.record, point_edits.get_object_label(snapshot)
    provided = None if record.category == object_label.predicted else record.category
    if (
        record.indices is not None
        and len(record.indices) >= MIN_OBJECT_POINTS
        and (object_label.automatic or not provided)
    ):
        complete = models.results.get_models(models.source).complete_scan
        class_probabilities = (
            visibility.segments.compute_class_probabilities(record.indices) if visibility.segments else None
        )
        with log_and_suppress(PointmendError):
            recognised = classify_object(
                visibility.scene.cloud,
                record.indices,
                visibility.scene.context,
                complete,
                provided,
                class_probabilities,
            )
            record = replace(record, category=recognised.category)
            box = recognised.box if object_label.automatic else object_label.box
            object_label = replace(object_label, box=box, predicted=None if provided else recognised.category)
    return Edit("Recognise").put_record(snapshot.name, record).put_record(snapshot.name, object_label)


class ObjectExtractor:
    def __init__(self, workspace: Workspace, scenes: SceneController, editor: ScanEditor) -> None:
        self._workspace, self._scenes, self._edit_queue = workspace, scenes, editor.edit_queue
        self.classes = ClassShortcuts(workspace)
        # Keyed by the resulting record, so that undo also restores the previous prompt.
        self._clicks: WeakKeyDictionary[ScanRecord, ClickPrompt] = WeakKeyDictionary()

    @property
    def level(self) -> SelectionLevel | None:
        """The current object's granularity level; None unless its points come from a click prompt."""
        clicks = (snapshot := self._scenes.current) and self._clicks.get(snapshot.record)
        return clicks.level if clicks else None

    def handle_click(self, point_index: int, mode: SelectionMode) -> None:
        """Handle a click on `point_index` of the render data. On another object, `mode` changes the scan selection."""
        workspace, render_data = self._workspace, self._scenes.render_data
        if render_data is None:
            return
        owner = (
            render_data.names[render_data.object_indices[point_index]]
            if render_data.object_indices[point_index] >= 0
            else None
        )
        if owner in workspace.project.scans and (mode == "new" or self._scenes.current is None):
            workspace.select_scan(owner)
        elif owner and owner in workspace.project.scans and owner != workspace.current:
            others = [name for name in workspace.selected if name != owner]
            workspace.select_scan(workspace.current, [*others, owner] if mode == "add" else others)
        elif point_index < len(render_data.indices):
            click = Click(int(render_data.indices[point_index]), mode != "subtract")
            self._scenes.call_when_segmented(
                partial(self._start_object if mode == "new" else self._refine_object, click)
            )

    def set_level(self, level: SelectionLevel) -> None:
        self._update_prompt(lambda clicks: replace(clicks, level=level))

    def step_level(self, offset: int) -> None:
        def offset_level(clicks: ClickPrompt) -> ClickPrompt:
            return replace(clicks, level=LEVELS[np.clip(LEVELS.index(clicks.level) + offset, 0, len(LEVELS) - 1)])

        self._update_prompt(offset_level)

    def select_region(self, region: ScreenRegion, mode: SelectionMode) -> None:
        """Apply `mode` to the points in `region`. A new object excludes ground points."""
        if (visibility := self._scenes.visibility) is None:
            return

        def select_indices() -> np.ndarray:
            indices = region.select_points(
                visibility.scene.cloud.points, visibility.scene.cloud.origin, visibility.mask
            )
            non_ground = visibility.exclude_ground(indices) if mode == "new" else indices
            return non_ground if len(non_ground) >= MIN_OBJECT_POINTS else indices

        if mode == "new":
            self.extract_objects(lambda: [self._make_selection(select_indices())])
        else:
            self._edit_current_object(
                lambda snapshot: (point_edits.make_membership_edit(snapshot, select_indices(), add=mode == "add"), None)
            )

    def accept_proposals(self) -> None:
        if (visibility := self._scenes.visibility) and (segments := visibility.segments):
            assigned = self._get_assigned_indices()

            def make_selections() -> list[ObjectSelection]:
                remainders = (
                    (proposal[~np.isin(proposal, assigned)], len(proposal)) for proposal in segments.get_proposals()
                )
                if accepted := [
                    remainder for remainder, count in remainders if len(remainder) > max(count / 2, MIN_OBJECT_POINTS)
                ]:
                    return list(map(self._make_selection, accepted))
                raise PointmendError("There are no more objects to propose.")

            self.extract_objects(make_selections)

    def merge_objects(self) -> None:
        """Merge the other selected objects into the current one, and remove them."""
        snapshot, *others = self._scenes.selected
        points = np.concatenate([item.record.indices for item in others if item.record.indices is not None])
        edit = self._workspace.project.make_remove_edit(item.name for item in others)
        edit.label = f"Join {len(others) + 1:,} objects"
        edit.changes = edit.changes | point_edits.make_membership_edit(snapshot, points, add=True).changes
        if self._scenes.visibility:
            self._save_edit(edit, self._scenes.visibility)

    def set_category(self, names: Sequence[str], text: str) -> None:
        """Set the category of `names` from `text`, and refit automatic boxes with that category's size prior."""
        workspace = self._workspace
        edit = point_edits.make_category_edit(workspace.project, names, text)
        object_names = {item.name for item in self._scenes.objects}
        if not (self._scenes.visibility and edit.changes and object_names >= set(edit.get_keys(ScanRecord))):
            workspace.push_edit(edit)
            return
        for name in edit.get_keys(ScanRecord):
            edit.put_record(name, replace(point_edits.get_object_label(workspace.get_snapshot(name)), predicted=None))
        self._save_edit(edit, self._scenes.visibility)

    def extract_objects(
        self, make_selections: Callable[[], Sequence[ObjectSelection]], clicks: ClickPrompt | None = None
    ) -> None:
        """Run `make_selections` on a worker, add the objects to the displayed scene, and select them."""
        workspace, name, visibility = self._workspace, self._scenes.name, self._scenes.visibility

        def save_result(selections: Sequence[ObjectSelection]) -> None:
            if name is None or visibility is None or workspace.project.store.get_record(SceneRecord, name) is None:
                return
            edit = point_edits.make_extract_edit(
                workspace.project, name, point_edits.filter_new_selections(workspace.project, name, selections)
            )
            if self._save_edit(edit, visibility, clicks) and self._scenes.name == name:
                workspace.select_scan(edit.get_keys(ScanRecord)[0], edit.get_keys(ScanRecord))

        self._edit_queue.enqueue_edit((), lambda *_: make_selections(), save_result, uses_model=False)

    def _make_selection(self, indices: np.ndarray) -> ObjectSelection:
        if len(indices) < MIN_OBJECT_POINTS:
            raise PointmendError(
                f"That is {format_count(len(indices), 'point')}, and an object needs {MIN_OBJECT_POINTS}."
            )
        return ObjectSelection(indices, self.classes.selected, ObjectLabel(automatic=True))

    def _get_assigned_indices(self, excluded_name: str | None = None) -> np.ndarray:
        index_arrays = [item.record.indices for item in self._scenes.objects if item.name != excluded_name]
        return np.concatenate([np.zeros(0, np.uint32), *(indices for indices in index_arrays if indices is not None)])

    def _start_object(self, click: Click) -> None:
        if (visibility := self._scenes.visibility) and (segments := visibility.segments):
            clicks, assigned = ClickPrompt((click,)), self._get_assigned_indices()

            def make_selections() -> list[ObjectSelection]:
                if not len(indices := clicks.select_points(visibility, segments, assigned)):
                    raise PointmendError(_GROUND_MESSAGE)
                return [self._make_selection(indices)]

            self.extract_objects(make_selections, clicks)

    def _refine_object(self, click: Click) -> None:
        """Add `click` to the object's prompt, or apply it alone if the object has since been edited otherwise."""

        def apply_single_click(snapshot: Recipe, select_points: Callable[[ClickPrompt], np.ndarray]) -> Edit:
            prompt = ClickPrompt((Click(click.point),), "object" if click.positive else "part")
            return point_edits.make_membership_edit(snapshot, select_points(prompt), add=click.positive)

        self._update_prompt(lambda clicks: replace(clicks, clicks=(*clicks.clicks, click)), apply_single_click)

    def _update_prompt(
        self, transform: Callable[[ClickPrompt], ClickPrompt], fallback: Callable[..., Edit] | None = None
    ) -> None:
        if not ((visibility := self._scenes.visibility) and (segments := visibility.segments)):
            return
        assigned = self._get_assigned_indices(self._workspace.current)

        def select_points(clicks: ClickPrompt) -> np.ndarray:
            return clicks.select_points(visibility, segments, assigned)

        def make_edit(snapshot: Recipe) -> tuple[Edit, ClickPrompt | None]:
            if (previous := self._clicks.get(snapshot.record)) is not None:
                return point_edits.make_reselect_edit(snapshot, select_points(clicks := transform(previous))), clicks
            if fallback is None:
                raise PointmendError("Only an object that was just made by clicks has a part and a group.")
            return fallback(snapshot, select_points), None

        self._edit_current_object(make_edit)

    def _edit_current_object(self, work: Callable[[Recipe], tuple[Edit, ClickPrompt | None]]) -> None:
        snapshot, visibility = self._scenes.current, self._scenes.visibility
        if snapshot is None or visibility is None:
            self._workspace.post_message(
                Message("Click an object first. Points are then added to it, or subtracted from it.")
            )
            return

        def save_result(result: tuple[Edit, ClickPrompt | None]) -> None:
            edit, clicks = result
            if not self._save_edit(edit, visibility, clicks) and clicks:
                self._clicks[self._workspace.project.scans[snapshot.name]] = clicks
                self._scenes.changed.emit()

        self._edit_queue.enqueue_edit(
            [snapshot.name], lambda _, snapshots: work(snapshots[0]), save_result, uses_model=False
        )

    def _save_edit(self, edit: Edit, visibility: VisibilityFilter, clicks: ClickPrompt | None = None) -> bool:
        """Push `edit`, then compute its objects' categories and boxes and merge them into the same undo step."""
        workspace, store = self._workspace, self._workspace.project.store
        names = [name for name in edit.get_keys(ScanRecord) if edit.changes[ScanRecord, name]]

        def merge_result(result: tuple[Edit, list[str]]) -> None:
            if not workspace.undo_stack.can_redo:  # otherwise `edit` has been undone in the meantime
                prompts = {
                    name: self._clicks.get(workspace.project.scans[name]) for name in result[0].get_keys(ScanRecord)
                }
                # Edits merge only if their record keys match.
                current_records = {key: store.get_record(*key) for key in edit.changes}
                workspace.push_edit(Edit(edit.label, current_records | result[0].changes), merge=True)
                self._clicks.update(
                    {workspace.project.scans[name]: prompt for name, prompt in prompts.items() if prompt}
                )

        if not (edit.changes and workspace.push_edit(edit)):
            return False
        if clicks:
            self._clicks[workspace.project.scans[names[0]]] = clicks
        self._edit_queue.enqueue_edit(
            names,
            partial(make_batch_edit, partial(_make_classify_edit, visibility)),
            merge_result,
            "Fitting boxes",
            run_next=True,
        )
        return True
