import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pointmend.errors import PointmendError
from pointmend.formats.collection import find_scans
from pointmend.geometry.box import Box
from pointmend.project.project import Project, ProjectSetting
from pointmend.project.records import Edit, encode_record
from pointmend.project.runs import DeletedRun, ModelId, ModelRecord, RunRecord, RunSpec, ScoreRecord, SourceModelRecord
from pointmend.project.scans import ScanRecord
from pointmend.project.store import FILE_NAME, LOCK_NAME, read_records
from pointmend_app.state.undo_stack import UndoStack

REMOVE_CHECKSUM = "DELETE FROM records WHERE kind = 'checksum'; PRAGMA user_version = 2"


def encode_scans(project):
    return {name: encode_record(record) for name, record in project.scans.items()}


def execute_sql(project, statement):
    project.close()
    with closing(sqlite3.connect(project.store.path)) as database:
        database.executescript(statement)


changes = st.one_of(
    st.fixed_dictionaries({"category": st.none() | st.text(), "excluded": st.booleans()}),
    st.fixed_dictionaries({"erased": st.lists(st.integers(0, 49), unique=True).map(lambda rows: np.array(rows, int))}),
    st.fixed_dictionaries({"box": st.floats(-1e7, 1e7).map(lambda x: Box(np.full(3, x), np.ones(3), np.eye(3).T))}),
    st.sampled_from(["remove", "undo", "redo"]),
)


@settings(max_examples=15)
@given(steps=st.lists(st.tuples(st.integers(0, 3), changes, st.booleans()), max_size=8))
def test_random_edits_persist_and_undo_to_initial_state(project, tmp_path_factory, run_generator, steps):
    initial_state, undo_stack = encode_scans(project), UndoStack(project.store)
    for row, change, merge in steps:
        names = sorted(project.scans)[row : row + 1]
        if isinstance(change, dict):
            undo_stack.push(project.changing("Change", names, **change), merge=merge)
        elif change == "remove":
            undo_stack.push(project.make_remove_edit(names))
        else:
            getattr(undo_stack, change)()
    final_state, index = encode_scans(project), undo_stack.index
    run_generator(project.save_copy(copy := tmp_path_factory.mktemp("copy")))
    with closing(Project(copy)) as reopened:
        assert encode_scans(reopened) == final_state
    undo_stack.set_index(0)
    assert encode_scans(project) == initial_state
    undo_stack.set_index(index)
    assert encode_scans(project) == final_state
    undo_stack.set_index(0)


def test_project_is_locked_until_closed(project):
    script = f"import pathlib, pointmend.project.project as p; p.Project(pathlib.Path({str(project.directory)!r}))"
    other = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "open in another Pointmend window" in other.stderr
    project.close()
    with closing(Project(project.directory)) as reopened:
        assert len(reopened.scans) == 4


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 4", "a newer Pointmend saved it"),
        ("PRAGMA application_id = 7", "not a Pointmend project"),
        ("CREATE TRIGGER t AFTER INSERT ON records BEGIN DELETE FROM records; END", "more than a project's records"),
        ("UPDATE records SET value = '{\"up\": \"w\"}' WHERE kind = 'scan'", "scan records is damaged"),
        ("UPDATE records SET value = '[' WHERE kind = 'file'", "file records is damaged"),
        ("UPDATE records SET arrays = x'00' WHERE kind = 'scan'", "scan records is damaged"),
        ("UPDATE records SET key = '../../a' WHERE key = 'chair/a'", "leads out of the project"),
    ],
)
def test_invalid_database_is_rejected_and_unmodified(project, statement, message):
    execute_sql(project, f"{REMOVE_CHECKSUM}; {statement}")
    before = project.store.path.read_bytes()
    for _ in range(2):  # the first failure must release the lock
        with pytest.raises(PointmendError, match=message):
            Project(project.directory)
    assert project.store.path.read_bytes() == before


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE records SET value = replace(value, '\"z\"', '\"y\"') WHERE kind = 'scan'",
        "UPDATE records SET key = 'chair/c' WHERE key = 'chair/a'",
        "DELETE FROM records WHERE kind = 'file'",
        "DELETE FROM records WHERE kind = 'checksum'",
        "PRAGMA user_version = 1",
    ],
)
@pytest.mark.parametrize("is_upgraded", [False, True])
def test_checksum_detects_well_formed_corruption(project, statement, is_upgraded):
    if is_upgraded:
        execute_sql(project, REMOVE_CHECKSUM)
        Project(project.directory).close()
    execute_sql(project, statement)
    with pytest.raises(PointmendError, match="it is damaged"):
        Project(project.directory)


def test_zeroed_page_or_bit_flip_is_rejected_or_harmless(project):
    project.store.apply(project.changing("", ["chair/a"], erased=np.arange(1, 2000)))
    project.close()
    expected, data, rng = encode_scans(project), project.store.path.read_bytes(), np.random.default_rng(0)
    replacements = [(offset, bytes(4096)) for offset in range(0, len(data), 4096)]
    offsets = rng.choice(np.flatnonzero(np.frombuffer(data[:12288], np.uint8)), 100)
    replacements += [(offset, bytes([data[offset] ^ 1 << rng.integers(8)])) for offset in offsets]
    for offset, replacement in replacements:
        project.store.path.write_bytes(data[:offset] + replacement + data[offset + len(replacement) :])
        with suppress(PointmendError), closing(Project(project.directory)) as reopened:
            assert encode_scans(reopened) == expected
            assert reopened.get_input_files() == project.get_input_files()


def test_copy_contains_no_deleted_data(project, tmp_path, run_generator):
    edit = Edit("").put_record("builtin::/chair/a", ScoreRecord("", {})).put_record("1" * 12, DeletedRun())
    project.store.apply(edit.put_record("builtin::/chair/b", ScoreRecord("", {})))
    for path in (project.get_model_path("0" * 12), project.get_run_directory("1" * 12) / "run.json"):
        path.parent.mkdir(parents=True)
        path.write_text("secret")
    notes = Edit("", {(ProjectSetting, str(index)): ProjectSetting("secret" * index) for index in range(200)})
    project.store.apply(project.store.apply(notes))
    project.store.apply(project.make_remove_edit(["chair/a"]))
    run_generator(project.save_copy(directory := tmp_path / "copy"))
    contents = b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())
    assert b"secret" not in project.store.path.read_bytes()
    assert b"secret" not in contents
    assert b"chair/a" not in contents
    with closing(Project(directory)) as copy:
        assert list(copy.store.get_records(ScoreRecord)) == ["builtin::/chair/b"]
        assert not copy.drop_known_entries(find_scans(tmp_path / "work/scans"))


def test_project_opens_read_only_if_lock_file_is_denied(project, monkeypatch):
    project.close()
    open_path = Path.open

    def deny_lock_file(path, *arguments, **options):
        if path.name == LOCK_NAME:
            raise PermissionError(13, "Access is denied")
        return open_path(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", deny_lock_file)
    with closing(Project(project.directory)) as reopened:
        assert reopened.store.read_only
        assert len(reopened.scans) == 4


def test_read_records_rolls_back_interrupted_commit(project, tmp_path):
    project.close()
    with closing(sqlite3.connect(project.store.path)) as database:
        database.execute("PRAGMA cache_size = 1")  # the transaction then spills to the file
        database.execute("UPDATE records SET arrays = zeroblob(100000)")
        shutil.copytree(project.directory, tmp_path / "killed")
    assert len(read_records(tmp_path / "killed", ScanRecord, 10)) == 4


def test_non_sqlite_file_is_rejected(tmp_path):
    (tmp_path / FILE_NAME).write_text("Dear reader, " * 50)
    with pytest.raises(PointmendError, match=f"{FILE_NAME}: cannot be opened"):
        Project(tmp_path)


@pytest.mark.parametrize(
    ("key", "record"),
    [
        ("../../scans", DeletedRun()),
        ("../elsewhere", RunRecord("run", 0, RunSpec("rescan", {}))),
        ("", SourceModelRecord(ModelId("imported", "../../model"))),
    ],
)
def test_path_traversal_in_records_is_rejected(project, key, record):
    project.store.apply(Edit("").put_record(key, record))
    project.store.close()
    with pytest.raises(PointmendError, match="leads out of the project"):
        Project(project.directory)
    assert (project.directory.parent / "scans/chair/a.npy").exists()


@pytest.mark.parametrize("link", ["runs", "models/a", "runs/0123456789ab/events.jsonl"])
def test_symlinks_are_rejected(project, tmp_path, link):
    project.close()
    (project.directory / link).parent.mkdir(parents=True, exist_ok=True)
    (project.directory / link).symlink_to(tmp_path)
    with pytest.raises(PointmendError, match="is a link"):
        Project(project.directory)


def test_full_disk_rolls_back_only_the_failing_edit(project):
    undo_stack, before = UndoStack(project.store), encode_scans(project)
    project.store._database.execute("PRAGMA max_page_count = 20")  # SQLite then reports a full disk
    edit = project.make_remove_edit(["chair/a"]).put_record(
        "chair/b", replace(project.scans["chair/b"], erased=np.arange(10**5))
    )
    with pytest.raises(PointmendError, match="was not saved: database or disk is full"):
        undo_stack.push(edit)
    assert encode_scans(project) == before
    assert not undo_stack.can_undo
    undo_stack.push(project.make_remove_edit(["table/a"]))
    project.close()
    with closing(Project(project.directory)) as reopened:
        assert sorted(reopened.scans) == ["chair/a", "chair/b", "table/b"]


def test_read_only_project_rejects_edits_and_can_be_copied(project, tmp_path, run_generator, monkeypatch):
    project.close()
    before = {path: path.read_bytes() for path in project.directory.iterdir()}
    # Even for root.
    monkeypatch.setattr(os, "access", lambda path, mode: not Path(path).is_relative_to(project.directory))
    with closing(Project(project.directory)) as read_only:
        read_only.save_without_undo(Edit("").put_record("title", ProjectSetting("in memory")))
        assert len(read_only.recipe("chair/a").load().cloud) == 50
        assert read_only.get_setting("title") == "in memory"
        with pytest.raises(PointmendError, match="read-only"):
            read_only.store.apply(read_only.make_remove_edit(["chair/a"]))
        run_generator(read_only.save_copy(tmp_path / "mine"))
    assert {path: path.read_bytes() for path in project.directory.iterdir()} == before
    with closing(Project(tmp_path / "mine")) as copy:
        copy.store.apply(copy.make_remove_edit(["chair/a"]))
        assert len(copy.scans) == 3


def test_save_copy_never_overwrites_and_cleans_up_on_cancel(project, tmp_path, run_generator):
    for directory in (tmp_path / "work/scans", project.directory / "inside"):
        with pytest.raises(PointmendError, match="new or empty folder"):
            run_generator(project.save_copy(directory))
    project.store.apply(Edit("").put_record("0" * 12, ModelRecord("model")))
    project.get_model_path("0" * 12).parent.mkdir()
    project.get_model_path("0" * 12).write_bytes(b"weights")
    generator = project.save_copy(tmp_path / "copy")
    next(generator)
    generator.close()
    assert [path.name for path in tmp_path.iterdir()] == ["work"]


SAVE_LOOP_SCRIPT = """
import itertools, pathlib, sys, numpy as np
from pointmend.project.project import Project
project = Project(pathlib.Path(sys.argv[1]))
for count in itertools.count(1):
    project.store.apply(project.changing("", project.scans, category=str(count), erased=np.full(30_000, count)))
    print(count, flush=True)
"""


def test_edits_are_atomic_and_durable_under_sigkill(project):
    project.close()
    for delay in np.random.default_rng(0).uniform(0, 0.03, 4):
        with subprocess.Popen(
            [sys.executable, "-c", SAVE_LOOP_SCRIPT, project.directory], stdout=subprocess.PIPE
        ) as process:
            first = process.stdout.readline()
            time.sleep(delay)
            process.kill()
            finished = int((first + process.stdout.read()).split()[-1])
        with closing(Project(project.directory)) as reopened:
            records = reopened.store.get_records(ScanRecord).values()
            [saved] = {int(record.category) for record in records} | {int(record.erased[-1]) for record in records}
            assert saved - finished in (0, 1)
