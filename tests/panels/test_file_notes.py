import numpy as np

from pointmend_app.panels.dialogs.column_dialog import ColumnDialog
from pointmend_app.panels.window.scan_navigator import ScanNavigator


def test_array_columns_are_selectable_and_dropped_rows_reported(user, tmp_path):
    points = np.vstack([np.random.default_rng(0).random((200, 3)) + 2, np.zeros((30, 3))])
    np.save(tmp_path / "timed.npy", np.column_stack([1.7e9 + np.arange(230) / 100, points]))
    user.trigger_action("panes 1")
    user.open_path(tmp_path / "timed.npy")
    user.click_widget(user.window.banner.action_button)
    dialog = user.find_dialog(ColumnDialog)
    for combo, role in zip(dialog.roles, ("Skip", *"xyz"), strict=True):
        combo.setCurrentText(role)
    user.click_widget(dialog.apply_button)
    user.wait_until_idle()
    [shape] = user.get_shapes(0)
    np.testing.assert_allclose(shape.points + shape.origin, points[:200], atol=1e-6)
    notes = user.window.findChild(ScanNavigator).notes
    assert notes.isVisible()
    assert "dropped 30 rows" in notes.text()
    user.trigger_action("all rows")
    user.wait_until_idle()
    assert len(user.get_shapes(0)[0].points) == 230


def test_column_dialog_suggests_roles_and_sets_bin_width(user, tmp_path):
    table = np.random.default_rng(0).random((600, 12)) + np.arange(12) * 2
    table.astype("<f4").tofile(tmp_path / "wide.bin")
    user.trigger_action("panes 1")
    user.open_path(tmp_path / "wide.bin")
    user.click_widget(user.window.banner.action_button)
    dialog = user.find_dialog(ColumnDialog)
    dialog.row_width.setValue(24)
    assert [combo.value for combo in dialog.roles] == [*"xyz", *[""] * 21]
    user.click_widget(dialog.apply_button)
    user.wait_until_idle()
    [shape] = user.get_shapes(0)
    np.testing.assert_allclose(shape.points + shape.origin, table[::2, :3], atol=1e-6)
