"""A non-modal message banner. It overlays the panes, so showing it does not change the layout."""

from PySide6.QtCore import QEvent, QObject, Qt, QTimer
from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import QApplication, QDialog, QFrame, QPlainTextEdit, QSizePolicy, QWidget

from pointmend_app.panels.widgets.basic import (
    STRETCH,
    make_button,
    make_column,
    make_label,
    make_row,
    make_tool_button,
    set_properties,
)
from pointmend_app.panels.widgets.theme import make_icon
from pointmend_app.state.messages import Message

_ICONS = {"info": "information-outline", "warning": "alert-outline", "error": "alert-circle-outline"}
_INFO_TIMEOUT_MS = 12_000
_MAX_WIDTH, _MARGIN, _BOTTOM_OFFSET = 760, 12, 40  # pixels; the offset clears the navigator bar


def show_text(parent: QWidget, title: str, text: str) -> QDialog:
    """Open and return a dialog that shows `text` read-only, with a copy button."""
    dialog = set_properties(QDialog(parent), windowTitle=title)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    view = QPlainTextEdit(text, readOnly=True)
    view.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
    copy_button = make_button("Copy", lambda: QApplication.clipboard().setText(text), "content-copy")
    dialog.setLayout(make_column(view, make_row(copy_button, STRETCH, make_button("Close", dialog.close)), margin=12))
    dialog.resize(720, 380)
    dialog.show()
    return dialog


class Banner(QFrame):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._host = parent
        parent.installEventFilter(self)
        self.message: Message | None = None
        self.text = make_label(wrap=True)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.text.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.action_button = make_button("", self._trigger_action)
        self.action_button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.details_button = make_button("Details", self._show_details)
        self._icon = make_tool_button("", "", lambda: None)
        self._icon.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self._icon.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._timer = QTimer(self, singleShot=True, interval=_INFO_TIMEOUT_MS)
        self._timer.timeout.connect(self.dismiss_message)
        layout = make_row(
            self._icon,
            self.text,
            self.action_button,
            self.details_button,
            make_tool_button("close", "Dismiss", self.dismiss_message),
            margin=5,
            spacing=8,
        )
        layout.setStretchFactor(self.text, 1)
        self.setLayout(layout)
        self.setStyleSheet("Banner { border: 1px solid palette(mid) }")
        self.hide()

    def show_message(self, message: Message) -> None:
        self.message = message
        self.text.setText(message.text)
        self._icon.setIcon(make_icon(_ICONS[message.level]))
        self.action_button.setText(message.action[0] if message.action else "")
        self.action_button.setVisible(message.action is not None)
        self.details_button.setVisible(bool(message.details))
        self.setProperty("role", message.level)
        self.style().polish(self)
        self._update_geometry()
        self.show()
        self.raise_()
        self._timer.start() if message.level == "info" and not message.action else self._timer.stop()

    def dismiss_message(self) -> None:
        self.message = None
        self.hide()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize and self.message:
            self._update_geometry()
        return False

    def _update_geometry(self) -> None:
        layout, host_size = self.layout(), self._host.size()
        assert layout is not None
        layout.invalidate()
        preferred_width = (
            layout.sizeHint().width() + self.text.fontMetrics().horizontalAdvance(self.text.text()) + _MARGIN
        )
        width = min(preferred_width, _MAX_WIDTH, host_size.width() - 2 * _MARGIN)
        height = min(layout.totalHeightForWidth(width), host_size.height() // 2)
        self.setGeometry((host_size.width() - width) // 2, host_size.height() - _BOTTOM_OFFSET - height, width, height)

    def _trigger_action(self) -> None:
        if self.message and (action := self.message.action):
            self.dismiss_message()
            action[1]()

    def _show_details(self) -> None:
        if self.message:
            show_text(self.window(), "Details", f"{self.message.text}\n\n{self.message.details}")
