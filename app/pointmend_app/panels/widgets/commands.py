"""Builds menus, toolbar buttons and the shortcut list from `ActionSpec`s."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from PySide6.QtCore import QSize, Qt, QTimer
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QDialog, QMainWindow, QMenu, QPushButton, QToolButton, QTreeWidget, QTreeWidgetItem

from pointmend.errors import PointmendError
from pointmend_app.panels.widgets.basic import escape_mnemonics, format_tooltip, make_column, set_properties
from pointmend_app.panels.widgets.theme import make_icon
from pointmend_app.state.workspace import Workspace
from pointmend_app.viewport.annotation.box_tool import BOX_KEY_HELP

_MENU_TITLES = ("&File", "&Edit", "&Scan", "S&cene", "&Annotate", "&View", "&Model", "&Help")
_MOUSE_BINDINGS = {
    "Turn": "Left drag",
    "Pan": "Right or middle drag",
    "Zoom": "Wheel",
    "Point size": "Alt+Wheel",
    "Part, object or group, in a scene": "Shift+Wheel",
    "Standard views, in a scene": "Alt+digit, or the keypad",
    "Set the pivot": "Double click",
    "Navigate while a tool is on": "Hold Space",
}


def _is_always_enabled(context: object) -> bool:
    return True


@dataclass(frozen=True)
class ActionSpec[C]:
    """One action of the menus, toolbar and shortcut list.

    A `PointmendError` raised by `run` is reported to the user.
    """

    name: str
    menu: str  # "File", or "View/Theme" for a submenu
    title: str
    run: Callable[[C], object]
    keys: str = ""  # alternatives are separated by "; "
    icon: str = ""
    help: str = ""
    enabled: Callable[[C], object] = _is_always_enabled
    checked: Callable[[C], object] | None = None
    section: str = ""  # menu sections are divided by separators
    toolbar: bool = False


def _format_shortcuts(spec: ActionSpec[Any]) -> str:
    return " or ".join(
        QKeySequence(keys).toString(QKeySequence.SequenceFormat.NativeText) for keys in spec.keys.split("; ")
    )


class Commands:
    def __init__[C](
        self, window: QMainWindow, workspace: Workspace, specs: Sequence[ActionSpec[C]], get_context: Callable[[], C]
    ) -> None:
        """`get_context` is not called until the window is built, because the context's widgets depend on this
        object."""
        self._window, self._workspace, self._get_context = window, workspace, get_context
        self.specs: dict[str, ActionSpec[Any]] = {spec.name: spec for spec in specs}
        self.actions: dict[str, QAction] = {}
        self.menus: dict[str, QMenu] = {}
        self._sections: dict[str, str] = {}
        self._refresh_timer = QTimer(window, singleShot=True, interval=0)
        self._refresh_timer.timeout.connect(self.refresh_actions)
        for title in _MENU_TITLES:
            self.menus[title.replace("&", "")] = window.menuBar().addMenu(title)
        for spec in specs:
            self._add_action(spec)

    def trigger_action(self, name: str) -> None:
        try:
            self.specs[name].run(self._get_context())
        except PointmendError as error:
            self._workspace.report_error(error)
        self.refresh_actions()

    def refresh_actions(self) -> None:
        """Update the enabled and checked state of every action."""
        context = self._get_context()
        for name, spec in self.specs.items():
            self.actions[name].setEnabled(bool(spec.enabled(context)))
            if spec.checked:
                self.actions[name].setChecked(bool(spec.checked(context)))

    def schedule_refresh(self) -> None:
        self._refresh_timer.start()

    def make_tool_button(self, name: str, text: str = "") -> QToolButton:
        """Return a tool button for the action `name`, with optional `text` beside its icon."""
        button = QToolButton()
        if text:
            self.actions[name].setIconText(text)
            button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        button.setDefaultAction(self.actions[name])
        button.setIconSize(QSize(20, 20))
        return button

    def make_push_button(self, name: str, text: str) -> QPushButton:
        """Return a push button whose state is synchronised with the action `name`."""
        action = self.actions[name]
        button = QPushButton(action.icon(), text, autoDefault=False)
        button.setToolTip(action.toolTip())
        button.setCheckable(action.isCheckable())
        button.setFocusPolicy(Qt.FocusPolicy.TabFocus)

        def sync_state() -> None:
            button.setEnabled(action.isEnabled())
            button.setChecked(action.isChecked())

        def handle_click() -> None:
            self.trigger_action(name)
            sync_state()

        action.changed.connect(sync_state)
        button.clicked.connect(handle_click)
        return button

    def show_shortcuts(self) -> None:
        tree = set_properties(
            QTreeWidget(columnCount=2), headerHidden=True, selectionMode=QTreeWidget.SelectionMode.NoSelection
        )
        groups = {"Mouse": dict(_MOUSE_BINDINGS)}
        for spec in self.specs.values():
            if spec.keys:
                groups.setdefault(spec.menu.split("/")[0], {})[spec.title.rstrip("…")] = _format_shortcuts(spec)
        groups["While Adjusting a Box"] = BOX_KEY_HELP
        for title, rows in groups.items():
            heading, font = QTreeWidgetItem(tree, [title]), tree.font()
            font.setBold(True)
            heading.setFont(0, font)
            heading.addChildren([QTreeWidgetItem(list(cells)) for cells in rows.items()])
        tree.expandAll()
        tree.setColumnWidth(0, 270)
        dialog = set_properties(QDialog(self._window), windowTitle="Mouse and Keys")
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setLayout(make_column(tree, margin=8))
        dialog.resize(500, 620)
        dialog.show()

    def _get_menu(self, path: str, section: str) -> QMenu:
        """Return the menu at `path`, creating it if needed, and add a separator if `section` has changed."""
        if path not in self.menus:
            parent, _, title = path.rpartition("/")
            self.menus[path] = self._get_menu(parent, section).addMenu(title)
        if self._sections.setdefault(path, section) != section:
            self._sections[path] = section
            self.menus[path].addSeparator()
        return self.menus[path]

    def _add_action(self, spec: ActionSpec[Any]) -> None:
        action = self.actions[spec.name] = QAction(escape_mnemonics(spec.title), self._window)
        action.setShortcuts([QKeySequence(keys) for keys in spec.keys.split("; ") if keys])
        action.setCheckable(spec.checked is not None)
        title = spec.title.rstrip("…") + (f" ({_format_shortcuts(spec)})" if spec.keys else "")
        action.setToolTip(format_tooltip(f"{title}\n{spec.help}".strip()))
        action.setStatusTip(spec.help)
        if spec.icon:
            action.setIcon(make_icon(spec.icon))
            action.setIconVisibleInMenu(spec.checked is None)
        action.triggered.connect(partial(lambda name, *_: self.trigger_action(name), spec.name))
        self._get_menu(spec.menu, spec.section).addAction(action)
