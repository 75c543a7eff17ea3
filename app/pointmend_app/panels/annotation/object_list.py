"""A list of the current scene's objects."""

from functools import cache

from PySide6.QtCore import QItemSelectionModel, QSignalBlocker, Qt
from PySide6.QtGui import QColor, QIcon, QPixmap
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from pointmend_app.panels.widgets.basic import PlaceholderStack, format_tooltip, make_column, set_properties
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.panels.widgets.lazy import LazyPanel
from pointmend_app.state.annotation.scene_rendering import format_object_title, get_object_color
from pointmend_app.state.annotation.scenes import SceneController
from pointmend_app.state.workspace import Workspace

_NAME_ROLE = Qt.ItemDataRole.UserRole


@cache
def _make_swatch_icon(color: str) -> QIcon:
    pixmap = QPixmap(12, 12)
    pixmap.fill(QColor(color))
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)
    return icon


class ObjectList(LazyPanel):
    def __init__(self, workspace: Workspace, scenes: SceneController, commands: Commands) -> None:
        super().__init__(scenes.changed, workspace.selection_changed)
        self._workspace, self._scenes = workspace, scenes
        self._rows: list[tuple[str, str, str, int]] = []
        self.tree = set_properties(QTreeWidget(), headerLabels=["Object", "Points"], rootIsDecorated=False)
        self.tree.setSelectionMode(QTreeWidget.SelectionMode.ExtendedSelection)
        self.tree.setStyleSheet("QTreeView::item { padding: 3px 2px }")
        self.tree.header().setStretchLastSection(False)
        self.tree.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.tree.header().setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
        self.tree.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.content = PlaceholderStack(self.tree)
        self.setLayout(make_column(self.content, margin=4))
        self.tree.customContextMenuRequested.connect(
            lambda position: commands.menus["Scene/Objects"].popup(self.tree.viewport().mapToGlobal(position))
        )
        self.tree.itemSelectionChanged.connect(self._handle_selection_changed)
        self.tree.itemDoubleClicked.connect(lambda: commands.trigger_action("zoom to object"))

    def refresh_content(self) -> None:
        rows = [
            (snapshot.name, format_object_title(snapshot), get_object_color(snapshot), len(snapshot.record.indices))
            for snapshot in self._scenes.objects
            if snapshot.record.indices is not None
        ]
        placeholder = (
            "Click an object to cut it out." if self._scenes.name else "Open a room or a street in the Scene menu."
        )
        self.content.set_placeholder("" if rows else placeholder)
        with QSignalBlocker(self.tree):
            if rows != self._rows:
                self._rows, scroll_position = rows, self.tree.verticalScrollBar().value()
                self.tree.clear()
                for name, title, color, point_count in rows:
                    item = QTreeWidgetItem(self.tree, [title, f"{point_count:,}"])
                    item.setData(0, _NAME_ROLE, name)
                    item.setToolTip(0, format_tooltip(name))
                    item.setIcon(0, _make_swatch_icon(color))
                    item.setTextAlignment(1, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
                self.tree.verticalScrollBar().setValue(scroll_position)
            selected = set(self._workspace.selected)
            for row, (name, *_) in enumerate(rows):
                if row_item := self.tree.topLevelItem(row):
                    row_item.setSelected(name in selected)
                    if name == self._workspace.current and row_item is not self.tree.currentItem():
                        self.tree.setCurrentItem(row_item, 0, QItemSelectionModel.SelectionFlag.NoUpdate)

    def _handle_selection_changed(self) -> None:
        if names := [item.data(0, _NAME_ROLE) for item in self.tree.selectedItems()]:
            focused = self.tree.currentIndex().siblingAtColumn(0).data(_NAME_ROLE)
            self._workspace.select_scan(focused if focused in names else names[0], names)
