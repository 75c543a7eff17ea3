import shutil

import numpy as np
import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent, QImage
from PySide6.QtWidgets import QApplication, QDialog, QInputDialog, QPlainTextEdit, QPushButton, QTreeWidget

from pointmend.formats.reading import read_scan
from pointmend_app.panels.dialogs.column_dialog import ColumnDialog
from pointmend_app.panels.dialogs.export_dialog import ExportDialog
from pointmend_app.panels.docks.scans.scan_delegate import NAME_ROLE


def drop_files(user, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path) for path in paths])
    user.window.dropEvent(
        QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier)
    )
    user.wait_until_idle()


def test_scan_list_grouping_search_sorting_and_prefetch(user, scans):
    drop_files(user, scans)
    scan_list, workspace = user.panels["scans"], user.workspace
    tree = scan_list.tree
    assert [(tree.topLevelItem(row).text(0), tree.topLevelItem(row).childCount()) for row in (0, 1)] == [
        ("chair", 2),
        ("table", 1),
    ]
    assert isinstance(user.state.thumbnails.get_thumbnail("table/table1"), QImage)
    pixels = user.grab_pixels(tree.viewport())[:, :50]
    assert (pixels[..., 2] - pixels[..., 0] > 60).sum() > 300

    for name in ("chair/chair2", "table/table1"):
        user.press_key(Qt.Key.Key_Down)
        assert workspace.current == name
        assert user.state.views.is_ready
        assert len(user.get_shapes(0)[0].points) == len(read_scan(scans / f"{name}.pcd"))
    user.click_widget(tree.viewport(), tree.visualItemRect(tree.topLevelItem(0).child(1)).center())
    assert user.window.navigator.position_label.text() == "2 of 3"
    user.press_key(Qt.Key.Key_F, Qt.KeyboardModifier.ControlModifier)
    user.qtbot.keyClicks(QApplication.focusWidget(), "TAB 1")
    assert workspace.order == ["table/table1"]
    scan_list.search.clear()

    scan_list.order.setCurrentText("Most uncertain")
    user.wait_until_idle()
    models = user.state.models
    uncertainties = [
        models.results.get_completion(snapshot, models.source_spec).uncertainty
        for snapshot in workspace.get_snapshots(workspace.order)
    ]
    assert uncertainties == sorted(uncertainties, reverse=True)
    assert workspace.current == workspace.order[0]
    assert float(scan_list.format_subtitle(workspace.current).split()[0]) == pytest.approx(uncertainties[0], abs=1e-3)
    details = user.window.raise_dock("inspector")
    user.wait_until_idle()
    assert f"{len(user.get_shapes(0)[0].points):,} points" in details.summary.text()
    assert ["Uncertainty", f"{uncertainties[0]:.3f}"] in details.table.texts


def test_invalid_input_reports_one_error_and_window_remains_usable(user, scans, tmp_path):
    (tmp_path / "nothing").mkdir()
    (scans / "chair/a_broken.ply").write_text("ply\nformat ascii 1.0\nelement vertex 9\nproperty float x\nend_h")
    np.save(scans / "chair/b_empty.npy", np.zeros((0, 3)))
    invalid_paths = (
        tmp_path / "nothing",
        scans / "chair/a_broken.ply",
        scans / "chair/b_empty.npy",
        tmp_path / "absent",
    )
    for count, path in enumerate(invalid_paths, 1):
        user.open_path(path)
        assert len(user.messages) == count
        assert path.name in user.window.banner.text.text()
        assert user.window.welcome.isVisible()
    user.click_widget(user.window.banner.details_button)
    details = user.find_dialog(QDialog)
    user.click_widget(next(button for button in details.findChildren(QPushButton) if button.text() == "Copy"))
    assert "absent" in QApplication.clipboard().text() == details.findChild(QPlainTextEdit).toPlainText()
    details.close()

    user.open_path(scans)
    for name in ("a_broken.ply", "b_empty.npy"):
        assert [name in pane.hud.message for pane in user.window.grid.panes] == [True, False, False]
        assert not user.get_shapes(0)
        assert not user.window.banner.isVisible()
        user.trigger_action("next")
    assert len(user.get_shapes(1)) >= 2

    (tmp_path / "out/chair").mkdir(parents=True)
    (tmp_path / "out/chair/chair2.npy").write_text("mine")
    user.trigger_action("export")
    dialog = user.find_dialog(ExportDialog)
    dialog.scope.setCurrentText("All 5 scans")
    dialog.content.setCurrentText("Generated points only")
    dialog.format.setCurrentText("NPY")
    user.wait_until(lambda: "points" in dialog.summary.text())
    preview_point_count = len(dialog.pane.canvas.shapes[0].points)
    user.stub_file_dialog(tmp_path / "out")
    user.click_widget(dialog.export_button)
    user.wait_until_idle()
    message = user.messages[-1]
    assert "Exported 2 files" in message.text
    assert "Skipped 1" in message.text
    *errors, note = message.details.splitlines()
    assert len(errors) == 2
    assert "and 1 more: viewers that apply the scan's VIEWPOINT" in note
    assert len(np.load(tmp_path / "out/chair/chair1.npy")) == preview_point_count
    assert (tmp_path / "out/chair/chair2.npy").read_text() == "mine"


def test_column_dialog_resolves_ambiguous_file(user, tmp_path):
    table = np.random.default_rng(0).random((200, 5))
    np.savetxt(tmp_path / "odd.csv", table, delimiter=",", header="a,b,c,d,e", comments="")
    user.trigger_action("panes 1")
    user.open_path(tmp_path / "odd.csv")
    user.click_widget(user.window.banner.action_button)
    dialog = user.find_dialog(ColumnDialog)
    assert float(dialog.table.item(1, 2).text()) == table[0, 2]
    for combo, role in zip(dialog.roles, ("Skip", "Skip", "z", "y", "y"), strict=True):
        combo.setCurrentText(role)
    assert not dialog.apply_button.isEnabled()
    assert "twice" in dialog.error_label.text()
    dialog.roles[4].setCurrentText("x")
    user.click_widget(dialog.apply_button)
    user.wait_until_idle()
    [shape] = user.get_shapes(0)
    assert np.allclose(shape.points + shape.origin, table[:, :1:-1], atol=1e-6)


def test_edits_are_undoable_persistent_and_survive_file_moves_and_changes(user, scans, tmp_path, monkeypatch):
    user.trigger_action("panes 2")
    user.open_path(scans / "chair")
    generated = user.get_shapes(1)[1].points
    user.trigger_action("up y")
    assert not np.array_equal(user.get_shapes(1)[1].points, generated)
    assert user.window.commands.actions["undo"].text() == "Undo Set up axis"
    user.press_key(Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    assert np.array_equal(user.get_shapes(1)[1].points, generated)
    user.trigger_action("panes 1")
    monkeypatch.setattr(QInputDialog, "getItem", lambda *_: ("<b>stool</b>", True))
    user.trigger_action("category")
    user.trigger_action("exclude")
    assert "Learns from 1 scan," in user.panels["adapt"].summary.text()
    drop_files(user, scans / "table" / "table1.pcd")
    assert user.workspace.current == "table1"
    user.workspace.select_scan("chair2")
    user.trigger_action("remove")

    user.restart_window()
    user.open_path(scans / "chair")
    assert user.workspace.order == ["chair1", "table1"]
    assert user.panels["scans"].format_subtitle("chair1") == "excluded"
    user.trigger_action("save as", tmp_path / "my project")
    assert user.window.windowTitle() == "my project – Pointmend"
    user.trigger_action("close")
    moved = scans.rename(tmp_path / "moved")
    user.click_widget(user.window.welcome.recent[0])
    user.wait_until_idle()
    assert "2 files of this project cannot be found" in user.window.banner.text.text()
    user.stub_file_dialog(moved)
    user.click_widget(user.window.banner.action_button)
    user.wait_until_idle()
    assert user.workspace.get_snapshot("chair1").path == moved / "chair/chair1.pcd"
    assert user.workspace.project.scans["chair1"].category == "<b>stool</b>"

    shutil.copy(moved / "chair/chair2.pcd", moved / "chair/chair1.pcd")
    user.open_path(tmp_path / "my project")
    assert "1 file changed on disk" in user.window.banner.text.text()
    assert len(user.get_shapes(0)[0].points) == len(read_scan(moved / "chair/chair2.pcd"))


def test_samples_themes_shortcuts_and_layout(user):
    user.trigger_action("panes 1")
    user.click_widget(user.window.welcome.samples)
    user.wait_until_idle()
    window = user.window
    assert len(user.workspace.order) > 10
    assert user.get_shapes(0)
    assert user.grab_pixels(window.grid.panes[0]).mean() > 200
    user.trigger_action("theme dark")
    assert user.grab_pixels(window.grid.panes[0]).mean() < 70
    assert user.grab_pixels(window.toolbar).mean() < 70

    user.trigger_action("shortcuts")
    tree = user.find_dialog(QDialog).findChild(QTreeWidget)
    assert tree.findItems("Fit to View", Qt.MatchFlag.MatchRecursive)[0].text(1) == "Z or Home"
    keys = [keys.toString() for action in window.commands.actions.values() for keys in action.shortcuts()]
    assert len(keys) == len(set(keys))
    assert all(action.toolTip() for action in window.commands.actions.values())

    window.raise_dock("runs")
    window.docks.dock_areas[Qt.DockWidgetArea.RightDockWidgetArea].toggleViewAction().trigger()
    min_size = window.minimumSizeHint()
    assert min_size.width() <= 1280
    assert min_size.height() <= 680
    user.restart_window()
    user.click_widget(user.window.welcome.recent[0])
    user.wait_until_idle()
    assert len(user.window.grid.panes) == 1
    assert user.grab_pixels(user.window.toolbar).mean() < 70
    assert user.panels["progress"].isVisible()
    assert not user.panels["adapt"].isVisible()


def test_selection_survives_regrouping(user, scans):
    user.open_path(scans)
    workspace, tree = user.workspace, user.panels["scans"].tree
    first, middle, last = workspace.order
    workspace.select_scan(first, [last])
    for names in ([first, last], [middle]):
        workspace.push_edit(workspace.project.changing("Set category", names, category="lamp"))
        assert {item.data(0, NAME_ROLE) for item in tree.selectedItems()} == {first, last}
