"""The camera shared by linked panes. Screen positions are logical pixels from a pane's top left corner."""

import numpy as np
from PySide6.QtCore import QObject, QSize, Signal

from pointmend.geometry.frame import UPRIGHT, make_yaw_rotation
from pointmend.project.reports.thumbnail import make_view_axes

# Azimuth from +x and elevation, in degrees, in the upright frame.
VIEW_ANGLES = {
    "front": (-90, 0),
    "back": (90, 0),
    "left": (180, 0),
    "right": (0, 0),
    "top": (-90, 90),
    "bottom": (-90, -90),
    "isometric": (-50, 22),
    "isometric back": (130, 22),
}
_HALF_FOV = np.radians(13)  # half the field of view across a pane's shorter side
_DEGREES_PER_PIXEL = 0.45
_FRAME_MARGIN = 1.08


class Camera(QObject):
    """An orbit camera around `pivot`, aligned with the scan's up axis. Positions are float64 world coordinates."""

    changed = Signal()

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.origin = np.zeros(3)  # centre of the fitted sphere; VTK uses float32, so it renders relative to this
        self.radius = 1.0
        self.pivot = np.zeros(3)
        self.half_extent = 1.0  # half of a pane's shorter side in world units, at the pivot's depth
        self.upright = UPRIGHT["z"]
        self.axes = make_view_axes(*VIEW_ANGLES["isometric"])  # rows: right, up, towards the viewer
        self.user_rotated = False  # while False, the view direction is selected automatically for each scan
        self.orthographic = False
        self.point_size = 1.0
        self.eye_dome = True
        self.dragging = False

    @property
    def distance(self) -> float:
        return self.half_extent / np.tan(_HALF_FOV)

    @property
    def eye(self) -> np.ndarray:
        return self.pivot + self.axes[2] * self.distance

    def get_pixels_per_unit(self, size: QSize) -> float:
        """Return the pixels per world unit at the pivot's depth, for a pane of `size`."""
        return max(min(size.width(), size.height()), 1) / 2 / self.half_extent

    def fit_sphere(self, centre: np.ndarray, radius: float) -> None:
        """Fit the view to the sphere with `centre` and `radius`, preserving the view direction."""
        self.origin = self.pivot = np.asarray(centre, np.float64)
        self.radius = self.half_extent = radius if radius > 0 else 1.0
        self.changed.emit()

    def fit_points(self, world: np.ndarray, size: QSize) -> None:
        """Fit the view tightly to the (N, 3) `world` points, preserving the view direction and point size."""
        view_points = (world - self.pivot) @ self.axes.T
        centre = (view_points.min(axis=0) + view_points.max(axis=0)) / 2
        view_points -= centre
        pixel_size = np.maximum([size.width(), size.height()], 1)
        lateral_extents = (np.abs(view_points[:, :2]) * (_FRAME_MARGIN * pixel_size.min() / pixel_size)).max(axis=1)
        self.half_extent = (
            float((lateral_extents + view_points[:, 2] * np.tan(_HALF_FOV) * (not self.orthographic)).max())
            or self.radius
        )
        self.set_pivot(self.pivot + centre @ self.axes)

    def set_upright(self, upright: np.ndarray) -> None:
        """Set the (3, 3) `upright` frame, whose last row is up, preserving the view direction relative to it."""
        if not np.array_equal(upright, self.upright):
            self.axes, self.upright = self.axes @ self.upright.T @ upright, upright
            self.changed.emit()

    def set_view(self, view: str) -> None:
        self.axes, self.user_rotated = make_view_axes(*VIEW_ANGLES[view]) @ self.upright, True
        self.changed.emit()

    def set_pivot(self, pivot: np.ndarray) -> None:
        self.pivot = pivot
        self.changed.emit()

    def set_orthographic(self, enabled: bool) -> None:
        self.orthographic = enabled
        self.changed.emit()

    def set_eye_dome(self, enabled: bool) -> None:
        self.eye_dome = enabled
        self.changed.emit()

    def set_dragging(self, dragging: bool) -> None:
        if dragging != self.dragging:
            self.dragging = dragging
            self.changed.emit()

    def scale_point_size(self, factor: float) -> None:
        self.point_size = float(np.clip(self.point_size * factor, 0.2, 5))
        self.changed.emit()

    def orbit_pivot(self, right: float, down: float) -> None:
        """Rotate around the pivot for a mouse drag of (`right`, `down`) pixels."""
        yaw, pitch = (make_yaw_rotation(-np.radians(pixels * _DEGREES_PER_PIXEL)) for pixels in (right, down))
        axes = self.axes @ self.upright.T @ yaw @ self.upright
        self.axes, self.user_rotated = np.array([axes[0], *(pitch[:2, :2] @ axes[1:])]), True
        self.changed.emit()

    def pan_view(self, right: float, down: float, size: QSize) -> None:
        self.set_pivot(self.pivot + (self.axes[1] * down - self.axes[0] * right) / self.get_pixels_per_unit(size))

    def zoom_view(self, factor: float, screen_position: np.ndarray, size: QSize) -> None:
        """Zoom by `factor` about `screen_position`."""
        half_extent = float(np.clip(self.half_extent / factor, self.radius * 1e-4, self.radius * 30))
        anchor = self.unproject_pixel(screen_position, size)
        self.pivot, self.half_extent = anchor + (self.pivot - anchor) * (half_extent / self.half_extent), half_extent
        self.changed.emit()

    def project_points(self, points: np.ndarray, origin: np.ndarray, size: QSize) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 2) screen positions of `origin + points`, NaN behind the camera, and their (N,) depths."""
        view_points = self.axes.astype(np.float32) @ points.T
        view_points += (self.axes @ (origin - self.pivot))[:, None]
        depth = np.float32(self.distance) - view_points[2]
        screen = view_points[:2]
        if not self.orthographic:
            screen *= np.float32(self.distance) / np.where(depth > 0, depth, np.float32("nan"))
        screen *= np.array([[1], [-1]], np.float32) * np.float32(self.get_pixels_per_unit(size))
        screen += np.array([[size.width()], [size.height()]], np.float32) / 2
        return screen.T, depth

    def unproject_pixel(self, screen_position: np.ndarray, size: QSize) -> np.ndarray:
        """Return the (3,) world point at `screen_position` and the pivot's depth."""
        right, down = (screen_position - np.array([size.width(), size.height()]) / 2) / self.get_pixels_per_unit(size)
        return self.pivot + self.axes[0] * right - self.axes[1] * down

    def compute_ray(self, screen_position: np.ndarray, size: QSize) -> tuple[np.ndarray, np.ndarray]:
        """Return a point on the view ray through `screen_position`, and the ray's unit direction."""
        ray_point = self.unproject_pixel(screen_position, size)
        direction = -self.axes[2] if self.orthographic else ray_point - self.eye
        return ray_point, direction / np.linalg.norm(direction)
