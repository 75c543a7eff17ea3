"""Renders shapes with VTK."""

from collections.abc import Callable, Sequence

import numpy as np
import pyvista as pv
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget
from pyvistaqt import QtInteractor
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkRenderingCore import vtkActor, vtkPolyDataMapper

from pointmend.geometry.cloud import subsample_indices
from pointmend.project.reports.colors import parse_hex_color
from pointmend_app.state.display.shapes import LineShape, MeshShape, PointShape, RenderShape
from pointmend_app.viewport.camera import Camera
from pointmend_app.viewport.eye_dome import EyeDomePass

_ROUND_POINT_SHADER = (
    "if (length(gl_PointCoord - 0.5) > 0.56) discard;\n//VTK::Color::Impl"  # small points remain square
)
# Maximum rendered point count per shape: (idle, dragging).
_POINT_BUDGETS = {"software": (600_000, 80_000), "hardware": (12_000_000, 3_000_000)}


def _make_cells(indices: np.ndarray) -> vtkCellArray:
    """Return a cell array for the (C, K) point `indices`."""
    cells = vtkCellArray()
    cells.SetData(indices.shape[1], numpy_to_vtkIdTypeArray(np.array(indices, pv.ID_TYPE).ravel(), deep=True))
    return cells


def _is_unlit(shape: RenderShape) -> bool:
    """Return whether `shape` is a point cloud that is rendered without lighting."""
    return isinstance(shape, PointShape) and shape.width is not None


def _compute_point_size(shape: PointShape, point_count: int, camera: Camera, pixels_per_unit: float) -> float:
    """Return the point size in logical pixels when `point_count` points of `shape` are rendered."""
    if shape.width is None:
        base_size = min(
            max(pixels_per_unit * camera.radius / 28 * min(1, (3000 / max(point_count, 1)) ** 0.4), 2.4), 11
        )
    else:
        base_size = min(max(pixels_per_unit * shape.width * (len(shape.points) / max(point_count, 1)) ** 0.5, 2), 12)
    return base_size * shape.size * camera.point_size


class _ShapeActor:
    """A VTK actor that is reused for successive shapes, to avoid recompiling its shaders."""

    def __init__(self) -> None:
        self.shape: RenderShape | None = None
        self.point_count = 0  # after subsampling
        self.data = vtkPolyData()
        self.mapper = vtkPolyDataMapper()
        self.mapper.SetInputData(self.data)
        self.mapper.SetColorModeToDirectScalars()
        self.actor = vtkActor()
        self.actor.SetMapper(self.mapper)
        self._has_round_points = False

    def clear_shape(self) -> None:
        if self.shape is not None:
            self.shape = None
            self.data.Initialize()
            self.actor.VisibilityOff()

    def set_shape(self, shape: RenderShape, point_count: int) -> None:
        self.shape, self.point_count = shape, point_count
        self.actor.VisibilityOn()
        indices = subsample_indices(len(shape.points), point_count)
        points = vtkPoints()
        points.SetData(numpy_to_vtk(np.asarray(shape.points[indices], np.float32), deep=True))
        colors = (
            np.tile(parse_hex_color(shape.colors), (point_count, 1))
            if isinstance(shape.colors, str)
            else shape.colors[indices]
        )
        self.data.Initialize()
        self.data.SetPoints(points)
        self.data.GetPointData().SetScalars(numpy_to_vtk(np.asarray(colors, np.uint8), deep=True))
        if isinstance(shape, MeshShape):
            self.data.SetPolys(_make_cells(shape.faces))
            normals = pv.wrap(self.data).compute_normals(cell_normals=False, consistent_normals=False)
            self.data.GetPointData().SetNormals(normals.GetPointData().GetNormals())
        elif isinstance(shape, LineShape):
            self.data.SetLines(_make_cells(shape.segments))
        elif point_count:
            self.data.SetVerts(_make_cells(np.arange(point_count)[None]))
        properties = self.actor.GetProperty()
        as_spheres = isinstance(shape, PointShape) and not _is_unlit(shape)
        properties.SetRenderPointsAsSpheres(as_spheres)
        if _is_unlit(shape) != self._has_round_points:
            self._has_round_points, shader = _is_unlit(shape), self.actor.GetShaderProperty()
            shader.ClearAllShaderReplacements()
            if self._has_round_points:
                shader.AddFragmentShaderReplacement("//VTK::Color::Impl", True, _ROUND_POINT_SHADER, False)
        properties.SetLighting(as_spheres or isinstance(shape, MeshShape))
        properties.SetAmbient(0.3 if as_spheres or isinstance(shape, MeshShape) else 0)
        properties.SetDiffuse(0.8 if as_spheres or isinstance(shape, MeshShape) else 1)
        properties.SetSpecular(0.25 * isinstance(shape, MeshShape))  # highlights reveal the shape of dark surfaces
        properties.SetSpecularPower(6)
        properties.SetOpacity(shape.opacity)


class Renderer:
    """A VTK widget that ignores input. Each frame renders the result of `get_shapes`."""

    def __init__(self, parent: QWidget, camera: Camera, get_shapes: Callable[[], Sequence[RenderShape]]) -> None:
        self._camera, self._get_shapes = camera, get_shapes
        self._actors: list[_ShapeActor] = []
        self._driver: str | None = None
        self.widget = QtInteractor(parent, multi_samples=0, auto_update=False, lighting="light kit")
        self.widget.disable_anti_aliasing()
        self.widget.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.widget.setAcceptDrops(False)
        self._renderer = self.widget.renderer
        self._renderer.GradientBackgroundOn()
        self._renderer.AddObserver("StartEvent", self._prepare_frame)
        self._eye_dome, self._unlit_point_size = EyeDomePass(self._renderer), 0.0
        self._renderer.AddObserver("EndEvent", self._shade_frame)

    def release_resources(self) -> None:
        self._renderer.RemoveObservers("StartEvent")
        self._renderer.RemoveObservers("EndEvent")
        self._renderer.GetRenderWindow().MakeCurrent()
        self._eye_dome.release_resources()
        self._actors.clear()
        self.widget.close()

    def _prepare_frame(self, *_: object) -> None:
        """Synchronise the VTK state just before rendering, so that all changes between two frames cost one upload."""
        if self._driver is None:
            capabilities = self._renderer.GetRenderWindow().ReportCapabilities().lower()
            self._driver = "software" if "llvmpipe" in capabilities or "software" in capabilities else "hardware"
        camera, size, shapes = self._camera, self.widget.size(), self._get_shapes()
        budget, pixel_ratio = _POINT_BUDGETS[self._driver][camera.dragging], self.widget.devicePixelRatioF()
        self._unlit_point_size = 0.0
        while len(self._actors) < len(shapes):
            self._actors.append(_ShapeActor())
            self._renderer.AddActor(self._actors[-1].actor)
        for unused_actor in self._actors[len(shapes) :]:
            unused_actor.clear_shape()
        for shape_actor, shape in zip(self._actors, shapes, strict=False):
            point_count = min(len(shape.points), budget) if isinstance(shape, PointShape) else len(shape.points)
            if shape is not shape_actor.shape or point_count != shape_actor.point_count:
                shape_actor.set_shape(shape, point_count)
            shape_actor.actor.SetPosition(*(shape.origin - camera.origin))
            if isinstance(shape, PointShape):
                point_size = _compute_point_size(shape, point_count, camera, camera.get_pixels_per_unit(size))
                shape_actor.actor.GetProperty().SetPointSize(point_size * pixel_ratio)
                self._unlit_point_size = max(self._unlit_point_size, point_size * _is_unlit(shape))
            elif isinstance(shape, LineShape):
                shape_actor.actor.GetProperty().SetLineWidth(shape.width * pixel_ratio)
        self._sync_camera(size.height() / 2 / camera.get_pixels_per_unit(size))
        base = self.widget.palette().base().color()
        is_dark = base.lightness() < 128
        for set_color, color in (
            (self._renderer.SetBackground2, base.lighter(135 if is_dark else 100)),
            (self._renderer.SetBackground, base.darker(115 if is_dark else 106)),
        ):
            set_color(color.redF(), color.greenF(), color.blueF())

    def _shade_frame(self, *_: object) -> None:
        camera, pixel_ratio = self._camera, self.widget.devicePixelRatioF()
        if camera.eye_dome and self._unlit_point_size:
            # A stride below the point size would outline individual points instead of the surface.
            stride = max(1, round(0.9 * self._unlit_point_size * pixel_ratio))
            span = stride / pixel_ratio / camera.get_pixels_per_unit(self.widget.size())
            self._eye_dome.shade_frame(stride, span if camera.orthographic else span / camera.distance)

    def _sync_camera(self, half_height: float) -> None:
        camera, vtk_camera = self._camera, self._renderer.GetActiveCamera()
        pivot = camera.pivot - camera.origin
        # An orthographic image is independent of the distance, so move the camera back to avoid near-plane clipping.
        distance = camera.distance + (float(np.linalg.norm(pivot)) + 4 * camera.radius) * camera.orthographic
        vtk_camera.SetFocalPoint(*pivot)
        vtk_camera.SetPosition(*(pivot + camera.axes[2] * distance))
        vtk_camera.SetViewUp(*camera.axes[1])
        vtk_camera.SetParallelProjection(camera.orthographic)
        vtk_camera.SetParallelScale(half_height)
        vtk_camera.SetViewAngle(np.degrees(2 * np.arctan(half_height / camera.distance)))
        self._renderer.ResetCameraClippingRange()
        self._renderer.UpdateLightsGeometryToFollowCamera()
