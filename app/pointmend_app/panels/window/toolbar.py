"""The toolbar."""

from PySide6.QtCore import QSize, Qt
from PySide6.QtWidgets import QSizePolicy, QToolBar, QToolButton, QWidget

from pointmend_app.panels.widgets.basic import (
    escape_mnemonics,
    make_tool_button,
)
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.state.display.layer_rendering import COLORINGS
from pointmend_app.state.display.views import PRESETS, PaneController


class Toolbar(QToolBar):
    def __init__(self, views: PaneController, commands: Commands) -> None:
        super().__init__("Toolbar", movable=False, iconSize=QSize(20, 20))
        self.setObjectName("toolbar")
        self._views, self._commands = views, commands
        self.toggleViewAction().setVisible(False)
        self.addWidget(commands.make_tool_button("open folder", "Open"))
        self._add_actions("undo", "redo")
        self.addSeparator()
        self.panes = self._add_menu("View/Panes", "view-grid-outline", "What the panes show")
        self.coloring = self._add_menu("View/Colour By", "palette-outline", "What the colours mean")
        self.addSeparator()
        self._add_menu("View/Look From", "axis-arrow", "Standard views")
        self._add_actions("fit", "orthographic", "smaller", "larger", "ruler")
        if extra := [spec.name for spec in commands.specs.values() if spec.toolbar]:
            self.addSeparator()
            self._add_actions(*extra)
        spacer = QWidget()
        spacer.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self.addWidget(spacer)
        self._export_scans = self.addWidget(commands.make_tool_button("export", "Export"))
        self.export_scene = make_tool_button("export", "This scene's labels, or its objects", text="Export")
        self.export_scene.setIconSize(self.iconSize())
        self.export_scene.setMenu(commands.menus["Scene/Export"])
        self._export_scene = self.addWidget(self.export_scene)
        self._add_actions("shortcuts")
        self.update_buttons(views.coloring, in_scene=False)

    def _add_actions(self, *names: str) -> None:
        self.addActions([self._commands.actions[name] for name in names])

    def _add_menu(self, menu: str, icon_name: str, help: str) -> QToolButton:
        button = make_tool_button(icon_name, help)
        button.setIconSize(self.iconSize())
        button.setMenu(self._commands.menus[menu])
        self.addWidget(button)
        return button

    def update_buttons(self, coloring: str, *, in_scene: bool) -> None:
        self._export_scans.setVisible(not in_scene)
        self._export_scene.setVisible(in_scene)
        preset = next((name for name, panes in PRESETS.items() if panes == self._views.panes), "Custom panes")
        for button, text in ((self.panes, preset), (self.coloring, COLORINGS[coloring].title)):
            button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
            button.setText(escape_mnemonics(text))
