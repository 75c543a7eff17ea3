"""A pane with a title bar whose menus select its layers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QMenu, QSizePolicy

from pointmend.completion.fitting import ALTERNATIVE_COUNT
from pointmend.project.runs import ModelId
from pointmend_app.panels.widgets.basic import (
    STRETCH,
    add_checkable_action,
    escape_mnemonics,
    make_column,
    make_row,
    make_tool_button,
)
from pointmend_app.state.display.layers import LAYER_TYPES, Layer
from pointmend_app.state.display.views import PaneController, PaneSetup
from pointmend_app.state.learning.models import ModelController, ModelRole
from pointmend_app.viewport.camera import Camera
from pointmend_app.viewport.pane import Pane

_MAX_VOTE_LAYERS = 8


class PaneFrame(QFrame):
    def __init__(self, index: int, views: PaneController, models: ModelController, camera: Camera) -> None:
        super().__init__()
        self._index, self._views, self._models = index, views, models
        self._title = ""
        self.setProperty("role", "card")
        self.pane = Pane(camera)
        self.layer_button = make_tool_button("", "Choose what this pane shows")
        self.layer_button.setProperty("role", "title")
        self.layer_button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextOnly)
        self.layer_button.setMinimumWidth(40)
        self.mask_button = make_tool_button("dice-multiple-outline", "Draw another mask", views.resample_mask)
        self.compare_button = make_tool_button("layers-outline", "Overlay or flicker a second layer")
        for button, populate in (
            (self.layer_button, self._populate_layer_menu),
            (self.compare_button, self._populate_compare_menu),
        ):
            menu = QMenu(button)
            menu.aboutToShow.connect(partial(self._rebuild_menu, menu, populate))
            button.setMenu(menu)
        self.pane.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        bar = make_row(self.layer_button, STRETCH, self.mask_button, self.compare_button, margin=1, spacing=0)
        self.setLayout(make_column(bar, self.pane, spacing=0))

    @property
    def setup(self) -> PaneSetup:
        return self._views.panes[self._index]

    def set_title(self, title: str) -> None:
        self.mask_button.setVisible(any(LAYER_TYPES[layer.kind].requires == "mask" for layer in self.setup.layers))
        if title != self._title:
            self._title = title
            self.layer_button.setText(escape_mnemonics(title))

    def _rebuild_menu(self, menu: QMenu, populate: Callable[[QMenu], None]) -> None:
        for child in menu.findChildren(QMenu, options=Qt.FindChildOption.FindDirectChildrenOnly):
            child.deleteLater()
        menu.clear()
        populate(menu)

    def _update_setup(self, **fields: object) -> None:
        self._views.set_pane(self._index, replace(self.setup, **fields))  # type: ignore[arg-type]

    def _populate_layer_menu(self, menu: QMenu) -> None:
        layer = self.setup.layer
        self._add_layer_actions(menu, layer, lambda selected: self._update_setup(layer=selected))
        if layer.kind != "completion" and LAYER_TYPES[layer.kind].requires in ("model", "mask"):
            menu.addSeparator()
            models = menu.addMenu("Made By")
            self._add_model_actions(
                models, layer.model, lambda model: self._update_setup(layer=replace(layer, model=model))
            )
        if LAYER_TYPES[layer.kind].requires == "mask":
            mask_menu = menu.addMenu("Mask")
            add_checkable_action(
                mask_menu,
                "An Octant of the Box",
                self._views.mask[0] == "octant",
                lambda: self._views.resample_mask("octant"),
            )
            add_checkable_action(
                mask_menu,
                "The Nearest Eighth",
                self._views.mask[0] == "nearest",
                lambda: self._views.resample_mask("nearest"),
            )

    def _populate_compare_menu(self, menu: QMenu) -> None:
        setup = self.setup
        add_checkable_action(
            menu, "One Layer", setup.second is None, lambda: self._update_setup(second=None, flicker=False)
        )
        for title, flicker in (("Overlay With", False), ("Flicker With", True)):
            current = setup.second if setup.flicker == flicker else None
            self._add_layer_actions(menu.addMenu(title), current, partial(self._set_second_layer, flicker=flicker))

    def _set_second_layer(self, layer: Layer, *, flicker: bool) -> None:
        self._update_setup(second=layer, flicker=flicker)

    def _add_layer_actions(self, menu: QMenu, current: Layer | None, on_select: Callable[[Layer], object]) -> None:
        def add_layer_action(parent_menu: QMenu, title: str, layer: Layer) -> None:
            is_checked = current is not None and replace(current, model=layer.model) == layer
            add_checkable_action(
                parent_menu, title, is_checked, partial(on_select, layer), LAYER_TYPES[layer.kind].help
            )

        for name, layer_type in LAYER_TYPES.items():
            if name == "completion":
                menu.addSeparator()
                model = current.model if current and current.kind == name else None
                self._add_model_actions(menu, model, lambda model: on_select(Layer("completion", model)))
                menu.addSeparator()
            elif name == "fitted":
                fit_menu = menu.addMenu(layer_type.title)
                for index in range(ALTERNATIVE_COUNT):
                    add_layer_action(
                        fit_menu, f"Alternative {index}" if index else "Best Fit", Layer(name, index=index)
                    )
            elif name == "vote":
                vote_menu = menu.addMenu(layer_type.title)
                for index in range(_MAX_VOTE_LAYERS + 1):
                    add_layer_action(vote_menu, f"Layer {index}" if index else "All Layers", Layer(name, index=index))
            else:
                add_layer_action(menu, layer_type.title, Layer(name))

    def _add_model_actions(
        self, menu: QMenu, current: ModelRole | ModelId | None, on_select: Callable[[ModelRole | ModelId], object]
    ) -> None:
        models = self._models
        if current == "best":
            current = "adapted" if models.get_spec("adapted") else "source"
        roles: tuple[ModelRole, ...] = ("source", "adapted")
        for role in roles:
            add_checkable_action(menu, models.format_title(role), current == role, partial(on_select, role))
        if len(models.model_ids) == 1:
            return
        other_menu = menu.addMenu("Other Models")
        for model in models.model_ids:
            checkpoints = models.list_checkpoints(model)
            parent_menu = (
                other_menu.addMenu(escape_mnemonics(models.format_title(model))) if checkpoints else other_menu
            )
            add_checkable_action(
                parent_menu,
                "Best Checkpoints" if checkpoints else models.format_title(model),
                current == model,
                partial(on_select, model),
            )
            for checkpoint in checkpoints:
                add_checkable_action(
                    parent_menu, f"Step {checkpoint.step:,}", current == checkpoint, partial(on_select, checkpoint)
                )
