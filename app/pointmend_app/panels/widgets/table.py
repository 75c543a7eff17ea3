"""A read-only table view that scales to thousands of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QColor, QFont
from PySide6.QtWidgets import QTableView

from pointmend_app.panels.widgets.basic import format_tooltip

ModelIndex = QModelIndex | QPersistentModelIndex
_Role = Qt.ItemDataRole
_ROOT_INDEX = QModelIndex()


@dataclass(frozen=True)
class TableCell:
    text: str
    value: float | None = None  # the sort key of a numeric cell, which is right-aligned
    color: str = ""
    bold: bool = False
    help: str = ""


def _get_alignment(cell: TableCell) -> Qt.AlignmentFlag:
    return Qt.AlignmentFlag.AlignVCenter | (
        Qt.AlignmentFlag.AlignLeft if cell.value is None else Qt.AlignmentFlag.AlignRight
    )


class _TableModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.headers: Sequence[str] = ()
        self.rows: list[Sequence[TableCell]] = []

    def rowCount(self, parent: ModelIndex = _ROOT_INDEX) -> int:
        return 0 if parent.isValid() else len(self.rows)

    def columnCount(self, parent: ModelIndex = _ROOT_INDEX) -> int:
        return 0 if parent.isValid() else len(self.headers)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        if orientation == Qt.Orientation.Horizontal and section < len(self.headers):
            if role == _Role.TextAlignmentRole:
                return _get_alignment(self.rows[0][section] if self.rows else TableCell(""))
            return self.headers[section] if role == _Role.DisplayRole else None

    def data(self, index: ModelIndex, role: int = _Role.DisplayRole) -> Any:
        cell = self.rows[index.row()][index.column()]
        if role == _Role.FontRole and cell.bold:
            font = QFont()
            font.setBold(True)
            return font
        if role == _Role.ToolTipRole:
            return format_tooltip(cell.help)
        if role == _Role.ForegroundRole and cell.color:
            return QColor(cell.color)
        return (
            cell.text
            if role == _Role.DisplayRole
            else _get_alignment(cell)
            if role == _Role.TextAlignmentRole
            else None
        )

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        self.beginResetModel()
        if 0 <= column < len(self.headers):
            self.rows.sort(
                key=lambda row: (row[column].value or 0, row[column].text),
                reverse=order == Qt.SortOrder.DescendingOrder,
            )
        self.endResetModel()


class ReadOnlyTable(QTableView):
    def __init__(self) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self.setAlternatingRowColors(True)
        self.setTabKeyNavigation(False)
        self._table_model = _TableModel()
        self.setModel(self._table_model)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(0)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 7)
        header = self.horizontalHeader()
        header.setHighlightSections(False)
        header.setResizeContentsPrecision(30)
        header.setMaximumSectionSize(280)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)

    @property
    def headers(self) -> Sequence[str]:
        return self._table_model.headers

    @property
    def texts(self) -> list[list[str]]:
        return [[cell.text for cell in row] for row in self._table_model.rows]

    def set_rows(self, headers: Sequence[str], rows: Sequence[Sequence[TableCell]]) -> None:
        header, scroll_position = self.horizontalHeader(), self.verticalScrollBar().value()
        self._table_model.headers, self._table_model.rows = headers, list(rows)
        self._table_model.sort(
            header.sortIndicatorSection() if self.isSortingEnabled() else -1, header.sortIndicatorOrder()
        )
        self.resizeColumnsToContents()
        # Stretching a right-aligned numeric column would move its values far from the row titles.
        header.setStretchLastSection(bool(rows) and rows[0][-1].value is None)
        self.verticalScrollBar().setValue(scroll_position)

    def get_row_title(self, index: ModelIndex) -> str:
        """Return the text of the first cell in the row of `index`."""
        return self._table_model.rows[index.row()][0].text
