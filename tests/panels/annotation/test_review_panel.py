import numpy as np
from PySide6.QtCore import Qt

from pointmend.project.annotations.records import FrozenCompletion, Review
from pointmend.project.records import encode_record


def get_pane_points(user, pane_index):
    """Return the measured and generated points of the pane at `pane_index`, in world coordinates."""
    return [shape.points + shape.origin for shape in user.get_shapes(pane_index)[:2]]


def test_scan_edits_and_mirror_correction_update_completion(user, mouse, scans):
    path = scans / "chair/chair1.pcd"
    user.open_path(path)
    [measured], generated = get_pane_points(user, 0), get_pane_points(user, 1)[1]
    panel = user.window.raise_dock("edit")
    user.click_widget(panel.buttons["erase"])
    user.wait_until_idle()
    top_points = measured[measured[:, 2] > np.quantile(measured[:, 2], 0.9)]
    mouse.draw_lasso(user.window.grid.panes[0], top_points)
    assert 10 < len(get_pane_points(user, 0)[0]) <= len(measured) - len(top_points)
    assert not np.array_equal(get_pane_points(user, 1)[1], generated)
    user.trigger_action("undo")
    user.trigger_action("outliers")
    assert len(get_pane_points(user, 0)[0]) > 0.95 * len(measured)

    user.click_widget(panel.buttons["mirror"])
    user.wait_until_idle()
    generated = get_pane_points(user, 1)[1]
    mouse.click_point(user.window.grid.panes[1], generated[0])
    assert user.workspace.undo_stack.labels[-1] == "Mirror one side"
    assert "corrected" in panel.frozen_label.text()
    assert not np.array_equal(get_pane_points(user, 1)[1], generated)
    user.click_widget(panel.buttons["release"])
    user.wait_until_idle()
    assert np.array_equal(get_pane_points(user, 1)[1], generated)


def test_keyboard_review_is_used_but_not_modified_by_run(user, mouse, scans):
    user.open_path(scans)
    panel, store = user.window.raise_dock("review"), user.workspace.project.store
    user.wait_until_idle()
    user.wait_until(lambda: all(row[1] != "…" for row in panel.table.texts))
    queue, values = zip(*panel.table.texts, strict=True)
    assert len(queue) == 3
    assert sorted(values, key=lambda text: -float(text[:-1])) == list(values)
    user.click_widget(panel.table.viewport(), panel.table.visualRect(panel.table.model().index(0, 0)).center())
    user.wait_until_idle()

    user.press_key(Qt.Key.Key_P)
    mouse.click_point(user.window.grid.panes[0], get_pane_points(user, 0)[0][0])
    for field, text in ((panel.pins[0], "a <b>dent</b>"), (panel.tags, "oak, far"), (panel.note, "A fair scan")):
        user.qtbot.keyClicks(field, text)
    review = store.get_record(Review, queue[0])
    assert (review.verdict, review.tags, review.note, review.pins[0].text) == (
        None,
        ("oak", "far"),
        "A fair scan",
        "a <b>dent</b>",
    )
    assert np.linalg.norm(get_pane_points(user, 0)[0] - review.pins[0].place, axis=1).min() < 1e-5
    assert user.workspace.undo_stack.labels == ["Add a pin", "Edit pin 1", "Edit tags", "Edit the note"]

    user.window.grid.setFocus()
    for key in (Qt.Key.Key_A, Qt.Key.Key_R, Qt.Key.Key_F):
        user.press_key(key)
    user.wait_until_idle()
    assert [store.get_record(Review, name).verdict for name in queue] == ["accepted", "rejected", "flagged"]
    assert "verdict" in panel.queue_stack.placeholder_label.text()
    assert "accepted · oak" in user.panels["scans"].format_subtitle(queue[0])
    user.trigger_action("exclude")
    assert "1 accepted, 1 rejected. Leaves out 1 excluded scan." in user.window.raise_dock("adapt").summary.text()

    def encode_annotations():
        return [
            encode_record(record)
            for record_type in (Review, FrozenCompletion)
            for record in store.get_records(record_type).values()
        ]

    before = encode_annotations()
    user.start_run(steps=1)
    user.wait_for_runs()
    assert user.state.models.get_spec("adapted")
    assert encode_annotations() == before
    user.workspace.select_scan(queue[1])
    user.window.raise_dock("review")
    user.wait_until_idle()
    panel.preference_combo.setCurrentText("Source model")
    user.wait_until_idle()
    assert store.get_record(Review, queue[1]).prefers_source
