"""User-facing status and error messages."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pointmend.errors import PointmendError, SceneError
from pointmend.formats.raw_data import ColumnsError

MessageAction = tuple[str, Callable[[], object]]  # (button title, callback)


@dataclass(frozen=True)
class Message:
    text: str  # one or two sentences of plain text
    level: Literal["info", "warning", "error"] = "info"
    details: str = ""
    action: MessageAction | None = None

    @classmethod
    def from_error(cls, error: BaseException) -> Self:
        return cls(format_error(error), "error", "".join(traceback.format_exception(error)))

    @classmethod
    def from_batch(cls, summary: str, errors: Sequence[str]) -> Self:
        """Summarise a batch operation; the level is "warning" if there are `errors`."""
        if not errors:
            return cls(summary)
        suffix = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
        return cls(f"{summary} {errors[0]}{suffix}", "warning", "\n".join(errors))


def format_error(error: BaseException) -> str:
    """Return a one-line, user-facing description of `error`."""
    if isinstance(error, ColumnsError):
        return f"{error.path.name} does not say what each column holds."
    if isinstance(error, SceneError):
        return "This looks like a whole room or street. If it is one object, give it a category."
    if isinstance(error, PointmendError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory for this."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"Something went wrong in Pointmend itself ({type(error).__name__}). Your work is saved."
