"""User-facing errors, which are caused by the input and not by a bug."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

# torch raises RuntimeError, with a message that depends on the device.
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
_log = logging.getLogger(__name__)


class PointmendError(Exception):
    """Invalid input or an unsatisfiable request. The message is one line that names the subject and the cause."""


class SceneError(PointmendError):
    """The input is a scene (a room or street), but a single object is expected."""


class NonFiniteOutputError(PointmendError):
    """A network produced NaN or infinite coordinates."""


def is_out_of_memory(error: BaseException) -> bool:
    has_message = isinstance(error, RuntimeError) and any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES)
    return has_message or isinstance(error, MemoryError)


@contextmanager
def wrap_system_errors(subject: object) -> Iterator[None]:
    """Convert an `OSError` or out-of-memory error to a one-line `PointmendError` that names `subject`."""
    try:
        yield
    except OSError as error:
        raise PointmendError(f"{error.filename or subject}: {error.strerror or error}") from error
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise PointmendError(f"{subject}: there is not enough memory for it") from error


@contextmanager
def log_and_suppress(*error_types: type[BaseException]) -> Iterator[None]:
    """Suppress `error_types` as `contextlib.suppress` does, and log the exception at debug level."""
    try:
        yield
    except error_types:
        _log.debug("Suppressed an expected exception", exc_info=True)


def group_notes(notes: Mapping[Path, str | None]) -> list[str]:
    """Return one line per distinct note. `notes` maps each file to its note, which may start with the file's path."""
    paths_by_text: dict[str, list[Path]] = {}
    for path, note in notes.items():
        if note:
            paths_by_text.setdefault(note.removeprefix(f"{path}: "), []).append(path)
    return [
        f"{first}{f' and {len(others):,} more' * bool(others)}: {text}"
        for text, (first, *others) in paths_by_text.items()
    ]
