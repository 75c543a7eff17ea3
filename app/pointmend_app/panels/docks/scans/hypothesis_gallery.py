"""A gallery for selecting one of the current scan's completion hypotheses."""

from PySide6.QtCore import QSize
from PySide6.QtGui import QIcon, QImage, QPixmap
from PySide6.QtWidgets import QListView, QListWidget, QListWidgetItem

from pointmend_app.panels.widgets.basic import PlaceholderStack, make_column, set_properties
from pointmend_app.panels.widgets.lazy import LazyPanel
from pointmend_app.state.hypotheses import THUMBNAIL_SIZE, HypothesisBrowser


class HypothesisGallery(LazyPanel):
    def __init__(self, hypotheses: HypothesisBrowser) -> None:
        super().__init__(hypotheses.changed)
        self._hypotheses = hypotheses
        self.list = set_properties(
            QListWidget(),
            viewMode=QListView.ViewMode.IconMode,
            movement=QListView.Movement.Static,
            resizeMode=QListView.ResizeMode.Adjust,
            iconSize=QSize(THUMBNAIL_SIZE // 2, THUMBNAIL_SIZE // 2),
            gridSize=QSize(THUMBNAIL_SIZE // 2 + 16, THUMBNAIL_SIZE // 2 + 30),
            toolTip="Click a guess to keep it. Hedged covers every likely shape, and has the lowest Chamfer distance.",
        )
        self.list.itemClicked.connect(lambda item: hypotheses.select_alternative(self.list.row(item)))
        self.content = PlaceholderStack(self.list)
        self.setLayout(make_column(self.content, margin=4))

    def refresh_content(self) -> None:
        hypotheses = self._hypotheses
        hypotheses.request_alternatives()
        self.content.set_placeholder(
            "" if hypotheses.alternatives else hypotheses.error_message or "The selected scan's guesses appear here."
        )
        self.list.clear()
        for alternative, pixels in zip(hypotheses.alternatives, hypotheses.thumbnails, strict=True):
            pixmap = QPixmap.fromImage(
                QImage(pixels.data, THUMBNAIL_SIZE, THUMBNAIL_SIZE, QImage.Format.Format_RGBA8888)
            )
            icon = QIcon(pixmap)
            icon.addPixmap(pixmap, QIcon.Mode.Selected)
            self.list.addItem(QListWidgetItem(icon, alternative.title))
        self.list.setCurrentRow(-1 if (index := hypotheses.current_index) is None else index)
