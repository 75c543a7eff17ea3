"""A pool of worker processes that each hold a copy of one function and exit with their parent."""

import multiprocessing
import os
import pickle
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from pointmend.atomic import make_temporary_directory
from pointmend.errors import log_and_suppress
from pointmend.startup import isolate_child_processes

# Set in each worker by `_init_worker`.
_function: Callable[..., Any]
_directory: str


def count_available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerPool:
    def __init__(self, function: Callable[..., Any], worker_count: int):
        """`function` must be picklable. Workers start asynchronously, which takes a few seconds."""
        pickled_function, self._exit_stack = pickle.dumps(function), ExitStack()
        directory = self._exit_stack.enter_context(make_temporary_directory())
        # Passing `function` as an initializer argument would block until every worker had started and read it.
        (directory / "function").write_bytes(pickled_function)
        self._executor = ProcessPoolExecutor(
            worker_count, multiprocessing.get_context("spawn"), _init_worker, (str(directory),)
        )
        with isolate_child_processes():
            self._startup_futures = [self._executor.submit(int) for _ in range(worker_count)]

    @property
    def is_ready(self) -> bool:
        return any(future.done() for future in self._startup_futures)

    def submit_call(self, *arguments: Any) -> Future:
        """Schedule a call with `arguments`. Pass the returned future to `load_result`."""
        return self._executor.submit(_call_function, *arguments)

    def close(self) -> None:
        # Block, because a worker that is still starting prints an error once its queue is closed.
        self._executor.shutdown(cancel_futures=True)
        self._exit_stack.close()


def load_result(future: Future) -> Any:
    path: Path = future.result()
    result = pickle.loads(path.read_bytes())
    path.unlink()
    return result


def _init_worker(directory: str) -> None:
    global _function, _directory
    _directory = directory
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    _function = pickle.loads(Path(directory, "function").read_bytes())


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    with log_and_suppress(OSError):
        shutil.rmtree(_directory)
    os._exit(0)


def _call_function(*arguments: Any) -> Path:
    # Return the result in a file: the executor hangs if a worker is killed while it sends a large result.
    with tempfile.NamedTemporaryFile(dir=_directory, delete=False) as file:
        pickle.dump(_function(*arguments), file)
    return Path(file.name)
