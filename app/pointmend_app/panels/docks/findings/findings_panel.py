"""The summary of the adapted model's run, and the scans whose completions changed most."""

from PySide6.QtCore import QModelIndex, Qt

from pointmend.project.reports.comparison import format_number
from pointmend.project.runs import ModelId
from pointmend_app.panels.docks.findings.instance_groups import InstanceGroupsPanel
from pointmend_app.panels.widgets.basic import (
    STRETCH,
    PlaceholderStack,
    make_column,
    make_container,
    make_label,
    make_row,
    make_scroll_area,
)
from pointmend_app.panels.widgets.lazy import LazyPanel
from pointmend_app.panels.widgets.table import ReadOnlyTable, TableCell
from pointmend_app.state.state import AppState

_SAMPLE_COUNT = 24  # scans to measure, in addition to those measured by the Metrics panel


class FindingsPanel(LazyPanel):
    def __init__(self, state: AppState) -> None:
        self._state = state
        super().__init__(state.models.changed, state.runs.ended, state.scores.changed)
        self._requested_spec: object = None
        self.text = make_label(wrap=True)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.changes = ReadOnlyTable()
        self.changes.clicked.connect(self._show_comparison)
        self.instance_groups = InstanceGroupsPanel(state.workspace, state.models)
        hint = make_label("Click one to see it before and after.", "muted", wrap=True)
        sections = (
            make_container(
                make_column(make_label("Learned", "heading"), make_scroll_area(make_column(self.text, STRETCH)))
            ),
            make_container(make_column(make_label("Changed most", "heading"), self.changes, hint)),
            self.instance_groups,
        )
        layout = make_row(*sections, spacing=16)
        for index, stretch in enumerate((5, 4, 4)):
            layout.setStretch(index, stretch)
        self.content = PlaceholderStack(make_container(layout))
        self.setLayout(make_column(self.content, margin=8))

    def refresh_content(self) -> None:
        state, adapted = self._state, self._state.models.adapted
        end_event = (
            state.runs.get_log(adapted.key).finished_event if adapted and adapted.key != state.runs.active else None
        )
        self.content.set_placeholder(
            "" if end_event else "When a run has adapted the model, what it learned appears here."
        )
        if adapted and end_event:
            self.text.setText("\n\n".join([end_event.summary, *end_event.findings]))
            self._show_changes(adapted)

    def _show_changes(self, adapted: ModelId) -> None:
        state = self._state
        changes = {
            name: values["change"] for name, values in state.scores.get_scores(adapted).items() if values.get("change")
        }
        rows = [[TableCell(name), TableCell(format_number(change), change)] for name, change in changes.items()]
        self.changes.set_rows(["Scan", "Change, % of size"], sorted(rows, key=lambda cells: -changes[cells[0].text]))
        if self._requested_spec != (spec := state.models.get_spec(adapted)):
            self._requested_spec, names = spec, sorted(state.workspace.project.scans)
            state.scores.request_scores(
                [adapted], self.invalidate_content, names[:: 1 + (len(names) - 1) // _SAMPLE_COUNT or 1]
            )

    def _show_comparison(self, index: QModelIndex) -> None:
        state, name = self._state, self.changes.get_row_title(index)
        if name in state.workspace.project.scans and state.models.adapted:
            state.workspace.select_scan(name)
            state.views.compare_models([state.models.adapted])
