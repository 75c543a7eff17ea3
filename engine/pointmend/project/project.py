"""A project: a directory containing one SQLite file, runs and imported models."""

import re
import shutil
import sqlite3
import uuid
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pointmend.atomic import make_temporary_directory
from pointmend.errors import PointmendError, log_and_suppress
from pointmend.formats.datasets.entry import ScanEntry
from pointmend.formats.writing import get_file_identity
from pointmend.geometry.frame import resolve_up
from pointmend.migration import upgrade_format_2_options
from pointmend.project.file_tracking import (
    FileFingerprint,
    FileStatusReport,
    ReadOptions,
    RemovedFile,
    add_point_digests,
    hash_file_key,
    make_file_key,
    make_relative_path,
)
from pointmend.project.records import RECORD_TYPES, Edit, Record, collect_paths, map_paths
from pointmend.project.runs import DeletedRun, ModelRecord, RunRecord, RunScans, ScoreRecord, SourceModelRecord
from pointmend.project.scans import Annotation, Recipe, ScanRecord, SceneRecord, is_safe_name
from pointmend.project.store import FILE_NAME, LOCK_NAME, VERSION, RecordStore, create_store
from pointmend.project.text import format_count, make_unique_name

_DATA_DIRECTORIES = ("runs", "models")
FingerprintUpdates = dict[Path, tuple[FileFingerprint | None, FileFingerprint | None]]  # (old, new) by path


@dataclass(frozen=True)
class ProjectSetting(Record, kind="setting"):
    value: str


def find_project_directory(path: Path) -> Path | None:
    """Return the project directory if `path` is one or is its database file; otherwise None."""
    directory = path.parent if path.name == FILE_NAME else path
    return directory if (directory / FILE_NAME).is_file() else None


def generate_key() -> str:
    """Return a random key for a run or model, also used as its directory or file name."""
    return uuid.uuid4().hex[:12]


class Project:
    """Methods that return an `Edit` do not apply it: pass it to `store.apply` or an undo stack."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self._reject_symlinks()
        self.store = RecordStore(self.directory)
        self.missing_files: set[Path] = set()
        self.changed_files: dict[Path, FileFingerprint] = {}
        try:
            self._check_records()
            if (version := self.store.initial_version) < VERSION:
                self.save_without_undo(self._make_upgrade_edit(version))
        except PointmendError:
            self.store.close()
            raise

    @classmethod
    def create(cls, directory: Path) -> Self:
        if find_project_directory(directory):
            raise PointmendError(f"{directory}: already holds a project")
        create_store(directory)
        return cls(directory)

    @property
    def scans(self) -> Mapping[str, ScanRecord]:
        return self.store.get_records(ScanRecord)

    @property
    def runs(self) -> Mapping[str, RunRecord]:
        return self.store.get_records(RunRecord)

    def get_setting(self, name: str) -> str | None:
        record = self.store.get_record(ProjectSetting, name)
        return record.value if record else None

    def save_without_undo(self, edit: Edit) -> None:
        """Apply `edit` outside the undo history; in memory only if the project is read-only."""
        (self.store.apply_in_memory if self.store.read_only else self.store.apply)(edit)

    def get_run_directory(self, key: str) -> Path:
        return self.directory / "runs" / key

    def get_model_path(self, key: str) -> Path:
        return self.directory / "models" / f"{key}.safetensors"

    def recipe(self, name: str, record: ScanRecord | None = None) -> Recipe:
        record = record or self.scans[name]
        scene = self.store.get_record(SceneRecord, record.scene) if record.scene is not None else None
        annotations = tuple(
            annotation
            for record_type in _get_annotation_types()
            if (annotation := self.store.get_record(record_type, name))
        )
        paths = collect_paths(scene or record.entry)
        fingerprints = [
            self.changed_files.get(path) or self.store.get_record(FileFingerprint, make_file_key(path))
            for path in paths
        ]
        digests = tuple(
            fingerprint.digest if fingerprint else make_file_key(path)
            for path, fingerprint in zip(paths, fingerprints, strict=True)
        )
        accepted = self.store.get_record(FileFingerprint, make_file_key(paths[0])) if paths else None
        return Recipe(
            name, record, scene, annotations, digests, bool(paths) and paths[0] in self.changed_files, accepted
        )

    def adding(self, entries: Iterable[ScanEntry]) -> Edit:
        """Return an edit that adds the `entries` not yet in the project, with numeric suffixes on duplicate names."""
        existing = {(record.entry.path, record.entry.index) for record in self.scans.values() if record.entry}
        new_entries = [entry for entry in entries if (entry.path, entry.index) not in existing]
        edit = Edit(f"Add {format_count(len(new_entries), 'scan')}")
        used_names = {name.casefold() for name in self.scans}
        for entry in new_entries:
            name = make_unique_name(entry.name.encode(errors="replace").decode(), used_names)
            used_names.add(name.casefold())
            record = ScanRecord(entry, category=entry.category, up=resolve_up(entry.up), aligned=entry.aligned)
            edit.put_record(name, replace(record, excluded=True) if entry.held_out else record)
        return edit

    def drop_known_entries(self, entries: Iterable[ScanEntry]) -> list[ScanEntry]:
        """Return the `entries` whose files the project has never had, so that a removed scan is not added again."""
        fingerprints, tombstones = self.store.get_records(FileFingerprint), self.store.get_records(RemovedFile)
        return [
            entry
            for entry in entries
            if (key := make_file_key(entry.path)) not in fingerprints
            and not (tombstones and hash_file_key(key) in tombstones)
        ]

    def make_recategorise_edit(self, entries: Iterable[ScanEntry]) -> Edit:
        """Return an edit that updates each category derived from a directory name to the one in `entries`."""
        edit = Edit("Follow renamed folders")
        categories = {(entry.path, entry.index): entry.category for entry in entries}
        for name, record in self.scans.items():
            entry = record.entry
            category = entry and categories.get((entry.path, entry.index))
            if entry and category and record.category == entry.category != category:
                edit.put_record(name, replace(record, entry=replace(entry, category=category), category=category))
        return edit

    def changing(self, label: str, names: Iterable[str], **fields: object) -> Edit:
        """Return an edit that sets the `ScanRecord` `fields` on the scans in `names`."""
        edit = Edit(label)
        for name in names:
            edit.put_record(name, replace(self.scans[name], **fields))  # type: ignore[arg-type]
        return edit

    def make_remove_edit(self, names: Iterable[str]) -> Edit:
        """Return an edit that removes the scans in `names` and their annotations. No file is deleted."""
        names = list(names)
        edit = Edit(f"Remove {format_count(len(names), 'scan')}")
        record_types: list[type[Record]] = [ScanRecord, *_get_annotation_types()]
        for record_type in record_types:
            for name in self.store.get_records(record_type).keys() & names:
                edit.remove_record(record_type, name)
        return edit

    def make_reload_edit(self, name: str, entry: ScanEntry) -> Edit:
        """Return an edit that sets the `entry` of scan `name` and drops all references to its old points."""
        edit = self.changing("Reread scan", [name], entry=entry, erased=None, box=None, format_1=False)
        for annotation in self.recipe(name).annotations:
            edit.changes[type(annotation), name] = annotation.for_other_points()
        return edit

    def get_input_files(self) -> dict[Path, FileFingerprint | None]:
        """Return the fingerprint of every scan and scene file, by path. Thread-safe."""
        records = [
            *(record.entry for record in list(self.scans.values())),
            *self.store.get_records(SceneRecord).values(),
        ]
        return {
            path: self.store.get_record(FileFingerprint, make_file_key(path))
            for record in records
            for path in collect_paths(record)
        }

    def filter_input_paths(self, paths: Iterable[Path]) -> set[Path]:
        """Return the `paths` that are the same file as a project input, including through links."""
        existing = [path for path in paths if path.exists()]
        input_identities = {get_file_identity(path) for path in self.get_input_files()} - {None} if existing else set()
        return {path for path in existing if get_file_identity(path) in input_identities}

    def apply_status_report(self, report: FileStatusReport) -> Edit:
        """Store the statuses and fingerprints in `report`, and return an edit that relinks the moved files."""
        self.missing_files, self.changed_files = report.missing, report.changed
        self.save_without_undo(
            Edit(
                "Check files",
                {
                    (FileFingerprint, make_file_key(path)): fingerprint
                    for path, fingerprint in report.fingerprints.items()
                },
            )
        )
        edit = Edit(f"Relink {format_count(len(report.moved), 'file')}")
        for record_type in RECORD_TYPES.values() if report.moved else ():
            for key, record in self.store.get_records(record_type).items():
                if (relinked := map_paths(record, lambda path: report.moved.get(path, path))) is not record:
                    edit.put_record(key, relinked)
        for path in report.moved.keys() - report.moved.values():
            edit.remove_record(FileFingerprint, make_file_key(path))
        return edit

    def make_fingerprint_task(self, names: Iterable[str] | None = None) -> Callable[[], FingerprintUpdates] | None:
        """Return a thread-safe task that computes missing point digests of point-dependent scans, or None."""
        pending: dict[tuple[Path, FileFingerprint | None], set[ReadOptions]] = {}
        for snapshot in self._find_point_dependents(names):
            point_digests = dict(snapshot.fingerprint.points) if snapshot.fingerprint else {}
            if snapshot.file_digests and not snapshot.is_stale and snapshot.read_options not in point_digests:
                pending.setdefault((snapshot.path, snapshot.fingerprint), set()).add(snapshot.read_options)

        def compute_updates() -> FingerprintUpdates:
            return {
                path: (old, add_point_digests(path, old, pending[path, old], self.directory)) for path, old in pending
            }

        return compute_updates if pending else None

    def save_fingerprints(self, updates: FingerprintUpdates) -> None:
        """Save the `updates` from `make_fingerprint_task`, except where the stored fingerprint has since changed."""
        edit = Edit("Check files")
        for path, (old, new) in updates.items():
            if new and self.store.get_record(FileFingerprint, make_file_key(path)) == old:
                edit.put_record(make_file_key(path), new)
        self.save_without_undo(edit)

    def make_accept_changes_edit(self, *, lossless_only: bool = False) -> Edit:
        """Return an edit that accepts `changed_files` and drops the records that depend on their old points.

        With `lossless_only`, accept only the files that have no such records.
        """
        invalidated = [snapshot for snapshot in self._find_point_dependents() if snapshot.is_stale]
        paths, edit = set(self.changed_files), Edit("Accept changed files")
        if lossless_only:
            paths, invalidated = paths - {snapshot.path for snapshot in invalidated}, []
        edit.changes |= self.make_remove_edit(
            snapshot.name for snapshot in invalidated if snapshot.record.entry is None
        ).changes
        for snapshot in invalidated:
            if entry := snapshot.record.entry:
                edit.changes |= self.make_reload_edit(snapshot.name, entry).changes
            elif snapshot.scene and snapshot.scene.format_1 and snapshot.record.scene is not None:
                edit.put_record(snapshot.record.scene, replace(snapshot.scene, format_1=False))
        edit.changes |= {(FileFingerprint, make_file_key(path)): self.changed_files[path] for path in paths}
        return edit

    def save_copy(self, directory: Path) -> Generator[float, None, None]:
        """Copy the project atomically to the new or empty `directory`, yielding progress. No run may be active."""
        directory = directory.resolve()
        if directory.is_relative_to(self.directory) or (
            directory.exists() and (directory.is_file() or any(directory.iterdir()))
        ):
            raise PointmendError(f"{directory}: a project needs a new or empty folder, outside the present one")
        try:
            with make_temporary_directory(directory.parent) as staging_directory:
                data_files = self._list_data_files()
                for index, file in enumerate(data_files):
                    yield index / len(data_files)
                    target = staging_directory / file.relative_to(self.directory)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, target)
                self.store.write_backup(staging_directory)
                _finalise_copy(staging_directory, directory)
                if directory.exists():
                    directory.rmdir()
                staging_directory.rename(directory)
        except (OSError, sqlite3.Error) as error:
            raise PointmendError(f"{directory}: cannot be written: {getattr(error, 'strerror', error)}") from error

    def close(self) -> None:
        """Save pending point digests, purge deleted runs (restorable until now) and close the store."""
        try:
            if not self.store.read_only:
                if compute_updates := self.make_fingerprint_task():
                    self.save_fingerprints(compute_updates())
                for key in list(self.store.get_records(DeletedRun)):
                    with log_and_suppress(OSError):
                        shutil.rmtree(self.get_run_directory(key))
                    edit = Edit("Empty the bin").remove_record(DeletedRun, key).remove_record(RunScans, key)
                    for name in self.store.get_records(ScoreRecord):
                        if name.startswith(f"run:{key}:"):
                            edit.remove_record(ScoreRecord, name)
                    self.store.apply(edit)
        finally:
            self.store.close()

    def _list_data_files(self) -> list[Path]:
        """Return the files of the runs and imported models, except hidden files and those of deleted records."""
        initial_models = filter(None, (record.plan.initial_model for record in self.runs.values()))
        model_keys = {*self.store.get_records(ModelRecord), *(model.key for model in initial_models)}
        paths = [path for key in list(self.runs) for path in self.get_run_directory(key).rglob("[!.]*")]
        return [path for path in (*paths, *map(self.get_model_path, model_keys)) if path.is_file()]

    def _find_point_dependents(self, names: Iterable[str] | None = None) -> list[Recipe]:
        annotated = {name for record_type in _get_annotation_types() for name in self.store.get_records(record_type)}
        candidates = self.scans if names is None else self.scans.keys() & names
        snapshots = (self.recipe(name) for name in candidates if name in annotated or self.scans[name].has_point_edits)
        return [snapshot for snapshot in snapshots if snapshot.depends_on_points]

    def _make_upgrade_edit(self, version: int) -> Edit:
        """Return an edit under which point-dependent scans keep the points that format `version` read."""
        edit = Edit("Upgrade the project")
        for snapshot in self._find_point_dependents():
            record, scene = snapshot.record, snapshot.scene
            if record.entry and version == 1:
                edit.put_record(snapshot.name, replace(record, format_1=True))
            elif record.entry:
                options = upgrade_format_2_options(record.entry.path, record.entry.columns)
                edit.put_record(snapshot.name, replace(record, entry=replace(record.entry, **options)))
            elif scene and record.scene is not None and (SceneRecord, record.scene) not in edit.changes:
                options = {"format_1": True} if version == 1 else upgrade_format_2_options(scene.path, scene.columns)
                edit.put_record(record.scene, replace(scene, **options))
        return edit

    def _reject_symlinks(self) -> None:
        """Raise `PointmendError` on a symbolic link, which could redirect writes outside `self.directory`."""
        roots = [self.directory / name for name in (FILE_NAME, f"{FILE_NAME}-journal", LOCK_NAME, *_DATA_DIRECTORIES)]
        for root in roots:
            for path in (root, *(() if root.is_symlink() else root.rglob("*"))):
                if path.is_symlink():
                    raise PointmendError(f"{path}: is a link, and a project must hold its own files")

    def _check_records(self) -> None:
        for record_type in RECORD_TYPES.values():
            self.store.get_records(record_type)
        unsafe = [name for name in self.scans if not is_safe_name(name)]
        keys = [
            key for record_type in (RunRecord, ModelRecord, DeletedRun) for key in self.store.get_records(record_type)
        ]
        models = [record.plan.initial_model for record in self.runs.values()]
        models += [choice.model for choice in self.store.get_records(SourceModelRecord).values()]
        keys += [model.key for model in models if model and model.kind != "builtin"]
        unsafe += [key for key in keys if not re.fullmatch("[0-9a-f]{12}", key)]
        if unsafe:
            raise PointmendError(f"{self.store.path}: the name {unsafe[0]!r} leads out of the project")


def _finalise_copy(staging_directory: Path, directory: Path) -> None:
    """Rebase the relative paths of the copy in `staging_directory` on `directory`, and purge its removed scans."""
    with closing(Project(staging_directory)) as copy:
        edit, files = Edit("Save a copy").remove_record(ProjectSetting, "title"), copy.get_input_files()
        for path, fingerprint in files.items():
            if fingerprint:
                edit.put_record(make_file_key(path), replace(fingerprint, relative=make_relative_path(path, directory)))
        for key in copy.store.get_records(FileFingerprint).keys() - map(make_file_key, files):
            edit.remove_record(FileFingerprint, key).put_record(hash_file_key(key), RemovedFile())
        for key in copy.store.get_records(ScoreRecord):
            if key.partition("/")[2] not in copy.scans:
                edit.remove_record(ScoreRecord, key)
        copy.store.apply(edit)


def _get_annotation_types() -> list[type[Annotation]]:
    return [record_type for record_type in RECORD_TYPES.values() if issubclass(record_type, Annotation)]
