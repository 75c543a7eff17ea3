import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PySide6.QtCore import Qt

from pointmend.formats.labels.files import read_labels
from pointmend.formats.reading import read_scan
from pointmend.project.annotations.records import FrozenCompletion
from pointmend_app.panels.dialogs.export_dialog import ExportDialog


def run_scene_workflow(user, mouse, path, object_mask, directory):
    """Extract, correct and export the object whose scene points are marked by `object_mask`."""
    user.window.resize(1000, 560)
    user.trigger_action("open scene", path)
    window, world = user.window, read_scan(path).world
    pane, pixel_ratio = window.annotator.page.pane, window.devicePixelRatioF()
    assert pixel_ratio == float(os.environ.get("QT_SCALE_FACTOR", 1))
    window.banner.dismiss_message()
    user.trigger_action("view top")
    object_points = world[object_mask]
    top_points = object_points[object_points[:, 2] >= np.quantile(object_points[:, 2], 0.7)]
    target = top_points[np.linalg.norm(top_points - object_points.mean(axis=0), axis=1).argmin()]
    pane.camera.fit_points(target + 0.3 + np.array([[-2.8], [2.8]]) * (1, 1, 0), pane.size())
    user.wait_until_idle()
    mouse.click_point(pane, target)
    [(name, record)] = user.workspace.project.scans.items()
    assert object_mask[record.indices].sum() / (object_mask.sum() + (~object_mask[record.indices]).sum()) > 0.6
    assert record.category

    # The rendered positions of the object and its completion match the picking projection.
    pixels = user.grab_pixels(pane)
    red, blue = pixels[..., 0], pixels[..., 2]
    column, row = np.rint(mouse.project_points(pane, object_points.mean(axis=0)) * pixel_ratio)
    rows, columns = np.nonzero(np.abs(red - blue)[int(40 * pixel_ratio) : -int(60 * pixel_ratio)] > 75)
    near_mask = np.hypot(columns - column, rows + 40 * pixel_ratio - row) < 0.2 * len(pixels)
    assert near_mask.sum() > 300
    assert (red - blue > 75).sum() > 100

    render_data = window.annotator.scenes.render_data
    generated = render_data.points[len(render_data.indices) :] + render_data.origin
    erased_points = generated[generated[:, 0] > np.quantile(generated[:, 0], 0.8)]
    user.press_key(Qt.Key.Key_E)
    user.wait_until_idle()
    mouse.draw_lasso(pane, erased_points)
    frozen = user.workspace.project.store.get_record(FrozenCompletion, name)
    assert len(erased_points) <= len(frozen.erased) < len(generated)

    window.commands.actions["export"].trigger()
    dialog = user.find_dialog(ExportDialog)
    dialog.directory_field.setText(str(directory))
    dialog.content.setCurrentText("Completed cloud")
    user.click_widget(dialog.export_button)
    user.wait_until_idle()
    exported = read_scan(directory / f"{name}.ply").world
    assert len(exported) == len(record.indices) - len(frozen.rejected) + len(frozen.generated)
    assert np.abs(exported[-len(frozen.generated) :] - frozen.origin - frozen.generated).max() < 1e-4


def test_workflow_in_synthetic_scene(user, mouse, scene_data, tmp_path):
    run_scene_workflow(user, mouse, scene_data[0], np.arange(9000) < 1500, tmp_path / "out")


def test_workflow_in_real_scenes(user, mouse, shared, tmp_path):
    scenes = shared / "data/scenes"
    street = read_scan(path := scenes / "kitti/velodyne/000008.bin")
    car = read_labels(scenes / "kitti/label_2/000008.txt", street, scenes / "kitti/calib/000008.txt").boxes[1].box
    run_scene_workflow(user, mouse, path, car.contains_points(street.world), tmp_path / "street")
    user.trigger_action("close")
    chair = np.load(scenes / "room_instances.npy") == 13
    run_scene_workflow(user, mouse, scenes / "room_xyzrgb.npy", chair, tmp_path / "room")


@pytest.mark.parametrize("factor", ["1.5", "2"])
def test_workflow_at_high_dpi_scale_factors(factor, pytestconfig):
    """Qt reads `QT_SCALE_FACTOR` only at startup, so each factor needs a subprocess."""
    keyword = "real_scenes" if (pytestconfig.rootpath.parent / "shared").is_dir() else "synthetic_scene"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", keyword]
    process = subprocess.run(
        command, env=os.environ | {"QT_SCALE_FACTOR": factor}, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout


def test_kitti_directory_prompts_to_open_scenes_and_import_labels(user, shared, tmp_path):
    for street in ("000008", "000010"):
        for path in (shared / "data/scenes/kitti").glob(f"*/{street}.*"):
            (directory := tmp_path / "kitti" / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, directory)
    user.open_path(tmp_path / "kitti")
    for title in ("Open All 2 as Scenes", "Import Them"):
        assert user.window.banner.action_button.text() == title
        user.click_widget(user.window.banner.action_button)
        user.wait_until_idle()
    assert {scan.scene for scan in user.workspace.project.scans.values()} == {"000008", "000010"}
    assert user.workspace.undo_stack.labels == ["Open 2 scenes", "Import labels"]


def test_label_export_offers_other_scenes_and_never_overwrites_scene_files(user, scene_data, tmp_path):
    directory, instance_ids = scene_data[0].parent, (np.arange(9000) < 1500).astype(int)
    (directory / "labels").mkdir()
    shutil.copy(scene_data[0], directory / "zoo.npy")
    for name in ("yard", "zoo"):
        np.save(directory / f"labels/{name}.npy", instance_ids)
    banner = user.window.banner
    for name in ("zoo", "yard"):
        user.trigger_action("open scene", directory / f"{name}.npy")
    user.click_widget(banner.action_button)
    user.wait_until_idle()
    user.workspace.select_scan("yard_1")
    user.trigger_action("export labels", directory / "mine.npy")
    assert not banner.action_button.isVisible()
    user.trigger_action("export labels", directory / "labels/yard.npy")
    assert banner.action_button.text() == "Export 1 More Scene, Replacing 1 File"
    user.trigger_action("export labels", tmp_path / "out/yard.json")
    user.click_widget(banner.action_button)
    user.wait_until_idle()
    assert len(read_labels(tmp_path / "out/zoo.json", read_scan(scene_data[0]), convention="centroid_abs").boxes) == 1


def test_room_opened_as_scan_is_offered_as_scene_with_overridable_assumptions(user, shared):
    user.trigger_action("open files", shared / "data/faults/inputs/room_y_up.ply")
    assert user.window.banner.action_button.text() == "Open It as a Scene"
    user.click_widget(user.window.banner.action_button)
    user.wait_until_idle()
    scenes, status_label = user.window.state.scenes, user.window.annotator.page.status_label
    assert "assumed y up, 1 unit = 1 m, indoors, indoor classes" in status_label.toolTip()
    user.trigger_action("take proposals")
    assert [(item.record.category, item.record.up) for item in scenes.objects] == [("chair", "y")] * 3
    user.trigger_action("scene environment outdoors")
    user.trigger_action("scene classes kitti")
    assert scenes.visibility.scene.context.outdoors
    assert scenes.visibility.scene.context.describe_assumptions().keys() == {"up", "units"}
