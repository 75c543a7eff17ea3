"""The File menu."""

from collections.abc import Callable

from PySide6.QtWidgets import QInputDialog

from pointmend.project.runs import ModelId
from pointmend.project.store import FILE_NAME
from pointmend_app.panels.actions import examples, reporting
from pointmend_app.panels.actions.context import Action, Context, has_project, has_scan
from pointmend_app.panels.dialogs.export_dialog import ExportDialog
from pointmend_app.panels.dialogs.file_dialogs import SCAN_FILTER
from pointmend_app.panels.widgets.basic import open_directory
from pointmend_resources import OFFICE, SAMPLES


def _call_if_set(value: object, callback: Callable) -> None:
    if value:
        callback(value)


def _open_directory(context: Context) -> None:
    _call_if_set(context.dialogs.choose_directory("Open Scans, a Dataset or a Project"), context.state.open_path)


def _open_files(context: Context) -> None:
    _call_if_set(
        context.dialogs.choose_files("Open Scans", f"{SCAN_FILTER};;Projects ({FILE_NAME})"),
        context.state.opener.open_paths,
    )


def _add_directory(context: Context) -> None:
    _call_if_set(
        context.dialogs.choose_directory("Add Scans"), lambda directory: context.state.opener.add_paths([directory])
    )


def _add_files(context: Context) -> None:
    _call_if_set(context.dialogs.choose_files("Add Scans", SCAN_FILTER), context.state.opener.add_paths)


def _attach_truth(context: Context) -> None:
    _call_if_set(context.dialogs.choose_directory("Folder of Complete Shapes"), context.state.opener.attach_truth)


def _relink_files(context: Context) -> None:
    _call_if_set(context.dialogs.choose_directory("Look for the Files In"), context.state.opener.check_files)


def _import_model(context: Context) -> None:
    path = context.dialogs.choose_file("Import Model", "Models (*.pth *.pt *.ckpt *.safetensors)")
    if path:
        context.state.models.import_file(path, lambda: _ask_projected(context))


def _ask_projected(context: Context) -> bool | None:
    datasets = ["ShapeNet-55 or -34", "Projected ShapeNet-55 or -34"]
    prompt = "The weights do not determine the input frame. Which dataset was the model trained on?"
    dataset, accepted = QInputDialog.getItem(context.window, "Import Model", prompt, datasets, editable=False)
    return dataset == datasets[1] if accepted else None


def _import_run(context: Context) -> None:
    _call_if_set(context.dialogs.choose_directory("Import a Run Folder"), context.state.runs.import_run)


def _save_project_as(context: Context) -> None:
    directory = context.dialogs.choose_save_path("Name the Project's Folder", f"{context.workspace.title} project", {})
    _call_if_set(directory, context.state.opener.save_as)


def _is_report_available(context: Context) -> bool:
    return any(context.state.scores.is_final(ModelId("run", key)) for key in context.state.runs.compared[:1])


ACTIONS = [
    Action(
        "open folder",
        "File",
        "Open Folder…",
        _open_directory,
        "Ctrl+Shift+O",
        "folder-open-outline",
        "A folder of scans, a dataset or a project.",
    ),
    Action("open files", "File", "Open Files…", _open_files, "Ctrl+O", "file-outline"),
    Action("samples", "File", "Open the Samples", lambda c: c.state.open_path(OFFICE)),
    Action("more samples", "File", "Open Samples of Other Kinds", lambda c: c.state.open_path(SAMPLES)),
    *examples.ACTIONS,
    Action("add folder", "File", "Add Folder…", _add_directory, enabled=has_project, section="add"),
    Action("add files", "File", "Add Files…", _add_files, enabled=has_project, section="add"),
    Action(
        "truth",
        "File",
        "Attach Truth…",
        _attach_truth,
        help="Pair complete shapes with the scans by name. Truth is only ever used for scoring.",
        enabled=has_scan,
        section="add",
    ),
    Action(
        "relink",
        "File",
        "Find Moved Files…",
        _relink_files,
        enabled=lambda c: c.workspace.project.missing_files,
        section="add",
    ),
    Action(
        "accept changes",
        "File",
        "Accept Changed Files",
        lambda c: c.state.opener.accept_changes(),
        enabled=lambda c: c.workspace.project.changed_files,
        section="add",
    ),
    Action(
        "import model", "File", "Import Model…", _import_model, icon="import", enabled=has_project, section="models"
    ),
    Action("open run", "File", "Import Run…", _import_run, enabled=has_project, section="models"),
    Action(
        "export",
        "File",
        "Export Clouds or Meshes…",
        lambda c: ExportDialog(c.window, c.state, c.dialogs, c.grid.camera).open(),
        "Ctrl+E",
        "export",
        enabled=has_scan,
        section="export",
    ),
    Action(
        "export metrics",
        "File",
        "Export Metrics…",
        reporting.export_metrics,
        icon="table-arrow-right",
        help="As CSV, LaTeX, HTML or JSON.",
        enabled=has_scan,
        section="export",
    ),
    Action(
        "export figure",
        "File",
        "Export Figure…",
        reporting.export_figure,
        help="The panes' layers for each selected scan, with their errors, as PDF, SVG or PNG.",
        enabled=has_scan,
        section="export",
    ),
    Action(
        "export report",
        "File",
        "Export Run Report…",
        reporting.export_report,
        help="One HTML file with the run's charts, metrics, and best and worst cases.",
        enabled=_is_report_available,
        section="export",
    ),
    Action(
        "save as",
        "File",
        "Save Project As…",
        _save_project_as,
        "Ctrl+Shift+S; Ctrl+S",
        "content-save-outline",
        "Every edit is saved at once. This gives the project a folder of your choice.",
        lambda c: has_project(c) and not c.state.runs.active,
        section="project",
    ),
    Action(
        "show project",
        "File",
        "Show the Project's Folder",
        lambda c: open_directory(c.workspace.project.directory),
        enabled=has_project,
        section="project",
    ),
    Action(
        "close",
        "File",
        "Close Project",
        lambda c: c.workspace.set_project(None),
        "Ctrl+W",
        enabled=has_project,
        section="project",
    ),
    Action("quit", "File", "Quit", lambda c: c.window.close(), "Ctrl+Q", section="project"),
]
