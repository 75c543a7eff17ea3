"""Scene actions that prompt the user: opening files, setting the sensor position and exporting."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QInputDialog

from pointmend.completion.export import ExportOptions
from pointmend.errors import PointmendError, log_and_suppress
from pointmend.formats.datasets.entry import ScanEntry
from pointmend.formats.labels.objects import sanitise_file_name
from pointmend.formats.raw_data import MAX_COORDINATE
from pointmend.formats.reading import get_declared_up
from pointmend.formats.writing import CLOUD_FORMATS
from pointmend.networks.categories import resolve_category
from pointmend.project.annotations import import_export
from pointmend.project.records import Edit
from pointmend.project.scans import SceneRecord
from pointmend.scenes.classes import ClassSet
from pointmend_app.panels.actions.context import Context
from pointmend_app.panels.dialogs.file_dialogs import SCAN_FILTER
from pointmend_app.panels.dialogs.mesh_options import SceneMeshDialog
from pointmend_app.state.jobs import Job
from pointmend_app.state.messages import Message


def get_current_scene(context: Context) -> tuple[str, SceneRecord]:
    scenes = context.state.scenes
    assert scenes.name is not None
    assert scenes.record is not None
    return scenes.name, scenes.record


def open_scene(context: Context) -> None:
    if paths := context.dialogs.choose_files("Open Rooms or Streets", SCAN_FILTER):
        context.state.scenes.open_scenes(
            [SceneRecord(path.resolve(), get_declared_up(path) or "auto") for path in paths]
        )


def get_file_entries(context: Context, names: Iterable[str]) -> dict[str, ScanEntry]:
    """Return the entries, by name, of the scans in `names` that each occupy an entire file."""
    scans = context.workspace.project.scans
    return {name: entry for name in names if name in scans and (entry := scans[name].entry) and entry.layout == "file"}


def reopen_as_scenes(context: Context, names: Iterable[str]) -> None:
    """Replace the scans in `names` with scenes read from the same files."""
    if files := get_file_entries(context, names):
        records = [SceneRecord(entry.path, entry.up or "auto", columns=entry.columns) for entry in files.values()]
        context.state.scenes.open_scenes(records, replaced_scans=list(files))


def suggest_scenes(context: Context) -> None:
    """Suggest reopening the current scan as a scene, with sibling files of the same type and at least half its size."""
    current = context.workspace.current or ""
    files = get_file_entries(context, [current, *context.workspace.order])
    if current not in files:
        return
    path = files[current].path
    sibling_paths = {name: entry.path for name, entry in files.items() if entry.path.with_stem(path.stem) == path}
    file_sizes = {name: sibling.stat().st_size for name, sibling in sibling_paths.items() if sibling.exists()}
    names = [name for name, size in file_sizes.items() if 2 * size >= file_sizes.get(current, 0)]
    title = "Open It as a Scene" if len(names) == 1 else f"Open All {len(names):,} as Scenes"
    text = f"{path.name} looks like a whole room or street. In a scene, a click cuts out an object."
    context.workspace.post_message(Message(text, action=(title, partial(reopen_as_scenes, context, names))))


def check_for_scene(context: Context, checked_paths: set[Path]) -> None:
    """Suggest reopening the current scan as a scene if it has several objects. `checked_paths` limits it to once."""
    workspace, name = context.workspace, context.workspace.current
    if name is None or not (entry := get_file_entries(context, [name]).get(name)) or entry.path in checked_paths:
        return
    snapshot, models = workspace.get_snapshot(name), context.state.editor.model_snapshot
    if resolve_category(snapshot.record.category):
        return

    def detect_scene() -> bool:
        from pointmend.scenes.detection import contains_several_objects

        return contains_several_objects(models.get_cloud(snapshot))

    def handle_result(is_scene: bool) -> None:
        if workspace.current == name and entry.path not in checked_paths:
            checked_paths.add(entry.path)
            if is_scene:
                suggest_scenes(context)

    # The pane reports a file that cannot be read.
    workspace.file_worker.submit_job(Job(detect_scene, handle_result, lambda _: None))


def update_scene(context: Context, label: str, **fields: Any) -> None:
    """Set the `fields` of the current scene's record, as an edit named `label`."""
    name, record = get_current_scene(context)
    context.workspace.push_edit(Edit(label).put_record(name, replace(record, **fields)))


def choose_classes(context: Context) -> None:
    text, accepted = QInputDialog.getText(
        context.window,
        "Class Set",
        "The classes that are proposed and exported, with commas between:",
        text=get_current_scene(context)[1].classes or "",
    )
    if accepted:
        classes = ClassSet.from_text(text) if text.strip() else None
        update_scene(context, "Set the scene's classes", classes=classes and classes.title)
        if classes and (names := classes.list_undetectable()):
            text = f"These classes are never proposed, and must be assigned by hand: {', '.join(names)}."
            context.workspace.post_message(Message(text))


def set_sensor(context: Context) -> None:
    name, record = get_current_scene(context)
    current_text = " ".join(f"{value:.15g}" for value in record.sensor or ())
    prompt = "Where the sensor stood, as x y z in the scene's coordinates.\nLeave it empty to use what the file says."
    text, accepted = QInputDialog.getText(context.window, "Sensor Position", prompt, text=current_text)
    if accepted:
        context.workspace.push_edit(
            Edit("Set the sensor's position").put_record(name, replace(record, sensor=_parse_position(text)))
        )


def _parse_position(text: str) -> tuple[float, float, float] | None:
    if not text.strip():
        return None
    with log_and_suppress(ValueError):
        x, y, z = (float(token.rstrip(",")) for token in text.split())
        if all(abs(value) <= MAX_COORDINATE for value in (x, y, z)):
            return x, y, z
    raise PointmendError(f"{text!r} is no position: give three numbers with spaces between, such as 0 0 1.7")


def _start_export(
    context: Context, title: str, name_suffix: str, file_types: dict[str, str], write: Callable[..., object]
) -> bool:
    """Prompt for a path, then call `write(path, scene_record, objects, get_completion)` on the task worker.

    Return False if the user cancels.
    """
    workspace, (name, record) = context.workspace, get_current_scene(context)
    if path := context.dialogs.choose_save_path(title, sanitise_file_name(name) + name_suffix, file_types):
        task = partial(
            write, path, record, context.state.scenes.objects, context.state.editor.model_snapshot.get_final_completion
        )
        workspace.task_worker.submit_job(
            Job(
                task,
                lambda notes: workspace.post_message(Message.from_batch(f"Wrote {path}.", notes)),
                title="Exporting the scene",
            )
        )
    return path is not None


def export_scene(context: Context) -> None:
    file_types = {f".{file_format}": file_format.upper() for file_format in CLOUD_FORMATS}
    _start_export(context, "Export the Completed Scene", " completed", file_types, import_export.export_scene)


def export_glb(context: Context, *, fitted: bool) -> None:
    def start_export(options: ExportOptions) -> bool:
        write = partial(import_export.export_glb, options=options)
        return _start_export(context, "Export the Objects as One File", " objects", {".glb": "Binary glTF"}, write)

    SceneMeshDialog(context.window, fitted, start_export).open()


def export_dataset(context: Context) -> None:
    workspace = context.workspace
    if directory := context.dialogs.choose_directory("Folder for the Dataset"):
        task = partial(import_export.export_dataset, directory, workspace.get_snapshots())
        workspace.task_worker.submit_job(
            Job(task, lambda result: workspace.post_message(Message.from_batch(*result)), title="Exporting the dataset")
        )
