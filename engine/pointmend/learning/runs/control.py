"""Thread-safe pause, resume and stop requests for a run."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class RunInterrupted(BaseException):
    """Raised inside `RunControl.allow_interruption`. Like KeyboardInterrupt, it bypasses `except Exception`."""


class RunControl:
    def __init__(self) -> None:
        self._running, self._stop_requested = threading.Event(), threading.Event()
        self._running.set()
        self._keep_best = True
        self._interruptible_thread_id: int | None = None
        self._lock = threading.RLock()  # reentrant, because signal handlers call `stop`

    def pause(self) -> None:
        if not self.is_stopping:
            self._running.clear()

    def resume(self) -> None:
        self._running.set()

    def stop(self, *, keep_best: bool = True) -> None:
        """Stop after the current step, resumably. With `keep_best`, first save and score a checkpoint."""
        self._keep_best = keep_best
        self._stop_requested.set()
        self._running.set()
        with self._lock:
            thread_id, self._interruptible_thread_id = self._interruptible_thread_id, None
            if thread_id == threading.get_ident():
                raise RunInterrupted
            if thread_id is not None:
                _set_async_exception(thread_id, RunInterrupted)

    @property
    def is_stopping(self) -> bool:
        return self._stop_requested.is_set()

    @property
    def keep_best(self) -> bool:
        return self._keep_best

    def wait_while_paused(self) -> None:
        self._running.wait()

    @contextmanager
    def allow_interruption(self) -> Iterator[None]:
        """Make `stop` raise `RunInterrupted` in this block, which must hold no unsaved work and must not yield.

        The exception is asynchronous, as KeyboardInterrupt is, so long computations need no cancellation points.
        """
        try:
            self._interruptible_thread_id = threading.get_ident()
            if self.is_stopping:
                raise RunInterrupted
            yield
        finally:
            with self._lock:
                self._interruptible_thread_id = None
        # The exception is lost if it is raised in a destructor or a C callback.
        if self.is_stopping:
            raise RunInterrupted


def _set_async_exception(thread_id: int, exception_type: type[BaseException]) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), ctypes.py_object(exception_type))
