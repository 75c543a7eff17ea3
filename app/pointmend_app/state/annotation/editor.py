"""Edits that need a scan's points or completion.

Edits that take a position apply to the current scan, and the others to all selected scans.
"""

from collections.abc import Callable, Generator, Sequence
from functools import partial

import numpy as np

from pointmend.errors import PointmendError
from pointmend.project.annotations import levelling, point_edits, review_edits
from pointmend.project.annotations.records import Pin, Verdict
from pointmend.project.records import Edit
from pointmend.project.scans import Recipe
from pointmend.project.text import format_count
from pointmend_app.state.annotation.edit_queue import EditQueue, ModelSnapshot
from pointmend_app.state.learning.models import ModelController
from pointmend_app.state.messages import Message
from pointmend_app.state.workspace import Workspace

PointSelector = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (points, origin) -> selected indices
EditFactory = Callable[[ModelSnapshot, Recipe], Edit]


def make_batch_edit(
    make_edit: EditFactory, models: ModelSnapshot, snapshots: list[Recipe]
) -> Generator[float, None, tuple[Edit, list[str]]]:
    """Return the union of `make_edit` over `snapshots`, and the error messages of those that failed."""
    edits, errors = [], []
    for index, snapshot in enumerate(snapshots):
        yield index / len(snapshots)
        try:
            edits.append(make_edit(models, snapshot))
        except PointmendError as error:
            errors.append(str(error))
    edits = [edit for edit in edits if edit.changes]
    labels = list(dict.fromkeys(edit.label for edit in edits))
    label = (
        labels[0]
        if len(labels) == 1
        else f"{labels[0].split()[0]}: {format_count(len(edits), 'scan')}"
        if edits
        else ""
    )
    return Edit(label, {key: record for edit in edits for key, record in edit.changes.items()}), errors


class ScanEditor:
    def __init__(self, workspace: Workspace, models: ModelController) -> None:
        self._workspace, self._models = workspace, models
        self.edit_queue = EditQueue(workspace, models)

    @property
    def current_snapshot(self) -> Recipe | None:
        return None if self._workspace.current is None else self._workspace.get_snapshot(self._workspace.current)

    @property
    def model_snapshot(self) -> ModelSnapshot:
        return ModelSnapshot.from_models(self._models)

    def edit_scans(self, make_edit: EditFactory, names: Sequence[str] | None = None, empty_message: str = "") -> None:
        """Run `make_edit` for each of `names` (default: the selection), and push the results as one undo step."""
        workspace = self._workspace

        def save_result(result: tuple[Edit, list[str]]) -> None:
            edit, errors = result
            workspace.push_edit(edit)
            if errors:
                summary = f"{format_count(len(errors), 'scan')} stayed as before." if len(names or ()) > 1 else ""
                workspace.post_message(Message(f"{summary} {errors[0]}".strip(), "warning", "\n".join(errors[1:])))
            elif empty_message and not edit.changes:
                workspace.post_message(Message(empty_message))

        if names := workspace.selected if names is None else names:
            title = f"Editing {format_count(len(names), 'scan')}" if len(names) > 1 else ""
            self.edit_queue.enqueue_edit(names, partial(make_batch_edit, make_edit), save_result, title)

    def edit_current(self, make_edit: EditFactory) -> None:
        self.edit_scans(make_edit, self._workspace.selected[:1])

    def erase_points(self, select: PointSelector) -> None:
        def make_edit(models: ModelSnapshot, snapshot: Recipe) -> Edit:
            cloud = models.get_cloud(snapshot)
            return point_edits.make_erase_edit(snapshot, select(cloud.points, cloud.origin))

        self.edit_current(make_edit)

    def erase_generated_points(self, select: PointSelector) -> None:
        def make_edit(models: ModelSnapshot, snapshot: Recipe) -> Edit:
            completion = models.get_final_completion(snapshot)
            indices = select(review_edits.get_generated_points(completion), completion.everything.origin)
            return review_edits.make_erase_generated_edit(snapshot, completion, indices)

        self.edit_current(make_edit)

    def remove_outliers(self) -> None:
        def make_edit(models: ModelSnapshot, snapshot: Recipe) -> Edit:
            from pointmend.geometry.scene.cleanup import find_outliers

            return point_edits.make_erase_edit(
                snapshot, np.flatnonzero(find_outliers(models.get_cloud(snapshot).points)), "outlier"
            )

        self.edit_scans(make_edit, empty_message="There are no outliers.")

    def level_scan(self, picked_points: np.ndarray) -> None:
        """Level the current scan on the floor plane through the (3, 3) `picked_points`."""
        self.edit_current(
            lambda models, snapshot: levelling.make_level_edit(snapshot, models.get_cloud(snapshot), picked_points)
        )

    def set_verdict(self, verdict: Verdict | None) -> None:
        if verdict == "accepted":
            self.edit_scans(
                lambda models, snapshot: review_edits.make_accept_edit(snapshot, models.get_final_completion(snapshot))
            )
        else:
            self.edit_scans(lambda _, snapshot: review_edits.make_verdict_edit(snapshot, verdict))

    def unfreeze_completion(self, label: str, **fields: object) -> None:
        self.edit_scans(lambda _, snapshot: review_edits.make_unfreeze_edit(label, snapshot, **fields))

    def add_pin(self, position: np.ndarray) -> None:
        if snapshot := self.current_snapshot:
            pins = (
                *review_edits.get_review(snapshot).pins,
                Pin((float(position[0]), float(position[1]), float(position[2]))),
            )
            self._workspace.push_edit(review_edits.make_review_edit("Add a pin", snapshot, pins=pins))
