import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication

from pointmend.formats.reading import read_scan
from pointmend.geometry.search import compute_nearest_distances
from pointmend.project.reports.colors import apply_colormap
from pointmend_app.state.display.shapes import MeshShape, PointShape
from pointmend_app.viewport.hud import round_length
from pointmend_app.viewport.tool import Tool


def get_world_points(shape):
    return shape.points + shape.origin


def get_pixel_position(pane, point):
    return QPoint(*np.rint(pane.to_screen(np.zeros((1, 3)), point)[0][0]).astype(int).tolist())


def send_wheel_event(pane, position, modifier=Qt.KeyboardModifier.NoModifier):
    event = QWheelEvent(
        QPointF(position),
        QPointF(),
        QPoint(),
        QPoint(0, 240),
        Qt.MouseButton.NoButton,
        modifier,
        Qt.ScrollPhase.NoScrollPhase,
        False,
    )
    QApplication.sendEvent(pane, event)


def test_camera_shortcuts_and_ruler_match_rendered_pixels(user, tmp_path):
    """The scan is the corners of a 3 x 4 x 2 box at georeferenced coordinates."""
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * (3.0, 4, 2) + (500_000, 5_000_000, 100)
    np.save(tmp_path / "box.npy", corners)
    user.trigger_action("panes 1")
    user.open_path(tmp_path / "box.npy")
    [pane], camera = user.window.grid.panes, user.window.grid.camera

    def is_rendered(point):
        red, _, blue = user.grab_pixels(pane)[get_pixel_position(pane, point).y(), get_pixel_position(pane, point).x()]
        return blue - red > 40

    assert all(map(is_rendered, corners))
    assert not is_rendered(corners.mean(axis=0))
    user.press_key(Qt.Key.Key_F3)
    user.press_key(Qt.Key.Key_8)
    assert camera.orthographic
    assert all(map(is_rendered, corners))
    # They differ only in z, so they coincide in the top view.
    assert get_pixel_position(pane, corners[0]) == get_pixel_position(pane, corners[1])
    assert get_pixel_position(pane, corners[4]).x() - get_pixel_position(pane, corners[0]).x() == pytest.approx(
        3 * camera.get_pixels_per_unit(pane.size()), abs=1
    )
    user.press_key(Qt.Key.Key_F3)
    user.press_key(Qt.Key.Key_7)

    nearest_corner = corners[np.argmin(pane.to_screen(corners - corners[0], corners[0])[1])]
    before = get_pixel_position(pane, nearest_corner)
    user.drag_mouse(pane, (40, 40), (60, 50))
    assert (displacement := get_pixel_position(pane, nearest_corner) - before).x() > 5
    assert displacement.y() > 2
    assert abs(camera.axes[0, 2]) < 1e-9

    user.trigger_action("ruler")
    user.click_widget(pane, get_pixel_position(pane, corners[0]))
    user.click_widget(pane, get_pixel_position(pane, corners[6]))
    assert user.window.ruler.distance == pytest.approx(5)
    user.press_key(Qt.Key.Key_Escape)
    assert pane.tool is None
    assert not user.window.ruler.endpoints

    user.qtbot.mouseDClick(pane, Qt.MouseButton.LeftButton, pos=get_pixel_position(pane, corners[3]))
    assert np.allclose(camera.pivot, corners[3], rtol=0, atol=1e-4)
    centre = get_pixel_position(pane, corners[3])
    user.drag_mouse(pane, (40, 40), (100, 70), Qt.MouseButton.RightButton)
    assert (get_pixel_position(pane, corners[3]) - centre - QPoint(60, 30)).manhattanLength() <= 2
    cursor_position, half_extent = get_pixel_position(pane, corners[3]), camera.half_extent
    send_wheel_event(pane, cursor_position)
    assert camera.half_extent < half_extent
    assert (get_pixel_position(pane, corners[3]) - cursor_position).manhattanLength() <= 2
    assert is_rendered(corners[3])
    user.press_key(Qt.Key.Key_Z)
    assert np.allclose(camera.pivot, corners.mean(axis=0), rtol=0, atol=1e-4)

    def count_point_pixels():
        pixels = user.grab_pixels(pane)
        return (pixels[..., 2] - pixels[..., 0] > 40).sum()

    before = count_point_pixels()
    send_wheel_event(pane, cursor_position, Qt.KeyboardModifier.AltModifier)
    assert count_point_pixels() > 1.2 * before
    corner = user.grab_pixels(pane)[-60:, -130:]
    user.trigger_action("guides")
    assert np.ptp(corner) > 60 > np.ptp(user.grab_pixels(pane)[-60:, -130:])


@pytest.mark.parametrize(("max_length", "expected"), [(0.034, 0.02), (1, 1), (7e3, 5e3), (0.19, 0.1)])
def test_scale_bar_length_is_rounded_down(max_length, expected):
    assert round_length(max_length) == pytest.approx(expected)


def test_presets_show_intermediate_outputs_in_scan_coordinates(user, scans):
    user.open_path(scans / "chair" / "chair1.pcd")
    scan = read_scan(scans / "chair" / "chair1.pcd").world
    bbox_diagonal = np.linalg.norm(np.ptp(scan, axis=0))
    user.select_menu_item(user.window.toolbar.panes, "Inside PointSFDA")
    frames = user.window.grid.frames
    assert [frame.layer_button.text() for frame in frames][2:5] == [
        "FPS skeleton · Source",
        "Masked input",
        "Masked output",
    ]
    skeleton, output = user.get_shapes(2)
    assert len(skeleton.points) == 256
    assert compute_nearest_distances(get_world_points(skeleton), get_world_points(output)).max() < 1e-4 * bbox_diagonal
    retained, removed = user.get_shapes(3)
    assert removed.opacity < retained.opacity
    assert (
        compute_nearest_distances(np.r_[get_world_points(retained), get_world_points(removed)], scan).max()
        < 1e-4 * bbox_diagonal
    )
    completed = user.get_shapes(4)[0].points
    masks = {len(removed.points)}
    for _ in range(3):
        user.click_widget(frames[3].mask_button)
        user.wait_until_idle()
        masks.add(len(user.get_shapes(3)[1].points))
    user.select_menu_item(frames[3].layer_button, "Mask", "The Nearest Eighth")
    retained, removed = user.get_shapes(3)
    assert len(masks) > 1
    assert len(removed.points) == (len(retained.points) + len(removed.points)) // 8
    assert not np.array_equal(user.get_shapes(4)[0].points, completed)

    user.select_menu_item(user.window.toolbar.panes, "Inside DAPoinTr")
    votes = user.get_shapes(4)
    assert len(votes) > 1
    assert np.array_equal(get_world_points(votes[1]), get_world_points(user.get_shapes(3)[0]))
    assert len(user.get_shapes(1)[0].points) < len(votes[0].points)
    user.select_menu_item(frames[2].layer_button, "Decoder votes", "Layer 8")
    assert "decoder has" in frames[2].pane.hud.message

    user.select_menu_item(user.window.toolbar.panes, "Mesh")
    assert len(user.window.grid.panes) == 3
    assert isinstance(user.get_shapes(2)[0], MeshShape)
    assert (user.grab_pixels(user.window.grid.panes[2]).max(axis=2)[50:-60] < 200).mean() > 0.01


def test_panes_use_one_colour_scale_and_layers_overlay_and_flicker(user, scans, truth):
    user.open_path(scans)
    user.select_menu_item(user.window.toolbar.coloring, "Distance to truth")
    scan_pane, source_pane, _ = user.window.grid.panes
    assert "No truth" in scan_pane.hud.message
    assert not source_pane.hud.message
    user.trigger_action("truth", truth)
    scale, generated = source_pane.hud.legend.scale, user.get_shapes(1)[1]
    distances = compute_nearest_distances(get_world_points(generated), np.load(truth / "chair/chair1.npy"))
    assert scale == scan_pane.hud.legend.scale
    assert scale.low == 0
    assert np.median(distances) < scale.high <= distances.max() * 1.01
    assert np.abs(generated.colors.astype(int) - apply_colormap(distances, 0, scale.high)).max() <= 4

    user.select_menu_item(user.window.toolbar.coloring, "Height")
    heights = np.concatenate([get_world_points(shape)[:, 2] for shape in user.get_shapes(1)])
    assert (source_pane.hud.legend.scale.low, source_pane.hud.legend.scale.high) == pytest.approx(
        (heights.min(), heights.max()), abs=1e-4
    )
    for coloring in ("Uncertainty", "Distance to scan"):
        user.select_menu_item(user.window.toolbar.coloring, coloring)
        measured, generated, *_ = user.get_shapes(1)
        assert len(np.unique(measured.colors, axis=0)) == 1
        assert len(np.unique(generated.colors, axis=0)) > 10

    user.select_menu_item(user.window.toolbar.coloring, "Measured or generated")
    frame = user.window.grid.frames[0]
    user.select_menu_item(frame.compare_button, "Overlay With", "Truth")
    assert [label for _, label in scan_pane.hud.legend.swatches] == ["Measured", "Truth"]
    user.select_menu_item(frame.compare_button, "Flicker With", "Truth")
    counts = {}
    for title in ("B: Truth", "A: Scan"):
        user.wait_until(lambda title=title: frame.layer_button.text() == title)
        counts[title] = len(user.get_shapes(0)[0].points)
    assert counts["B: Truth"] == 2 * counts["A: Scan"]
    user.select_menu_item(frame.compare_button, "One Layer")
    assert not user.window.grid.flicker_timer.isActive()


def test_file_colours_are_rendered_and_tool_consumes_input_events(user, tmp_path):
    points = np.random.default_rng(0).random((400, 3))
    for name in "ab":
        np.savetxt(
            tmp_path / f"{name}.xyz", np.c_[points, np.tile((200, 0, 0), (400, 1))], header="x y z red green blue"
        )
    user.trigger_action("panes 1")
    user.state.opener.open_paths([tmp_path / "a.xyz", tmp_path / "b.xyz"])
    user.wait_until_idle()
    user.trigger_action("colour rgb")
    [pane], events = user.window.grid.panes, []
    pixels = user.grab_pixels(pane)
    assert (pixels[..., 0] - pixels[..., 1] > 60).mean() > 0.01
    pane.show_shapes("marks", [PointShape(np.zeros((1, 3)), np.full(3, 0.5), "#00ff00", size=5)])
    assert (user.grab_pixels(pane) @ (-1, 1, -1) > 100).any()

    class RecordingTool(Tool):
        keys = frozenset({Qt.Key.Key_Right})

        def handle_press(self, pane, event):
            return not events.append("press")

        def handle_key(self, pane, event):
            return not events.append("key")

    user.window.grid.set_tool(RecordingTool())
    pane.setFocus()
    axes = pane.camera.axes
    user.drag_mouse(pane, (40, 40), (140, 40))
    user.press_key(Qt.Key.Key_Right)
    assert events == ["press", "key"]
    assert pane.camera.axes is axes
    assert user.workspace.current == "a"
    user.qtbot.keyPress(pane, Qt.Key.Key_Space)
    user.drag_mouse(pane, (40, 40), (140, 40))
    assert len(events) == 2
    assert pane.camera.axes is not axes
