"""File and directory dialogs. Each method returns None or an empty list if the user cancels."""

from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QWidget

from pointmend.errors import PointmendError
from pointmend.formats.reading import SCAN_SUFFIXES
from pointmend_app.state.preferences import Preferences
from pointmend_app.state.workspace import Workspace

SCAN_FILTER = f"Scans ({' '.join(f'*{suffix}' for suffix in (*SCAN_SUFFIXES, '.h5'))})"


class FileDialogs:
    def __init__(self, parent: QWidget, preferences: Preferences, workspace: Workspace) -> None:
        self._parent, self._preferences, self._workspace = parent, preferences, workspace

    def choose_directory(self, title: str) -> Path | None:
        return self._record_directory(QFileDialog.getExistingDirectory(self._parent, title, self._preferences.folder))

    def choose_files(self, title: str, name_filter: str) -> list[Path]:
        filenames = QFileDialog.getOpenFileNames(
            self._parent, title, self._preferences.folder, f"{name_filter};;All files (*)"
        )[0]
        return [path for filename in filenames if (path := self._record_directory(filename))]

    def choose_file(self, title: str, name_filter: str) -> Path | None:
        return self._record_directory(
            QFileDialog.getOpenFileName(self._parent, title, self._preferences.folder, f"{name_filter};;All files (*)")[
                0
            ]
        )

    def choose_save_path(self, title: str, name: str, file_types: dict[str, str]) -> Path | None:
        """Return a path to write. `file_types` maps suffixes to descriptions. The dialog confirms overwriting."""
        filters = {f"{description} (*{suffix})": suffix for suffix, description in file_types.items()}
        initial_path = str(Path(self._preferences.folder, name))
        filename, selected_filter = QFileDialog.getSaveFileName(self._parent, title, initial_path, ";;".join(filters))
        path = self._record_directory(filename)
        if path is not None and file_types and path.suffix.lower() not in file_types:
            path = path.with_name(path.name + filters.get(selected_filter, next(iter(file_types))))
            if path.exists():  # the dialog confirmed only the name without this suffix
                return self.choose_save_path(title, path.name, file_types)
        if path and self._workspace.project.filter_input_paths([path]):
            raise PointmendError(f"{path}: is one of the project's scans or scenes, which are never overwritten")
        return path

    def _record_directory(self, filename: str) -> Path | None:
        if not filename:
            return None
        self._preferences.folder = str(Path(filename).parent)
        return Path(filename)
