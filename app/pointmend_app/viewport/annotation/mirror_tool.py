"""A tool that translates and rotates the mirror plane, and selects the side to copy."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPen

from pointmend.geometry.box import Box
from pointmend_app.state.annotation.mirror import MirrorEditor
from pointmend_app.viewport.annotation.box_tool import HANDLE_HIT_RADIUS, compute_drag_distance, rotate_by_drag
from pointmend_app.viewport.annotation.outlines import project_to_screen
from pointmend_app.viewport.annotation.region_tool import to_qpoints
from pointmend_app.viewport.tool import Tool, get_event_position
from pointmend_app.viewport.view import View

PREVIEW_COLOR = "#9a5be0"
_HALF_EXTENT_FRACTION = 0.58  # half-extent of the drawn plane, as a fraction of the object size


def compute_plane_handles(pane: View, box: Box) -> np.ndarray:
    """Return the (2, 2) screen positions of the plane's translation handle and rotation handle."""
    return project_to_screen(pane, box.centre + _HALF_EXTENT_FRACTION * box.size[[2, 0], None] * box.axes[[2, 0]])


class MirrorTool(Tool):
    cursor = Qt.CursorShape.ArrowCursor
    hint = "Point at the good side to preview, and click it to mirror · the square slides the plane, the dot turns it"
    keys = frozenset({Qt.Key.Key_Return, Qt.Key.Key_Enter})

    def __init__(self, mirror: MirrorEditor, on_finish: Callable[[], object]) -> None:
        self._mirror, self._on_finish = mirror, on_finish
        self._drag: tuple[int, np.ndarray, Box] | None = None  # handle index, press position, initial plane

    def handle_press(self, pane: View, event: QMouseEvent) -> bool:
        if (plane := self._mirror.plane) and event.button() == Qt.MouseButton.LeftButton:
            distances = np.nan_to_num(
                np.linalg.norm(compute_plane_handles(pane, plane.box) - get_event_position(event), axis=1), nan=np.inf
            )
            self._drag = (
                (int(distances.argmin()), get_event_position(event), plane.box)
                if distances.min() <= HANDLE_HIT_RADIUS
                else None
            )
        return self._drag is not None

    def handle_move(self, pane: View, event: QMouseEvent) -> bool:
        if not event.buttons():
            self._drag = None
            self._select_source_side(pane, get_event_position(event))
        elif self._drag:
            (is_rotation, start, box), mouse_position = self._drag, get_event_position(event)
            top_box = replace(box, centre=box.centre + _HALF_EXTENT_FRACTION * box.size[2] * box.axes[2])
            translated_box = replace(
                box, centre=box.centre + box.axes[1] * compute_drag_distance(pane, start, mouse_position, top_box, 1)
            )
            self._mirror.move_plane(rotate_by_drag(pane, start, mouse_position, box) if is_rotation else translated_box)
        return True

    def handle_release(self, pane: View, event: QMouseEvent) -> bool:
        self._drag = None
        return True

    def handle_click(self, pane: View, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and self._select_source_side(pane, get_event_position(event)):
            self._apply_mirror()

    def handle_key(self, pane: View, event: QKeyEvent) -> bool:
        if is_handled := event.key() in self.keys:
            self._apply_mirror()
        return is_handled

    def paint_overlay(self, pane: View, painter: QPainter) -> None:
        if (plane := self._mirror.plane) is None:
            return
        box, color = plane.box, QColor(PREVIEW_COLOR)
        signs = np.array([(1, 0, 1), (1, 0, -1), (-1, 0, -1), (-1, 0, 1)])
        if np.isnan(
            corners := project_to_screen(pane, box.centre + (signs * _HALF_EXTENT_FRACTION * box.size) @ box.axes)
        ).any():
            return
        painter.setPen(QPen(color, 1.5))
        painter.setBrush(QColor(color.red(), color.green(), color.blue(), 40))
        painter.drawPolygon(to_qpoints(corners))
        translation_handle, rotation_handle = to_qpoints(compute_plane_handles(pane, box))
        painter.setPen(QPen(pane.palette().base().color(), 1.5))
        painter.setBrush(color)
        painter.drawRect(round(translation_handle.x()) - 6, round(translation_handle.y()) - 6, 12, 12)
        painter.drawEllipse(rotation_handle, 6.5, 6.5)

    def _select_source_side(self, pane: View, mouse_position: np.ndarray) -> bool:
        plane = self._mirror.plane
        if (
            plane is None
            or (index := pane.pick_index(mouse_position, plane.sample.points, plane.sample.origin)) is None
        ):
            return False
        self._mirror.set_source_side(plane.sample.points[index] + plane.sample.origin)
        return True

    def _apply_mirror(self) -> None:
        self._mirror.apply_mirror()
        self._on_finish()
