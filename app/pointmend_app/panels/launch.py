"""Starts the GUI application."""

import gc
import signal
import sys
import threading
import traceback
from importlib import import_module
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from pointmend.errors import log_and_suppress

if TYPE_CHECKING:
    from pointmend_app.state.workspace import Workspace


def load_libraries(workspace: Workspace) -> None:
    """Import the slow libraries on a background thread, and limit the workers' CPU use.

    Each worker blocks until its imports finish: two threads importing different modules of one package can deadlock.
    """
    from pointmend_app.state.jobs import Job

    can_read, can_complete = threading.Event(), threading.Event()
    for worker in workspace.workers:
        ready_event = can_read if worker in (workspace.file_worker, workspace.task_worker) else can_complete
        worker.submit_job(Job(ready_event.wait, priority=-10))

    def import_modules() -> None:
        try:
            import_module("scipy.spatial")
            can_read.set()
            for name in (
                "pointmend_app.viewport.renderer",
                "pointmend.learning.methods.registry",
                "pointmend.completion.meshing.methods",
            ):
                import_module(name)
            torch = import_module("torch")
            torch.set_num_threads(max(1, torch.get_num_threads() - 1))  # reserve one core for the GUI thread
            gc.freeze()  # saves 0.2 s in every later collection
        finally:
            can_read.set()
            can_complete.set()

    # With the default interval, a busy worker holds the GIL for 5 ms each time the GUI thread requests it.
    sys.setswitchinterval(0.0005)
    threading.Thread(target=import_modules, name="libraries").start()


def launch_window(path: Path | None) -> int:
    """Show the window, open `path` in it, and return the exit status once it is closed."""
    # Import triton first: it crashes the process if loaded after Mesa, as torch's first optimiser would do.
    with log_and_suppress(ImportError):
        import_module("triton")

    from platformdirs import user_data_path
    from PySide6.QtCore import QTimer
    from PySide6.QtWidgets import QApplication

    from pointmend_app.panels.window.main_window import MainWindow

    app = QApplication(sys.argv[:1])
    app.setApplicationName("Pointmend")
    app.setDesktopFileName("pointmend")
    window = MainWindow(user_data_path("pointmend", appauthor=False))

    def show_error(
        error_type: type[BaseException], error: BaseException, error_traceback: TracebackType | None
    ) -> None:
        traceback.print_exception(error)
        window.workspace.report_error(error)

    sys.excepthook = show_error
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: QTimer.singleShot(0, window.close))
    # Python signal handlers run only while the interpreter runs, so wake it periodically.
    signal_timer = QTimer(window)
    signal_timer.timeout.connect(lambda: None)
    signal_timer.start(300)

    window.show()
    app.processEvents()
    load_libraries(window.workspace)
    if path is not None:
        window.open_path(path)
    status = app.exec()
    gc.unfreeze()  # otherwise triton reports the frozen objects as leaks
    return status
