"""A panel that lists, splits and joins instance groups, and shows the current scan's template sources."""

from functools import partial

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from pointmend.errors import PointmendError
from pointmend.project.instance_groups import (
    InstanceGroupSummary,
    get_group_constraints,
    list_instance_groups,
    make_join_edit,
    make_split_edit,
)
from pointmend.project.results import ModelSpec, ResultCache
from pointmend.project.scans import Recipe
from pointmend.project.text import format_count
from pointmend_app.panels.widgets.basic import STRETCH, make_button, make_column, make_label, make_row, set_properties
from pointmend_app.panels.widgets.lazy import LazyPanel
from pointmend_app.state.jobs import Job
from pointmend_app.state.learning.models import ModelController
from pointmend_app.state.messages import Message
from pointmend_app.state.workspace import Workspace

_NAMES_ROLE = Qt.ItemDataRole.UserRole
# Groups, template scan names, template point count.
GroupQueryResult = tuple[list[InstanceGroupSummary], tuple[str, ...], int]


def _query_groups(
    results: ResultCache, model: ModelSpec, categories: set[str | None], snapshot: Recipe | None
) -> GroupQueryResult:
    groups = list_instance_groups(results, model, categories)
    completion = results.get_completion(snapshot, model) if snapshot and groups else None
    if completion is None or completion.borrowed is None:
        return groups, (), 0
    source_names = tuple(name for name in completion.lenders if snapshot and name != snapshot.name)
    return groups, source_names, int(completion.borrowed.sum()) if source_names else 0


class InstanceGroupsPanel(LazyPanel):
    def __init__(self, workspace: Workspace, models: ModelController) -> None:
        self._workspace, self._models = workspace, models
        super().__init__(workspace.current_changed, workspace.scans_changed, models.changed)
        self._job: Job | None = None
        self._groups: list[InstanceGroupSummary] = []
        self._source_names: tuple[str, ...] = ()
        self.tree = set_properties(QTreeWidget(), headerHidden=True, columnCount=2, uniformRowHeights=True)
        self.tree.setSelectionMode(QTreeWidget.SelectionMode.ExtendedSelection)
        self.tree.header().setSectionResizeMode(0, QHeaderView.ResizeMode.ResizeToContents)
        self.tree.itemSelectionChanged.connect(self._handle_selection_changed)
        self.template_label = make_label(role="muted", wrap=True)
        self.split_button = make_button(
            "Split", self._split_selection, help="The selected scans are not of their group's shape."
        )
        self.join_button = make_button(
            "Join", self._join_selection, help="The selected scans, or groups, are all of one shape."
        )
        self.setLayout(
            make_column(
                make_row(make_label("Twins", "heading"), STRETCH, self.split_button, self.join_button),
                self.tree,
                self.template_label,
            )
        )
        workspace.selection_changed.connect(self._update_buttons)

    def refresh_content(self) -> None:
        workspace, model = self._workspace, self._models.get_spec("adapted")
        if self._job:
            workspace.model_worker.cancel_job(self._job)
        if model is None:
            self._show_groups(([], (), 0))
            return
        categories = {record.category for record in workspace.project.scans.values()}
        snapshot = workspace.get_snapshot(workspace.current) if workspace.current else None
        task = partial(_query_groups, self._models.results, model, categories, snapshot)
        self._job = workspace.model_worker.submit_job(Job(task, self._show_groups, self._handle_error))

    def _handle_error(self, error: Exception) -> None:
        self.template_label.setText("")
        if not isinstance(error, PointmendError):
            self._workspace.report_error(error)

    def _show_groups(self, result: GroupQueryResult) -> None:
        groups, self._source_names, point_count = result
        if groups != self._groups:
            self._groups = groups
            self._populate_tree()
        for index, group in enumerate(groups):
            self._annotate_item(self.tree.topLevelItem(index), group)
        source_text = format_count(len(self._source_names), "scan")
        template_text = (
            f"borrowed {point_count:,} points from {source_text}, most from {self._source_names[0]}"
            if point_count
            else ""
        )
        current = f"{self._workspace.current} {template_text or 'borrowed nothing'}." if self._workspace.current else ""
        self.template_label.setText(current if groups else "No scans are completed from twins.")
        self._update_buttons()

    def _populate_tree(self) -> None:
        with QSignalBlocker(self.tree):
            self.tree.clear()
            for group in self._groups:
                number = [other for other in self._groups if other.category == group.category].index(group) + 1
                title = f"{group.category or 'No category'}, shape {number}: {format_count(len(group.members), 'scan')}"
                item = QTreeWidgetItem(self.tree, [title])
                item.setData(0, _NAMES_ROLE, sorted(group.members))
                for name in sorted(group.members):
                    QTreeWidgetItem(item, [name]).setData(0, _NAMES_ROLE, [name])

    def _annotate_item(self, item: QTreeWidgetItem | None, group: InstanceGroupSummary) -> None:
        assert item is not None
        item.setText(1, "lends to this scan" if set(self._source_names) & set(group.members) else "")
        for index, name in enumerate(sorted(group.members)):
            constraints = get_group_constraints(self._workspace.project, name)
            notes = {
                "split": not constraints.can_link(group.members),
                "joined": constraints.joined,
                "lends": name in self._source_names,
            }
            if child := item.child(index):
                child.setText(1, ", ".join(note for note, applies in notes.items() if applies))

    def _handle_selection_changed(self) -> None:
        selected_names = [name for item in self.tree.selectedItems() for name in item.data(0, _NAMES_ROLE)]
        if names := [name for name in selected_names if name in self._workspace.project.scans]:
            self._workspace.select_scan(names[0], names)

    def _get_unselected_members(self) -> set[str]:
        """Return the unselected members of the groups that contain a selected scan or a template source."""
        selected = set(self._workspace.selected)
        related_names = {*selected, *self._source_names}
        return {
            name for group in self._groups if related_names & set(group.members) for name in group.members
        } - selected

    def _update_buttons(self) -> None:
        self.split_button.setEnabled(bool(self._get_unselected_members()))
        self.join_button.setEnabled(len(self._workspace.selected) > 1)

    def _split_selection(self) -> None:
        workspace = self._workspace
        if workspace.push_edit(make_split_edit(workspace.project, workspace.selected, self._get_unselected_members())):
            workspace.post_message(
                Message("They no longer borrow from that group. Adapt again to fuse it without them.")
            )

    def _join_selection(self) -> None:
        workspace = self._workspace
        if len({workspace.project.scans[name].category for name in workspace.selected}) > 1:
            workspace.post_message(Message("Twins share a category. Give these scans the same one first.", "warning"))
        elif workspace.push_edit(make_join_edit(workspace.project, workspace.selected)):
            workspace.post_message(Message("Adapt again to fuse them into one shape."))
