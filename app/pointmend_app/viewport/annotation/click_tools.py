"""Tools that handle clicks on points. Drags navigate the camera."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPen, QWheelEvent

from pointmend_app.viewport.annotation.outlines import project_to_screen
from pointmend_app.viewport.annotation.region_tool import to_qpoints
from pointmend_app.viewport.tool import Tool, get_event_position
from pointmend_app.viewport.view import View

_WHEEL_STEP_DELTA = 120  # angle delta of one wheel step; a touchpad sends smaller deltas


class SelectTool(Tool):
    hint = "Click an object · Shift+click adds, Ctrl+click subtracts · Shift+wheel: part, object, group · drag to turn"

    def __init__(
        self, on_click: Callable[[View, np.ndarray, Qt.KeyboardModifier], object], on_wheel: Callable[[int], object]
    ) -> None:
        """`on_click` receives the position in logical pixels, and `on_wheel` the signed number of wheel steps."""
        self._on_click, self._on_wheel, self._wheel_delta = on_click, on_wheel, 0

    def handle_click(self, pane: View, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self._on_click(pane, get_event_position(event), event.modifiers())

    def handle_wheel(self, pane: View, event: QWheelEvent) -> bool:
        if not event.modifiers() & (Qt.KeyboardModifier.ShiftModifier | Qt.KeyboardModifier.ControlModifier):
            return False
        # MacOS reports a horizontal delta while Shift is held.
        self._wheel_delta += event.angleDelta().y() or event.angleDelta().x()
        if steps := int(self._wheel_delta / _WHEEL_STEP_DELTA):
            self._wheel_delta = 0
            self._on_wheel(steps)
        return True


class PointPickerTool(Tool):
    def __init__(self, hint: str, point_count: int, on_pick: Callable[[np.ndarray], object]) -> None:
        """`on_pick` receives the (`point_count`, 3) world coordinates of the clicked points."""
        self.hint, self._point_count, self._on_pick = hint, point_count, on_pick
        self._points: list[np.ndarray] = []

    def handle_click(self, pane: View, event: QMouseEvent) -> None:
        if (
            event.button() == Qt.MouseButton.LeftButton
            and (point := pane.pick_point(get_event_position(event))) is not None
        ):
            self._points.append(point)
            pane.hud.update()
            if len(self._points) == self._point_count:
                points, self._points = np.array(self._points), []
                self._on_pick(points)

    def handle_deactivate(self, pane: View) -> None:
        self._points = []

    def paint_overlay(self, pane: View, painter: QPainter) -> None:
        if self._points and not np.isnan(screen := project_to_screen(pane, np.array(self._points))).any():
            painter.setPen(QPen(pane.palette().text().color(), 1.5))
            painter.setBrush(QColor(pane.palette().base().color()))
            painter.drawPolyline(to_qpoints(screen))
            for marker in to_qpoints(screen):
                painter.drawEllipse(marker, 4, 4)
