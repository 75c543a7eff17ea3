"""A dialog that starts training a source model."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from pointmend.errors import PointmendError
from pointmend.geometry.frame import AXES
from pointmend.project.runs import SUPERVISED_METHOD, RunSpec
from pointmend_app.panels.dialogs.file_dialogs import FileDialogs
from pointmend_app.panels.widgets.basic import (
    STRETCH,
    ValueComboBox,
    make_button,
    make_column,
    make_form,
    make_label,
    make_row,
    make_scroll_area,
)
from pointmend_app.panels.widgets.config_form import ConfigForm
from pointmend_app.panels.widgets.path_field import PathField
from pointmend_app.state.learning.capabilities import Capabilities
from pointmend_app.state.state import AppState


class TrainDialog(QDialog):
    def __init__(self, parent: QWidget, state: AppState, dialogs: FileDialogs) -> None:
        super().__init__(parent)
        self.setWindowTitle("Train a Source Model")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._state = state
        self.data = PathField(
            dialogs.choose_directory,
            "Generated shapes alone",
            "Meshes in a folder for each category, or a folder that holds scans and truth.",
        )
        self.up = ValueComboBox((("As usual: y for meshes, z for scans", None), *((up, up) for up in AXES)))
        self.initial_model = ValueComboBox(help="Going on from a trained model takes minutes, and a new network hours.")
        self.form, self.error_label = ConfigForm(), make_label(wrap=True)
        self.start_button = make_button("Train", self._start_training, role="primary")
        self.start_button.setEnabled(False)
        self.start_button.setDefault(True)
        basic_form = make_form(
            {
                "Meshes": self.data,
                "Up axis": self.up,
                "Start from": self.initial_model,
                "Time": self.form.minutes_editor,
            }
        )
        description = make_label(
            "Choose a folder that is named after its kind of object, or that has one such folder for each kind. "
            "Virtual sensors scan the meshes as training goes.",
            "muted",
            wrap=True,
        )
        body = make_scroll_area(make_column(description, basic_form, self.form, STRETCH, spacing=10))
        self.setLayout(
            make_column(
                body,
                self.error_label,
                make_row(STRETCH, make_button("Cancel", self.reject), self.start_button),
                margin=14,
            )
        )
        self.resize(470, 400)
        self.data.setFocus()
        self._is_open = True
        self.finished.connect(lambda: setattr(self, "_is_open", False))
        state.capabilities.call_when_ready(self._set_capabilities)

    def _set_capabilities(self, capabilities: Capabilities) -> None:
        if self._is_open:
            models = self._state.models
            trained = dict.fromkeys(
                map(models.resolve_initial_model, filter(self._state.scores.is_final, models.model_ids))
            )
            untrained = [(f"A new {name} network", name) for name in capabilities.networks]
            self.initial_model.set_items([*((models.format_title(model), model) for model in trained), *untrained])
            self.form.set_config_class(capabilities.training)
            self.start_button.setEnabled(True)

    def _start_training(self) -> None:
        state, initial_model, data = self._state, self.initial_model.value, self.data.path
        network, start = (initial_model, None) if isinstance(initial_model, str) else (None, initial_model)
        try:
            if data and not data.exists():
                raise PointmendError(f"{data}: no such folder")
            spec = RunSpec(
                SUPERVISED_METHOD,
                self.form.get_validated_settings(),
                data=data,
                network=network,
                up=self.up.value,
                start=start,
            )
        except PointmendError as error:
            self.error_label.setText(str(error))
            return
        add_run = partial(state.runs.add_run, spec, f"Model from {data.name if data else 'generated shapes'}")
        if state.workspace.is_open:
            add_run()
        else:
            state.opener.open_untitled_project([data or state.workspace.data_directory / "Generated shapes"], add_run)
        self.accept()
