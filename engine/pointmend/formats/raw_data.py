"""The raw data type, size limits and errors shared by all readers."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from pointmend.errors import PointmendError
from pointmend.geometry.cloud import LasProperties

_log = logging.getLogger(__name__)

MAX_POINTS = 500_000_000
MAX_FACES = 100_000_000
MAX_HEADER_BYTES = 1 << 20
_MAX_COUNTS = {"faces": MAX_FACES, "properties": 1024}
METRE_UNITS = (1.0, 1.0, 1.0)
MAX_COORDINATE = 1e15  # squared distances still fit float32

ColumnTriple = Sequence[np.ndarray]  # three (N,) columns, often views of a memory-mapped file


@dataclass(frozen=True, eq=False)
class RawPointData:
    """The point data of a file as stored: any numeric dtype, including non-finite values."""

    xyz: ColumnTriple
    colors: ColumnTriple | None = None
    normals: ColumnTriple | None = None
    intensity: np.ndarray | None = None
    faces: np.ndarray | None = None  # (F, 3) integers
    sensor: np.ndarray | None = None
    crs: str | None = None
    units: tuple[float | None, ...] = (None, None, None)  # metres per unit of x, y and z, where they are declared
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)  # (N,) columns without a recognised role
    invalid_masks: Mapping[str, np.ndarray] = field(default_factory=dict)  # (N,) masks of invalid rows, by reason
    notes: tuple[str, ...] = ()
    ground: np.ndarray | None = None
    viewpoint: tuple[float, ...] | None = None
    table: np.ndarray | None = None  # (N, width) source array, if the user named its columns
    height_scale: float = 1.0  # as in Source
    las: LasProperties | None = None
    vertex_count: int | None = None  # as mesh programs report it, if it differs from the row count


class FormatError(Exception):
    """A file cannot be parsed. The message is phrased to follow the file's path."""


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception raised while reading `path` to a one-line `PointmendError` that names it."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (PointmendError, KeyboardInterrupt, SystemExit):
        raise
    # Parsers raise arbitrary exceptions on corrupt data, and Rust panics do not derive from Exception.
    except BaseException as error:
        if isinstance(error, FormatError):
            cause = str(error)
        elif isinstance(error, MemoryError):
            cause = "does not fit in memory"
        elif isinstance(error, OSError) and error.strerror:
            cause = f"cannot be read: {error.strerror}"
        else:
            _log.debug("%s cannot be parsed", path, exc_info=True)
            cause = f"is damaged, or is no {path.suffix[1:].upper()} file"
        message = f"{path}: {''.join(c if c.isprintable() else ' ' for c in cause)}"
        raise (
            ColumnsError(message, path) if isinstance(error, AmbiguousColumnsError) else PointmendError(message)
        ) from error


class AmbiguousColumnsError(FormatError):
    """The file does not identify its columns. `width` is their count, and `suggestion` their probable names."""

    def __init__(self, cause: str, width: int | None = None, suggestion: Sequence[str] = ()) -> None:
        advice = f", probably as --columns {','.join(suggestion)}" if suggestion else " in order with --columns"
        super().__init__(f"{cause}; name its {f'{width} ' if width else ''}columns{advice}")
        self.cause, self.width, self.suggestion = cause, width, suggestion


class AmbiguousColorsError(AmbiguousColumnsError):
    """Only the colour columns are ambiguous: the coordinates in `suggestion` are certain."""


class ColumnsError(PointmendError):
    """The file at `path` must be read with explicit `columns`."""

    def __init__(self, message: str, path: Path) -> None:
        super().__init__(message)
        self.path = path


def check_count(count: int, element_name: str = "points") -> None:
    limit = _MAX_COUNTS.get(element_name, MAX_POINTS)
    if count < 0:
        raise FormatError(f"is damaged: it claims {count} {element_name}")
    if count > limit:
        raise FormatError(f"claims {count:,} {element_name}; the limit is {limit:,}")


def check_file_size(path: Path, min_size: int) -> None:
    """Raise `FormatError` if the file has fewer than `min_size` bytes.

    Call it before allocating for a header's counts.
    """
    if (size := path.stat().st_size) < min_size:
        raise FormatError(f"is truncated: its header needs at least {min_size:,} bytes, and it has {size:,}")


def check_row_count(actual: int, expected: int, element_name: str = "points") -> None:
    if actual < expected:
        raise FormatError(f"is truncated: it has {actual:,} of its {expected:,} {element_name}")


def format_trailing_notes(count: int) -> tuple[str, ...]:
    """Return a note on `count` rows beyond the header's count, or an empty tuple if `count` is 0."""
    return (f"has {count:,} further row{'s' * (count > 1)} beyond its header's count, not read",) * (count > 0)


def check_line_end(path: Path) -> tuple[str, ...]:
    """Return a note if the text file `path` ends inside a number, which truncation may have shortened."""
    last_byte = map_records(path, np.dtype(np.uint8), path.stat().st_size - 1, 1).tobytes()
    return ("has no line end after its last number, which may be truncated",) * (last_byte in b"0123456789.,")


def format_unread_notes(names: Sequence[str]) -> tuple[str, ...]:
    """Return a note on the per-point fields `names` that are not read, or an empty tuple if there are none."""
    return (f"has fields that are not read, and are missing from results: {', '.join(names)[:200]}",) * bool(names)


def count_trailing_records(path: Path, end: int, record_size: int) -> int:
    """Return the number of records after byte offset `end`, or 0 if the trailing bytes are zero padding."""
    trailing_bytes = map_records(path, np.dtype(np.uint8), end, path.stat().st_size - end)
    return len(trailing_bytes) // record_size if trailing_bytes[: 1 << 20].any() else 0


def map_records(path: Path, dtype: np.dtype, offset: int, count: int) -> np.ndarray:
    """Memory-map `count` records of `dtype` at byte `offset`."""
    check_file_size(path, offset + count * dtype.itemsize)
    return np.asarray(np.memmap(path, dtype, "r", offset, (count,))) if count else np.zeros(0, dtype)


def read_header_lines(path: Path, terminator: str) -> tuple[list[list[str]], int]:
    """Return the tokens of each line up to the one that starts with `terminator`, and the byte offset after it."""
    lines = []
    with path.open("rb") as file:
        while file.tell() < MAX_HEADER_BYTES and (line := file.readline(MAX_HEADER_BYTES)):
            lines.append(line.decode("utf-8-sig", "replace").split())
            if lines[-1] and lines[-1][0].lower() == terminator.lower():
                return lines, file.tell()
    raise FormatError(f"is truncated, or is no {path.suffix[1:].upper()} file: its header has no {terminator} line")


def open_text(path: Path) -> IO[str]:
    return path.open(encoding="utf-8-sig", errors="replace")


def concatenate_scans(parts: Sequence[RawPointData]) -> RawPointData:
    """Concatenate `parts`, keeping the attributes that all of them have. With several parts, `sensor` is None."""
    parts = [part for part in parts if len(part.xyz[0])]
    if not parts:
        raise FormatError("has no points")
    if len(parts) == 1:
        return parts[0]

    def concatenate_attribute(name: str) -> Any:
        values = [getattr(part, name) for part in parts]
        return None if any(v is None for v in values) else np.concatenate([np.asarray(v) for v in values], axis=-1)

    return RawPointData(
        concatenate_attribute("xyz"),
        concatenate_attribute("colors"),
        concatenate_attribute("normals"),
        concatenate_attribute("intensity"),
        units=parts[0].units,
    )
