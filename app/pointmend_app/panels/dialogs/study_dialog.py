"""A dialog that starts a study: one run per checked method or preset and per seed."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QDoubleSpinBox, QLineEdit, QListWidget, QListWidgetItem, QSpinBox, QWidget

from pointmend.errors import PointmendError
from pointmend.learning.variants import TITLES, Variant, make_variants, parse_settings, schedule_runs
from pointmend.project.text import format_count, format_duration
from pointmend_app.panels.dialogs.file_dialogs import FileDialogs
from pointmend_app.panels.widgets.basic import (
    STRETCH,
    make_button,
    make_column,
    make_form,
    make_label,
    make_row,
    set_properties,
)
from pointmend_app.panels.widgets.path_field import PathField
from pointmend_app.state.learning.capabilities import Capabilities
from pointmend_app.state.state import AppState

_VARIANT_ROLE = Qt.ItemDataRole.UserRole  # an item's variant string, as parsed by `make_variants`


class StudyDialog(QDialog):
    def __init__(
        self, parent: QWidget, state: AppState, dialogs: FileDialogs, capabilities: Capabilities, scans: Sequence[str]
    ):
        super().__init__(parent)
        self.setWindowTitle("New Study")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._state, self._capabilities, self._scans = state, capabilities, scans
        self.methods = QListWidget()
        for method, config in capabilities.methods.items():
            for preset in ("", *config.presets):
                title = TITLES.get(method, method)
                item = QListWidgetItem(f"{title} ({preset})" if preset else title, self.methods)
                item.setData(_VARIANT_ROLE, f"{method}:{preset}")
                item.setCheckState(Qt.CheckState.Unchecked if preset else Qt.CheckState.Checked)
        self.extra_variants = set_properties(
            QLineEdit(placeholderText="sfda:paper,masks=2; sfda,cuts=1"),
            toolTip="More lines for the table: a method, any preset, and the settings to change.",
        )
        self.seeds = QSpinBox(minimum=1, maximum=100, value=3)
        self.minutes = QDoubleSpinBox(minimum=0.1, maximum=100_000, decimals=1, suffix=" min", value=5)
        self.steps = set_properties(QSpinBox(maximum=2**31 - 1), specialValueText="By the clock")
        self.settings = set_properties(
            QLineEdit(placeholderText="batch_size=4, keep=last"), toolTip="For each method that has them."
        )
        self.data = PathField(
            dialogs.choose_directory, "None, or generated shapes", "For the methods that take labelled data."
        )
        self.summary = make_label(role="muted", wrap=True)
        self.start_button = make_button("Start", self._start_study, role="primary")
        self.start_button.setDefault(True)
        fields = {
            "Others": self.extra_variants,
            "Seeds": self.seeds,
            "Time of each run": self.minutes,
            "Or steps": self.steps,
            "Settings for all": self.settings,
            "Source data": self.data,
        }
        description = make_label(
            "Each ticked line is run once with each seed, and becomes a line of the table.", "muted", wrap=True
        )
        buttons = make_row(STRETCH, make_button("Cancel", self.reject), self.start_button)
        self.setLayout(
            make_column(description, self.methods, make_form(fields), self.summary, buttons, margin=14, spacing=8)
        )
        self.resize(480, 640)
        self.methods.itemChanged.connect(self._update_summary)
        for line_edit in (self.extra_variants, self.settings):
            line_edit.textChanged.connect(self._update_summary)
        for spin_box in (self.seeds, self.minutes, self.steps):
            spin_box.valueChanged.connect(self._update_summary)
        self._update_summary()

    def _make_variants(self) -> list[Variant]:
        items = (self.methods.item(index) for index in range(self.methods.count()))
        texts = [item.data(_VARIANT_ROLE) for item in items if item.checkState() == Qt.CheckState.Checked]
        texts += filter(str.strip, self.extra_variants.text().split(";"))
        common = {"steps": self.steps.value()} if self.steps.value() else {"minutes": self.minutes.value()}
        overrides = parse_settings(list(filter(str.strip, self.settings.text().split(","))))
        return make_variants(texts, common | overrides, self._capabilities.methods, strict=bool(texts))

    def _update_summary(self) -> None:
        self.minutes.setEnabled(not self.steps.value())
        self.start_button.setEnabled(False)
        try:
            runs = schedule_runs(self._make_variants(), self.seeds.value())
        except PointmendError as error:
            self.summary.setText(str(error))
            return
        source = self._state.models.format_title(self._state.models.source)
        text = f"{format_count(len(runs), 'run')} on {format_count(len(self._scans), 'scan')}, from {source}."
        if not any(variant.settings["steps"] or variant.settings.get("epochs") for variant, _ in runs):
            text += f" About {format_duration(60 * sum(variant.settings['minutes'] for variant, _ in runs))}."
        self.summary.setText(text)
        self.start_button.setEnabled(True)

    def _start_study(self) -> None:
        path = self.data.path
        if path and not path.exists():
            self.summary.setText(f"{path}: no such folder")
            return
        data = dict.fromkeys(self._capabilities.with_source_data, path) if path else {}
        self._state.studies.start_study(
            self._make_variants(), self.seeds.value(), self._state.models.source, self._scans, data
        )
        self.accept()
