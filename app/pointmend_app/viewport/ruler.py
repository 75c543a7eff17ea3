"""A tool that measures the distance between two picked points."""

import numpy as np
from PySide6.QtCore import QObject, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPen

from pointmend_app.viewport.tool import Tool, get_event_position
from pointmend_app.viewport.view import View


class Ruler(QObject, Tool):
    """The two endpoints may be picked in different panes, and are drawn in all panes."""

    hint = "Click two points to measure between them. Esc ends."
    changed = Signal()

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.endpoints: list[np.ndarray] = []

    @property
    def distance(self) -> float | None:
        return float(np.linalg.norm(self.endpoints[1] - self.endpoints[0])) if len(self.endpoints) == 2 else None

    def clear_endpoints(self) -> None:
        self.endpoints = []
        self.changed.emit()

    def handle_click(self, pane: View, event: QMouseEvent) -> None:
        if (
            event.button() == Qt.MouseButton.LeftButton
            and (hit := pane.pick_point(get_event_position(event))) is not None
        ):
            self.endpoints = [*self.endpoints, hit] if len(self.endpoints) == 1 else [hit]
            self.changed.emit()

    def handle_deactivate(self, pane: View) -> None:
        self.clear_endpoints()

    def paint_overlay(self, pane: View, painter: QPainter) -> None:
        if not self.endpoints:
            return
        screen, _ = pane.to_screen(np.array(self.endpoints) - self.endpoints[0], self.endpoints[0])
        if np.isnan(screen).any():
            return
        points, palette = [QPointF(*point) for point in screen.tolist()], pane.palette()
        painter.setPen(QPen(palette.text().color(), 1.5))
        painter.setBrush(palette.base())
        painter.drawPolyline(points)
        for point in points:
            painter.drawEllipse(point, 4, 4)
        if self.distance is not None:
            text = f"{self.distance:.4g}"
            label_rect = QRectF(painter.fontMetrics().boundingRect(text)).adjusted(-6, -2, 6, 2)
            label_rect.moveCenter((points[0] + points[1]) / 2 - QPointF(0, 16))
            painter.drawRoundedRect(label_rect, 4, 4)
            painter.drawText(label_rect, Qt.AlignmentFlag.AlignCenter, text)
