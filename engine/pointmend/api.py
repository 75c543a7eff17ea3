"""The public Python API. Its functions accept paths, (N, 3) arrays and `Cloud` objects."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pointmend.completion.export import Exporter, ExportOptions, fit_completion, mesh_completion
from pointmend.completion.fitting.catalogue import Library
from pointmend.completion.fitting.fit import Fit
from pointmend.completion.meshing import MeshMethod
from pointmend.completion.multiview.fusion import MergedScans, complete_fused_scans, fuse_scans
from pointmend.completion.result import Completion
from pointmend.completion.scan import Hypothesis, Scan
from pointmend.errors import PointmendError
from pointmend.formats import reading, writing
from pointmend.formats.datasets.entry import ScanEntry
from pointmend.formats.datasets.pack import list_scans
from pointmend.formats.datasets.truth import align_truth_axes
from pointmend.formats.labels.files import find_calibration
from pointmend.formats.raw_data import wrap_read_errors
from pointmend.formats.units import METRES_PER_UNIT
from pointmend.geometry.box import Box
from pointmend.geometry.cloud import Cloud, Mesh
from pointmend.geometry.frame import Up, get_axis_frame, resolve_up
from pointmend.geometry.meshing.baking import bake_texture
from pointmend.inference.batch_predictor import BatchPredictor
from pointmend.inference.model_set import ModelSet, open_model
from pointmend.learning import adaptation
from pointmend.learning.evaluation import Evaluation
from pointmend.learning.inputs import RunInputs
from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.events import Event, Notice
from pointmend.learning.study import Study
from pointmend.networks import export
from pointmend.networks.model import Model
from pointmend.project.reports.comparison import Comparison
from pointmend.project.reports.study_table import evaluate_study
from pointmend.scenes.context import Environment, SceneContext
from pointmend.scenes.extraction import Scene
from pointmend.scenes.progress import run_generator

Points = str | Path | np.ndarray | Cloud
# A file, directory or dataset path; a list of scans; or lists of scans by category.
Scans = str | Path | Sequence[Points] | Mapping[str, Sequence[Points]]
AnyModel = str | Path | ModelSet | Model | None


def read(points: Points, columns: Sequence[str] | None = None, *, keep_all_rows: bool = False) -> Cloud:
    """Return a `Cloud` from a path or an (N, 3) array. Each of the reader's `notes` is emitted as a warning.

    `keep_all_rows` keeps the finite rows that would be dropped as missing returns.
    """
    if isinstance(points, Cloud):
        return points
    if isinstance(points, str | Path):
        return _emit_warnings(points, reading.read_scan(points, columns, keep_all_rows=keep_all_rows))
    array = np.asarray(points)
    if array.ndim != 2 or array.shape[1] != 3 or array.dtype.kind not in "fiu":
        raise PointmendError(f"points must be an N x 3 array of numbers, not {array.dtype} of shape {array.shape}")
    with wrap_read_errors(Path("array")):
        cloud = reading.make_cloud(array, keep_all_rows=keep_all_rows)
    return _emit_warnings("array", cloud)


def _emit_warnings(name: object, cloud: Cloud) -> Cloud:
    for note in cloud.notes:
        warnings.warn(f"{name}: {note}", stacklevel=3)
    return cloud


def load_model(model: AnyModel = None, device: str | None = None) -> ModelSet:
    """Load the built-in model, a model file or a run directory, for reuse across calls."""
    return model if isinstance(model, ModelSet) else open_model(model, device)


def complete(
    scan: Points,
    model: AnyModel = None,
    *,
    category: str | None = None,
    up: Up | None = None,
    aligned: bool = False,
    sensor: ArrayLike | None = None,
    box: Box | None = None,
    units: str | None = None,
    ground: float | None = None,
    guess: Hypothesis = 0,
) -> Completion:
    """Complete one scan. `completion.cloud.world` is the (N, 3) result, in the scan's own coordinates.

    `ground` is the ground's coordinate along `up`. `guess` is a hypothesis rank, or "hedge" for the mean prediction.
    """
    cloud = _apply_units(read(scan), units)
    if sensor is not None:
        cloud = cloud.with_sensor_position(sensor)
    name = str(scan) if isinstance(scan, str | Path) else "scan"
    up, up_is_stated = resolve_up(up, cloud.up), bool(up or cloud.up)
    completion = load_model(model).complete_scan(
        Scan(cloud, name, category, up, aligned, box, ground=ground, guess=guess, up_is_stated=up_is_stated)
    )
    for warning in completion.cautions:
        warnings.warn(f"{name}: {warning}", stacklevel=2)
    return completion


def merge(
    scans: Scans, model: AnyModel = None, *, category: str | None = None, up: Up | None = None, units: str | None = None
) -> MergedScans:
    """Register, fuse and complete several scans of one object, in the coordinates of the first that is placed.

    The result has the `completion`, the `fused` cloud, the scans' `poses`, and the names of the `unplaced` scans.
    """
    loaded = [load() for load in _make_loaders(scans, None, category, up, False, units)]
    if isinstance(scans, Sequence) and not isinstance(scans, str):
        names = [str(item if isinstance(item, str | Path) else index) for index, item in enumerate(scans)]
        loaded = [replace(scan, name=name) for scan, name in zip(loaded, names, strict=True)]
    fused = run_generator(fuse_scans(loaded))
    merged = complete_fused_scans(fused, load_model(model).complete_scan)
    for warning in (*fused.warnings, *(f"the merged scan {text}" for text in merged.completion.cautions)):
        warnings.warn(warning, stacklevel=2)
    return merged


def _check_units(units: str | None) -> None:
    if units is not None and not METRES_PER_UNIT.get(units):
        raise PointmendError(f"units must be a length such as m, cm, mm, in or ft, not {units!r}")


def _apply_units(cloud: Cloud, units: str | None) -> Cloud:
    _check_units(units)
    return cloud if units is None else replace(cloud, metres_per_unit=METRES_PER_UNIT[units])


def extract(
    scene: Points,
    model: AnyModel = None,
    *,
    labels: str | Path | None = None,
    up: Up | None = None,
    units: str | None = None,
    environment: Environment | None = None,
    classes: str | Sequence[str] | None = None,
) -> Scene:
    """Extract and complete the objects of a scene: those in `labels`, or else proposed ones. See `Scene.write`.

    `classes` is "indoor", "street", "kitti" or class names. A warning states each setting that is inferred.
    """
    path = Path(scene) if isinstance(scene, str | Path) else None
    cloud = _apply_units(reading.read_scene(path) if path else read(scene), units)
    classes = classes if classes is None or isinstance(classes, str) else ",".join(classes)
    has_calibration = bool(path and find_calibration(path))
    context = SceneContext.from_cloud(cloud, up or cloud.up or "auto", environment, classes, has_calibration)
    result = Scene(cloud, context, load_model(model).complete_scan, path or Path("scene"))
    for note in (*cloud.notes * bool(path), *context.list_notes("{}=")):
        warnings.warn(f"{result.path}: {note}", stacklevel=2)
    result.add_proposals() if labels is None else result.add_labels(Path(labels))
    return result


def adapt(
    scans: Scans | None = None,
    run: str | Path = "run",
    *,
    method: str | None = None,
    model: AnyModel = None,
    category: str | None = None,
    up: Up | None = None,
    aligned: bool = False,
    units: str | None = None,
    source: str | Path | None = None,
    preset: str | None = None,
    resume: bool = False,
    on_event: Callable[[Event], object] | None = None,
    **settings: Any,
) -> ModelSet:
    """Adapt `model` to unlabelled `scans`, store the run in the directory `run`, and return the adapted model.

    `settings` are fields of the method's config, such as `minutes`. An unusable scan raises `PointmendError`, unless
    `on_event` is set, which then receives a notice. With `resume`, `scans` must be passed again only if it was in
    memory.
    """
    metadata = Run(run).metadata if resume else None
    method_class = adaptation.get_method_class(method or (metadata.method if metadata else None))
    config_type = method_class.config_type
    config = (
        config_type.from_stored(metadata.settings, preset, **settings)
        if metadata
        else config_type.from_settings(preset, **settings)
    )
    data, model_path = (value if isinstance(value, str | Path) else None for value in (scans, model))
    _check_units(units)
    inputs = RunInputs.from_options(
        data=data, model=model_path, source=source, category=category, up=up, aligned=aligned, units=units
    )
    inputs = inputs.merge_stored(Run(run)) if resume else inputs
    if scans is None or data:
        loaders = inputs.list_scan_loaders(with_truth=True)
    else:
        loaders = _make_loaders(scans, None, inputs.category, inputs.up, bool(inputs.aligned), inputs.units)
    initial_model = None if model is None or model_path else load_model(model, "cpu").get_single_model()
    for event in adaptation.adapt_model(loaders, Path(run), config, model=initial_model, inputs=inputs, resume=resume):
        if on_event:
            on_event(event)
        elif isinstance(event, Notice) and event.failure:
            raise PointmendError(event.message)
    return open_model(run, config.device)


def export_model(
    model: AnyModel, path: str | Path, *, templates: bool = False, category_names: bool = False, overwrite: bool = False
) -> str:
    """Write `model` as a file without scan points, names or paths. Return a note on what changed, or "".

    `templates` includes the fused scans. `category_names` keeps the names of categories that are not built in.
    """
    latest, other_categories = (model, []) if isinstance(model, Model) else load_model(model, "cpu").get_latest_model()
    note = export.export_model(
        latest, Path(path), templates=templates, category_names=category_names, overwrite=overwrite
    )
    if other_categories:
        note += f" It is {Path(latest.name).stem}; the run chose earlier checkpoints for {', '.join(other_categories)}."
    return note.strip()


def evaluate(
    scans: Scans,
    truth: Scans | None = None,
    model: AnyModel = None,
    *,
    category: str | None = None,
    up: Up | None = None,
    aligned: bool = False,
    units: str | None = None,
    raw: bool = False,
) -> Evaluation:
    """Return metrics in `.scans`, `.categories` and `.mean`. `truth` has the same structure as `scans`.

    `raw` scores the unmerged network output, as the papers do. `.source_kept` reports where a run selected its source
    model.
    """
    evaluation = Evaluation(load_model(model), raw)
    loaders = _make_loaders(scans, truth, category, up, aligned, units)
    for scan, [completion] in map(BatchPredictor(loaders, [evaluation.model]).get_result, range(len(loaders))):
        evaluation.add_completion(scan, completion)
    return evaluation


def study(
    scans: str | Path | None,
    folder: str | Path,
    methods: Sequence[str] = (),
    *,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    **options: Any,
) -> Comparison:
    """Run each of `methods`, such as "sfda:paper", with several seeds, and write the result tables to `folder`.

    `options` match those of `pointmend study`: seeds, test, truth, raw, checkpoint, model, aligned and so on.
    """
    study_options = {name: options.pop(name, None) for name in ("test", "seeds", "checkpoint", "raw")}
    if unknown := options.keys() - {field.name for field in fields(RunInputs)}:
        raise PointmendError(f"a study has no option {min(unknown)}; a method's settings go in `settings`")
    experiment = Study(
        Path(folder),
        RunInputs.from_options(data=scans, **options),
        methods,
        settings or {},
        resume=resume,
        **study_options,
    )
    for run in experiment.runs:
        # A failed run is marked in the tables, and does not prevent the others.
        try:
            for event in () if run.is_finished else experiment.start_run(run):
                if isinstance(event, Notice) and event.failure:
                    warnings.warn(f"{run.label}: {event.message}", stacklevel=2)
        except PointmendError as error:
            warnings.warn(f"{run.label} did not finish: {error}", stacklevel=2)
    return evaluate_study(experiment)


def to_mesh(
    item: Completion | Points,
    *,
    detail: float = 1.0,
    max_faces: int | None = None,
    mesh_method: MeshMethod = "auto",
    texture: bool = False,
) -> Mesh:
    """Return a watertight mesh of a completion or a point cloud, in the coordinates of `item`.

    The mesh's `method` is the one that was used: "surface" or "model". Only a completion has a model.
    `texture` bakes the points' colours, if they have any, into an image that GLB and OBJ files carry.
    """
    from pointmend.completion.meshing.surface import mesh_surface

    options = ExportOptions("glb", "mesh", detail, max_faces, mesh_method=mesh_method, texture=texture)
    if isinstance(item, Completion):
        return mesh_completion(item, options)
    if mesh_method == "model":
        raise PointmendError("mesh_method='model' needs a completion, not a cloud; call pointmend.complete first")
    cloud = read(item)
    mesh = mesh_surface(cloud, np.ones(len(cloud), bool), get_axis_frame(cloud.up)[2], detail, max_faces)
    return (bake_texture(mesh, cloud) if texture else mesh).with_scan_metadata(cloud)


def fit(
    item: Completion | Points,
    *,
    alternative: int = 0,
    library: str | Path | Library | None = None,
    max_faces: int | None = None,
    texture: bool = False,
) -> Fit:
    """Fit a CAD model to `item`, completing it first if it is a scan. `fit.mesh` is in the coordinates of `item`.

    `library` is a directory of y-up meshes, or a `Library(folder, up)`, which is read once and can be reused.
    """
    library = Library(library) if isinstance(library, str | Path) else library
    options = ExportOptions(
        "glb", "mesh", max_faces=max_faces, fit=True, alternative=alternative, library=library, texture=texture
    )
    return fit_completion(item if isinstance(item, Completion) else complete(item), options)


def write(path: str | Path, item: Completion | Mesh | Cloud | np.ndarray, *, overwrite: bool = False) -> str | None:
    """Write `item` in the format of `path.suffix`. Return a note on anything that the format loses or moves."""
    if isinstance(item, Completion):
        writing.check_not_source(Path(path), item.everything)
        return Exporter(ExportOptions(Path(path).suffix[1:].lower(), overwrite=overwrite), []).write_completion(
            item, Path(path)
        )
    return writing.write_geometry(path, item if isinstance(item, Mesh) else read(item), overwrite=overwrite)


def _make_loaders(
    scans: Scans, truth: Scans | None, category: str | None, up: Up | None, aligned: bool, units: str | None
) -> list[Callable[[], Scan]]:
    if isinstance(scans, str | Path):
        if not isinstance(truth, str | Path | None):
            raise PointmendError("`truth` must be a file or folder if `scans` is one")

        def load_entry(entry: ScanEntry) -> Scan:
            scan = Scan.from_entry(entry, category=category, up=up, aligned=aligned, with_truth=True)
            return replace(scan, cloud=_apply_units(_emit_warnings(entry.path, scan.cloud), units))

        entries = list_scans(Path(scans), None if truth is None else Path(truth), on_note=warnings.warn)
        return [partial(load_entry, entry) for entry in entries]
    indexed_scans, truths = _index_scans(scans), {} if truth is None else _index_scans(truth)
    if truth is not None and truths.keys() != indexed_scans.keys():
        raise PointmendError(f"the {len(truths)} truths do not match the {len(indexed_scans)} scans")

    def load_item(key: tuple[str | None, int]) -> Scan:
        name, truth_points = "/".join(str(part) for part in key if part is not None), truths.get(key)
        cloud = _apply_units(read(indexed_scans[key]), units)
        truth_cloud = None if truth_points is None else align_truth_axes(cloud, read(truth_points))
        scan = Scan(cloud, name, category or key[0], resolve_up(up, cloud.up), aligned, truth=truth_cloud)
        return replace(scan, up_is_stated=bool(up or cloud.up))

    return [partial(load_item, key) for key in indexed_scans]


def _index_scans(scans: Any) -> dict[tuple[str | None, int], Points]:
    groups = scans if isinstance(scans, Mapping) else {None: scans}
    single_flags = (
        isinstance(group, str | Path | Cloud) or getattr(group, "ndim", 0) == 2 for group in groups.values()
    )
    lists = [[group] if is_single else group for group, is_single in zip(groups.values(), single_flags, strict=True)]
    return {
        (group, index): scan for group, items in zip(groups, lists, strict=True) for index, scan in enumerate(items)
    }
