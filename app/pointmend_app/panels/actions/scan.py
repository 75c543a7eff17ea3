"""The Scan menu. Its edits apply to every selected scan."""

from dataclasses import replace
from functools import partial
from typing import Any

from PySide6.QtWidgets import QInputDialog

from pointmend.formats.reading import TABLE_SUFFIXES
from pointmend.geometry.frame import AXES
from pointmend.project.annotations.point_edits import list_categories, make_category_edit
from pointmend.project.records import Edit
from pointmend_app.panels.actions.context import Action, Context, has_scan
from pointmend_app.panels.dialogs.column_dialog import ColumnDialog
from pointmend_app.panels.dialogs.file_dialogs import SCAN_FILTER
from pointmend_app.state.merging import merge_selected_scans


def _update_scans(label: str, context: Context, **fields: object) -> None:
    workspace = context.workspace
    workspace.push_edit(workspace.project.changing(label, workspace.selected, **fields))


def _has_field_values(context: Context, **fields: object) -> bool:
    record = context.workspace.project.scans.get(context.workspace.current or "")
    return record is not None and all(getattr(record, name) == value for name, value in fields.items())


def _set_category(context: Context) -> None:
    project, names = context.workspace.project, context.workspace.selected
    options = ["", *list_categories(project)]
    current_index = options.index(project.scans[names[0]].category or "")
    category, accepted = QInputDialog.getItem(
        context.window, "Category", "Category (empty to have it predicted):", options, current_index
    )
    if accepted:
        context.workspace.push_edit(make_category_edit(project, names, category))


def _is_table(context: Context) -> bool:
    current = context.workspace.current
    entry = context.workspace.project.scans[current].entry if current else None
    return entry is not None and entry.path.suffix.lower() in TABLE_SUFFIXES


def _choose_columns(context: Context) -> None:
    if context.workspace.current and _is_table(context):
        ColumnDialog(context.window, context.workspace, context.state.opener, context.workspace.current).open()


def _keeps_all_rows(context: Context) -> bool:
    record = context.workspace.project.scans.get(context.workspace.current or "")
    return bool(record and record.entry and record.entry.keep_all_rows)


def _toggle_all_rows(context: Context) -> None:
    keep_all_rows, project = not _keeps_all_rows(context), context.workspace.project
    edit = Edit("Keep all rows" if keep_all_rows else "Drop missing returns")
    for name in context.workspace.selected:
        if (entry := project.scans[name].entry) and entry.keep_all_rows != keep_all_rows:
            edit.changes |= project.make_reload_edit(name, replace(entry, keep_all_rows=keep_all_rows)).changes
    context.workspace.push_edit(edit)


def _attach_truth(context: Context) -> None:
    if path := context.dialogs.choose_file("The Complete Shape", SCAN_FILTER):
        context.state.opener.attach_truth(path)


def _merge_scans(context: Context) -> None:
    if path := context.dialogs.choose_save_path("Save the Merged Scan", "merged", {".ply": "PLY"}):
        merge_selected_scans(context.workspace, context.state.opener, path)


def _toggle_exclusion(context: Context) -> None:
    excluded = not _has_field_values(context, excluded=True)
    _update_scans("Exclude from runs" if excluded else "Include in runs", context, excluded=excluded)


def _remove_scans(context: Context) -> None:
    context.workspace.push_edit(context.workspace.project.make_remove_edit(context.workspace.selected))


def _make_frame_action(name: str, title: str, help: str = "", **fields: Any) -> Action:
    run, checked = partial(_update_scans, "Set up axis", **fields), partial(_has_field_values, **fields)
    return Action(name, "Scan/Up Axis", title, run, help=help, enabled=has_scan, checked=checked, section="facts")


ACTIONS = [
    Action(
        "next",
        "Scan",
        "Next Scan",
        lambda c: c.workspace.select_relative(1),
        "Right; Down; PgDown",
        "chevron-right",
        enabled=has_scan,
    ),
    Action(
        "previous",
        "Scan",
        "Previous Scan",
        lambda c: c.workspace.select_relative(-1),
        "Left; Up; PgUp",
        "chevron-left",
        enabled=has_scan,
    ),
    Action(
        "next guess",
        "Scan",
        "Next Guess",
        lambda c: c.state.hypotheses.select_relative(1),
        "Ctrl+Right",
        enabled=has_scan,
    ),
    Action(
        "last guess",
        "Scan",
        "Previous Guess",
        lambda c: c.state.hypotheses.select_relative(-1),
        "Ctrl+Left",
        enabled=has_scan,
    ),
    Action("guesses", "Scan", "Show All Guesses", lambda c: c.docks.raise_dock("guesses"), enabled=has_scan),
    Action("category", "Scan", "Set Category…", _set_category, icon="tag-outline", enabled=has_scan, section="facts"),
    *(_make_frame_action(f"up {up}", up.upper(), up=up, aligned=False) for up in AXES),
    _make_frame_action(
        "up auto", "Work It Out", "For scans that are tilted or lie on their side.", up="auto", aligned=False
    ),
    _make_frame_action(
        "aligned",
        "Already in the Canonical Frame",
        "As in the papers' datasets: y up, facing +x, the whole object centred and 1 across.",
        aligned=True,
    ),
    Action(
        "columns",
        "Scan",
        "Choose Columns…",
        _choose_columns,
        help="Say what each column of a text file holds.",
        enabled=_is_table,
        section="facts",
    ),
    Action(
        "all rows",
        "Scan",
        "Keep All Rows",
        _toggle_all_rows,
        help="Read the file again, with the rows that were dropped as missing returns. Clears its erasures and box.",
        enabled=has_scan,
        checked=_keeps_all_rows,
        section="facts",
    ),
    Action("scan truth", "Scan", "Attach Truth File…", _attach_truth, enabled=has_scan, section="facts"),
    Action(
        "merge scans",
        "Scan",
        "Merge Selected Scans…",
        _merge_scans,
        help="Register several scans of one object, and add their fused points as a new scan.",
        enabled=lambda c: len(c.workspace.selected) > 1,
        section="merge",
    ),
    Action(
        "exclude",
        "Scan",
        "Exclude from Runs",
        _toggle_exclusion,
        "Ctrl+Shift+X",
        enabled=has_scan,
        checked=partial(_has_field_values, excluded=True),
        section="remove",
    ),
    Action(
        "remove",
        "Scan",
        "Remove from Project",
        _remove_scans,
        "Del",
        "close",
        "Its file stays.",
        has_scan,
        section="remove",
    ),
]
