"""The 3D view of a scene, with its objects' boxes and name tags."""

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRectF, QTimer
from PySide6.QtGui import QColor, QPainter, QResizeEvent

from pointmend.geometry.box import compute_diagonal
from pointmend.project.reports.colors import GENERATED
from pointmend_app.state.annotation.boxes import BoxEditor
from pointmend_app.state.annotation.scenes import SceneController
from pointmend_app.state.display.shapes import Legend
from pointmend_app.state.workspace import Workspace
from pointmend_app.viewport.annotation.outlines import (
    BOX_EDGES,
    compute_tag_rect,
    paint_edges,
    paint_tag,
    project_to_screen,
)
from pointmend_app.viewport.annotation.region_tool import get_pane_view
from pointmend_app.viewport.camera import Camera
from pointmend_app.viewport.pane import Pane
from pointmend_app.viewport.view import View

_CAMERA_IDLE_MS = 150
_MAX_PAINTED_OBJECTS = 300
UNITS = {
    "Metres": ("m", 1.0),
    "Centimetres": ("cm", 0.01),
    "Millimetres": ("mm", 0.001),
    "Feet": ("ft", 0.3048),
    "Inches": ("in", 0.0254),
}


class SceneView(Pane):
    def __init__(self, workspace: Workspace, scenes: SceneController, boxes: BoxEditor) -> None:
        super().__init__(Camera())
        self.camera.setParent(self)
        self._scenes, self._boxes = scenes, boxes
        self._sensor_position: np.ndarray | None = None  # of the previous scene
        self.hud.scale_bar_background = True
        self.overlays.append(self._paint_objects)
        self._idle_timer = QTimer(self, singleShot=True, interval=_CAMERA_IDLE_MS)
        self._idle_timer.timeout.connect(self._report_view)
        self.camera.changed.connect(self._idle_timer.start)
        scenes.loaded.connect(self._initialise_camera)
        scenes.changed.connect(self._update_legend)
        scenes.status_changed.connect(self._update_legend)
        scenes.drawn.connect(self._update_shapes)
        boxes.changed.connect(self.hud.update)
        workspace.selection_changed.connect(self.hud.update)
        workspace.reset.connect(self._reset_sensor)
        scenes.loaded.connect(self._apply_palette)

    def fit_view(self) -> None:
        """Fit the view to the crop box if set, else to all objects and the scene's core points."""
        if visibility := self._scenes.visibility:
            points = np.concatenate(
                [visibility.inlier_points, *(item.box.corners for item in self._boxes.get_scene_boxes())]
            )
            self.camera.fit_points(visibility.crop.corners if visibility.crop else points, self.size())

    def release_resources(self) -> None:
        self._idle_timer.stop()
        super().release_resources()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._idle_timer.start()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange:
            self._apply_palette()

    def _apply_palette(self) -> None:
        if (is_dark := self.palette().base().color().lightness() < 128) != self._scenes.display_options.dark:
            self._scenes.set_display_options(dark=is_dark)

    def _reset_sensor(self) -> None:
        self._sensor_position = None

    def _initialise_camera(self) -> None:
        """Preserve the camera across frames from the same sensor position. Show other scenes from an elevated view."""
        assert self._scenes.visibility is not None
        scene, camera, previous_sensor = self._scenes.visibility.scene, self.camera, self._sensor_position
        self._sensor_position, upright = scene.cloud.sensor, scene.context.ground.axes
        core_points = self._scenes.visibility.inlier_points
        centre, radius = core_points.mean(axis=0), compute_diagonal(core_points) / 2
        same_sensor = (
            previous_sensor is not None
            and self._sensor_position is not None
            and np.array_equal(previous_sensor, self._sensor_position)
        )
        if same_sensor and np.allclose(upright, camera.upright, atol=0.1) and 0.3 < radius / camera.radius < 3:
            camera.set_upright(upright)
            self._idle_timer.start()
            return
        camera.fit_sphere(centre, radius)
        camera.set_upright(upright)
        camera.set_view("left" if scene.context.outdoors and self._sensor_position is not None else "isometric")
        camera.orbit_pivot(0, 100 if scene.context.outdoors and self._sensor_position is not None else 80)
        self.fit_view()

    def _report_view(self) -> None:
        if not self.camera.dragging:
            self._scenes.handle_camera_idle(get_pane_view(self))

    def _update_shapes(self) -> None:
        self.show_shapes("scene", self._scenes.render_data.shapes if self._scenes.render_data else [])
        self._update_legend()

    def _update_legend(self) -> None:
        scenes, render_data = self._scenes, self._scenes.render_data
        has_generated = (
            render_data is not None
            and scenes.current is not None
            and len(render_data.points) > len(render_data.indices)
        )
        legend = Legend(((GENERATED, "Generated"),) * has_generated, render_data.scale if render_data else None)
        metres_per_unit = scenes.visibility.scene.context.metres_per_unit if scenes.visibility else None
        self.hud.unit = next((unit for unit, unit_metres in UNITS.values() if unit_metres == metres_per_unit), "")
        self.show_legend(legend, scenes.status)

    def _paint_objects(self, pane: View, painter: QPainter) -> None:
        """Paint boxes as a 2D overlay: they are never occluded, cast no eye-dome shadow and move without a 3D
        render."""
        if not (objects := self._boxes.get_scene_boxes()):
            return
        screen_corners = project_to_screen(self, np.concatenate([item.box.corners for item in objects])).reshape(
            -1, 8, 2
        )
        low = np.fmin.reduce(screen_corners, axis=1)
        high = np.fmax.reduce(screen_corners, axis=1)
        display = self._scenes.display_options
        visible_indices = np.flatnonzero(((high > 0) & (low < (self.width(), self.height()))).all(axis=1))[
            :_MAX_PAINTED_OBJECTS
        ]
        for index in visible_indices[::-1]:
            item, color = objects[index], QColor(objects[index].color).darker(100 if display.dark else 120)
            if item.selected or (item.outlined and display.boxes):
                color.setAlpha(255 if item.selected else 170)
                paint_edges(painter, screen_corners[index][BOX_EDGES], color, 2 if item.selected else 1)
        tag_rects: list[QRectF] = []
        for index in visible_indices if display.names else ():
            item, anchor = objects[index], QPointF((low[index, 0] + high[index, 0]) / 2, max(low[index, 1], 24))
            if not any(map((tag_rect := compute_tag_rect(painter, item.title, anchor)).intersects, tag_rects)):
                tag_rects.append(tag_rect)
                paint_tag(painter, tag_rect, item.title, item.color, highlighted=item.selected)
