"""A 3D view that draws shapes through a shared camera, and picks their points."""

from collections.abc import Callable, Sequence

import numpy as np
from PySide6.QtGui import QPainter, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QWidget

from pointmend_app.state.display.shapes import Legend, LineShape, RenderShape
from pointmend_app.viewport.camera import Camera
from pointmend_app.viewport.canvas import Canvas
from pointmend_app.viewport.hud import Hud

_PICK_RADIUS = 8  # logical pixels


class View(QWidget):
    """The owner must call `release_resources` before the window is destroyed."""

    def __init__(self, camera: Camera, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.camera = camera
        self.canvas = Canvas(self, camera)
        self.hud = Hud(self, camera, self.canvas)
        self.overlays: list[Callable[[View, QPainter], object]] = []  # painted regardless of the active tool
        self.hud.overlay = self._paint_overlays
        self.setMinimumSize(120, 90)
        camera.changed.connect(self.request_redraw)

    def show_shapes(self, group: str, shapes: Sequence[RenderShape]) -> None:
        """Replace the shapes of `group`. Large clouds are subsampled for rendering only."""
        self.canvas.set_group(group, shapes)

    def show_legend(self, legend: Legend, message: str = "") -> None:
        self.hud.legend, self.hud.message = legend, message
        self.hud.update()

    def request_redraw(self) -> None:
        self.canvas.request_redraw()
        self.hud.update()

    def release_resources(self) -> None:
        self.camera.changed.disconnect(self.request_redraw)
        self.canvas.close_renderer()

    def to_screen(self, points: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 2) logical pixels of `origin + points`, NaN behind the camera, and their (N,) depths."""
        return self.camera.project_points(points, origin, self.size())

    def compute_ray(self, screen_position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.camera.compute_ray(screen_position, self.size())

    def pick_index(self, screen_position: np.ndarray, points: np.ndarray, origin: np.ndarray) -> int | None:
        """Return the index of the frontmost point at `screen_position`, else of the nearest within `_PICK_RADIUS`."""
        screen, depth = self.to_screen(points, origin)
        distances = np.hypot(
            screen[:, 0] - np.float32(screen_position[0]), screen[:, 1] - np.float32(screen_position[1])
        )
        candidates = np.flatnonzero(distances <= _PICK_RADIUS)
        if not len(candidates):
            return None
        nearest = candidates[distances[candidates] <= max(2.5, distances[candidates].min())]
        return int(nearest[np.argmin(depth[nearest])])

    def pick_point(self, screen_position: np.ndarray) -> np.ndarray | None:
        """Return the (3,) world coordinates of the displayed point at `screen_position`, or None."""
        hits = [
            shape.points[index] + shape.origin
            for shape in self.canvas.shapes
            if not isinstance(shape, LineShape)
            and (index := self.pick_index(screen_position, shape.points, shape.origin)) is not None
        ]
        index = self.pick_index(screen_position, np.array(hits) - hits[0], hits[0]) if hits else None
        return None if index is None else hits[index]

    def _paint_overlays(self, painter: QPainter) -> None:
        for overlay in self.overlays:
            painter.save()
            overlay(self, painter)
            painter.restore()

    def showEvent(self, event: QShowEvent) -> None:
        self.canvas.start_renderer()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.hud.resize(event.size())
        self.canvas.request_redraw()
