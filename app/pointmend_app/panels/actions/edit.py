"""The Edit menu."""

from pointmend_app.panels.actions.context import Action, has_project

ACTIONS = [
    Action(
        "undo",
        "Edit",
        "Undo",
        lambda c: c.workspace.undo_stack.undo(),
        "Ctrl+Z",
        "undo",
        enabled=lambda c: c.workspace.undo_stack.can_undo,
    ),
    Action(
        "redo",
        "Edit",
        "Redo",
        lambda c: c.workspace.undo_stack.redo(),
        "Ctrl+Shift+Z; Ctrl+Y",
        "redo",
        enabled=lambda c: c.workspace.undo_stack.can_redo,
    ),
    Action(
        "search",
        "Edit",
        "Search Scans",
        lambda c: c.docks.raise_dock("scans").search.setFocus(),
        "Ctrl+F",
        "magnify",
        enabled=has_project,
        section="search",
    ),
]
