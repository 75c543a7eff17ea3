import shutil

from pointmend.project.annotations.records import FrozenCompletion


def test_annotations_survive_directory_rename_but_not_copy_or_content_change(user, scans, tmp_path):
    user.trigger_action("panes 1")
    user.open_path(scans)
    user.workspace.select_scan("chair/chair1")
    user.wait_until_idle()
    user.trigger_action("accept")
    user.open_path(shutil.copytree(scans, tmp_path / "copy"))
    assert not user.workspace.project.store.get_records(FrozenCompletion)

    renamed = scans.rename(tmp_path / "renamed")
    user.open_path(renamed)
    assert list(user.workspace.project.store.get_records(FrozenCompletion)) == ["chair/chair1"]
    assert user.workspace.title == "renamed"
    (renamed / "chair").rename(renamed / "stool")
    user.open_path(renamed_twice := renamed.rename(tmp_path / "again"))
    project = user.workspace.project
    assert len(project.scans) == 3
    assert not project.missing_files
    assert list(project.store.get_records(FrozenCompletion)) == ["chair/chair1"]
    assert project.scans["chair/chair1"].category == "stool"
    assert sorted(user.window.preferences.recent.values()) == ["again", "copy"]

    for name in ("chair1", "chair2"):
        shutil.copy(renamed_twice / "table/table1.pcd", renamed_twice / f"stool/{name}.pcd")
    user.open_path(renamed_twice)
    assert list(project.changed_files) == [renamed_twice / "stool/chair1.pcd"]
    assert not user.get_shapes(0)
    user.click_widget(user.window.banner.action_button)
    user.wait_until_idle()
    assert not project.store.get_records(FrozenCompletion)
    assert user.get_shapes(0)


def test_opening_scan_directory_reopens_its_saved_project(user, scans, tmp_path):
    user.trigger_action("panes 1")
    user.open_path(scans)
    user.trigger_action("save as", tmp_path / "mine")
    user.trigger_action("close")
    user.open_path(scans)
    assert user.workspace.project.directory == tmp_path / "mine"
    assert user.workspace.title == "mine"
    assert (tmp_path / "mine").stat().st_mode == scans.stat().st_mode
    user.trigger_action("close")
    (tmp_path / "mine").rename(tmp_path / "gone")
    user.open_path(scans)
    assert len(user.workspace.order) == 3
    assert "which has moved" in user.window.banner.text.text()
