"""The main window."""

from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QByteArray, QEvent, QSize, Qt, Signal
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QIcon, QKeyEvent
from PySide6.QtWidgets import (
    QAbstractSpinBox,
    QApplication,
    QMainWindow,
    QSlider,
    QTableView,
)

from pointmend.errors import PointmendError, SceneError
from pointmend.formats.raw_data import ColumnsError
from pointmend.learning.runs.directory import is_run
from pointmend.project.runs import ModelId
from pointmend.project.text import format_count
from pointmend_app.panels.actions import exchange, labels, view
from pointmend_app.panels.actions.context import Context
from pointmend_app.panels.actions.registry import ACTIONS
from pointmend_app.panels.annotation.annotator import Annotator
from pointmend_app.panels.dialogs.file_dialogs import FileDialogs
from pointmend_app.panels.docks.manager import BOTTOM, DockManager
from pointmend_app.panels.docks.registry import make_docks
from pointmend_app.panels.panes.pages import PageStack
from pointmend_app.panels.panes.pane_grid import PaneGrid
from pointmend_app.panels.widgets.basic import ElidedLabel, escape_mnemonics, make_column, make_container
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.panels.widgets.theme import Theme, apply_theme, set_theme
from pointmend_app.panels.window.activity import ActivityIndicator
from pointmend_app.panels.window.banner import Banner
from pointmend_app.panels.window.scan_navigator import ScanNavigator
from pointmend_app.panels.window.scene_keys import assign_shortcuts
from pointmend_app.panels.window.toolbar import Toolbar
from pointmend_app.panels.window.welcome import WelcomePage
from pointmend_app.state.messages import Message, format_error
from pointmend_app.state.state import AppState
from pointmend_app.viewport.ruler import Ruler
from pointmend_resources import ICON

# While focused, these widgets receive keys that are otherwise shortcuts for selecting or removing scans.
_WIDGET_KEYS = {
    QSlider: (Qt.Key.Key_Left, Qt.Key.Key_Right),
    QAbstractSpinBox: (Qt.Key.Key_Up, Qt.Key.Key_Down),
    QTableView: (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_Delete),
}


class MainWindow(QMainWindow):
    closing = Signal()  # panes release their resources on this signal

    def __init__(self, data_directory: Path) -> None:
        """`data_directory` holds the preferences and untitled projects."""
        super().__init__()
        self.state = state = AppState(data_directory)
        self.workspace, self.preferences = state.workspace, state.preferences
        apply_theme(self.preferences.theme)
        self._closed = False
        self._last_announcement: tuple[str, Message | None] | None = None  # the last ended run's key and message

        self.commands = commands = Commands(self, self.workspace, ACTIONS, lambda: self.context)
        dialogs = FileDialogs(self, self.preferences, self.workspace)
        self.grid, self.ruler = PaneGrid(state), Ruler(self)
        self.navigator = ScanNavigator(state, commands)
        self.welcome = WelcomePage(self.preferences, state.opener, commands)
        self.pages = PageStack(self.welcome, self.grid, self.navigator)
        self.grid_page = self.pages.grid_page
        central_layout = make_column(self.pages)
        central_layout.setContentsMargins(0, 4, 0, 0)
        self.setCentralWidget(central_widget := make_container(central_layout))
        self.banner = Banner(central_widget)
        self.hint, self.activity = ElidedLabel(), ActivityIndicator(self.workspace.workers)
        self.hint.setContentsMargins(6, 0, 0, 0)
        self.statusBar().setSizeGripEnabled(False)
        self.statusBar().addWidget(self.hint, 1)
        self.statusBar().addPermanentWidget(self.activity)
        self.statusBar().setMinimumHeight(self.activity.sizeHint().height() + 6)
        self.annotator = Annotator(state, commands, self.pages, self.ruler)
        self.toolbar = Toolbar(state.views, commands)
        self.addToolBar(self.toolbar)
        self.docks = DockManager(
            self, make_docks(state, commands, dialogs, self.annotator), commands.menus["View/Panels"]
        )
        self.context: Context = Context(
            self, state, commands, dialogs, self.pages, self.ruler, self.annotator, self.docks
        )
        self.setAcceptDrops(True)
        self.setWindowIcon(QIcon(str(ICON)))
        self._restore_preferences()
        self._connect_signals()
        self._show_project()

    def raise_dock(self, name: str) -> Any:
        """Show the panel `name` and return it."""
        return self.docks.raise_dock(name)

    def set_theme(self, theme: Theme) -> None:
        set_theme(self.preferences, theme)

    def open_path(self, path: Path) -> None:
        self.state.open_path(path)

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ShortcutOverride and isinstance(event, QKeyEvent):
            focused = QApplication.focusWidget()
            if any(
                isinstance(focused, widget_class) and event.key() in keys for widget_class, keys in _WIDGET_KEYS.items()
            ):
                event.accept()
                return True
        return super().event(event)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        if paths := [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]:
            self.open_path(paths[0]) if is_run(paths[0]) else self.state.opener.add_paths(paths)

    def changeEvent(self, event: QEvent) -> None:
        # Other programs may have moved or modified files, so check them when the window is reactivated.
        is_activated = event.type() == QEvent.Type.ActivationChange and self.isActiveWindow()
        if is_activated and not self._closed and self.workspace.is_open and not self.workspace.task_worker.jobs:
            self.state.opener.check_files()
        super().changeEvent(event)

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self._closed:
            self._closed = True
            self._save_preferences()
            self.hide()
            self.workspace.close()
            self.closing.emit()

    def _connect_signals(self) -> None:
        workspace, state = self.workspace, self.state
        workspace.message_posted.connect(self.banner.show_message)
        workspace.about_to_close.connect(self._handle_project_closing)
        workspace.reset.connect(self._show_project)
        workspace.current_changed.connect(self.ruler.clear_endpoints)
        workspace.current_changed.connect(partial(exchange.check_for_scene, self.context, set()))
        workspace.edited.connect(self._update_undo_titles)
        state.opener.files_missing.connect(self._suggest_relinking)
        state.opener.superseded.connect(lambda directory: self.preferences.recent.pop(str(directory), None))
        state.views.failed.connect(self._handle_view_error)
        state.runs.started.connect(self._show_progress)
        state.runs.ended.connect(self._announce_run)
        state.scenes.opened.connect(self._show_scene_panels)
        state.scenes.opened.connect(partial(labels.suggest_label_import, self.context))
        self.annotator.pin_added.connect(lambda: self.raise_dock("review").focus_last_pin())
        self.closing.connect(self.annotator.release_resources)
        self.closing.connect(self.grid.release_resources)
        self.ruler.changed.connect(self.grid.repaint_huds)
        self.grid.tool_changed.connect(self._show_hint)
        self.pages.currentChanged.connect(self._show_page)
        for signal in (state.views.layout_changed, state.scenes.changed):
            signal.connect(self._update_toolbar)
        QApplication.styleHints().colorSchemeChanged.connect(self._handle_color_scheme_changed)
        signals = (workspace.edited, workspace.scans_changed, workspace.current_changed, state.models.changed)
        for signal in (*signals, state.views.layout_changed, self.grid.tool_changed, self.pages.currentChanged):
            signal.connect(self.commands.schedule_refresh)

    def _restore_preferences(self) -> None:
        preferences = self.preferences
        if not self.restoreGeometry(QByteArray.fromBase64(preferences.geometry.encode())):
            # Leave space for the title bar and window frame.
            self.resize((QApplication.primaryScreen().availableSize() - QSize(16, 48)).boundedTo(QSize(1480, 920)))
        self.docks.layout_state = QByteArray.fromBase64(preferences.docks.encode())
        self.docks.dock_areas[BOTTOM].set_collapsed(preferences.bottom_folded)
        self.docks.hide_docks()
        self.grid.camera.scale_point_size(preferences.point_size)
        self.grid.set_guides(preferences.guides)

    def _save_preferences(self) -> None:
        preferences = self.preferences
        if self.workspace.is_open and self.isVisible():
            self.docks.save_layout()
        preferences.geometry, preferences.docks = (
            state.toBase64().toStdString() for state in (self.saveGeometry(), self.docks.layout_state)
        )
        preferences.panes, preferences.guides = self.state.views.panes, self.grid.show_guides
        preferences.bottom_folded = self.docks.dock_areas[BOTTOM].collapsed
        preferences.point_size = self.grid.camera.point_size
        self.state.save_preferences()

    def _handle_color_scheme_changed(self) -> None:
        apply_theme(self.preferences.theme)

    def _handle_project_closing(self) -> None:
        self._save_preferences()
        self.banner.dismiss_message()
        self.grid.set_tool(None)

    def _show_project(self) -> None:
        workspace = self.workspace
        self.setWindowTitle(f"{workspace.title} – Pointmend" if workspace.is_open else "Pointmend")
        self.pages.setCurrentWidget(self.grid_page if workspace.is_open else self.welcome)
        if workspace.is_open:
            self.preferences.add_recent(workspace.project.directory, workspace.title)
            self.docks.show_docks()
            self.grid.setFocus()
            self.annotator.show_initial_scene()
            if self.annotator.in_scene:
                self._show_scene_panels()
        else:
            self.welcome.update_recent_projects()
            self.docks.hide_docks()
        self.toolbar.setVisible(workspace.is_open)
        self._show_page()
        self.commands.refresh_actions()

    def _show_page(self) -> None:
        assign_shortcuts(self.commands, in_scene=self.annotator.in_scene)
        self._update_toolbar()
        self._show_hint()

    def _update_toolbar(self) -> None:
        self.toolbar.update_buttons(view.get_coloring(self.context), in_scene=self.annotator.in_scene)

    def _show_scene_panels(self) -> None:
        self.raise_dock("objects")
        self.raise_dock("edit")

    def _show_hint(self) -> None:
        default_hint = (
            "Drag to turn · right-drag to pan · wheel to zoom · arrow keys to step" if self.workspace.is_open else ""
        )
        tool = self.annotator.page.pane.tool if self.annotator.in_scene else self.grid.tool
        self.hint.setText(tool.hint if tool else default_hint)

    def _update_undo_titles(self) -> None:
        undo_stack = self.workspace.undo_stack
        labels = ["", *undo_stack.labels, ""]
        for name, label in (("undo", labels[undo_stack.index]), ("redo", labels[undo_stack.index + 1])):
            self.commands.actions[name].setText(escape_mnemonics(f"{name.capitalize()} {label}".strip()))

    def _suggest_relinking(self) -> None:
        missing = self.workspace.project.missing_files
        offer = ("Find Them…", partial(self.commands.trigger_action, "relink"))
        details = "\n".join(sorted(map(str, missing)))
        self.banner.show_message(
            Message(f"{format_count(len(missing), 'file')} of this project cannot be found.", "warning", details, offer)
        )

    def _handle_view_error(self, error: Exception) -> None:
        """Show a banner only if `error` has a follow-up action or a traceback. The pane displays other scan errors."""
        if isinstance(error, ColumnsError):
            offer = ("Choose Columns…", partial(self.commands.trigger_action, "columns"))
            self.banner.show_message(Message(format_error(error), "warning", action=offer))
        elif isinstance(error, SceneError):
            exchange.suggest_scenes(self.context)
        elif not isinstance(error, PointmendError):
            self.workspace.report_error(error)

    def _show_progress(self, key: str) -> None:
        if self._last_announcement == (key, self.banner.message):  # the banner still reports that this run stopped
            self.banner.dismiss_message()
        if self.docks.dock_areas[BOTTOM].collapsed:
            self.raise_dock("progress")

    def _announce_run(self, key: str) -> None:
        record, end_event = self.workspace.project.runs[key], self.state.runs.get_log(key).finished_event
        if end_event:
            text = (
                f"{record.label} {'stopped, and can be resumed' if end_event.stopped else 'finished'}."
                f" {end_event.summary}"
            )
            use_action = (
                "Use as Source" if self.workspace.project.scans else "Use It on Scans…",
                partial(self._use_run, key),
            )
            compare_action = ("See What It Learned", partial(self.raise_dock, "findings"))
            self.banner.show_message(Message(text, action=compare_action if record.plan.source else use_action))
            self._last_announcement = key, self.banner.message

    def _use_run(self, key: str) -> None:
        self.state.models.set_source(ModelId("run", key))
        if not self.workspace.project.scans:
            self.commands.trigger_action("add folder")
