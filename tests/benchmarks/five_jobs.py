"""Run the manual's five workflows in the real window, through its menus and buttons. Inspect the outputs manually.

xvfb-run -a -s "-screen 0 1920x1200x24" python tests/benchmarks/five_jobs.py DATA OUT [JOB ...]

DATA holds scenes/ and meshes/. Only the system's file dialogs are mocked.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

from driving import open_window, wait_until_idle
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QApplication, QDialog, QFileDialog


class WindowDriver:
    def __init__(self, window, data_directory, output_directory):
        self.window, self.data, self.output_directory = window, data_directory, output_directory

    def run_action(self, title, action, *paths):
        names, start_time = [str(item) for item in paths] or [""], time.monotonic()
        dialog_results = {"getOpenFileNames": (names, ""), "getExistingDirectory": names[0]}
        dialog_results |= dict.fromkeys(("getOpenFileName", "getSaveFileName"), (names[0], ""))
        previous_message = self.window.banner.message
        with patch.multiple(QFileDialog, **{name: lambda *_, item=item: item for name, item in dialog_results.items()}):
            action()
        wait_until_idle(self.window)
        message = None if self.window.banner.message is previous_message else self.window.banner.message
        print(f"  {title}: {time.monotonic() - start_time:.1f} s. {message.text if message else ''}", flush=True)
        assert not message or message.level != "error"

    def trigger_menu(self, entry, *paths):
        menu = self.window.menuBar()
        for title in entry.split(" > "):
            [action] = (item for item in menu.actions() if item.text().replace("&", "").rstrip("…") == title)
            menu = action.menu()
        assert action.isEnabled(), entry
        self.run_action(entry, action.trigger, *paths)

    def click_button(self, title, *paths):
        buttons = (self.dialog or self.window).findChildren(QAbstractButton)
        button = next(item for item in buttons if item.text().rstrip("…") == title and item.isVisible())
        self.run_action(title, lambda: QTest.mouseClick(button, Qt.MouseButton.LeftButton), *paths)

    @property
    def dialog(self):
        return next((item for item in self.window.findChildren(QDialog) if item.isVisible()), None)

    def save_screenshot(self, name):
        wait_until_idle(self.window)
        (self.dialog or self.window).grab().save(str(self.output_directory / f"{name}.png"))


def run_mesh_job(driver):
    driver.click_button("Try the Samples")
    driver.window.docks.panels["adapt"].form.minutes_editor.setValue(1)
    driver.click_button("Adapt")
    driver.save_screenshot("adapted")
    driver.click_button("Export")
    driver.dialog.content.setCurrentText("Closed mesh")
    driver.run_action("The preview", lambda: QTest.qWait(200))
    driver.save_screenshot("export")
    driver.click_button("Export", driver.output_directory / "meshes")


def run_room_job(driver):
    driver.trigger_menu("Scene > Open Scene", driver.data / "scenes/room_xyzrgb.npy")
    driver.click_button("Propose")
    driver.click_button("Add All")
    driver.trigger_menu("Scene > Show > As Meshes")
    driver.save_screenshot("room")
    driver.trigger_menu("Scene > Export > Meshes as One GLB", driver.output_directory / "room.glb")


def run_labels_job(driver):
    frames = sorted((driver.data / "scenes/kitti/velodyne").iterdir())[:3]
    driver.trigger_menu("Scene > Open Scene", *frames)
    driver.click_button("Propose")
    for number in range(len(frames)):
        if number:
            driver.trigger_menu("Scene > Frames > Next Frame")
        driver.click_button("Add All")
    driver.trigger_menu("Scene > Export > Labels", driver.output_directory / f"{frames[-1].stem}.txt")
    driver.save_screenshot("labels")
    driver.click_button(driver.window.banner.action_button.text())


def run_study_job(driver):
    driver.click_button("Try the Samples")
    driver.trigger_menu("Model > New Study")
    driver.dialog.seeds.setValue(1)
    driver.dialog.minutes.setValue(0.5)
    driver.click_button("Start")
    driver.trigger_menu("Model > Show Study's Table")
    for suffix in ("csv", "tex", "html"):
        driver.trigger_menu("File > Export Metrics", driver.output_directory / f"table.{suffix}")
    driver.run_action("A pane for each", driver.window.docks.panels["metrics"].panes_button.click)
    driver.save_screenshot("study")
    driver.trigger_menu("File > Export Figure")
    driver.click_button("Export", driver.output_directory / "figure.pdf")


def run_category_job(driver):
    """Complete scans of two held-out vessels with a model trained on the other goblet and pottery meshes."""
    meshes = sorted(item for name in ("goblet", "pottery") for item in driver.data.glob(f"meshes/other/*{name}*"))
    for number, path in enumerate(meshes):
        (directory := driver.output_directory / ("unseen" if number % 8 == 1 else "seen") / "vessel").mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(path, directory)
    subprocess.run(
        ["pointmend", "scan", driver.output_directory / "unseen", "-o", driver.output_directory / "virtual"], check=True
    )
    driver.trigger_menu("File > Open Folder", driver.output_directory / "virtual")
    driver.trigger_menu("Model > Train a Source Model")
    driver.dialog.data.setText(str(driver.output_directory / "seen"))
    driver.dialog.form.minutes_editor.setValue(1)
    driver.click_button("Train")
    driver.click_button("Use as Source")
    driver.save_screenshot("trained")


if __name__ == "__main__":
    app = QApplication([])
    jobs = {
        "mesh": run_mesh_job,
        "room": run_room_job,
        "labels": run_labels_job,
        "study": run_study_job,
        "kind": run_category_job,
    }
    for name in sys.argv[3:] or jobs:
        print(name, flush=True)
        (output_directory := Path(sys.argv[2], name)).mkdir(parents=True)
        with open_window() as window:
            jobs[name](WindowDriver(window, Path(sys.argv[1]), output_directory))
