"""Records (the typed values stored in a project) and edits (atomic changes to several records)."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import safetensors.numpy
from pydantic import ConfigDict, TypeAdapter

RECORD_TYPES: dict[str, type["Record"]] = {}
_ARRAY_KEY = "$array"
_SCALAR_TYPES = {type(None), bool, int, float, str}
_get_adapter: Callable[[type], TypeAdapter] = cache(TypeAdapter)


class Record:
    """Base class of the frozen dataclasses that a project stores: `class Note(Record, kind="note")`.

    Fields may be JSON scalars, paths, NumPy arrays, and tuples, dictionaries and dataclasses of these. Paths are
    updated when their files are relinked.
    """

    kind: ClassVar[str]
    __pydantic_config__ = ConfigDict(arbitrary_types_allowed=True)

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            cls.kind = kind
            RECORD_TYPES[kind] = cls


@dataclass
class Edit:
    """An atomic set of record writes and deletions: `Edit("Rename run").put_record(key, record)`."""

    label: str
    changes: dict[tuple[type[Record], str], Record | None] = field(default_factory=dict)

    def put_record(self, key: str, record: Record) -> Self:
        self.changes[type(record), key] = record
        return self

    def remove_record(self, record_type: type[Record], key: str) -> Self:
        self.changes[record_type, key] = None
        return self

    def get_keys(self, record_type: type[Record]) -> list[str]:
        """Return the keys of the changed records that are of `record_type` or a subclass."""
        return [key for changed_type, key in self.changes if issubclass(changed_type, record_type)]


@cache
def _get_field_names(value_type: type) -> tuple[str, ...]:
    return tuple(item.name for item in fields(value_type)) if is_dataclass(value_type) else ()


def encode_record(record: Record) -> tuple[str, bytes | None]:
    """Serialise `record` to JSON text and a safetensors blob of its arrays (None if it has no arrays)."""
    arrays: dict[str, np.ndarray] = {}

    def to_json_value(value: Any) -> Any:
        value_type: type = type(value)
        if field_names := _get_field_names(value_type):
            return {name: getattr(value, name) for name in field_names}
        if isinstance(value, np.ndarray):
            name = str(len(arrays))
            arrays[name] = np.ascontiguousarray(value)
            return {_ARRAY_KEY: name}
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Path):
            return value.as_posix()
        return asdict(value)  # a dataclass without fields; anything else raises TypeError

    text = json.dumps(record, default=to_json_value, check_circular=False)
    return text, safetensors.numpy.save(arrays) if arrays else None


def decode_record[R: Record](record_type: type[R], text: str, blob: bytes | None) -> R:
    """Deserialise the output of `encode_record`, validating it against the field types of `record_type`."""
    if blob is None:
        return _get_adapter(record_type).validate_python(json.loads(text))
    arrays = safetensors.numpy.load(blob)
    values = json.loads(
        text, object_hook=lambda mapping: arrays[mapping[_ARRAY_KEY]] if _ARRAY_KEY in mapping else mapping
    )
    return _get_adapter(record_type).validate_python(values)


def map_paths(value: Any, transform: Callable[[Path], Path]) -> Any:
    """Return `value` with `transform` applied to every nested path; the same object if no path changes."""
    if isinstance(value, Path):
        transformed = transform(value)
        return value if transformed is value or transformed == value else transformed
    if isinstance(value, tuple):
        items = tuple(map_paths(item, transform) for item in value)
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if is_dataclass(value) and not isinstance(value, type):
        updates = {
            name: new
            for name, old in vars(value).items()
            if type(old) not in _SCALAR_TYPES and (new := map_paths(old, transform)) is not old
        }
        return replace(value, **updates) if updates else value
    return value


def collect_paths(value: Any) -> list[Path]:
    """Return every path nested in `value`."""
    paths: list[Path] = []

    def visit_path(path: Path) -> Path:
        paths.append(path)
        return path

    map_paths(value, visit_path)
    return paths
