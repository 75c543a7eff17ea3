import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

from pointmend.project.reports.colors import apply_colormap
from pointmend_app.state.display.shapes import MeshShape
from pointmend_app.viewport.annotation.box_tool import FACES, compute_handle_positions

Key = Qt.Key


def test_colouring_eye_dome_visibility_and_cropping(user, mouse, scene_data):
    world = np.load(scene_data[0])
    np.savetxt(
        path := scene_data[0].with_suffix(".xyz"), np.c_[world, np.arange(9000) < 1500], header="x y z intensity"
    )
    user.trigger_action("open scene", path)
    window, scenes = user.window, user.state.scenes
    pane, actions = window.annotator.page.pane, window.commands.actions
    keys = [keys.toString() for action in actions.values() for keys in action.shortcuts()]
    assert len(keys) == len(set(keys))
    assert not any(actions[name].isEnabled() for name in ("colour rgb", "colour truth", "preset Mesh"))

    shaded = user.grab_pixels(pane)
    user.trigger_action("eye dome")
    darkening = (user.grab_pixels(pane) - shaded).mean(axis=2)
    assert darkening.min() >= 0
    assert (darkening > 25).mean() > 0.005
    assert not darkening[:5].any()

    user.select_menu_item(window.toolbar.coloring, "Height")
    scale = pane.hud.legend.scale
    assert window.annotator.in_scene
    assert window.toolbar.coloring.text() == scale.title == "Height"
    assert np.abs(scenes.render_data.colors - apply_colormap(world[:, 2] - 200, 0, scale.high).astype(int)).mean() < 3
    user.select_menu_item(window.toolbar.coloring, "Intensity")
    assert np.array_equal(scenes.render_data.colors, apply_colormap(1.0 * (np.arange(9000) < 1500), 0, 1))

    user.trigger_action("view top")
    mouse.click_highest(pane, scene_data[1])
    assert len(scenes.render_data.points) > 9000
    user.press_key(Key.Key_V)
    user.wait_until_idle()
    assert len(scenes.render_data.points) == 9000
    user.select_menu_item(window.annotator.page.display_button, "As Fitted Models")
    [mesh] = [shape for shape in pane.canvas.shapes if isinstance(shape, MeshShape)]
    assert (mesh.points + mesh.origin).mean(axis=0) == pytest.approx(scene_data[1].mean(axis=0), abs=0.25)

    user.trigger_action("crop")
    crop = scenes.display_options.crop
    assert np.array_equal(scenes.render_data.indices, np.flatnonzero(crop.contains_points(world)))
    mouse.drag_path(
        pane, [compute_handle_positions(pane, crop)[FACES.index((0, 1))], mouse.project_points(pane, crop.centre)]
    )
    assert scenes.display_options.crop.size[0] == pytest.approx(crop.size[0] / 2, abs=0.03)
    assert len(scenes.render_data.indices) < 0.7 * crop.contains_points(world).sum()
    user.trigger_action("uncrop")
    assert len(scenes.render_data.indices) == 9000
    assert window.grid.tool is None

    user.trigger_action("show generated")
    user.trigger_action("scene units feet")
    scan = user.state.editor.current_snapshot.load()
    assert (scan.cloud.metres_per_unit, pane.hud.unit) == (0.3048, "ft")
    assert scan.ground == pytest.approx(200, abs=0.02)


def test_space_drag_orbits_camera_after_any_control_had_focus(user, mouse, pane):
    page = user.window.annotator.page
    user.press_key(Key.Key_L)
    user.click_widget(page.scene_combo)
    user.qtbot.keyClick(page.scene_combo.view(), Key.Key_Return)
    assert user.window.focusWidget() is pane
    for index, control in enumerate((page.scene_combo, page.height_slider, user.panels["edit"].up)):
        control.setFocus()
        QTest.mouseMove(user.window.windowHandle(), pane.mapTo(user.window, QPoint(50 + index, 50)))
        axes = pane.camera.axes
        QTest.keyPress(user.window.windowHandle(), Key.Key_Space)
        mouse.drag_path(pane, [(50, 50), (90, 60)])
        QTest.keyRelease(user.window.windowHandle(), Key.Key_Space)
        assert pane.camera.axes is not axes
        assert not page.scene_combo.view().isVisible()
