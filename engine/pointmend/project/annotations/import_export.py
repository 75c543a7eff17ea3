"""Import and export of a scene's labels, and export of annotated objects."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pointmend.completion.export import ExportOptions
from pointmend.completion.result import Completion, Flag
from pointmend.errors import PointmendError
from pointmend.formats.labels.files import find_calibration, read_labels
from pointmend.formats.labels.label import BoxLabel, BoxLabels, Convention
from pointmend.formats.labels.objects import (
    DEFAULT_OBJECT_NAME,
    MIN_OBJECT_POINTS,
    normalise_category,
    sanitise_file_name,
)
from pointmend.formats.labels.points import PointLabels, write_point_labels
from pointmend.formats.writing import check_not_source, write_geometry
from pointmend.geometry.cloud import Cloud
from pointmend.project.annotations.point_edits import (
    ObjectSelection,
    get_box,
    get_object_label,
    get_scene_up,
    get_stored_box,
)
from pointmend.project.annotations.records import ObjectLabel, SceneLabelMetadata
from pointmend.project.scans import Recipe, SceneRecord, get_scene_context, load_scene
from pointmend.project.text import format_count, make_unique_name
from pointmend.scenes import label_export
from pointmend.scenes.classes import ClassSet
from pointmend.scenes.labelled import extract_labelled_objects

MAX_OBJECT_COUNT = 20_000


def read_selections(
    scene: SceneRecord, path: Path, calibration: Path | None = None, convention: Convention | None = None
) -> tuple[list[ObjectSelection], SceneLabelMetadata]:
    """Read the objects in the label file `path`, including empty boxes, so that they survive a round trip."""
    cloud, calibration = load_scene(scene), calibration or find_calibration(scene.path, path)
    labels = read_labels(path, cloud, calibration, convention)
    object_count = len(labels.boxes if isinstance(labels, BoxLabels) else np.unique(labels.numbers))
    if object_count > MAX_OBJECT_COUNT:
        raise PointmendError(f"{path}: labels {object_count:,} objects; the limit is {MAX_OBJECT_COUNT:,}")
    selections, up = [], get_scene_up(scene)
    for labelled in extract_labelled_objects(labels, cloud):
        object_label = ObjectLabel(number=labelled.number, name=labelled.name)
        if label := labelled.label:
            object_label = replace(
                object_label,
                box=label.box,
                kitti_fields=label.kitti_fields,
                kitti_box=label.kitti_box,
                labelcloud_fields=label.labelcloud_fields,
                entries=label.entries,
            )
        selections.append(
            ObjectSelection(
                labelled.indices, normalise_category(labelled.name), object_label, bool(label and label.is_amodal), up
            )
        )
    if isinstance(labels, PointLabels):
        return selections, SceneLabelMetadata(calibration=calibration, background=labels.background)
    return selections, SceneLabelMetadata(labels.ignored, calibration, labels.document, labels.convention)


def export_labels(
    path: Path,
    scene: SceneRecord,
    objects: Sequence[Recipe],
    metadata: SceneLabelMetadata,
    convention: Convention | None = None,
    camera_view: bool = False,
) -> list[str]:
    """Write boxes, or per-point NPY or BIN labels, according to `convention` or the suffix of `path`. Return notes."""
    cloud, (objects, notes) = load_scene(scene), _filter_by_class(scene, objects)
    if path.suffix.lower() in (".npy", ".bin"):
        write_point_labels(path, _make_point_labels(len(cloud), objects, metadata.background), cloud)
        return notes
    convention = convention or label_export.select_convention(path, metadata.convention)
    boxes = tuple(
        label_export.apply_category(_make_box_label(item), item.record.category, convention) for item in objects
    )
    calibration = (
        metadata.calibration
        if metadata.calibration and metadata.calibration.is_file()
        else find_calibration(scene.path, path)
    )
    labels = BoxLabels(boxes, metadata.ignored, metadata.document)
    return notes + label_export.export_boxes(path, labels, cloud, scene.path, convention, calibration, camera_view)


def _filter_by_class(scene: SceneRecord, objects: Sequence[Recipe]) -> tuple[Sequence[Recipe], list[str]]:
    """Return the `objects` that the class set of `scene` allows, and a note if there are others."""
    if scene.classes is None:
        return objects, []
    classes = ClassSet.from_text(scene.classes)
    allowed = [item for item in objects if item.record.category is None or classes.allows_export(item.record.category)]
    note = f"{scene.path.name}: omits {format_count(len(objects) - len(allowed), 'object')} outside its class set"
    return allowed, [note] * (len(allowed) < len(objects))


def _make_box_label(snapshot: Recipe) -> BoxLabel:
    label = get_object_label(snapshot)
    return BoxLabel(
        label.name or "",
        get_box(snapshot, snapshot.load_cloud()),
        label.kitti_fields,
        label.kitti_box,
        label.labelcloud_fields,
        label.entries,
        label.occlusion,
        label.number or 0,
    )


def _make_point_labels(point_count: int, objects: Sequence[Recipe], background: int = 0) -> PointLabels:
    items = []
    for snapshot in objects:
        snapshot.load_original_cloud()  # raises if the scene file has changed
        label, record = get_object_label(snapshot), snapshot.record
        assert record.indices is not None
        items.append((label.number or 0, label_export.format_category(record.category, label.name), record.indices))
    return label_export.make_point_labels(point_count, items, background)


def export_scene(
    path: Path, scene: SceneRecord, objects: Sequence[Recipe], get_completion: Callable[[Recipe], Completion]
) -> Generator[float, None, list[str]]:
    """Write `scene` and the generated points of `objects`, with flag and object fields. Return error messages."""
    cloud, (objects, errors) = load_scene(scene), _filter_by_class(scene, objects)
    parts, numbers = [cloud], [_make_point_labels(len(cloud), objects).numbers]
    instance_ids = label_export.get_instance_ids([get_object_label(snapshot).number or 0 for snapshot in objects])
    for index, (snapshot, number) in enumerate(zip(objects, instance_ids, strict=True)):
        yield index / len(objects)
        try:
            completion = get_completion(snapshot)
        except PointmendError as error:
            errors.append(str(error))
            continue
        parts.append(completion.everything.select_points(completion.flags == Flag.GENERATED))
        numbers.append(np.full(len(parts[-1]), number))
    attributes = [name for name in ("points", "colors", "normals", "intensity") if getattr(cloud, name) is not None]
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in attributes}
    merged = replace(cloud, **arrays)
    flags = np.where(np.arange(len(merged)) < len(cloud), np.uint8(Flag.MEASURED), np.uint8(Flag.GENERATED))
    write_geometry(path, merged, overwrite=True, fields={"flag": flags, "object": np.concatenate(numbers)})
    return errors


def export_glb(
    path: Path,
    scene: SceneRecord,
    objects: Sequence[Recipe],
    get_completion: Callable[[Recipe], Completion],
    options: ExportOptions,
) -> Generator[float, None, list[str]]:
    """Write each object's mesh for `options` as a node of one GLB. Return errors and warnings."""
    from pointmend.scenes.boxes import compute_object_box
    from pointmend.scenes.glb import GlbNode, make_object_mesh, write_nodes

    check_not_source(path, load_scene(scene))
    nodes, (objects, errors), context = [], _filter_by_class(scene, objects), get_scene_context(scene)
    for index, snapshot in enumerate(objects):
        yield index / len(objects)
        try:
            _check_point_count(snapshot, snapshot.load_cloud())
            completion = get_completion(snapshot)
            category = completion.category or DEFAULT_OBJECT_NAME
            box = get_stored_box(snapshot) or compute_object_box(completion)
            name = f"{category}_{get_object_label(snapshot).number or 0}"
            nodes.append(GlbNode(name, category, make_object_mesh(completion, options), box))
        except PointmendError as error:
            errors.append(f"{snapshot.name}: {str(error).removeprefix(f'{snapshot.name}: ')}")
    if errors and not nodes:
        raise PointmendError(errors[0])
    note = write_nodes(path, nodes, context.up, context.metres_per_unit)
    return [*errors, note] if note else errors


def export_dataset(directory: Path, snapshots: Sequence[Recipe]) -> Generator[float, None, tuple[str, list[str]]]:
    """Write `scans/<category>/`, and accepted or corrected completions to `truth/`. Return (summary, errors)."""
    for subdirectory in (directory / "scans", directory / "truth"):
        if subdirectory.exists():
            raise PointmendError(f"{subdirectory}: exists already; a dataset needs a folder without scans or truth")
    snapshots, errors, pair_count = [snapshot for snapshot in snapshots if not snapshot.record.excluded], [], 0
    used_names: set[str] = set()
    for index, snapshot in enumerate(snapshots):
        yield index / len(snapshots)
        try:
            scan = snapshot.load_for_run()
            _check_point_count(snapshot, scan.cloud)
        except PointmendError as error:
            errors.append(str(error))
            continue
        stem = sanitise_file_name(snapshot.name.rpartition("/")[2])
        name = make_unique_name(f"{sanitise_file_name(scan.category)}/{stem}" if scan.category else stem, used_names)
        used_names.add(name.casefold())
        write_geometry(directory / "scans" / f"{name}.ply", scan.cloud)
        if scan.feedback.approved is not None:
            write_geometry(directory / "truth" / f"{name}.ply", scan.feedback.approved)
            pair_count += 1
    up_axes = sorted({snapshot.up for snapshot in snapshots} - {"z"})
    hint = f" Some have {' or '.join(up_axes)} up, which adapt and train must be told with --up." if up_axes else ""
    return (
        f"Wrote {format_count(len(used_names), 'scan')} to {directory}, {pair_count:,} with a"
        f" completion as truth.{hint}",
        errors,
    )


def _check_point_count(snapshot: Recipe, cloud: Cloud) -> None:
    if len(cloud) < MIN_OBJECT_POINTS:
        raise PointmendError(f"{snapshot.name}: is left out, as it has only {format_count(len(cloud), 'point')}")
