"""A dialog that assigns a role to each column of a text or array file."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QDialog, QSpinBox, QTableWidget, QTableWidgetItem, QWidget

from pointmend.formats.reading import SUGGESTION_ROW_COUNT, read_first_rows
from pointmend.formats.text.column_inference import suggest_columns
from pointmend.formats.text.columns import ROLES, XYZ, infer_roles_from_names
from pointmend.project.text import format_count
from pointmend_app.panels.widgets.basic import (
    STRETCH,
    ElidedLabel,
    ValueComboBox,
    escape_mnemonics,
    make_button,
    make_column,
    make_label,
    make_row,
    set_properties,
)
from pointmend_app.state.opening import ProjectOpener
from pointmend_app.state.workspace import Workspace

_PREVIEW_ROW_COUNT = 12
_MAX_ROW_WIDTH = 64


class _Preview(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    roles: Sequence[str]  # preselected, by column


def _read_preview(path: Path, width: int | None) -> _Preview:
    """Return the first rows of `path`, with the roles that its header names or else its values suggest."""
    header, rows = read_first_rows(path, SUGGESTION_ROW_COUNT, width)
    roles = infer_roles_from_names(header)
    if not set(roles) >= set(XYZ):
        roles = suggest_columns(header, rows) or roles
    return _Preview(header, rows[:_PREVIEW_ROW_COUNT], roles)


class ColumnDialog(QDialog):
    def __init__(self, parent: QWidget, workspace: Workspace, opener: ProjectOpener, name: str) -> None:
        scans = workspace.project.scans
        entry = scans[name].entry
        assert entry is not None
        preview = _read_preview(entry.path, len(entry.columns) if entry.columns else None)
        super().__init__(parent)
        self.setWindowTitle("Choose Columns")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._opener, self._name = opener, name
        self._same_suffix_names = [
            other for other, record in scans.items() if record.entry and record.entry.path.suffix == entry.path.suffix
        ]
        self.table = set_properties(
            QTableWidget(), editTriggers=QTableWidget.EditTrigger.NoEditTriggers, alternatingRowColors=True
        )
        self.table.setSelectionMode(QTableWidget.SelectionMode.NoSelection)
        self.table.verticalHeader().hide()
        self.roles: list[ValueComboBox] = []
        column_count = len(preview.rows[0])
        # A .bin file does not state its row width.
        max_width = min(_MAX_ROW_WIDTH, entry.path.stat().st_size // 4)
        self.row_width = QSpinBox(prefix="Values per row: ", minimum=3, maximum=max_width, value=column_count)
        self.row_width.valueChanged.connect(lambda width: self._show_preview(_read_preview(entry.path, width)))
        self.apply_to_all = QCheckBox(
            escape_mnemonics(
                f"Use these for all {format_count(len(self._same_suffix_names), entry.path.suffix + ' file')}"
            )
        )
        self.error_label = ElidedLabel()
        self.apply_button = make_button("Use These Columns", self._apply_columns, role="primary")
        description = make_label(f"Say what each column of {entry.path.name} holds.", wrap=True)
        self.setLayout(
            make_column(
                make_row(description, self.row_width),
                self.table,
                make_row(self.apply_to_all, STRETCH),
                make_row(self.error_label, make_button("Cancel", self.reject), self.apply_button),
                margin=14,
                spacing=8,
            )
        )
        self.apply_to_all.setVisible(len(self._same_suffix_names) > 1)
        self.resize(min(max(560, 102 * column_count + 50), 1100), 440)
        self.row_width.setVisible(entry.path.suffix.lower() == ".bin")
        self._show_preview(preview._replace(roles=entry.columns or preview.roles))

    def _show_preview(self, preview: _Preview) -> None:
        column_count, roles = len(preview.rows[0]), dict(enumerate(preview.roles))
        self.table.clear()
        self.table.setRowCount(len(preview.rows) + 1)
        self.table.setColumnCount(column_count)
        self.table.setHorizontalHeaderLabels(preview.header or [f"Column {n + 1}" for n in range(column_count)])
        self.roles = []
        for column_index in range(column_count):
            combo = ValueComboBox([("Skip", ""), *((role, role) for role in ROLES)], lambda _: self._validate_roles())
            combo.set_value(role if (role := roles.get(column_index)) in ROLES else "")
            self.roles.append(combo)
            self.table.setCellWidget(0, column_index, combo)
            for row_index, cells in enumerate(preview.rows, 1):
                self.table.setItem(row_index, column_index, QTableWidgetItem(cells[column_index]))
        self._validate_roles()

    def _validate_roles(self) -> None:
        roles = [combo.value for combo in self.roles if combo.value]
        missing = [axis for axis in XYZ if axis not in roles]
        duplicates = [role for role in ROLES if roles.count(role) > 1]
        self.error_label.setText(
            f"{duplicates[0]} is chosen twice."
            if duplicates
            else f"Still to choose: {', '.join(missing)}."
            if missing
            else ""
        )
        self.apply_button.setEnabled(not missing and not duplicates)

    def _apply_columns(self) -> None:
        names = self._same_suffix_names if self.apply_to_all.isChecked() else [self._name]
        self._opener.set_columns(names, tuple(combo.value for combo in self.roles))
        self.accept()
