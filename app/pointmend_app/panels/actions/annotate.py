"""The Annotate menu."""

from collections.abc import Callable
from functools import partial

from pointmend.geometry.scene.box_fitting import rotate_box_axes
from pointmend.project.annotations.records import FrozenCompletion, Verdict, get_annotation
from pointmend_app.panels.actions.context import Action, Context, is_editable, is_in_scene


def _is_frozen(context: Context) -> bool:
    snapshot = context.state.editor.current_snapshot
    return snapshot is not None and get_annotation(snapshot, FrozenCompletion) is not None


def _has_box_constraint(context: Context) -> bool:
    snapshot = context.state.editor.current_snapshot
    return snapshot is not None and snapshot.record.box is not None


def _rotate_box(label: str, quarter_turns: int, context: Context) -> None:
    context.state.boxes.update_box(label, partial(rotate_box_axes, quarters=quarter_turns))


def _has_points(context: Context) -> bool:
    return is_editable(context) or is_in_scene(context)


def _is_scene_object(context: Context) -> bool:
    return is_editable(context) and is_in_scene(context)


def _is_standalone_scan(context: Context) -> bool:
    return is_editable(context) and not is_in_scene(context)


def _make_tool_action(
    name: str, title: str, keys: str, icon: str, help: str, enabled: Callable[[Context], bool] = is_editable
) -> Action:
    return Action(
        name,
        "Annotate",
        title,
        lambda c: c.annotator.toggle_tool(name),
        keys,
        icon,
        help,
        enabled,
        lambda c: c.annotator.is_tool_active(name),
        "tools",
        toolbar=name not in ("mirror", "level"),
    )


def _make_edit_action(
    name: str, section: str, title: str, run: Callable[[Context], object], icon: str, help: str, keys: str = ""
) -> Action:
    return Action(name, "Annotate", title, run, keys, icon, help, is_editable, section=section)


def _make_verdict_action(name: str, verdict: Verdict, icon: str, help: str) -> Action:
    return Action(
        name,
        "Annotate",
        name.title(),
        lambda c: c.state.review_queue.set_verdict(verdict),
        name[0].upper(),
        icon,
        f"{help} The most uncertain scan comes next.",
        is_editable,
        lambda c: c.state.review_queue.get_verdict(c.workspace.current) == verdict,
        "review",
    )


ACTIONS = [
    _make_tool_action(
        "lasso", "Lasso", "L", "lasso", "Select or erase all points inside a drawn line.", enabled=_has_points
    ),
    _make_tool_action(
        "rectangle",
        "Rectangle",
        "T",
        "select-drag",
        "Select or erase all points inside a rectangle.",
        enabled=_has_points,
    ),
    _make_tool_action(
        "brush", "Brush", "K", "brush", "Select or erase the points in front, by painting.", enabled=_has_points
    ),
    _make_tool_action(
        "draw box", "Draw a Box", "N", "vector-rectangle", "Make an object of what stands in it.", is_in_scene
    ),
    _make_tool_action("box", "Adjust the Box", "B", "cube-scan", "Drag its handles, or nudge it with the keys."),
    _make_tool_action("pin", "Add a Pin", "P", "map-marker-outline", "Pin a note to a point."),
    _make_tool_action(
        "mirror",
        "Mirror One Side",
        "M",
        "flip-horizontal",
        "Place the mirror plane, and click the good side of the completion to copy it onto the other.",
    ),
    _make_tool_action(
        "level",
        "Pick the Floor",
        "",
        "spirit-level",
        "Click three points of it, to stand a tilted scan up.",
        _is_standalone_scan,
    ),
    _make_edit_action(
        "erase",
        "points",
        "Erase Scan Points",
        lambda c: c.annotator.start_erasing("erase"),
        "eraser",
        "Draw around points that are no part of the object.",
        "X",
    ),
    _make_edit_action(
        "outliers",
        "points",
        "Remove Outliers",
        lambda c: c.state.editor.remove_outliers(),
        "blur-off",
        "Erase stray points and specks.",
    ),
    _make_edit_action(
        "erase generated",
        "points",
        "Erase Generated Points",
        lambda c: c.annotator.start_erasing("erase generated"),
        "eraser-variant",
        "Draw around what the model got wrong. The next run learns that nothing is there.",
        "E",
    ),
    Action(
        "release",
        "Annotate",
        "Follow the Model Again",
        lambda c: c.state.editor.unfreeze_completion("Follow the model again"),
        icon="restore",
        help="Discard the accepted or corrected completion.",
        enabled=_is_frozen,
        section="points",
    ),
    _make_edit_action(
        "box to points",
        "box",
        "Fit Box to Points",
        lambda c: c.state.boxes.fit_to_points(),
        "arrow-collapse-all",
        "The box around what was measured.",
    ),
    _make_edit_action(
        "box to completion",
        "box",
        "Fit Box to Completion",
        lambda c: c.state.boxes.fit_to_completion(),
        "arrow-expand-all",
        "The box of the whole object, even where the sensor saw one corner.",
        "C",
    ),
    Action(
        "snap box",
        "Annotate",
        "Snap Box to the Points",
        lambda c: c.state.boxes.snap_boxes(),
        "Shift+C",
        "magnet",
        "Keep its size, and move and turn it onto the points near it.",
        _is_scene_object,
        section="box",
    ),
    Action(
        "enclose",
        "Annotate",
        "Take the Points in the Box",
        lambda c: c.state.boxes.select_enclosed_points(),
        "Shift+T",
        "select-all",
        "The object becomes whatever stands in its box, and follows the box from then on.",
        _is_scene_object,
        section="box",
    ),
    _make_edit_action(
        "flip box",
        "box",
        "Flip the Heading",
        partial(_rotate_box, "Flip heading", 2),
        "swap-horizontal",
        "The crossed face is the front.",
        "G",
    ),
    _make_edit_action(
        "turn box",
        "box",
        "Turn the Heading by 90°",
        partial(_rotate_box, "Turn heading", 1),
        "rotate-left",
        "Make the next face the front.",
    ),
    Action(
        "fill box",
        "Annotate",
        "The Completion Fills the Box",
        lambda c: c.state.boxes.set_fills_box(not _has_box_constraint(c)),
        help="Tell the model the object's size, heading and up direction.",
        enabled=is_editable,
        checked=_has_box_constraint,
        section="box",
    ),
    _make_verdict_action("accept", "accepted", "check", "Keep this completion. The next run learns from it."),
    _make_verdict_action("reject", "rejected", "close", "The next run does not trust this completion."),
    _make_verdict_action("flag", "flagged", "flag-outline", "Set it aside for a second look."),
]
