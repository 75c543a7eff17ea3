"""Validation of stored JSON against dataclass annotations. Training code cannot depend on pydantic."""

from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

# The exceptions that reading, decoding or parsing a corrupt file can raise.
CORRUPT_FILE_ERRORS = (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError)
_get_field_types = cache(get_type_hints)


def parse_value(annotation: Any, value: Any) -> Any:
    """Convert the JSON `value` to the type `annotation`. Raise TypeError or KeyError if it does not conform.

    Supported are scalars, literals, dataclasses, `list[T]`, `tuple[T, ...]`, `dict[str, T]` and `T | None`.
    """
    if annotation is Any or type(value) is annotation or (annotation is float and type(value) is int):
        return value
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return None if value is None else parse_value(arguments[0], value)
    if origin is Literal and value in arguments:
        return value
    if origin in (list, tuple) and isinstance(value, list):
        return origin(parse_value(arguments[0], item) for item in value)
    if origin is dict and isinstance(value, dict):
        return {key: parse_value(arguments[1], item) for key, item in value.items()}
    if isinstance(annotation, type) and is_dataclass(annotation) and isinstance(value, dict):
        field_types = _get_field_types(annotation)
        return annotation(**{name: parse_value(field_types[name], item) for name, item in value.items()})
    raise TypeError(f"expected {annotation}, got {type(value).__name__}")
