import multiprocessing
import shutil
import threading

import numpy as np
import pytest
from PySide6.QtCore import QEvent, QPoint, Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication, QFileDialog

from pointmend.formats.reading import read_scan
from pointmend.learning.runs import process
from pointmend_app.panels.window.main_window import MainWindow
from pointmend_app.viewport.pane import Pane
from pointmend_resources import SAMPLES


class User:
    """Drives a `MainWindow` with simulated user input."""

    def __init__(self, qtbot, monkeypatch, data_directory):
        self.qtbot, self._monkeypatch, self._data_directory = qtbot, monkeypatch, data_directory
        self.open_window()

    def open_window(self):
        self.window = MainWindow(self._data_directory)
        self.state, self.workspace, self.panels = self.window.state, self.window.workspace, self.window.docks.panels
        self.messages = []
        self.workspace.message_posted.connect(self.messages.append)
        self.window.resize(1200, 700)
        with self.qtbot.waitExposed(self.window):
            self.window.show()

    def close_window(self):
        self.window.close()
        self.window.deleteLater()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)

    def restart_window(self):
        self.close_window()
        self.open_window()

    def wait_until(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=180_000)

    def wait_until_idle(self):
        """Wait until all workers except the run worker have no jobs."""
        workers = [worker for worker in self.workspace.workers if worker is not self.workspace.run_worker]
        for _ in range(2):
            self.qtbot.wait(5)
            self.wait_until(lambda: not any(worker.jobs for worker in workers))

    def open_path(self, path):
        self.window.open_path(path)
        self.wait_until_idle()

    def trigger_action(self, name, dialog_path=None):
        """Trigger the action `name`, with file dialogs stubbed to return `dialog_path`."""
        self.stub_file_dialog(dialog_path)
        QApplication.processEvents()
        action = self.window.commands.actions[name]
        assert action.isEnabled(), name
        action.trigger()
        self.wait_until_idle()

    def stub_file_dialog(self, path):
        text = str(path or "")
        self._monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: text)
        self._monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([text], ""))
        for name in ("getOpenFileName", "getSaveFileName"):
            self._monkeypatch.setattr(QFileDialog, name, lambda *_: (text, ""))

    def click_widget(self, widget, position=None, modifier=Qt.KeyboardModifier.NoModifier):
        assert widget.isVisible()
        assert widget.isEnabled()
        self.qtbot.mouseClick(widget, Qt.MouseButton.LeftButton, modifier, position or widget.rect().center())

    def drag_mouse(self, widget, open_window, end, button=Qt.MouseButton.LeftButton):
        self.qtbot.mousePress(widget, button, pos=QPoint(*open_window))
        self.qtbot.mouseMove(widget, QPoint(*end))
        self.qtbot.mouseRelease(widget, button, pos=QPoint(*end))

    def press_key(self, key, modifier=Qt.KeyboardModifier.NoModifier):
        self.window.activateWindow()
        self.wait_until(self.window.isActiveWindow)
        self.qtbot.keyClick(QApplication.focusWidget() or self.window, key, modifier)

    def select_menu_item(self, button, *titles):
        """Trigger the item at the path `titles` in the menu of `button`."""
        menu = button.menu()
        menu.aboutToShow.emit()
        for title in titles:
            [action] = [candidate for candidate in menu.actions() if candidate.text() == title]
            menu = action.menu()
        action.trigger()
        self.wait_until_idle()

    def find_dialog(self, dialog_class):
        [match] = [dialog for dialog in self.window.findChildren(dialog_class) if dialog.isVisible()]
        return match

    def start_run(self, **settings):
        panel = self.window.raise_dock("adapt")
        self.wait_until_idle()
        for name, value in ({"steps": 2, "batch_size": 2, "checkpoints": 1} | settings).items():
            editor = panel.form.editors[name]
            editor.setCurrentText(value) if isinstance(value, str) else editor.setValue(value)
        self.click_widget(panel.button)

    def wait_for_runs(self):
        self.wait_until(lambda: self.state.runs.active is None)
        self.wait_until_idle()

    def get_shapes(self, pane_index):
        return self.window.grid.panes[pane_index].canvas.get_group("layer")

    @staticmethod
    def grab_pixels(widget):
        """Return the rendered (H, W, 3) RGB pixels of `widget`."""
        QApplication.processEvents()
        image = widget.grab().toImage().convertToFormat(QImage.Format.Format_RGBA8888)
        return np.array(image.constBits()).reshape(image.height(), image.width(), 4)[..., :3].astype(int)


@pytest.fixture(autouse=True)
def forked_runs(monkeypatch):
    """Fork runs from a server process that has imported torch, which saves several seconds per run."""
    if "forkserver" in multiprocessing.get_all_start_methods():
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(
            ["pointmend.learning.adaptation", "pointmend.project.run_launch", "torch._dynamo"]
        )
        monkeypatch.setattr(process, "_context", context)


@pytest.fixture
def user(qtbot, monkeypatch, tmp_path):
    """A `User` with a new window. Teardown asserts no leaked threads, processes or panes, and no internal errors."""
    user = User(qtbot, monkeypatch, tmp_path / "home")
    yield user
    user.close_window()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("pointmend")]
    assert not multiprocessing.active_children()
    assert not [widget for widget in QApplication.allWidgets() if isinstance(widget, Pane)]
    assert not [message.details for message in user.messages if "Pointmend itself" in message.text]


@pytest.fixture
def scans(tmp_path):
    """A directory with two chair scans and one table scan."""
    for category, count in (("chair", 2), ("table", 1)):
        (tmp_path / "scans" / category).mkdir(parents=True)
        for index, sample in enumerate(sorted((SAMPLES / category).glob("*.pcd"))[:count], 1):
            shutil.copy(sample, tmp_path / "scans" / category / f"{category}{index}.pcd")
    return tmp_path / "scans"


@pytest.fixture
def truth(scans):
    """Synthetic ground truth for `scans`: each scan plus its copy rotated by 180° about z."""
    for path in scans.glob("*/*.pcd"):
        world = read_scan(path).world
        rotated = (world - world.mean(axis=0)) * (-1, -1, 1) + world.mean(axis=0)
        (directory := scans.parent / "truth" / path.parent.name).mkdir(parents=True, exist_ok=True)
        np.save(directory / f"{path.stem}.npy", np.concatenate([world, rotated]))
    return scans.parent / "truth"
