"""Light and dark themes, and icons that use their colours."""

from pathlib import Path
from string import Template
from typing import Literal

import qtawesome
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QIcon, QPalette
from PySide6.QtWidgets import QApplication

from pointmend_app.state.preferences import Preferences

Theme = Literal["system", "light", "dark"]

_LIGHT_COLORS = {
    "window": "#f1f3f5", "base": "#ffffff", "stripe": "#f7f8fa", "button": "#fbfcfd", "line": "#d3d8de",
    "text": "#1f2630", "muted": "#5f6b7a", "faint": "#a4adb8", "accent": "#1470cc", "selected": "#dbeafa",
    "hover": "#e4e8ed", "info": "#e1eefb", "warning": "#fdf1d6", "error": "#fce3e1",
}  # fmt: skip
_DARK_COLORS = {
    "window": "#262a31", "base": "#1b1e23", "stripe": "#20242a", "button": "#32373f", "line": "#3d434d",
    "text": "#e3e7ec", "muted": "#9ca6b3", "faint": "#616a76", "accent": "#2b7fdb", "selected": "#243e5c",
    "hover": "#363c45", "info": "#213a55", "warning": "#4d3f1b", "error": "#572a29",
}  # fmt: skip
_Role = QPalette.ColorRole
_PALETTE_ROLES = {
    "window": (_Role.Window,),
    "base": (_Role.Base, _Role.ToolTipBase),
    "stripe": (_Role.AlternateBase,),
    "button": (_Role.Button, _Role.Light),
    "line": (_Role.Mid, _Role.Dark, _Role.Shadow),
    "selected": (_Role.Midlight,),
    "text": (_Role.Text, _Role.WindowText, _Role.ButtonText, _Role.ToolTipText),
    "muted": (_Role.PlaceholderText,),
    "accent": (_Role.Highlight, _Role.Link, _Role.Accent),
}
_STYLE_DIRECTORY = Path(__file__).with_name("style")
_STYLE_SHEET_TEMPLATE = Template((_STYLE_DIRECTORY / "theme.qss").read_text("utf-8"))

# Icons read these colours on every paint, so mutating them restyles all icons.
_ICON_COLOR, _DISABLED_ICON_COLOR = QColor(), QColor()


def make_icon(name: str, color: str | None = None) -> QIcon:
    """Return the Material Design Icons 6 icon `name`."""
    return qtawesome.icon(f"mdi6.{name}", color=color or _ICON_COLOR, color_disabled=_DISABLED_ICON_COLOR)


def set_theme(preferences: Preferences, theme: Theme) -> None:
    preferences.theme = theme
    apply_theme(theme)


def apply_theme(theme: Theme) -> None:
    app = QApplication.instance()
    assert isinstance(app, QApplication)
    system_is_dark = app.styleHints().colorScheme() == Qt.ColorScheme.Dark
    colors = _DARK_COLORS if theme == "dark" or (theme == "system" and system_is_dark) else _LIGHT_COLORS
    style_sheet = _STYLE_SHEET_TEMPLATE.substitute(colors, directory=_STYLE_DIRECTORY.as_posix())
    if style_sheet == app.styleSheet():
        return
    palette = QPalette(QColor(colors["button"]), QColor(colors["window"]))
    for name, roles in _PALETTE_ROLES.items():
        for role in roles:
            palette.setColor(role, QColor(colors[name]))
    palette.setColor(_Role.HighlightedText, QColor("white"))
    for role in _PALETTE_ROLES["text"]:
        palette.setColor(QPalette.ColorGroup.Disabled, role, QColor(colors["faint"]))
    _ICON_COLOR.setRgb(QColor(colors["text"]).rgb())
    _DISABLED_ICON_COLOR.setRgb(QColor(colors["faint"]).rgb())
    if not app.styleSheet():
        app.setStyle("Fusion")
    app.setPalette(palette)
    app.setStyleSheet(style_sheet)
