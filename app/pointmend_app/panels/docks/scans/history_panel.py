"""The undo history since the project was opened. A click undoes or redoes up to that step."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QListWidget

from pointmend.errors import PointmendError
from pointmend_app.panels.widgets.basic import make_column, make_label
from pointmend_app.panels.widgets.lazy import LazyPanel
from pointmend_app.state.workspace import Workspace


class HistoryPanel(LazyPanel):
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        super().__init__(self._workspace.edited)
        self.steps = QListWidget()
        self.steps.setUniformItemSizes(True)
        self.steps.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.steps.setStyleSheet("QListView::item { padding: 3px }")
        self.steps.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.steps.clicked.connect(lambda index: self._set_index(index.row()))
        note = make_label("Every step is saved at once. Click one to go back to it.", "muted", wrap=True)
        self.setLayout(make_column(self.steps, note, margin=6))

    def refresh_content(self) -> None:
        undo_stack = self._workspace.undo_stack
        self.steps.clear()
        self.steps.addItems(["As opened", *undo_stack.labels])
        for index in range(undo_stack.index + 1, self.steps.count()):
            self.steps.item(index).setForeground(self.palette().placeholderText())
        self.steps.setCurrentRow(undo_stack.index)

    def _set_index(self, index: int) -> None:
        try:
            self._workspace.undo_stack.set_index(index)
        except PointmendError as error:
            self._workspace.report_error(error)
        self.invalidate_content()
