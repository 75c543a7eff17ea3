"""Untitled projects, stored in the user data directory and keyed by the opened paths."""

import hashlib
import os
from collections.abc import Generator, Sequence
from pathlib import Path

from pointmend.atomic import write_atomically
from pointmend.project import file_tracking
from pointmend.project.project import Project, find_project_directory
from pointmend.project.store import read_records

_SAVED_AS_FILE_NAME = "saved-as"
_FINGERPRINT_COUNT = 100  # sampled per project, to identify it


def make_title(paths: Sequence[Path]) -> str:
    return (paths[0] if len(paths) == 1 else paths[0].parent).name.encode(errors="replace").decode()


def get_project_directory(data_directory: Path, paths: Sequence[Path]) -> Path:
    digest = hashlib.sha256(ascii(sorted(map(str, paths))).encode()).hexdigest()[:10]
    return (data_directory / "projects" / f"{make_title(paths)[:40]}-{digest}").resolve()


def find_previous_project(data_directory: Path, paths: Sequence[Path]) -> Generator[float, None, Path | None]:
    """Return the project that `paths` had before a move or rename: at least half of its files are under them."""
    files = {
        directory: {
            fingerprint.resolve_path(directory): fingerprint
            for fingerprint in read_records(directory, file_tracking.FileFingerprint, _FINGERPRINT_COUNT)
        }
        for directory in (data_directory / "projects").resolve().glob("*")
    }
    missing = {
        path: fingerprint
        for fingerprints in files.values()
        for path, fingerprint in fingerprints.items()
        if not path.exists()
    }
    relocated = (yield from file_tracking.find_moved_files(missing, *paths, match_names=False)) if missing else {}
    counts = {directory: len(relocated.keys() & fingerprints) for directory, fingerprints in files.items()}
    matches = [directory for directory, count in counts.items() if 2 * count >= len(files[directory]) > 0]
    return max(matches, key=lambda directory: (counts[directory], directory.stat().st_mtime), default=None)


def write_saved_path(directory: Path, saved_directory: Path) -> None:
    with write_atomically(directory / _SAVED_AS_FILE_NAME) as temporary_path:
        temporary_path.write_bytes(os.fsencode(saved_directory))


def read_saved_path(directory: Path) -> Path | None:
    """Return the directory to which the untitled project in `directory` was saved, or None."""
    return (
        Path(os.fsdecode((directory / _SAVED_AS_FILE_NAME).read_bytes()))
        if (directory / _SAVED_AS_FILE_NAME).is_file()
        else None
    )


def open_or_create_project(directory: Path, previous_directory: Path | None = None) -> Project:
    if previous_directory:
        Project(previous_directory).close()  # raises if another window has it open
        previous_directory.rename(directory)
    return Project(directory) if find_project_directory(directory) else Project.create(directory)
