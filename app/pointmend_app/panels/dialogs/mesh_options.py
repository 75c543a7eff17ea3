"""The mesh options that the exports of an object and of a scene share."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QDialog, QDoubleSpinBox, QSpinBox, QWidget

from pointmend.completion.export import ExportOptions
from pointmend.completion.meshing import DETAIL_RANGE, METHOD_TITLES
from pointmend.errors import PointmendError
from pointmend_app.panels.widgets.basic import (
    STRETCH,
    ValueComboBox,
    format_tooltip,
    make_button,
    make_column,
    make_form,
    make_label,
    make_row,
    set_properties,
)


class MeshOptionFields:
    def __init__(self, on_change: Callable[[Any], object]) -> None:
        self.method = ValueComboBox(
            [("Automatic", "auto"), *((title.capitalize(), method) for method, title in METHOD_TITLES.items())],
            on_change,
            "Automatic uses a fitted model only if it agrees with the points.",
        )
        self.detail = set_properties(
            QDoubleSpinBox(minimum=DETAIL_RANGE[0], maximum=DETAIL_RANGE[1], singleStep=0.25, value=1),
            toolTip=format_tooltip("Doubling it halves the edges' length."),
        )
        self.faces = set_properties(
            QSpinBox(maximum=10_000_000, singleStep=5000), specialValueText="No limit", groupSeparatorShown=True
        )
        self.texture = set_properties(
            QCheckBox("Bake the colours into an image"),
            toolTip=format_tooltip("A mesh with few faces then keeps a dense scan's colours."),
        )
        for signal in (self.detail.valueChanged, self.faces.valueChanged, self.texture.toggled):
            signal.connect(on_change)

    @property
    def rows(self) -> dict[str, QWidget]:
        return {"Method": self.method, "Detail": self.detail, "Most faces": self.faces, "Texture": self.texture}

    def get_settings(self) -> dict[str, Any]:
        """Return the values as fields of `ExportOptions`. A hidden texture box does not apply."""
        return {
            "mesh_method": self.method.value,
            "detail": self.detail.value(),
            "max_faces": self.faces.value() or None,
            "texture": self.texture.isChecked() and not self.texture.isHidden(),
        }


class SceneMeshDialog(QDialog):
    """The options of a scene's GLB. `start_export` asks for the path, and returns whether the export started."""

    def __init__(self, parent: QWidget, fitted: bool, start_export: Callable[[ExportOptions], bool]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export the Objects as One File")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._fitted, self._start_export = fitted, start_export
        self.error_label = make_label(role="muted", wrap=True)
        self.mesh_options = MeshOptionFields(lambda _: self.error_label.clear())
        self.export_button = make_button("Export…", self._export_meshes, role="primary")
        self.export_button.setDefault(True)
        text = "These apply to each object." + " Method and detail apply where no model fits." * fitted
        buttons = make_row(STRETCH, make_button("Cancel", self.reject), self.export_button)
        self.setLayout(
            make_column(
                make_label(text), make_form(self.mesh_options.rows), self.error_label, buttons, margin=14, spacing=10
            )
        )

    def _export_meshes(self) -> None:
        try:
            if self._start_export(ExportOptions("glb", "mesh", fit=self._fitted, **self.mesh_options.get_settings())):
                self.accept()
        except PointmendError as error:
            self.error_label.setText(str(error))
