"""Faster start-up and exit for Pointmend's processes."""

import gc
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

_IMPORT_SECONDS = 3


@contextmanager
def defer_garbage_collection() -> Iterator[None]:
    """Disable garbage collection during imports and at exit; scanning torch's objects takes a third of a
    short command."""
    gc.disable()
    timer = threading.Timer(_IMPORT_SECONDS, gc.enable)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if not {"triton", "manifold3d"} & sys.modules.keys():  # these modules report frozen objects as leaks
            gc.freeze()


@contextmanager
def isolate_child_processes() -> Iterator[None]:
    """Make processes spawned in this block skip `__main__`, which may have no main guard, and block their SIGINT.

    The terminal sends SIGINT to the whole process group, and a child cannot ignore it until its imports have finished.
    """
    with ExitStack() as stack:
        stack.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
        sys.modules["__main__"] = ModuleType("__main__")
        if sys.platform != "win32":
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield
