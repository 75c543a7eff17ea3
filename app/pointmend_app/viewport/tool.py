"""The base class of tools, which handle a pane's mouse and key events."""

import numpy as np
from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QKeyEvent, QMouseEvent, QPainter, QWheelEvent
from PySide6.QtWidgets import QApplication, QWidget

from pointmend_app.viewport.view import View

_COMMAND_MODIFIERS = (
    Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.AltModifier | Qt.KeyboardModifier.MetaModifier
)


def get_event_position(event: QMouseEvent | QWheelEvent) -> np.ndarray:
    """Return the (2,) position of `event`, in logical pixels from the pane's top left corner."""
    return np.array([event.position().x(), event.position().y()])


def request_focus(view: QWidget) -> None:
    """Give `view` the keyboard focus, unless a text input has it."""
    focused = QApplication.focusWidget()
    if focused is None or not focused.testAttribute(Qt.WidgetAttribute.WA_InputMethodEnabled):
        view.setFocus()


def override_shortcut(event: QEvent, keys: frozenset[Qt.Key]) -> bool:
    """Accept a `ShortcutOverride` event for one of `keys`, which bypasses window shortcuts. Return whether accepted."""
    is_override = event.type() == QEvent.Type.ShortcutOverride and isinstance(event, QKeyEvent)
    if is_override and event.key() in keys and not event.modifiers() & _COMMAND_MODIFIERS:  # type: ignore[attr-defined]
        event.accept()
        return True
    return False


class Tool:
    """Handlers return True to consume the event. Otherwise, and while Space is held, the pane navigates."""

    cursor = Qt.CursorShape.CrossCursor
    hint = ""  # one line of help, for the status bar
    keys: frozenset[Qt.Key] = frozenset()  # passed to `handle_key` even if they are window shortcuts

    def handle_press(self, pane: View, event: QMouseEvent) -> bool:
        return False

    def handle_move(self, pane: View, event: QMouseEvent) -> bool:
        """Handle a mouse move, with or without a pressed button."""
        return False

    def handle_release(self, pane: View, event: QMouseEvent) -> bool:
        return False

    def handle_click(self, pane: View, event: QMouseEvent) -> None:
        """Handle the release after an unconsumed press that did not start a drag."""

    def handle_double_click(self, pane: View, event: QMouseEvent) -> bool:
        return False

    def handle_wheel(self, pane: View, event: QWheelEvent) -> bool:
        return False

    def handle_key(self, pane: View, event: QKeyEvent) -> bool:
        return False

    def paint_overlay(self, pane: View, painter: QPainter) -> None:
        """Draw over `pane`, in logical pixels. `pane.hud.update()` triggers this without rendering the points."""

    def handle_deactivate(self, pane: View) -> None:
        """Handle the replacement of this tool in `pane`."""
