"""The context passed to actions, and the enabling conditions shared by several menus."""

from dataclasses import dataclass

from PySide6.QtWidgets import QMainWindow

from pointmend_app.panels.annotation.annotator import Annotator
from pointmend_app.panels.dialogs.file_dialogs import FileDialogs
from pointmend_app.panels.docks.manager import DockManager
from pointmend_app.panels.panes.pages import PageStack
from pointmend_app.panels.panes.pane_grid import PaneGrid
from pointmend_app.panels.widgets.commands import ActionSpec, Commands
from pointmend_app.state.state import AppState
from pointmend_app.state.workspace import Workspace
from pointmend_app.viewport.ruler import Ruler


@dataclass(frozen=True)
class Context:
    window: QMainWindow  # the parent of dialogs
    state: AppState
    commands: Commands
    dialogs: FileDialogs
    pages: PageStack
    ruler: Ruler
    annotator: Annotator
    docks: DockManager

    @property
    def workspace(self) -> Workspace:
        return self.state.workspace

    @property
    def grid(self) -> PaneGrid:
        return self.pages.grid


Action = ActionSpec[Context]


def has_project(context: Context) -> bool:
    return context.workspace.is_open


def has_scan(context: Context) -> bool:
    return context.workspace.current is not None


def is_in_scene(context: Context) -> bool:
    return context.annotator.in_scene and context.state.scenes.record is not None


def is_editable(context: Context) -> bool:
    return context.annotator.can_edit
