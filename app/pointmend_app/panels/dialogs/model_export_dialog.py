"""A dialog that exports a checkpoint as a model file."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QDialog, QWidget

from pointmend.errors import PointmendError
from pointmend_app.panels.dialogs.file_dialogs import FileDialogs
from pointmend_app.panels.widgets.basic import STRETCH, make_button, make_column, make_label, make_row
from pointmend_app.state.learning.writing import write_file
from pointmend_app.state.workspace import Workspace


class ModelExportDialog(QDialog):
    def __init__(self, parent: QWidget, workspace: Workspace, dialogs: FileDialogs, checkpoint_path: Path) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export Checkpoint")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._workspace, self._dialogs, self._checkpoint_path = workspace, dialogs, checkpoint_path
        self.templates = QCheckBox("Templates, which hold your scans' points and depth images")
        self.category_names = QCheckBox("The names of your own categories, in place of numbers")
        self.export_button = make_button("Export…", self._start_export, role="primary")
        self.export_button.setDefault(True)
        self.setLayout(
            make_column(
                make_label("The file holds no scan's name or path. Also include:"),
                self.templates,
                self.category_names,
                make_row(STRETCH, make_button("Cancel", self.reject), self.export_button),
                margin=14,
                spacing=10,
            )
        )

    def _start_export(self) -> None:
        file_types = {".safetensors": "Pointmend model"}
        try:
            path = self._dialogs.choose_save_path("Export Checkpoint", self._checkpoint_path.name, file_types)
        except PointmendError as error:
            self._workspace.report_error(error)
            return
        if path:
            options = {"templates": self.templates.isChecked(), "category_names": self.category_names.isChecked()}
            write_file(self._workspace, path, partial(_export_checkpoint, self._checkpoint_path, path, **options))
            self.accept()


def _export_checkpoint(checkpoint_path: Path, path: Path, **options: bool) -> str:
    from pointmend.networks.export import export_model
    from pointmend.networks.files import load_model

    return export_model(load_model(checkpoint_path), path, overwrite=True, **options)
