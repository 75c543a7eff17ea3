"""The open project, its undo stack, the selection and the background workers."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from pointmend.atomic import make_temporary_directory
from pointmend.errors import PointmendError
from pointmend.project.project import Project
from pointmend.project.records import Edit
from pointmend.project.scans import Annotation, Recipe, ScanRecord, SceneRecord
from pointmend_app.state.jobs import Worker
from pointmend_app.state.messages import Message
from pointmend_app.state.undo_stack import UndoStack


class Workspace(QObject):
    """The GUI's project state. `project` is never None: it is an empty placeholder until one is opened."""

    about_to_close = Signal()  # emitted before the project closes
    reset = Signal()  # the project was replaced; the three signals below follow
    scans_changed = Signal()  # scans were added or removed, or their records, annotations or files changed
    current_changed = Signal()  # `current` changed, or that scan was modified
    selection_changed = Signal()
    order_changed = Signal()
    edited = Signal(Edit)  # after any push, undo or redo
    message_posted = Signal(Message)

    def __init__(self, data_directory: Path) -> None:
        super().__init__()
        self.data_directory = data_directory  # contains the preferences and untitled projects
        self._exit_stack = ExitStack()
        self._empty_project = self.project = Project.create(self._exit_stack.enter_context(make_temporary_directory()))
        self.undo_stack = UndoStack(self.project.store)
        self.current: str | None = None
        self.selected: list[str] = []
        self.order: list[str] = []  # scan names in list order, after filtering and sorting
        self._snapshots: dict[str, Recipe] = {}
        self.file_worker = Worker("files", self)  # reads the displayed scans
        self.model_worker = Worker("model", self)  # completes the displayed scans
        self.task_worker = Worker("tasks", self)  # user-initiated tasks, such as opening and exporting
        self.measure_worker = Worker("measure", self)
        self.run_worker = Worker("run", self)
        self.workers = (self.task_worker, self.measure_worker, self.run_worker, self.model_worker, self.file_worker)
        for worker in self.workers:
            worker.failed.connect(self.report_error)

    @property
    def is_open(self) -> bool:
        return self.project is not self._empty_project

    @property
    def title(self) -> str:
        return self.project.get_setting("title") or self.project.directory.name

    def get_snapshot(self, name: str) -> Recipe:
        if name not in self._snapshots:
            self._snapshots[name] = self.project.recipe(name)
        return self._snapshots[name]

    def get_snapshots(self, names: Sequence[str] | None = None) -> list[Recipe]:
        return [self.get_snapshot(name) for name in (sorted(self.project.scans) if names is None else names)]

    def invalidate_snapshots(self) -> None:
        """Clear the snapshot cache without emitting signals, after a change that does not affect the display."""
        self._snapshots.clear()

    def push_edit(self, edit: Edit, *, merge: bool = False) -> bool:
        """Push `edit` onto the undo stack. If it cannot be saved, report the error and return False."""
        try:
            self.undo_stack.push(edit, merge=merge)
        except PointmendError as error:
            self.report_error(error)
            return False
        return True

    def post_message(self, message: Message) -> None:
        self.message_posted.emit(message)

    def report_error(self, error: BaseException) -> None:
        self.post_message(Message.from_error(error))

    def select_scan(self, name: str | None, others: Sequence[str] = ()) -> None:
        """Make scan `name` current, and select `others` with it."""
        self.selected = list(dict.fromkeys([name, *others])) if name is not None else []
        if name != self.current:
            self.current = name
            self.current_changed.emit()
        self.selection_changed.emit()

    def set_order(self, order: list[str]) -> None:
        if order != self.order:
            self.order = order
            self.order_changed.emit()

    def get_neighbour(self, offset: int) -> str | None:
        """Return the scan `offset` rows from the current one in `order`, or None."""
        row = self.order.index(self.current) + offset if self.current in self.order else 0
        return self.order[row] if 0 <= row < len(self.order) else None

    def select_relative(self, offset: int) -> None:
        if (name := self.get_neighbour(offset)) is not None:
            self.select_scan(name)

    def set_project(self, project: Project | None) -> None:
        self._close_project()
        self.project = project or self._empty_project
        self.undo_stack = UndoStack(self.project.store)
        self.undo_stack.applied.connect(self._handle_edit)
        self.current, self.selected, self.order = None, [], []
        self._snapshots.clear()
        self.reset.emit()
        self.refresh_scans()
        self.edited.emit(Edit(""))

    def refresh_scans(self, names: Sequence[str] | None = None) -> None:
        """Invalidate the cached snapshots of `names` (default: all), and update the selection."""
        for name in list(self._snapshots) if names is None else names:
            self._snapshots.pop(name, None)
        scans, previous = self.project.scans, self.current
        if previous not in scans:
            row = self.order.index(previous) if previous in self.order else 0
            self.current = next((name for name in self.order[row:] + self.order[::-1] if name in scans), None)
        self.order = [name for name in self.order if name in scans]
        self.selected = [name for name in self.selected if name in scans] or ([self.current] if self.current else [])
        self.scans_changed.emit()
        self.order_changed.emit()
        if names is None or previous in names:
            self.current_changed.emit()

    def close(self) -> None:
        self._close_project()
        for worker in self.workers:
            worker.close()
        self._empty_project.close()
        self._exit_stack.close()

    def _close_project(self) -> None:
        self.about_to_close.emit()
        for worker in self.workers:
            for job in list(worker.jobs):
                worker.cancel_job(job)
        if self.is_open:
            try:
                self.project.close()
            except PointmendError as error:
                self.report_error(error)

    def _handle_edit(self, edit: Edit) -> None:
        if edit.get_keys(SceneRecord):
            self.refresh_scans()
        elif names := edit.get_keys(ScanRecord) + edit.get_keys(Annotation):
            self.refresh_scans(names)
        self.edited.emit(edit)
