"""The sidecar file that stores the coordinate offset of a float32-only format."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pointmend.atomic import write_atomically
from pointmend.formats.raw_data import FormatError, wrap_read_errors

FLOAT32_SUFFIXES = (".stl", ".glb")
_VERSION = 1


def get_offset_path(path: Path) -> Path:
    return path.with_name(path.name + ".offset.json")


def compute_offset(world: np.ndarray) -> np.ndarray | None:
    """Return a rounded (3,) offset that centres the (N, 3) `world`, or None if float32 is precise enough without it."""
    low, high = world.min(axis=0), world.max(axis=0)
    diagonal, centre = float(np.linalg.norm(high - low)), (low + high) / 2
    step = np.spacing(np.float32(np.abs([low, high]).max()))
    if step <= min(1e-3, 1e-4 * diagonal) or np.abs(centre).max() <= diagonal:
        return None
    return np.round(centre, -int(np.floor(np.log10(diagonal))) if diagonal else 0)


@contextmanager
def write_with_offset(path: Path, world: np.ndarray) -> Iterator[tuple[Path, np.ndarray]]:
    """Yield a temporary path for `path`, and the (3,) offset, usually zero, to subtract from the (N, 3) `world`."""
    is_float32, sidecar_path = path.suffix.lower() in FLOAT32_SUFFIXES, get_offset_path(path)
    offset = compute_offset(world) if is_float32 else None
    with write_atomically(path) as temporary_path:
        yield temporary_path, np.zeros(3) if offset is None else offset
        # Write the sidecar first, because its longer name may exceed the file system's limit.
        if offset is not None:
            with write_atomically(sidecar_path) as temporary_sidecar:
                stored = {"version": _VERSION, "offset": offset.tolist(), "meaning": "add to every vertex"}
                temporary_sidecar.write_text(json.dumps(stored) + "\n")
        elif is_float32 and os.path.lexists(sidecar_path):
            sidecar_path.unlink()


def format_offset_notes(path: Path, offset: np.ndarray) -> list[str]:
    advice = f"add ({', '.join(f'{value:.15g}' for value in offset)}), stored in {get_offset_path(path).name}"
    return [f"holds only float32, so it has local coordinates; {advice}"] if offset.any() else []


def read_offset(path: Path) -> np.ndarray | None:
    sidecar_path = get_offset_path(path)
    if path.suffix.lower() not in FLOAT32_SUFFIXES or not os.path.lexists(sidecar_path):
        return None
    with wrap_read_errors(sidecar_path):
        stored = json.loads(sidecar_path.read_bytes())
        if stored["version"] > _VERSION:
            raise FormatError("was written by a newer Pointmend")
        return np.array(stored["offset"], float).reshape(3)
