"""t-SNE embeddings of the network's features for source and target scans, before and after adaptation."""

from functools import partial

import numpy as np
import pyqtgraph as pg

from pointmend.project.features import FeatureEmbedding, compute_embeddings
from pointmend.project.reports.colors import GENERATED, MEASURED, NEUTRAL, get_series_color
from pointmend.project.reports.plots import Plot, Series
from pointmend_app.panels.widgets.basic import (
    ElidedLabel,
    PlaceholderStack,
    ValueComboBox,
    format_tooltip,
    make_button,
    make_column,
    make_container,
    make_row,
)
from pointmend_app.panels.widgets.chart import Chart
from pointmend_app.panels.widgets.lazy import LazyPanel
from pointmend_app.state.jobs import Job
from pointmend_app.state.learning.models import ModelController
from pointmend_app.state.workspace import Workspace

_DESCRIPTION = (
    "A t-SNE map of the network's features. Where dots mix with triangles, it sees your scans as it saw its source."
)
_SOURCE_LABEL, _TARGET_LABEL = "Source: generated shapes", "Target: your scans"


def _make_domain_series(embedding: FeatureEmbedding) -> list[Series]:
    return [
        Series.from_points(_SOURCE_LABEL, embedding.source, GENERATED, "triangles"),
        Series.from_points(_TARGET_LABEL, embedding.target, MEASURED, "dots"),
    ]


def _make_category_series(embedding: FeatureEmbedding, colors: dict[str, str]) -> list[Series]:
    others = embedding.source[~np.isin(embedding.source_categories, list(colors))]
    series = [
        Series.from_points(_SOURCE_LABEL, others, NEUTRAL, "triangles"),
        Series(_TARGET_LABEL, [], [], NEUTRAL, "dots"),
    ]
    for name, color in colors.items():
        source = embedding.source[np.array(embedding.source_categories) == name]
        target = embedding.target[np.array(embedding.target_categories) == name]
        series += [
            Series.from_points(name, source, color, "triangles", in_legend=False),
            Series.from_points(name, target, color, "dots"),
        ]
    return series


class FeaturesPanel(LazyPanel):
    def __init__(self, workspace: Workspace, models: ModelController) -> None:
        self._workspace, self._models = workspace, models
        super().__init__(models.changed, self._workspace.scans_changed)
        self._embedded_inputs: object = None
        self.draw_button = make_button("Draw the Map", self._start_embedding, role="primary")
        self.charts = [Chart("Before adapting"), Chart("After adapting")]
        self._embeddings: list[FeatureEmbedding] = []
        self.coloring = ValueComboBox(
            (("Colour by domain", False), ("Colour by category", True)), lambda _: self._draw_embeddings()
        )
        self.content = PlaceholderStack(
            make_container(
                make_column(
                    make_row(ElidedLabel(_DESCRIPTION), self.coloring), make_row(*self.charts, spacing=4), spacing=3
                )
            ),
            self.draw_button,
        )
        self.setLayout(make_column(self.content, margin=4))
        for chart in self.charts:
            chart.plot_item.hideAxis("left")
            chart.plot_item.hideAxis("bottom")
        self._workspace.task_worker.changed.connect(self.invalidate_content)
        self._job: Job | None = None

    @property
    def _embedding_inputs(self) -> tuple:
        models = self._models
        return tuple(filter(None, (models.source_spec, models.get_spec("adapted")))), frozenset(
            self._workspace.project.scans
        )

    def refresh_content(self) -> None:
        self.content.set_placeholder("" if self._embedded_inputs == self._embedding_inputs else _DESCRIPTION)
        self.draw_button.setEnabled(
            bool(self._workspace.project.scans) and self._job not in self._workspace.task_worker.jobs
        )

    def _start_embedding(self) -> None:
        inputs = self._embedding_inputs
        task = partial(compute_embeddings, self._models.results, self._workspace.get_snapshots(), inputs[0])
        self._job = self._workspace.task_worker.submit_job(
            Job(task, partial(self._show_embeddings, inputs), title="Mapping features")
        )

    def _show_embeddings(self, inputs: tuple, embeddings: list[FeatureEmbedding]) -> None:
        self._embedded_inputs, self._embeddings = inputs, embeddings
        note = self._models.format_note("adapted")
        self.charts[1].title_label.setText("After adapting" + f" ({note})" * bool(note))
        self.charts[1].setVisible(len(embeddings) > 1)
        self._draw_embeddings()
        self.invalidate_content()

    def _draw_embeddings(self) -> None:
        for chart, embedding in zip(self.charts, self._embeddings, strict=False):
            names = sorted(set(embedding.target_categories))
            colors = {name: get_series_color(index) for index, name in enumerate(names, 1)}
            source, target = (
                [pg.mkBrush(colors.get(name, NEUTRAL) if self.coloring.value else default_color) for name in categories]
                for categories, default_color in (
                    (embedding.source_categories, GENERATED),
                    (embedding.target_categories, MEASURED),
                )
            )
            chart.plot_item.clear()
            chart.plot_item.addItem(
                pg.ScatterPlotItem(pos=embedding.source, symbol="t1", size=7, brush=source, pen=None)
            )
            scatter = pg.ScatterPlotItem(
                pos=embedding.target,
                data=embedding.names,
                size=7,
                brush=target,
                pen=None,
                hoverable=True,
                hoverSize=12,
                tip=lambda x, y, data: format_tooltip(f"{data}\nClick to open it."),
            )
            scatter.sigClicked.connect(lambda _, points, *__: self._workspace.select_scan(points[0].data()))
            chart.plot_item.addItem(scatter)
            series = _make_category_series(embedding, colors) if self.coloring.value else _make_domain_series(embedding)
            chart.set_plot_data(Plot(f"t-SNE: {chart.title_label.text()}", series))
