"""The Model and Help menus."""

from PySide6.QtWidgets import QMessageBox

from pointmend import __version__
from pointmend.errors import PointmendError
from pointmend_app.panels.actions import reporting
from pointmend_app.panels.actions.context import Action, Context, has_scan
from pointmend_app.panels.dialogs.study_dialog import StudyDialog
from pointmend_app.panels.dialogs.train_dialog import TrainDialog

_ABOUT_TEXT = f"Pointmend {__version__}\nCompletes partial 3D scans, and adapts its model to your own."


def _open_study_dialog(context: Context) -> None:
    if not (scans := context.docks.panels["adapt"].get_scan_names()):
        raise PointmendError("There are no scans to learn from.")
    state = context.state
    state.capabilities.call_when_ready(
        lambda capabilities: StudyDialog(context.window, state, context.dialogs, capabilities, scans).open()
    )


ACTIONS = [
    Action(
        "adapt",
        "Model",
        "Adapt to These Scans",
        lambda c: c.docks.raise_dock("adapt").start_adaptation(),
        "Ctrl+L",
        "auto-fix",
        enabled=has_scan,
    ),
    Action(
        "train",
        "Model",
        "Train a Source Model…",
        lambda c: TrainDialog(c.window, c.state, c.dialogs).open(),
        "Ctrl+T",
        "school-outline",
        "From a folder of meshes, or from generated shapes.",
    ),
    Action(
        "export model",
        "Model",
        "Export Checkpoint…",
        reporting.export_model,
        help="The checkpoint that is shown, or else the selected run's last, as a model file.",
        enabled=lambda c: c.state.models.shown_checkpoint,
    ),
    Action(
        "study",
        "Model",
        "New Study…",
        _open_study_dialog,
        icon="flask-outline",
        help="Run several methods or presets with several seeds, and compare them in one table.",
        enabled=has_scan,
        section="study",
    ),
    Action(
        "stop study",
        "Model",
        "Stop Study",
        lambda c: c.state.studies.stop_study(),
        enabled=lambda c: c.state.studies.is_running,
        section="study",
    ),
    Action(
        "resume study",
        "Model",
        "Resume Study",
        lambda c: c.state.studies.resume_study(),
        enabled=lambda c: c.state.studies.is_resumable,
        section="study",
    ),
    Action(
        "study table",
        "Model",
        "Show Study's Table",
        lambda c: c.docks.raise_dock("metrics").show_models(c.state.studies.models),
        help="Compare the study's finished runs in Metrics.",
        enabled=lambda c: c.state.studies.finished_keys,
        section="study",
    ),
    Action("shortcuts", "Help", "Mouse and Keys", lambda c: c.commands.show_shortcuts(), "F1; ?", "keyboard-outline"),
    Action("about", "Help", "About Pointmend", lambda c: QMessageBox.about(c.window, "About Pointmend", _ABOUT_TEXT)),
]
