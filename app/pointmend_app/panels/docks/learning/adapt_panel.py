"""A panel that configures and starts adaptation to the project's scans."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QWidget

from pointmend.errors import PointmendError
from pointmend.learning.inputs import format_leak_notice
from pointmend.learning.variants import TITLES
from pointmend.project.annotations.review_summary import summarise_reviews
from pointmend.project.runs import RunSpec
from pointmend.project.text import format_count, format_duration
from pointmend_app.panels.dialogs.file_dialogs import FileDialogs
from pointmend_app.panels.docks.learning.run_controls import RunControls
from pointmend_app.panels.widgets.basic import (
    STRETCH,
    ValueComboBox,
    make_button,
    make_column,
    make_form,
    make_label,
    make_scroll_area,
)
from pointmend_app.panels.widgets.config_form import ConfigForm
from pointmend_app.panels.widgets.path_field import PathField
from pointmend_app.state.learning.capabilities import Capabilities
from pointmend_app.state.state import AppState

_METHOD_HELP = """Rescan measures your sensor, fuses scans of the same object, and trains on shapes scanned alike.
PointSFDA distils the source model, and completes masked copies of a scan alike.
DAPoinTr aligns the features of source data and your scans, then learns from pseudo-labels."""


class AdaptPanel(QWidget):
    def __init__(self, state: AppState, dialogs: FileDialogs) -> None:
        super().__init__()
        self._state, self._workspace = state, state.workspace
        self._capabilities: Capabilities | None = None
        self.button = make_button(
            "Adapt",
            self.start_adaptation,
            "auto-fix",
            "Fit the model to your scans. It needs no truth and no labels.",
            "primary",
        )
        self.summary = make_label(role="muted", wrap=True)
        self.controls, self.form = RunControls(self._state.runs), ConfigForm()
        self.source = ValueComboBox(
            on_change=self._state.models.set_source, help="The source model, which runs start from."
        ).limit_width()
        self.method = ValueComboBox(on_change=self._show_method, help=_METHOD_HELP).limit_width()
        scopes = (("All", "all"), ("This category", "category"), ("Selected", "selected"))
        self.scope = ValueComboBox(
            scopes, lambda _: self.refresh_content(), "The scans to learn from. Excluded ones are always left out."
        ).limit_width()
        self.data = PathField(
            dialogs.choose_directory,
            "None, or generated shapes",
            "Labelled source data: a folder of meshes, or of scans and truth.",
        )
        self.device = ValueComboBox(
            on_change=state.device.set_device, help="Where models are run and trained."
        ).limit_width()
        rows = {
            "Time": self.form.minutes_editor,
            "Scans": self.scope,
            "Method": self.method,
            "Start from": self.source,
            "Source data": self.data,
            "Device": self.device,
        }
        self._basic_form = make_form(rows)
        self._basic_form.setRowVisible(self.data, False)
        self.setLayout(
            make_column(
                make_scroll_area(
                    make_column(
                        self.button,
                        self.summary,
                        self.controls,
                        self._basic_form,
                        self.form,
                        STRETCH,
                        margin=8,
                        spacing=8,
                    )
                )
            )
        )
        self.form.changed.connect(self.refresh_content)
        self._workspace.reset.connect(lambda: self._state.capabilities.call_when_ready(self._set_capabilities))
        self._workspace.scans_changed.connect(self.refresh_content)
        self._workspace.selection_changed.connect(lambda: None if self.scope.value == "all" else self.refresh_content())
        self._state.models.changed.connect(self.refresh_content)
        self._state.device.changed.connect(self.refresh_content)

    def get_scan_names(self) -> list[str]:
        return [name for name in self._get_scope_names() if not self._workspace.project.scans[name].excluded]

    def _get_scope_names(self) -> list[str]:
        workspace, scans = self._workspace, self._workspace.project.scans
        names = workspace.selected if self.scope.value == "selected" else list(scans)
        if self.scope.value == "category" and workspace.current:
            names = [name for name in names if scans[name].category == scans[workspace.current].category]
        return sorted(names)

    def select_method(self, name: str, settings: Mapping[str, Any]) -> None:
        """Show the method `name`, with its defaults overridden by `settings`."""

        def fill_form(capabilities: Capabilities) -> None:
            self._set_capabilities(capabilities)
            self.method.set_value(name)
            self._show_method(name)
            self.form.load_settings(capabilities.methods[name].from_settings(**settings))

        self._state.capabilities.call_when_ready(fill_form)

    def start_adaptation(self) -> None:
        self._state.capabilities.call_when_ready(self._queue_run)

    def refresh_content(self) -> None:
        models, names = self._state.models, self.get_scan_names()
        ready_models = filter(self._state.scores.is_final, models.model_ids)
        self.source.set_items(
            (models.format_title(model), model)
            for model in dict.fromkeys([*map(models.resolve_initial_model, ready_models), models.source])
        )
        self.source.set_value(models.source)
        self.button.setText("Add to the Queue" if self._state.runs.active else "Adapt")
        self.button.setEnabled(bool(names))
        settings, device = self.form.get_settings(), self._state.device
        automatic = [(f"Automatic: {title}", "auto") for title in list(device.titles.values())[:1]]
        self.device.set_items([*automatic, *((title, name) for name, title in device.titles.items())])
        self.device.set_value(device.name)
        self.form.minutes_editor.setEnabled(self._capabilities is not None and not settings["steps"])
        sentences = [
            f"Learns from {format_count(len(names), 'scan')}, without labels."
            if names
            else "There are no scans to learn from."
        ]
        if self._capabilities and names:
            sentences.append(f"Takes {self._format_time_estimate(settings['steps'])} on the {device.title}.")
        sentences.append(format_leak_notice(names))
        sentences.append(
            summarise_reviews(self._workspace.project, self._get_scope_names(), self.method.value in (None, "rescan"))
        )
        self.summary.setText(" ".join(filter(None, sentences)))

    def _format_time_estimate(self, steps: int) -> str:
        if not steps:
            return f"about {format_duration(60 * self.form.minutes_editor.value())}"
        runs = self._state.runs
        method_keys = [key for key, record in runs.records.items() if record.plan.method == self.method.value]
        seconds = next(
            filter(None, (runs.get_log(key).estimate_duration(steps) for key in reversed(method_keys))), None
        )
        return format_count(steps, "step") + (f", about {format_duration(seconds)}," if seconds else "")

    def _set_capabilities(self, capabilities: Capabilities) -> None:
        if self._capabilities is None:
            self.method.set_items((TITLES.get(name, name), name) for name in capabilities.methods)
            self.form.set_config_class(capabilities.methods[self.method.value])
            self._capabilities = capabilities
            self._show_method(self.method.value)

    def _show_method(self, name: str) -> None:
        if self._capabilities:
            self._basic_form.setRowVisible(self.data, name in self._capabilities.with_source_data)
            self.form.set_config_class(self._capabilities.methods[name])

    def _queue_run(self, capabilities: Capabilities) -> None:
        self._set_capabilities(capabilities)
        method = self.method.value
        data: Path | None = self.data.path if method in capabilities.with_source_data else None
        try:
            spec = RunSpec(
                method,
                self.form.get_validated_settings(),
                self._state.models.source,
                tuple(self.get_scan_names()),
                data,
            )
        except PointmendError as error:
            self._workspace.report_error(error)
            return
        self._state.runs.add_run(spec, self.method.currentText())
