"""Run events. The CLI prints them, the GUI plots them, and the run directory stores them by class and field name."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from pointmend.learning.runs.schema import parse_value

CONFIDENCE = 0.8  # of the interval of an `Estimate`


@dataclass(frozen=True)
class Started:
    step: int  # above 0 when resuming
    device: str
    scans: int


@dataclass(frozen=True)
class Step:
    step: int
    seconds: float  # elapsed run time, excluding pauses
    progress: float  # 0 to 1
    losses: dict[str, float]  # weighted terms; their sum is minimised
    stats: dict[str, float]  # other scalars that the method reports


@dataclass(frozen=True)
class Estimate:
    """The relative change in error from the source model, where -0.25 is 25% less, and its interval if known."""

    change: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Checkpoint:
    """A saved model. Step 0 is the source model. Each dictionary is keyed by category."""

    step: int
    seconds: float
    scores: dict[str, float]  # label-free score: the mean of `scan_scores`
    true_errors: dict[str, float]  # CD-L2 x 1e4 where ground truth exists; for display only
    chosen: dict[str, int]  # step of the currently selected checkpoint
    # Squared error on withheld points x 1e4, by validation scan name.
    scan_scores: dict[str, dict[str, float]] = field(default_factory=dict)
    estimates: dict[str, Estimate] = field(default_factory=dict)  # omits categories with too few scans


@dataclass(frozen=True)
class Notice:
    step: int
    message: str
    failure: bool = False  # part of the requested work failed


@dataclass(frozen=True)
class Finished:
    step: int
    seconds: float
    stopped: bool  # ended early, and can be resumed
    summary: str
    findings: list[str] = field(default_factory=list)  # sentences on the statistics that the method estimated
    diverged: bool = False  # ended early, because the loss or the weights were not finite


Event = Started | Step | Checkpoint | Notice | Finished
_EVENT_TYPES = {event_type.__name__: event_type for event_type in (Started, Step, Checkpoint, Notice, Finished)}


def to_json(event: Event) -> str:
    return json.dumps({"event": type(event).__name__, **asdict(event)})


def parse_event(fields: dict[str, Any]) -> Event:
    """Invert `to_json`, given its decoded `fields`. Raise TypeError or KeyError if they are invalid."""
    return parse_value(_EVENT_TYPES[fields.pop("event")], fields)
