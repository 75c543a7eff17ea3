"""The displayed scene: its points, its segments, and its render data with the objects' completions."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, QTimer, Signal

from pointmend.errors import PointmendError
from pointmend.geometry.scene.screen_selection import ViewProjection
from pointmend.project.annotations.point_edits import get_object_label, list_scene_objects
from pointmend.project.records import Edit
from pointmend.project.scans import Annotation, Recipe, ScanRecord, SceneRecord
from pointmend.project.text import format_count, make_unique_name
from pointmend.scenes.segments import Segments, segment_scene
from pointmend_app.state.annotation.edit_queue import ModelSnapshot
from pointmend_app.state.annotation.scene_cloud import SceneData, VisibilityFilter, read_scene
from pointmend_app.state.annotation.scene_completions import SceneCompletions
from pointmend_app.state.annotation.scene_rendering import (
    ObjectRenderInput,
    SceneDisplayOptions,
    SceneRenderData,
    build_render_data,
    get_object_color,
    list_colorings,
)
from pointmend_app.state.jobs import Job, Worker
from pointmend_app.state.learning.models import ModelController
from pointmend_app.state.messages import format_error
from pointmend_app.state.opening import ProjectOpener
from pointmend_app.state.workspace import Workspace


class SceneController(QObject):
    opened = Signal()  # the user opened a scene file
    changed = Signal()  # the scene was switched, or more of its data is available
    loaded = Signal()
    drawn = Signal()
    status_changed = Signal()

    def __init__(self, workspace: Workspace, opener: ProjectOpener, models: ModelController) -> None:
        super().__init__(workspace)
        self._workspace, self._opener, self._models = workspace, opener, models
        self.name: str | None = None
        self.visibility: VisibilityFilter | None = None
        self.render_data: SceneRenderData | None = None
        self.error_message = ""
        self.display_options = SceneDisplayOptions()
        self.active = False
        self._view: ViewProjection | None = None
        self._source: Hashable = None  # what `visibility` was loaded from
        self._completions = SceneCompletions(workspace, self._request_render)
        self._jobs: dict[str, tuple[Worker, Job]] = {}
        self._pending_callbacks: list[Callable[[], object]] = []
        self._stale = False
        self._scene_by_scan: dict[str, str | None] = {}  # for each edited scan
        workspace.edited.connect(self._handle_edit)
        self._refresh_timer = QTimer(self, singleShot=True, interval=0)
        self._refresh_timer.timeout.connect(self._refresh_scene)
        workspace.about_to_close.connect(self._unload_scene)
        workspace.task_worker.changed.connect(self._handle_worker_change)
        for signal in (workspace.scans_changed, workspace.current_changed, models.changed):
            signal.connect(self._refresh_timer.start)

    @property
    def names(self) -> list[str]:
        return sorted(self._workspace.project.store.get_records(SceneRecord))

    @property
    def record(self) -> SceneRecord | None:
        return self._workspace.project.store.get_record(SceneRecord, self.name or "")

    @property
    def objects(self) -> list[Recipe]:
        return (
            self._workspace.get_snapshots(list_scene_objects(self._workspace.project, self.name)) if self.name else []
        )

    @property
    def selected(self) -> list[Recipe]:
        """The selected objects of this scene."""
        snapshots = self._workspace.get_snapshots(self._workspace.selected)
        return [snapshot for snapshot in snapshots if self.name is not None and snapshot.record.scene == self.name]

    @property
    def current(self) -> Recipe | None:
        """The current scan, if it is an object of this scene."""
        snapshot = None if self._workspace.current is None else self._workspace.get_snapshot(self._workspace.current)
        return snapshot if snapshot and self.name is not None and snapshot.record.scene == self.name else None

    @property
    def status(self) -> str:
        """Why the scene cannot yet be displayed or clicked; "" if it can."""
        if self.error_message or self.render_data is None:
            return self.error_message or "Reading…"
        if not self._is_busy("segments"):
            return ""
        progress = self._jobs["segments"][1].progress or 0
        suffix = " Your edit comes next." * bool(self._pending_callbacks)
        return f"Finding the objects: {progress:.0%}.{suffix}"

    def open_scenes(self, records: Sequence[SceneRecord], replaced_scans: Sequence[str] = ()) -> None:
        """Add `records`, in place of `replaced_scans`, to the project (created if none is open). Show the first."""
        workspace = self._workspace

        def add_records(undoable: bool) -> None:
            existing = workspace.project.store.get_records(SceneRecord)
            names = {item.path: name for name, item in existing.items()}
            used_names = {name.casefold() for name in existing}
            edit = Edit(
                f"Open {format_count(len(records), 'scene')}",
                workspace.project.make_remove_edit(replaced_scans).changes,
            )
            for record in records:
                if record.path not in names:
                    name = names[record.path] = make_unique_name(
                        record.path.stem.encode(errors="replace").decode(), used_names
                    )
                    used_names.add(name.casefold())
                    edit.put_record(name, record)
            workspace.push_edit(edit) if undoable else workspace.project.save_without_undo(edit)
            self._opener.check_files()
            self.name = names[records[0].path]
            self.opened.emit()
            self._refresh_scene()

        def handle_loaded(_: object) -> None:
            paths = [record.path for record in records]
            add_records(True) if workspace.is_open else self._opener.open_untitled_project(
                paths, partial(add_records, False)
            )

        workspace.task_worker.submit_job(
            Job(partial(read_scene, records[0]), handle_loaded, title=f"Reading {records[0].path.name}")
        )

    def show_scene(self, name: str) -> None:
        self.name = name
        self._refresh_scene()

    def switch_scene(self, name: str) -> None:
        """Show scene `name`, and select its object with the current object's number, or else its first."""
        number = self.current and get_object_label(self.current).number
        self.show_scene(name)
        if objects := sorted(self.objects, key=lambda snapshot: get_object_label(snapshot).number != number):
            self._workspace.select_scan(objects[0].name)

    def get_neighbour(self, offset: int) -> str | None:
        names = self.names
        index = names.index(self.name) + offset if self.name in names else -1
        return names[index] if 0 <= index < len(names) else None

    def step_object(self, offset: int) -> None:
        if names := [snapshot.name for snapshot in self.objects]:
            index = names.index(self.current.name) + offset if self.current else min(offset, 0)
            self._workspace.select_scan(names[index % len(names)])

    def call_when_segmented(self, callback: Callable[[], object]) -> None:
        """Call `callback` once this scene is segmented, unless another scene is shown first."""
        if self.visibility and self.visibility.segments:
            callback()
        else:
            self._pending_callbacks.append(callback)
            self.status_changed.emit()
            if self.visibility and not self._is_busy("segments"):
                self._find_segments(self.visibility.scene)

    def set_active(self, active: bool) -> None:
        """Set whether the scene is displayed. No jobs are started while it is inactive."""
        self.active = active
        self._refresh_timer.start()

    def set_display_options(self, **settings: Any) -> None:
        """Set the fields `settings` of `display_options`."""
        self.display_options = replace(self.display_options, **settings)
        if self.visibility:
            if settings.keys() & {"hidden", "cut", "crop"}:
                self._update_visibility(self.visibility.scene, self.visibility.segments)
            if "thickness" in settings:
                self._find_segments(self.visibility.scene)
        self._refresh_scene()

    def handle_camera_idle(self, view: ViewProjection) -> None:
        """Update the level of detail for `view`, after the camera stops moving."""
        if self.visibility and self.visibility.scene.is_subsampled:
            self._view = view
            self._request_render()

    def _submit_job(self, key: str, worker: Worker, job: Job) -> None:
        self._cancel_job(key)
        self._jobs[key] = worker, worker.submit_job(job)

    def _cancel_job(self, key: str) -> None:
        if entry := self._jobs.pop(key, None):
            entry[0].cancel_job(entry[1])

    def _is_busy(self, key: str) -> bool:
        return key in self._jobs and self._jobs[key][1] in self._jobs[key][0].jobs

    def _handle_worker_change(self) -> None:
        if "load" in self._jobs and self._jobs["load"][1].cancelled and not self.error_message:
            self.error_message = "Cancelled."
        self.status_changed.emit()

    def _handle_edit(self, edit: Edit) -> None:
        """After an undo that affects another scene, show that scene."""
        names, scans = edit.get_keys(ScanRecord) + edit.get_keys(Annotation), self._workspace.project.scans
        self._scene_by_scan |= {name: scans[name].scene for name in names if name in scans}
        scene_names = {self._scene_by_scan.get(name) for name in names} & set(self.names)
        if self.active and self._workspace.undo_stack.can_redo and scene_names and self.name not in scene_names:
            self.show_scene(min(filter(None, scene_names)))

    def _unload_scene(self) -> None:
        self._refresh_timer.stop()
        for key in list(self._jobs):
            self._cancel_job(key)
        self._completions.clear_objects()
        self.visibility = self.render_data = self._source = self._view = None
        self.error_message = ""
        self._pending_callbacks = []
        self.display_options = replace(self.display_options, crop=None)
        self.drawn.emit()

    def _refresh_scene(self) -> None:
        workspace = self._workspace
        if self.record is None:
            self.name = next(iter(self.names), None)
        record = self.record
        source = record and (
            record,
            workspace.project.changed_files.get(record.path),
            record.path in workspace.project.missing_files,
        )
        if source != self._source:
            self._unload_scene()
            if record and self.active:
                self._source = source
                job = Job(
                    partial(SceneData.from_record, record),
                    self._handle_loaded,
                    self._handle_error,
                    title=f"Reading {record.path.name}",
                )
                self._submit_job("load", workspace.task_worker, job)
        if self.visibility and self.active:
            if self.display_options.generated:
                self._completions.update_objects(
                    self.objects, ModelSnapshot.from_models(self._models), self.display_options.form
                )
            self._request_render()
        self.changed.emit()

    def _update_visibility(self, scene: SceneData, segments: Segments | None) -> None:
        self.visibility = VisibilityFilter(
            scene, segments, self.display_options.hidden, self.display_options.cut, self.display_options.crop
        )

    def _handle_loaded(self, scene: SceneData) -> None:
        if self.display_options.coloring not in list_colorings(scene.cloud):
            self.display_options = replace(self.display_options, coloring="kind")
        self._update_visibility(scene, None)
        self._find_segments(scene)
        self.loaded.emit()
        self._refresh_scene()

    def _handle_error(self, error: Exception) -> None:
        self.error_message = format_error(error)
        self.changed.emit()
        if not isinstance(error, PointmendError):
            self._workspace.report_error(error)

    def _find_segments(self, scene: SceneData) -> None:
        def handle_segments(segments: Segments) -> None:
            self._update_visibility(scene, segments)
            self._refresh_scene()
            while self._pending_callbacks:
                self._pending_callbacks.pop(0)()

        work = partial(segment_scene, scene.cloud, scene.context, self.display_options.thickness)
        self._submit_job(
            "segments", self._workspace.task_worker, Job(work, handle_segments, title="Finding the objects")
        )

    def _request_render(self) -> None:
        """Rebuild `render_data` on a worker. Requests made while a build runs are coalesced into one."""
        self._stale = self._is_busy("picture")
        if self._stale or self.visibility is None:
            return
        geometries = self._completions.geometries if self.display_options.generated else {}
        current = self._workspace.current
        objects = [
            ObjectRenderInput(
                item.name, item.record.indices, get_object_color(item), item.name == current, geometries.get(item.name)
            )
            for item in self.objects
            if item.record.indices is not None
        ]
        work = partial(build_render_data, self.visibility, self._view, objects, self.display_options)
        self._submit_job("picture", self._workspace.file_worker, Job(work, self._set_render_data))

    def _set_render_data(self, render_data: SceneRenderData) -> None:
        self.render_data = render_data
        self.drawn.emit()
        if self._stale:
            self._request_render()
