"""Tracking of project files that other programs move or modify."""

from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from pointmend.errors import PointmendError
from pointmend.project import file_tracking
from pointmend.project.project import FingerprintUpdates, Project
from pointmend.project.records import Edit
from pointmend.project.scans import Annotation, ScanRecord, SceneRecord
from pointmend.project.text import format_count
from pointmend_app.state.jobs import Job
from pointmend_app.state.messages import Message
from pointmend_app.state.workspace import Workspace


def _find_renamed_files(
    project: Project, paths: Sequence[Path]
) -> Generator[float, None, file_tracking.FileStatusReport | None]:
    """Return a status report if any missing project file is found under `paths`, else None."""
    files = project.get_input_files()
    missing = {path: fingerprint for path, fingerprint in files.items() if not path.exists()}
    matches = (yield from file_tracking.find_moved_files(missing, *paths, excluded_paths=files)) if missing else {}
    return (yield from file_tracking.check_files(files, project.directory, matches)) if matches else None


class FileMonitor(QObject):
    files_missing = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._workspace = workspace
        self._job: Job | None = None
        workspace.edited.connect(self._handle_edit)

    def relink_renamed(self, paths: Sequence[Path], callback: Callable[[], object]) -> None:
        """Relink missing files that are found under `paths`, then call `callback`."""
        workspace = self._workspace

        def handle_report(report: file_tracking.FileStatusReport | None) -> None:
            try:
                if report:
                    self._handle_report(report, searched=False)
                callback()
            except PointmendError as error:
                workspace.report_error(error)

        workspace.task_worker.submit_job(Job(partial(_find_renamed_files, workspace.project, paths), handle_report))

    def check_files(self, search_directory: Path | None = None) -> None:
        """Detect moved and modified files, and search `search_directory` for missing ones."""
        workspace, project = self._workspace, self._workspace.project

        def compute_report() -> Generator[float, None, file_tracking.FileStatusReport]:
            files = project.get_input_files()
            matches: Mapping[Path, Path] = {}
            if search_directory:
                matches = yield from file_tracking.find_moved_files(
                    {path: files.get(path) for path in project.missing_files}, search_directory.resolve()
                )
            return (yield from file_tracking.check_files(files, project.directory, matches))

        if self._job:
            workspace.task_worker.cancel_job(self._job)
        on_result = partial(self._handle_report, searched=search_directory is not None)
        self._job = workspace.task_worker.submit_job(Job(compute_report, on_result, title="Checking files"))

    def accept_changes(self) -> None:
        if self._workspace.push_edit(self._workspace.project.make_accept_changes_edit()):
            self.check_files()

    def _handle_edit(self, edit: Edit) -> None:
        if edit.get_keys(SceneRecord):
            self.check_files()
        elif names := edit.get_keys(ScanRecord) + edit.get_keys(Annotation):
            self._update_fingerprints(names)

    def _update_fingerprints(self, names: Sequence[str] | None = None) -> None:
        workspace, project = self._workspace, self._workspace.project

        def handle_updates(updates: FingerprintUpdates) -> None:
            project.save_fingerprints(updates)
            workspace.invalidate_snapshots()

        if work := project.make_fingerprint_task(names):
            workspace.measure_worker.submit_job(Job(work, handle_updates, priority=-1))

    def _handle_report(self, report: file_tracking.FileStatusReport, *, searched: bool) -> None:
        workspace, project = self._workspace, self._workspace.project
        status_changed = (report.missing, report.changed) != (project.missing_files, project.changed_files)
        relink_edit = project.apply_status_report(report)
        if searched:
            workspace.push_edit(relink_edit)
        else:
            project.save_without_undo(relink_edit)
        if status_changed or report.fingerprints:
            workspace.refresh_scans()
        if report.changed and not project.store.read_only:
            # Push it as an undoable edit, so that undoing earlier edits restores the old fingerprint first.
            lossless_edit = project.make_accept_changes_edit(lossless_only=True)
            if lossless_edit.changes and workspace.push_edit(lossless_edit):
                project.changed_files = {
                    path: fingerprint
                    for path, fingerprint in report.changed.items()
                    if (file_tracking.FileFingerprint, file_tracking.make_file_key(path)) not in lossless_edit.changes
                }
                workspace.refresh_scans()
        self._update_fingerprints()
        if report.missing and (status_changed or searched):
            self.files_missing.emit()
        elif report.changed and status_changed:
            text = f"{format_count(len(report.changed), 'file')} changed on disk."
            details = "\n".join(map(str, report.changed))
            if project.changed_files:
                text += " Objects, boxes and verdicts that were made on the old points no longer apply."
                workspace.post_message(Message(text, "warning", details, ("Accept Changes", self.accept_changes)))
            else:
                workspace.post_message(Message(f"{text} Their results are made again.", details=details))
        elif report.moved:
            workspace.post_message(Message(f"Found {format_count(len(report.moved), 'moved file')}."))
