"""Adds the docks to the window, and saves and restores their layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QByteArray, Qt
from PySide6.QtWidgets import QMainWindow, QMenu, QWidget

from pointmend_app.panels.docks.dock_area import DockArea

LEFT = Qt.DockWidgetArea.LeftDockWidgetArea
RIGHT = Qt.DockWidgetArea.RightDockWidgetArea
BOTTOM = Qt.DockWidgetArea.BottomDockWidgetArea
_AREA_NAMES = {LEFT: "Left", RIGHT: "Right", BOTTOM: "Bottom"}


@dataclass(frozen=True)
class DockSpec:
    """Docks with the same `area` are tabbed together, and the first is the initial tab."""

    name: str
    title: str
    area: Qt.DockWidgetArea
    panel: QWidget


class DockManager:
    """The bottom area starts collapsed, so that a new user sees only the panes and the Adapt button."""

    def __init__(self, window: QMainWindow, specs: Sequence[DockSpec], menu: QMenu) -> None:
        """Add a visibility toggle for each dock area to `menu`."""
        self._window = window
        self.panels: dict[str, Any] = {dock.name: dock.panel for dock in specs}
        self.dock_areas = {area: DockArea(name, collapsible=area == BOTTOM) for area, name in _AREA_NAMES.items()}
        self._areas = {dock.name: dock.area for dock in specs}
        self.layout_state = QByteArray()  # last saved while a project was open
        for dock in specs:
            self.dock_areas[dock.area].add_panel(dock.title, self.panels[dock.name])
        window.setCorner(Qt.Corner.BottomLeftCorner, LEFT)
        for area, dock_area in self.dock_areas.items():
            window.addDockWidget(area, dock_area)
            menu.addAction(dock_area.toggleViewAction())
        self.dock_areas[BOTTOM].expanded.connect(self._resize_bottom)

    def raise_dock(self, name: str) -> Any:
        """Show the panel `name` and return it."""
        self.dock_areas[self._areas[name]].raise_panel(self.panels[name])
        return self.panels[name]

    def reset_layout(self) -> None:
        for dock_area in self.dock_areas.values():
            dock_area.show()
        self._window.resizeDocks([self.dock_areas[LEFT], self.dock_areas[RIGHT]], [215, 270], Qt.Orientation.Horizontal)
        self.dock_areas[BOTTOM].set_collapsed(True)

    def show_docks(self) -> None:
        """Show the docks at their first tabs, because Metrics and Review would start measuring the new project."""
        for dock_area in self.dock_areas.values():
            dock_area.tabs.setCurrentIndex(0)
        if not self._window.restoreState(self.layout_state):
            self.reset_layout()
        self._enable_toggles(True)

    def _resize_bottom(self) -> None:
        height = max(250, round(0.33 * self._window.height()))
        self._window.resizeDocks([self.dock_areas[BOTTOM]], [height], Qt.Orientation.Vertical)

    def save_layout(self) -> None:
        self.layout_state = self._window.saveState()

    def hide_docks(self) -> None:
        for dock_area in self.dock_areas.values():
            dock_area.hide()
        self._enable_toggles(False)

    def _enable_toggles(self, enabled: bool) -> None:
        for dock_area in self.dock_areas.values():
            dock_area.toggleViewAction().setEnabled(enabled)
