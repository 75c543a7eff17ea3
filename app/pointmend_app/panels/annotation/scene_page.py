"""The scene page: a 3D view, three orthographic views of the current box, and the camera image."""

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QFrame, QSizePolicy, QSlider, QSplitter, QWidget

from pointmend.project.text import format_count
from pointmend_app.panels.annotation.scene_view import SceneView
from pointmend_app.panels.widgets.basic import (
    ElidedLabel,
    ValueComboBox,
    format_tooltip,
    make_column,
    make_container,
    make_label,
    make_row,
    make_tool_button,
    set_properties,
)
from pointmend_app.panels.widgets.commands import Commands
from pointmend_app.state.annotation.boxes import BoxEditor
from pointmend_app.state.annotation.photo import CameraImageLoader
from pointmend_app.state.annotation.scenes import SceneController
from pointmend_app.state.workspace import Workspace
from pointmend_app.viewport.annotation.box_view import VIEW_AXES, BoxView
from pointmend_app.viewport.annotation.photo_view import PhotoView

_SLIDER_MAX = 100


def _make_card(content: QWidget) -> QFrame:
    card = QFrame()
    card.setProperty("role", "card")
    card.setLayout(make_column(content, margin=1))
    return card


def _make_splitter(orientation: Qt.Orientation, main: QWidget, secondary: QWidget, secondary_size: int) -> QSplitter:
    splitter = QSplitter(orientation, childrenCollapsible=False, handleWidth=4)
    for stretch, widget in ((3, main), (1, secondary)):
        splitter.addWidget(widget)
        splitter.setStretchFactor(splitter.count() - 1, stretch)
    splitter.setSizes([round(2.4 * secondary_size), secondary_size])
    splitter.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
    return splitter


class ScenePage(QWidget):
    def __init__(
        self,
        workspace: Workspace,
        scenes: SceneController,
        boxes: BoxEditor,
        photos: CameraImageLoader,
        commands: Commands,
    ) -> None:
        super().__init__()
        self._scenes, self._photos = scenes, photos
        self.pane = SceneView(workspace, scenes, boxes)
        self.camera, self.fit_view = self.pane.camera, self.pane.fit_view
        self.box_views = {view_name: BoxView(view_name, boxes, scenes) for view_name in VIEW_AXES}
        self.photo = PhotoView(workspace, photos, boxes)
        self._box_views_widget = make_container(make_column(*map(_make_card, self.box_views.values()), spacing=4))
        left = _make_splitter(Qt.Orientation.Vertical, _make_card(self.pane), self.photo, 2000)
        self.scene_combo = ValueComboBox(on_change=scenes.switch_scene, help="The scene to show.").limit_width()
        self.status_label = ElidedLabel()
        self.scene_combo.setMinimumWidth(120)
        self.scene_combo.activated.connect(lambda: self.pane.setFocus())
        self.height_slider = set_properties(
            QSlider(Qt.Orientation.Horizontal), minimum=5, maximum=_SLIDER_MAX, value=_SLIDER_MAX
        )
        self.height_slider.setToolTip(format_tooltip("Hide what is higher than this, such as the crowns of trees."))
        self.height_slider.setFixedWidth(70)
        self.height_slider.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._add_all_button = commands.make_tool_button("take proposals", "Add All")
        self.display_button = make_tool_button("eye-outline", "What is shown and hidden", text="Show")
        self.display_button.setMenu(commands.menus["Scene/Show"])
        frames = make_row(
            commands.make_tool_button("previous frame"),
            self.scene_combo,
            commands.make_tool_button("next frame"),
            spacing=0,
        )
        buttons = (
            self._add_all_button,
            commands.make_tool_button("propose", "Propose"),
            self.display_button,
            commands.make_tool_button("crop"),
        )
        bar = make_row(frames, self.status_label, *buttons, make_label("Height", "muted"), self.height_slider)
        bar.setContentsMargins(0, 0, 4, 0)
        self.setLayout(
            make_column(_make_splitter(Qt.Orientation.Horizontal, left, self._box_views_widget, 2000), bar, spacing=2)
        )
        self.height_slider.valueChanged.connect(lambda value: scenes.set_display_options(cut=value / _SLIDER_MAX))
        for signal in (scenes.changed, photos.changed):
            signal.connect(self._update_controls)
        for signal in (boxes.changed, scenes.drawn, photos.changed, workspace.selection_changed):
            signal.connect(self.photo.update)
        self.photo.hide()

    def showEvent(self, event: QShowEvent) -> None:
        self._scenes.set_active(True)

    def hideEvent(self, event: QHideEvent) -> None:
        self._scenes.set_active(False)

    def _update_controls(self) -> None:
        scenes, display, visibility = self._scenes, self._scenes.display_options, self._scenes.visibility
        self.scene_combo.set_items((name, name) for name in scenes.names)
        self.scene_combo.set_value(scenes.name)
        with QSignalBlocker(self.height_slider):
            self.height_slider.setValue(round(display.cut * _SLIDER_MAX))
        self._add_all_button.setVisible(display.proposing)
        self._box_views_widget.setVisible(display.box_views)
        self.photo.setVisible(display.photo and self._photos.photo is not None)
        # Hidden content comes first, because a narrow window truncates the line.
        status_parts = ["cropped"] * bool(display.crop)
        if visibility:
            status_parts += [f"{', '.join(visibility.hidden_surface_names)} hidden"] * bool(
                visibility.hidden_surface_names
            )
            if assumptions := visibility.scene.context.describe_assumptions():
                status_parts.append(f"assumed {', '.join(assumptions.values())}")
            if visibility.segments and display.proposing:
                status_parts.append(f"{visibility.segments.proposal_indices.max(initial=-1) + 1:,} proposed")
            status_parts += [
                format_count(len(visibility.scene.cloud), "point"),
                format_count(len(scenes.objects), "object"),
                *visibility.scene.cloud.notes,
            ]
        self.status_label.setText(" · ".join(status_parts))
        self.status_label.setToolTip(format_tooltip("\n".join(status_parts)))
