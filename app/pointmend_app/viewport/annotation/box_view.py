"""Orthographic top, side and front views of the current object's box, with draggable edges."""

from dataclasses import dataclass, replace

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QPen, QWheelEvent
from PySide6.QtWidgets import QWidget

from pointmend.geometry.box import Box
from pointmend.geometry.scene.box_fitting import move_box_face
from pointmend_app.state.annotation.boxes import BoxEditor
from pointmend_app.state.annotation.scene_rendering import get_object_color
from pointmend_app.state.annotation.scenes import SceneController
from pointmend_app.viewport.annotation.box_keys import BOX_EDIT_KEYS, handle_box_key, rotate_box
from pointmend_app.viewport.annotation.cross_section import render_cross_section
from pointmend_app.viewport.annotation.region_tool import to_qpoints
from pointmend_app.viewport.tool import get_event_position, override_shortcut, request_focus

VIEW_AXES = {"Top": (0, 1), "Side": (0, 2), "Front": (1, 2)}  # indices of the box axes that point right and up
_HIT_RADIUS, _HANDLE_OFFSET = 6, 20  # pixels
_Cursor = Qt.CursorShape
_Edges = tuple[int, int]  # signs of the (horizontal, vertical) edges under the mouse; (0, 0) inside the box


@dataclass(frozen=True, eq=False)
class _EdgeDrag:
    edges: _Edges | None  # None for the rotation handle
    start: np.ndarray
    box: Box  # the box at drag start, which remains the view's reference frame


class BoxView(QWidget):
    """Drag an edge, a corner, the interior or the rotation handle. A double click shrinks an edge to the points."""

    def __init__(self, view_name: str, boxes: BoxEditor, scenes: SceneController) -> None:
        super().__init__()
        self._view_name, self._axes, self._boxes, self._scenes = view_name, list(VIEW_AXES[view_name]), boxes, scenes
        self._drag: _EdgeDrag | None = None
        self._hovered_edges: _Edges | None = (0, 0)
        self._zoom = 1.0
        self._section_cache: tuple[tuple, QImage] = (), QImage()
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setMinimumSize(110, 70)
        self.setAccessibleName(f"{view_name} view of the box")
        self.setStatusTip("Drag an edge, the box or its knob · double-click an edge to move it in to the points")
        for signal in (boxes.changed, scenes.drawn, scenes.changed):
            signal.connect(self.update)

    @property
    def box(self) -> Box | None:
        return self._boxes.box if self._scenes.current and self._scenes.render_data else None

    def to_screen(self, world: np.ndarray) -> np.ndarray:
        """Return the (..., 2) logical pixel positions of the (..., 3) `world` coordinates."""
        box = self._reference_box
        return (world - box.centre) @ box.axes[self._axes].T * (1, -1) * self._scale + self._view_centre

    @property
    def _reference_box(self) -> Box:
        box = self._drag.box if self._drag else self.box
        assert box is not None
        return box

    @property
    def _view_centre(self) -> np.ndarray:
        return np.array([self.width(), self.height() + 10]) / 2

    @property
    def _scale(self) -> float:
        """Pixels per world unit."""
        box, available_size = self._reference_box, np.array([self.width() - 2.5 * _HANDLE_OFFSET, self.height() - 30])
        return self._zoom * float((available_size / (1.2 * box.size[self._axes] + 0.03 * box.diagonal + 1e-12)).min())

    def _compute_outline(self, box: Box) -> np.ndarray:
        """Return (5, 2) pixel positions: the corners, anticlockwise from the bottom right, then the rotation handle."""
        signs = np.array(
            [(1, -1), (1, 1), (-1, 1), (-1, -1), (1 + 2 * _HANDLE_OFFSET / self._scale / self._get_extents(box)[0], 0)]
        )
        return self.to_screen(box.centre + (signs * self._get_extents(box) / 2) @ box.axes[self._axes])

    def _get_extents(self, box: Box) -> np.ndarray:
        return np.maximum(box.size[self._axes], 1e-12)

    def _find_drag_target(self, mouse_position: np.ndarray, box: Box) -> tuple[bool, _Edges | None]:
        """Return whether `mouse_position` hits the box, and the edges hit (None for the rotation handle)."""
        if np.linalg.norm(self._compute_outline(box)[4] - mouse_position) <= _HIT_RADIUS + 1:
            return True, None
        offset = (mouse_position - self._view_centre) * (1, -1)
        edge_distances = np.abs(offset) - self._get_extents(box) * self._scale / 2
        right, up = (np.where(offset < 0, -1, 1) * (edge_distances > -_HIT_RADIUS)).tolist()
        return (True, (right, up)) if edge_distances.max() <= _HIT_RADIUS else (False, (0, 0))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and (box := self.box):
            is_hit, edges = self._find_drag_target(get_event_position(event), box)
            self._drag = _EdgeDrag(edges, get_event_position(event), box) if is_hit else None

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        request_focus(self)
        if (box := self.box) is None:
            self._drag = None
        elif self._drag:
            self._boxes.preview_box(self._apply_drag(self._drag, get_event_position(event)))
        else:
            is_hit, edges = self._find_drag_target(get_event_position(event), box)
            self.setCursor(_select_cursor(edges) if is_hit else _Cursor.ArrowCursor)
            if edges != self._hovered_edges:
                self._hovered_edges = edges
                self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        drag, box, self._drag = self._drag, self.box, None
        if drag and box and box is not drag.box:
            verb = "Turn" if drag.edges is None else "Resize" if any(drag.edges) else "Move"
            self._boxes.set_box(f"{verb} box", box)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if (box := self.box) and (visible := self._scenes.visibility):
            edges, cloud = self._find_drag_target(get_event_position(event), box)[1], visible.scene.cloud
            local = (cloud.points[visible.find_enclosed(box)] + (cloud.origin - box.centre)) @ box.axes.T
            if edges and any(edges) and len(local):
                distances = [
                    (local[:, axis] * sign).max() - box.size[axis] / 2 for axis, sign in self._get_faces(edges)
                ]
                self._boxes.set_box(
                    "Shrink box to the points", self._move_edges(box, edges, np.array(distances) * 0.999)
                )

    def leaveEvent(self, event: QEvent) -> None:
        self._hovered_edges = (0, 0)
        self.update()

    def wheelEvent(self, event: QWheelEvent) -> None:
        if self._drag is None:
            self._zoom = float(np.clip(self._zoom * 1.15 ** (event.angleDelta().y() / 120), 0.2, 1.2))
            self.update()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        box = self.box
        if box is None or not self.underMouse() or not handle_box_key(self._boxes, event, box.axes[[*self._axes, 2]]):
            event.ignore()

    def event(self, event: QEvent) -> bool:
        return (self.underMouse() and override_shortcut(event, BOX_EDIT_KEYS)) or super().event(event)

    def _get_faces(self, edges: _Edges) -> list[tuple[int, int]]:
        return list(zip(self._axes, edges, strict=True))

    def _move_edges(self, box: Box, edges: _Edges, distances: np.ndarray) -> Box:
        for (axis, sign), distance in zip(self._get_faces(edges), distances, strict=True):
            box = move_box_face(box, axis, sign, distance) if sign else box
        return box

    def _apply_drag(self, drag: _EdgeDrag, mouse_position: np.ndarray) -> Box:
        box, plane = drag.box, drag.box.axes[self._axes]
        start, end = ((point - self._view_centre) * (1, -1) / self._scale for point in (drag.start, mouse_position))
        if drag.edges is None:
            return rotate_box(box, np.cross(*plane), np.arctan2(*end[::-1]) - np.arctan2(*start[::-1]))
        if any(drag.edges):
            return self._move_edges(box, drag.edges, (end - start) * drag.edges)
        return replace(box, centre=box.centre + (end - start) @ plane)

    def paintEvent(self, event: QPaintEvent) -> None:
        box, snapshot, palette = self.box, self._scenes.current, self.palette()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), palette.base())
            if box and snapshot:
                painter.drawImage(0, 0, self._render_points(snapshot.name))
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                self._paint_box(painter, box, QColor(get_object_color(snapshot)))
            text_rect = QRectF(self.rect()).adjusted(6, 3, -6, 0)
            painter.fillRect(0, 0, self.width(), self.fontMetrics().height() + 5, palette.base())
            painter.setPen(palette.placeholderText().color())
            painter.drawText(text_rect, Qt.AlignmentFlag.AlignLeft, self._view_name)
            if box:
                size_text = " × ".join(f"{extent:.3g}" for extent in box.size[self._axes])
                painter.drawText(text_rect, Qt.AlignmentFlag.AlignRight, size_text)

    def _render_points(self, name: str) -> QImage:
        render_data = self._scenes.render_data
        foreground = self.palette().placeholderText().color()
        pixel_ratio = self.devicePixelRatioF()
        key = render_data, self._reference_box, name, self._scale, self.size(), foreground, pixel_ratio
        if key != self._section_cache[0] and render_data:
            size = round(self.width() * pixel_ratio), round(self.height() * pixel_ratio)
            pixels = render_cross_section(
                render_data,
                name,
                self._reference_box,
                self._axes,
                self._scale * pixel_ratio,
                self._view_centre * pixel_ratio,
                size,
                foreground,
                pixel_ratio,
            )
            image = QImage(pixels.data, *size, QImage.Format.Format_RGBA8888).copy()
            image.setDevicePixelRatio(pixel_ratio)
            self._section_cache = key, image
        return self._section_cache[1]

    def _paint_box(self, painter: QPainter, box: Box, color: QColor) -> None:
        *corners, handle = to_qpoints(self._compute_outline(box))
        foreground, edges = self.palette().text().color(), self._drag.edges if self._drag else self._hovered_edges
        for index, (axis, sign) in enumerate(((0, 1), (1, 1), (0, -1), (1, -1))):
            is_active = edges is not None and edges[axis] == sign
            painter.setPen(QPen(foreground if is_active else color, 2.5 if is_active else 1.5))
            painter.drawLine(corners[index], corners[(index + 1) % 4])
        painter.setPen(QPen(color, 1.5))
        painter.drawLine(edge_midpoint := (corners[0] + corners[1]) / 2, handle)
        if self._axes[0] == 0:  # an arrowhead at the front
            forward = (handle - edge_midpoint) * (8 / _HANDLE_OFFSET)
            sideways = QPointF(handle.y() - edge_midpoint.y(), edge_midpoint.x() - handle.x()) * (6 / _HANDLE_OFFSET)
            painter.setBrush(color)
            painter.drawPolygon([edge_midpoint + sideways, edge_midpoint + forward, edge_midpoint - sideways])
        painter.setBrush(foreground if edges is None else self.palette().base())
        painter.drawEllipse(handle, 4, 4)


def _select_cursor(edges: _Edges | None) -> Qt.CursorShape:
    if edges is None:
        return _Cursor.PointingHandCursor
    if all(edges):
        return _Cursor.SizeBDiagCursor if edges[0] == edges[1] else _Cursor.SizeFDiagCursor
    return _Cursor.SizeHorCursor if edges[0] else _Cursor.SizeVerCursor if edges[1] else _Cursor.SizeAllCursor
