"""Resolves shortcuts that differ between the scene page and the pane grid."""

from PySide6.QtGui import QKeySequence

from pointmend_app.panels.widgets.commands import Commands


def assign_shortcuts(commands: Commands, *, in_scene: bool) -> None:
    """Assign each key shared by a Scene action and another action to the Scene action if `in_scene`, else the other."""
    shortcuts = {name: [key for key in spec.keys.split("; ") if key] for name, spec in commands.specs.items()}
    scene_actions = {name for name, spec in commands.specs.items() if spec.menu.startswith("Scene")}
    overridden_actions = shortcuts.keys() - scene_actions if in_scene else scene_actions
    reserved_keys = {key for name, keys in shortcuts.items() if name not in overridden_actions for key in keys}
    for name, keys in shortcuts.items():
        if name in overridden_actions:
            # Remap the standard views from the digits to the keypad (as in CloudCompare) and to Alt+digit.
            remapped = [
                f"{modifier}+{key}" for key in keys if in_scene and key.isdigit() for modifier in ("Alt", "Num")
            ]
            keys = [key for key in keys if key not in reserved_keys] + remapped
        commands.actions[name].setShortcuts([QKeySequence(key) for key in keys])
