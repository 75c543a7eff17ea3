"""The marker that identifies Pointmend's output files, so that they are not listed as input scans."""

import os
import re
from pathlib import Path

from pointmend.errors import log_and_suppress

OUTPUT_MARKER = "Completed by Pointmend"
NPY_HEADER_SIZE = 448  # NPY has no comments, so its marker is a header length that NumPy never writes
_SEARCH_BYTES = 2048
_MARKERS = (OUTPUT_MARKER.encode(), b"pointmend_listing.npy")  # packs match too, as they are not scans
_NPY_PATTERN = re.compile(rb"\x93NUMPY.{%d} {256}\n" % (NPY_HEADER_SIZE - 263), re.DOTALL)
_TABLE_SUFFIXES = (".csv", ".txt", ".tsv", ".asc", ".pts")  # never written, and may have any columns


def has_output_marker(path: Path) -> bool:
    data = b""
    with log_and_suppress(OSError):
        if path.suffix.lower() not in _TABLE_SUFFIXES and path.is_file():
            with path.open("rb") as file:
                if path.suffix.lower() == ".npz":
                    file.seek(max(0, file.seek(0, os.SEEK_END) - _SEARCH_BYTES))
                data = file.read(_SEARCH_BYTES)
    return any(marker in data for marker in _MARKERS) or _NPY_PATTERN.match(data) is not None
