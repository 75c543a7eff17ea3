"""The item delegate that paints the rows of the scan list."""

from collections.abc import Callable
from pathlib import PurePosixPath

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRect, QSize, Qt
from PySide6.QtGui import QFont, QImage, QPainter
from PySide6.QtWidgets import QStyle, QStyledItemDelegate, QStyleOptionViewItem, QWidget

from pointmend_app.panels.widgets.theme import make_icon
from pointmend_app.state.state import AppState

NAME_ROLE = Qt.ItemDataRole.UserRole  # None for category rows
ModelIndex = QModelIndex | QPersistentModelIndex
_THUMBNAIL_SIZE = 40
_ALIGN_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter


class ScanItemDelegate(QStyledItemDelegate):
    def __init__(self, state: AppState, get_subtitle: Callable[[str], str], parent: QWidget) -> None:
        super().__init__(parent)
        self._state, self._get_subtitle = state, get_subtitle
        self._icons = {name: make_icon(name) for name in ("chevron-down", "chevron-right", "alert-outline")}

    def sizeHint(self, option: QStyleOptionViewItem, index: ModelIndex) -> QSize:
        return QSize(120, 26 if index.data(NAME_ROLE) is None else _THUMBNAIL_SIZE + 4)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: ModelIndex) -> None:
        painter.save()
        if (name := index.data(NAME_ROLE)) is None:
            self._paint_category(painter, option, index)
        elif name in self._state.workspace.project.scans:
            self._paint_scan(painter, option, name)
        painter.restore()

    def _paint_category(self, painter: QPainter, option: QStyleOptionViewItem, index: ModelIndex) -> None:
        rect, font = option.rect, QFont(option.font)
        painter.fillRect(rect, option.palette.alternateBase())
        chevron = "chevron-down" if option.state & QStyle.StateFlag.State_Open else "chevron-right"
        self._icons[chevron].paint(painter, QRect(rect.left() + 3, rect.top() + 4, 18, 18))
        painter.setPen(option.palette.placeholderText().color())
        count = f"{index.model().rowCount(index):,}"
        painter.drawText(rect.adjusted(0, 0, -8, 0), Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter, count)
        font.setWeight(QFont.Weight.DemiBold)
        painter.setFont(font)
        painter.setPen(option.palette.text().color())
        _draw_elided_text(painter, rect.adjusted(24, 0, -46, 0), index.data())

    def _paint_scan(self, painter: QPainter, option: QStyleOptionViewItem, name: str) -> None:
        rect, palette = option.rect, option.palette
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(rect, palette.midlight())
        excluded = self._state.workspace.project.scans[name].excluded
        painter.setOpacity(0.5 if excluded else 1)
        thumbnail_rect = QRect(rect.left() + 6, rect.top() + 2, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE)
        thumbnail = self._state.thumbnails.get_thumbnail(name)
        if isinstance(thumbnail, QImage):
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(thumbnail_rect, thumbnail)
        elif thumbnail:
            self._icons["alert-outline"].paint(painter, thumbnail_rect.adjusted(9, 9, -9, -9))
        text_rect = rect.adjusted(_THUMBNAIL_SIZE + 14, 4, -4, -4)
        subtitle = "cannot be read" if isinstance(thumbnail, str) else self._get_subtitle(name)
        painter.setPen(palette.text().color())
        _draw_elided_text(
            painter,
            text_rect.adjusted(0, 0, 0, -text_rect.height() // 2) if subtitle else text_rect,
            PurePosixPath(name).name,
        )
        painter.setPen(palette.placeholderText().color())
        _draw_elided_text(painter, text_rect.adjusted(0, text_rect.height() // 2, 0, 0), subtitle)


def _draw_elided_text(painter: QPainter, rect: QRect, text: str) -> None:
    painter.drawText(
        rect, _ALIGN_LEFT, painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, rect.width())
    )
