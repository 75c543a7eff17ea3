"""First-use scenarios."""

import shutil
import threading

import numpy as np
from PySide6.QtCore import Qt

from pointmend.formats.reading import read_scan
from pointmend.project.project import Project
from pointmend.project.results import ResultCache
from pointmend_app.cli.main import run_cli
from pointmend_app.panels.dialogs.export_dialog import ExportDialog


def test_tilted_scan_is_detected_and_reoriented(user, scans, tmp_path, capsys):
    np.save(tmp_path / "lying.npy", read_scan(scans / "chair" / "chair1.pcd").world[:, [1, 2, 0]])
    assert run_cli(["complete", str(tmp_path / "lying.npy"), "-o", str(tmp_path / "out")]) == 0
    assert "is tilted, so it was completed about an estimated up axis" in capsys.readouterr().err
    user.open_path(scans)
    assert not user.window.navigator.upright_button.isVisible()
    user.open_path(tmp_path / "lying.npy")
    user.click_widget(user.window.navigator.upright_button)
    user.wait_until_idle()
    assert not user.window.navigator.upright_button.isVisible()
    assert user.window.grid.camera.upright[2, 1] > 0.95


def test_test_split_is_excluded_from_adaptation_and_used_for_metrics(user, scans, truth, tmp_path):
    for name, directory in (("adapt", scans), ("test", scans), ("truth", truth)):
        shutil.copytree(directory / "chair", tmp_path / "bench" / name / "chair")
    user.open_path(tmp_path / "bench")
    assert user.panels["adapt"].get_scan_names() == ["adapt/chair/chair1", "adapt/chair/chair2"]
    metrics = user.window.raise_dock("metrics")
    user.wait_until_idle()
    assert list(user.state.scores.get_scores(user.state.models.source)) == ["test/chair/chair1", "test/chair/chair2"]
    user.click_widget(metrics.with_truth)
    user.wait_until_idle()
    assert len(user.state.scores.get_scores(user.state.models.source)) == 4


def test_category_is_set_on_selection_and_used_as_export_scope(user, scans, tmp_path):
    shutil.copy(scans / "table" / "table1.pcd", scans / "table" / "table2.pcd")
    user.open_path(scans)
    user.workspace.select_scan("chair/chair2", ["table/table1"])
    field = user.window.raise_dock("edit").category.lineEdit()
    user.wait_until_idle()
    field.setText("Stool")
    user.qtbot.keyClick(field, Qt.Key.Key_Return)
    assert user.workspace.undo_stack.labels == ["Set category"]
    user.workspace.select_scan("chair/chair2")
    user.trigger_action("export")
    dialog = user.find_dialog(ExportDialog)
    dialog.scope.setCurrentText("The 2 of category stool")
    dialog.content.setCurrentText("Completed cloud")
    dialog.format.setCurrentText("XYZ")
    dialog.directory_field.setText(str(tmp_path / "out"))
    user.qtbot.keyClick(dialog.directory_field, Qt.Key.Key_Return)
    user.wait_until_idle()
    assert sorted(path.name for path in (tmp_path / "out").rglob("*.xyz")) == ["chair2.xyz", "table1.xyz"]
    user.trigger_action("export")
    assert user.find_dialog(ExportDialog).format.value == "xyz"
    user.find_dialog(ExportDialog).reject()


def block_method(monkeypatch, owner, name):
    """Patch the method `name` of `owner` to block until the returned event is set."""
    unblock_event, original = threading.Event(), getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: unblock_event.wait(60) and original(*arguments))
    return unblock_event


def cancel_job(user, title):
    activity = user.window.activity
    user.wait_until(lambda: activity.isVisible() and activity.title.text().startswith(title))
    user.click_widget(activity.cancel_button)


def test_cancelled_completion_is_recomputed_on_reselection(user, scans, monkeypatch):
    unblock_event = block_method(monkeypatch, ResultCache, "get_completion")
    user.window.open_path(scans)
    user.wait_until(lambda: user.get_shapes(0))
    cancel_job(user, "Preparing chair/chair1")
    unblock_event.set()
    user.wait_until_idle()
    assert user.window.grid.panes[1].hud.message == "Cancelled."
    user.trigger_action("next")
    user.trigger_action("previous")
    assert user.get_shapes(1)


def test_cancelled_project_open_releases_lock(user, tmp_path, monkeypatch):
    Project.create(tmp_path / "project").close()
    unblock_event = block_method(monkeypatch, Project, "_check_records")
    user.window.open_path(tmp_path / "project")
    cancel_job(user, "Opening the project")
    unblock_event.set()
    user.qtbot.wait(200)
    assert not user.workspace.is_open
    user.open_path(tmp_path / "project")
    assert user.workspace.is_open
