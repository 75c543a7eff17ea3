import numpy as np

from pointmend.completion.result import Flag


def get_generated_points(user):
    models = user.state.models
    completion = models.results.get_final_completion(
        user.workspace.get_snapshot(user.workspace.current), models.source_spec, None
    )
    return completion.everything.points[completion.flags == Flag.GENERATED]


def test_selected_hypothesis_persists_supervises_runs_and_is_undoable(user, scans):
    user.open_path(scans)
    name, default_points = user.workspace.current, get_generated_points(user)
    user.trigger_action("next guess")
    assert user.state.hypotheses.current_index == 1
    assert not np.array_equal(get_generated_points(user), default_points)
    user.trigger_action("guesses")
    gallery = user.panels["guesses"].list
    user.wait_until(lambda: gallery.count() >= 9)
    assert gallery.currentRow() == 1
    assert gallery.item(gallery.count() - 1).text() == "Hedged"

    user.click_widget(gallery.viewport(), gallery.visualItemRect(gallery.item(3)).center())
    user.wait_until_idle()
    selected_points = get_generated_points(user)
    assert user.state.hypotheses.current_index == 3
    assert len(user.workspace.get_snapshot(name).load_for_run().feedback.approved) > len(selected_points)
    for _ in range(2):
        user.trigger_action("undo")
    np.testing.assert_array_equal(get_generated_points(user), default_points)
    for _ in range(2):
        user.trigger_action("redo")

    user.restart_window()
    user.open_path(scans)
    user.workspace.select_scan(name)
    np.testing.assert_array_equal(get_generated_points(user), selected_points)
