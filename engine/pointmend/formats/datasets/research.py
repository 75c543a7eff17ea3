"""Directory layouts of the research datasets, detected from their root or any path inside."""

import glob
import json
import pickle
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from pointmend.errors import PointmendError
from pointmend.formats.datasets.directories import list_files
from pointmend.formats.datasets.entry import ScanEntry
from pointmend.formats.datasets.research_scans import get_crn_array
from pointmend.formats.raw_data import FormatError, wrap_read_errors
from pointmend.formats.reading import MESH_SUFFIXES, SCAN_SUFFIXES

SPLITS = ("train", "val", "test")
MAX_SCANS = 5_000_000
# In the order of CRN's labels.
_SHAPENET_CATEGORIES = {
    "02691156": "plane",
    "02933112": "cabinet",
    "02958343": "car",
    "03001627": "chair",
    "03636649": "lamp",
    "04256520": "sofa",
    "04379243": "table",
    "04530566": "watercraft",
}
_SYNONYMS = {"airplane": "plane", "desk": "table", "couch": "sofa"}
_CRN_FILES = {"train_data.h5": "train", "valid_data.h5": "val", "test_data.h5": "test"}
_MAX_DEPTH = 5  # depth of PCN's view files below its root


def find_dataset(path: Path, split: str | None) -> list[ScanEntry] | None:
    """Return the scans at or under `path` if it is in a known dataset, else None. `split=None` selects every split."""
    path = path.absolute()
    if split is not None and split not in SPLITS:
        raise PointmendError(f"'{split}' is no split; choose one of {', '.join(SPLITS)}")
    if path.suffix.lower() in (".h5", ".hdf5"):
        return list(_list_crn_file(path, _CRN_FILES.get(path.name, path.stem)))
    if match := re.fullmatch(r"point_cloud_(train|val|trainval|test)_split\.pickle", path.name):
        path, split = path.parent, match[1]
    elif path.name in ("PCN.json", "KITTI.json"):
        path = path.parent
    for root in [path, *path.parents[:_MAX_DEPTH]]:
        for list_entries in _LAYOUT_READERS:
            query = _DatasetQuery(root, path, split)
            if (entries := list_entries(query)) is not None and (
                matches := [e for e in entries if query.contains_path(e.path)]
            ):
                return matches
    return None


@dataclass(frozen=True)
class _DatasetQuery:
    root: Path  # candidate dataset root
    requested_path: Path  # `root` or a path inside it
    split: str | None

    def contains_path(self, path: Path) -> bool:
        return path.is_relative_to(self.requested_path)

    def includes_split(self, split: str) -> bool:
        return self.split in (None, split)

    def list_requested_files(self, directory: Path, suffixes: tuple[str, ...] = SCAN_SUFFIXES) -> list[Path]:
        """Return the files in `directory` that are under `requested_path`, without traversing the rest."""
        if self.requested_path.is_relative_to(directory):
            return list_files(self.requested_path, suffixes) if self.requested_path.is_dir() else [self.requested_path]
        return list_files(directory, suffixes) if self.contains_path(directory) and directory.is_dir() else []


def _resolve_category(name: str) -> str:
    return _SHAPENET_CATEGORIES.get(name) or _SYNONYMS.get(name, name)


def _get_existing_path(path: Path) -> Path | None:
    return path if path.is_file() else None


def _list_crn(query: _DatasetQuery) -> list[ScanEntry] | None:
    if query.root != query.requested_path:
        return None
    files = {query.root / name: split for name, split in _CRN_FILES.items() if query.includes_split(split)}
    return [entry for file, split in files.items() if file.is_file() for entry in _list_crn_file(file, split)]


def _list_crn_file(path: Path, split: str) -> Iterator[ScanEntry]:
    import h5py

    with wrap_read_errors(path), h5py.File(path, "r") as file:
        labels, count = get_crn_array(file, "labels"), len(get_crn_array(file, "incomplete_pcds"))
        if labels.size != count or not 0 < count <= MAX_SCANS:
            raise FormatError(f"has {count:,} scans and {labels.size:,} labels; it needs 1 to {MAX_SCANS:,} of each")
        names = dict(enumerate(_SHAPENET_CATEGORIES.values()))
        categories = [names.get(label, f"label_{label}") for label in labels[()].ravel().astype(int).tolist()]
        has_truth = "complete_pcds" in file
    for row, category in enumerate(categories):
        truth, truth_row = (path, row) if has_truth else (None, None)
        yield ScanEntry(f"{category}/{split}/{row:05d}", category, path, True, truth, "crn", row, truth_row)


def _list_optde(query: _DatasetQuery) -> list[ScanEntry] | None:
    """List 3D-FUTURE or ModelNet: <category>/<split>/<model>_<view>_partial.npy, with a matching _complete.npy."""
    relative_parts = query.requested_path.relative_to(query.root).parts
    pattern = [*map(glob.escape, relative_parts[:2]), *("*", "t*")[len(relative_parts) :], "*_complete.npy"]
    if len(relative_parts) > 3 or not any(query.root.glob("/".join(pattern))):
        return None
    entries = []
    for split in filter(query.includes_split, ("train", "test")):
        for directory in sorted(query.root.glob(f"*/{split}")):
            category = _resolve_category(directory.parent.name)
            for file in query.list_requested_files(directory):
                if (model := file.name.removesuffix("_partial.npy")) != file.name:
                    truth = _get_existing_path(file.with_name(f"{model}_complete.npy"))
                    entries.append(ScanEntry(f"{category}/{split}/{model}", category, file, True, truth))
    return entries


class _NameListUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise FormatError(f"is refused: it would run {module}.{name}, and a split is a plain list of names")


def _read_split_names(path: Path) -> set[str]:
    with wrap_read_errors(path), path.open("rb") as file:
        names = _NameListUnpickler(file, encoding="utf-8").load()
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise FormatError("is no list of file names")
    return {Path(name).name for name in names}


def _list_pcl2pcl_meshes(query: _DatasetQuery) -> list[ScanEntry] | None:
    """List ScanNet or MatterPort: meshes in point_cloud/, with one pickled name list per split."""
    split_paths = {split: query.root / f"point_cloud_{split}_split.pickle" for split in (*SPLITS, "trainval")}
    if not any(path.is_file() for path in split_paths.values()):
        return None
    category = next((name for name in ("chair", "table") if name in query.root.name.lower()), None)
    files = query.list_requested_files(query.root / "point_cloud", MESH_SUFFIXES)
    if query.split:
        names = _read_split_names(split_paths[query.split])
        files = [file for file in files if file.name in names]
    prefix = f"{category}/" if category else ""
    test_names = {
        name
        for split in ("val", "test")
        if split_paths[split].is_file()
        for name in _read_split_names(split_paths[split])
    }
    held_out_names = test_names if query.split is None and any(file.name not in test_names for file in files) else set()
    return [
        ScanEntry(prefix + file.stem, category, file, True, layout="pcl2pcl-mesh", held_out=file.name in held_out_names)
        for file in files
    ]


def _list_pcl2pcl_kitti(query: _DatasetQuery) -> list[ScanEntry] | None:
    """List pcl2pcl's KITTI cars. The papers use its validation split as the test set."""
    if "kitti" not in query.root.name.lower():
        return None
    return [
        ScanEntry(f"car/{split}/{file.stem}", "car", file, True, layout="pcl2pcl-kitti")
        for split in ("train", "val")
        if query.includes_split(split) or (split, query.split) == ("val", "test")
        for file in query.list_requested_files(query.root / f"point_cloud_{split}")
    ]


def _list_pcn_kitti(query: _DatasetQuery) -> list[ScanEntry] | None:
    if not (query.root / "bboxes").is_dir():
        return None
    files = [
        file
        for file in query.list_requested_files(query.root / "cars")
        if re.fullmatch(r"frame_\d+_car_\d+", file.stem)
    ]
    return [ScanEntry(f"car/{file.stem}", "car", file, True, layout="pcn-kitti") for file in files]


def _list_pcn(query: _DatasetQuery) -> list[ScanEntry] | None:
    """List PCN: <split>/partial/<id>/<model>/<view>.pcd, with <split>/complete/<id>/<model>.pcd."""
    entries, names = [], None
    for split in filter(query.includes_split, SPLITS):
        partial, complete = query.root / split / "partial", query.root / split / "complete"
        for file in query.list_requested_files(partial) if complete.is_dir() else ():
            if len(parts := file.relative_to(partial).parts) == 3 and parts[0].isdecimal():
                names = _read_taxonomy_names(query.root) if names is None else names
                category = _SHAPENET_CATEGORIES.get(parts[0]) or names.get(parts[0], parts[0])
                truth = _get_existing_path(complete / parts[0] / f"{parts[1]}{file.suffix}")
                entries.append(ScanEntry(f"{category}/{split}/{parts[1]}_{file.stem}", category, file, True, truth))
    return entries


def _read_taxonomy_names(root: Path) -> dict[str, str]:
    """Return the category names in PCN.json by taxonomy ID, sanitised for use as directory names."""
    if not (index_path := root / "PCN.json").is_file():
        return {}
    with wrap_read_errors(index_path):
        records = json.loads(index_path.read_bytes())
        return {record["taxonomy_id"]: re.sub(r"\W", "_", record["taxonomy_name"]) or "_" for record in records}


def _list_scansalon(query: _DatasetQuery) -> list[ScanEntry] | None:
    """List ScanSalon: partials/<category>/ and gts/<category>/, paired by name or else by sorted order."""
    if not (query.root / "gts").is_dir():
        return None
    entries = []
    for directory in sorted({file.parent for file in query.list_requested_files(query.root / "partials")}):
        scans, truth_directory = list_files(directory, SCAN_SUFFIXES), query.root / "gts" / directory.name
        truths = {
            file.stem: file for file in (list_files(truth_directory, SCAN_SUFFIXES) if truth_directory.is_dir() else ())
        }
        if len(truths) == len(scans) and not truths.keys() & {scan.stem for scan in scans}:
            truths = dict(zip((scan.stem for scan in scans), truths.values(), strict=True))
        category = _resolve_category(directory.name)
        entries += [ScanEntry(f"{category}/{scan.stem}", category, scan, True, truths.get(scan.stem)) for scan in scans]
    return entries


_LAYOUT_READERS: tuple[Callable[[_DatasetQuery], list[ScanEntry] | None], ...] = (
    _list_crn,
    _list_optde,
    _list_pcl2pcl_meshes,
    _list_pcl2pcl_kitti,
    _list_pcn_kitti,
    _list_pcn,
    _list_scansalon,
)
