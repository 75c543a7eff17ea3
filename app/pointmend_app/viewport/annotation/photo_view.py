"""The scene's camera image, with its objects' boxes projected into it."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSize, QSizeF, Qt
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPixmap
from PySide6.QtWidgets import QWidget

from pointmend_app.state.annotation.boxes import BoxEditor
from pointmend_app.state.annotation.photo import CameraImageLoader
from pointmend_app.state.workspace import Workspace
from pointmend_app.viewport.annotation.outlines import compute_tag_rect, paint_edges, paint_tag
from pointmend_app.viewport.tool import get_event_position


class PhotoView(QWidget):
    """A click selects the nearest object whose projected box contains the cursor."""

    def __init__(self, workspace: Workspace, photos: CameraImageLoader, boxes: BoxEditor) -> None:
        super().__init__()
        self._workspace, self._photos, self._boxes = workspace, photos, boxes
        self._pixmap_cache: tuple[tuple, QPixmap] = (), QPixmap()
        self.setMinimumHeight(60)
        self.setAccessibleName("Camera image")

    def sizeHint(self) -> QSize:
        return QSize(600, 190)

    @property
    def image_rect(self) -> QRectF:
        """The rectangle of the image, in widget coordinates."""
        assert self._photos.photo is not None
        image_size = QSizeF(*self._photos.photo.camera.size)
        rect = QRectF(QPointF(), image_size.scaled(QSizeF(self.size()), Qt.AspectRatioMode.KeepAspectRatio))
        rect.moveCenter(QRectF(self.rect()).center())
        return rect

    def to_screen(self, pixels: np.ndarray) -> np.ndarray:
        assert self._photos.photo is not None
        rect = self.image_rect
        return pixels * rect.width() / self._photos.photo.camera.size[0] + (rect.left(), rect.top())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if photo := self._photos.photo:
            hit_depths = {}
            for item in self._boxes.get_scene_boxes():
                if rectangle := photo.camera.project_rectangle(item.box):
                    low, high = self.to_screen(np.reshape(rectangle, (2, 2)))
                    if ((low <= get_event_position(event)) & (get_event_position(event) <= high)).all():
                        hit_depths[item.name] = photo.camera.pose[2] @ [*item.box.centre, 1]
            if hit_depths:
                self._workspace.select_scan(min(hit_depths, key=hit_depths.__getitem__))

    def paintEvent(self, event: QPaintEvent) -> None:
        if (photo := self._photos.photo) is None:
            return
        rect, pixel_ratio = self.image_rect, self.devicePixelRatioF()
        if (key := (photo, size := (rect.size() * pixel_ratio).toSize())) != self._pixmap_cache[0]:
            width, height = photo.camera.size
            image = QImage(photo.pixels.data, width, height, 3 * width, QImage.Format.Format_RGB888)
            self._pixmap_cache = (
                key,
                QPixmap.fromImage(image.scaled(size, mode=Qt.TransformationMode.SmoothTransformation)),
            )
        with QPainter(self) as painter:
            painter.drawPixmap(rect.toRect(), self._pixmap_cache[1])
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setClipRect(rect)
            for item in reversed(self._boxes.get_scene_boxes()):
                edges = self.to_screen(photo.camera.project_edges(item.box))
                paint_edges(painter, edges, QColor(item.color).lighter(115), 2.2 if item.selected else 1.2)
                if item.selected and (rectangle := photo.camera.project_rectangle(item.box)):
                    anchor = QPointF(*self.to_screen(np.array([(rectangle[0] + rectangle[2]) / 2, rectangle[1]])))
                    paint_tag(
                        painter, compute_tag_rect(painter, item.title, anchor), item.title, item.color, highlighted=True
                    )
