import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from scipy.spatial.transform import Rotation

from pointmend.geometry.search import compute_nearest_distances
from pointmend.geometry.symmetry import reflect_points
from pointmend.project.annotations.records import FrozenCompletion
from pointmend_app.viewport.annotation.mirror_tool import compute_plane_handles


def get_world_points(shape):
    return shape.points + shape.origin


def test_applied_mirror_matches_preview_and_updates_panes_and_metrics(user, mouse, scans, truth):
    user.open_path(scans / "chair/chair1.pcd")
    user.trigger_action("scan truth", truth / "chair/chair1.npy")
    user.trigger_action("mirror")
    mirror, pane = user.window.annotator.mirror, user.window.grid.panes[1]
    user.trigger_action("view top")
    start = mirror.plane.box
    pane.camera.fit_points(start.centre + 3 * (start.corners - start.centre), pane.size())
    translation = 0.3 * start.size[1] * -start.axes[1]
    handle_position = start.centre + 0.58 * start.size[2] * start.axes[2]
    mouse.drag_path(
        pane, [compute_plane_handles(pane, start)[0], mouse.project_points(pane, handle_position + translation)]
    )
    sample = mirror.plane.sample.world
    for side in (-1, 1):
        source_point = sample[(side * sample @ start.axes[1]).argmax()]
        user.qtbot.mouseMove(pane, QPoint(*np.rint(mouse.project_points(pane, source_point)).astype(int).tolist()))
        user.wait_until(lambda side=side: mirror.plane.box.axes[1] @ start.axes[1] * side > 0)
    box = mirror.plane.box
    assert box.centre - start.centre == pytest.approx(translation, abs=0.03 * start.diagonal)
    [preview] = map(get_world_points, pane.canvas.get_group("mirror"))
    assert compute_nearest_distances(reflect_points(preview, box.axes[1], box.centre), sample).max() < 1e-4
    user.press_key(Qt.Key.Key_Return)
    user.wait_until_idle()
    frozen = user.workspace.project.store.get_record(FrozenCompletion, "chair1")
    # A mirrored point that coincides with a measured point is replaced by it.
    result = np.concatenate(
        [frozen.generated + frozen.origin, user.workspace.get_snapshot("chair1").load_cloud().world]
    )
    assert compute_nearest_distances(preview, result).max() < 0.02 * start.diagonal
    assert not pane.canvas.get_group("mirror")

    user.trigger_action("preset Mesh")
    assert [frame.layer_button.text() for frame in user.window.grid.frames[1:]] == [
        "Corrected completion",
        "Mesh · corrected",
    ]
    for shape in (user.get_shapes(1)[1], user.get_shapes(2)[0]):
        assert np.median(compute_nearest_distances(preview, get_world_points(shape))) < 0.05 * start.diagonal
    table = user.window.raise_dock("inspector").table
    user.wait_until_idle()
    rows = {title: values for title, *values in table.texts}
    assert rows["Generated"][-1] == f"{len(frozen.generated):,}"
    assert rows["CD-L2"][-1] != rows["CD-L2"][0]


def test_floor_points_level_scan_and_displayed_box_becomes_constraint(user, mouse, scene_data, tmp_path):
    tilt, chair = Rotation.from_rotvec([0.5, -0.3, 0]), scene_data[1] - [500_001.2, 5_400_001.5, 200]
    rng = np.random.default_rng(0)
    floor = rng.uniform(-1, 1, (900, 3)) * (0.7, 0.7, 0.004)
    np.save(tmp_path / "tilted.npy", tilt.apply(np.concatenate([chair, floor])))
    user.trigger_action("panes 1")
    user.open_path(tmp_path / "tilted.npy")
    [pane], panel = user.window.grid.panes, user.window.raise_dock("edit")
    user.trigger_action("view top")
    user.click_widget(panel.buttons["level"])
    for corner in ((0.6, 0.6, 0), (-0.6, 0.6, 0), (0.6, -0.6, 0)):
        mouse.click_point(pane, tilt.apply(floor[np.linalg.norm(floor - corner, axis=1).argmin()]))
    scan, up = user.state.editor.current_snapshot.load(), tilt.apply([0, 0, 1])
    assert scan.up_vector == pytest.approx(up, abs=0.005)
    assert scan.ground == pytest.approx(0, abs=0.005)
    assert pane.camera.upright[2] == pytest.approx(scan.up_vector)
    assert panel.up.currentText() == "The picked floor"

    displayed_box = user.window.annotator.boxes.box
    user.click_widget(panel.constraint_checkbox, QPoint(8, 8))
    user.wait_until_idle()
    constraint_box = user.state.editor.current_snapshot.load().box
    assert constraint_box.corners == pytest.approx(displayed_box.corners)
    assert constraint_box.axes[2] == pytest.approx(scan.up_vector)
    panel.up.setCurrentText("Z")
    assert user.state.editor.current_snapshot.load().up_vector is None
