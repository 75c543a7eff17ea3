import numpy as np
import trimesh
from PySide6.QtCore import Qt
from scipy.spatial import cKDTree

from pointmend.formats.reading import read_scan
from pointmend_app.panels.dialogs.export_dialog import ExportDialog


def compute_color_fraction(pixels, generated):
    """Return the fraction of `pixels` in the colour of generated points (orange) if `generated`, else
    measured (blue)."""
    return ((pixels[..., 0] - pixels[..., 2]) * (1 if generated else -1) > 60)[40:-60].mean()


def test_open_complete_adapt_compare_and_export_a_mesh(user, scans, tmp_path):
    window, offset = user.window, np.array([512_345.0, 5_432_100.0, 250.0])
    world = read_scan(scans / "chair" / "chair1.pcd").world + offset
    np.save(scans / "chair" / "a_surveyed.npy", world)
    before = {path: path.read_bytes() for path in scans.rglob("*") if path.is_file()}

    user.trigger_action("open folder", scans)
    scan, source, adapted = window.grid.panes
    assert window.navigator.name.text() == "chair/a_surveyed"
    assert compute_color_fraction(user.grab_pixels(scan), generated=False) > 0.005
    assert compute_color_fraction(user.grab_pixels(scan), generated=True) == 0
    assert compute_color_fraction(user.grab_pixels(source), generated=True) > 0.005
    assert "Press Adapt" in adapted.hud.message

    user.start_run(steps=100_000, checkpoints=1000, keep="last")
    losses, controls = user.panels["progress"].losses, user.panels["adapt"].controls
    user.wait_until(lambda: losses.curves and all(len(curve.yData) >= 3 for curve in losses.curves.values()))
    user.press_key(Qt.Key.Key_Right)
    assert window.navigator.name.text() == "chair/chair1"
    assert user.state.runs.active
    user.press_key(Qt.Key.Key_Left)
    user.click_widget(controls.stop_button)
    user.wait_for_runs()
    assert "stopped" in window.banner.text.text()

    assert compute_color_fraction(user.grab_pixels(adapted), generated=True) > 0.005
    assert not np.array_equal(user.get_shapes(1)[1].points[:100], user.get_shapes(2)[1].points[:100])
    initial_pixels = [user.grab_pixels(pane) for pane in window.grid.panes]
    user.drag_mouse(scan, (50, 100), (150, 110))
    assert all(
        (user.grab_pixels(pane) != initial).mean() > 0.01
        for pane, initial in zip(window.grid.panes, initial_pixels, strict=True)
    )

    metrics = window.raise_dock("metrics")
    user.wait_until_idle()
    assert [row[0] for row in metrics.table.texts] == ["Rescan"]
    metrics.metric_combo.setCurrentIndex(1)
    user.wait_until_idle()
    assert [row[:2] for row in metrics.table.texts] == [["chair", "3"], ["table", "1"], ["Mean", "4"]]
    assert "only the fit to the scan" in metrics.note.text()

    user.trigger_action("export")
    dialog = user.find_dialog(ExportDialog)
    user.wait_until(lambda: "closed mesh" in dialog.summary.text())
    preview_face_count = len(dialog.pane.canvas.shapes[0].faces)
    dialog.directory_field.setText(str(tmp_path / "out"))
    user.click_widget(dialog.export_button)
    user.wait_until_idle()
    mesh = trimesh.load(tmp_path / "out" / "chair" / "a_surveyed.ply", process=False)
    assert mesh.is_watertight
    assert len(mesh.faces) == preview_face_count
    assert np.median(cKDTree(mesh.vertices).query(world)[0]) < 0.03 * np.linalg.norm(np.ptp(world, axis=0))
    assert {path: path.read_bytes() for path in scans.rglob("*") if path.is_file()} == before


def test_export_reports_glb_rotation_and_offers_to_overwrite_skipped_files(user, scans, tmp_path):
    (existing_path := tmp_path / "out/chair/chair1.glb").parent.mkdir(parents=True)
    existing_path.write_bytes(b"earlier")
    user.open_path(scans)
    user.trigger_action("export")
    dialog = user.find_dialog(ExportDialog)
    dialog.format.setCurrentText("GLB")
    user.wait_until(lambda: "turned so that y is up" in dialog.summary.text())
    dialog.directory_field.setText(str(tmp_path / "out"))
    user.click_widget(dialog.export_button)
    user.wait_until_idle()
    banner = user.window.banner
    assert "--" not in banner.text.text()
    assert banner.action_button.text() == "Replace 1 File"
    assert existing_path.read_bytes() == b"earlier"
    user.click_widget(banner.action_button)
    user.wait_until_idle()
    assert trimesh.load_mesh(existing_path).is_watertight
    assert banner.action_button.text() == "Show the Folder"
