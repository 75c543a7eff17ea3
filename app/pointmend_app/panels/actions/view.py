"""The View menu."""

from collections.abc import Callable, Mapping
from typing import Any

from pointmend_app.panels.actions.context import Action, Context, has_project, has_scan, is_editable, is_in_scene
from pointmend_app.panels.widgets.theme import set_theme
from pointmend_app.state.annotation.scene_rendering import list_colorings
from pointmend_app.state.display.layer_rendering import COLORINGS
from pointmend_app.state.display.views import MAX_PANE_COUNT, PRESETS
from pointmend_app.viewport.camera import VIEW_ANGLES

# CloudCompare's shortcuts, in the order of `VIEW_ANGLES`.
_VIEW_KEYS = dict(zip(VIEW_ANGLES, "50468279", strict=True))
_THEMES = {"system": "As the System", "light": "Light", "dark": "Dark"}


def _make_choice_actions(
    name: str,
    menu: str,
    titles: Mapping[Any, str],
    select: Callable[[Context, Any], object],
    is_checked: Callable[[Context, Any], bool] | None = None,
    keys: Mapping[Any, str] | None = None,
    section: str = "",
    is_enabled: Callable[[Context, Any], object] = lambda context, value: True,
) -> list[Action]:
    """Return one action, named "{name} {value}", per value in `titles`."""

    def make_action(value: Any) -> Action:
        checked = (lambda context: is_checked(context, value)) if is_checked else None
        shortcut = keys[value] if keys else ""
        return Action(
            f"{name} {value}",
            menu,
            titles[value],
            lambda c: select(c, value),
            shortcut,
            enabled=lambda c: is_enabled(c, value),
            checked=checked,
            section=section,
        )

    return [make_action(value) for value in titles]


def _is_layout_enabled(context: Context, _: object) -> bool:
    """Return False in a scene with no current object: a layout change leaves the scene, and the panes would
    be empty."""
    return is_editable(context) or not is_in_scene(context)


def get_coloring(context: Context) -> str:
    """Return the colouring of the visible page."""
    return context.state.scenes.display_options.coloring if is_in_scene(context) else context.state.views.coloring


def _set_coloring(context: Context, name: str) -> None:
    context.state.scenes.set_display_options(coloring=name) if is_in_scene(
        context
    ) else context.state.views.set_coloring(name)


def _is_coloring_available(context: Context, name: str) -> bool:
    visible = context.state.scenes.visibility
    return not is_in_scene(context) or (visible is not None and name in list_colorings(visible.scene.cloud))


ACTIONS = [
    *_make_choice_actions(
        "preset",
        "View/Panes",
        {name: name for name in PRESETS},
        lambda c, name: c.state.views.set_panes(PRESETS[name]),
        lambda c, name: c.state.views.panes == PRESETS[name],
        {name: f"Ctrl+{number}" for number, name in enumerate(PRESETS, 1)},
        is_enabled=_is_layout_enabled,
    ),
    *_make_choice_actions(
        "panes",
        "View/Panes",
        {count: f"{count} Pane{'s' * (count > 1)}" for count in range(1, MAX_PANE_COUNT + 1)},
        lambda c, count: c.state.views.set_pane_count(count),
        section="count",
        is_enabled=_is_layout_enabled,
    ),
    *_make_choice_actions(
        "colour",
        "View/Colour By",
        {name: coloring.title for name, coloring in COLORINGS.items()},
        _set_coloring,
        lambda c, name: get_coloring(c) == name,
        is_enabled=_is_coloring_available,
    ),
    *_make_choice_actions(
        "view",
        "View/Look From",
        {name: name.title() for name in VIEW_ANGLES},
        lambda c, name: c.pages.camera.set_view(name),
        keys=_VIEW_KEYS,
    ),
    Action(
        "fit",
        "View",
        "Fit to View",
        lambda c: c.pages.fit_view(),
        "Z; Home",
        "fit-to-screen-outline",
        enabled=has_project,
        section="camera",
    ),
    Action(
        "orthographic",
        "View",
        "Orthographic",
        lambda c: c.pages.camera.set_orthographic(not c.pages.camera.orthographic),
        "F3",
        "cube-outline",
        "Draw without perspective.",
        checked=lambda c: c.pages.camera.orthographic,
        section="camera",
    ),
    Action(
        "eye dome",
        "View",
        "Eye-Dome Lighting",
        lambda c: c.pages.camera.set_eye_dome(not c.pages.camera.eye_dome),
        help="Shade scenes and dense scans by their depth.",
        checked=lambda c: c.pages.camera.eye_dome,
        section="camera",
    ),
    Action(
        "larger",
        "View",
        "Larger Points",
        lambda c: c.pages.camera.scale_point_size(1.25),
        "=; +",
        "plus-circle-outline",
        section="camera",
    ),
    Action(
        "smaller",
        "View",
        "Smaller Points",
        lambda c: c.pages.camera.scale_point_size(0.8),
        "-",
        "minus-circle-outline",
        section="camera",
    ),
    Action(
        "guides",
        "View",
        "Axes and Scale Bar",
        lambda c: c.grid.set_guides(not c.grid.show_guides),
        checked=lambda c: c.grid.show_guides,
        section="camera",
    ),
    Action(
        "mask",
        "View",
        "Another Mask",
        lambda c: c.state.views.resample_mask(),
        "Ctrl+M",
        "dice-multiple-outline",
        enabled=lambda c: has_scan(c) and not is_in_scene(c),
        section="tools",
    ),
    Action(
        "ruler",
        "View",
        "Measure a Distance",
        lambda c: c.grid.set_tool(None if c.grid.tool is c.ruler else c.ruler),
        "Ctrl+D",
        "ruler",
        "Click two points.",
        lambda c: has_scan(c) or is_in_scene(c),
        lambda c: c.grid.tool is c.ruler,
        "tools",
    ),
    Action(
        "end tool",
        "View",
        "End the Tool",
        lambda c: c.grid.set_tool(None),
        "Esc",
        enabled=lambda c: c.grid.tool,
        section="tools",
    ),
    *_make_choice_actions(
        "theme",
        "View/Theme",
        _THEMES,
        lambda c, name: set_theme(c.state.preferences, name),
        lambda c, name: c.state.preferences.theme == name,
        section="window",
    ),
    Action(
        "reset layout",
        "View/Panels",
        "Reset the Layout",
        lambda c: c.docks.reset_layout(),
        enabled=has_project,
        section="window",
    ),
    Action(
        "full screen",
        "View",
        "Full Screen",
        lambda c: c.window.showNormal() if c.window.isFullScreen() else c.window.showFullScreen(),
        "F11",
        checked=lambda c: c.window.isFullScreen(),
        section="window",
    ),
]
