import json

import numpy as np
import pytest
import trimesh
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication, QInputDialog, QMessageBox

from pointmend.formats.reading import read_scan
from pointmend_app.panels.dialogs.mesh_options import SceneMeshDialog
from pointmend_app.state.annotation import scene_cloud
from pointmend_app.viewport.annotation.box_tool import CENTRE_HANDLE, YAW_HANDLE, compute_handle_positions
from pointmend_app.viewport.annotation.region_tool import get_pane_view

SHIFT, CONTROL = Qt.KeyboardModifier.ShiftModifier, Qt.KeyboardModifier.ControlModifier


def get_highest_point(points):
    return points[points[:, 2].argmax()]


def get_current_indices(user):
    return set(user.workspace.project.scans[user.workspace.current].indices.tolist())


def test_selection_refinement_and_undo(user, mouse, scene_data, pane):
    _, chair, table = scene_data
    mouse.click_point(pane, chair.mean(axis=0) + np.array([1, 1, -0.5]))
    assert "ground" in user.messages[-1].text
    assert not user.workspace.project.scans
    mouse.click_point(pane, get_highest_point(chair))
    clicked = get_current_indices(user)
    assert len(clicked) > 1400
    assert max(clicked) < 1500
    mouse.click_point(pane, get_highest_point(table), SHIFT)
    assert len(get_current_indices(user)) > 2800
    user.press_key(Qt.Key.Key_L)
    mouse.draw_lasso(pane, table, CONTROL)
    assert get_current_indices(user) == clicked
    mouse.draw_lasso(pane, table)
    assert user.workspace.current == "yard_2"
    assert get_current_indices(user) <= set(range(1500, 3000))

    user.press_key(Qt.Key.Key_K)
    user.click_widget(user.window.annotator.scene_mode_bar.buttons["subtract"])
    initial_indices = get_current_indices(user)
    mouse.drag_path(pane, mouse.project_points(pane, [get_highest_point(table), table.mean(axis=0)]))
    assert 0 < len(initial_indices - get_current_indices(user)) < 700
    user.press_key(Qt.Key.Key_T)
    user.press_key(Qt.Key.Key_H)
    mouse.drag_path(pane, mouse.project_points(pane, [table.min(axis=0) - 0.3, table.max(axis=0) + 0.3]), SHIFT)
    assert get_current_indices(user) == initial_indices

    steps = user.window.raise_dock("history").steps
    user.wait_until_idle()
    assert [steps.item(row).text().split()[0] for row in range(1, steps.count())] == [
        "Cut",
        "Add",
        "Subtract",
        "Cut",
        "Subtract",
        "Add",
    ]
    user.click_widget(steps.viewport(), steps.visualItemRect(steps.item(1)).center())
    user.wait_until_idle()
    assert list(user.workspace.project.scans) == ["yard_1"]
    assert get_current_indices(user) == clicked


def test_scene_and_accepted_proposals_persist_across_restart(user, scene_data, monkeypatch):
    user.open_path(scene_data[0])
    user.trigger_action("scan as scene")
    for text in ("1 2", "500000, 5400000, 201.5"):
        monkeypatch.setattr(QInputDialog, "getText", lambda *_, result=text, **__: (result, True))
        user.trigger_action("sensor")
    assert "is no position" in user.messages[-1].text
    user.trigger_action("propose")
    assert "2 proposed" in user.window.annotator.page.status_label.text()
    user.trigger_action("take proposals")
    user.trigger_action("take proposals")
    assert user.workspace.undo_stack.labels[-2:] == ["Set the sensor's position", "Cut out 2 objects"]
    assert user.workspace.get_snapshot("yard_2").load_cloud().sensor.tolist() == [500_000, 5_400_000, 201.5]
    user.restart_window()
    user.click_widget(user.window.welcome.recent[0])
    user.wait_until_idle()
    assert user.window.annotator.in_scene
    user.trigger_action("open scene", scene_data[0])
    assert sorted(user.window.annotator.scenes.render_data.names) == ["yard_1", "yard_2"]
    user.trigger_action("remove scene")
    assert not user.workspace.project.scans
    assert not user.window.annotator.in_scene


def test_box_is_edited_by_handles_and_keys(user, mouse, scene_data, pane):
    mouse.click_point(pane, get_highest_point(scene_data[1]))
    user.trigger_action("zoom to object")
    user.press_key(Qt.Key.Key_B)
    editor, boxes, undo_stack = user.state.editor, user.window.annotator.boxes, user.workspace.undo_stack
    start = boxes.box
    front = start.centre + start.axes[0] * start.size[0] / 2
    mouse.drag_path(pane, mouse.project_points(pane, [front, front + 0.3 * start.axes[0]]))
    assert boxes.box.size - start.size == pytest.approx([0.3, 0, 0], abs=0.02)
    before = boxes.box
    mouse.drag_path(
        pane,
        [
            compute_handle_positions(pane, before)[CENTRE_HANDLE],
            mouse.project_points(pane, before.centre + np.array([0.2, -0.1, 0])),
        ],
    )
    assert boxes.box.centre - before.centre == pytest.approx([0.2, -0.1, 0], abs=0.02)
    before = boxes.box
    user.trigger_action("zoom to object")
    mouse.drag_path(
        pane,
        [
            compute_handle_positions(pane, before)[YAW_HANDLE],
            mouse.project_points(pane, before.centre + 0.8 * before.axes[1]),
        ],
    )
    assert boxes.box.axes[0] @ before.axes[1] > 0.999
    before, undo_index = boxes.box, undo_stack.index
    for key in "DDDQG":
        user.press_key(getattr(Qt.Key, f"Key_{key}"))
    assert (boxes.box.centre - before.centre) / before.diagonal == pytest.approx([0.03, 0, 0.01], abs=1e-6)
    assert boxes.box.axes[0] @ before.axes[0] == pytest.approx(-1)
    assert undo_stack.labels[undo_index:] == ["Move box", "Flip heading"]

    user.press_key(Qt.Key.Key_Escape)
    panel = user.window.raise_dock("edit")
    user.click_widget(panel.buttons["box to completion"])
    user.wait_until_idle()
    assert boxes.box.contains_points(scene_data[1]).mean() > 0.8
    assert editor.current_snapshot.record.box is None
    user.click_widget(panel.constraint_checkbox, QPoint(8, 8))
    user.wait_until_idle()
    assert editor.current_snapshot.load().box is boxes.box


def test_label_export_and_import(user, mouse, scene_data, pane, tmp_path):
    mouse.click_point(pane, get_highest_point(scene_data[1]))
    panel = user.window.raise_dock("edit")
    panel.category.lineEdit().selectAll()
    user.qtbot.keyClicks(panel.category, "Stool")
    user.qtbot.keyClick(panel.category, Qt.Key.Key_Return)
    user.trigger_action("export labels", tmp_path / "labels/yard.json")
    assert [label["name"] for label in json.loads((tmp_path / "labels/yard.json").read_text())["objects"]] == ["stool"]

    user.trigger_action("export labels", tmp_path / "kitti/yard.txt")
    message_box = user.find_dialog(QMessageBox)
    assert "no calibration" in message_box.text()
    assert not (tmp_path / "kitti").exists()
    user.click_widget(next(button for button in message_box.buttons() if button.text() == "Write Untransformed"))
    user.wait_until_idle()
    assert (tmp_path / "kitti/yard.txt").read_text().startswith("stool 0 3 ")
    panel.occlusion.setCurrentText("Partly occluded (1)")
    user.trigger_action("export kitti", tmp_path / "edited/yard.txt")
    buttons = user.find_dialog(QMessageBox).buttons()
    user.click_widget(next(button for button in buttons if button.text() == "Write Untransformed"))
    user.wait_until_idle()
    assert (tmp_path / "edited/yard.txt").read_text().startswith("stool 0 1 ")
    user.trigger_action("export sustech", tmp_path / "label/yard.json")
    assert json.loads((tmp_path / "label/yard.json").read_text())[0]["obj_type"] == "stool"
    user.trigger_action("export labels", scene_data[0])
    assert "never overwritten" in user.messages[-1].text
    user.trigger_action("export scene", tmp_path / "whole.ply")
    assert len(read_scan(tmp_path / "whole.ply")) > 9000

    user.trigger_action("remove")
    np.save(tmp_path / "short.npy", np.ones(12, int))
    user.trigger_action("import labels", tmp_path / "short.npy")
    assert "12 labels, but the cloud has 9,000 points" in user.messages[-1].text
    user.trigger_action("open scene", scene_data[0])
    user.click_widget(user.window.banner.action_button)
    user.wait_until_idle()
    assert [record.category for record in user.workspace.project.scans.values()] == ["stool"]

    (tmp_path / "kitti/far.txt").write_text("Car 0 0 0 0 0 0 0 1 1 1 0 0 0 0\n")
    user.trigger_action("import labels", tmp_path / "kitti/far.txt")
    user.trigger_action("show scene")
    assert user.window.annotator.editor.current_snapshot.record.excluded
    assert not get_current_indices(user)


def test_large_scene_loads_full_detail_in_view_frustum(user, mouse, scene_data, monkeypatch):
    monkeypatch.setattr(scene_cloud, "LOD_THRESHOLD", 1000)
    monkeypatch.setattr(scene_cloud, "_OVERVIEW_POINT_COUNT", 500)
    user.trigger_action("open scene", scene_data[0])
    page, scenes = user.window.annotator.page, user.window.annotator.scenes
    page.camera.fit_points(scene_data[1], page.pane.size())
    user.wait_until(lambda: (scenes.render_data.indices < 1500).sum() > 1400 and len(scenes.render_data.indices) < 6000)
    for orthographic in (False, True):
        page.camera.set_orthographic(orthographic)
        column, row, w, _ = get_pane_view(page.pane).matrix @ [*get_highest_point(scene_data[1]), 1]
        assert mouse.project_points(page.pane, get_highest_point(scene_data[1])) == pytest.approx(
            [column / w, row / w], abs=0.05
        )


def test_wheel_changes_segmentation_level_and_objects_export_as_one_glb(user, mouse, scene_data, pane, tmp_path):
    mouse.click_point(pane, get_highest_point(scene_data[1]))
    initial_indices, level = get_current_indices(user), user.window.annotator.scene_mode_bar.level

    def scroll_wheel(steps):
        angle_delta, phase = QPoint(0, 120 * steps), Qt.ScrollPhase.NoScrollPhase
        event = QWheelEvent(
            QPointF(9, 9), QPointF(), QPoint(), angle_delta, Qt.MouseButton.NoButton, SHIFT, phase, False
        )
        QApplication.sendEvent(pane, event)
        user.wait_until_idle()
        return level.currentText()

    assert scroll_wheel(-1) == "Part"
    assert get_current_indices(user) < initial_indices
    user.trigger_action("undo")
    assert level.currentText() == "Object"
    assert get_current_indices(user) == initial_indices
    assert scroll_wheel(1) == scroll_wheel(1) == "Group"
    assert get_current_indices(user) >= initial_indices

    mouse.click_point(pane, get_highest_point(scene_data[2]))
    user.stub_file_dialog(tmp_path / "yard.glb")
    user.select_menu_item(user.window.toolbar.export_scene, "Fitted Models as One GLB…")
    dialog = user.find_dialog(SceneMeshDialog)
    dialog.mesh_options.faces.setValue(200)
    user.click_widget(dialog.export_button)
    user.wait_until_idle()
    exported = trimesh.load(tmp_path / "yard.glb")
    assert max(len(mesh.faces) for mesh in exported.geometry.values()) <= 200
    names = [f"{snapshot.record.category}_{number}" for number, snapshot in enumerate(user.state.scenes.objects, 1)]
    assert sorted(exported.graph.nodes_geometry) == sorted(names)
    assert exported.extents[1] == pytest.approx(1, abs=0.2)

    union = get_current_indices(user) | set(user.workspace.project.scans["yard_1"].indices.tolist())
    mouse.click_point(pane, get_highest_point(scene_data[1]), SHIFT)
    user.press_key(Qt.Key.Key_J)
    user.wait_until_idle()
    assert list(user.workspace.project.scans) == ["yard_2"]
    assert get_current_indices(user) == union
    user.trigger_action("undo")
    assert len(user.workspace.project.scans) == 2


def test_shortcuts_toggle_wall_and_ceiling_visibility(user, scene_data):
    faces = np.random.default_rng(0).random((5, 5000, 3))
    for face, (axis, side) in zip(faces, ((0, 0), (0, 1), (1, 0), (1, 1), (2, 1)), strict=True):
        face[:, axis] = side
    np.save(
        scene_data[0], np.concatenate([np.load(scene_data[0]), *(faces * (4.5, 3, 2.5) + (500_000, 5_400_000, 200))])
    )
    user.trigger_action("open scene", scene_data[0])

    def get_visible_fractions():
        """Return the visible fractions of the furniture, floor, wall and ceiling points."""
        user.wait_until_idle()
        bin_edges = [0, 3000, 9000, 29_000, 34_000]
        return np.histogram(user.state.scenes.render_data.indices, bin_edges)[0] / np.diff(bin_edges)

    assert get_visible_fractions() == pytest.approx([1, 1, 1, 0], abs=0.15)
    assert "ceiling hidden" in user.window.annotator.page.status_label.text()
    user.press_key(Qt.Key.Key_W)
    assert get_visible_fractions() == pytest.approx([1, 1, 0, 0], abs=0.15)
    user.press_key(Qt.Key.Key_H)
    user.press_key(Qt.Key.Key_U)
    assert get_visible_fractions() == pytest.approx([1, 0, 0, 1], abs=0.15)
