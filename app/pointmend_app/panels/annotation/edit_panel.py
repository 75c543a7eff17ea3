"""A panel that edits the current scan's category, points, box and completion."""

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QCheckBox, QComboBox, QLayout, QPushButton, QWidget

from pointmend.formats.labels.kitti import OCCLUSION
from pointmend.geometry.frame import AXES
from pointmend.project.annotations.levelling import get_floor_plane, get_upright_axes, make_auto_up_edit
from pointmend.project.annotations.point_edits import get_object_label, list_categories, make_occlusion_edit
from pointmend.project.annotations.records import FrozenCompletion, get_annotation
from pointmend.project.scans import Recipe
from pointmend.scenes.occlusion import OCCLUSION_LEVELS
from pointmend_app.panels.annotation.annotator import Annotator
from pointmend_app.panels.annotation.box_form import BoxForm
from pointmend_app.panels.widgets.basic import (
    STRETCH,
    ElidedLabel,
    PlaceholderStack,
    ValueComboBox,
    format_tooltip,
    make_column,
    make_form,
    make_label,
    make_row,
    make_scroll_area,
)
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.panels.widgets.lazy import LazyPanel
from pointmend_app.state.workspace import Workspace

_UP_OPTIONS = (*((up.upper(), up) for up in AXES), ("Work it out", "auto"), ("Canonical frame", "aligned"))
_FLOOR_OPTION = ("The picked floor", "floor")


def make_section(title: str, *items: QWidget | QLayout) -> QLayout:
    return make_column(make_label(title, "heading"), *items, spacing=5)


class EditPanel(LazyPanel):
    def __init__(self, workspace: Workspace, annotator: Annotator, commands: Commands) -> None:
        self._workspace, self._annotator, self._editor = workspace, annotator, annotator.editor
        self._commands = commands
        super().__init__(
            self._workspace.current_changed,
            self._workspace.selection_changed,
            annotator.boxes.changed,
            annotator.pages.currentChanged,
        )
        annotator.scenes.loaded.connect(self.invalidate_content)
        self.buttons: dict[str, QPushButton] = {}
        self.name = ElidedLabel(role="heading")
        self.frozen_label = make_label(role="muted", wrap=True)
        self.box_form = BoxForm(annotator.boxes)
        self.category = QComboBox(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        self.category.setToolTip(format_tooltip("Choose one, or type your own. Leave it empty to have it predicted."))
        self.category.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.category.setCompleter(None)  # type: ignore[arg-type]
        line_edit = self.category.lineEdit()
        assert line_edit is not None
        line_edit.setPlaceholderText("Predicted")
        self.up = ValueComboBox(_UP_OPTIONS, self._set_up_axis).limit_width()
        self.constraint_checkbox = QCheckBox("The completion fills it")
        self.constraint_checkbox.setToolTip(commands.actions["fill box"].toolTip())
        self.occlusion = ValueComboBox((), self._set_occlusion, "The level that KITTI labels get.").limit_width()
        self._attributes_form = make_form({"Category": self.category, "Up": self.up, "Occlusion": self.occlusion})
        make_buttons = self._make_button_row
        box_buttons = (
            make_buttons({"box": "Adjust", "snap box": "Snap"}),
            make_buttons({"flip box": "Flip", "turn box": "Turn 90°"}),
            make_buttons({"box to points": "Fit Points", "box to completion": "Fit Whole"}),
        )
        sections = (
            make_column(self.name, self._attributes_form),
            make_section(
                "Scan",
                make_buttons({"erase": "Erase", "outliers": "Outliers"}),
                make_buttons({"level": "Pick the Floor"}),
            ),
            make_section("Box", self.box_form, *box_buttons, self.constraint_checkbox),
            make_section(
                "Completion",
                make_buttons({"erase generated": "Erase", "mirror": "Mirror"}),
                self.frozen_label,
                make_buttons({"release": "Follow the Model Again"}),
            ),
        )
        self.content = PlaceholderStack(make_scroll_area(make_column(*sections, STRETCH, margin=8, spacing=14)))
        self.setLayout(make_column(self.content))
        self.category.activated.connect(self._handle_category_selected)
        line_edit.returnPressed.connect(self._handle_category_selected)
        line_edit.editingFinished.connect(self._commit_category)
        self.constraint_checkbox.clicked.connect(annotator.boxes.set_fills_box)
        self.box_form.return_pressed.connect(self._restore_focus)
        self._edited_names: list[str] = []  # the scans that the category field applies to

    def refresh_content(self) -> None:
        snapshot, annotator = self._editor.current_snapshot, self._annotator
        if snapshot is None or not annotator.can_edit:
            self.content.set_placeholder(
                "Click an object to cut it out and complete it." if annotator.in_scene else "Select a scan to edit it."
            )
            return
        self.content.set_placeholder("")
        record, frozen, box = snapshot.record, get_annotation(snapshot, FrozenCompletion), annotator.boxes.box
        self._edited_names = self._workspace.selected
        self.name.setText(snapshot.name + f" and {len(self._edited_names) - 1:,} more" * (len(self._edited_names) > 1))
        with QSignalBlocker(self.category):
            self.category.clear()
            self.category.addItems(list_categories(self._workspace.project))
            self.category.setEditText(record.category or "")
        self.up.set_items((*_UP_OPTIONS, _FLOOR_OPTION) if get_floor_plane(snapshot) else _UP_OPTIONS)
        self.up.set_value("floor" if get_floor_plane(snapshot) else "aligned" if record.aligned else record.up)
        self._refresh_occlusion(snapshot)
        self.box_form.set_box(box, annotator.page.camera.upright if annotator.in_scene else get_upright_axes(snapshot))
        self.buttons["level"].setVisible(not annotator.in_scene)
        self.buttons["snap box"].setVisible(annotator.in_scene)
        self.constraint_checkbox.setChecked(record.box is not None)
        self.buttons["release"].setVisible(frozen is not None)
        state = "" if frozen is None else "corrected" if frozen.corrected else "accepted"
        self.frozen_label.setText(f"Kept as you {state} it. No later model or edit of the scan changes it.")
        self.frozen_label.setVisible(frozen is not None)

    def _refresh_occlusion(self, snapshot: Recipe) -> None:
        label = get_object_label(snapshot)
        default_title = (
            f"As imported ({label.kitti_fields[OCCLUSION]})" if label.kitti_fields else "Estimated on export"
        )
        levels = ((f"{title} ({level})", level) for level, title in enumerate(OCCLUSION_LEVELS))
        self.occlusion.set_items(((default_title, None), *levels))
        self.occlusion.set_value(label.occlusion)
        self._attributes_form.setRowVisible(self.occlusion, self._annotator.in_scene)

    def _set_occlusion(self, occlusion: int | None) -> None:
        self._workspace.push_edit(make_occlusion_edit(self._annotator.scenes.selected, occlusion))

    def _make_button_row(self, texts: dict[str, str]) -> QLayout:
        self.buttons |= {name: self._commands.make_push_button(name, text) for name, text in texts.items()}
        return make_row(*(self.buttons[name] for name in texts))

    def _commit_category(self) -> None:
        project, text = self._workspace.project, self.category.currentText().strip()
        names = [name for name in self._edited_names if name in project.scans]
        if names and text != (project.scans[names[0]].category or ""):
            self._annotator.cutter.set_category(names, text)

    def _handle_category_selected(self) -> None:
        self._annotator.cutter.set_category(self._workspace.selected, self.category.currentText())
        self._restore_focus()

    def _set_up_axis(self, up: str) -> None:
        if up == "auto":
            self._editor.edit_scans(lambda _, snapshot: make_auto_up_edit(snapshot))
        else:
            self._commands.trigger_action("aligned" if up == "aligned" else f"up {up}")

    def _restore_focus(self) -> None:
        (self._annotator.page.pane if self._annotator.in_scene else self._annotator.pages).setFocus()
