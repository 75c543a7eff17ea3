import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointmend.completion.result import Completion, Flag
from pointmend.errors import PointmendError
from pointmend.formats.collection import find_scans
from pointmend.formats.reading import read_scan
from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import SimilarityTransform, make_yaw_rotation
from pointmend.geometry.scene.box_fitting import rotate_box_axes
from pointmend.learning.data.sources import open_source
from pointmend.project.annotations import import_export, point_edits, review_edits
from pointmend.project.annotations.records import FrozenCompletion, Pin, SceneLabelMetadata
from pointmend.project.annotations.review_summary import summarise_reviews
from pointmend.project.annotations.snapping import snap_box
from pointmend.project.project import Project
from pointmend.project.records import RECORD_TYPES, Edit, encode_record
from pointmend.project.scans import SceneRecord
from pointmend_app.state.undo_stack import UndoStack

Y_AXIS = np.array([0, 1.0, 0])


def make_mock_completion(scan, seed):
    """Return a mock completion with 60 generated points, and the first point of `scan` rejected."""
    cloud = scan.cloud
    generated = Cloud(np.random.default_rng(seed).random((60, 3), np.float32) + cloud.points.min(axis=0), cloud.origin)
    flags = np.repeat(
        np.uint8([Flag.REJECTED, Flag.MEASURED, Flag.GENERATED]), [len(cloud) > 1, max(len(cloud) - 1, 1), 60]
    )
    all_points = Cloud(np.concatenate([cloud.points, generated.points]), cloud.origin)
    errors = (flags == Flag.GENERATED).astype(np.float32)
    return Completion(
        all_points, flags, errors, 0.1, generated, generated, scan.category, False, SimilarityTransform(), np.eye(3)[2]
    )


def get_final_completion(snapshot, seed=1):
    scan = snapshot.load()
    completion = make_mock_completion(scan, seed)
    for annotation in snapshot.annotations:
        completion = annotation.apply_to_completion(scan, make_mock_completion(scan, 0), completion)
    return completion


def encode_records(project):
    return {
        (record_type.kind, key): encode_record(record)
        for record_type in set(RECORD_TYPES.values()) - {RECORD_TYPES["file"]}
        for key, record in project.store.get_records(record_type).items()
    }


def add_scene(project, directory):
    np.save(directory / "street.npy", np.random.default_rng(0).random((300, 3)) * [6, 2, 1] + 4e5)
    project.store.apply(Edit("Open").put_record("street", SceneRecord(directory / "street.npy")))
    return project


def sample_indices(rng, count):
    return np.flatnonzero(rng.random(count) < 0.2)


def make_centre_mirror_edit(snapshot, normal):
    completion = get_final_completion(snapshot)
    return review_edits.make_mirror_edit(snapshot, completion, normal, completion.cloud.world.mean(axis=0))


EDIT_FACTORIES = [
    lambda project, snapshot, rng: point_edits.make_extract_edit(
        project, "street", [point_edits.ObjectSelection(sample_indices(rng, 300), "car")]
    ),
    lambda project, snapshot, rng: (
        point_edits.make_membership_edit(snapshot, sample_indices(rng, 300), add=rng.random() < 0.5)
        if snapshot.scene
        else Edit("")
    ),
    lambda project, snapshot, rng: point_edits.make_erase_edit(
        snapshot, sample_indices(rng, len(snapshot.load_cloud()))
    ),
    lambda project, snapshot, rng: point_edits.make_box_edit(
        "Box", snapshot, rotate_box_axes(point_edits.get_box(snapshot, snapshot.load_cloud()))
    ),
    lambda project, snapshot, rng: point_edits.make_box_edit(
        "Fill",
        snapshot,
        point_edits.fit_completion_box(snapshot, get_final_completion(snapshot)),
        fills_box=rng.random() < 0.5,
    ),
    lambda project, snapshot, rng: point_edits.make_scene_up_edit(project, "street", "xyz"[rng.integers(3)]),
    lambda project, snapshot, rng: review_edits.make_accept_edit(snapshot, get_final_completion(snapshot)),
    lambda project, snapshot, rng: review_edits.make_verdict_edit(
        snapshot, [None, "rejected", "flagged"][rng.integers(3)]
    ),
    lambda project, snapshot, rng: review_edits.make_unfreeze_edit(
        "Prefer", snapshot, prefers_source=rng.random() < 0.5
    ),
    lambda project, snapshot, rng: review_edits.make_review_edit(
        "Note", snapshot, note="<b>'é'", tags=("a",), pins=(Pin(tuple(rng.random(3).tolist())),)
    ),
    lambda project, snapshot, rng: review_edits.make_erase_generated_edit(
        snapshot,
        get_final_completion(snapshot),
        sample_indices(rng, len(review_edits.get_generated_points(get_final_completion(snapshot)))),
    ),
    lambda project, snapshot, rng: make_centre_mirror_edit(snapshot, Y_AXIS),
    lambda project, snapshot, rng: project.changing(
        "Category", [snapshot.name], category="bin", excluded=rng.random() < 0.5
    ),
    lambda project, snapshot, rng: project.make_remove_edit([snapshot.name]) if len(project.scans) > 1 else Edit(""),
]


@given(
    st.lists(st.tuples(st.sampled_from(range(-2, len(EDIT_FACTORIES))), st.integers(0, 99)), min_size=5, max_size=25)
)
def test_random_edits_undo_redo_and_persist(project, tmp_path, steps):
    directory = Path(tempfile.mkdtemp(dir=tmp_path))
    with closing(add_scene(Project.create(directory / "project"), directory)) as edited:
        edited.store.apply(edited.adding(find_scans(tmp_path / "work/scans/chair")))
        undo_stack, states = UndoStack(edited.store), [encode_records(edited)]
        for choice, seed in steps:
            rng = np.random.default_rng(seed)
            if choice < 0:
                (undo_stack.undo, undo_stack.redo)[choice]()
            else:
                with suppress(PointmendError):
                    edit = EDIT_FACTORIES[choice](edited, edited.recipe(str(rng.choice(sorted(edited.scans)))), rng)
                    undo_stack.push(edit)
                    if edit.changes:
                        states[undo_stack.index :] = [encode_records(edited)]
            assert encode_records(edited) == states[undo_stack.index]
        undo_stack.set_index(0)
        assert encode_records(edited) == states[0]
        undo_stack.set_index(len(undo_stack.labels))
    with closing(Project(directory / "project")) as reopened:
        assert encode_records(reopened) == states[-1]


def test_committed_edits_survive_sigkill(project):
    program = """
import os, pathlib, sys, numpy
from pointmend.project.annotations import point_edits, review_edits
from pointmend.project.project import Project
project = Project(pathlib.Path(sys.argv[1]))
for _ in range(3):
    project.store.apply(point_edits.make_erase_edit(project.recipe("chair/a"), numpy.arange(5)))
project.store.apply(review_edits.make_verdict_edit(project.recipe("chair/a"), "flagged"))
os.kill(os.getpid(), 9)
"""
    project.store.close()
    assert subprocess.run([sys.executable, "-c", program, project.directory], check=False).returncode in (-9, 9)
    with closing(Project(project.directory)) as reopened:
        snapshot = reopened.recipe("chair/a")
        assert np.array_equal(snapshot.load_cloud().points, snapshot.load_original_cloud().points[15:])
        assert review_edits.get_review(snapshot).verdict == "flagged"


def test_frozen_completion_survives_model_changes_and_scan_edits(project):
    def get_snapshot():
        return project.recipe("chair/a")

    accepted = get_final_completion(get_snapshot())
    project.store.apply(review_edits.make_accept_edit(get_snapshot(), accepted))
    assert np.array_equal(get_final_completion(get_snapshot(), seed=2).cloud.points, accepted.cloud.points)
    project.store.apply(point_edits.make_erase_edit(get_snapshot(), np.array([0, 1])))
    assert np.array_equal(get_final_completion(get_snapshot(), seed=2).cloud.points, accepted.cloud.points[1:])
    project.store.apply(review_edits.make_unfreeze_edit("Prefer", get_snapshot(), prefers_source=True))
    assert np.array_equal(
        get_final_completion(get_snapshot()).cloud.points, make_mock_completion(get_snapshot().load(), 0).cloud.points
    )
    assert review_edits.get_review(get_snapshot()).verdict is None


def test_reviews_become_training_feedback_and_are_summarised(project):
    apply, get_snapshot = project.store.apply, project.recipe
    before = get_final_completion(get_snapshot("chair/b"))
    apply(review_edits.make_accept_edit(get_snapshot("chair/a"), get_final_completion(get_snapshot("chair/a"))))
    for name in ("chair/b", "table/a"):
        apply(
            review_edits.make_erase_generated_edit(
                get_snapshot(name), get_final_completion(get_snapshot(name)), np.arange(10)
            )
        )
    apply(review_edits.make_verdict_edit(get_snapshot("table/a"), "rejected"))
    apply(project.changing("Exclude", ["table/b"], excluded=True))
    accepted, corrected, rejected, unreviewed = (
        get_snapshot(name).load_for_run().feedback for name in sorted(project.scans)
    )
    assert (len(accepted.approved), accepted.empty, accepted.rejected) == (109, None, False)
    assert np.array_equal(corrected.empty.points, before.raw.points[:10])
    assert np.array_equal(corrected.approved.points, np.delete(before.cloud.points, range(49, 59), axis=0))
    assert (rejected.approved, len(rejected.empty), rejected.rejected) == (None, 10, True)
    assert (unreviewed.approved, unreviewed.empty, unreviewed.rejected) == (None, None, False)
    assert summarise_reviews(project, list(project.scans), True) == (
        "Uses your review: 1 accepted, 1 corrected, 2 with erased regions, 1 rejected. Leaves out 1 excluded scan."
    )
    assert summarise_reviews(project, ["chair/a"], False) == "This method uses none of your review."


def test_mirror_edit_replaces_generated_points_behind_plane(project):
    before = get_final_completion(project.recipe("chair/a"))
    centre_y = before.cloud.world.mean(axis=0)[1]
    project.store.apply(make_centre_mirror_edit(project.recipe("chair/a"), Y_AXIS))
    after = get_final_completion(project.recipe("chair/a"))
    assert np.array_equal(after.everything.points[:50], before.everything.points[:50])
    generated, source_points = after.everything.world[50:], before.cloud.world[before.cloud.world[:, 1] > centre_y]
    reflections = generated[generated[:, 1] < centre_y] * [1, -1, 1] + [0, 2 * centre_y, 0]
    assert len(reflections) > 0.9 * len(source_points)
    assert np.abs(reflections[:, None] - source_points).max(axis=2).min(axis=1).max() < 1e-5


def test_accepting_modified_file_drops_frozen_completion(project, check_project):
    project.store.apply(
        review_edits.make_accept_edit(project.recipe("chair/a"), get_final_completion(project.recipe("chair/a")))
    )
    np.save(project.recipe("chair/a").path, np.random.default_rng(1).random((70, 3)))
    project.store.apply(check_project(project).make_accept_changes_edit())
    assert not project.store.get_records(FrozenCompletion)


@pytest.mark.parametrize(
    ("name", "convention"), [("street.json", None), ("street.txt", "kitti_untransformed"), ("street.npy", None)]
)
def test_label_round_trip_is_idempotent(project, tmp_path, name, convention):
    scene = add_scene(project, tmp_path).store.get_record(SceneRecord, "street")
    path = tmp_path / "labels" / name
    contents = set()
    selections = [
        point_edits.ObjectSelection(np.arange(50), "car"),
        point_edits.ObjectSelection(np.arange(60, 99), "park_bench"),
    ]
    for _ in range(10):
        project.store.apply(point_edits.make_extract_edit(project, "street", selections))
        objects = [project.recipe(item) for item in point_edits.list_scene_objects(project, "street")]
        import_export.export_labels(path, scene, objects, SceneLabelMetadata(), convention)
        contents.add(path.read_bytes())
        selections = import_export.read_selections(scene, path)[0]
        project.store.apply(project.make_remove_edit(item.name for item in objects))
    assert len(contents) == 1
    assert [selection.category for selection in selections] == ["car", "park_bench"]


def test_kitti_labels_round_trip_exactly(project, shared, tmp_path):
    kitti = shared / "data/scenes/kitti"
    scene = SceneRecord(kitti / "velodyne/000010.bin")
    selections, metadata = import_export.read_selections(scene, kitti / "label_2/000010.txt")
    project.store.apply(Edit("Open").put_record("frame", scene))
    project.store.apply(point_edits.make_extract_edit(project, "frame", selections))
    assert not point_edits.filter_new_selections(project, "frame", selections)
    import_export.export_labels(
        tmp_path / "a.txt",
        scene,
        [project.recipe(name) for name in point_edits.list_scene_objects(project, "frame")],
        metadata,
    )
    actual, expected = (np.loadtxt(path, str) for path in (tmp_path / "a.txt", kitti / "label_2/000010.txt"))
    assert (actual == expected).all()


def test_scene_and_dataset_export(project, tmp_path, run_generator):
    scene = add_scene(project, tmp_path).store.get_record(SceneRecord, "street")
    project.store.apply(
        point_edits.make_extract_edit(project, "street", [point_edits.ObjectSelection(np.arange(50), "car")])
    )
    project.store.apply(
        review_edits.make_accept_edit(project.recipe("street_1"), get_final_completion(project.recipe("street_1")))
    )
    project.store.apply(project.changing("Exclude", ["table/b"], excluded=True))
    assert (
        run_generator(
            import_export.export_scene(
                tmp_path / "whole.npz", scene, [project.recipe("street_1")], get_final_completion
            )
        )
        == []
    )
    exported = np.load(tmp_path / "whole.npz")
    assert np.abs(exported["points"][:300] - np.load(scene.path)).max() < 1e-5
    assert (exported["flag"].sum(), exported["object"].sum()) == (60, 110)
    message, errors = run_generator(
        import_export.export_dataset(tmp_path / "set", [project.recipe(name) for name in project.scans])
    )
    assert "4 scans" in message
    assert not errors
    assert [entry.name for entry in find_scans(tmp_path / "set/scans")] == [
        "car/street_1",
        "chair/a",
        "chair/b",
        "table/a",
    ]
    assert len(read_scan(tmp_path / "set/truth/car/street_1.ply")) == 109
    assert open_source(tmp_path / "set").sample_pair(np.random.default_rng(0), False, None).category == "car"
    with pytest.raises(PointmendError, match="exists already"):
        run_generator(import_export.export_dataset(tmp_path / "set", []))


@pytest.mark.parametrize("seed", range(5))
def test_snap_box_aligns_to_visible_faces_and_ignores_wall(seed):
    rng = np.random.default_rng(seed)
    car = Box(np.array([15, 6, 0.75]), np.array([4.2, 1.8, 1.5]), make_yaw_rotation(rng.uniform(-0.15, 0.15)))
    rear, side = rng.uniform(-0.5, 0.5, (2, 150, 3))
    rear[:, 0], side[:, 1], side[:, 0] = -0.49, -0.49, side[:, 0] / 2 - 0.24
    partial_points = np.concatenate([rear, side]) * car.size @ car.axes + car.centre
    wall = rng.random((3000, 3)) * (12, 0, 4)
    start = Box(car.centre + rng.uniform(-1, 1, 3) * (1.5, 0.5, 0), car.size, np.eye(3))
    actual = snap_box(start, np.concatenate([partial_points, wall + np.array([9, 8, 0])]), np.zeros(3))
    assert np.abs(actual.corners - car.corners).max() < 0.25
    assert snap_box(start, partial_points[:3]) is start
