"""The bar above the panes that selects the edit mode for clicks and regions."""

from collections.abc import Callable, Sequence
from typing import cast

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QBoxLayout, QToolButton, QWidget

from pointmend.scenes.segments import LEVELS
from pointmend_app.panels.widgets.basic import STRETCH, ValueComboBox, escape_mnemonics, make_row, make_tool_button
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.state.annotation.classes import KEY_COUNT
from pointmend_app.state.annotation.extraction import ObjectExtractor
from pointmend_app.state.annotation.scenes import SceneController

MODES = {
    "new": ("New", "shape-square-rounded-plus", "Cut the points out as an object of their own."),
    "add": ("Add", "plus", "Add the points to the current object. Or hold Shift."),
    "subtract": ("Subtract", "minus", "Give the current object's points back to the scene. Or hold Ctrl."),
    "erase": ("Erase Scan Points", "eraser", "Erase measured points. The completion follows."),
    "erase generated": (
        "Erase Generated",
        "eraser-variant",
        "Erase generated points. The next run learns that nothing is there.",
    ),
}


class ModeBar(QWidget):
    def __init__(self, modes: Sequence[str], on_select: Callable[[str], object], *trailing_widgets: QWidget) -> None:
        super().__init__()
        self.buttons: dict[str, QToolButton] = {}
        for mode in modes:
            title, icon_name, help = MODES[mode]
            button = self.buttons[mode] = make_tool_button(icon_name, help, lambda mode=mode: on_select(mode), title)  # type: ignore[misc]
            button.setCheckable(True)
            button.setAutoExclusive(True)
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.set_mode(modes[0])
        self.setLayout(make_row(*self.buttons.values(), STRETCH, *trailing_widgets, spacing=4))

    @property
    def mode(self) -> str:
        return next(mode for mode, button in self.buttons.items() if button.isChecked())

    def set_mode(self, mode: str) -> None:
        self.buttons[mode].setChecked(True)


class SceneModeBar(ModeBar):
    """A mode bar with selectors for the class of new objects and the current object's segmentation level."""

    def __init__(
        self,
        on_select: Callable[[str], object],
        scenes: SceneController,
        cutter: ObjectExtractor,
        commands: Commands,
        view: QWidget,
    ) -> None:
        """`view` regains the keyboard focus after a selection."""
        level = ValueComboBox(
            ((level.capitalize(), level) for level in LEVELS),
            cutter.set_level,
            "How much the current object's clicks take. Shift with the wheel steps through these.",
        )
        trailing_widgets = map(commands.make_tool_button, ("zoom to object", "open object"))
        super().__init__(("new", "add", "subtract", "erase generated"), on_select, level, *trailing_widgets)
        self._cutter, self._commands, self.level = cutter, commands, level
        self.class_combo = ValueComboBox(
            on_change=cutter.classes.select_category, help="The class of new objects, on the keys 0 to 9."
        )
        self.class_combo.limit_width().setMinimumWidth(125)
        cast(QBoxLayout, self.layout()).insertWidget(0, self.class_combo)
        for combo in (self.level, self.class_combo):
            combo.activated.connect(lambda: view.setFocus())
        for signal in (scenes.changed, cutter.classes.changed):
            signal.connect(self._update_controls)
        self._update_controls()

    def _update_controls(self) -> None:
        classes = self._cutter.classes
        options = [
            ("0  Any class", None),
            *((f"{key}  {name}", name) for key, name in enumerate(classes.categories, 1)),
        ]
        self.class_combo.set_items(options)
        self.class_combo.set_value(classes.selected)
        self.level.setEnabled(self._cutter.level is not None)
        self.level.set_value(self._cutter.level or "object")
        for key in range(1, KEY_COUNT + 1):
            for action in (self._commands.actions[f"{prefix} {key}"] for prefix in ("class", "relabel")):
                action.setText(escape_mnemonics(classes.get_category(key) or ""))
                action.setVisible(classes.get_category(key) is not None)
