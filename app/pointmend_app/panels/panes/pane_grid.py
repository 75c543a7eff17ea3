"""The grid of panes that share one camera."""

import math

import numpy as np
from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QGridLayout, QWidget

from pointmend.geometry.frame import make_upright_axes
from pointmend.project.annotations.levelling import get_upright_axes
from pointmend.project.reports.thumbnail import select_view_axes
from pointmend_app.panels.panes.pane_frame import PaneFrame
from pointmend_app.state.display.layer_rendering import (
    LayerRenderData,
    apply_color_scale,
    compute_bounding_sphere,
    compute_shared_scale,
    overlay_layers,
)
from pointmend_app.state.display.layers import LAYER_TYPES, Layer
from pointmend_app.state.display.shapes import ColorScale
from pointmend_app.state.display.views import MAX_PANE_COUNT
from pointmend_app.state.learning.models import add_source_kept_note
from pointmend_app.state.state import AppState
from pointmend_app.viewport.camera import Camera
from pointmend_app.viewport.pane import Pane
from pointmend_app.viewport.tool import Tool

_FLICKER_INTERVAL_MS = 600
_MIN_PANE_WIDTH = 200  # pixels needed for a pane's title and legend
LAYER_GROUP = "layer"  # the shape group that the grid sets in each pane


class PaneGrid(QWidget):
    tool_changed = Signal()
    panes_changed = Signal()

    def __init__(self, state: AppState) -> None:
        super().__init__()
        self._state, self._views = state, state.views
        self.camera = Camera(self)
        self.frames: list[PaneFrame] = []
        self.tool: Tool | None = None
        self.show_guides = True
        self._scan_name: str | None = None  # the scan that `_layer_data` belongs to
        self._layer_data: dict[Layer, LayerRenderData] = {}
        self._render_keys: dict[PaneFrame, tuple] = {}
        self._column_count = 0
        self._showing_second = False
        self._grid = QGridLayout(self)
        self._grid.setSpacing(4)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self.flicker_timer = QTimer(self, interval=_FLICKER_INTERVAL_MS)
        self.flicker_timer.timeout.connect(self._toggle_flicker)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self._views.layout_changed.connect(self._sync_frames)
        self._views.drawn.connect(self._update_panes)
        state.workspace.reset.connect(self._reset_scan)
        self._sync_frames()

    @property
    def panes(self) -> list[Pane]:
        return [frame.pane for frame in self.frames]

    def set_tool(self, tool: Tool | None) -> None:
        """Set the active `tool` of every pane; None deactivates it."""
        self.tool = tool
        for pane in self.panes:
            pane.set_tool(tool)
        self.tool_changed.emit()

    def set_guides(self, visible: bool) -> None:
        self.show_guides = visible
        for pane in self.panes:
            pane.hud.show_guides = visible
        self.repaint_huds()

    def repaint_huds(self) -> None:
        for pane in self.panes:
            pane.hud.update()

    def fit_view(self) -> None:
        if sphere := compute_bounding_sphere(list(self._layer_data.values())):
            self.camera.fit_sphere(*sphere)

    def release_resources(self) -> None:
        self.flicker_timer.stop()
        self._views.layout_changed.disconnect(self._sync_frames)
        self._views.drawn.disconnect(self._update_panes)
        self._truncate_frames(0)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._update_layout()

    def _truncate_frames(self, count: int) -> None:
        while len(self.frames) > count:
            frame = self.frames.pop()
            self._render_keys.pop(frame, None)
            self._grid.removeWidget(frame)
            frame.pane.release_resources()
            frame.hide()
            frame.deleteLater()

    def _sync_frames(self) -> None:
        setups = self._views.panes
        if len(setups) != len(self.frames):
            self._truncate_frames(len(setups))
            for index in range(len(self.frames), len(setups)):
                self.frames.append(PaneFrame(index, self._views, self._state.models, self.camera))
                self.frames[-1].pane.set_tool(self.tool)
            self.set_guides(self.show_guides)
            self._column_count = 0
            self._update_layout()
            self.panes_changed.emit()
        self.flicker_timer.start() if any(setup.flicker for setup in setups) else self.flicker_timer.stop()

    def _update_layout(self) -> None:
        """Lay out the panes with the column count that maximises their shorter side, preferring full rows."""
        count = len(self.frames)

        def score_layout(column_count: int) -> float:
            pane_size = min(self.width() / column_count, self.height() / math.ceil(count / column_count) - 28)
            is_wide_enough = column_count == 1 or self.width() / column_count >= _MIN_PANE_WIDTH
            return pane_size * (1 if count % column_count == 0 else 0.72) * (1 if is_wide_enough else 0.3)

        column_count = max(range(count, 0, -1), key=score_layout, default=0)
        if column_count != self._column_count:
            self._column_count = column_count
            for frame_index, frame in enumerate(self.frames):
                self._grid.addWidget(frame, *divmod(frame_index, column_count))
            for index in range(MAX_PANE_COUNT):
                self._grid.setColumnStretch(index, int(index < column_count))
                self._grid.setRowStretch(index, int(index * column_count < count))

    def _reset_scan(self) -> None:
        self._scan_name, self._layer_data, self.camera.user_rotated = None, {}, False

    def _toggle_flicker(self) -> None:
        self._showing_second = not self._showing_second
        self._update_panes()

    def _update_panes(self) -> None:
        views, workspace = self._views, self._state.workspace
        scan_changed = workspace.current != self._scan_name
        # Retain the previous render data of the same scan until its replacement is ready, to avoid flicker.
        previous = {} if scan_changed else self._layer_data
        layers = [layer for setup in views.panes for layer in setup.layers]
        self._layer_data = {
            layer: data for layer in layers if (data := views.get_render_data(layer) or previous.get(layer))
        }
        self._scan_name = workspace.current
        if self._layer_data != previous:
            self._update_camera(
                is_first=not any(data.shapes for data in previous.values()),
                has_new_layers=bool(self._layer_data.keys() - previous.keys()),
            )
        scale = compute_shared_scale(list(self._layer_data.values()), views.coloring)
        shown_messages: set[str] = set()
        for frame in self.frames:
            shown_messages.add(self._update_pane(frame, scale, shown_messages))

    def _update_camera(self, *, is_first: bool, has_new_layers: bool) -> None:
        """Fit the camera to a scan's first layer, and again for new layers unless the user has panned or zoomed."""
        camera, layers = self.camera, [data for data in self._layer_data.values() if data.shapes]
        if not layers or self._scan_name is None:
            return
        # A completion provides the estimated up vector of a tilted scan.
        declared = get_upright_axes(self._state.workspace.get_snapshot(self._scan_name))
        up_vectors = (data.up for data in layers if data.up is not None)
        upright = make_upright_axes(next(up_vectors, declared[2]))
        if not (is_first or has_new_layers) and np.array_equal(upright, camera.upright):
            return  # an edit must not move the camera
        camera.set_upright(upright)
        if not camera.user_rotated:
            camera.axes = select_view_axes(layers[0].framing_points, camera.upright)
        if is_first or (camera.pivot is camera.origin and camera.half_extent == camera.radius):
            self.fit_view()

    def _format_title(self, layer: Layer) -> str:
        data = self._layer_data.get(layer)
        title = self._views.format_title(layer)
        return add_source_kept_note(title) if data and data.source_kept else title

    def _update_pane(self, frame: PaneFrame, scale: ColorScale | None, shown_messages: set[str]) -> str:
        """Update the pane of `frame` and return its message. A message in `shown_messages` is not displayed again."""
        views, setup = self._views, frame.setup
        layer = setup.second if setup.second and setup.flicker and self._showing_second else setup.layer
        title, data = self._format_title(layer), self._layer_data.get(layer)
        overlay = self._layer_data.get(setup.second) if setup.second and not setup.flicker else None
        if setup.second:
            prefix = "A" if layer is setup.layer else "B"
            title = f"{prefix}: {title}" if setup.flicker else f"{title} + {self._format_title(setup.second)}"
        frame.set_title(title)
        message = data.message if data else "Reading…" if LAYER_TYPES[layer.kind].requires == "scan" else "Completing…"
        if (key := (data, overlay, scale, title, message in shown_messages)) != self._render_keys.get(frame):
            self._render_keys[frame] = key
            combined = data or LayerRenderData(message=message)
            if overlay and setup.second:
                combined = overlay_layers(combined, overlay, views.format_title(setup.second))
            shapes, legend = apply_color_scale(combined, scale)
            frame.pane.show_shapes(LAYER_GROUP, shapes)
            frame.pane.show_legend(legend, "" if data and combined.message in shown_messages else combined.message)
        return message
