"""Extraction of a scene's objects, from labels or proposals, to files. Used by the command line and the Python API."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pointmend.completion.export import ExportOptions
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError, SceneError
from pointmend.formats.labels.files import find_calibration, read_labels
from pointmend.formats.labels.label import BoxLabel, BoxLabels, Convention
from pointmend.formats.labels.objects import DEFAULT_OBJECT_NAME, MIN_OBJECT_POINTS, normalise_category
from pointmend.formats.labels.points import PointLabels, write_point_labels
from pointmend.formats.writing import check_not_exists, check_not_source
from pointmend.geometry.cloud import Cloud
from pointmend.scenes.context import SceneContext
from pointmend.scenes.glb import GlbNode, make_object_mesh, write_nodes
from pointmend.scenes.label_export import (
    apply_category,
    export_boxes,
    format_category,
    get_label_suffix,
    make_point_labels,
    select_convention,
)
from pointmend.scenes.labelled import LabelledObject, extract_labelled_objects, filter_by_class
from pointmend.scenes.objects import Completer, SceneObject, classify_object
from pointmend.scenes.progress import run_generator
from pointmend.scenes.segments import segment_scene

OUTPUT_SUFFIXES = (".glb", ".json", ".txt", ".npy")
BoxFormat = Literal["json", "kitti", "sustech", "supervisely", "openpcdet"]
_CONVENTIONS: dict[BoxFormat, Convention] = {
    "json": "centroid_abs",
    "kitti": "kitti",
    "sustech": "sustech",
    "supervisely": "supervisely",
    "openpcdet": "openpcdet",
}


class Scene:
    """A room or street, with the objects extracted from it."""

    def __init__(self, cloud: Cloud, context: SceneContext, complete: Completer, path: Path = Path("scene")) -> None:
        self.cloud, self.context, self.path, self._complete = cloud, context, path, complete
        self.objects: list[SceneObject] = []
        self.problems: list[str] = []  # an error message per object that could not be completed or meshed
        self._uncompleted: list[LabelledObject] = []  # imported objects that appear only in label files
        self._imported: BoxLabels | PointLabels = BoxLabels()

    def add_proposals(self) -> None:
        segments = run_generator(segment_scene(self.cloud, self.context))
        for number, indices in enumerate(segments.get_proposals(), 1):
            try:
                scene_object = classify_object(
                    self.cloud,
                    indices,
                    self.context,
                    self._complete,
                    class_probabilities=segments.compute_class_probabilities(indices),
                )
            except SceneError:
                continue  # the proposal is a part of the scene, and no object
            except PointmendError as error:
                self._record_error(number, error)
            else:
                self.objects.append(replace(scene_object, number=number))

    def add_labels(self, path: Path) -> None:
        labels = read_labels(path, self.cloud, find_calibration(self.path, path))
        objects = extract_labelled_objects(labels, self.cloud)
        self.add_labelled(labels, filter_by_class(objects, self.context))

    def add_labelled(
        self, labels: BoxLabels | PointLabels, objects: list[LabelledObject], *, complete: bool = True
    ) -> None:
        """Add the `objects` of `labels`. Those that are not completed are still written to label files."""
        self._imported = labels
        for labelled in objects:
            if complete and len(labelled.indices) >= MIN_OBJECT_POINTS:
                try:
                    self.objects.append(self._complete_labelled(labelled))
                    continue
                except PointmendError as error:
                    self._record_error(labelled.number, error)
            self._uncompleted.append(labelled)

    def _complete_labelled(self, labelled: LabelledObject) -> SceneObject:
        category, label, indices = normalise_category(labelled.name), labelled.label, labelled.indices
        if label and label.is_amodal:
            scan = Scan(self.cloud.select_points(indices), category=category, up=self.context.up, box=label.box)
            result = SceneObject(indices, category, label.box, self._complete(self.context.apply_context(scan)))
        else:
            result = classify_object(self.cloud, indices, self.context, self._complete, category)
        return replace(result, number=labelled.number, box=label.box if label else result.box, label=label)

    def write(
        self,
        path: str | Path,
        *,
        fit: bool = False,
        box_format: BoxFormat | None = None,
        calibration: Path | None = None,
        camera_view: bool = False,
        overwrite: bool = False,
        **mesh_settings: Any,
    ) -> str | None:
        """Write meshes as GLB, boxes as JSON or text, or point labels as NPY, by the suffix of `path`.

        `box_format` defaults to that of the imported labels if it has this suffix, else to labelCloud's or KITTI's.
        `camera_view` omits the boxes outside the image of the KITTI calibration. `mesh_settings` are fields of
        `ExportOptions` for a GLB. Return notes for the user, if any.
        """
        check_not_source(path := Path(path), self.cloud)
        if box_format and (
            box_format not in _CONVENTIONS or get_label_suffix(_CONVENTIONS[box_format]) != path.suffix.lower()
        ):
            choices = ", ".join(f"{name} ({get_label_suffix(value)})" for name, value in _CONVENTIONS.items())
            raise PointmendError(f"{path}: cannot hold box_format {box_format!r}; the formats are {choices}")
        if not overwrite:
            check_not_exists(path)
        match path.suffix.lower():
            case ".glb":
                options = ExportOptions("glb", "mesh", fit=fit, **mesh_settings)
                return write_nodes(path, self._make_nodes(options), self.context.up, self.context.metres_per_unit)
            case ".json" | ".txt":
                labels = self._imported if isinstance(self._imported, BoxLabels) else BoxLabels()
                convention = _CONVENTIONS[box_format] if box_format else select_convention(path, labels.convention)
                labels = replace(labels, boxes=self._make_box_labels(convention))
                calibration = calibration or find_calibration(self.path, path)
                notes = export_boxes(path, labels, self.cloud, self.path, convention, calibration, camera_view)
                return "\n".join(notes) or None
            case ".npy":
                write_point_labels(path, self._make_point_labels(), self.cloud)
            case _:
                raise PointmendError(f"{path}: a scene can be written as {', '.join(OUTPUT_SUFFIXES)}")
        return None

    def _record_error(self, number: int, error: PointmendError) -> None:
        self.problems.append(f"{self.path}: object {number} is left out: {str(error).removeprefix('scan: ')}")

    def _make_nodes(self, options: ExportOptions) -> list[GlbNode]:
        nodes = []
        for scene_object in self.objects:
            category = scene_object.category or DEFAULT_OBJECT_NAME
            try:
                nodes.append(
                    GlbNode(
                        f"{category}_{scene_object.number}",
                        category,
                        make_object_mesh(scene_object.completion, options),
                        scene_object.box,
                    )
                )
            except PointmendError as error:
                self._record_error(scene_object.number, error)
        return nodes

    def _make_point_labels(self) -> PointLabels:
        objects = [(item.number, format_category(item.category, None), item.indices) for item in self.objects]
        objects += [
            (item.number, format_category(normalise_category(item.name), None), item.indices)
            for item in self._uncompleted
        ]
        background = self._imported.background if isinstance(self._imported, PointLabels) else 0
        return make_point_labels(len(self.cloud), objects, background)

    def _make_box_labels(self, convention: Convention) -> tuple[BoxLabel, ...]:
        labels = [
            (replace(item.label or BoxLabel("", item.box), box=item.box, number=item.number), item.category)
            for item in self.objects
        ]
        labels += [
            (replace(item.label, number=item.number), normalise_category(item.name))
            for item in self._uncompleted
            if item.label
        ]
        labels.sort(key=lambda pair: pair[0].number)
        return tuple(apply_category(label, category, convention) for label, category in labels)
