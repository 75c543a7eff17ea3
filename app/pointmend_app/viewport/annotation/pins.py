"""Draws the current scan's pins as a pane overlay, independent of the active tool."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from pointmend.project.annotations.records import Pin
from pointmend_app.viewport.view import View

_COLOR = "#d5482f"
_MAX_CAPTION_WIDTH = 180  # pixels


def paint_pins(pane: View, painter: QPainter, pins: Sequence[Pin]) -> None:
    if not pins:
        return
    positions = np.array([pin.place for pin in pins])
    for number, (pin, pixel) in enumerate(
        zip(pins, pane.to_screen(positions - positions[0], positions[0])[0], strict=True), 1
    ):
        if np.isnan(pixel).any():
            continue
        anchor = QPointF(*pixel.tolist())
        marker_rect = QRectF(-8, -30, 16, 16).translated(anchor)
        painter.setPen(QPen(QColor(_COLOR), 1.6))
        painter.setBrush(QColor(_COLOR))
        painter.drawLine(anchor, marker_rect.center())
        painter.drawEllipse(marker_rect)
        painter.setPen(QColor("white"))
        painter.drawText(marker_rect, Qt.AlignmentFlag.AlignCenter, str(number))
        if pin.text:
            text = painter.fontMetrics().elidedText(pin.text, Qt.TextElideMode.ElideRight, _MAX_CAPTION_WIDTH)
            caption_rect = QRectF(
                marker_rect.right() + 3, marker_rect.top(), painter.fontMetrics().horizontalAdvance(text) + 8, 16
            )
            painter.fillRect(caption_rect, pane.palette().base())
            painter.setPen(pane.palette().text().color())
            painter.drawText(caption_rect, Qt.AlignmentFlag.AlignCenter, text)
