"""A dialog that previews and exports one or more scans."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QCheckBox, QDialog, QWidget

from pointmend.completion.export import ExportContent, ExportOptions
from pointmend.completion.fitting import ALTERNATIVE_COUNT
from pointmend.completion.meshing import METHOD_TITLES
from pointmend.errors import PointmendError
from pointmend.formats.writing import CLOUD_FORMATS, MESH_FORMATS, TEXTURE_FORMATS
from pointmend.project.scans import Recipe
from pointmend.project.text import format_count
from pointmend_app.panels.dialogs.file_dialogs import FileDialogs
from pointmend_app.panels.dialogs.mesh_options import MeshOptionFields
from pointmend_app.panels.widgets.basic import (
    STRETCH,
    ValueComboBox,
    format_tooltip,
    make_button,
    make_column,
    make_container,
    make_form,
    make_label,
    make_row,
    open_directory,
    set_properties,
)
from pointmend_app.panels.widgets.path_field import PathField
from pointmend_app.state.display.layer_rendering import apply_color_scale, compute_bounding_sphere
from pointmend_app.state.display.shapes import Legend
from pointmend_app.state.exporting import (
    CompletionGetter,
    ExportPreview,
    ExportReport,
    export_scans,
    load_library,
    make_preview,
)
from pointmend_app.state.jobs import Job
from pointmend_app.state.messages import Message, MessageAction, format_error
from pointmend_app.state.state import AppState
from pointmend_app.state.workspace import Workspace
from pointmend_app.viewport.camera import Camera
from pointmend_app.viewport.pane import Pane

_CONTENT_TYPES = {
    "Closed mesh": "mesh",
    "Fitted model": "fitted",
    "Completed cloud": "completed",
    "Generated points only": "generated",
    "Cloud with rejected points": "all",
    "Network's raw output": "raw",
}


def _list_scopes(workspace: Workspace, current: str) -> list[tuple[str, list[str]]]:
    """Return the (title, scan names) export scopes, with the default first."""
    scans, selected = workspace.project.scans, workspace.selected
    category = scans[current].category
    category_names = sorted(name for name, scan in scans.items() if scan.category == category)
    return [
        *[(f"The {len(selected):,} selected", selected)] * (len(selected) > 1),
        ("This scan", [current]),
        *[(f"The {len(category_names):,} of category {category}", category_names)]
        * (bool(category) and 1 < len(category_names) < len(scans)),
        (f"All {format_count(len(scans), 'scan')}", sorted(scans)),
    ]


def _start_export(
    workspace: Workspace,
    get_completion: CompletionGetter,
    snapshots: list[Recipe],
    directory: Path,
    get_options: Callable[[], ExportOptions],
) -> None:
    def handle_result(report: ExportReport) -> None:
        text = f"Exported {format_count(report.written_count, 'file')} to {directory}."
        text += "".join(
            f" {METHOD_TITLES[method].capitalize()}: {count:,}." for method, count in report.method_counts.items()
        )
        offer: MessageAction
        if report.skipped:
            text += f" Skipped {len(report.skipped):,} that it holds already."
            retry = partial(
                _start_export,
                workspace,
                get_completion,
                report.skipped,
                directory,
                lambda: replace(get_options(), overwrite=True),
            )
            offer = f"Replace {format_count(len(report.skipped), 'File')}", retry
        else:
            offer = "Show the Folder", partial(open_directory, directory)
        workspace.post_message(replace(Message.from_batch(text, report.warnings), action=offer))

    inputs = list(workspace.project.get_input_files())
    workspace.task_worker.submit_job(
        Job(
            lambda: export_scans(get_completion, snapshots, directory, get_options(), inputs),
            handle_result,
            title="Exporting",
        )
    )


class ExportDialog(QDialog):
    def __init__(self, parent: QWidget, state: AppState, dialogs: FileDialogs, camera: Camera) -> None:
        """The preview's initial view direction is that of `camera`."""
        super().__init__(parent)
        self.setWindowTitle("Export")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._workspace, self._models, self._preferences = state.workspace, state.models, state.preferences
        workspace, models = self._workspace, self._models
        self._snapshot = workspace.get_snapshot(workspace.current or "")
        self._job: Job | None = None
        self._preview_timer = QTimer(self, singleShot=True, interval=150)
        self._preview_timer.timeout.connect(self._start_preview)
        self.scope = ValueComboBox(_list_scopes(workspace, self._snapshot.name))
        best_title = f"{models.format_full_title('best')}, with corrections"
        self.model = ValueComboBox(
            [(best_title, None), *((models.format_full_title(model), model) for model in models.checkpoint_ids)],
            self._invalidate_preview,
        ).limit_width()
        self.content = ValueComboBox(_CONTENT_TYPES.items(), self._update_formats)
        self.format = ValueComboBox(on_change=self._handle_format_change)
        self.mesh_options = MeshOptionFields(self._invalidate_preview)
        self.alternative = ValueComboBox(
            [(f"Alternative {index}" if index else "Best fit", index) for index in range(ALTERNATIVE_COUNT)],
            self._invalidate_preview,
        )
        self.library = PathField(
            dialogs.choose_directory, "Built-in shapes", "A folder of your own meshes to fit instead."
        )
        self.library_up = ValueComboBox(
            [(axis.upper(), axis) for axis in ("y", "z", "x", "-y", "-z", "-x")], self._invalidate_preview
        )
        self.directory_field = PathField(
            dialogs.choose_directory, "Choose a folder", "Files mirror the scans' folders and names."
        )
        self.directory_field.setText(self._preferences.export_folder)
        self.overwrite = set_properties(
            QCheckBox("Replace existing files"), toolTip=format_tooltip("The scans themselves are never replaced.")
        )
        self.summary = make_label(role="muted", wrap=True)
        self.export_button = make_button("Export", self._export_scans, role="primary")
        rows = {
            "Scans": self.scope,
            "Model": self.model,
            "As": self.content,
            "Format": self.format,
            "Choice": self.alternative,
            "Library": self.library,
            "Library's up": self.library_up,
            **self.mesh_options.rows,
            "Folder": self.directory_field,
            "": self.overwrite,
        }
        self._form = make_form(rows)
        self.pane = Pane(Camera(self))
        self.pane.camera.upright, self.pane.camera.axes = camera.upright, camera.axes
        sidebar = make_container(
            make_column(
                self._form,
                self.summary,
                STRETCH,
                make_row(STRETCH, make_button("Cancel", self.reject), self.export_button),
                spacing=10,
            )
        )
        sidebar.setFixedWidth(340)
        self.setLayout(make_row(self.pane, sidebar, margin=12, spacing=14))
        self.resize(860, 480)
        # Skip while typing: a prefix such as "/" is a valid directory, and slow to search.
        self.library.textChanged.connect(lambda: None if self.library.isModified() else self._invalidate_preview())
        self.library.editingFinished.connect(self._invalidate_preview)
        self.finished.connect(self._release_resources)
        workspace.about_to_close.connect(self.reject)
        self.export_button.setDefault(True)
        self.content.set_value(self._preferences.export_content)
        self._update_formats(self.content.value)
        self.format.set_value(self._preferences.export_format)
        self._handle_format_change()

    def _make_options_factory(self) -> Callable[[], ExportOptions]:
        """Return a function that builds the `ExportOptions`. A worker calls it, because loading a library is slow."""
        fit = self.content.value == "fitted"
        content: ExportContent = "mesh" if fit else self.content.value
        options = ExportOptions(self.format.value, content, overwrite=self.overwrite.isChecked(), fit=fit)
        options = replace(options, alternative=self.alternative.value, **self.mesh_options.get_settings())
        return partial(load_library, options, self.library.path, self.library_up.value)

    def _make_completion_getter(self) -> CompletionGetter:
        models = self._models
        if self.model.value is not None and (spec := models.get_spec(self.model.value)):
            return partial(models.results.get_completion, model=spec)
        return partial(
            models.results.get_final_completion, source=models.source_spec, adapted=models.get_spec("adapted")
        )

    def _update_formats(self, content: str) -> None:
        is_mesh = content in ("mesh", "fitted")
        self.format.set_items((name.upper(), name) for name in (MESH_FORMATS if is_mesh else CLOUD_FORMATS))
        self._form.setRowVisible(self.mesh_options.faces, is_mesh)
        self._form.setRowVisible(self.mesh_options.method, content == "mesh")
        self._form.setRowVisible(self.mesh_options.detail, content == "mesh")
        for widget in (self.alternative, self.library, self.library_up):
            self._form.setRowVisible(widget, content == "fitted")
        self._handle_format_change()

    def _handle_format_change(self, *_: object) -> None:
        self._form.setRowVisible(self.mesh_options.texture, self.format.value in TEXTURE_FORMATS)
        self._invalidate_preview()

    def _invalidate_preview(self, *_: object) -> None:
        self._cancel_preview()
        self.summary.setText("")
        self.pane.show_legend(Legend(), "Preparing the preview…")
        self._preview_timer.start()

    def _start_preview(self) -> None:
        try:
            get_completion = self._make_completion_getter()
            snapshot = self._snapshot
            get_options = self._make_options_factory()
        except PointmendError as error:
            self._show_error(error)
            return
        job = Job(
            lambda: make_preview(get_completion, snapshot, get_options()),
            self._show_preview,
            self._show_error,
            priority=-1,
        )
        self._job = self._workspace.model_worker.submit_job(job)

    def _show_preview(self, result: ExportPreview) -> None:
        if not self.pane.canvas.shapes and (sphere := compute_bounding_sphere([result.render_data])):
            self.pane.camera.fit_sphere(*sphere)
        shapes, legend = apply_color_scale(result.render_data, None)
        self.pane.show_shapes("preview", shapes)
        self.pane.show_legend(legend)
        rotation_note = ", turned so that y is up, in metres if its unit is known" * (self.format.value == "glb")
        text = (
            f"{self._snapshot.name}: {result.summary}, in the scan's own coordinates{rotation_note}."
            f" {result.fit_summary}"
        )
        self.summary.setText(text.strip())

    def _show_error(self, error: Exception) -> None:
        self.pane.show_shapes("preview", [])
        self.pane.show_legend(Legend(), format_error(error))

    def _export_scans(self) -> None:
        workspace = self._workspace
        if self.directory_field.path is None:
            self.directory_field.browse_directory()
        if (directory := self.directory_field.path) is None:
            return
        try:
            get_options = self._make_options_factory()
        except PointmendError as error:
            self._show_error(error)
            return
        self._preferences.export_folder = str(directory)
        self._preferences.export_content, self._preferences.export_format = self.content.value, self.format.value
        _start_export(
            workspace, self._make_completion_getter(), workspace.get_snapshots(self.scope.value), directory, get_options
        )
        self.accept()

    def _cancel_preview(self) -> None:
        self._preview_timer.stop()
        if self._job:
            self._workspace.model_worker.cancel_job(self._job)

    def _release_resources(self) -> None:
        self.library.editingFinished.disconnect(self._invalidate_preview)  # emitted when the dialog loses focus
        self._workspace.about_to_close.disconnect(self.reject)
        self._cancel_preview()
        self.pane.release_resources()
