"""Opening scans and projects."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from pointmend.errors import PointmendError, log_and_suppress
from pointmend.formats.collection import attach_truth, describe_unpaired, find_scans
from pointmend.formats.datasets.entry import ScanEntry
from pointmend.formats.raw_data import ColumnsError
from pointmend.project.project import Project, ProjectSetting, find_project_directory
from pointmend.project.records import Edit
from pointmend.project.text import format_count
from pointmend_app.state import untitled_projects
from pointmend_app.state.file_monitor import FileMonitor
from pointmend_app.state.jobs import Job
from pointmend_app.state.messages import Message
from pointmend_app.state.workspace import Workspace


def _discover_scans(paths: Sequence[Path]) -> tuple[list[ScanEntry], list[PointmendError]]:
    entries: list[ScanEntry] = []
    errors: list[PointmendError] = []
    for path in paths:
        try:
            discovered = find_scans(path, on_note=lambda note: errors.append(PointmendError(note)))
            if len(discovered) == 1:
                # Create no project for a single unreadable file. The GUI asks for columns when it displays the scan.
                with log_and_suppress(ColumnsError):
                    discovered[0].load_cloud()
        except PointmendError as error:
            errors.append(error)
            continue
        entries += discovered
    if not entries:
        raise errors[0]
    return entries, errors


class ProjectOpener(QObject):
    """Opens scans and projects. Scans get an untitled project in the user data directory, keyed by their paths."""

    superseded = Signal(object)  # an untitled project's directory, after it is saved under a name or moved

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._workspace = workspace
        self._file_monitor = monitor = FileMonitor(workspace)
        self.check_files = monitor.check_files
        self.accept_changes = monitor.accept_changes
        self.files_missing = monitor.files_missing

    def open_paths(self, paths: Sequence[Path], on_opened: Callable[[], object] = lambda: None) -> None:
        """Open `paths`: a project, or scan files, directories and datasets. `on_opened` is called on success."""
        paths = [path.resolve() for path in paths]

        def finish_opening(update_project: Callable[[], object]) -> None:
            update_project()
            on_opened()

        def open_discovered(discovered: tuple[list[ScanEntry], list[PointmendError]]) -> None:
            add_entries = partial(self._add_entries, *discovered, undoable=False)
            self.open_untitled_project(paths, partial(finish_opening, add_entries))

        if directory := find_project_directory(paths[0]):
            self._open_project(directory, partial(finish_opening, self.check_files))
        else:
            self._submit_discovery(paths, open_discovered)

    def add_paths(self, paths: Sequence[Path]) -> None:
        """Add scans to the open project."""
        if not self._workspace.is_open or find_project_directory(paths[0]):
            self.open_paths(paths)
        else:
            self._submit_discovery(
                [path.resolve() for path in paths], lambda discovered: self._add_entries(*discovered, undoable=True)
            )

    def open_untitled_project(self, paths: Sequence[Path], callback: Callable[[], object]) -> None:
        """Open or create the project for `paths`, relink files renamed under them, and call `callback`."""
        workspace = self._workspace
        directory = untitled_projects.get_project_directory(self._workspace.data_directory, paths)

        follow_renames = partial(self._file_monitor.relink_renamed, paths, callback)

        def handle_result(previous_directory: Path | None) -> None:
            if (
                saved_directory := untitled_projects.read_saved_path(previous_directory or directory)
            ) and find_project_directory(saved_directory):
                self._open_project(saved_directory, follow_renames)
                return
            if previous_directory == workspace.project.directory:
                workspace.set_project(None)
            if previous_directory:
                self.superseded.emit(previous_directory)
            self._open_project(directory, set_title, previous_directory)

        def set_title() -> None:
            if workspace.project.get_setting("title") != (title := untitled_projects.make_title(paths)):
                workspace.project.save_without_undo(Edit("Name the project").put_record("title", ProjectSetting(title)))
                workspace.reset.emit()
            if saved_directory := untitled_projects.read_saved_path(directory):
                text = (
                    f"Later work on these scans was saved in {saved_directory}, which has moved. Open"
                    " that to go on with it."
                )
                workspace.post_message(Message(text, "warning"))
            follow_renames()

        if find_project_directory(directory):
            handle_result(None)
        else:
            workspace.task_worker.submit_job(
                Job(partial(untitled_projects.find_previous_project, workspace.data_directory, paths), handle_result)
            )

    def save_as(self, directory: Path) -> None:
        """Copy the project to `directory` and open the copy."""
        project = self._workspace.project

        def handle_saved(_: object) -> None:
            if project.get_setting("title") is not None:
                self.superseded.emit(project.directory)
                untitled_projects.write_saved_path(project.directory, directory.resolve())
            self.open_paths([directory])

        self._workspace.task_worker.submit_job(
            Job(partial(project.save_copy, directory), handle_saved, title="Saving the project")
        )

    def attach_truth(self, path: Path) -> None:
        """Attach ground truth from `path`: a directory, matched by scan name, or a file for the current scan."""
        workspace = self._workspace
        names = [workspace.current] if path.is_file() and workspace.current else sorted(workspace.project.scans)
        entries = {name: entry for name in names if (entry := workspace.project.scans[name].entry)}

        def pair_truth() -> tuple[list[ScanEntry], list[str]]:
            paired = attach_truth(list(entries.values()), path.resolve())
            return paired, describe_unpaired(paired, path.resolve())

        def attach_entries(result: tuple[list[ScanEntry], list[str]]) -> None:
            edit, scans = Edit("Attach truth"), workspace.project.scans
            for name, entry in zip(entries, result[0], strict=True):
                if entry.truth_path and name in scans:
                    edit.put_record(name, replace(scans[name], entry=entry))
            if workspace.push_edit(edit):
                workspace.post_message(
                    Message.from_batch(f"Attached truth to {format_count(len(edit.changes), 'scan')}.", result[1])
                )
                self.check_files()

        workspace.task_worker.submit_job(Job(pair_truth, attach_entries, title="Pairing truth"))

    def set_columns(self, names: Sequence[str], columns: tuple[str, ...]) -> None:
        edit, project = Edit("Choose columns"), self._workspace.project
        for name in names:
            if (entry := project.scans[name].entry) and entry.columns != columns:
                edit.changes |= project.make_reload_edit(name, replace(entry, columns=columns)).changes
        self._workspace.push_edit(edit)

    def _submit_discovery(self, paths: Sequence[Path], on_result: Callable) -> None:
        self._workspace.task_worker.submit_job(
            Job(partial(_discover_scans, paths), on_result, title=f"Reading {paths[0].name}")
        )

    def _open_project(
        self, directory: Path, callback: Callable[[], object], previous_directory: Path | None = None
    ) -> None:
        workspace = self._workspace

        def handle_result(project: Project | None) -> None:
            try:
                if project:
                    workspace.set_project(project)
                if project and project.store.read_only:
                    workspace.post_message(
                        Message("This project is read-only. Use Save Project As to change it.", "warning")
                    )
                callback()
            except PointmendError as error:
                workspace.report_error(error)

        if directory.resolve() == workspace.project.directory:
            handle_result(None)
        else:
            work = partial(untitled_projects.open_or_create_project, directory, previous_directory)
            job = Job(work, handle_result, title="Opening the project", on_cancelled=Project.close)
            workspace.task_worker.submit_job(job)

    def _add_entries(self, entries: list[ScanEntry], errors: list[PointmendError], *, undoable: bool) -> None:
        workspace, project = self._workspace, self._workspace.project
        if undoable:
            edit = project.adding(entries)
            if not edit.changes:
                workspace.post_message(Message("These scans are in the project already."))
            elif workspace.push_edit(edit):
                workspace.select_scan(next(iter(edit.changes))[1])
        else:
            project.save_without_undo(project.adding(project.drop_known_entries(entries)))
            project.save_without_undo(project.make_recategorise_edit(entries))
            workspace.refresh_scans()
        if errors:
            workspace.post_message(Message.from_batch("Some files were left out.", [str(error) for error in errors]))
        self.check_files()
