"""The Scene menu's actions for frames, objects and object classes."""

from functools import partial

from PySide6.QtWidgets import QInputDialog

from pointmend_app.panels.actions.context import Action, Context, is_editable, is_in_scene
from pointmend_app.state.annotation.classes import KEY_COUNT


def has_objects(context: Context) -> bool:
    return is_in_scene(context) and bool(context.state.scenes.objects)


def has_object(context: Context) -> bool:
    return is_in_scene(context) and is_editable(context)


def _make_frame_actions(direction: str, offset: int, keys: str, icon: str) -> list[Action]:
    return [
        Action(
            f"{direction} frame",
            "Scene/Frames",
            f"{direction.title()} Frame",
            lambda c: c.state.scenes.switch_scene(c.state.scenes.get_neighbour(offset) or c.state.scenes.name or ""),
            keys,
            icon,
            enabled=lambda c: is_in_scene(c) and c.state.scenes.get_neighbour(offset),
            section="objects",
        ),
        Action(
            f"copy to {direction} frame",
            "Scene/Frames",
            f"Copy to the {direction.title()} Frame",
            lambda c: c.state.box_placer.copy_objects(target_scene=c.state.scenes.get_neighbour(offset)),
            "; ".join(f"Shift+{key}" for key in keys.split("; ")),
            help="Go there with the selected boxes, and fit each to the points again.",
            enabled=lambda c: has_object(c) and c.state.scenes.get_neighbour(offset),
            section="objects",
        ),
    ]


def _select_all_objects(context: Context) -> None:
    scenes = context.state.scenes
    context.workspace.select_scan(
        (scenes.current or scenes.objects[0]).name, [snapshot.name for snapshot in scenes.objects]
    )


def _remove_objects(context: Context) -> None:
    workspace, scenes = context.workspace, context.state.scenes
    if (
        workspace.push_edit(workspace.project.make_remove_edit(snapshot.name for snapshot in scenes.selected))
        and not scenes.current
    ):
        scenes.step_object(-1)


def _edit_classes(context: Context) -> None:
    classes, prompt = context.state.extractor.classes, f"The classes on the keys 1 to {KEY_COUNT}, with commas between:"
    text, accepted = QInputDialog.getText(context.window, "Classes", prompt, text=", ".join(classes.categories))
    if accepted:
        classes.set_categories(text)


def _has_class(digit: int, context: Context) -> bool:
    return is_in_scene(context) and (not digit or context.state.extractor.classes.get_category(digit) is not None)


def _make_class_action(digit: int) -> Action:
    return Action(
        f"class {digit}",
        "Scene/Class of New Objects",
        f"Class {digit} for New Objects" if digit else "Predict New Objects' Class",
        lambda c: c.state.extractor.classes.select_category(c.state.extractor.classes.get_category(digit)),
        str(digit),
        enabled=partial(_has_class, digit),
        checked=lambda c: (
            _has_class(digit, c) and c.state.extractor.classes.selected == c.state.extractor.classes.get_category(digit)
        ),
        section="objects",
    )


def _make_relabel_action(digit: int) -> Action:
    return Action(
        f"relabel {digit}",
        "Scene/Class of the Selected",
        f"Class {digit} for the Selected" if digit else "Predict the Selected's Class",
        lambda c: c.state.extractor.set_category(
            c.workspace.selected, c.state.extractor.classes.get_category(digit) or ""
        ),
        f"Ctrl+{digit}",
        enabled=lambda c: has_object(c) and _has_class(digit, c),
        section="objects",
    )


_make_object_action = partial(Action, menu="Scene/Objects", enabled=has_object, section="objects")
ACTIONS = [
    *_make_frame_actions("next", 1, "Right; PgDown", "chevron-right"),
    *_make_frame_actions("previous", -1, "Left; PgUp", "chevron-left"),
    _make_object_action(
        "next object",
        title="Next Object",
        run=lambda c: c.state.scenes.step_object(1),
        keys="Down",
        enabled=has_objects,
    ),
    _make_object_action(
        "previous object",
        title="Previous Object",
        run=lambda c: c.state.scenes.step_object(-1),
        keys="Up",
        enabled=has_objects,
    ),
    _make_object_action("select all", title="Select All", run=_select_all_objects, keys="Ctrl+A", enabled=has_objects),
    _make_object_action(
        "zoom to object",
        title="Zoom to the Selected",
        run=lambda c: c.annotator.zoom_to_object(),
        keys="Shift+Z",
        icon="target",
    ),
    _make_object_action(
        "open object",
        title="Open the Object",
        run=lambda c: c.annotator.show_scene(False),
        icon="view-column-outline",
        help="See it by itself, in the panes. Ctrl+G comes back to the scene.",
    ),
    _make_object_action(
        "copy",
        title="Copy",
        run=lambda c: c.state.box_placer.copy_objects(),
        keys="Ctrl+C",
        icon="content-copy",
        section="copy",
    ),
    _make_object_action(
        "paste",
        title="Paste",
        run=lambda c: c.state.box_placer.paste_objects(c.annotator.pick_ground_point()),
        keys="Ctrl+V",
        icon="content-paste",
        help="At the mouse, or in another frame at the same place. The box is fitted to the points again.",
        enabled=lambda c: is_in_scene(c) and c.state.box_placer.copied,
        section="copy",
    ),
    _make_object_action(
        "join",
        title="Join the Selected",
        run=lambda c: c.state.extractor.merge_objects(),
        keys="J",
        icon="vector-union",
        enabled=lambda c: has_object(c) and len(c.state.scenes.selected) > 1,
        section="copy",
    ),
    _make_object_action(
        "remove objects", title="Remove", run=_remove_objects, keys="Del", icon="close", section="copy"
    ),
    *map(_make_class_action, range(KEY_COUNT + 1)),
    Action("classes", "Scene/Class of New Objects", "Choose the Classes…", _edit_classes, enabled=is_in_scene),
    *map(_make_relabel_action, range(KEY_COUNT + 1)),
]
