import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from pointmend.errors import PointmendError
from pointmend.formats.collection import find_scans
from pointmend.geometry.box import Box
from pointmend.project import file_tracking
from pointmend.project.annotations.import_export import export_dataset
from pointmend.project.annotations.records import FrozenCompletion, Review
from pointmend.project.project import Project
from pointmend.project.records import Edit
from pointmend.project.scans import ScanRecord, SceneRecord


def test_project_relinks_after_moving_with_or_without_scans(project, tmp_path, check_project):
    version = project.recipe("chair/a").version
    project.close()
    (tmp_path / "work/deeper").mkdir()
    with closing(check_project(Project(project.directory.rename(tmp_path / "work/deeper/project")))) as moved:
        assert not moved.missing_files
    (tmp_path / "work").rename(tmp_path / "elsewhere")
    with closing(check_project(Project(tmp_path / "elsewhere/deeper/project"))) as moved:
        assert not moved.missing_files
        assert not moved.changed_files
        assert moved.recipe("chair/a").path == tmp_path / "elsewhere/scans/chair/a.npy"
        assert moved.recipe("chair/a").version == version


def test_copied_project_loads_after_originals_are_deleted(project, tmp_path, check_project):
    project.close()
    shutil.copytree(tmp_path / "work", tmp_path / "copy")
    check_project(Project(tmp_path / "copy/project")).close()
    shutil.rmtree(tmp_path / "work")
    with closing(check_project(Project(tmp_path / "copy/project"))) as copy:
        assert len(copy.recipe("table/b").load_cloud()) == 50


def test_moved_files_are_matched_by_digest_before_name(project, tmp_path, check_project, run_generator):
    points = project.recipe("chair/a").load_cloud().world
    archive = (tmp_path / "work/scans").rename(tmp_path / "archive")
    (archive / "chair/a.npy").rename(archive / "renamed.npy")
    shutil.copy(archive / "table/a.npy", archive / "chair/a.npy")
    (archive / "table/b.npy").unlink()
    assert len(check_project(project).missing_files) == 4
    check_project(project, run_generator(file_tracking.find_moved_files(project.get_input_files(), archive)))
    assert np.array_equal(project.recipe("chair/a").load_cloud().world, points)
    assert project.recipe("table/a").path == archive / "table/a.npy"
    assert [path.name for path in project.missing_files] == ["b.npy"]


def test_modified_file_invalidates_erased_indices(project, check_project):
    project.store.apply(project.changing("", ["chair/a"], erased=np.arange(10)))
    erased, unedited, touched = (project.recipe(name) for name in ("chair/a", "chair/b", "table/a"))
    for snapshot in (erased, unedited):
        np.save(snapshot.path, np.random.default_rng(1).random((60, 3)))
    os.utime(touched.path, (1, 1))
    assert set(check_project(project).changed_files) == {erased.path, unedited.path}
    assert project.recipe("table/a").version == touched.version
    assert project.recipe("chair/b").version != unedited.version
    assert len(project.recipe("chair/b").load_cloud()) == 60
    with pytest.raises(PointmendError, match="has changed since points were picked"):
        project.recipe("chair/a").load()
    project.store.apply(project.make_accept_changes_edit())
    assert not check_project(project).changed_files
    assert len(project.recipe("chair/a").load_cloud()) == 60


def test_scene_object_loads_indices_minus_erased(project):
    source = project.recipe("chair/a")
    record = ScanRecord(scene="room", indices=np.arange(10, 30), erased=np.array([0, 1]), category="lamp", up="y")
    project.store.apply(
        Edit("").put_record("room", SceneRecord(source.path, sensor=(1, 2, 3))).put_record("lamp/1", record)
    )
    scan = project.recipe("lamp/1").load()
    assert np.array_equal(scan.cloud.world, source.load_cloud().world[12:30])
    assert (scan.category, scan.up, scan.cloud.sensor.tolist()) == ("lamp", "y", [1, 2, 3])
    project.store.apply(Edit("").put_record("lamp/1", replace(record, indices=np.arange(45, 55))))
    with pytest.raises(PointmendError, match="fewer points than were picked"):
        project.recipe("lamp/1").load()


def test_version_depends_only_on_input_fields(project):
    def compute_version(**fields):
        inverse = project.store.apply(project.changing("", ["chair/a"], **fields))
        version = project.recipe("chair/a").version
        project.store.apply(inverse)
        return version

    assert compute_version(excluded=True) == compute_version()
    edits = (
        {},
        {"up": "y"},
        {"category": "sofa"},
        {"aligned": True},
        {"erased": np.array([1])},
        {"erased": np.array([2])},
    )
    assert len({compute_version(**fields) for fields in edits}) == len(edits)


def test_adding_skips_existing_files_and_numbers_duplicate_names(project, tmp_path):
    shutil.copytree(tmp_path / "work/scans/chair", tmp_path / "more/CHAIR")
    edit = project.adding(find_scans(tmp_path / "work/scans") + find_scans(tmp_path / "more"))
    assert edit.get_keys(ScanRecord) == ["CHAIR/a (2)", "CHAIR/b (2)"]


PLY_HEADER = "ply\nformat ascii 1.0\ncomment {}\nelement vertex 40\n" + "".join(f"property float {c}\n" for c in "xyz")


def write_ply(path, seed, comment="first"):
    """Write a PLY file. Files with the same `comment` have equal size and mtime, as after archive extraction."""
    np.savetxt(
        path,
        np.random.default_rng(seed).random((40, 3)),
        "%.4f",
        header=PLY_HEADER.format(comment) + "end_header",
        comments="",
    )
    os.utime(path, (1, 1))


@pytest.fixture
def annotated(project, tmp_path, check_project):
    """A reopened project with a boxed, accepted scan and a scene object that share one file."""
    write_ply(path := tmp_path / "work/room.ply", 0)
    project.store.apply(project.adding(find_scans(path)).put_record("scene", SceneRecord(path)))
    check_project(project)
    points, no_points = np.ones((3, 3), np.float32), np.zeros((0, 3), np.float32)
    edit = project.changing("", ["room"], box=Box(np.zeros(3), np.ones(3), np.eye(3)))
    edit.put_record("room", FrozenCompletion(np.zeros(3), points, points[0], no_points, no_points)).put_record(
        "room", Review("accepted", note="mine")
    )
    project.store.apply(edit.put_record("object", ScanRecord(scene="scene", indices=np.arange(20))))
    project.close()
    with closing(Project(project.directory)) as reopened:
        yield reopened


@pytest.mark.parametrize("checked", [True, False])
def test_frozen_completion_is_not_applied_to_modified_points(
    annotated, tmp_path, check_project, run_generator, checked
):
    write_ply(tmp_path / "work/room.ply", 1)
    if checked:
        check_project(annotated)
    for name in ("room", "object"):
        with pytest.raises(PointmendError, match="has changed since"):
            annotated.recipe(name).load()
    run_generator(export_dataset(tmp_path / "dataset", [annotated.recipe("room")]))
    assert not list(tmp_path.glob("dataset/**/*.ply"))

    assert not check_project(annotated).make_accept_changes_edit(lossless_only=True).changes
    undo = annotated.store.apply(annotated.make_accept_changes_edit())
    snapshot = check_project(annotated).recipe("room")
    assert snapshot.load().box is None
    assert snapshot.annotations == (Review(note="mine"),)
    assert "object" not in annotated.scans
    annotated.store.apply(undo)
    with pytest.raises(PointmendError, match="has changed since"):
        annotated.recipe("room").load()
    write_ply(tmp_path / "work/room.ply", 0)
    assert annotated.recipe("room").load_for_run().feedback.approved is not None


def test_annotations_survive_header_only_changes(annotated, tmp_path, check_project):
    for comment in ("another comment", "a third"):
        write_ply(tmp_path / "work/room.ply", 0, comment)
        assert len(annotated.recipe("object").load_cloud()) == 20
        assert not check_project(annotated).changed_files
        assert annotated.recipe("room").load_for_run().feedback.approved is not None


def test_format_1_indices_select_the_same_points(project, tmp_path):
    rows = np.random.default_rng(0).random((300, 3)) + 5
    rows[:100] = 0  # invalid returns, which the format-1 reader did not remove
    np.save(path := tmp_path / "work/depth.npy", rows)
    edit = project.adding(find_scans(path)).put_record("scene", SceneRecord(path))
    project.store.apply(edit.put_record("object", ScanRecord(scene="scene", indices=np.arange(150, 170))))
    project.store.apply(project.changing("", ["depth"], erased=np.arange(120)))
    project.store.close()
    with closing(sqlite3.connect(project.store.path)) as database:
        database.executescript("DELETE FROM records WHERE kind = 'checksum'; PRAGMA user_version = 1")
    for _ in range(2):
        with closing(Project(project.directory)) as upgraded:
            np.testing.assert_allclose(upgraded.recipe("object").load_cloud().world, rows[150:170], atol=1e-5)
            np.testing.assert_allclose(upgraded.recipe("depth").load_cloud().world, rows[120:], atol=1e-5)
            assert not upgraded.scans["chair/a"].format_1


def test_format_2_indices_select_the_same_points(project, tmp_path):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.random((300, 3)), rng.integers(0, 256, (300, 4))])  # ambiguous colour columns
    np.save(path := tmp_path / "work/table.npy", rows)
    edit = project.adding(find_scans(path)).put_record("scene", SceneRecord(path))
    project.store.apply(edit.put_record("object", ScanRecord(scene="scene", indices=np.arange(150, 170))))
    project.store.apply(project.changing("", ["table"], erased=np.arange(120)))
    project.store.close()
    with closing(sqlite3.connect(project.store.path)) as database:
        database.executescript("DELETE FROM records WHERE kind = 'checksum'; PRAGMA user_version = 2")
    with closing(Project(project.directory)) as upgraded:
        np.testing.assert_allclose(upgraded.recipe("object").load_cloud().world, rows[150:170, :3], atol=1e-5)
        np.testing.assert_allclose(upgraded.recipe("table").load_cloud().world, rows[120:, :3], atol=1e-5)
