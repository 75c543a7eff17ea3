"""Cut labelled or proposed objects out of scenes, as scans, labels and one GLB."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pointmend.errors import PointmendError
from pointmend_app.cli.common import (
    AXES,
    add_columns_argument,
    add_keep_all_rows_argument,
    add_model_arguments,
    add_units_argument,
    get_metres_per_unit,
    print_error,
    print_notes,
    process_items,
)
from pointmend_app.cli.mesh_options import add_mesh_arguments, get_mesh_settings

if TYPE_CHECKING:
    from pointmend.formats.datasets.entry import ScanEntry
    from pointmend.formats.labels.label import BoxLabels
    from pointmend.formats.labels.points import PointLabels
    from pointmend.geometry.cloud import Cloud
    from pointmend.inference.model_set import ModelSet
    from pointmend.scenes.extraction import Scene

_LABEL_FILES = {
    "json": "labels/{}.json",
    "npy": "labels/{}.npy",
    "kitti": "label_2/{}.txt",
    "sustech": "label/{}.json",
    "supervisely": "supervisely/ds0/ann/{}.pcd.json",
    "openpcdet": "openpcdet/labels/{}.txt",
}


class _LabelledScene(NamedTuple):
    entry: "ScanEntry"
    labels: Path | None

    @property
    def path(self) -> Path:
        return self.entry.path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("scenes", type=Path, metavar="SCENES", help="a scene's file, or a folder of them")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="gets <category>/<scene>_<object>"
    )
    parser.add_argument("--propose", action="store_true", help="find the objects, and need no labels")
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="DIR",
        help="or one file (default: labels, label_2, label or ann, near the scenes)",
    )
    parser.add_argument(
        "--calib", type=Path, metavar="DIR", help="KITTI's calibration (default: calib, near the scenes)"
    )
    parser.add_argument(
        "--convention",
        choices=("centroid_abs", "centroid_rel", "kitti", "kitti_untransformed"),
        help="where the files do not say: labelCloud's degrees or radians; KITTI in the camera's frame or the scan's",
    )
    parser.add_argument("--format", choices=("ply", "pcd", "las", "laz", "xyz", "npy", "npz"), default="ply")
    parser.add_argument(
        "--glb", action="store_true", help="also write <scene>.glb of the completed objects, and with --propose labels"
    )
    parser.add_argument("--fit", action="store_true", help="put fitted models in the GLB, wherever one fits")
    add_mesh_arguments(parser)
    parser.add_argument(
        "--write-labels",
        action="append",
        choices=_LABEL_FILES,
        help="also write boxes (json is labelCloud's; CVAT reads supervisely) or point labels (npy); may be repeated",
    )
    parser.add_argument(
        "--camera-view", action="store_true", help="write only the boxes in the image of KITTI's calibration"
    )
    parser.add_argument("--up", choices=AXES, help="the up axis (default: the file's, or that of the floor)")
    parser.add_argument("--environment", choices=("indoors", "outdoors"), help="(default: inferred from the scene)")
    parser.add_argument(
        "--classes",
        metavar="SET",
        help="indoor, street, kitti, or names with commas between; others are not proposed or written"
        " (default: by the environment, and all labelled objects are written)",
    )
    add_units_argument(parser)
    add_columns_argument(parser)
    add_keep_all_rows_argument(parser)
    add_model_arguments(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results; inputs are never replaced")


def _resolve_scene_file(path: Path, scene: Path, suffix: str) -> Path:
    return path / f"{scene.stem}{suffix}" if path.is_dir() else path


def _pair_scenes_with_labels(args: Namespace) -> list[_LabelledScene]:
    """Pair each scene with its label file. Per-point label files are also listed as scans, so they are excluded."""
    from pointmend.formats.collection import find_scans
    from pointmend.formats.labels.files import find_labels

    entries = find_scans(args.scenes, columns=args.columns)
    for path in (args.labels, args.calib):
        if path and not path.exists():
            raise PointmendError(f"{path}: no such file or folder")
    if args.labels and args.labels.is_file():
        entries = [entry for entry in entries if entry.path.resolve() != args.labels.resolve()]
        if len(entries) != 1:
            raise PointmendError(f"{args.labels}: labels one scene, and {args.scenes} holds {len(entries):,}")
        return [_LabelledScene(entries[0], args.labels)]
    pairs = [(entry, find_labels(entry.path, args.labels)) for entry in entries]
    label_paths, output = {labels.resolve() for _, labels in pairs if labels}, args.output.resolve()
    is_output_nested = output != args.scenes.resolve() and output.is_relative_to(args.scenes.resolve())
    return [
        _LabelledScene(entry, None if args.propose else labels)
        for entry, labels in pairs
        if entry.path.resolve() not in label_paths
        and not (is_output_nested and entry.path.resolve().is_relative_to(output))
    ]


def run_command(args: Namespace) -> int:
    if args.propose and (args.labels or args.convention):
        raise PointmendError("--propose finds the objects itself, and takes no --labels or --convention")
    if args.fit and not args.glb:
        raise PointmendError("--fit is for the meshes of --glb")
    if args.camera_view and not set(args.write_labels or ()) - {"npy"}:
        raise PointmendError("--camera-view is for the boxes of --write-labels")
    extractor = _Extractor(args, pairs := _pair_scenes_with_labels(args))
    status = process_items(pairs, extractor.extract_scene, "Extracting") or extractor.failed
    written_count, small_count = extractor.counts["written"], extractor.counts["small"]
    if extractor.counts or not status:
        skipped_note = (
            f"; left out {small_count:,} with fewer than {extractor.min_point_count} points" if small_count else ""
        )
        print(f"Wrote {written_count:,} object{'s' * (written_count != 1)} to {args.output}{skipped_note}")
    return int(status)


class _Extractor:
    def __init__(self, args: Namespace, pairs: list[_LabelledScene]) -> None:
        from pointmend.formats.labels.objects import MIN_OBJECT_POINTS
        from pointmend.formats.writing import get_file_identity

        self.args, self.min_point_count, self.failed = args, MIN_OBJECT_POINTS, False
        self._mesh_settings = get_mesh_settings(args, args.glb, "--glb")
        if self._mesh_settings:
            from pointmend.completion.export import ExportOptions

            ExportOptions("glb", "mesh", **self._mesh_settings)  # rejects invalid values before any work
        self.counts: Counter[str] = Counter()
        self._inputs = {get_file_identity(path) for pair in pairs for path in (pair.path, pair.labels) if path}
        self._stems = Counter(pair.path.stem.casefold() for pair in pairs)
        # Input labels are written back only with --write-labels.
        self._formats = args.write_labels or (["json", "npy"] if args.glb and args.propose else [])
        self._model: ModelSet | None = None
        if args.propose or args.glb or self._formats:
            from pointmend.inference.model_set import open_model

            self._model = open_model(args.model, device=args.device or "auto")

    def extract_scene(self, pair: _LabelledScene) -> None:
        from pointmend.formats.labels.files import find_calibration
        from pointmend.formats.labels.objects import DEFAULT_OBJECT_NAME, normalise_category, sanitise_file_name
        from pointmend.formats.reading import read_scene
        from pointmend.formats.writing import write_geometry
        from pointmend.scenes.context import SceneContext
        from pointmend.scenes.labelled import extract_labelled_objects, filter_by_class

        args, entry = self.args, pair.entry
        if pair.labels is None and not args.propose:
            location = args.labels or "a labels or label_2 folder near it"
            raise PointmendError(f"{entry.path}: has no labels in {location}; --propose needs none")
        name = sanitise_file_name(entry.path.stem if self._stems[entry.path.stem.casefold()] == 1 else entry.name)
        outputs = [args.output / f"{name}.glb"] * args.glb
        outputs += [args.output / _LABEL_FILES[label_format].format(name) for label_format in self._formats]
        self._check_outputs(outputs)
        cloud = read_scene(entry.path, entry.columns, keep_all_rows=args.keep_all_rows)
        cloud = replace(cloud, metres_per_unit=get_metres_per_unit(args) or cloud.metres_per_unit)
        for note in cloud.notes:
            print_error(f"{entry.path}: {note}")
        calibration = _resolve_scene_file(args.calib, entry.path, ".txt") if args.calib else None
        labels = self._read_labels(pair.labels, entry.path, cloud, calibration) if pair.labels else None
        has_calibration = bool(calibration or find_calibration(entry.path))
        up = args.up or cloud.up or "auto"
        context = SceneContext.from_cloud(cloud, up, args.environment, args.classes, has_calibration)
        for note in context.list_notes("--{}"):
            print_error(f"{entry.path}: {note}")
        labelled = filter_by_class(extract_labelled_objects(labels, cloud), context) if labels else []
        objects = [
            (item.number, normalise_category(item.name), item.indices)
            for item in labelled
            if len(item.indices) >= self.min_point_count
        ]
        self.counts.update(["small"] * (len(labelled) - len(objects)))
        if self._model:
            from pointmend.scenes.extraction import Scene

            scene = Scene(cloud, context, self._model.complete_scan, entry.path)
            if args.propose:
                scene.add_proposals()
                objects = [(item.number, item.category, item.indices) for item in scene.objects]
        targets = [
            args.output / sanitise_file_name(category or DEFAULT_OBJECT_NAME) / f"{name}_{n}.{args.format}"
            for n, category, _ in objects
        ]
        self._check_outputs(targets)
        notes = {}
        for target, (_, _, indices) in zip(targets, objects, strict=True):
            notes[target] = write_geometry(target, context.extract_cloud(cloud, indices), overwrite=True)
            self.counts["written"] += 1
        print_notes(notes)
        if self._model:
            if labels:
                # Named boxes are written as they were read, so only the GLB needs their completions.
                complete = args.glb or not all(item.label and item.name for item in labelled)
                scene.add_labelled(labels, labelled, complete=complete)
            self._write_outputs(scene, outputs, calibration)

    def _read_labels(
        self, path: Path, scene: Path, cloud: "Cloud", calibration: Path | None
    ) -> "BoxLabels | PointLabels":
        from pointmend.formats.labels.files import find_calibration, read_labels
        from pointmend.formats.labels.label import AmbiguousConventionError

        try:
            return read_labels(path, cloud, calibration or find_calibration(scene, path), self.args.convention)
        except AmbiguousConventionError as error:
            options = " or ".join(f"--convention {choice}" for choice in error.choices.values())
            raise PointmendError(f"{error}; give {'--calib or ' * (path.suffix == '.txt')}{options}") from error

    def _write_outputs(self, scene: "Scene", outputs: list[Path], calibration: Path | None) -> None:
        try:
            formats: list[Any] = [None] * self.args.glb + [None if name == "npy" else name for name in self._formats]
            for path, box_format in zip(outputs, formats, strict=True):
                if notes := scene.write(
                    path,
                    fit=self.args.fit,
                    box_format=box_format,
                    calibration=calibration,
                    camera_view=self.args.camera_view,
                    overwrite=True,
                    **self._mesh_settings,
                ):
                    for note in notes.splitlines():
                        print_error(note)
        finally:
            for error in scene.problems:
                print_error(error)
                self.failed = True

    def _check_outputs(self, targets: list[Path]) -> None:
        from pointmend.formats.writing import check_not_exists, get_file_identity

        for target in targets:
            if get_file_identity(target) in self._inputs - {None}:
                raise PointmendError(f"{target}: is an input, and is never replaced")
            if not self.args.overwrite:
                check_not_exists(target)
