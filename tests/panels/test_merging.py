import numpy as np
import trimesh

from pointmend.formats.reading import read_scan
from pointmend.formats.writing import write_geometry
from pointmend.geometry.cloud import Cloud
from pointmend_app.panels.dialogs.export_dialog import ExportDialog
from pointmend_resources import SAMPLES


def test_selected_scans_merge_as_one_edit_and_export_with_a_texture(user, tmp_path):
    chair = read_scan(sorted((SAMPLES / "chair").glob("*.pcd"))[0])
    rotation, colors = np.diag([-1.0, -1, 1]), np.full((len(chair), 3), (200, 90, 20), np.uint8)
    for name, matrix in (("a", np.eye(3)), ("b", rotation)):
        cloud = Cloud.from_world(chair.world @ matrix, sensor=chair.sensor @ matrix, colors=colors)
        write_geometry(tmp_path / f"scans/{name}.pcd", cloud)
    user.open_path(tmp_path / "scans")
    assert not user.window.commands.actions["merge scans"].isEnabled()
    user.workspace.select_scan("a", ["b"])
    user.trigger_action("merge scans", tmp_path / "merged.ply")
    assert user.workspace.current == "merged"
    assert len(user.workspace.get_snapshot("merged").load().cloud) == 2 * len(chair)
    assert "b: residual" in user.messages[-1].details

    user.trigger_action("export")
    dialog = user.find_dialog(ExportDialog)
    dialog.content.setCurrentText("Closed mesh")
    dialog.format.setCurrentText("PLY")
    assert not dialog.mesh_options.texture.isVisible()
    dialog.format.setCurrentText("OBJ")
    dialog.mesh_options.texture.click()
    dialog.directory_field.setText(str(tmp_path / "out"))
    user.click_widget(dialog.export_button)
    user.wait_until_idle()
    image = trimesh.load_mesh(tmp_path / "out/merged.obj").visual.material.image
    assert (np.asarray(image) == (200, 90, 20)).all()

    user.trigger_action("undo")
    assert sorted(user.workspace.project.scans) == ["a", "b"]
