"""A panel for the current scan's verdict, notes and pins, and for the review queue."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from PySide6.QtCore import QModelIndex, QSignalBlocker, Qt
from PySide6.QtWidgets import QHeaderView, QLineEdit, QWidget

from pointmend.project.annotations.records import FrozenCompletion, Pin, Review, Verdict, get_annotation
from pointmend.project.annotations.review_edits import get_review, make_review_edit
from pointmend_app.panels.widgets.basic import (
    ElidedLabel,
    PlaceholderStack,
    ValueComboBox,
    make_column,
    make_container,
    make_form,
    make_label,
    make_row,
    make_scroll_area,
    make_tool_button,
)
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.panels.widgets.lazy import LazyPanel
from pointmend_app.panels.widgets.table import ReadOnlyTable, TableCell
from pointmend_app.state.state import AppState

_QUEUE_TITLES: dict[Verdict | None, str] = {
    None: "To review",
    "accepted": "Accepted",
    "rejected": "Rejected",
    "flagged": "Flagged",
}
_PREFER_HELP = "Whose completion is exported and accepted. A corrected completion stays as it is."


class ReviewPanel(LazyPanel):
    """Text is saved on every keystroke, merged into one undo step."""

    def __init__(self, state: AppState, commands: Commands) -> None:
        self._workspace, self._models = state.workspace, state.models
        self._editor, self._queue = state.editor, state.review_queue
        super().__init__(self._workspace.current_changed, self._workspace.scans_changed, self._models.changed)
        state.scores.changed.connect(self.invalidate_content)
        self._measured_key: object = None
        self.name = ElidedLabel(role="heading")
        self.buttons = {name: commands.make_push_button(name, name.title()) for name in ("accept", "reject", "flag")}
        for button in self.buttons.values():
            button.setStyleSheet("padding: 4px 2px")
        self.preference_combo = ValueComboBox(
            (("Adapted model", False), ("Source model", True)), self._set_preference, _PREFER_HELP
        ).limit_width()
        self.tags = self._make_field(
            "With commas between", lambda text: self._update_review("Edit tags", tags=_parse_tags(text))
        )
        self.note = self._make_field("", lambda text: self._update_review("Edit the note", note=text))
        self.pins: list[QLineEdit] = []
        self._pin_rows = make_column(spacing=2)
        rows = {
            "Prefer": self.preference_combo,
            "Tags": self.tags,
            "Note": self.note,
            "Pins": commands.make_push_button("pin", "Add a Pin"),
        }
        fields = make_form(rows)
        self.queue_combo = ValueComboBox(on_change=lambda _: self.refresh_content()).limit_width()
        self.table = ReadOnlyTable()
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.table.clicked.connect(self._select_scan)
        self.queue_stack = PlaceholderStack(self.table)
        self.queue_stack.setMinimumHeight(120)
        items = (
            self.name,
            make_row(*self.buttons.values(), spacing=4),
            fields,
            self._pin_rows,
            make_label("Queue", "heading"),
        )
        self.content = PlaceholderStack(
            make_scroll_area(make_column(*items, self.queue_combo, self.queue_stack, margin=8, spacing=8))
        )
        self.setLayout(make_column(self.content))

    def refresh_content(self) -> None:
        snapshot = self._editor.current_snapshot
        self.content.set_placeholder("" if snapshot else "There are no scans to review.")
        if snapshot is None:
            return
        review, frozen = get_review(snapshot), get_annotation(snapshot, FrozenCompletion)
        self.name.setText(snapshot.name)
        self.preference_combo.set_value(review.prefers_source or self._models.get_spec("adapted") is None)
        self.preference_combo.setEnabled(
            self._models.get_spec("adapted") is not None and not (frozen and frozen.corrected)
        )
        if _parse_tags(self.tags.text()) != review.tags:
            self.tags.setText(", ".join(review.tags))
        self._show_pins(review)
        for field, text in ((self.note, review.note), *zip(self.pins, (pin.text for pin in review.pins), strict=True)):
            if field.text() != text:
                field.setText(text)
        self._show_queue()

    def focus_last_pin(self) -> None:
        self.refresh_content()
        if self.pins:
            self.pins[-1].setFocus()

    def _make_field(self, placeholder: str, on_edit: Callable[[str], object]) -> QLineEdit:
        field = QLineEdit(placeholderText=placeholder)
        field.textEdited.connect(on_edit)
        field.returnPressed.connect(field.clearFocus)
        return field

    def _update_review(self, edit_label: str, *, merge: bool = True, **fields: Any) -> None:
        if snapshot := self._editor.current_snapshot:
            self._workspace.push_edit(make_review_edit(edit_label, snapshot, **fields), merge=merge)

    def _set_preference(self, prefers_source: bool) -> None:
        self._editor.unfreeze_completion(
            f"Prefer the {'source' if prefers_source else 'adapted'} model", prefers_source=prefers_source
        )

    def _update_pin(self, index: int, text: str | None) -> None:
        """Set the text of the pin at `index`, or remove the pin if `text` is None."""
        pins: list[Pin] = list(get_review(self._editor.current_snapshot).pins) if self._editor.current_snapshot else []
        if index < len(pins):
            pins[index : index + 1] = [] if text is None else [replace(pins[index], text=text)]
            self._update_review(
                "Remove a pin" if text is None else f"Edit pin {index + 1}", merge=text is not None, pins=tuple(pins)
            )

    def _show_pins(self, review: Review) -> None:
        while len(self.pins) > len(review.pins):
            container = self.pins.pop().parentWidget()
            assert container is not None
            container.hide()
            container.deleteLater()
        for index in range(len(self.pins), len(review.pins)):
            self._pin_rows.addWidget(self._make_pin_row(index))

    def _make_pin_row(self, index: int) -> QWidget:
        self.pins.append(self._make_field("What is here?", lambda text: self._update_pin(index, text)))
        remove_button = make_tool_button("close", "Remove this pin", lambda: self._update_pin(index, None))
        return make_container(make_row(make_label(str(index + 1), "muted"), self.pins[-1], remove_button))

    def _show_queue(self) -> None:
        # Measure once per key, so that scans that fail are not retried on every refresh.
        if (
            key := (self._models.get_spec("best"), [snapshot.version for snapshot in self._workspace.get_snapshots()])
        ) != self._measured_key:
            self._measured_key = key if self._queue.request_scores() else None
        counts, current = self._queue.counts, self._workspace.current
        self.queue_combo.set_items(
            (f"{title} ({counts[verdict]:,})", verdict) for verdict, title in _QUEUE_TITLES.items()
        )
        queue = self._queue.rank_scans(self.queue_combo.value)
        rows = [
            [TableCell(name, bold=name == current), TableCell("…" if value is None else f"{value:.1%}", value or 0)]
            for name, value in queue.items()
        ]
        self.table.set_rows(["Scan", "Uncertainty"], rows)
        header = self.table.horizontalHeader()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        if current in queue:
            with QSignalBlocker(self.table):
                self.table.selectRow(list(queue).index(current))
        self.queue_stack.set_placeholder(
            "" if rows else "None yet." if self.queue_combo.value else "Every scan has a verdict."
        )

    def _select_scan(self, index: QModelIndex) -> None:
        self._workspace.select_scan(self.table.get_row_title(index))


def _parse_tags(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(tag for part in text.split(",") if (tag := part.strip())))
