"""Edits to a scan's point set, bounding box and category."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pointmend.completion.result import Completion
from pointmend.errors import PointmendError
from pointmend.formats.labels.objects import MIN_OBJECT_POINTS, normalise_category, sanitise_file_name
from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import Up
from pointmend.project.annotations.levelling import get_upright_axes
from pointmend.project.annotations.records import ObjectLabel, SceneLabelMetadata, get_annotation
from pointmend.project.project import Project
from pointmend.project.records import Edit
from pointmend.project.scans import Recipe, ScanRecord, SceneRecord, get_scene_context
from pointmend.project.text import format_count, make_unique_name


@dataclass(frozen=True, eq=False)
class ObjectSelection:
    """The points and label of an object to be extracted from a scene."""

    indices: np.ndarray
    category: str | None = None
    object_label: ObjectLabel = field(default_factory=ObjectLabel)
    fills_box: bool = False
    up: Up | None = None  # the scene's, if known; this avoids reading a scene whose up axis is "auto"


def get_object_label(snapshot: Recipe) -> ObjectLabel:
    return get_annotation(snapshot, ObjectLabel) or ObjectLabel()


def get_scene_up(scene: SceneRecord) -> Up:
    """Return the stated or estimated up axis of `scene`."""
    return get_scene_context(scene).up if scene.up == "auto" else scene.up


def list_scene_objects(project: Project, scene: str) -> list[str]:
    """Return the names of the objects of `scene`, sorted by object number."""
    names = [name for name, record in project.scans.items() if record.scene == scene]
    return sorted(names, key=lambda name: (_get_object_number(project, name), name))


def _get_object_number(project: Project, name: str) -> int:
    return (project.store.get_record(ObjectLabel, name) or ObjectLabel()).number or 0


def filter_new_selections(project: Project, scene: str, selections: Iterable[ObjectSelection]) -> list[ObjectSelection]:
    """Return the `selections` not already in `scene`, so that a repeated click or import adds no duplicate."""

    def make_key(indices: np.ndarray | None, object_label: ObjectLabel | None) -> bytes:
        box = object_label and object_label.box
        points = b"" if indices is None else indices.astype(np.uint32).tobytes()
        return points or (box.centre.round(6).tobytes() if box else b"")

    existing_keys = {
        make_key(project.scans[name].indices, project.store.get_record(ObjectLabel, name))
        for name in list_scene_objects(project, scene)
    }
    return [
        selection
        for selection in selections
        if make_key(selection.indices, selection.object_label) not in existing_keys
    ]


def make_extract_edit(project: Project, scene: str, selections: Iterable[ObjectSelection]) -> Edit:
    """Return an edit that adds each of `selections` as a scan named `<scene>_<number>`."""
    numbers = {_get_object_number(project, name) for name in list_scene_objects(project, scene)}
    used_names = {name.casefold() for name in project.scans}
    edit = Edit("")
    scene_record = project.store.get_records(SceneRecord)[scene]
    for selection in selections:
        requested = selection.object_label.number
        number = max(numbers, default=0) + 1 if requested is None or requested in numbers else requested
        name = make_unique_name(f"{sanitise_file_name(scene)}_{number}", used_names)
        numbers.add(number)
        used_names.add(name.casefold())
        record = ScanRecord(
            scene=scene,
            indices=selection.indices.astype(np.uint32),
            category=selection.category,
            up=selection.up or get_scene_up(scene_record),
            box=selection.object_label.box if selection.fills_box else None,
            excluded=len(selection.indices) < MIN_OBJECT_POINTS,
        )
        edit.put_record(name, record).put_record(name, replace(selection.object_label, number=number))
    names = edit.get_keys(ScanRecord)
    edit.label = f"Cut out {names[0] if len(names) == 1 else format_count(len(names), 'object')}"
    return edit


def make_membership_edit(snapshot: Recipe, indices: np.ndarray, *, add: bool) -> Edit:
    """Return an edit that adds the scene points `indices` to an object, or removes them if `add` is False."""
    assert snapshot.record.indices is not None
    return make_reselect_edit(snapshot, (np.union1d if add else np.setdiff1d)(snapshot.record.indices, indices))


def make_reselect_edit(snapshot: Recipe, indices: np.ndarray) -> Edit:
    """Return an edit that replaces an object's points with the scene points `indices`."""
    previous = snapshot.record.indices
    assert previous is not None
    delta = len(indices) - len(previous)
    edit = Edit(
        f"{'Subtract' if delta < 0 else 'Add'} {format_count(abs(delta), 'point')}" if delta else "Select other points"
    )
    if np.array_equal(indices, previous):
        return edit
    _check_not_empty(snapshot, len(indices))
    edit.put_record(snapshot.name, _replace_indices(snapshot.record, indices))
    return edit.put_record(snapshot.name, replace(get_object_label(snapshot), encloses=False))


def _replace_indices(record: ScanRecord, indices: np.ndarray) -> ScanRecord:
    """Return `record` with `indices`, excluded from runs while it has too few points to complete."""
    was_sparse, is_sparse = (
        point_indices is not None and len(point_indices) < MIN_OBJECT_POINTS
        for point_indices in (record.indices, indices)
    )
    return replace(
        record, indices=indices.astype(np.uint32), excluded=is_sparse or (record.excluded and not was_sparse)
    )


def make_erase_edit(snapshot: Recipe, indices: np.ndarray, noun: str = "point") -> Edit:
    """Return an edit that erases `indices` of the scan's current points. An object's remain in its scene."""
    record, edit = snapshot.record, Edit(f"Erase {format_count(len(indices), noun)}")
    if not len(indices):
        return edit
    if record.indices is not None:
        return replace(make_membership_edit(snapshot, record.indices[indices], add=False), label=edit.label)
    previous = np.zeros(0, np.uint32) if record.erased is None else record.erased
    remaining = np.delete(np.arange(len(snapshot.load_original_cloud())), previous)
    _check_not_empty(snapshot, len(remaining) - len(indices))
    return edit.put_record(
        snapshot.name, replace(record, erased=np.union1d(previous, remaining[indices]).astype(np.uint32))
    )


def _check_not_empty(snapshot: Recipe, point_count: int) -> None:
    if not point_count:
        raise PointmendError(f"That would leave {snapshot.name} no points. Del removes the whole scan.")


def get_stored_box(snapshot: Recipe) -> Box | None:
    return snapshot.record.box or get_object_label(snapshot).box


def get_box(snapshot: Recipe, cloud: Cloud) -> Box:
    """Return the stored box, or else one fitted to `cloud`."""
    return get_stored_box(snapshot) or fit_points_box(snapshot, cloud)


def fit_points_box(snapshot: Recipe, cloud: Cloud) -> Box:
    from pointmend.geometry.scene.box_fitting import fit_box

    if not len(cloud):
        raise PointmendError(f"{snapshot.name}: has no points")
    # A tilted scene's ground normal is not a coordinate axis.
    uses_scene_ground = snapshot.scene and snapshot.record.up == get_scene_up(snapshot.scene)
    axes = (
        get_scene_context(snapshot.scene).ground.axes
        if snapshot.scene and uses_scene_ground
        else get_upright_axes(snapshot)
    )
    return fit_box(cloud.world, axes[2], get_stored_box(snapshot))


def fit_completion_box(snapshot: Recipe, completion: Completion) -> Box:
    from pointmend.scenes import boxes

    return boxes.compute_object_box(completion, get_stored_box(snapshot))


def make_box_edit(
    label: str, snapshot: Recipe, box: Box, *, fills_box: bool | None = None, enclosed_indices: np.ndarray | None = None
) -> Edit:
    """Return an edit that sets `box` and, unless None, its `enclosed_indices` and the `fills_box` constraint."""
    object_label, record = replace(get_object_label(snapshot), box=box, automatic=False), snapshot.record
    if enclosed_indices is not None:
        object_label, record = replace(object_label, encloses=True), _replace_indices(record, enclosed_indices)
    if fills_box or record.box:
        record = replace(record, box=None if fills_box is False else box)
    edit = Edit(label).put_record(snapshot.name, object_label)
    return edit if record is snapshot.record else edit.put_record(snapshot.name, record)


def make_occlusion_edit(snapshots: Iterable[Recipe], occlusion: int | None) -> Edit:
    """Return an edit that sets KITTI's occlusion level. None restores the imported level, or else the estimate."""
    edit = Edit("Set occlusion")
    for snapshot in snapshots:
        edit.put_record(snapshot.name, replace(get_object_label(snapshot), occlusion=occlusion))
    return edit


def make_scene_up_edit(project: Project, scene: str, up: Up) -> Edit:
    """Return an edit that sets `up` on `scene` and its objects."""
    edit = project.changing("Set the scene's up axis", list_scene_objects(project, scene), up=up)
    for name in edit.get_keys(ScanRecord):
        if (object_label := project.store.get_record(ObjectLabel, name)) and object_label.automatic:
            edit.put_record(name, replace(object_label, box=None))  # it was fitted for the previous up axis
    return edit.put_record(scene, replace(project.store.get_records(SceneRecord)[scene], up=up))


def make_scene_units_edit(project: Project, scene: str, metres_per_unit: float | None) -> Edit:
    record = project.store.get_records(SceneRecord)[scene]
    return Edit("Set the scene's units").put_record(scene, replace(record, metres_per_unit=metres_per_unit))


def make_remove_scene_edit(project: Project, scene: str) -> Edit:
    edit = (
        project.make_remove_edit(list_scene_objects(project, scene))
        .remove_record(SceneRecord, scene)
        .remove_record(SceneLabelMetadata, scene)
    )
    return replace(edit, label=f"Remove {scene}")


def list_categories(project: Project) -> list[str]:
    """Return the built-in categories and those used in `project`, sorted."""
    from pointmend.synthesis.shapes import GENERATORS

    return sorted({scan.category for scan in project.scans.values() if scan.category} | (GENERATORS.keys() - {"other"}))


def make_category_edit(project: Project, names: Sequence[str], text: str) -> Edit:
    """Return an edit that sets the category of `names` from `text`. Empty `text` means that it is predicted."""
    category = text.strip() if text.strip() in list_categories(project) else normalise_category(text.strip())
    changed = [name for name in names if project.scans[name].category != category]
    return project.changing("Set category", changed, category=category)
