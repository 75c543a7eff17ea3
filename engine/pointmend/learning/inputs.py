"""A run's inputs other than its settings, and the digests that identify its data on resuming."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from pointmend.completion.scan import Scan
from pointmend.digests import compute_file_digest, compute_points_digest
from pointmend.errors import PointmendError
from pointmend.formats.collection import parse_split
from pointmend.formats.datasets.entry import ScanEntry
from pointmend.formats.datasets.pack import list_scans
from pointmend.formats.units import METRES_PER_UNIT
from pointmend.geometry.frame import Up
from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.schema import CORRUPT_FILE_ERRORS, parse_value

_RELOCATABLE_INPUTS = ("data", "truth", "source")  # these paths may change; their content is checked by digest


@dataclass(frozen=True)
class RunInputs:
    """Fields are named after the CLI options. Paths are absolute; None means not provided."""

    data: str | None = None  # the scans to adapt to, or the meshes or pairs to train on
    truth: str | None = None
    source: str | None = None
    model: str | None = None
    network: str | None = None
    category: str | None = None
    up: Up | None = None
    aligned: bool | None = None
    units: str | None = None
    split: str | None = None
    columns: list[str] | None = None

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Make paths absolute, and ignore keys of `options` that are not fields."""
        values: dict[str, Any] = {field.name: options.get(field.name) or None for field in fields(cls)}
        for name in (*_RELOCATABLE_INPUTS, "model"):
            if values[name] and (name, values[name]) != ("model", "source"):
                values[name] = os.path.abspath(values[name])  # noqa: PTH100
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def merge_stored(self, run: Run) -> Self:
        """Return these inputs with unset fields filled from `run`. Raise if they conflict with the stored values."""
        stored = run.metadata.inputs or {}
        try:
            parse_value(RunInputs, stored)
        except CORRUPT_FILE_ERRORS as error:
            raise PointmendError(f"{run.directory / 'run.json'}: is damaged") from error
        for name, value in self.to_dict().items():
            stored_value = stored.get(name, value)
            relocated = name == "model" and stored_value != "source" and not Path(stored_value).exists()
            if stored_value != value and name not in _RELOCATABLE_INPUTS and not relocated:
                raise PointmendError(
                    f"{run.directory}: was started with --{name} {stored_value}, so it cannot go on with {value}"
                )
        return self.from_options(**stored | self.to_dict())

    def list_scan_loaders(self, *, with_truth: bool = False) -> list[Callable[[], Scan]]:
        """Return a loader for each scan in `data` that is not held out for testing."""
        if self.data is None:
            raise PointmendError("give the scans to adapt to; a run remembers them only if they were a file or folder")
        entries = list_scans(Path(self.data), to_optional_path(self.truth), split=self.split, columns=self.columns)
        return [
            partial(self.load_scan, entry, with_truth or bool(self.truth)) for entry in entries if not entry.held_out
        ]

    def load_scan(self, entry: ScanEntry, with_truth: bool) -> Scan:
        scan = Scan.from_entry(
            entry, category=self.category, up=self.up, aligned=bool(self.aligned), with_truth=with_truth
        )
        return (
            replace(scan, cloud=replace(scan.cloud, metres_per_unit=METRES_PER_UNIT[self.units]))
            if self.units
            else scan
        )


def to_optional_path(path: str | None) -> Path | None:
    return None if path is None else Path(path)


def compute_scan_digest(scan: Scan) -> str:
    """Hash the points, category and frame of `scan`. Feedback is excluded, because it may change during a run."""
    cloud = scan.cloud
    frame = scan.up, scan.aligned, scan.box, cloud.sensor, cloud.metres_per_unit
    return _compute_digest([compute_points_digest(cloud), scan.category, *frame])


def compute_source_digest(path: Path | None, truth: Path | None = None, *options: object) -> str:
    """Hash `options` and the content of the files that `open_source` reads, independently of their location."""
    entries = [entry for entry in list_scans(path, truth) if not entry.held_out] if path else []
    files = dict.fromkeys(file for entry in entries for file in (entry.path, entry.truth_path) if file)
    return _compute_digest(
        [[entry.category for entry in entries], [compute_file_digest(file) for file in files], options]
    )


def check_digests(run: Run, digests: dict[str, str]) -> None:
    """Raise if `digests` differs from the stored digests, since earlier checkpoints were trained on that data."""
    if changed := [name for name, digest in (run.metadata.digests or {}).items() if digests.get(name) != digest]:
        suffix = f" and {len(changed) - 1} more" * (len(changed) > 1)
        raise PointmendError(
            f"{run.directory}: cannot be resumed, as the points, category, up axis, box or units of"
            f" {changed[0]}{suffix}"
            " are not what it started with; put them back, or start a new run"
        )


def format_leak_notice(names: Iterable[str]) -> str:
    """Return a data-leakage warning if any of `names` is inside a test directory, else an empty string."""
    count = sum("test" in map(parse_split, name.split("/")[:-1]) for name in names)
    return f"Scans in a test folder ({count:,}) are learned from, so they are no fair test of the result." * bool(count)


def _compute_digest(parts: Iterable) -> str:
    text = json.dumps(parts, default=lambda value: value.tolist() if hasattr(value, "tolist") else vars(value))
    return hashlib.sha256(text.encode()).hexdigest()[:12]
