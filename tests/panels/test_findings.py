import shutil

from pointmend.project.instance_groups import get_group_constraints
from pointmend_resources import OFFICE


def test_findings_show_run_summary_and_instance_groups_split_and_join(user, tmp_path, monkeypatch):
    monkeypatch.setattr("pointmend_app.panels.docks.findings.findings_panel._SAMPLE_COUNT", 2)
    (directory := tmp_path / "office/chair").mkdir(parents=True)
    for path in sorted((OFFICE / "scans/chair").iterdir())[:16:2]:
        shutil.copy(path, directory)
    user.open_path(directory.parent)
    user.start_run(steps=1, keep="last")
    user.wait_for_runs()
    panel = user.window.raise_dock("findings")
    groups_panel, workspace = panel.instance_groups, user.workspace
    user.wait_until(lambda: panel.changes.texts and groups_panel.tree.topLevelItemCount())
    assert "false points behind edges" in panel.text.text()
    assert "chair: 1 shape seen" in panel.text.text()

    user.click_widget(panel.changes.viewport(), panel.changes.visualRect(panel.changes.model().index(0, 0)).center())
    assert workspace.current == panel.changes.texts[0][0]

    group = groups_panel.tree.topLevelItem(0)
    first, second = group.child(0).text(0), group.child(1).text(0)
    groups_panel.tree.setCurrentItem(group.child(0))
    user.wait_until(
        lambda: (
            groups_panel.template_label.text().startswith(f"{first} borrowed")
            and "most from" in groups_panel.template_label.text()
        )
    )
    user.click_widget(groups_panel.split_button)
    user.wait_until(lambda: groups_panel.template_label.text() == f"{first} borrowed nothing.")
    assert "split" in group.child(0).text(1)
    assert second in get_group_constraints(workspace.project, first).apart

    workspace.select_scan(first, [second])
    user.click_widget(groups_panel.join_button)
    constraints = [workspace.get_snapshot(name).load_for_run().constraints for name in (first, second)]
    assert constraints[0].joined == constraints[1].joined is not None
    assert second not in constraints[0].apart
    workspace.undo_stack.set_index(0)
    assert not get_group_constraints(workspace.project, first).apart
