"""Background jobs. Workers return plain values, and callbacks run on the GUI thread."""

import inspect
import itertools
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from queue import PriorityQueue
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal


@dataclass(eq=False)
class Job:
    """A unit of background work. `work` is a function or a generator function, cancellable at each yield."""

    work: Callable[[], Any]
    on_result: Callable[[Any], object] | None = None  # receives the return value of `work`
    on_error: Callable[[Exception], object] | None = None  # default: emit `Worker.failed`
    on_yield: Callable[[Any], object] | None = None
    title: str = ""  # if set, the job is shown in the status bar; yielded floats are its progress, in [0, 1]
    priority: int = 0  # lower runs first
    on_cancelled: Callable[[Any], object] | None = None  # receives the result of a cancelled job, to release it
    progress: float | None = field(default=None, init=False)
    started: bool = field(default=False, init=False)
    cancelled: bool = field(default=False, init=False)


class Worker(QObject):
    """One worker thread and its queue."""

    changed = Signal()  # a titled job was added, made progress or ended
    failed = Signal(Exception)
    _reported = Signal(object, object, object)

    def __init__(self, name: str, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.jobs: dict[Job, None] = {}  # unfinished, oldest first
        self._queue: PriorityQueue[tuple[float, int, Job | None]] = PriorityQueue()
        self._sequence_numbers = itertools.count()
        self._reported.connect(self._dispatch_callback, Qt.ConnectionType.QueuedConnection)
        self._thread = threading.Thread(target=self._process_queue, name=f"pointmend-{name}", daemon=True)
        self._thread.start()

    def submit_job(self, job: Job) -> Job:
        self.jobs[job] = None
        self._queue.put((job.priority, next(self._sequence_numbers), job))
        if job.title:
            self.changed.emit()
        return job

    def cancel_job(self, job: Job) -> None:
        """Cancel `job`. Afterwards only its `on_cancelled` callback can be called."""
        job.cancelled = True
        self._remove_job(job)

    def close(self) -> None:
        """Cancel all jobs and join the thread, which waits for the current job to yield or return."""
        for job in list(self.jobs):
            self.cancel_job(job)
        self._queue.put((float("-inf"), next(self._sequence_numbers), None))
        self._thread.join()

    def _process_queue(self) -> None:
        while job := self._queue.get()[2]:
            if not job.cancelled:
                job.started = True
                try:
                    result = job.work()
                    self._reported.emit(
                        self._handle_result,
                        job,
                        self._run_generator(job, result) if inspect.isgenerator(result) else result,
                    )
                except Exception as error:
                    self._reported.emit(self._handle_error, job, error)

    def _run_generator(self, job: Job, generator: Generator[Any, Any, Any]) -> Any:
        with closing(generator):
            try:
                while not job.cancelled:
                    self._reported.emit(self._handle_yield, job, next(generator))
            except StopIteration as stop:
                return stop.value

    def _dispatch_callback(self, handler: Callable[[Job, Any], None], job: Job, value: Any) -> None:
        if not job.cancelled:
            handler(job, value)
        elif job.on_cancelled and handler == self._handle_result:
            job.on_cancelled(value)

    def _handle_yield(self, job: Job, value: Any) -> None:
        if isinstance(value, float):
            job.progress = value
            self.changed.emit()
        elif job.on_yield:
            job.on_yield(value)

    def _handle_result(self, job: Job, result: Any) -> None:
        self._remove_job(job)
        if job.on_result:
            job.on_result(result)

    def _handle_error(self, job: Job, error: Exception) -> None:
        self._remove_job(job)
        (job.on_error or self.failed.emit)(error)

    def _remove_job(self, job: Job) -> None:
        self.jobs.pop(job, None)
        if job.title:
            self.changed.emit()
