"""The shapes of a pane. VTK takes a second to import, so it is loaded when a pane is first shown."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from PySide6.QtGui import QSurfaceFormat
from PySide6.QtOpenGLWidgets import QOpenGLWidget
from PySide6.QtWidgets import QWidget

from pointmend_app.state.display.shapes import RenderShape
from pointmend_app.viewport.camera import Camera

if TYPE_CHECKING:
    from pointmend_app.viewport.renderer import Renderer


def _reserve_opengl(parent: QWidget) -> None:
    """Add a hidden OpenGL widget now, because Qt recreates a visible window when it gains its first one."""
    surface_format = QSurfaceFormat()
    surface_format.setRenderableType(QSurfaceFormat.RenderableType.OpenGL)
    surface_format.setProfile(QSurfaceFormat.OpenGLContextProfile.CoreProfile)
    surface_format.setVersion(3, 2)
    surface_format.setDepthBufferSize(24)
    QSurfaceFormat.setDefaultFormat(surface_format)
    QOpenGLWidget(parent).hide()


class Canvas:
    """Named groups of shapes, rendered over the full area of `parent`."""

    def __init__(self, parent: QWidget, camera: Camera) -> None:
        self._parent, self._camera = parent, camera
        self._groups: dict[str, list[RenderShape]] = {}
        self._renderer: Renderer | None = None
        _reserve_opengl(parent)

    @property
    def shapes(self) -> list[RenderShape]:
        return [shape for group in self._groups.values() for shape in group]

    def get_group(self, name: str) -> list[RenderShape]:
        return self._groups.get(name, [])

    def set_group(self, name: str, shapes: Sequence[RenderShape]) -> None:
        self._groups[name] = list(shapes)
        self.request_redraw()

    def start_renderer(self) -> None:
        from pointmend_app.viewport.renderer import Renderer

        if self._renderer is None:
            self._renderer = Renderer(self._parent, self._camera, lambda: self.shapes)
            self.request_redraw()
            self._renderer.widget.lower()
            self._renderer.widget.show()

    def request_redraw(self) -> None:
        if self._renderer:
            self._renderer.widget.resize(self._parent.size())
            self._renderer.widget.update()

    def close_renderer(self) -> None:
        self._groups.clear()
        if self._renderer:
            self._renderer.release_resources()
            self._renderer = None
