"""Atomic file writes, and removal of the temporary files that a killed process leaves."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from pointmend.errors import PointmendError, log_and_suppress

_PREFIX = ".pointmend-"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling of `path` with the same suffix, and rename it to `path` if the block succeeds."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _reserve_temporary_path(path.parent, path.suffix) as temporary_path:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
    except OSError as error:
        raise PointmendError(f"{path}: cannot be written: {error.strerror or error}") from error


@contextmanager
def make_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new hidden directory: in `parent` with default permissions, or else in the system's with mode 0o700."""
    with _reserve_temporary_path(parent or Path(tempfile.gettempdir())) as directory:
        directory.mkdir(0o777 if parent else 0o700)
        yield directory


def remove_stale_files(directory: Path) -> None:
    """Remove the temporary paths in `directory` whose lock file no process holds."""
    for lock_path in directory.glob(f"{_PREFIX}*.lock"):
        with log_and_suppress(OSError), _hold_lock(lock_path, blocking=False):
            _remove_path(lock_path.with_suffix(""))


_remove_stale_files_once = cache(remove_stale_files)


@contextmanager
def _reserve_temporary_path(directory: Path, suffix: str = "") -> Iterator[Path]:
    """Yield an unused path in `directory` and remove it on exit. Until then, hold a lock file beside it."""
    path = directory.absolute() / f"{_PREFIX}{uuid.uuid4().hex[:16]}{suffix}"
    _remove_stale_files_once(path.parent)
    with ExitStack() as stack:
        with log_and_suppress(OSError):  # some network file systems have no locks
            stack.enter_context(_hold_lock(Path(f"{path}.lock"), blocking=True))
        stack.callback(_remove_path, path)
        yield path


@contextmanager
def _hold_lock(lock_path: Path, *, blocking: bool) -> Iterator[None]:
    """Lock `lock_path` and remove it on exit. Unless `blocking`, raise `OSError` if another process holds it."""
    from filelock import FileLock

    lock = FileLock(lock_path, blocking=blocking, thread_local=False)
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
        _remove_path(lock_path)


def _remove_path(path: Path) -> None:
    with log_and_suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
