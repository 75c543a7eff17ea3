"""A tool that translates, resizes and rotates a box by its handles or with the keyboard."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPen, QWheelEvent

from pointmend.geometry.box import Box
from pointmend.geometry.scene.box_fitting import move_box_face
from pointmend_app.viewport.annotation.box_keys import (
    BOX_EDIT_KEYS,
    STEP_FRACTION,
    EditableBox,
    handle_box_key,
    rotate_box,
)
from pointmend_app.viewport.annotation.outlines import paint_box, project_to_screen
from pointmend_app.viewport.annotation.region_tool import to_qpoints
from pointmend_app.viewport.hud import AXIS_COLORS
from pointmend_app.viewport.tool import Tool, get_event_position
from pointmend_app.viewport.view import View

FACES = [(axis, sign) for axis in range(3) for sign in (1, -1)]
CENTRE_HANDLE, YAW_HANDLE = len(FACES), len(FACES) + 1  # handle indices that follow those of `FACES`
BOX_KEY_HELP = {
    "Move away, left, nearer, right": "W A S D",
    "Move up, down": "Q E",
    "Turn": "Z X",
    "Length, width, height": "I O, K L, comma and full stop",
    "Finer steps": "Hold Shift",
}
HANDLE_HIT_RADIUS = 9


def compute_handle_positions(pane: View, box: Box) -> np.ndarray:
    """Return the (8, 2) screen positions of the `FACES` handles, the centre handle and the yaw handle."""
    offsets = [box.axes[axis] * sign * box.size[axis] / 2 for axis, sign in FACES]
    yaw_offset = box.axes[0] * (box.size[0] / 2 + 0.22 * box.diagonal)
    return project_to_screen(pane, np.array([*offsets, np.zeros(3), yaw_offset]) + box.centre)


def _intersect_box_plane(pane: View, mouse_position: np.ndarray, box: Box) -> np.ndarray:
    """Return the (3,) offset from `box.centre` of the mouse ray's intersection with the box's horizontal plane.

    If that plane is viewed edge-on, the view plane is intersected instead.
    """
    ray_point, direction = pane.compute_ray(mouse_position)
    normal = box.axes[2] if abs(pane.camera.axes[2] @ box.axes[2]) > 0.15 else pane.camera.axes[2]
    offset = ray_point + direction * ((box.centre - ray_point) @ normal) / (direction @ normal or 1e-9) - box.centre
    return offset - box.axes[2] * (offset @ box.axes[2])


def compute_drag_distance(pane: View, start: np.ndarray, mouse_position: np.ndarray, box: Box, axis: int) -> float:
    """Return the drag distance along `box.axes[axis]`, or 0 if that axis is nearly parallel to the view ray."""

    def project_onto_axis(screen_position: np.ndarray) -> float:
        ray_point, direction = pane.compute_ray(screen_position)
        perpendicular = box.axes[axis] - direction * (box.axes[axis] @ direction)
        return (
            float((ray_point - box.centre) @ perpendicular / (perpendicular @ perpendicular))
            if perpendicular @ perpendicular > 0.01
            else 0.0
        )

    return project_onto_axis(mouse_position) - project_onto_axis(start)


def rotate_by_drag(pane: View, start: np.ndarray, mouse_position: np.ndarray, box: Box) -> Box:
    start_offset, end_offset = _intersect_box_plane(pane, start, box), _intersect_box_plane(pane, mouse_position, box)
    return rotate_box(
        box, box.axes[2], np.arctan2(np.cross(start_offset, end_offset) @ box.axes[2], start_offset @ end_offset)
    )


class BoxTool(Tool):
    cursor = Qt.CursorShape.ArrowCursor
    keys = BOX_EDIT_KEYS

    def __init__(self, target: EditableBox, repaint: Callable[[], object], *, is_crop_box: bool = False) -> None:
        self._target, self._repaint, self._is_crop_box = target, repaint, is_crop_box
        self.hint = (
            "Drag a handle to crop the scene · Esc hides the handles · Scene > Show > Uncropped ends it"
            if is_crop_box
            else "Drag a handle · WASD move · Q E up, down · Z X turn · I O, K L, comma, full stop size · Esc ends"
        )
        self._drag: tuple[int, np.ndarray, Box] | None = None  # handle index, press position, initial box
        self._hovered_handle: int | None = None

    def handle_press(self, pane: View, event: QMouseEvent) -> bool:
        handle, box = self._find_handle(pane, get_event_position(event)), self._target.box
        if event.button() == Qt.MouseButton.LeftButton and handle is not None and box:
            self._drag = handle, get_event_position(event), box
        return self._drag is not None

    def handle_move(self, pane: View, event: QMouseEvent) -> bool:
        mouse_position = get_event_position(event)
        if not event.buttons():  # the release event was missed, e.g. while Space was held
            self.handle_deactivate(pane)
        if self._drag is None:
            if (hovered := self._find_handle(pane, mouse_position)) != self._hovered_handle:
                self._hovered_handle = hovered
                self._repaint()
            return False
        handle, start, box = self._drag
        if handle == CENTRE_HANDLE:
            box = replace(
                box,
                centre=box.centre
                + _intersect_box_plane(pane, mouse_position, box)
                - _intersect_box_plane(pane, start, box),
            )
        elif handle == YAW_HANDLE:
            box = rotate_by_drag(pane, start, mouse_position, box)
        else:
            axis, sign = FACES[handle]
            box = move_box_face(box, axis, sign, sign * compute_drag_distance(pane, start, mouse_position, box, axis))
        self._target.preview_box(box)
        return True

    def handle_release(self, pane: View, event: QMouseEvent) -> bool:
        drag, box = self._drag, self._target.box
        self.handle_deactivate(pane)
        if drag and box and box is not drag[2]:
            self._target.set_box({CENTRE_HANDLE: "Move box", YAW_HANDLE: "Turn box"}.get(drag[0], "Resize box"), box)
        return True

    def handle_wheel(self, pane: View, event: QWheelEvent) -> bool:
        handle, box = self._find_handle(pane, get_event_position(event)), self._target.box
        if box is None or handle is None or handle >= CENTRE_HANDLE:
            return False
        distance = STEP_FRACTION * box.diagonal * event.angleDelta().y() / 120
        self._target.set_box("Resize box", move_box_face(box, *FACES[handle], distance), merge=True)
        return True

    def handle_key(self, pane: View, event: QKeyEvent) -> bool:
        up, right = pane.camera.upright[2], pane.camera.axes[0]
        return handle_box_key(self._target, event, np.array([right, np.cross(up, right), up]))

    def handle_deactivate(self, pane: View) -> None:
        if self._drag:
            self._drag = None
            self._target.preview_box(None)

    def paint_overlay(self, pane: View, painter: QPainter) -> None:
        if (box := self._target.box) is None:
            return
        color, positions = pane.palette().text().color(), compute_handle_positions(pane, box)
        paint_box(pane, painter, box, color, 1.2, mark_front=not self._is_crop_box)
        if np.isnan(positions).any():
            return
        points = to_qpoints(positions)
        painter.drawLine(points[0], points[YAW_HANDLE])
        painter.setPen(QPen(pane.palette().base().color(), 1.5))
        for handle, point in enumerate(points):
            radius = 7.5 if handle == self._hovered_handle else 5.5
            painter.setBrush(QColor(AXIS_COLORS[FACES[handle][0]]) if handle < CENTRE_HANDLE else color)
            if handle == CENTRE_HANDLE:
                painter.drawPolygon(
                    [point + QPointF(*offset) * 1.3 * radius for offset in ((1, 0), (0, 1), (-1, 0), (0, -1))]
                )
            else:
                painter.drawEllipse(point, radius, radius)

    def _find_handle(self, pane: View, mouse_position: np.ndarray) -> int | None:
        if (box := self._target.box) is None:
            return None
        distances = np.nan_to_num(
            np.linalg.norm(compute_handle_positions(pane, box) - mouse_position, axis=1), nan=np.inf
        )
        distances[CENTRE_HANDLE] -= (
            2  # in a top view it coincides with the top face's handle, which cannot be dragged there
        )
        return int(distances.argmin()) if distances.min() <= HANDLE_HIT_RADIUS else None
