"""Format-independent discovery, reading and writing of a scene's label files."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from pointmend.atomic import write_atomically
from pointmend.errors import PointmendError
from pointmend.formats.labels import cuboids
from pointmend.formats.labels.camera import KittiCamera, find_image
from pointmend.formats.labels.classes import ClassRegistry
from pointmend.formats.labels.kitti import format_kitti, read_kitti
from pointmend.formats.labels.label import AmbiguousConventionError, BoxLabels, Convention, read_label_text
from pointmend.formats.labels.labelcloud import format_labelcloud, parse_labelcloud
from pointmend.formats.labels.points import SEGMENTATION_DIRECTORY, PointLabels, read_point_labels
from pointmend.formats.raw_data import FormatError, open_text, wrap_read_errors
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.scene.box_fitting import rotate_box_axes

LABEL_SUFFIXES = (".json", ".txt", ".npy", ".bin")
_LABEL_DIRECTORIES = ("labels", "label_2", "label", "ann")
_JSON_CONVENTIONS = ("centroid_abs", "centroid_rel", "vertices")
_FORMATTERS = {"sustech": cuboids.format_sustech, "supervisely": cuboids.format_supervisely}
_FORMATTERS |= {"openpcdet": cuboids.format_openpcdet}


def find_labels(scene: Path, directory: Path | None = None) -> Path | None:
    """Return the label file of `scene` in `directory`, by default in a label directory one or two levels above it."""
    defaults = [parent / name for parent in scene.absolute().parents[:2] for name in _LABEL_DIRECTORIES]
    names = [scene.stem + suffix for suffix in LABEL_SUFFIXES]
    names += [f"{SEGMENTATION_DIRECTORY}/{scene.stem}.bin", f"{scene.name}.json", f"{scene.stem}.pcd.json"]
    candidates = (parent / name for parent in ([directory] if directory else defaults) for name in names)
    return next((path for path in candidates if path.is_file() and path.resolve() != scene.resolve()), None)


def find_calibration(scene: Path, labels: Path | None = None) -> Path | None:
    """Return `calib/<stem>.txt` in the parent or grandparent directory of `scene` or `labels`, or None."""
    directories = (*scene.absolute().parents[:2], *(labels or scene).absolute().parents[:2])
    return next((path for parent in directories if (path := parent / "calib" / f"{scene.stem}.txt").is_file()), None)


def _load_camera(
    path: Path, calibration: Path | None, convention: str | None, choice_title: str, image: Path | None = None
) -> KittiCamera | None:
    if convention == "kitti_untransformed":
        return None
    if calibration is None:
        raise AmbiguousConventionError(
            f"{path}: KITTI's boxes are in the camera's frame, and no calibration (calib/{path.stem}.txt) was found",
            {choice_title: "kitti_untransformed"},
        )
    return KittiCamera.from_calibration(calibration, image)


def read_labels(
    path: Path, cloud: Cloud, calibration: Path | None = None, convention: Convention | None = None
) -> BoxLabels | PointLabels:
    """Read a label file. `convention` resolves an `AmbiguousConventionError`; `_classes.json` has its default."""
    suffix = path.suffix.lower()
    if suffix not in LABEL_SUFFIXES:
        raise PointmendError(f"{path}: is no label file; these are read: {' '.join(LABEL_SUFFIXES)}")
    field_count = _count_fields(path) if suffix == ".txt" else None
    if suffix in (".npy", ".bin") or field_count == 1:
        return read_point_labels(path, cloud)
    classes = ClassRegistry(path.parent)
    with wrap_read_errors(path):
        if suffix == ".json":
            labels = _read_json(path, convention or classes.convention)
        elif field_count == 8:
            labels = cuboids.parse_openpcdet(read_label_text(path))
        elif field_count in (15, 16):
            camera = _load_camera(path, calibration, convention or classes.convention, "Read as Untransformed")
            labels = _convert_headings(read_kitti(path, camera), classes, camera)
        elif field_count:
            raise FormatError(f"line 1 has {field_count} fields; KITTI has 15 or 16, OpenPCDet 8, point labels 1")
        else:
            labels = BoxLabels()
    return _scale_heights(labels, cloud.height_scale)


def _read_json(path: Path, convention: str | None) -> BoxLabels:
    try:
        content: Any = json.loads(read_label_text(path))
        match content:
            case [] | [{"psr": _}, *_]:
                return cuboids.parse_sustech(content)
            case {"figures": list(), "objects": list()}:
                return cuboids.parse_supervisely(content)
            case {"objects": list(objects), **others} if "frames" not in others:
                return parse_labelcloud(path, objects, convention)
    except KeyError as error:
        raise FormatError(f"is damaged: a box lacks the key {error}") from error
    raise FormatError("holds no boxes of labelCloud, SUSTechPOINTS or a Supervisely point cloud")


def _convert_headings(labels: BoxLabels, classes: ClassRegistry, camera: KittiCamera | None) -> BoxLabels:
    """Convert between KITTI's headings and labelCloud's, which differ by 180° in the camera frame."""
    flipped = tuple(replace(label, box=rotate_box_axes(label.box, 2)) for label in labels.boxes)
    return replace(labels, boxes=flipped) if camera and classes.is_from_labelcloud else labels


def _scale_heights(labels: BoxLabels, factor: float) -> BoxLabels:
    return replace(labels, boxes=tuple(replace(label, box=label.box.scale_heights(factor)) for label in labels.boxes))


def _count_fields(path: Path) -> int:
    with wrap_read_errors(path), open_text(path) as file:
        return next((len(row.split()) for row in file.read(10_000).splitlines() if row.strip() and row[0] != "#"), 0)


def write_boxes(
    path: Path,
    labels: BoxLabels,
    scene: Path,
    convention: Convention,
    calibration: Path | None = None,
    height_scale: float = 1.0,
) -> None:
    """Write the boxes of `labels`, and record their classes and convention in the directory's `_classes.json`.

    A directory has one convention. An existing JSON convention overrides a JSON `convention`; any other conflict raises
    `PointmendError`. `height_scale` is that of the scene's cloud: boxes are written in the units of its CRS.
    """
    classes, labels = ClassRegistry(path.parent), _scale_heights(labels, 1 / height_scale)
    effective_convention = classes.convention or convention
    if effective_convention != convention and not {effective_convention, convention} <= set(_JSON_CONVENTIONS):
        raise PointmendError(
            f"{classes.path}: says that this folder's labels are {effective_convention}; choose"
            f" another for {convention}"
        )
    if effective_convention in _JSON_CONVENTIONS:
        text = format_labelcloud(labels, scene, effective_convention)
    elif effective_convention in _FORMATTERS:
        text = _FORMATTERS[effective_convention](labels)
    else:
        camera = _load_camera(path, calibration, effective_convention, "Write Untransformed", find_image(scene))
        text = format_kitti(_convert_headings(labels, classes, camera), camera)
    classes.add_classes(label.name for label in labels.boxes)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="replace")
        # Only labelCloud expects this file in the directory.
        if effective_convention not in ("kitti", *_FORMATTERS) or classes.convention:
            classes.save_file(effective_convention)
