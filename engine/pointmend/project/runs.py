"""Project records for runs and models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pointmend.geometry.frame import Axis
from pointmend.project.records import Record
from pointmend.project.scans import ScanRecord

SUPERVISED_METHOD = "supervised"  # the method of runs that train a source model


@dataclass(frozen=True)
class ModelId:
    """The built-in model, an imported one, a run's result, or one of its checkpoints."""

    kind: Literal["builtin", "imported", "run"] = "builtin"
    key: str = ""
    step: int | None = None  # None for the run's selected checkpoints

    def __str__(self) -> str:
        return f"{self.kind}:{self.key}:{'' if self.step is None else self.step}"


@dataclass(frozen=True)
class ModelRecord(Record, kind="model"):
    """An imported model. Its key is the stem of its file."""

    label: str


@dataclass(frozen=True)
class SourceModelRecord(Record, kind="source"):
    """The project's source model."""

    model: ModelId


@dataclass(frozen=True)
class RunSpec:
    """The method, settings and inputs of a run."""

    method: str
    settings: dict[str, bool | int | float | str]
    source: ModelId | None = None  # the model to adapt; None trains a source model
    scans: tuple[str, ...] = ()
    data: Path | None = None  # meshes or pairs: the training data, or a method's source-domain data
    network: str | None = None
    up: Axis | None = None  # up axis of `data`
    resumable: bool = True
    start: ModelId | None = None  # initial weights for training, instead of a new `network`

    @property
    def initial_model(self) -> ModelId | None:
        return self.source or self.start


@dataclass(frozen=True)
class RunRecord(Record, kind="run"):
    """A run. Its key is the name of the run directory, which contains all other data."""

    label: str
    created: float  # seconds since the epoch
    plan: RunSpec


@dataclass(frozen=True, eq=False)
class RunScans(Record, kind="run scans"):
    """An unfinished run's scan records at its start, so that later edits do not prevent resuming it."""

    scans: tuple[tuple[str, ScanRecord], ...]


@dataclass(frozen=True)
class DeletedRun(Record, kind="discarded"):
    """Tombstone of a deleted run. Its directory remains until the project closes, to allow undo."""


@dataclass(frozen=True)
class ScoreRecord(Record, kind="score"):
    """One scan's metrics under one model, keyed "model/scan". Stale if `stamp` is not the current cache key."""

    stamp: str
    values: dict[str, float]
