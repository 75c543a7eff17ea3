"""Regenerate the screenshots in this directory from the main window, the built-in model and the shipped samples.

xvfb-run -a -s "-screen 0 1920x1200x24" python docs/images/make.py [MINUTES]

Adaptation is limited by wall-clock time, so use an idle machine.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from PIL import ImageQt
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication, QWidget

from pointmend_app.panels.dialogs.export_dialog import ExportDialog
from pointmend_app.panels.docks.manager import BOTTOM
from pointmend_app.panels.window.main_window import MainWindow

SCAN = "chair/chair_01"


def wait_until(condition: Callable[[], object]) -> None:
    while True:
        loop = QEventLoop()
        QTimer.singleShot(300, loop.quit)
        loop.exec()
        if condition():
            return


def wait_until_idle(window: MainWindow) -> None:
    for _ in range(2):
        wait_until(lambda: not any(worker.jobs for worker in window.workspace.workers))


def save_screenshot(window: MainWindow, name: str, widget: QWidget | None = None) -> None:
    wait_until_idle(window)
    window.banner.dismiss_message()
    wait_until_idle(window)
    image = ImageQt.fromqpixmap((widget or window).grab()).convert("RGB")
    image.save(Path(__file__).with_name(f"{name}.png"), optimize=True)


def open_window(home: Path, height: int) -> MainWindow:
    window = MainWindow(home)
    window.set_theme("light")
    window.resize(1280, height)
    window.show()
    return window


def main(home: Path, minutes: float) -> None:
    window = open_window(home, 800)
    trigger = window.commands.trigger_action
    trigger("samples")
    wait_until_idle(window)
    window.workspace.select_scan(SCAN)
    save_screenshot(window, "opened")

    window.docks.panels["adapt"].form.minutes_editor.setValue(minutes)
    trigger("adapt")
    wait_until_idle(window)
    findings = window.raise_dock("findings")
    wait_until_idle(window)
    window.workspace.select_scan(findings.changes.texts[0][0])
    window.set_theme("dark")
    save_screenshot(window, "window")

    window.set_theme("light")
    save_screenshot(window, "metrics", window.raise_dock("metrics"))
    trigger("colour uncertainty")
    save_screenshot(window, "uncertainty", window.grid_page)
    trigger("colour kind")
    window.docks.dock_areas[BOTTOM].set_collapsed(True)
    trigger("preset Inside PointSFDA")
    save_screenshot(window, "inside", window.grid_page)
    trigger("export")
    save_screenshot(window, "export", window.findChild(ExportDialog))
    window.close()


if __name__ == "__main__":
    app = QApplication([])
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
