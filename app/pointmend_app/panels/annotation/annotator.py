"""Connects the annotation tools to the window's panes and pages."""

from typing import cast, get_args

import numpy as np
from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QCursor, QPainter
from PySide6.QtWidgets import QBoxLayout

from pointmend.geometry.scene.screen_selection import RegionShape, ScreenRegion
from pointmend.project.annotations.point_edits import get_stored_box
from pointmend.project.annotations.review_edits import get_review
from pointmend.project.reports.colors import MEASURED
from pointmend_app.panels.annotation.mode_bar import ModeBar, SceneModeBar
from pointmend_app.panels.annotation.scene_page import ScenePage
from pointmend_app.panels.panes.pages import PageStack
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.state.annotation.extraction import SelectionMode
from pointmend_app.state.display.layers import Layer
from pointmend_app.state.display.shapes import PointShape
from pointmend_app.state.display.views import PaneSetup
from pointmend_app.state.messages import Message
from pointmend_app.state.state import AppState
from pointmend_app.viewport.annotation.box_tool import BoxTool
from pointmend_app.viewport.annotation.click_tools import PointPickerTool, SelectTool
from pointmend_app.viewport.annotation.draw_tool import DrawBoxTool, intersect_ground
from pointmend_app.viewport.annotation.mirror_tool import PREVIEW_COLOR, MirrorTool
from pointmend_app.viewport.annotation.outlines import make_box_lines
from pointmend_app.viewport.annotation.pins import paint_pins
from pointmend_app.viewport.annotation.region_tool import RegionTool
from pointmend_app.viewport.ruler import Ruler
from pointmend_app.viewport.tool import Tool
from pointmend_app.viewport.view import View

_Modifier = Qt.KeyboardModifier
_CORRECTION_LAYOUT = (PaneSetup(Layer("scan")), PaneSetup(Layer("final")))


class Annotator(QObject):
    """Manages the single active tool on the visible page. With no active tool, a click in a scene selects an object."""

    pin_added = Signal()  # a pin was added and has no text yet

    def __init__(self, state: AppState, commands: Commands, pages: PageStack, ruler: Ruler) -> None:
        super().__init__(pages)
        self.pages, self._grid, self._commands, self._ruler = pages, pages.grid, commands, ruler
        self._workspace, self._views = state.workspace, state.views
        self.editor, self.scenes, self.cutter = state.editor, state.scenes, state.extractor
        self.boxes, self.mirror, self.crop = state.boxes, state.mirror, state.crop
        self.page = ScenePage(self._workspace, self.scenes, self.boxes, state.photos, commands)
        self.tools: dict[str, Tool] = {
            **{shape: RegionTool(shape, self._apply_region) for shape in get_args(RegionShape)},
            "box": BoxTool(self.boxes, self._repaint_overlays),
            "crop": BoxTool(self.crop, self._repaint_overlays, is_crop_box=True),
            "draw box": DrawBoxTool(self.scenes, state.box_placer.add_from_footprint),
            "pin": PointPickerTool("Click a point to pin a note to it · Esc ends", 1, self._add_pin),
            "mirror": MirrorTool(self.mirror, self._deactivate_tool),
            "level": PointPickerTool(
                "Click three points of the floor, or three feet, far apart · Esc ends", 3, self._level_scan
            ),
        }
        self._select_tool = SelectTool(self._handle_scene_click, self.cutter.step_level)
        self.scene_mode_bar = SceneModeBar(
            self._handle_mode_selected, self.scenes, self.cutter, commands, self.page.pane
        )
        self.scan_mode_bar = ModeBar(("erase", "erase generated"), self._handle_mode_selected)
        cast(QBoxLayout, self.page.layout()).insertWidget(0, self.scene_mode_bar)
        cast(QBoxLayout, pages.grid_page.layout()).insertWidget(0, self.scan_mode_bar)
        pages.addWidget(self.page)
        state.photos.changed.connect(commands.schedule_refresh)
        self._connect_signals()
        self._install_overlays()
        self._handle_tool_changed()

    @property
    def in_scene(self) -> bool:
        return self.pages.currentWidget() is self.page

    @property
    def can_edit(self) -> bool:
        """Whether a current scan exists and is on the visible page."""
        return (self.scenes.current if self.in_scene else self._workspace.current) is not None

    @property
    def mode_bar(self) -> ModeBar:
        return self.scene_mode_bar if self.in_scene else self.scan_mode_bar

    def is_tool_active(self, tool: str) -> bool:
        return self._grid.tool is self.tools[tool]

    def toggle_tool(self, tool: str) -> None:
        if tool == "crop" and not self.is_tool_active(tool):
            self.crop.initialise_box(self.boxes.box if self.can_edit else None)
        self._grid.set_tool(None if self.is_tool_active(tool) else self.tools[tool])

    def start_erasing(self, mode: str) -> None:
        """Select the erase `mode`, and activate the lasso unless a region tool is already active."""
        self.mode_bar.set_mode("subtract" if self.in_scene and mode == "erase" else mode)
        self._grid.set_tool(self._grid.tool if isinstance(self._grid.tool, RegionTool) else self.tools["lasso"])

    def show_scene(self, visible: bool = True) -> None:
        self._deactivate_tool()
        self.pages.setCurrentWidget(self.page if visible else self.pages.grid_page)
        self._handle_selection_changed()

    def show_initial_scene(self) -> None:
        """Show the scene page if every scan in the project belongs to a scene."""
        if self.scenes.names and all(record.scene for record in self._workspace.project.scans.values()):
            self.show_scene()

    def zoom_to_object(self) -> None:
        if self.in_scene and (corners := [item.box.corners for item in self.boxes.get_scene_boxes() if item.selected]):
            centroid = (world := np.concatenate(corners)).mean(axis=0)
            self.page.camera.fit_points(
                centroid + (world - centroid) * (2 if len(corners) == 1 else 1.1), self.page.pane.size()
            )

    def pick_ground_point(self) -> np.ndarray | None:
        pane = self.page.pane
        position = pane.mapFromGlobal(QCursor.pos())
        return (
            intersect_ground(pane, np.array([position.x(), position.y()]), self.scenes)
            if pane.rect().contains(position)
            else None
        )

    def release_resources(self) -> None:
        self.page.pane.release_resources()

    def _connect_signals(self) -> None:
        workspace = self._workspace
        self._grid.tool_changed.connect(self._handle_tool_changed)
        self._grid.panes_changed.connect(self._install_overlays)
        self.pages.currentChanged.connect(self._handle_tool_changed)
        self._ruler.changed.connect(self.page.pane.hud.update)
        workspace.selection_changed.connect(self._handle_selection_changed)
        workspace.current_changed.connect(self._show_box)
        self._views.layout_changed.connect(self._leave_scene)
        self.boxes.changed.connect(self._repaint_overlays)
        self.crop.changed.connect(self._repaint_overlays)
        self.mirror.changed.connect(self._show_mirror)
        self.scenes.opened.connect(self._handle_scene_opened)
        self.scenes.changed.connect(self._handle_scenes_changed)
        for signal in (self.scenes.changed, self.cutter.classes.changed, workspace.selection_changed):
            signal.connect(self._commands.schedule_refresh)

    def _deactivate_tool(self) -> None:
        self._grid.set_tool(None)

    def _leave_scene(self) -> None:
        if self.in_scene:
            self.show_scene(False)

    def _handle_scene_opened(self) -> None:
        self._deactivate_tool()
        self.pages.setCurrentWidget(self.page)

    def _handle_scenes_changed(self) -> None:
        if not self.scenes.names:
            self._leave_scene()
        if (self.is_tool_active("crop") and not self.crop.box) or (self.is_tool_active("mirror") and not self.can_edit):
            self._deactivate_tool()
        self._show_box()

    def _handle_selection_changed(self) -> None:
        """Show the scene of the selected object. Not called when an object becomes current through a removal."""
        snapshot = self.editor.current_snapshot
        if self.in_scene and snapshot and snapshot.record.scene not in (None, self.scenes.name):
            self.scenes.show_scene(snapshot.record.scene)

    def _handle_tool_changed(self) -> None:
        tool = self._grid.tool
        self._views.set_active(not self.in_scene)
        self.page.pane.set_tool(tool or self._select_tool)
        self.scan_mode_bar.setVisible(isinstance(tool, RegionTool))
        if self.in_scene and not isinstance(tool, RegionTool) and self.scene_mode_bar.mode == "erase generated":
            self.scene_mode_bar.set_mode("new")
        self.mirror.set_enabled(self.is_tool_active("mirror"))
        if self.is_tool_active("mirror") or (isinstance(tool, RegionTool) and self.mode_bar.mode == "erase generated"):
            self._show_final_layer()
        if tool or self.in_scene:
            # Key events reach the tool only through a focused pane.
            (self.page.pane if self.in_scene else self._grid.panes[0]).setFocus()
        self._show_box()

    def _handle_mode_selected(self, mode: str) -> None:
        if mode == "erase generated":
            self.start_erasing(mode)

    def _show_final_layer(self) -> None:
        """Show the final completion, because corrections apply to it."""
        if self.in_scene:
            self.scenes.set_display_options(generated=True, form="points")
        elif not any(setup.layer.kind == "final" for setup in self._views.panes):
            self._views.set_panes(_CORRECTION_LAYOUT)

    def _install_overlays(self) -> None:
        for pane in (*self._grid.panes, self.page.pane):
            if self._paint_pins not in pane.overlays:
                pane.overlays.append(self._paint_pins)
        self._show_box()

    def _paint_pins(self, pane: View, painter: QPainter) -> None:
        if self.can_edit and self.editor.current_snapshot:
            paint_pins(pane, painter, get_review(self.editor.current_snapshot).pins)

    def _show_box(self) -> None:
        """Show the user-defined box in the panes, unless the box tool is drawing it."""
        snapshot = self.editor.current_snapshot
        box = get_stored_box(snapshot) if snapshot and not (self.in_scene or self.is_tool_active("box")) else None
        for pane in self._grid.panes:
            if box or pane.canvas.get_group("box"):
                pane.show_shapes("box", [make_box_lines(box, MEASURED, 1.5)] if box else [])
        self._repaint_overlays()

    def _show_mirror(self) -> None:
        plane = self.mirror.plane
        preview = [PointShape(plane.reflected_points, plane.sample.origin, PREVIEW_COLOR, size=0.8)] if plane else []
        self.page.pane.show_shapes("mirror", preview if self.in_scene else [])
        for frame in self._grid.frames:
            frame.pane.show_shapes("mirror", preview if frame.setup.layer.kind == "final" else [])
        self._repaint_overlays()

    def _repaint_overlays(self) -> None:
        self._grid.repaint_huds()
        self.page.pane.hud.update()

    def _resolve_mode(self, modifiers: Qt.KeyboardModifier) -> str:
        if not self.can_edit and self.scene_mode_bar.mode in ("add", "subtract"):
            self.scene_mode_bar.set_mode("new")  # otherwise the user could not select a target object
        if self.in_scene and modifiers & (_Modifier.ShiftModifier | _Modifier.ControlModifier):
            return "add" if modifiers & _Modifier.ShiftModifier else "subtract"
        return self.mode_bar.mode

    def _handle_scene_click(self, pane: View, position: np.ndarray, modifiers: Qt.KeyboardModifier) -> None:
        if render_data := self.scenes.render_data:
            # Except in "new" mode, pick only measured points, which generated points often occlude.
            mode = cast(SelectionMode, self._resolve_mode(modifiers))
            points = render_data.points if mode == "new" else render_data.points[: len(render_data.indices)]
            if (index := pane.pick_index(position, points, render_data.origin)) is not None:
                self.cutter.handle_click(index, mode)

    def _apply_region(self, pane: View, region: ScreenRegion, modifiers: Qt.KeyboardModifier) -> None:
        mode = self._resolve_mode(modifiers)
        if mode in get_args(SelectionMode):
            self.cutter.select_region(region, cast(SelectionMode, mode))
        elif self._require_scan():
            (self.editor.erase_points if mode == "erase" else self.editor.erase_generated_points)(region.select_points)

    def _require_scan(self) -> bool:
        if not self.can_edit:
            self._workspace.post_message(Message("Choose an object first."))
        return self.can_edit

    def _add_pin(self, points: np.ndarray) -> None:
        if self._require_scan():
            self.editor.add_pin(points[0])
            self.pin_added.emit()

    def _level_scan(self, points: np.ndarray) -> None:
        self.editor.level_scan(points)
        self._deactivate_tool()
