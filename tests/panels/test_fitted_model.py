import trimesh

from pointmend_app.panels.dialogs.export_dialog import ExportDialog
from pointmend_app.state.display.layers import Layer
from pointmend_app.state.display.shapes import MeshShape


def test_fitted_model_is_displayed_with_fit_quality_and_exported(user, scans, tmp_path):
    user.open_path(scans)
    views, frame = user.state.views, user.window.grid.frames[0]
    user.select_menu_item(frame.layer_button, "Fitted model", "Alternative 1")
    [model] = [shape for shape in user.get_shapes(0) if isinstance(shape, MeshShape)]
    assert "chair, with" in views.get_render_data(Layer("fitted", index=1)).message

    user.trigger_action("export")
    dialog = user.find_dialog(ExportDialog)
    dialog.content.setCurrentText("Fitted model")
    dialog.alternative.setCurrentText("Alternative 1")
    dialog.format.setCurrentText("STL")
    user.wait_until(lambda: "of the measured points" in dialog.summary.text())
    dialog.directory_field.setText(str(tmp_path / "out"))
    user.click_widget(dialog.export_button)
    user.wait_until_idle()
    exported = trimesh.load_mesh(tmp_path / "out/chair/chair1.stl")
    assert exported.is_watertight
    assert len(exported.faces) == len(model.faces)


def test_mesh_method_is_previewed_and_reported(user, scans, tmp_path):
    user.open_path(scans)
    user.trigger_action("export")
    dialog, messages = user.find_dialog(ExportDialog), []
    user.state.workspace.message_posted.connect(messages.append)
    dialog.mesh_options.method.setCurrentText("Implicit surface")
    user.wait_until(lambda: "Method: implicit surface." in dialog.summary.text())
    dialog.directory_field.setText(str(tmp_path / "out"))
    user.click_widget(dialog.export_button)
    user.wait_until_idle()
    assert "Implicit surface: 1." in messages[-1].text


def test_unreadable_library_is_reported(user, scans, tmp_path):
    user.open_path(scans)
    user.trigger_action("export")
    dialog = user.find_dialog(ExportDialog)
    dialog.content.setCurrentText("Fitted model")
    dialog.library.setText(str(tmp_path / "nowhere"))
    dialog.directory_field.setText(str(tmp_path / "out"))
    user.click_widget(dialog.export_button)
    user.wait_until_idle()
    assert "nowhere" in user.messages[-1].text
    assert not list(tmp_path.glob("out/**/*.*"))
