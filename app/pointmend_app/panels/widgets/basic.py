"""Shared widget and layout factories. All text is displayed as plain text, never as markup."""

import html
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt, QUrl
from PySide6.QtGui import QDesktopServices, QPainter, QPaintEvent, QWheelEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFormLayout,
    QLabel,
    QLayout,
    QMenu,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QStackedWidget,
    QToolButton,
    QWidget,
)

from pointmend_app.panels.widgets.theme import make_icon

STRETCH = None
LayoutItem = QWidget | QLayout | None


def set_properties[W: QWidget](widget: W, **properties: object) -> W:
    """Set the Qt `properties` on `widget` and return it."""
    for name, value in properties.items():
        getattr(widget, f"set{name[0].upper()}{name[1:]}")(value)
    return widget


def format_tooltip(text: str) -> str:
    """Return `text` as HTML-escaped rich text, which Qt word-wraps in a tooltip."""
    return f"<qt>{html.escape(text).replace(chr(10), '<br>')}</qt>" if text else ""


def escape_mnemonics(text: str) -> str:
    """Return `text` with "&" escaped, so that a menu or button title has no mnemonic."""
    return text.replace("&", "&&")


def open_directory(directory: Path) -> None:
    """Open `directory` in the system file manager."""
    QDesktopServices.openUrl(QUrl.fromLocalFile(directory))


def make_label(text: str = "", role: str = "", *, wrap: bool = False) -> QLabel:
    """Return a plain-text label. `role` is the style sheet role: "muted", "heading" or "display"."""
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    label.setProperty("role", role)
    return label


def make_button(
    text: str, on_click: Callable[[], object], icon_name: str = "", help: str = "", role: str = ""
) -> QPushButton:
    button = set_properties(QPushButton(escape_mnemonics(text), autoDefault=False), toolTip=format_tooltip(help))
    button.setProperty("role", role)
    if icon_name:
        button.setIcon(make_icon(icon_name, "white" if role == "primary" else None))
    button.clicked.connect(lambda: on_click())
    return button


def make_tool_button(
    icon_name: str, help: str, on_click: Callable[[], object] | None = None, text: str = ""
) -> QToolButton:
    """Return a tool button. If `on_click` is None, a click opens the button's menu."""
    button = set_properties(
        QToolButton(), toolTip=format_tooltip(help), text=escape_mnemonics(text), accessibleName=text or help
    )
    if icon_name:
        button.setIcon(make_icon(icon_name))
    if text:
        button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
    if on_click:
        button.clicked.connect(lambda: on_click())
    else:
        button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
    return button


def add_checkable_action(
    menu: QMenu, title: str, checked: bool, on_trigger: Callable[[], object], help: str = ""
) -> None:
    action = menu.addAction(escape_mnemonics(title))
    action.setCheckable(True)
    action.setChecked(checked)
    action.setToolTip(format_tooltip(help))
    action.triggered.connect(lambda: on_trigger())
    menu.setToolTipsVisible(bool(help) or menu.toolTipsVisible())


class ValueComboBox(QComboBox):
    """A combo box of Python values. `on_change` receives the value that the user selects."""

    def __init__(
        self, options: Iterable[tuple[str, Any]] = (), on_change: Callable[[Any], object] | None = None, help: str = ""
    ) -> None:
        super().__init__()
        self.setToolTip(format_tooltip(help))
        self._values: list[Any] = []
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.set_items(options)
        if on_change:
            self.currentIndexChanged.connect(lambda: on_change(self.value))

    @property
    def value(self) -> Any:
        return self._values[self.currentIndex()] if self.currentIndex() >= 0 else None

    def set_value(self, value: Any) -> None:
        if value in self._values:
            with QSignalBlocker(self):
                self.setCurrentIndex(self._values.index(value))

    def set_items(self, options: Iterable[tuple[str, Any]]) -> None:
        """Replace the (title, value) items, preserving the current value if it is in `options`."""
        options, current_value = list(options), self.value
        if options != [(self.itemText(row), value) for row, value in enumerate(self._values)]:
            with QSignalBlocker(self):
                self.clear()
                self._values = [value for _, value in options]
                self.addItems([title for title, _ in options])
            self.set_value(current_value)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # scrolling the panel must not change the value

    def limit_width(self) -> ValueComboBox:
        """Truncate long titles instead of widening the panel, and return `self`."""
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(6)
        return self


class ElidedLabel(QLabel):
    """A single-line label that elides its text to fit its width."""

    def __init__(self, text: str = "", role: str = "muted") -> None:
        super().__init__(text, textFormat=Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.contentsRect().width())
            painter.drawText(self.contentsRect(), self.alignment(), text)


class PlaceholderStack(QStackedWidget):
    """Shows either `content` or a placeholder text with `buttons`."""

    def __init__(self, content: QWidget, *buttons: QWidget) -> None:
        super().__init__()
        self.placeholder_label = make_label(role="muted", wrap=True)
        self.placeholder_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.addWidget(content)
        self.addWidget(
            make_container(
                make_column(STRETCH, self.placeholder_label, make_row(STRETCH, *buttons, STRETCH), STRETCH, margin=8)
            )
        )

    def set_placeholder(self, text: str) -> None:
        """Show the placeholder `text`, or the content if `text` is empty."""
        self.placeholder_label.setText(text)
        self.setCurrentIndex(bool(text))


def _make_box_layout(
    direction: QBoxLayout.Direction, items: Iterable[LayoutItem], margin: int, spacing: int
) -> QBoxLayout:
    layout = QBoxLayout(direction)
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(spacing)
    for item in items:
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item, int(isinstance(item, ElidedLabel | QStackedWidget)))
    return layout


def make_row(*items: LayoutItem, margin: int = 0, spacing: int = 6) -> QBoxLayout:
    return _make_box_layout(QBoxLayout.Direction.LeftToRight, items, margin, spacing)


def make_column(*items: LayoutItem, margin: int = 0, spacing: int = 6) -> QBoxLayout:
    layout = _make_box_layout(QBoxLayout.Direction.TopToBottom, items, margin, spacing)
    for index, item in enumerate(items):
        if isinstance(item, ElidedLabel):
            layout.setStretch(index, 0)
    return layout


def make_form(rows: Mapping[str, QWidget]) -> QFormLayout:
    """Return a form layout for `rows`, which maps titles to field widgets."""
    layout = QFormLayout(fieldGrowthPolicy=QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for title, widget in rows.items():
        layout.addRow(title, widget)
    return layout


def make_container(layout: QLayout) -> QWidget:
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def make_scroll_area(layout: QLayout) -> QScrollArea:
    area = QScrollArea(widgetResizable=True)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setWidget(make_container(layout))
    return area
