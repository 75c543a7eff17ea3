"""Lasso, rectangle and brush selection."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPen

from pointmend.geometry.scene.screen_selection import RegionShape, ScreenRegion, ViewProjection
from pointmend_app.viewport.tool import Tool, get_event_position
from pointmend_app.viewport.view import View

_HINTS = {
    "lasso": "Drag around points",
    "rectangle": "Drag a rectangle",
    "brush": "Paint over points · [ and ] set the size",
}
_BRUSH_KEYS = {Qt.Key.Key_BracketLeft: 0.8, Qt.Key.Key_BracketRight: 1.25}


def get_pane_view(pane: View) -> ViewProjection:
    """Return the current projection of the pane's camera, in logical pixels."""
    camera, scale = pane.camera, pane.camera.get_pixels_per_unit(pane.size())
    right, up, backward = np.column_stack([camera.axes, -camera.axes @ camera.pivot])
    depth = np.array([0, 0, 0, camera.distance]) - backward
    w, scale = (np.array([0.0, 0, 0, 1]), scale) if camera.orthographic else (depth, scale * camera.distance)
    rows = [right * scale + w * pane.width() / 2, w * pane.height() / 2 - up * scale, w, depth]
    return ViewProjection(np.array(rows), pane.width(), pane.height())


def to_qpoints(screen: np.ndarray) -> list[QPointF]:
    return [QPointF(x, y) for x, y in screen.tolist()]


class RegionTool(Tool):
    keys = frozenset(_BRUSH_KEYS)

    def __init__(
        self, shape: RegionShape, on_draw: Callable[[View, ScreenRegion, Qt.KeyboardModifier], object]
    ) -> None:
        self.shape, self._on_draw = shape, on_draw
        self.hint = f"{_HINTS[shape]} · hold Space to turn the view · Esc ends"
        self.radius = 14.0
        self._pane: View | None = None  # the pane under the mouse
        self._mouse_position = np.zeros(2)
        self._path: list[np.ndarray] = []

    def handle_press(self, pane: View, event: QMouseEvent) -> bool:
        if event.button() != Qt.MouseButton.LeftButton:
            return False
        self._path = [get_event_position(event)]
        return self.handle_move(pane, event)

    def handle_move(self, pane: View, event: QMouseEvent) -> bool:
        if self._pane not in (None, pane):
            self._pane.hud.update()
        self._pane, self._mouse_position = pane, get_event_position(event)
        if not event.buttons():  # the release event was missed, e.g. while Space was held
            self._path = []
        elif self._path:
            self._path.append(self._mouse_position)
        pane.hud.update()
        return True

    def handle_release(self, pane: View, event: QMouseEvent) -> bool:
        if self._path:
            region = self._make_region(pane, [*self._path, get_event_position(event)])
            self._path = []
            pane.hud.update()
            if self.shape == "brush" or np.ptp(region.outline, axis=0).min() >= 2:
                self._on_draw(pane, region, event.modifiers())
        return True

    def handle_double_click(self, pane: View, event: QMouseEvent) -> bool:
        return self.handle_press(pane, event)

    def handle_key(self, pane: View, event: QKeyEvent) -> bool:
        if factor := _BRUSH_KEYS.get(Qt.Key(event.key())):
            self.radius = float(np.clip(self.radius * factor, 3, 150))
            pane.hud.update()
        return factor is not None

    def handle_deactivate(self, pane: View) -> None:
        self._pane, self._path = None, []

    def paint_overlay(self, pane: View, painter: QPainter) -> None:
        if pane is not self._pane:
            return
        color = pane.palette().highlight().color()
        fill_color = QColor(color.red(), color.green(), color.blue(), 50)
        if self.shape == "brush" and self._path:
            painter.setPen(QPen(fill_color, 2 * self.radius, c=Qt.PenCapStyle.RoundCap, j=Qt.PenJoinStyle.RoundJoin))
            painter.drawPolyline(to_qpoints(np.array(self._path)))
        painter.setPen(QPen(color, 1.5))
        painter.setBrush(fill_color)
        if self.shape == "brush" and pane.underMouse():
            painter.drawEllipse(QPointF(*self._mouse_position), self.radius, self.radius)
        elif self.shape != "brush" and self._path:
            painter.drawPolygon(to_qpoints(self._make_region(pane, self._path).outline))

    def _make_region(self, pane: View, path: list[np.ndarray]) -> ScreenRegion:
        return ScreenRegion(get_pane_view(pane), self.shape, np.array(path), self.radius)
