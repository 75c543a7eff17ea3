"""The 2D overlay of a pane: axes, scale bar, legend, message and the active tool's graphics."""

import math
from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QLinearGradient, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from pointmend.project.reports.colors import apply_colormap
from pointmend_app.state.display.shapes import ColorScale, Legend
from pointmend_app.viewport.camera import Camera
from pointmend_app.viewport.canvas import Canvas

AXIS_COLORS = ("#d55e00", "#009e73", "#3d8fe0")
_MARGIN = 10
_ALIGN_CENTER = Qt.AlignmentFlag.AlignCenter


def round_length(max_length: float) -> float:
    """Return the largest value of the form {1, 2, 5} × 10^k that does not exceed `max_length`."""
    power = 10.0 ** math.floor(math.log10(max_length))
    return power * max(step for step in (1, 2, 5) if step == 1 or step * power <= max_length)


class Hud(QWidget):
    def __init__(self, parent: QWidget, camera: Camera, canvas: Canvas) -> None:
        super().__init__(parent)
        self._camera, self._canvas = camera, canvas
        self.legend = Legend()
        self.message = ""
        self.show_guides = True  # axes and scale bar
        self.scale_bar_background = False  # set when points extend behind the scale bar
        self.unit = ""  # of the scale bar
        self.overlay: Callable[[QPainter], object] | None = None  # painted below the guides
        self.tool_overlay: Callable[[QPainter], object] | None = None  # painted last
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        font = self.font()
        font.setPointSizeF(font.pointSizeF() * 0.88)
        self.setFont(font)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if self.overlay is not None:
                self.overlay(painter)
            has_shapes = bool(self._canvas.shapes)
            if has_shapes and self.show_guides:
                self._paint_axes(painter)
                self._paint_scale_bar(painter)
            top = self._paint_color_scale(painter, self.legend.scale) if self.legend.scale else _MARGIN
            self._paint_swatches(painter, top)
            if self.message:
                painter.setPen(self._text_color)
                alignment = (
                    Qt.AlignmentFlag.AlignHCenter | Qt.AlignmentFlag.AlignBottom if has_shapes else _ALIGN_CENTER
                )
                text_rect = self.rect().adjusted(18, 12, -18, -52 if has_shapes else -12)
                flags = alignment | Qt.TextFlag.TextWordWrap
                if has_shapes:
                    painter.fillRect(
                        painter.boundingRect(text_rect, flags, self.message).adjusted(-6, -2, 6, 2),
                        self._background_color,
                    )
                painter.drawText(text_rect, flags, self.message)
            if self.tool_overlay is not None:
                self.tool_overlay(painter)

    @property
    def _text_color(self) -> QColor:
        return self.palette().placeholderText().color()

    @property
    def _background_color(self) -> QColor:
        """The translucent fill that keeps text legible over points."""
        color = self.palette().base().color()
        color.setAlphaF(0.85)
        return color

    def _paint_axes(self, painter: QPainter) -> None:
        centre = QPointF(_MARGIN + 22, self.height() - _MARGIN - 20)
        axes = self._camera.axes
        for axis in np.argsort(axes[2]):
            direction = QPointF(axes[0, axis], -axes[1, axis])
            painter.setPen(QPen(QColor(AXIS_COLORS[axis]), 1.6))
            painter.drawLine(centre, centre + direction * 16)
            painter.drawText(QRectF(-8, -8, 16, 16).translated(centre + direction * 23), _ALIGN_CENTER, "xyz"[axis])

    def _paint_scale_bar(self, painter: QPainter) -> None:
        pixels_per_unit = self._camera.get_pixels_per_unit(self.size())
        length = round_length(min(self.width() / 3, 110) / pixels_per_unit)
        right, y = self.width() - _MARGIN - 2, self.height() - _MARGIN - 2
        left = right - length * pixels_per_unit
        if self.scale_bar_background:
            painter.fillRect(QRectF(left - 5, y - 20, right - left + 10, 25), self._background_color)
        painter.setPen(QPen(self._text_color, 1.2))
        painter.drawPolyline([QPointF(left, y - 4), QPointF(left, y), QPointF(right, y), QPointF(right, y - 4)])
        painter.drawText(
            QRectF(left - 20, y - 19, right - left + 40, 16), _ALIGN_CENTER, f"{length:g} {self.unit}".strip()
        )

    def _paint_color_scale(self, painter: QPainter, scale: ColorScale) -> float:
        """Draw the colour bar for `scale`, and return the y coordinate below it."""
        line_height = self.fontMetrics().height()
        bar = QRectF(_MARGIN, _MARGIN + line_height, min(150, self.width() - 2 * _MARGIN), 7)
        painter.fillRect(bar.adjusted(-5, -line_height - 3, 5, line_height + 2), self._background_color)
        gradient = QLinearGradient(bar.topLeft(), bar.topRight())
        stops = np.linspace(0, 1, 9)
        for stop, color in zip(stops, apply_colormap(stops, 0, 1).tolist(), strict=True):
            gradient.setColorAt(stop, QColor(*color))
        painter.fillRect(bar, gradient)
        painter.setPen(self._text_color)
        painter.drawText(QPointF(bar.left(), bar.top() - 5), scale.title)
        label_rect = QRectF(bar.left(), bar.bottom() + 1, bar.width(), line_height)
        decimals = max(0, 2 - math.floor(math.log10(scale.high - scale.low)))
        painter.drawText(label_rect, Qt.AlignmentFlag.AlignLeft, f"{scale.low:.{decimals}f}" if scale.low else "0")
        painter.drawText(label_rect, Qt.AlignmentFlag.AlignRight, f"{scale.high:.{decimals}f}")
        return label_rect.bottom() + 2

    def _paint_swatches(self, painter: QPainter, top: float) -> None:
        metrics, left = self.fontMetrics(), float(_MARGIN)
        for color, label in self.legend.swatches:
            width = metrics.horizontalAdvance(label) + 24
            if left > _MARGIN and left + width > self.width():
                left, top = _MARGIN, top + metrics.height()
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(self._background_color)
            painter.drawRoundedRect(QRectF(left - 4, top, width - 4, metrics.height()), 4, 4)
            painter.setBrush(QColor(color))
            painter.drawEllipse(QPointF(left + 4, top + metrics.height() / 2), 4, 4)
            painter.setPen(self._text_color)
            painter.drawText(QPointF(left + 12, top + metrics.ascent()), label)
            left += width
        painter.setBrush(Qt.BrushStyle.NoBrush)
