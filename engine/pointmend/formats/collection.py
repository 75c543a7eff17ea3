"""Discovery of the scans in a file, directory or dataset, with unique names and paired ground truth."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePosixPath

from pointmend.errors import PointmendError
from pointmend.formats.datasets.directories import list_files
from pointmend.formats.datasets.entry import ScanEntry
from pointmend.formats.datasets.research import find_dataset
from pointmend.formats.output_marker import has_output_marker
from pointmend.formats.raw_data import wrap_read_errors
from pointmend.formats.reading import MESH_SUFFIXES, SCAN_SUFFIXES

__all__ = ["ScanEntry", "attach_truth", "describe_unpaired", "find_meshes", "find_scans", "parse_split"]

# In order of priority for pairing with the ground truth.
_SPLIT_PATTERNS = {
    "test": "test|testing",
    "val": "val|valid|validation|eval|evaluation",
    "train": "train|training|adapt",
}


def find_scans(
    path: Path | str,
    truth: Path | str | None = None,
    *,
    split: str | None = None,
    columns: Sequence[str] | None = None,
    include_outputs: bool = False,
    on_note: Callable[[str], object] = lambda _: None,
) -> list[ScanEntry]:
    """List the scans at `path` without reading their points. First-level subdirectories name the categories.

    A directory with only `scans` and `truth` yields the scans paired with their ground truth. In one with only `train`
    or `adapt`, `val`, `test` and `truth`, the categories are one level deeper. `truth` is paired by name, `split`
    (train, val or test) selects a dataset split, and `columns` is as for `read_scan`. Pointmend's output files are
    listed only if there are no other scans or `include_outputs` is set; `on_note` is told of those skipped.
    """
    path = Path(path)
    with wrap_read_errors(path):
        path.stat()
        entries = find_dataset(path, split) or _list_directory_entries(path, split, include_outputs, on_note)
    entries = _deduplicate_names(entries)
    directories = {entry.category for entry in entries}
    if directories == {"scans", "truth"} or (directories == {"scans"} and (path / "truth").is_dir()):
        default_truth = path / "truth" if "truth" in directories else None
        return find_scans(path / "scans", truth or default_truth, columns=columns, include_outputs=include_outputs)
    if split is None:
        entries = _mark_held_out(entries)
    if columns is not None:
        entries = [replace(entry, columns=tuple(columns)) for entry in entries]
    return entries if truth is None else attach_truth(entries, truth)


def find_meshes(path: Path | str) -> list[ScanEntry]:
    """List mesh files as `find_scans` lists scans. Without subdirectories, the directory's name is the category."""
    path = Path(path)
    with wrap_read_errors(path):
        path.stat()
        entries = _deduplicate_names(_list_file_entries(path, MESH_SUFFIXES, "meshes"))
    if path.is_dir() and not any(entry.category for entry in entries):
        return [replace(entry, category=path.resolve().name) for entry in entries]
    return entries


def attach_truth(entries: Sequence[ScanEntry], truth: Path | str) -> list[ScanEntry]:
    """Return `entries`, each paired by name with its ground truth, if any, in the file, directory or dataset
    `truth`."""
    locations = _find_truth_locations(Path(truth))
    if len(entries) == len(locations) == 1 and Path(truth).is_file():
        [(path, index)] = locations.values()
        return [replace(entries[0], truth_path=path, truth_index=index)]
    # If only one side has category directories, pair by a basename that is unique on both sides.
    names_by_basename = {_normalise_name(PurePosixPath(name).name): name for name in locations}
    name_counts = Counter(PurePosixPath(name).name for name in locations)
    scan_name_counts = Counter(
        _normalise_name(PurePosixPath(name).name) for name in {_get_original_name(entry) for entry in entries}
    )
    paired = []
    for entry in entries:
        name, stem = _normalise_name(entry.name), _normalise_name(_get_original_name(entry))
        basename = PurePosixPath(stem).name
        if name not in locations:
            is_unique = name_counts[basename] == scan_name_counts[basename] == 1 and (
                "/" not in stem or "/" not in names_by_basename[basename]
            )
            name = names_by_basename[basename] if is_unique else stem
        truth_path, row = locations.get(name, (None, None))
        paired.append(replace(entry, truth_path=truth_path, truth_index=row))
    return paired


def describe_unpaired(entries: Sequence[ScanEntry], truth: Path | str) -> list[str]:
    """Return one message per scan without ground truth and per unused ground-truth shape."""
    used = {(entry.truth_path, entry.truth_index) for entry in entries}
    lines = [f"{entry.name}: has no truth in {truth}" for entry in entries if entry.truth_path is None]
    return lines + [
        f"{path}{'' if index is None else f' row {index}'}: is the truth of no scan"
        for path, index in _find_truth_locations(Path(truth)).values()
        if (path, index) not in used
    ]


@lru_cache(maxsize=1024)
def parse_split(directory_name: str) -> str | None:
    """Return "test", "val" or "train" for a `directory_name` such as `Test`, `validation` or `train_set`."""
    name = re.sub(r"[-_ ]?(set|split|data|scans)$", "", directory_name.lower())
    return next((split for split, pattern in _SPLIT_PATTERNS.items() if re.fullmatch(pattern, name)), None)


def _find_truth_locations(path: Path) -> dict[str, tuple[Path, int | None]]:
    """Return (path, row) by normalised name: the complete shapes if `path` is a dataset, otherwise its files."""
    entries = find_scans(path, include_outputs=True)
    locations = {
        _normalise_name(entry.name): (entry.truth_path, entry.truth_index) for entry in entries if entry.truth_path
    }
    return locations or {_normalise_name(entry.name): (entry.path, None) for entry in entries}


def _list_directory_entries(path: Path, split: str | None, include_outputs: bool, on_note: Callable) -> list[ScanEntry]:
    all_entries = _list_file_entries(path, SCAN_SUFFIXES, "scans")
    scans = [
        entry
        for entry in all_entries
        if include_outputs or entry.category == "truth" or not has_output_marker(entry.path)
    ]
    scans = scans if any(entry.category != "truth" for entry in scans) else all_entries
    if skipped := sorted({entry.path for entry in all_entries} - {entry.path for entry in scans}):
        on_note(f"{path}: skipped {len(skipped):,} of Pointmend's own results, such as {skipped[0].relative_to(path)}")
    entries = _list_split_entries(path, scans, split)
    if not entries and split is not None:
        raise PointmendError(f"{path}: is no dataset with a '{split}' split")
    return entries or scans


def _list_split_entries(path: Path, scans: list[ScanEntry], split: str | None) -> list[ScanEntry]:
    """List `scans` by split directory. The `truth` subdirectory mirrors either all of `path` or its test split."""
    directories = {entry.category for entry in scans if entry.category}
    directories |= {child.name for child in path.glob("*/") if parse_split(child.name) or child.name == "truth"}
    splits = [name for split_name in _SPLIT_PATTERNS for name in sorted(directories) if parse_split(name) == split_name]
    if len(directories) < 2 or directories - {*splits, "truth"}:
        return []
    truths = _find_truth_locations(path / "truth") if any(entry.category == "truth" for entry in scans) else {}
    entries = []
    for directory in (name for name in reversed(splits) if split in (None, parse_split(name))):
        for entry in (entry for entry in scans if entry.category == directory):
            _, *subpath = entry.name.split("/")
            truth = truths.get(_normalise_name(entry.name)) or (
                truths.get(_normalise_name("/".join(subpath))) if directory == splits[0] else None
            )
            truth_path, row = truth or (None, None)
            entries.append(
                replace(entry, category=subpath[0] if subpath[1:] else None, truth_path=truth_path, truth_index=row)
            )
    return entries


def _mark_held_out(entries: list[ScanEntry]) -> list[ScanEntry]:
    """Set `held_out` on entries under a test or validation directory at any depth, if there are training entries."""
    splits = [{parse_split(directory) for directory in entry.name.split("/")[:-1]} for entry in entries]
    held_out_flags = [bool(entry_splits & {"test", "val"}) for entry_splits in splits]
    if not any(
        "train" in entry_splits and not is_held_out
        for entry_splits, is_held_out in zip(splits, held_out_flags, strict=True)
    ):
        return entries
    return [
        replace(entry, held_out=True) if is_held_out else entry
        for entry, is_held_out in zip(entries, held_out_flags, strict=True)
    ]


def _list_file_entries(path: Path, suffixes: Collection[str], item_type: str) -> list[ScanEntry]:
    if not path.is_dir():
        return [ScanEntry(path.stem, None, path)]
    entries = []
    for file in list_files(path, suffixes):
        *directories, _ = file.parts[len(path.parts) :]
        entries.append(ScanEntry("/".join([*directories, file.stem]), directories[0] if directories else None, file))
    if not entries:
        raise PointmendError(f"{path}: holds no {item_type} ({' '.join(sorted(suffixes))})")
    return entries


def _normalise_name(name: str) -> str:
    """Return a key that is equal for names that differ only in case or Unicode normalisation."""
    return unicodedata.normalize("NFC", name).casefold()


def _get_original_name(entry: ScanEntry) -> str:
    """Return the name of `entry` without the suffix that `_deduplicate_names` appended."""
    name = PurePosixPath(entry.name)
    has_suffix = name.name.startswith(f"{entry.path.stem}_{entry.path.suffix[1:].lower()}")
    return str(name.with_name(entry.path.stem)) if has_suffix else entry.name


def _deduplicate_names(entries: list[ScanEntry]) -> list[ScanEntry]:
    """Rename a.ply and a.pcd to a_ply and a_pcd, so that their output paths do not collide."""
    name_counts = Counter(_normalise_name(entry.name) for entry in entries)
    used_names, unique_entries = set(name_counts), []
    for entry in entries:
        if name_counts[_normalise_name(entry.name)] > 1:
            name = base = f"{entry.name}_{entry.path.suffix[1:].lower()}"
            number = 1
            while _normalise_name(name) in used_names:
                name = f"{base}_{(number := number + 1)}"
            used_names.add(_normalise_name(name))
            entry = replace(entry, name=name)
        unique_entries.append(entry)
    return unique_entries
