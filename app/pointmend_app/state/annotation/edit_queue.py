"""A queue of edits that are computed sequentially on a worker."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from PySide6.QtCore import QObject

from pointmend.completion.result import Completion
from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Cloud
from pointmend.project.results import ModelSpec, ResultCache
from pointmend.project.scans import Recipe
from pointmend_app.state.jobs import Job, Worker
from pointmend_app.state.learning.models import ModelController
from pointmend_app.state.messages import Message
from pointmend_app.state.workspace import Workspace


@dataclass(frozen=True)
class ModelSnapshot:
    """An immutable, thread-safe snapshot of the displayed source and adapted models."""

    results: ResultCache
    source: ModelSpec
    adapted: ModelSpec | None

    @classmethod
    def from_models(cls, models: ModelController) -> ModelSnapshot:
        return cls(models.results, models.source_spec, models.get_spec("adapted"))

    def get_cloud(self, snapshot: Recipe) -> Cloud:
        return self.results.get_scan(snapshot).cloud

    def get_final_completion(self, snapshot: Recipe) -> Completion:
        return self.results.get_final_completion(snapshot, self.source, self.adapted)


@dataclass(frozen=True)
class _QueuedEdit:
    names: Sequence[str]  # the scans to edit; empty for a task that creates scans
    work: Callable[[list[Recipe]], Any]
    on_result: Callable[[Any], object]
    title: str
    worker: Worker


class EditQueue(QObject):
    """Serialises edits, so that each sees the previous one's result and none overwrites another."""

    def __init__(self, workspace: Workspace, models: ModelController) -> None:
        super().__init__(workspace)
        self._workspace, self._models = workspace, models
        self._tasks: deque[_QueuedEdit] = deque()
        self._job: Job | None = None
        workspace.about_to_close.connect(self._tasks.clear)
        workspace.model_worker.changed.connect(self._drop_if_cancelled)

    @property
    def pending(self) -> set[str]:
        """The names of the scans with a queued edit."""
        return {name for task in self._tasks for name in task.names}

    def enqueue_edit(
        self,
        names: Sequence[str],
        work: Callable[[ModelSnapshot, list[Recipe]], Any],
        on_result: Callable[[Any], object],
        title: str = "",
        *,
        run_next: bool = False,
        uses_model: bool = True,
    ) -> None:
        """Queue `work`, which receives the scans in `names` that still exist; `run_next` puts it after the running
        task.

        If `uses_model` is False, it runs on the file worker and does not wait for completions in progress.
        """
        worker = self._workspace.model_worker if uses_model else self._workspace.file_worker
        task = _QueuedEdit(
            tuple(names), partial(work, ModelSnapshot.from_models(self._models)), on_result, title, worker
        )
        self._tasks.insert(1 if run_next else len(self._tasks), task)
        if len(self._tasks) == 1:
            self._start_next()

    def _get_snapshots(self, task: _QueuedEdit) -> list[Recipe]:
        return self._workspace.get_snapshots([name for name in task.names if name in self._workspace.project.scans])

    def _start_next(self) -> None:
        self._job = None
        while self._tasks and self._tasks[0].names and not self._get_snapshots(self._tasks[0]):
            self._tasks.popleft()
        if self._tasks:
            task = self._tasks[0]
            snapshots = self._get_snapshots(task)
            work, on_result = partial(task.work, snapshots), partial(self._handle_result, snapshots)
            self._job = task.worker.submit_job(Job(work, on_result, self._handle_error, title=task.title, priority=-1))

    def _handle_result(self, snapshots: list[Recipe], result: Any) -> None:
        # Rerun the task if its scans changed while it ran, for example by an undo.
        if list(map(_get_records, snapshots)) == list(map(_get_records, self._get_snapshots(self._tasks[0]))):
            try:
                self._tasks[0].on_result(result)
            finally:
                self._tasks.popleft()
        self._start_next()

    def _handle_error(self, error: Exception) -> None:
        self._tasks.popleft()
        expected = isinstance(error, PointmendError)
        self._workspace.post_message(Message(str(error), "warning") if expected else Message.from_error(error))
        self._start_next()

    def _drop_if_cancelled(self) -> None:
        if self._tasks and self._job and self._job.cancelled:
            self._tasks.popleft()
            self._start_next()


def _get_records(snapshot: Recipe) -> tuple:
    return snapshot.record, snapshot.annotations, snapshot.scene
