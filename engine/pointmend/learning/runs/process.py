"""A run in a child process, which isolates its interpreter, its GPU context and any crash."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from typing import Any

from pointmend.errors import PointmendError, log_and_suppress, wrap_system_errors
from pointmend.learning.runs.control import RunControl
from pointmend.learning.runs.events import Event
from pointmend.startup import defer_garbage_collection, isolate_child_processes

STOP_TIMEOUT_SECONDS = 60  # time to save the state after the consumer disconnects
_context: Any = multiprocessing.get_context("spawn")


class RunProcessError(PointmendError):
    """The run's process died, so the run may succeed if it is resumed."""


class RunProcess:
    """One thread consumes `iter_events`; another may call `pause`, `resume` and `stop`, as on a `RunControl`."""

    def __init__(self, start: Callable[..., Iterator[Event]]):
        """`start` must be picklable. It is called with the keyword argument `control`."""
        self._start = start
        self._command_reader, self._command_writer = _context.Pipe(duplex=False)
        self._process: Any = None

    def pause(self) -> None:
        self._send_command("pause")

    def resume(self) -> None:
        self._send_command("resume")

    def stop(self, *, keep_best: bool = True) -> None:
        self._send_command("stop", keep_best=keep_best)

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def iter_events(self) -> Generator[Event, None, None]:
        """Start the process and yield its events until it exits. Closing the generator early stops the run."""
        parent_pipe, child_pipe = _context.Pipe()
        # Not a daemon, because daemons cannot start workers. It exits when the command pipe closes.
        process = _context.Process(target=_run_child, args=(child_pipe, self._command_reader), name="pointmend-run")
        with child_pipe, self._command_reader, isolate_child_processes():
            process.start()
        self._process = process
        try:
            with log_and_suppress(EOFError, OSError):
                parent_pipe.send(self._start)
                while isinstance(message := parent_pipe.recv(), Event):
                    yield message
                if message is not None:
                    raise message
                return
        finally:
            self.stop(keep_best=False)
            parent_pipe.close()
            process.join(STOP_TIMEOUT_SECONDS)
            process.kill()
            process.join()
        raise RunProcessError(
            f"The run's process ended unexpectedly (status {process.exitcode}), perhaps for lack of memory."
            " What it had saved can be resumed."
        )

    def _send_command(self, name: str, **options: bool) -> None:
        with log_and_suppress(OSError):
            self._command_writer.send((name, options))


def _run_child(event_pipe: Any, command_pipe: Any) -> None:
    control = RunControl()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal also signals the parent, which handles it
    signal.signal(signal.SIGTERM, lambda *_: control.stop(keep_best=False))
    threading.Thread(target=_dispatch_commands, args=(command_pipe, control), daemon=True).start()

    def send_message(message: object) -> None:
        with log_and_suppress(OSError):  # the run must still save its state if the pipe is closed
            event_pipe.send(message)

    try:
        with defer_garbage_collection(), wrap_system_errors("the run"):
            for event in event_pipe.recv()(control=control):
                send_message(event)
    except PointmendError as error:
        send_message(PointmendError(str(error)))
    except Exception:
        send_message(RuntimeError(f"in the run's process:\n{traceback.format_exc()}"))
    else:
        send_message(None)


def _dispatch_commands(command_pipe: Any, control: RunControl) -> None:
    with log_and_suppress(EOFError, OSError):
        while True:
            name, options = command_pipe.recv()
            getattr(control, name)(**options)
    control.stop(keep_best=False)  # the parent has exited
    time.sleep(STOP_TIMEOUT_SECONDS)
    os._exit(1)
