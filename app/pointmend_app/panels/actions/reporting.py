"""Actions that export metrics, figures, checkpoints and reports."""

from functools import partial

from pointmend.errors import PointmendError
from pointmend.learning.runs.directory import Run
from pointmend.project.reports.tables import TABLE_FORMATS, write_table
from pointmend.project.runs import ModelId
from pointmend_app.panels.actions.context import Context
from pointmend_app.panels.dialogs.figure_dialog import FigureDialog
from pointmend_app.panels.dialogs.model_export_dialog import ModelExportDialog
from pointmend_app.state.display.layers import LayerRequest
from pointmend_app.state.learning.figures import FigureLayout
from pointmend_app.state.learning.writing import write_file

_MAX_FIGURE_ROWS = 24


def export_metrics(context: Context) -> None:
    panel = context.docks.panels["metrics"]
    if path := context.dialogs.choose_save_path("Export Metrics", "metrics.csv", TABLE_FORMATS):
        per_scan = panel.per_scan.isChecked()
        panel.measure_scans(
            lambda: write_file(
                context.workspace, path, partial(write_table, path, panel.get_comparison(), per_scan=per_scan)
            )
        )


def export_figure(context: Context) -> None:
    workspace, views, camera = context.workspace, context.state.views, context.grid.camera
    names = [name for name in workspace.order if name in workspace.selected] or workspace.selected
    if len(names) > _MAX_FIGURE_ROWS:
        raise PointmendError(f"A figure holds at most {_MAX_FIGURE_ROWS} scans; select fewer.")
    layers = [
        setup.layer for setup in views.panes if isinstance(views.make_request(names[0], setup.layer), LayerRequest)
    ]
    if not layers:
        raise PointmendError("The panes show nothing to put in a figure.")
    rows = [
        [request for layer in layers if isinstance(request := views.make_request(name, layer), LayerRequest)]
        for name in names
    ]
    view = camera.axes @ camera.upright.T if camera.user_rotated else None
    layout = FigureLayout([views.format_title(layer) for layer in layers], rows, view)
    FigureDialog(context.window, workspace, context.state.models.results, context.dialogs, layout).open()


def export_model(context: Context) -> None:
    model = context.state.models.shown_checkpoint
    assert model is not None
    assert model.step is not None
    checkpoint_path = Run(context.workspace.project.get_run_directory(model.key)).get_model_path(model.step)
    ModelExportDialog(context.window, context.workspace, context.dialogs, checkpoint_path).open()


def export_report(context: Context) -> None:
    """Export the report of the run selected in the Runs panel."""
    state, key = context.state, context.state.runs.compared[0]
    record, log = state.runs.records[key], state.runs.get_log(key)
    start = record.plan.source if state.scores.is_final(record.plan.source) else ModelId("run", key, 0)
    models = [start, ModelId("run", key)] if start and record.plan.source else [ModelId("run", key)]
    if (path := context.dialogs.choose_save_path("Export Run Report", "report.html", {".html": "Web page"})) is None:
        return

    def write_run_report() -> None:
        from pointmend.project.reports.report import write_report

        specs = [spec for model in models if (spec := state.models.get_spec(model))]
        snapshots = {snapshot.name: snapshot for snapshot in context.workspace.get_snapshots()}
        write_file(
            context.workspace,
            path,
            partial(
                write_report, path, log, state.scores.build_comparison(models), specs, snapshots, state.models.results
            ),
        )

    state.scores.request_scores(models, write_run_report)
