"""Per-point labels: instance IDs as NPY or text, or labelCloud's class bytes."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pointmend.atomic import write_atomically
from pointmend.errors import PointmendError
from pointmend.formats.labels.classes import BACKGROUND, ClassRegistry
from pointmend.formats.labels.label import read_label_text
from pointmend.formats.raw_data import FormatError, wrap_read_errors
from pointmend.geometry.cloud import Cloud

SEGMENTATION_DIRECTORY = "segmentation"


@dataclass(frozen=True, eq=False)
class PointLabels:
    numbers: np.ndarray  # (N,) integers
    names: dict[int, str] = field(default_factory=dict)  # by number, where known
    are_classes: bool = False  # `numbers` are class IDs rather than instance IDs
    background: int = 0  # the number of unlabelled points; negative if instance IDs start at 0


def get_names_path(path: Path) -> Path:
    return path.with_suffix(".names.json")


def _load_classes(path: Path) -> ClassRegistry:
    return ClassRegistry(path.parents[1] if path.parent.name == SEGMENTATION_DIRECTORY else path.parent)


def read_point_labels(path: Path, cloud: Cloud) -> PointLabels:
    values: np.ndarray
    with wrap_read_errors(path):
        match path.suffix.lower():
            case ".bin":
                # mmdetection3d stores instance IDs as int64, and labelCloud classes as int8.
                size = path.stat().st_size
                dtype = np.int64 if size in (8 * cloud.row_count, 8 * len(cloud)) else np.int8
                values = np.memmap(path, dtype, "r") if size else np.zeros(0, np.int8)
            case ".npy":
                values = np.load(path, "r")
            case _:
                values = np.loadtxt(path, ndmin=1, encoding="utf-8-sig")
        if values.size != len(values) or values.dtype.kind not in "iuf":
            raise FormatError(f"holds {values.dtype} of shape {values.shape}, and not one number for each point")
        values = _align_to_points(values.ravel(), cloud)
        numbers = np.array(values, np.int64).ravel()
        if (numbers != values.ravel()).any():
            raise FormatError("holds labels that are not whole numbers")
    if path.suffix.lower() == ".bin" and values.dtype == np.int8:
        classes = _load_classes(path)
        names = {number % 256 + 1: name for name, number in classes.ids.items()}
        return PointLabels(
            np.where(numbers == (classes.background or 0), 0, numbers % 256 + 1), names, are_classes=True
        )
    with wrap_read_errors(names_path := get_names_path(path)):
        stored_names = json.loads(read_label_text(names_path)) if names_path.exists() else {}
        names = {int(number): str(name) for number, name in stored_names.items()}
    # Negative values mark the background. 0 is then an instance, unless the other instances have names and it has none.
    background = int(numbers.min(initial=0)) if 0 in names or not names else 0
    return PointLabels(np.where(numbers < 0, background, numbers), names, background=background)


def _align_to_points(values: np.ndarray, cloud: Cloud) -> np.ndarray:
    """Return one label per point, from `values` with one per file row, per finite row (labelCloud) or per point."""
    non_finite_rows = _get_non_finite_rows(cloud)
    if len(values) == cloud.row_count - len(non_finite_rows):
        values = np.insert(values, non_finite_rows - np.arange(len(non_finite_rows)), 0)
    if len(values) == cloud.row_count:
        return cloud.from_rows(values)
    if len(values) != len(cloud):
        raise FormatError(f"has {len(values):,} labels, but the cloud has {cloud.row_count:,} points")
    return values


def _get_non_finite_rows(cloud: Cloud) -> np.ndarray:
    return cloud.source.non_finite_rows if cloud.source else np.zeros(0, int)


def write_point_labels(path: Path, labels: PointLabels, cloud: Cloud | None = None) -> None:
    """Write class IDs to .bin, with names in `_classes.json`, or else instance IDs, with names in `<stem>.names.json`.

    If `cloud` is given, write one label per row of its source file. labelCloud's .bin omits non-finite rows.
    """
    is_bin = path.suffix.lower() == ".bin"
    if cloud is not None:
        by_row = cloud.to_rows(labels.numbers, labels.background)
        labels = replace(labels, numbers=np.delete(by_row, _get_non_finite_rows(cloud)) if is_bin else by_row)
    if is_bin:
        _write_classes(path, labels)
        return
    with write_atomically(path) as temporary_path, write_atomically(get_names_path(path)) as temporary_names_path:
        temporary_names_path.write_text(json.dumps(dict(sorted(labels.names.items())), indent="\t"))
        if path.suffix.lower() == ".npy":
            with temporary_path.open("wb") as file:
                np.save(file, labels.numbers.astype(np.int32 if labels.numbers.max() < 2**31 else np.int64))
        else:
            np.savetxt(temporary_path, labels.numbers, "%d")


def _write_classes(path: Path, labels: PointLabels) -> None:
    classes = _load_classes(path)
    classes.add_classes([BACKGROUND, *sorted(set(labels.names.values()))])
    if max(classes.ids.values()) > 127:
        raise PointmendError(f"{path}: holds at most 128 classes, and these are {len(classes.ids):,}; use NPY")
    names = labels.names | {labels.background: BACKGROUND}
    label_values = sorted(names)
    ids = np.array([classes.ids[names[number]] for number in label_values], np.int8)
    with write_atomically(path) as temporary_path:
        ids[np.searchsorted(label_values, labels.numbers)].tofile(temporary_path)
        classes.save_file(task="semantic_segmentation")
