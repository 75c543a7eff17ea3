"""The weights of a checkpoint in either of PyTorch's formats, read with memory linear in the file's size."""

import io
import math
import mmap
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import IO, Any, cast

import torch
from torch import Tensor

from pointmend.errors import PointmendError
from pointmend.networks.published.pickles import TensorView, read_pickle

_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # in the first pickle of the legacy format
_MAX_COMPRESSION_RATIO = 4  # PyTorch does not compress, and trained weights hardly can be
_MAX_DIMENSION_COUNT = 8
_DTYPES = {
    "FloatStorage": torch.float32, "DoubleStorage": torch.float64, "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16, "LongStorage": torch.int64, "IntStorage": torch.int32,
    "ShortStorage": torch.int16, "CharStorage": torch.int8, "ByteStorage": torch.uint8, "BoolStorage": torch.bool,
}  # fmt: skip
_StorageReader = Callable[[str], bytes]


def load_weights(path: Path) -> dict[str, Tensor]:
    """Return the tensors of the checkpoint's "model" or "base_model" dictionary, or else those at its top level.

    Raise `pickle.UnpicklingError` if it names anything but data. A corrupt file can raise any exception type.
    """
    storage_types: dict[str, str] = {}
    size = path.stat().st_size
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        is_zipped = data[: len(_ZIP_MAGIC)] == _ZIP_MAGIC
        container, read_storage = (
            _open_zipped(file, size, storage_types) if is_zipped else _open_legacy(data, storage_types)
        )
        if not isinstance(container, dict):
            raise PointmendError(f"{path}: holds no dictionary of weights")
        nested = (container[key] for key in ("model", "base_model") if isinstance(container.get(key), dict))
        views = {name: view for name, view in next(nested, container).items() if isinstance(view, TensorView)}
        # A stride of 0, or a storage that is shared, lets a tensor be larger than its data.
        if sum(map(_count_elements, views.values())) > size:
            raise PointmendError(f"{path}: refused: its weights have more elements than the file has bytes")

        @cache
        def load_storage(key: str) -> Tensor:
            buffer, dtype = bytearray(read_storage(key)), _DTYPES[storage_types[key]]
            return torch.frombuffer(buffer, dtype=dtype) if buffer else torch.empty(0, dtype=dtype)

        return {
            name: load_storage(view.key).as_strided(view.shape, view.strides, view.offset)
            for name, view in views.items()
        }


def _count_elements(view: TensorView) -> int:
    """Return the element count of `view`, with empty dimensions as 1. Raise ValueError if its layout is invalid."""
    if not (isinstance(view.key, str) and len(view.shape) == len(view.strides) <= _MAX_DIMENSION_COUNT):
        raise ValueError("a tensor has an invalid storage key or dimension count")
    if not all(isinstance(value, int) and 0 <= value < 1 << 40 for value in (view.offset, *view.shape, *view.strides)):
        raise ValueError("a tensor has an invalid offset, shape or stride")
    return math.prod(max(length, 1) for length in view.shape)


def _open_zipped(file: IO[bytes], size: int, storage_types: dict[str, str]) -> tuple[Any, _StorageReader]:
    archive = zipfile.ZipFile(file)
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries.values()):
        raise ValueError("unsupported compression method")
    if sum(entry.file_size for entry in entries.values()) > _MAX_COMPRESSION_RATIO * size:
        raise ValueError(f"the compression ratio exceeds {_MAX_COMPRESSION_RATIO}")

    def read_entry(name: str) -> bytes:
        with archive.open(entries[name]) as entry_file:
            return entry_file.read(entries[name].file_size)

    if "byteorder" in entries and read_entry("byteorder") != b"little":
        raise ValueError("the storages are not little-endian")
    return read_pickle(io.BytesIO(read_entry("data.pkl")), storage_types), lambda key: read_entry(f"data/{key}")


def _open_legacy(data: mmap.mmap, storage_types: dict[str, str]) -> tuple[Any, _StorageReader]:
    """Open the format before PyTorch 1.6: five pickles, then each storage's element count and data."""
    if _LEGACY_MAGIC not in data[:32]:
        raise ValueError("invalid magic number for a legacy checkpoint")
    *_, container, keys = (read_pickle(cast(IO[bytes], data), storage_types) for _ in range(5))
    ranges = {}
    for key in keys:
        if not isinstance(key, str):
            raise TypeError("a storage key is not a string")
        start = data.tell() + 8
        end = start + int.from_bytes(data.read(8), "little") * _DTYPES[storage_types[key]].itemsize
        data.seek(end)  # raises ValueError beyond the end of the file
        ranges[key] = slice(start, end)
    return container, lambda key: data[ranges[key]]
