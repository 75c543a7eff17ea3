"""A numeric form for box size, position and orientation. Each edit applies to all selected boxes."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QDoubleSpinBox, QGridLayout, QSizePolicy, QWidget
from scipy.spatial.transform import Rotation

from pointmend.formats.raw_data import MAX_COORDINATE
from pointmend.geometry.box import Box
from pointmend.geometry.scene.box_fitting import move_box_face
from pointmend_app.panels.widgets.basic import make_label, set_properties
from pointmend_app.state.annotation.boxes import BoxEditor

_FIELD_TITLES = (("Length", "Width", "Height"), ("X", "Y", "Z"), ("Heading", "Pitch", "Roll"))


def _compute_euler_angles(box: Box, upright: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # gimbal lock at 90° pitch: any yaw/roll split is valid
        return Rotation.from_matrix(upright @ box.axes.T).as_euler("ZYX", degrees=True)


def _set_extent(axis: int, value: float, box: Box) -> Box:
    """Return `box` with the extent `value` along `axis`, preserving its bottom face and horizontal centre."""
    resized = move_box_face(box, axis, 1, value - box.size[axis])
    return resized if axis == 2 else replace(resized, centre=box.centre)


def _set_centre(axis: int, value: float, box: Box) -> Box:
    return replace(box, centre=np.where(np.arange(3) == axis, value, box.centre))


def _set_angle(upright: np.ndarray, axis: int, value: float, box: Box) -> Box:
    angles = np.where(np.arange(3) == axis, value, _compute_euler_angles(box, upright))
    return replace(box, axes=Rotation.from_euler("ZYX", angles, degrees=True).as_matrix().T @ upright)


class _FocusSpinBox(QDoubleSpinBox):
    def wheelEvent(self, event: QWheelEvent) -> None:
        # Scrolling the panel must not change the value.
        super().wheelEvent(event) if self.hasFocus() else event.ignore()


class BoxForm(QWidget):
    return_pressed = Signal()

    def __init__(self, boxes: BoxEditor) -> None:
        super().__init__()
        self._boxes, self._upright = boxes, np.eye(3)
        self.fields: dict[str, QDoubleSpinBox] = {}
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(1)
        for row, titles in enumerate(_FIELD_TITLES):
            for axis, title in enumerate(titles):
                field = self.fields[title] = set_properties(_FocusSpinBox(), keyboardTracking=False, wrapping=row == 2)
                field.setAccessibleName(title)
                field.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
                field.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
                field.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
                field.setRange(*((0, MAX_COORDINATE), (-MAX_COORDINATE, MAX_COORDINATE), (-180, 180))[row])
                field.setSuffix("°" if row == 2 else "")
                field.valueChanged.connect(partial(self._apply_value, row, axis))
                field.lineEdit().returnPressed.connect(self.return_pressed, Qt.ConnectionType.QueuedConnection)
                grid.addWidget(make_label(title, "muted"), 2 * row, axis)
                grid.addWidget(field, 2 * row + 1, axis)
                grid.setColumnStretch(axis, 1)

    def set_box(self, box: Box | None, upright: np.ndarray) -> None:
        """Display `box`, with Euler angles relative to the `upright` frame."""
        self.setEnabled(box is not None)
        if box is None:
            return
        self._upright, decimals = upright, int(np.clip(3 - np.log10(box.diagonal or 1), 0, 9))
        for row, values in enumerate((box.size, box.centre, _compute_euler_angles(box, upright))):
            for title, value in zip(_FIELD_TITLES[row], values.tolist(), strict=True):
                field, field_decimals = self.fields[title], 1 if row == 2 else decimals
                # Skip unchanged fields, because `setValue` discards uncommitted input.
                if field.decimals() != field_decimals or field.value() != round(value, field_decimals):
                    with QSignalBlocker(field):
                        field.setDecimals(field_decimals)
                        field.setSingleStep(1 if row == 2 else 10.0**-field_decimals)
                        field.setValue(round(value, field_decimals) + 0.0)

    def _apply_value(self, row: int, axis: int, value: float) -> None:
        transform = partial((_set_extent, _set_centre, partial(_set_angle, self._upright))[row], axis, value)
        self._boxes.update_box(f"Set the box's {_FIELD_TITLES[row][axis].lower()}", transform, merge=True)
