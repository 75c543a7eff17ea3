"""A searchable, sortable list of the scans, grouped by category."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby

from PySide6.QtCore import QItemSelection, QItemSelectionModel, QSignalBlocker, Qt, QTimer
from PySide6.QtWidgets import QLineEdit, QMenu, QTreeWidget, QTreeWidgetItem, QWidget

from pointmend.learning.runs.directory import UNCATEGORISED
from pointmend.project.annotations.review_summary import format_badge
from pointmend.project.reports.comparison import METRICS, format_number
from pointmend.project.scans import SceneRecord
from pointmend_app.panels.docks.scans.scan_delegate import NAME_ROLE, ScanItemDelegate
from pointmend_app.panels.widgets.basic import PlaceholderStack, ValueComboBox, make_column, set_properties
from pointmend_app.panels.widgets.theme import make_icon
from pointmend_app.state.messages import Message
from pointmend_app.state.state import AppState


@dataclass(frozen=True)
class SortOrder:
    """A sort order by scan value: descending unless `ascending`. Scans without a value come last."""

    title: str
    get_values: Callable[[AppState], Mapping[str, float]]
    ascending: bool = False


def _get_best_scores(metric: str, state: AppState) -> dict[str, float]:
    return {
        name: values[metric]
        for name, values in state.scores.get_scores(state.scores.best_model).items()
        if metric in values
    }


def _compute_relative_changes(state: AppState) -> dict[str, float]:
    """Return each scan's percentage change in true error or, without ground truth, in label-free score."""
    before = state.scores.get_scores(state.models.source)
    after = state.scores.get_scores(state.models.adapted) if state.models.adapted else {}
    metric = "cd_l2" if any("cd_l2" in values for values in after.values()) else "label_free"
    names = [name for name in after if metric in after[name] and before.get(name, {}).get(metric)]
    return {name: 100 * (after[name][metric] / before[name][metric] - 1) for name in names}


SORT_ORDERS = [
    SortOrder("Most uncertain", partial(_get_best_scores, "uncertainty")),
    SortOrder("Most changed by adapting", partial(_get_best_scores, "change")),
    SortOrder("Most worsened (%)", _compute_relative_changes),
    SortOrder("Most improved (%)", _compute_relative_changes, ascending=True),
    *(
        SortOrder(f"Worst {metric.title}", partial(_get_best_scores, name), metric.higher_is_better)
        for name, metric in METRICS.items()
    ),
]


@lru_cache(maxsize=200_000)
def _make_natural_key(name: str) -> str:
    """Return a natural sort key for `name`, so that "scan 2" precedes "scan 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name.casefold())


class ScanList(QWidget):
    def __init__(self, state: AppState, context_menu: QMenu) -> None:
        super().__init__()
        self._state, self._workspace = state, state.workspace
        self._values: Mapping[str, float] = {}
        self._all_have_truth = False
        self._search_texts: dict[str, str] = {}
        self._groups: dict[str | None, list[str]] = {}
        self._items: dict[str, QTreeWidgetItem] = {}
        self.search = QLineEdit(placeholderText="Search", clearButtonEnabled=True)
        self.search.addAction(make_icon("magnify"), QLineEdit.ActionPosition.LeadingPosition)
        orders = [("By category and name", None), *((order.title, order) for order in SORT_ORDERS)]
        self.order = ValueComboBox(
            orders, lambda _: self._sort_scans(self._select_first_scan), "Sorting by a metric measures every scan."
        ).limit_width()
        self.order.setMaxVisibleItems(len(orders))
        self.tree = set_properties(
            QTreeWidget(), headerHidden=True, rootIsDecorated=False, indentation=0, expandsOnDoubleClick=False
        )
        self.tree.setSelectionMode(QTreeWidget.SelectionMode.ExtendedSelection)
        self.tree.setItemDelegate(ScanItemDelegate(self._state, self.format_subtitle, self.tree))
        self.tree.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.content = PlaceholderStack(self.tree)
        self.setLayout(make_column(self.search, self.order, self.content, margin=4, spacing=4))
        self._refresh_timer = QTimer(self, singleShot=True, interval=0)
        self._refresh_timer.timeout.connect(self._update_list)
        self.search.textChanged.connect(self._update_list)
        self.tree.customContextMenuRequested.connect(
            lambda position: context_menu.popup(self.tree.mapToGlobal(position))
        )
        self.tree.itemSelectionChanged.connect(self._handle_selection_changed)
        self.tree.itemClicked.connect(lambda item: item.setExpanded(not item.isExpanded()))
        self._workspace.reset.connect(self._reset_filters)
        self._workspace.scans_changed.connect(self._search_texts.clear)
        self._workspace.scans_changed.connect(self._update_list)
        self._workspace.current_changed.connect(self._sync_selection)
        self._state.thumbnails.thumbnail_ready.connect(self._repaint_item)
        for signal in (self._state.scores.changed, self._state.models.changed):
            signal.connect(lambda: self.order.value and self._refresh_timer.start())
        self._state.runs.ended.connect(lambda _: self._sort_scans())

    def format_subtitle(self, name: str) -> str:
        """Return the second line of the row for the scan `name`."""
        value = format_number(self._values[name]) if name in self._values else ""
        category = self._workspace.project.scans[name].category if self.order.value else ""
        return " · ".join(filter(None, [value, category, *self._list_badges(name)]))

    def _list_badges(self, name: str) -> list[str]:
        project = self._workspace.project
        record = project.scans[name]
        changed = bool(project.changed_files) and self._workspace.get_snapshot(name).is_stale
        truth = record.has_truth and not self._all_have_truth
        badges = ["excluded" * record.excluded, "changed" * changed, "has truth" * truth]
        return [*badges, format_badge(project, name)]

    def _repaint_item(self, name: str) -> None:
        if name in self._items:
            self.tree.update(self.tree.indexFromItem(self._items[name]))

    def _reset_filters(self) -> None:
        self._groups = {}
        self.tree.scrollToTop()
        self.order.set_value(None)
        self.search.clear()

    def _sort_scans(self, on_done: Callable[[], None] | None = None) -> None:
        models = self._state.models
        if self.order.value:
            self._state.scores.request_scores([model for model in (models.source, models.adapted) if model], on_done)
        self._update_list()

    def _select_first_scan(self) -> None:
        self._update_list()
        if self.order.value and not self._values:
            self._workspace.post_message(Message("No scan has this number yet. It needs truth, or an adapted model."))
        elif self.order.value and self._workspace.order:
            self._workspace.select_scan(self._workspace.order[0])

    def _find_matching_scans(self) -> list[str]:
        names = list(self._workspace.project.scans)
        for word in self.search.text().casefold().split():
            names = [name for name in names if word in self._get_search_text(name)]
        return sorted(names, key=_make_natural_key)

    def _get_search_text(self, name: str) -> str:
        if name not in self._search_texts:
            category = self._workspace.project.scans[name].category or ""
            self._search_texts[name] = " ".join([name, category, *self._list_badges(name)]).casefold()
        return self._search_texts[name]

    def _update_list(self) -> None:
        workspace, order, names = self._workspace, self.order.value, self._find_matching_scans()
        self._all_have_truth = all(record.has_truth for record in workspace.project.scans.values())
        self._values = order.get_values(self._state) if order else {}
        groups: dict[str | None, list[str]] = defaultdict(list)
        if order:
            sign = 1 if order.ascending else -1
            groups[None] = sorted(names, key=lambda name: (name not in self._values, sign * self._values.get(name, 0)))
        else:
            for name in names:
                groups[workspace.project.scans[name].category or UNCATEGORISED].append(name)
            groups = dict(sorted(groups.items(), key=lambda item: _make_natural_key(item[0] or "")))
        workspace.set_order([name for group in groups.values() for name in group])
        if groups != self._groups or not groups:
            self._groups = groups
            self._build_tree()
        placeholder = (
            "Objects that you cut out are listed here."
            if workspace.project.store.get_records(SceneRecord)
            else "Drop scans here."
        )
        self.content.set_placeholder("" if names else "No scan matches." if workspace.project.scans else placeholder)
        self.tree.viewport().update()
        if workspace.current is None and names:
            workspace.select_scan(workspace.order[0])

    def _build_tree(self) -> None:
        tree, scroll_position = self.tree, self.tree.verticalScrollBar().value()
        category_items = [
            item for row in range(tree.topLevelItemCount()) if (item := tree.topLevelItem(row)) and item.childCount()
        ]
        collapsed = {item.text(0) for item in category_items if not item.isExpanded()}
        with QSignalBlocker(tree):
            tree.clear()
            self._items = {name: QTreeWidgetItem() for name in self._workspace.order}
            for name, item in self._items.items():
                item.setData(0, NAME_ROLE, name)
            for category, names in self._groups.items():
                parent = tree.invisibleRootItem() if category is None else QTreeWidgetItem(tree, [category])
                parent.addChildren([self._items[name] for name in names])
                if category is not None:
                    parent.setFlags(Qt.ItemFlag.ItemIsEnabled)
                    parent.setExpanded(category not in collapsed)
        self._sync_selection()
        tree.verticalScrollBar().setValue(scroll_position)

    def _handle_selection_changed(self) -> None:
        if names := [item.data(0, NAME_ROLE) for item in self.tree.selectedItems()]:
            focused = self.tree.currentIndex().data(NAME_ROLE)
            self._workspace.select_scan(focused if focused in names else names[0], names)

    def _sync_selection(self) -> None:
        item = self._items.get(self._workspace.current or "")
        if item and (item is not self.tree.currentItem() or not item.isSelected()):
            with QSignalBlocker(self.tree):
                self.tree.setCurrentItem(item)
                if len(self._workspace.selected) > 1:
                    self.tree.selectionModel().select(self._make_selection(), QItemSelectionModel.SelectionFlag.Select)

    def _make_selection(self) -> QItemSelection:
        """Return the selected scans as ranges of consecutive rows; selecting rows one by one takes quadratic time."""
        selection, selected = QItemSelection(), set(self._workspace.selected)
        for names in self._groups.values():
            for is_selected, consecutive_names in groupby(names, selected.__contains__):
                if is_selected:
                    items = [self._items[name] for name in consecutive_names]
                    selection.select(self.tree.indexFromItem(items[0]), self.tree.indexFromItem(items[-1]))
        return selection
