"""Self-contained HTML report of one run."""

import base64
import io
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path

from pointmend.completion.result import Flag
from pointmend.geometry.frame import make_upright_axes
from pointmend.learning.runs.checkpoints import SOURCE_KEPT, format_selection_note
from pointmend.project.reports.colors import GENERATED, MEASURED, TRUTH
from pointmend.project.reports.comparison import METRICS, Comparison, format_number
from pointmend.project.reports.drawing import apply_style, render_png
from pointmend.project.reports.plots import Plot, draw_plot
from pointmend.project.reports.run_plots import make_checkpoint_plot, make_loss_plot, make_stat_plot
from pointmend.project.reports.tables import format_html, write_text
from pointmend.project.reports.thumbnail import ColoredPointSets, render_thumbnails, select_view_axes
from pointmend.project.results import ModelSpec, ResultCache
from pointmend.project.run_log import RunLog
from pointmend.project.scans import Recipe

_CASE_COUNT = 3
_SMOOTHING = 0.8


def _to_data_uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _render_chart(plot: Plot) -> str:
    """Return `plot` as a data URI. The page draws the legend, since browsers have fonts for any category name."""
    with apply_style([plot.title]):
        return _to_data_uri(render_png(draw_plot(plot, legend=False), 160))


def _render_case(
    results: ResultCache, snapshot: Recipe, models: Sequence[ModelSpec], labels: Sequence[str]
) -> list[tuple[str, str]]:
    scan = results.get_scan(snapshot)
    images: list[tuple[str, ColoredPointSets]] = [("Scan", [(scan.cloud.world, MEASURED)])]
    for label, model in zip(labels, models, strict=True):
        completion = results.get_completion(snapshot, model)
        colors = {Flag.MEASURED: MEASURED, Flag.GENERATED: GENERATED}
        images.append(
            (label, [(completion.everything.world[completion.flags == flag], color) for flag, color in colors.items()])
        )
    if scan.truth is not None:
        images.append(("Truth", [(scan.truth.world, TRUTH)]))
    rendered = []
    for (title, _), image in zip(
        images,
        render_thumbnails(
            [layers for _, layers in images],
            select_view_axes(scan.cloud.points, make_upright_axes(completion.up)),
            320,
        ),
        strict=True,
    ):
        image.save(png := io.BytesIO(), "png")
        rendered.append((title, _to_data_uri(png.getvalue())))
    return rendered


def write_report(
    path: Path,
    log: RunLog,
    comparison: Comparison,
    models: Sequence[ModelSpec],
    snapshots: Mapping[str, Recipe],
    results: ResultCache,
) -> Generator[float, None, None]:
    """Write the report to `path`. `models` matches `comparison.models`: the source first, the run's model last."""
    metrics, ranking = [metric for metric in METRICS if comparison.list_scans(metric)], ""
    cases: dict[str, list[dict]] = {}
    if metrics:
        scans = comparison.list_scans(metrics[0])
        # Scans completed by the source model have no change to rank.
        adapted = [scan for scan in scans if not comparison.models[-1].compute_source_fraction([scan])]
        by_change, scans = len(models) > 1 and bool(adapted), adapted or scans
        values = comparison.get_value_matrix(scans, metrics[0])
        order = (values[:, -1] - values[:, 0] * by_change).argsort(kind="stable")
        count = min(_CASE_COUNT, (len(scans) + 1) // 2)
        ranking = "the change in " * by_change + METRICS[metrics[0]].heading
        for group, rows in (("Best cases", order[:count]), ("Worst cases", order[count:][::-1][:count])):
            for row in rows:
                yield sum(map(len, cases.values())) / (2 * count)
                name = scans[row]
                labels = [
                    model.label + f" ({SOURCE_KEPT})" * bool(model.compute_source_fraction([name]))
                    for model in comparison.models
                ]
                case = {"name": name, "role": comparison.get_role(name), "scores": map(format_number, values[row])}
                cases.setdefault(group, []).append(
                    case | {"pictures": _render_case(results, snapshots[name], models, labels)}
                )
    logs = {"": log}
    plots = [
        make_loss_plot(logs, _SMOOTHING),
        *(make_checkpoint_plot(logs, ground_truth=ground_truth) for ground_truth in (False, True)),
        *(make_stat_plot(logs, name, _SMOOTHING) for name in log.stats),
    ]
    charts = [(plot, _render_chart(plot)) for plot in plots if plot.series]
    title = ": ".join(filter(None, [comparison.models[-1].label, format_selection_note(log.selected_steps)]))
    write_text(
        path, format_html(comparison, title, "report.html", log=log, charts=charts, cases=cases, ranking=ranking)
    )
