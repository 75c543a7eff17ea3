"""Recursive listing of a directory's scan files."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from pointmend.errors import PointmendError
from pointmend.formats.scans.bin import COLMAP_POINTS_STEM
from pointmend.formats.text.layout import is_point_table

_DOCUMENTATION_STEMS = re.compile(r"read_?me|licen[cs]es?|copying|credits|changelog", re.IGNORECASE)
_COLMAP_CAMERA_FILES = re.compile(r"(cameras|images|rigs|frames)\.(txt|bin)")
_SYSTEM_DIRECTORIES = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_KITTI_TEXT_DIRECTORIES = {"label_2", "calib"}  # numeric tables that are not points


def list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the sorted paths of the scan files under `directory` with one of `suffixes`."""

    def raise_read_error(error: OSError) -> None:
        raise PointmendError(f"{error.filename}: cannot be read: {error.strerror}")

    paths = []
    for parent, subdirectories, names in os.walk(directory, onerror=raise_read_error, followlinks=True):
        parent_path = Path(parent)
        subdirectories[:] = [
            name for name in subdirectories if not _is_hidden(name) and not _is_symlink_cycle(parent_path / name)
        ]
        if any(Path(name).stem.lower() == COLMAP_POINTS_STEM for name in names):
            names = [name for name in names if not _COLMAP_CAMERA_FILES.fullmatch(name)]
        paths += [
            parent_path / name for name in names if not _is_hidden(name) and _is_scan(parent_path / name, suffixes)
        ]
    return sorted(paths, key=lambda path: path.parts)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _SYSTEM_DIRECTORIES


def _is_symlink_cycle(directory: Path) -> bool:
    """Return whether `directory` is a symbolic link to one of its ancestors."""
    return directory.is_symlink() and any(
        parent.resolve().is_relative_to(directory.resolve()) for parent in directory.parents
    )


def _is_scan(path: Path, suffixes: Collection[str]) -> bool:
    suffix = path.suffix.lower()
    if suffix not in suffixes:
        return False
    if suffix in (".txt", ".csv", ".tsv") and path.is_file():
        return (
            not _DOCUMENTATION_STEMS.fullmatch(path.stem)
            and path.parent.name not in _KITTI_TEXT_DIRECTORIES
            and is_point_table(path)
        )
    return True
