from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QCursor

from pointmend.geometry.frame import make_yaw_rotation
from pointmend.project.annotations.point_edits import get_object_label, get_stored_box

Key, Modifier = Qt.Key, Qt.KeyboardModifier


def get_box_point(box, *signs):
    return box.centre + (np.array(signs) * box.size / 2) @ box.axes


def enter_text(user, field, text):
    field.setFocus()
    field.selectAll()
    user.qtbot.keyClicks(field, text)
    user.qtbot.keyClick(field, Key.Key_Return)
    user.wait_until_idle()


def test_orthographic_views_and_numeric_fields_edit_initial_box(user, mouse, scene_data, pane):
    user.press_key(Key.Key_5)
    mouse.click_highest(pane, scene_data[1])
    boxes = user.window.annotator.boxes
    views = user.window.annotator.page.box_views
    snapshot = user.state.editor.current_snapshot
    assert snapshot.record.category == "chair"
    assert user.workspace.undo_stack.labels == ["Cut out yard_1"]
    assert get_stored_box(snapshot).contains_points(scene_data[1]).mean() > 0.8
    assert all((np.ptp(user.grab_pixels(view), axis=2) > 60).mean() > 0.02 for view in views.values())

    def drag_box(view_name, start, translation):
        view, before = views[view_name], boxes.box
        mouse.drag_path(
            view, view.to_screen(get_box_point(before, *start) + np.outer([0, 0.5, 1], translation @ before.axes))
        )
        return boxes.box.size - before.size, before.axes @ (boxes.box.centre - before.centre)

    for view_name, start, translation, size_delta, centre_delta in (
        ("Top", (-1, 0, 0), (-0.1, 0, 0), (0.1, 0, 0), (-0.05, 0, 0)),
        ("Front", (0, 1, 1), (0, 0.06, 0.04), (0, 0.06, 0.04), (0, 0.03, 0.02)),
        ("Side", (0, 0, 0), (0.04, 0, -0.04), (0, 0, 0), (0.04, 0, -0.04)),
    ):
        assert np.ravel(drag_box(view_name, start, np.array(translation))) == pytest.approx(
            [*size_delta, *centre_delta], abs=0.015
        )
    edge = QPoint(*np.rint(views["Front"].to_screen(get_box_point(boxes.box, 0, 1, 0))).astype(int).tolist())
    user.qtbot.mouseDClick(views["Front"], Qt.MouseButton.LeftButton, pos=edge)
    inside = scene_data[1][replace(boxes.box, size=boxes.box.size + np.array([0, 1, 0])).contains_points(scene_data[1])]
    assert ((inside - boxes.box.centre) @ boxes.box.axes[1]).max() == pytest.approx(boxes.box.size[1] / 2, abs=0.01)
    before, centre = boxes.box, views["Top"].to_screen(boxes.box.centre)
    mouse.drag_path(
        views["Top"], [views["Top"].to_screen(get_box_point(before, 1, 0, 0)) + np.array([20, 0]), centre - (0, 40)]
    )
    assert boxes.box.axes[0] @ before.axes[1] > 0.999

    fields, before = user.panels["edit"].box_form.fields, boxes.box
    enter_text(user, fields["Height"], "1.5")
    assert boxes.box.size[2] == pytest.approx(1.5)
    assert get_box_point(boxes.box, 0, 0, -1) == pytest.approx(get_box_point(before, 0, 0, -1))
    enter_text(user, fields["Heading"], "30")
    enter_text(user, fields["X"], "500001.25")
    assert boxes.box.axes == pytest.approx(make_yaw_rotation(np.radians(30)))
    assert boxes.box.centre[0] == 500_001.25
    assert pane.hasFocus()
    assert user.state.extractor.classes.selected == "chair"

    user.press_key(Key.Key_B)
    user.press_key(Key.Key_C)
    user.wait_until_idle()
    assert user.workspace.undo_stack.labels[-1] == "Fit box to completion"
    assert boxes.box.axes[2, 2] > 0.999


def test_actions_apply_to_all_selected_objects(user, mouse, scene_data, pane):
    for points in scene_data[1:]:
        mouse.click_highest(pane, points)
    tree, undo_stack = user.panels["objects"].tree, user.workspace.undo_stack

    def get_stored_boxes():
        return [get_stored_box(snapshot) for snapshot in user.state.scenes.objects]

    user.click_widget(tree.viewport(), tree.visualItemRect(tree.topLevelItem(0)).center(), Modifier.ControlModifier)
    assert sorted(user.workspace.selected) == ["yard_1", "yard_2"]
    initial_boxes = get_stored_boxes()
    enter_text(user, user.panels["edit"].box_form.fields["Length"], "3")
    assert [box.size[0] for box in get_stored_boxes()] == pytest.approx([3, 3])
    user.press_key(Key.Key_G)
    user.trigger_action("box to completion")
    for box, before in zip(get_stored_boxes(), initial_boxes, strict=True):
        assert box.size == pytest.approx(before.size, abs=0.25)
        assert box.axes[0] @ before.axes[0] < -0.9
    user.press_key(Key.Key_7, Modifier.ControlModifier)
    user.wait_until_idle()
    assert [tree.topLevelItem(row).text(0) for row in range(2)] == ["sofa 1", "sofa 2"]
    assert undo_stack.labels[2:] == ["Set the box's length", "Flip heading", "Fit box to completion", "Set category"]
    user.press_key(Key.Key_Down)
    assert user.workspace.selected == ["yard_2"]
    user.press_key(Key.Key_A, Modifier.ControlModifier)
    user.press_key(Key.Key_Delete)
    assert not user.workspace.project.scans


def test_drawn_box_is_copied_to_next_frame_and_undo_preserves_frame(user, mouse, scene_data, pane, tmp_path):
    path, chair, _ = scene_data
    centre, next_points = chair.mean(axis=0), np.load(path)
    next_points[:1500] = (chair - centre) @ make_yaw_rotation(0.2) + centre + (0.2, -0.15, 0)
    np.save(next_path := path.with_stem("yard_later"), next_points)
    user.trigger_action("open scene", next_path)
    user.press_key(Key.Key_Left)
    user.wait_until_idle()
    user.press_key(Key.Key_8, Modifier.AltModifier)
    scenes, boxes = user.state.scenes, user.window.annotator.boxes
    (left, near, _), (right, far, top) = chair.min(axis=0) - 0.02, chair.max(axis=0) + 0.02
    user.press_key(Key.Key_N)
    mouse.drag_path(pane, mouse.project_points(pane, [(left, near, 200), (right, near, 200)]))
    mouse.click_point(pane, (right, far, 200))
    drawn_box = boxes.box
    assert drawn_box.size == pytest.approx([right - left, far - near, top - 200], abs=0.04)
    assert drawn_box.axes[0, 0] > 0.999
    assert len(scenes.current.record.indices) > 1350
    assert scenes.current.record.indices.max() < 1500

    user.press_key(Key.Key_Right, Modifier.ShiftModifier)
    user.wait_until(lambda: scenes.name == "yard_later" and scenes.objects)
    user.wait_until_idle()
    assert boxes.box.size == pytest.approx(drawn_box.size)
    assert get_object_label(scenes.current).number == 1
    assert (
        boxes.box.contains_points(next_points[:1500]).mean()
        > 0.95
        > 0.7
        > drawn_box.contains_points(next_points[:1500]).mean()
    )
    user.press_key(Key.Key_V, Modifier.ControlModifier)
    user.wait_until_idle()
    assert "a box in that place already" in user.messages[-1].text
    assert len(scenes.objects) == 1
    enter_text(user, user.panels["edit"].box_form.fields["Y"], "5400010")
    assert not len(scenes.current.record.indices)
    assert scenes.current.record.excluded

    for _ in range(2):
        user.trigger_action("undo")
    assert scenes.name == "yard_later"
    assert not scenes.objects
    user.press_key(Key.Key_Delete)
    assert list(user.workspace.project.scans) == ["yard_1"]

    np.save(tmp_path / "yard.npy", (np.arange(9000) // 1500 == 1) * 7)
    user.trigger_action("import labels", tmp_path / "yard.npy")
    assert user.messages[-1].text == "Imported 1 object into yard."
    assert scenes.name == "yard"
    user.press_key(Key.Key_Up)
    user.press_key(Key.Key_C, Modifier.ControlModifier)
    user.wait_until_idle()
    position = QPoint(*np.rint(mouse.project_points(pane, (500_003.2, 5_400_001.5, 200))).astype(int).tolist())
    QCursor.setPos(pane.mapToGlobal(position))
    user.trigger_action("paste")
    assert user.workspace.current == "yard_8"
    assert boxes.box.size == pytest.approx(drawn_box.size)
    assert len(pasted := scenes.current.record.indices) > 100
    assert set(pasted // 1500) == {1}
    user.press_key(Key.Key_Right)
    user.trigger_action("undo")
    assert scenes.name == "yard"
    assert len(scenes.objects) == 2


def test_camera_image_shows_boxes_and_fit_view_includes_distant_objects(user, mouse, tmp_path):
    rng = np.random.default_rng(0)
    road = rng.normal(size=(8000, 3)) * (4, 4, 0.01) - (0, 0, 1.7)
    cars = [rng.uniform(-1, 1, (300, 3)) * (2, 0.9, 0.7) + (x, y, -0.95) for x, y in ((10, 2), (60, -8))]
    for name in ("velodyne", "calib", "image_2", "label_2"):
        (tmp_path / name).mkdir()
    np.pad(np.concatenate([road, *cars]), ((0, 0), (0, 1))).astype(np.float32).tofile(tmp_path / "velodyne/a.bin")
    (tmp_path / "calib/a.txt").write_text(
        "P2: 300 0 300 0 0 300 100 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
    )
    (tmp_path / "label_2/a.txt").write_text(
        "".join(f"Car 0 0 0 0 0 0 0 1.5 1.8 4 {-y} 1.7 {x} -1.57\n" for x, y in ((60, -8), (10, 2)))
    )
    Image.new("RGB", (600, 200), "grey").save(tmp_path / "image_2/a.png")
    user.trigger_action("open scene", tmp_path / "velodyne/a.bin")
    user.trigger_action("show generated")
    page = user.window.annotator.page
    geometry = page.pane.mapTo(user.window, QPoint()), page.pane.size()
    user.click_widget(user.window.banner.action_button)
    user.wait_until_idle()
    user.window.banner.dismiss_message()
    user.wait_until_idle()
    assert (page.pane.mapTo(user.window, QPoint()), page.pane.size()) == geometry

    # The near car spans x 8 to 12, y 1.1 to 2.9 and z -1.7 to -0.2.
    (left, top), (right, bottom) = page.photo.to_screen(np.array([(191, 105), (272.5, 163.7)]))
    rows, columns = np.nonzero(np.ptp(user.grab_pixels(page.photo)[:, : round(right) + 8], axis=2) > 50)
    assert [columns.min(), rows.min(), columns.max(), rows.max()] == pytest.approx([left, top, right, bottom], abs=2.5)
    mouse.drag_path(page.photo, [((left + right) / 2, (top + bottom) / 2)])
    assert user.workspace.current == "a_1"

    def is_in_view():
        screen = mouse.project_points(page.pane, np.concatenate(cars))
        return ((screen > 0) & (screen < (page.pane.width(), page.pane.height()))).all()

    assert not is_in_view()
    user.press_key(Key.Key_Z)
    assert is_in_view()
