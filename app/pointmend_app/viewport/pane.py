"""A 3D view with mouse navigation and an optional tool."""

from functools import partial

import numpy as np
from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QFocusEvent, QKeyEvent, QMouseEvent, QWheelEvent
from PySide6.QtWidgets import QApplication, QWidget

from pointmend_app.viewport.camera import Camera
from pointmend_app.viewport.tool import Tool, get_event_position, override_shortcut, request_focus
from pointmend_app.viewport.view import View


class Pane(View):
    """Left drag orbits, right or middle drag pans, the wheel zooms and a double click sets the pivot."""

    def __init__(self, camera: Camera, parent: QWidget | None = None) -> None:
        super().__init__(camera, parent)
        self.tool: Tool | None = None
        self._press_position: np.ndarray | None = None  # start of the current navigation drag
        self._last_position = np.zeros(2)
        self._button = Qt.MouseButton.NoButton
        self._space_held = False
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)

    def set_tool(self, tool: Tool | None) -> None:
        if self.tool is not None and self.tool is not tool:
            self.tool.handle_deactivate(self)
        self.tool = tool
        self.hud.tool_overlay = partial(tool.paint_overlay, self) if tool else None
        self.setCursor(tool.cursor if tool else Qt.CursorShape.ArrowCursor)
        self.hud.update()

    @property
    def _active_tool(self) -> Tool:
        return Tool() if self.tool is None or self._space_held else self.tool

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._last_position, self._button = get_event_position(event), event.button()
        self._press_position = None if self._active_tool.handle_press(self, event) else self._last_position

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        mouse_position = get_event_position(event)
        if self.tool is not None:
            request_focus(self)
        if self._press_position is None:
            self._active_tool.handle_move(self, event)
        elif (
            self.camera.dragging
            or np.abs(mouse_position - self._press_position).sum() >= QApplication.startDragDistance() / 2
        ):
            self.camera.set_dragging(True)
            right, down = mouse_position - self._last_position
            if self._button == Qt.MouseButton.LeftButton:
                self.camera.orbit_pivot(right, down)
            else:
                self.camera.pan_view(right, down, self.size())
            self._last_position = mouse_position

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        navigated, self._press_position = self._press_position is not None, None
        if not navigated:
            self._active_tool.handle_release(self, event)
        elif self.camera.dragging:
            self.camera.set_dragging(False)
        else:
            self._active_tool.handle_click(self, event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if (
            not self._active_tool.handle_double_click(self, event)
            and (hit := self.pick_point(get_event_position(event))) is not None
        ):
            self.camera.set_pivot(hit)

    def wheelEvent(self, event: QWheelEvent) -> None:
        if self._active_tool.handle_wheel(self, event):
            return
        # Some platforms report the wheel as horizontal while Alt is held.
        factor = 1.15 ** ((event.angleDelta().y() or event.angleDelta().x()) / 120)
        if event.modifiers() & Qt.KeyboardModifier.AltModifier:
            self.camera.scale_point_size(factor)
        else:
            self.camera.zoom_view(factor, get_event_position(event), self.size())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Space and self.tool is not None:
            self._space_held = True
        elif not self._active_tool.handle_key(self, event):
            event.ignore()

    def keyReleaseEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Space and not event.isAutoRepeat():
            self._space_held = False

    def focusOutEvent(self, event: QFocusEvent) -> None:
        self._space_held = False

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ShortcutOverride:
            if self.tool is not None and override_shortcut(event, self.tool.keys | {Qt.Key.Key_Space}):
                return True
        elif event.type() == QEvent.Type.PaletteChange:
            self.canvas.request_redraw()
        return super().event(event)
