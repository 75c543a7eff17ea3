"""labelCloud's box key bindings, except for pitch and roll: its pitch key, C, fits the box here."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from scipy.spatial.transform import Rotation

from pointmend.geometry.box import Box
from pointmend.geometry.scene.box_fitting import move_box_face

STEP_FRACTION, _STEP_DEGREES = 0.01, 2.0  # per key press; the fraction is of the box diagonal
_Key = Qt.Key
_TRANSLATION_KEYS = {
    _Key.Key_D: (0, 1),
    _Key.Key_A: (0, -1),
    _Key.Key_W: (1, 1),
    _Key.Key_S: (1, -1),
    _Key.Key_Q: (2, 1),
    _Key.Key_E: (2, -1),
}
_ROTATION_KEYS = {_Key.Key_Z: (2, 1), _Key.Key_X: (2, -1)}
_RESIZE_KEYS = {
    _Key.Key_I: (0, 1),
    _Key.Key_O: (0, -1),
    _Key.Key_K: (1, 1),
    _Key.Key_L: (1, -1),
    _Key.Key_Comma: (2, 1),
    _Key.Key_Period: (2, -1),
}
BOX_EDIT_KEYS = frozenset({*_TRANSLATION_KEYS, *_ROTATION_KEYS, *_RESIZE_KEYS})


class EditableBox(Protocol):
    @property
    def box(self) -> Box | None: ...

    def preview_box(self, box: Box | None) -> None: ...

    def set_box(self, label: str, box: Box, *, merge: bool = False) -> None: ...

    def update_box(self, label: str, transform: Callable[[Box], Box], *, merge: bool = False) -> None: ...


def rotate_box(box: Box, axis: np.ndarray, radians: float) -> Box:
    return replace(box, axes=Rotation.from_rotvec(axis * radians).apply(box.axes))


def handle_box_key(target: EditableBox, event: QKeyEvent, directions: np.ndarray) -> bool:
    """Apply a key in `BOX_EDIT_KEYS` to `target`, and return whether it was handled.

    The rows of the (3, 3) `directions` are the translation directions of the D, W and Q keys.
    """
    if (key := Qt.Key(event.key())) not in BOX_EDIT_KEYS or target.box is None:
        return False
    axis, sign = (_TRANSLATION_KEYS | _ROTATION_KEYS | _RESIZE_KEYS)[key]
    multiplier = sign * (0.2 if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else 1)
    step = multiplier * STEP_FRACTION * target.box.diagonal
    if key in _TRANSLATION_KEYS:
        target.update_box("Move box", lambda box: replace(box, centre=box.centre + directions[axis] * step), merge=True)
    elif key in _ROTATION_KEYS:
        target.update_box(
            "Turn box", lambda box: rotate_box(box, box.axes[2], np.radians(multiplier * _STEP_DEGREES)), merge=True
        )
    else:
        target.update_box(
            "Resize box", lambda box: replace(move_box_face(box, axis, 1, step), centre=box.centre), merge=True
        )
    return True
