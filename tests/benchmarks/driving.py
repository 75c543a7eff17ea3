"""Helpers for scripting the real main window."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from PySide6.QtCore import QEventLoop, QTimer

from pointmend_app.panels.window.main_window import MainWindow


@contextmanager
def open_window(width=1440, height=880):
    """Yield a visible `MainWindow` with a temporary home directory."""
    with tempfile.TemporaryDirectory() as home:
        window = MainWindow(Path(home))
        window.resize(width, height)
        window.show()
        window.activateWindow()
        try:
            yield window
        finally:
            window.close()


def wait_until_idle(window):
    idle_count = 0
    while idle_count < 3:
        loop = QEventLoop()
        QTimer.singleShot(30, loop.quit)
        loop.exec()
        idle_count = 0 if any(worker.jobs for worker in window.workspace.workers) else idle_count + 1
