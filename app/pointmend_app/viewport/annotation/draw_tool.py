"""A tool that draws a box on the ground: drag along one side, then click on the opposite side."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPen

from pointmend.geometry.box import Box
from pointmend_app.state.annotation.scenes import SceneController
from pointmend_app.viewport.annotation.outlines import project_to_screen
from pointmend_app.viewport.annotation.region_tool import to_qpoints
from pointmend_app.viewport.tool import Tool, get_event_position
from pointmend_app.viewport.view import View

_MIN_SIDE_LENGTH = 4  # pixels


def intersect_ground(pane: View, screen_position: np.ndarray, scenes: SceneController) -> np.ndarray | None:
    """Return the (3,) intersection of the view ray with the ground, or None if they are nearly parallel."""
    point, direction = pane.compute_ray(screen_position)
    if scenes.visibility is None or abs(slope := direction @ scenes.visibility.scene.up) < 0.05:
        return None
    for _ in range(4):
        point = point - direction * scenes.visibility.scene.compute_height(point) / slope
    return point


class DrawBoxTool(Tool):
    hint = "On the ground, drag along one side from back to front, then click the other side · Space turns · Esc ends"

    def __init__(self, scenes: SceneController, on_draw: Callable[[Box], object]) -> None:
        """`on_draw` receives a box of zero height."""
        self._scenes, self._on_draw = scenes, on_draw
        self._points: list[np.ndarray] = []  # back, front and opposite side; the last one tracks the mouse

    def handle_press(self, pane: View, event: QMouseEvent) -> bool:
        if event.button() != Qt.MouseButton.LeftButton:
            return False
        if (
            len(self._points) < 3
            and (point := intersect_ground(pane, get_event_position(event), self._scenes)) is not None
        ):
            self._points = [point, point]
        return True

    def handle_move(self, pane: View, event: QMouseEvent) -> bool:
        if self._points and (point := intersect_ground(pane, get_event_position(event), self._scenes)) is not None:
            self._points[-1] = point
            pane.hud.update()
        return True

    def handle_release(self, pane: View, event: QMouseEvent) -> bool:
        self.handle_move(pane, event)
        box, min_length = self._compute_footprint(pane), _MIN_SIDE_LENGTH / pane.camera.get_pixels_per_unit(pane.size())
        if box is None or box.size[0] < min_length:
            self._points = []
        elif len(self._points) == 2:
            self._points.append(self._points[1])
        elif box.size[1] >= min_length:
            self._points = []
            self._on_draw(box)
        return True

    def handle_double_click(self, pane: View, event: QMouseEvent) -> bool:
        return self.handle_press(pane, event)

    def handle_deactivate(self, pane: View) -> None:
        self._points = []

    def paint_overlay(self, pane: View, painter: QPainter) -> None:
        if (box := self._compute_footprint(pane)) and not np.isnan(
            corners := project_to_screen(pane, box.corners[[4, 0, 2, 6]])
        ).any():
            color = pane.palette().highlight().color()
            painter.setPen(QPen(color, 1.5))
            painter.setBrush(QColor(color.red(), color.green(), color.blue(), 50))
            painter.drawPolygon(to_qpoints(corners))
            painter.setPen(QPen(color, 4, c=Qt.PenCapStyle.RoundCap))
            painter.drawPolyline(to_qpoints(corners[[0, 3]]))

    def _compute_footprint(self, pane: View) -> Box | None:
        if not self._points:
            return None
        up, back, front = pane.camera.upright[2], *self._points[:2]
        forward = front - back - up * ((front - back) @ up)
        if not (length := np.linalg.norm(forward)):
            return None
        axes = np.array([forward / length, np.cross(up, forward / length), up])
        width = (self._points[-1] - front) @ axes[1]
        return Box((back + front + axes[1] * width) / 2, np.array([length, abs(width), 0]), axes)
