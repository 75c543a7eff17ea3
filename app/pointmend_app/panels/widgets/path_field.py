"""A line edit for a directory path, with a browse button."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QLineEdit

from pointmend_app.panels.widgets.basic import format_tooltip
from pointmend_app.panels.widgets.theme import make_icon


class PathField(QLineEdit):
    def __init__(self, choose_directory: Callable[[str], Path | None], placeholder: str, help: str) -> None:
        super().__init__(placeholderText=placeholder)
        self.setToolTip(format_tooltip(help))
        self._choose_directory = choose_directory
        browse_action = self.addAction(make_icon("folder-open-outline"), QLineEdit.ActionPosition.TrailingPosition)
        browse_action.setToolTip("Choose a folder")
        browse_action.triggered.connect(self.browse_directory)

    @property
    def path(self) -> Path | None:
        return Path(self.text().strip()).expanduser().absolute() if self.text().strip() else None

    def browse_directory(self) -> None:
        if directory := self._choose_directory("Choose a Folder"):
            self.setText(str(directory))
