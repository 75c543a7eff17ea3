"""The scene's crop box, as an `EditableBox` for the box tool."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import QObject, Signal

from pointmend.geometry.box import Box, compute_bounding_box
from pointmend_app.state.annotation.scenes import SceneController

_MARGIN = 0.5  # around an object, as a fraction of its box diagonal


class CropBox(QObject):
    changed = Signal()

    def __init__(self, scenes: SceneController) -> None:
        super().__init__(scenes)
        self._scenes = scenes
        self._dragged: Box | None = None

    @property
    def box(self) -> Box | None:
        return self._dragged or self._scenes.display_options.crop

    def initialise_box(self, object_box: Box | None) -> None:
        """If there is no crop box, fit one around `object_box`, or else around the scene's inlier points."""
        if self.box is None and object_box:
            self.set_box("", replace(object_box, size=object_box.size + 2 * _MARGIN * object_box.diagonal))
        elif self.box is None and (visibility := self._scenes.visibility):
            bounds = compute_bounding_box(visibility.inlier_points, visibility.scene.context.ground.axes)
            self.set_box("", replace(bounds, size=bounds.size + 0.02 * bounds.diagonal))

    def preview_box(self, box: Box | None) -> None:
        self._dragged = box
        self.changed.emit()

    def set_box(self, label: str, box: Box, *, merge: bool = False) -> None:
        self._scenes.set_display_options(crop=box)
        self.preview_box(None)

    def update_box(self, label: str, transform: Callable[[Box], Box], *, merge: bool = False) -> None:
        if self.box:
            self.set_box(label, transform(self.box))
