"""Detection of moved and modified scan files, which a project references by path."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from pointmend.digests import compute_file_digest, compute_points_digest
from pointmend.errors import PointmendError, log_and_suppress
from pointmend.formats.datasets.entry import DatasetLayout, ScanEntry
from pointmend.formats.reading import read_scene
from pointmend.geometry.cloud import Cloud
from pointmend.migration import load_format_1_cloud
from pointmend.project.records import Record

_log = logging.getLogger(__name__)
FileStat = tuple[int, int, int]


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading points from a file: those of `ScanEntry`, or `is_scene` for an entire scene."""

    layout: DatasetLayout = "file"
    index: int | None = None
    columns: tuple[str, ...] | None = None
    is_scene: bool = False
    format_1: bool = False
    keep_all_rows: bool = False

    def load_cloud(self, path: Path) -> Cloud:
        options: dict[str, Any] = {"columns": self.columns, "keep_all_rows": self.keep_all_rows}
        entry = ScanEntry("", None, path, layout=self.layout, index=self.index, **options)
        if self.format_1:
            return load_format_1_cloud(entry)
        return read_scene(path, **options) if self.is_scene else entry.load_cloud()

    def compute_digest(self, path: Path) -> str:
        """Return the digest of the points in `path`, or "" if they cannot be read."""
        with log_and_suppress(PointmendError, MemoryError):
            return compute_points_digest(self.load_cloud(path))
        return ""


@dataclass(frozen=True)
class FileFingerprint(Record, kind="file"):
    """The last accepted state of a file, keyed by `make_file_key(path)`."""

    size: int
    modified: int  # nanoseconds
    digest: str
    relative: str  # to the project directory, so that both can move together
    touched: int = 0  # ctime in nanoseconds, which copying does not preserve
    points: tuple[tuple[ReadOptions, str], ...] = ()  # point digests, for point-dependent scans only

    def resolve_path(self, directory: Path) -> Path:
        """Return the file's path, assuming that it moved together with the project in `directory`."""
        return Path(os.path.normpath(directory / self.relative))

    def matches_file(self, path: Path) -> bool:
        """Return whether `path` still has the same points. Every point-dependent record is valid only if so."""
        with log_and_suppress(OSError):
            return self._matches_stat(file_stat := get_file_stat(path)) or _matches_content(self, path, file_stat)
        return False

    def _matches_stat(self, file_stat: FileStat) -> bool:
        return file_stat == (self.size, self.modified, self.touched)


@dataclass(frozen=True)
class RemovedFile(Record, kind="removed file"):
    """Tombstone of a removed scan's file, keyed by `hash_file_key`, which does not reveal its path."""


@lru_cache(maxsize=256)
def _matches_content(fingerprint: FileFingerprint, path: Path, file_stat: FileStat) -> bool:
    if _compute_file_digest(path, file_stat) == fingerprint.digest:
        return True
    return bool(fingerprint.points) and all(
        digest and options.compute_digest(path) == digest for options, digest in fingerprint.points
    )


@lru_cache(maxsize=256)
def _compute_file_digest(path: Path, file_stat: FileStat) -> str:
    return compute_file_digest(path)


def get_file_stat(path: Path) -> FileStat:
    file_stat = path.stat()
    return file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns


@dataclass
class FileStatusReport:
    fingerprints: dict[Path, FileFingerprint] = field(default_factory=dict)  # to save, by current path
    moved: dict[Path, Path] = field(default_factory=dict)
    changed: dict[Path, FileFingerprint] = field(default_factory=dict)  # by current path
    missing: set[Path] = field(default_factory=set)


@lru_cache(maxsize=100_000)
def make_file_key(path: Path) -> str:
    return path.as_uri() if path.is_absolute() else ascii(path.as_posix())


def hash_file_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def make_relative_path(path: Path, directory: Path) -> str:
    return f"{_make_relative_parent(path.parent, directory)}{path.name}"


@lru_cache(maxsize=1024)
def _make_relative_parent(parent: Path, directory: Path) -> str:
    """Return `parent` relative to `directory`, as a prefix for a file name. Cached, since `relpath` is slow."""
    relative = Path(os.path.relpath(parent, directory)) if parent.drive == directory.drive else parent
    return (relative / "_").as_posix()[:-1]


def _compute_fingerprint(path: Path, old: FileFingerprint | None, directory: Path) -> FileFingerprint:
    size, modified, touched = file_stat = get_file_stat(path)
    digest = old.digest if old and old._matches_stat(file_stat) else _compute_file_digest(path, file_stat)
    return FileFingerprint(size, modified, digest, make_relative_path(path, directory), touched)


def add_point_digests(
    path: Path, old: FileFingerprint | None, read_options: Collection[ReadOptions], directory: Path
) -> FileFingerprint | None:
    """Return `old` extended with a point digest per `read_options`, or None if `path` no longer matches it."""
    with log_and_suppress(OSError):
        fingerprint = old or _compute_fingerprint(path, None, directory)
        points = tuple((options, options.compute_digest(path)) for options in read_options)
        if fingerprint.matches_file(path):
            return replace(fingerprint, points=fingerprint.points + points)
    return None


def check_files(
    files: Mapping[Path, FileFingerprint | None], directory: Path, matches: Mapping[Path, Path] | None = None
) -> Generator[float, None, FileStatusReport]:
    """Compare `files` with the disk, trying each at `matches[path]` or `path`, then relative to `directory`."""
    report = FileStatusReport()
    for index, (path, old) in enumerate(files.items()):
        if index % 200 == 0:
            yield index / len(files)
        current_path = matches.get(path, path) if matches else path
        try:
            if old and not current_path.is_file():
                current_path = old.resolve_path(directory)
            if not current_path.is_file():
                raise FileNotFoundError(current_path)
            new = _compute_fingerprint(current_path, old, directory)
        except OSError as error:
            _log.debug("%s is missing: %r", path, error)
            report.missing.add(path)
            continue
        if current_path != path:
            report.moved[path] = current_path
        elif old and old.relative != new.relative and old.resolve_path(directory).is_file():
            new = replace(new, relative=old.relative)  # the originals may be deleted after project and scans are copied
        if old and old.matches_file(current_path):
            new = replace(new, points=old.points)
        elif old:
            report.changed[current_path], new = new, replace(old, relative=new.relative)
        if new != old or current_path != path:
            report.fingerprints[current_path] = new
    return report


def find_moved_files(
    missing: Mapping[Path, FileFingerprint | None],
    *roots: Path,
    match_names: bool = True,
    excluded_paths: Collection[Path] = (),
) -> Generator[float, None, dict[Path, Path]]:
    """Find `missing` files under `roots` by digest, or else (`match_names`) by file and parent directory name."""
    by_size: dict[int, list[Path]] = defaultdict(list)
    by_name: dict[Sequence[str], list[Path]] = defaultdict(list)
    for paths in _iter_path_batches(roots):
        yield 0.0
        for path in paths:
            if path not in excluded_paths and os.access(path, os.R_OK) and path.is_file():
                by_size[path.stat().st_size].append(path)
                by_name[path.parts[-2:]].append(path)
    matches = {}

    @cache
    def group_by_digest(size: int) -> dict[str, list[Path]]:
        groups = defaultdict(list)
        for path in by_size[size]:
            groups[compute_file_digest(path)].append(path)
        return groups

    for index, (missing_path, fingerprint) in enumerate(missing.items()):
        if index % 20 == 0:
            yield index / len(missing)
        name_matches = by_name[missing_path.parts[-2:]]
        content_matches = [
            path for path in name_matches if fingerprint and compute_file_digest(path) == fingerprint.digest
        ]
        if content_matches := content_matches or (
            group_by_digest(fingerprint.size)[fingerprint.digest] if fingerprint else []
        ):
            matches[missing_path] = max(content_matches, key=lambda path: _count_common_suffix(path, missing_path))
        elif match_names and len(name_matches) == 1:
            matches[missing_path] = name_matches[0]
    return matches


def _iter_path_batches(roots: Sequence[Path]) -> Iterator[Sequence[Path]]:
    yield roots
    for root in roots:
        for parent, _, names in os.walk(root):
            yield [Path(parent, name) for name in names]


def _count_common_suffix(first: Path, second: Path) -> int:
    pairs = zip(reversed(first.parts), reversed(second.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
