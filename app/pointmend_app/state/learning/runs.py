"""The project's runs: at most one is active, and the others are queued or ended."""

import threading
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

from PySide6.QtCore import QObject, Signal

from pointmend.errors import PointmendError
from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.events import Checkpoint, Event, Notice, Started
from pointmend.learning.runs.process import STOP_TIMEOUT_SECONDS, RunProcess, RunProcessError
from pointmend.project.project import generate_key
from pointmend.project.records import Edit, Record
from pointmend.project.reports.run_summary import select_best_run
from pointmend.project.run_launch import copy_run, prepare_run
from pointmend.project.run_log import RunLog
from pointmend.project.runs import DeletedRun, RunRecord, RunScans, RunSpec
from pointmend.project.text import format_count, make_unique_name
from pointmend_app.state.jobs import Job
from pointmend_app.state.messages import Message
from pointmend_app.state.workspace import Workspace

RunStatus = Literal["Queued", "Preparing", "Running", "Paused", "Stopping", "Stopped", "Finished", "Unreadable"]


@dataclass(frozen=True)
class StudyRecord(Record, kind="study"):
    created: float  # seconds since the epoch
    runs: tuple[str, ...]  # run keys


@dataclass
class _ActiveRun:
    key: str
    control: RunProcess
    status: RunStatus = "Preparing"
    ended: threading.Event = field(default_factory=threading.Event)


def _read_initial_log(directory: Path) -> RunLog:
    """Return the log up to the last `Started` event. Later events still arrive through the event stream."""
    run = Run(directory)
    log, events = RunLog(run.metadata), run.read_events()
    latest = max(index for index, event in enumerate(events) if isinstance(event, Started))
    for event in events[: latest + 1]:
        log.add_event(event)
    return log


def _stream_events(directory: Path, active_run: _ActiveRun) -> Generator[object]:
    try:
        with closing(active_run.control.iter_events()) as events:
            for event in events:
                # Resuming discards the steps after the saved state, so reload the log.
                yield _read_initial_log(directory) if isinstance(event, Started) else event
    finally:
        active_run.ended.set()


class RunController(QObject):
    changed = Signal()  # runs were added or removed, or their label, status or checkpoints changed
    stepped = Signal()  # the active run advanced; throttled to 2 Hz, since repaints slow it
    started = Signal(str)
    ended = Signal(str)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._workspace = workspace
        self._logs: dict[str, RunLog] = {}
        self._active_run: _ActiveRun | None = None
        self.queue: list[str] = []
        self.failed: set[str] = set()  # keys of the runs whose latest attempt ended with an error
        self.device = "auto"  # for every run that starts or resumes
        self._compared: list[str] = []
        self._last_step_time = 0.0
        self.started.connect(lambda key: self.set_compared([key]))
        workspace.about_to_close.connect(self._handle_project_close)
        workspace.edited.connect(self._handle_edit)

    @property
    def records(self) -> dict[str, RunRecord]:
        """The run records by key, oldest first."""
        return dict(sorted(self._workspace.project.runs.items(), key=lambda item: item[1].created))

    @property
    def active(self) -> str | None:
        return self._active_run.key if self._active_run else None

    @property
    def compared(self) -> list[str]:
        """The keys of the runs shown in the charts; by default the latest started run, or its study's best."""
        selected = [key for key in self._compared if key in self._workspace.project.runs]
        started_keys = (key for key in reversed(self.records) if self.get_log(key).metadata)
        return selected or [self.get_best_key(key) for key in islice(started_keys, 1)] or list(self.records)[-1:]

    def get_study_keys(self, key: str | None) -> list[str]:
        """Return the keys of the existing runs in the study of run `key`, or [] if it is in no study."""
        project = self._workspace.project
        studies = (study.runs for study in project.store.get_records(StudyRecord).values() if key in study.runs)
        return [other for other in next(studies, ()) if other in project.runs]

    def get_best_key(self, key: str) -> str:
        """Return the key of the best finished run in the study of run `key`, or else `key`."""
        return select_best_run({other: self.get_log(other) for other in self.get_study_keys(key)}) or key

    def set_compared(self, keys: list[str]) -> None:
        self._compared = keys
        self.changed.emit()

    def get_log(self, key: str) -> RunLog:
        if key not in self._logs:
            self._logs[key] = RunLog.from_directory(self._workspace.project.get_run_directory(key))
        return self._logs[key]

    def get_status(self, key: str) -> RunStatus:
        if self._active_run and self._active_run.key == key:
            return self._active_run.status
        if key in self.queue:
            return "Queued"
        log = self.get_log(key)
        return "Unreadable" if log.error_message else "Finished" if log.is_finished else "Stopped"

    def add_run(self, spec: RunSpec, label: str) -> str | None:
        """Start or queue a new run. Return its key, or None if its record could not be saved."""
        key = generate_key()
        if not self._save_record(key, spec, label):
            return None
        self.resume_run(key)
        return key

    def import_run(self, directory: Path) -> None:
        """Copy the external run in `directory` into the project."""
        key = generate_key()

        def handle_copied(spec: RunSpec) -> None:
            if self._save_record(key, spec, directory.name):
                self.started.emit(key)

        work = partial(copy_run, directory, self._workspace.project, key)
        self._workspace.task_worker.submit_job(Job(work, handle_copied, title=f"Copying {directory.name}"))

    def resume_run(self, key: str) -> None:
        if self._active_run and self._active_run.status == "Paused" and self._active_run.key == key:
            self._active_run.control.resume()
            self._active_run.status = "Running"
        elif self.get_status(key) == "Stopped":
            self.queue.append(key)
            self.failed.discard(key)
        self._start_next()

    def pause_run(self) -> None:
        if self._active_run and self._active_run.status == "Running":
            self._active_run.control.pause()
            self._active_run.status = "Paused"
            self.changed.emit()

    def stop_run(self, *, keep_best: bool = True) -> None:
        if self._active_run:
            self._active_run.control.stop(keep_best=keep_best)
            self._active_run.status = "Stopping"
            self.changed.emit()

    def rename_run(self, key: str, label: str) -> None:
        record = self._workspace.project.runs[key]
        if label.strip() and label.strip() != record.label:
            self._workspace.push_edit(
                Edit("Rename run").put_record(key, replace(record, label=self._make_unique_label(label.strip())))
            )

    def delete_runs(self, *keys: str) -> None:
        """Cancel and delete the runs `keys`. Undoable until the project is closed."""
        edit = Edit(f"Delete {format_count(len(keys), 'run')}")
        for key in keys:
            edit.remove_record(RunRecord, key).put_record(key, DeletedRun())
        self._workspace.push_edit(edit)

    def _make_unique_label(self, label: str) -> str:
        return make_unique_name(label, {record.label.casefold() for record in self.records.values()})

    def _save_record(self, key: str, spec: RunSpec, label: str) -> bool:
        record = RunRecord(self._make_unique_label(label), time.time(), spec)
        try:
            self._workspace.project.store.apply(Edit("Add run").put_record(key, record))
        except PointmendError as error:
            self._workspace.report_error(error)
            return False
        return True

    def _start_next(self) -> None:
        project = self._workspace.project
        while self.queue and not self._active_run:
            key = self.queue.pop(0)
            try:
                prepared = prepare_run(project, key, self.device)
            except PointmendError as error:
                self.failed.add(key)
                self._workspace.report_error(error)
                continue
            self._active_run = _ActiveRun(key, RunProcess(prepared))
            work = partial(_stream_events, project.get_run_directory(key), self._active_run)
            self._workspace.run_worker.submit_job(Job(work, self._handle_exit, self._handle_exit, self._handle_event))
            self.started.emit(key)
        self.changed.emit()

    def _handle_event(self, event: RunLog | Event) -> None:
        assert self._active_run is not None
        if isinstance(event, RunLog):
            self._logs[self._active_run.key] = event
            self._active_run.status = "Running" if self._active_run.status == "Preparing" else self._active_run.status
        else:
            self.get_log(self._active_run.key).add_event(event)
        if isinstance(event, Notice):
            self._workspace.post_message(Message(event.message, "warning"))
        if isinstance(event, RunLog | Checkpoint):
            self.changed.emit()
        elif time.monotonic() - self._last_step_time > 0.5:
            self._last_step_time = time.monotonic()
            self.stepped.emit()

    def _handle_exit(self, error: Exception | None) -> None:
        assert self._active_run is not None
        key, self._active_run = self._active_run.key, None
        project = self._workspace.project
        if error:
            self._logs.pop(key, None)
            self.failed.add(key)
            self._workspace.report_error(error)
        # Only a run whose inputs were refused is deleted. A study keeps all its runs, so that its table marks them.
        is_refused = error and not isinstance(error, RunProcessError) and self.get_log(key).metadata is None
        if is_refused and key in project.runs and not self.get_study_keys(key):
            project.save_without_undo(
                Edit("Forget a run that never began").remove_record(RunRecord, key).put_record(key, DeletedRun())
            )
        elif self.get_log(key).is_finished:
            project.save_without_undo(Edit("End a run").remove_record(RunScans, key))
        self.changed.emit()
        if key in project.runs and not error:
            self.ended.emit(key)
        self._start_next()

    def _handle_edit(self, edit: Edit) -> None:
        if edit.get_keys(RunRecord) or not edit.changes:
            runs = self._workspace.project.runs
            self.queue = [key for key in self.queue if key in runs]
            if self._active_run and self._active_run.key not in runs:
                self.stop_run(keep_best=False)
            self.changed.emit()

    def _handle_project_close(self) -> None:
        """Stop the active run, and wait for it to save its state so that it can be resumed."""
        if self._active_run:
            self._active_run.control.stop(keep_best=False)
            if not self._active_run.ended.wait(STOP_TIMEOUT_SECONDS):
                self._active_run.control.kill()
        self._active_run, self.queue, self._logs = None, [], {}
