"""Importing and exporting a scene's labels."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox

from pointmend.errors import PointmendError, log_and_suppress
from pointmend.formats.labels.files import LABEL_SUFFIXES, find_calibration, find_labels
from pointmend.formats.labels.label import AmbiguousConventionError, Convention
from pointmend.formats.labels.objects import sanitise_file_name
from pointmend.project.annotations import import_export
from pointmend.project.annotations.point_edits import (
    ObjectSelection,
    filter_new_selections,
    list_scene_objects,
    make_extract_edit,
)
from pointmend.project.annotations.records import SceneLabelMetadata
from pointmend.project.records import Edit
from pointmend.project.scans import ScanRecord, SceneRecord
from pointmend.project.text import format_count
from pointmend.scenes.label_export import get_label_suffix
from pointmend_app.panels.actions.context import Context
from pointmend_app.panels.actions.exchange import get_current_scene
from pointmend_app.state.jobs import Job
from pointmend_app.state.messages import Message, MessageAction
from pointmend_app.state.workspace import Workspace

_LABEL_FILE_TYPES = {
    ".json": "labelCloud boxes",
    ".txt": "KITTI boxes",
    ".npy": "An object for each point",
    ".bin": "labelCloud segmentation",
}
BOX_FORMAT_TITLES: dict[Convention, str] = {
    "centroid_abs": "labelCloud",
    "kitti": "KITTI",
    "sustech": "SUSTechPOINTS",
    "supervisely": "Supervisely (CVAT)",
    "openpcdet": "OpenPCDet",
}
RetryCallback = Callable[..., object]  # takes `convention` or `calibration`


def _resolve_ambiguity(context: Context, retry: RetryCallback, error: Exception) -> None:
    """Prompt for the convention or calibration if `error` is an `AmbiguousConventionError`, then call `retry`. Report
    other errors."""
    if not isinstance(error, AmbiguousConventionError):
        context.workspace.report_error(error)
        return

    def choose_calibration() -> None:
        if path := context.dialogs.choose_file("KITTI Calibration", "Calibration (*.txt)"):
            retry(calibration=path.resolve())

    callbacks: dict[str, Callable[[], object]] = {
        title: partial(retry, convention=convention) for title, convention in error.choices.items()
    }
    message_box = QMessageBox(
        QMessageBox.Icon.Question, "Labels", f"{error}.", QMessageBox.StandardButton.Cancel, context.window
    )
    if "kitti_untransformed" in error.choices.values():
        callbacks["Choose the Calibration…"] = choose_calibration
        message_box.setInformativeText(
            "Untransformed boxes are in the scan's own frame. labelCloud reads them, and KITTI's tools do not."
        )
    message_box.setTextFormat(Qt.TextFormat.PlainText)
    message_box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    for title, callback in callbacks.items():
        message_box.addButton(title, QMessageBox.ButtonRole.AcceptRole).clicked.connect(
            lambda _=False, callback=callback: callback()
        )
    message_box.open()


def suggest_label_import(context: Context) -> None:
    """Suggest an import if label files are found for scenes that have no objects."""
    project = context.workspace.project
    labelled_scenes = {record.scene for record in project.scans.values()}
    scenes = project.store.get_records(SceneRecord).items()
    if files := {
        name: path for name, record in scenes if name not in labelled_scenes and (path := find_labels(record.path))
    }:
        (name, path), *others = files.items()
        prefix = (
            f"The folder {path.parent.name} holds"
            if len({label_path.parent for label_path in files.values()}) == 1
            else "There are"
        )
        text = f"{prefix} labels for {format_count(len(files), 'scene') if others else name}."
        context.workspace.post_message(Message(text, action=("Import Them", partial(import_labels, context, files))))


def choose_labels(context: Context) -> None:
    if path := context.dialogs.choose_file(
        "Import Labels", f"Labels ({' '.join(f'*{suffix}' for suffix in LABEL_SUFFIXES)})"
    ):
        _import_label_file(context, path.resolve())


def _import_label_file(context: Context, path: Path) -> None:
    """Import `path` into the scene that its stem names, else into the current scene.

    The contents cannot identify the scene, because labels are valid for any scene with the same point count.
    """
    workspace, (name, record) = context.workspace, get_current_scene(context)
    import_into_current = partial(import_labels, context, {name: path})
    scenes = workspace.project.store.get_records(SceneRecord).items()
    stems = {path.stem, path.stem.removesuffix(".pcd")}  # Supervisely's files are named <scene>.pcd.json
    matches = [other for other, other_record in scenes if stems & {sanitise_file_name(other), other_record.path.stem}]
    sibling_path = record.path.with_stem(path.stem)
    if name in matches or not (matches or (sibling_path.is_file() and sibling_path != path)):
        import_into_current()
    elif matches:
        import_labels(context, {matches[0]: path})
    else:
        text = f"{path.name} seems to label {sibling_path.name}, and the scene in view is {name}."
        workspace.post_message(Message(text, "warning", action=("Import It Anyway", import_into_current)))


def import_labels(
    context: Context, files: dict[str, Path], calibration: Path | None = None, convention: Convention | None = None
) -> None:
    """Import the label `files`, keyed by scene name, as one atomic edit."""
    workspace, scene_records = context.workspace, context.workspace.project.store.get_records(SceneRecord)
    records = {name: scene_records[name] for name in files if name in scene_records}

    def read_labels() -> Generator[float, None, dict[str, tuple[list[ObjectSelection], SceneLabelMetadata]]]:
        labels = {}
        for index, (name, record) in enumerate(records.items()):
            yield index / len(records)
            labels[name] = import_export.read_selections(record, files[name], calibration, convention)
        return labels

    def save_labels(labels: dict[str, tuple[list[ObjectSelection], SceneLabelMetadata]]) -> None:
        edit, skipped_count = Edit("Import labels"), 0
        for name, (cuts, labelling) in labels.items():
            if name in scene_records:
                added_cuts = filter_new_selections(workspace.project, name, cuts)
                edit.changes |= make_extract_edit(workspace.project, name, added_cuts).changes
                skipped_count += len(cuts) - len(added_cuts)
                if labelling != SceneLabelMetadata():
                    edit.put_record(name, labelling)
        if workspace.push_edit(edit):
            added = edit.get_keys(ScanRecord)
            skipped_text = f", and skipped {skipped_count:,} that it has already" * bool(skipped_count)
            target_text = next(iter(labels)) if len(labels) == 1 else format_count(len(labels), "scene")
            workspace.post_message(
                Message(f"Imported {format_count(len(added), 'object')} into {target_text}{skipped_text}.")
            )
            if added:
                current_objects = [
                    object_name
                    for object_name in added
                    if workspace.project.scans[object_name].scene == context.state.scenes.name
                ]
                workspace.select_scan((current_objects or added)[0])

    on_error = partial(_resolve_ambiguity, context, partial(import_labels, context, files))
    workspace.task_worker.submit_job(Job(read_labels, save_labels, on_error, title="Importing labels"))


def _make_label_writer(
    workspace: Workspace, name: str, path: Path, camera_view: bool, calibration: Path | None = None
) -> Callable[..., list[str]]:
    """Return a thread-safe function of `convention` that writes the current labels of the scene `name` to `path`."""
    project = workspace.project
    labelling = project.store.get_record(SceneLabelMetadata, name) or SceneLabelMetadata()
    labelling = replace(labelling, calibration=calibration or labelling.calibration)
    record = project.store.get_records(SceneRecord)[name]
    objects = workspace.get_snapshots(list_scene_objects(project, name))
    return partial(import_export.export_labels, path, record, objects, labelling, camera_view=camera_view)


def _run_writers(writers: Sequence[Callable[[], list[str]]], directory: Path) -> Generator[float, None, Message]:
    errors, notes = [], []
    for index, write in enumerate(writers):
        yield index / len(writers)
        try:
            notes += write()
        except PointmendError as error:
            errors.append(str(error))
    written_text = format_count(len(writers) - len(errors), "more scene")
    return Message.from_batch(f"Wrote the labels of {written_text} to {directory}.", errors + notes)


def _choose_label_path(context: Context, box_format: Convention | None) -> Path | None:
    """Prompt for a label file of `box_format`, or of any suffix if it is None, starting at the scene's own format."""
    name, record = get_current_scene(context)
    metadata = context.workspace.project.store.get_record(SceneLabelMetadata, name) or SceneLabelMetadata()
    calibration = metadata.calibration or find_calibration(record.path)
    convention = box_format or metadata.convention or ("kitti" if calibration else None)
    file_types = {get_label_suffix(convention): f"{BOX_FORMAT_TITLES[convention]} boxes"} if convention else {}
    if box_format is None:
        file_types |= {suffix: title for suffix, title in _LABEL_FILE_TYPES.items() if suffix not in file_types}
    file_name = record.path.stem + ".pcd" * (convention == "supervisely") + next(iter(file_types))
    if convention != "kitti" or calibration is None or calibration.parent.name != "calib":
        return context.dialogs.choose_save_path("Export Labels", file_name, file_types)
    # A file dialog can start only in an existing directory, so label_2 is created for its duration.
    directory = calibration.parent.with_name("label_2")
    is_new = not directory.exists()
    with log_and_suppress(OSError):
        directory.mkdir()
    try:
        return context.dialogs.choose_save_path("Export Labels", str(directory / file_name), file_types)
    finally:
        if is_new:
            with log_and_suppress(OSError):
                directory.rmdir()


def export_labels(context: Context, box_format: Convention | None = None, camera_view: bool = False) -> None:
    workspace, (name, _), objects = context.workspace, get_current_scene(context), context.state.scenes.objects
    if (path := _choose_label_path(context, box_format)) is None:
        return
    text = f"Wrote the labels of {format_count(len(objects), 'object')} to {path}."

    def write_labels(calibration: Path | None = None, convention: Convention | None = box_format) -> None:
        task = partial(_make_label_writer(workspace, name, path, camera_view, calibration), convention)

        def handle_result(notes: list[str]) -> None:
            offer = _make_export_offer(workspace, name, path, convention, camera_view)
            workspace.post_message(Message(" ".join([text, *(f"{note}." for note in notes)]), action=offer))

        workspace.task_worker.submit_job(
            Job(task, handle_result, partial(_resolve_ambiguity, context, write_labels), title="Exporting labels")
        )

    write_labels()


def _make_export_offer(
    workspace: Workspace, exported_name: str, exported_path: Path, convention: Convention | None, camera_view: bool
) -> MessageAction | None:
    """Return a button that exports the other scenes' labels to the directory and format of `exported_path`."""
    project = workspace.project
    labelled_scenes = {record.scene or "" for record in project.scans.values()} | project.store.get_records(
        SceneLabelMetadata
    ).keys()
    others = sorted(project.store.get_records(SceneRecord).keys() & (labelled_scenes - {exported_name}))
    stem_suffix = ".pcd" * (exported_path.stem == f"{sanitise_file_name(exported_name)}.pcd")
    paths = {name: exported_path.with_stem(sanitise_file_name(name) + stem_suffix) for name in others}
    protected_paths = {exported_path, *project.filter_input_paths(paths.values())}
    paths = {name: path for name, path in paths.items() if path not in protected_paths}

    def start_export() -> None:
        writers = [
            partial(_make_label_writer(workspace, name, path, camera_view), convention=convention)
            for name, path in paths.items()
            if project.store.get_record(SceneRecord, name)
        ]
        workspace.task_worker.submit_job(
            Job(partial(_run_writers, writers, exported_path.parent), workspace.post_message, title="Exporting labels")
        )

    existing_count = sum(path.exists() for path in paths.values())
    title = (
        f"Export {format_count(len(paths), 'More Scene')}"
        + f", Replacing {format_count(existing_count, 'File')}" * bool(existing_count)
    )
    return (title, start_export) if paths else None
