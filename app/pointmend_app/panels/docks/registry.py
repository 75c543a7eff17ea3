"""The list of all docks."""

from pointmend_app.panels.annotation.annotator import Annotator
from pointmend_app.panels.annotation.edit_panel import EditPanel
from pointmend_app.panels.annotation.object_list import ObjectList
from pointmend_app.panels.annotation.review_panel import ReviewPanel
from pointmend_app.panels.dialogs.file_dialogs import FileDialogs
from pointmend_app.panels.docks.findings.findings_panel import FindingsPanel
from pointmend_app.panels.docks.learning.adapt_panel import AdaptPanel
from pointmend_app.panels.docks.learning.chart_export import connect_charts
from pointmend_app.panels.docks.learning.features_panel import FeaturesPanel
from pointmend_app.panels.docks.learning.metrics_panel import MetricsPanel
from pointmend_app.panels.docks.learning.progress_panel import ProgressPanel
from pointmend_app.panels.docks.learning.runs_panel import RunsPanel
from pointmend_app.panels.docks.manager import BOTTOM, LEFT, RIGHT, DockSpec
from pointmend_app.panels.docks.scans.history_panel import HistoryPanel
from pointmend_app.panels.docks.scans.hypothesis_gallery import HypothesisGallery
from pointmend_app.panels.docks.scans.inspector import Inspector
from pointmend_app.panels.docks.scans.scan_list import ScanList
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.state.state import AppState


def make_docks(state: AppState, commands: Commands, dialogs: FileDialogs, annotator: Annotator) -> list[DockSpec]:
    docks = [
        DockSpec("scans", "Scans", LEFT, ScanList(state, commands.menus["Scan"])),
        DockSpec("objects", "Objects", LEFT, ObjectList(state.workspace, state.scenes, commands)),
        DockSpec("history", "History", LEFT, HistoryPanel(state.workspace)),
        DockSpec("adapt", "Adapt", RIGHT, AdaptPanel(state, dialogs)),
        DockSpec("inspector", "Details", RIGHT, Inspector(state.workspace, state.models)),
        DockSpec("edit", "Edit", RIGHT, EditPanel(state.workspace, annotator, commands)),
        DockSpec("review", "Review", RIGHT, ReviewPanel(state, commands)),
        DockSpec("progress", "Progress", BOTTOM, ProgressPanel(state.runs)),
        DockSpec("findings", "Findings", BOTTOM, FindingsPanel(state)),
        DockSpec("guesses", "Guesses", BOTTOM, HypothesisGallery(state.hypotheses)),
        DockSpec("metrics", "Metrics", BOTTOM, MetricsPanel(state, commands)),
        DockSpec("runs", "Runs", BOTTOM, RunsPanel(state, commands)),
        DockSpec("features", "Features", BOTTOM, FeaturesPanel(state.workspace, state.models)),
    ]
    connect_charts([dock.panel for dock in docks], state.workspace, dialogs)
    return docks
