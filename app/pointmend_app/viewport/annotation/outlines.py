"""Box outlines and name tags, as 3D lines or as 2D overlays."""

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from pointmend.geometry.box import Box
from pointmend_app.state.display.shapes import LineShape
from pointmend_app.viewport.view import View

# Index pairs into `Box.corners`: the twelve edges, then the two diagonals of the front face.
BOX_EDGES = np.array([(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit] + [(4, 7), (5, 6)])
_MAX_TAG_WIDTH = 140  # pixels


def project_to_screen(pane: View, world: np.ndarray) -> np.ndarray:
    """Return the (N, 2) logical pixel positions of the (N, 3) `world` points; NaN behind the camera."""
    return pane.to_screen((world - world[0]).astype(np.float32), world[0])[0].astype(float)


def make_box_lines(box: Box, color: str, width: float) -> LineShape:
    return LineShape(box.corners - box.centre, box.centre, color, segments=BOX_EDGES, width=width)


def paint_edges(painter: QPainter, endpoints: np.ndarray, color: QColor, width: float) -> None:
    """Draw line segments with the (E, 2, 2) pixel `endpoints`, skipping those with NaN."""
    painter.setPen(QPen(color, width))
    painter.drawLines([QLineF(*line) for line in endpoints.reshape(-1, 4).tolist() if not np.isnan(line).any()])


def paint_box(pane: View, painter: QPainter, box: Box, color: QColor, width: float, *, mark_front: bool = True) -> None:
    paint_edges(
        painter, project_to_screen(pane, box.corners)[BOX_EDGES if mark_front else BOX_EDGES[:12]], color, width
    )


def compute_tag_rect(painter: QPainter, text: str, anchor: QPointF) -> QRectF:
    metrics = painter.fontMetrics()
    width = min(metrics.horizontalAdvance(text), _MAX_TAG_WIDTH) + 10
    return QRectF(anchor.x() - width / 2, anchor.y() - metrics.height() - 5, width, metrics.height() + 1)


def paint_tag(painter: QPainter, rect: QRectF, text: str, color: str, *, highlighted: bool) -> None:
    fill = QColor(color).darker(125) if highlighted else QColor(28, 32, 38, 200)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(fill)
    painter.drawRoundedRect(rect, 3, 3)
    painter.setPen(QColor("white") if highlighted else QColor(color).lighter(135))
    elided_text = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, _MAX_TAG_WIDTH + 1)
    painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, elided_text)
    painter.setBrush(Qt.BrushStyle.NoBrush)
