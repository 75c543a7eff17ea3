"""A settings form generated from a method's config dataclass."""

from dataclasses import Field, asdict, fields
from typing import Any, Literal, get_args, get_origin

from PySide6.QtCore import Signal
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QCheckBox, QDoubleSpinBox, QLineEdit, QSpinBox, QWidget

from pointmend.errors import log_and_suppress
from pointmend.learning.config import RunConfig
from pointmend_app.panels.widgets.basic import (
    ValueComboBox,
    format_tooltip,
    make_button,
    make_column,
    make_container,
    make_form,
    make_label,
)

_MAX_INT32 = 2**31 - 1


class _IntegerSpinBox(QSpinBox):
    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # scrolling the form must not change the value


def _make_editor(field: Field) -> QWidget:
    if get_origin(field.type) is Literal:
        return ValueComboBox((str(option), option) for option in get_args(field.type)).limit_width()
    if field.type is int:
        return _IntegerSpinBox(
            minimum=int(field.metadata["minimum"]), maximum=int(min(field.metadata["maximum"], _MAX_INT32))
        )
    # Loss weights and learning rates span too many orders of magnitude for a spin box.
    return QCheckBox() if field.type is bool else QLineEdit()


def _set_editor_value(editor: QWidget, value: Any) -> None:
    match editor:
        case ValueComboBox():
            editor.set_value(value)
        case QSpinBox() | QDoubleSpinBox():
            editor.setValue(value)
        case QCheckBox():
            editor.setChecked(value)
        case QLineEdit():
            editor.setText(str(value))


def _get_editor_value(editor: Any, field: Field) -> Any:
    match editor:
        case ValueComboBox():
            return editor.value
        case QSpinBox() | QDoubleSpinBox():
            return editor.value()
        case QCheckBox():
            return editor.isChecked()
    with log_and_suppress(ValueError):
        return float(editor.text()) if field.type is float else editor.text().strip()
    return editor.text()  # config validation rejects it and reports the expected type


class ConfigForm(QWidget):
    """The advanced settings. `minutes_editor` is not in the layout: the owner places it where it is always visible."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._config_class: type[RunConfig] = RunConfig
        self.editors: dict[str, QWidget] = {}
        self.minutes_editor = QDoubleSpinBox(minimum=0.1, maximum=100_000, decimals=1, suffix=" min")
        self.minutes_editor.valueChanged.connect(self.changed)
        self.preset_combo = ValueComboBox(on_change=self._load_preset, help="A named group of settings.").limit_width()
        self._form = make_form({"Preset": self.preset_combo})
        self._form.setVerticalSpacing(4)
        self._form.setContentsMargins(0, 0, 0, 0)
        self.advanced_widget = make_container(self._form)
        self.advanced_widget.hide()
        self.advanced_button = make_button(
            "Advanced",
            lambda: self.advanced_widget.setVisible(self.advanced_button.isChecked()),
            "tune-variant",
            role="row",
        )
        self.advanced_button.setCheckable(True)
        self.setLayout(make_column(self.advanced_button, self.advanced_widget))

    def set_config_class(self, config_class: type[RunConfig]) -> None:
        duration_settings = {name: value for name, value in self.get_settings().items() if name in ("minutes", "steps")}
        self._config_class = config_class
        while self._form.rowCount() > 1:
            self._form.removeRow(1)
        self.editors = {"minutes": self.minutes_editor}
        for field in fields(config_class):
            editor = self.editors.setdefault(field.name, _make_editor(field))
            editor.setToolTip(format_tooltip(field.metadata["help"]))
            if field.name not in ("minutes", "device"):  # the device is a window-wide setting
                label = make_label(field.name.replace("_", " ").capitalize(), wrap=True)
                label.setToolTip(editor.toolTip())
                editor.setMinimumWidth(70)
                self._form.addRow(label, editor)
                if isinstance(editor, QSpinBox):
                    editor.setSpecialValueText("By the clock" * (field.name == "steps"))
                    editor.valueChanged.connect(self.changed)
                elif isinstance(editor, QLineEdit):
                    editor.textChanged.connect(self.changed)
        self.preset_combo.set_items([("Defaults", None), *((name, name) for name in config_class.presets)])
        self.preset_combo.set_value(None)
        self._load_preset(None)
        for key, value in duration_settings.items():  # so that methods are compared at equal duration
            _set_editor_value(self.editors[key], value)

    def get_settings(self) -> dict[str, Any]:
        """Return the editors' values by field name, without validation."""
        return {
            field.name: _get_editor_value(self.editors[field.name], field)
            for field in fields(self._config_class)
            if self.editors
        }

    def get_validated_settings(self) -> dict[str, Any]:
        return asdict(self._config_class.from_settings(**self.get_settings()))

    def load_settings(self, config: RunConfig) -> None:
        for name, value in asdict(config).items():
            _set_editor_value(self.editors[name], value)
        self.changed.emit()

    def _load_preset(self, preset: str | None) -> None:
        self.load_settings(self._config_class.from_settings(preset))
