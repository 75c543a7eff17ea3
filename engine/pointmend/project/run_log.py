"""A run's events, aggregated for charts and tables."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from pointmend.errors import PointmendError
from pointmend.learning.runs.directory import Run, RunMetadata, is_run
from pointmend.learning.runs.estimates import compute_true_changes
from pointmend.learning.runs.events import Checkpoint, Event, Finished, Notice, Started, Step

Curve = tuple[list[int], list[float]]  # steps and values


def _make_curves() -> dict[str, Curve]:
    return defaultdict(lambda: ([], []))


@dataclass
class RunLog:
    metadata: RunMetadata | None = None  # None until the run has started
    device: str = ""
    losses: dict[str, Curve] = field(default_factory=_make_curves)
    stats: dict[str, Curve] = field(default_factory=_make_curves)
    steps: list[Step] = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    finished_event: Finished | None = None
    error_message: str = ""

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Load the run in `directory`. A corrupt or newer-format run gives an empty log with `error_message` set."""
        log = cls()
        try:
            if is_run(directory):
                run = Run(directory)
                log.metadata = run.metadata
                for event in run.read_events():
                    log.add_event(event)
        except PointmendError as error:
            return cls(error_message=str(error))
        return log

    def add_event(self, event: Event) -> None:
        match event:
            case Started():
                self.device = event.device
            case Step():
                self.steps.append(event)
                for curves, values in ((self.losses, event.losses), (self.stats, event.stats)):
                    for name, value in values.items():
                        curves[name][0].append(event.step)
                        curves[name][1].append(value)
            case Checkpoint():
                self.checkpoints.append(event)
            case Notice():
                self.notices.append(event)
            case Finished():
                self.finished_event = event

    @property
    def is_finished(self) -> bool:
        return self.finished_event is not None and not self.finished_event.stopped

    @property
    def has_diverged(self) -> bool:
        return self.finished_event is not None and self.finished_event.diverged

    @property
    def progress(self) -> float:
        return 1.0 if self.is_finished else self.steps[-1].progress if self.steps else 0.0

    @property
    def seconds(self) -> float:
        return max((events[-1].seconds for events in (self.steps, self.checkpoints) if events), default=0.0)

    @property
    def selected_steps(self) -> dict[str, int]:
        return self.checkpoints[-1].chosen if self.checkpoints else {}

    def estimate_throughput(self) -> tuple[float, float] | None:
        """Return (steps per second, remaining seconds) over the last 60 steps, or None without progress."""
        recent = self.steps[-60:]
        if len(recent) < 2 or (progress := recent[-1].progress - recent[0].progress) <= 0:
            return None
        seconds = max(recent[-1].seconds - recent[0].seconds, 1e-9)
        return (len(recent) - 1) / seconds, (1 - recent[-1].progress) * seconds / progress

    def estimate_duration(self, step_count: int) -> float | None:
        """Return the estimated seconds for a similar run of `step_count` steps; setup and validation are fixed."""
        if len(self.steps) < 2:
            return None
        step_seconds = float(np.median(np.diff([step.seconds for step in self.steps])))
        return max(self.seconds - step_seconds * len(self.steps), 0) + step_seconds * step_count

    def compute_category_curves(self, *, ground_truth: bool) -> dict[str, Curve]:
        """Return the estimated change in error (true change if `ground_truth`) per checkpoint, in per cent.

        Both variants list the same categories in the same order, including empty ones, so that colours match.
        """
        names = {name for checkpoint in self.checkpoints for name in (*checkpoint.scores, *checkpoint.true_errors)}
        curves: dict[str, Curve] = {name: ([], []) for name in sorted(names)}
        for checkpoint in self.checkpoints:
            changes = (
                compute_true_changes([self.checkpoints[0], checkpoint], checkpoint.step)
                if ground_truth
                else {category: estimate.change for category, estimate in checkpoint.estimates.items()}
            )
            for category, change in changes.items():
                curves[category][0].append(checkpoint.step)
                curves[category][1].append(100 * change)
        return curves


def smooth_values(values: list[float], decay: float) -> np.ndarray:
    """Return the bias-corrected exponential moving average of `values`. `decay` is in [0, 1); 0 disables it."""
    kernel = decay ** np.arange(min(len(values), round(12 / (1 - decay))))
    return np.convolve(values, kernel)[: len(values)] / np.convolve(np.ones(len(values)), kernel)[: len(values)]


def compute_mean_curve(curves: dict[str, Curve]) -> Curve:
    """Return the mean of `curves` at each step."""
    by_step: dict[int, list[float]] = defaultdict(list)
    for steps, values in curves.values():
        for step, value in zip(steps, values, strict=True):
            by_step[step].append(value)
    return list(by_step), [sum(values) / len(values) for values in by_step.values()]
