"""The cost, outcome and estimated gain of the runs in a comparison."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Self

from pointmend.learning.runs.estimates import average_estimates, compute_true_changes, get_selected_estimates
from pointmend.learning.runs.events import Estimate
from pointmend.project.run_log import RunLog

_OVERRUN_FACTOR, _OVERRUN_SECONDS = 1.1, 5  # tolerance on the time budget


@dataclass(frozen=True)
class RunSummary:
    """The mean of runs that differ only in their seed."""

    label: str
    note: str = ""  # on the runs that diverged, did not finish or exceeded their budget
    seconds: float | None = None  # including preparation; None if no run has a checkpoint
    step_count: int | None = None
    estimates: Mapping[str, Estimate] = field(default_factory=dict)  # by category
    true_changes: Mapping[str, float] = field(default_factory=dict)  # on the run's validation scans

    @classmethod
    def from_logs(cls, label: str, runs: Sequence[tuple[RunLog, int | None]]) -> Self:
        """`runs` has each log with a checkpoint step, or None for its selected checkpoints.

        Unfinished runs are left out of the means, unless all are unfinished.
        """
        counts = Counter(problem for log, _ in runs if (problem := _describe_problem(log)))
        note = ", ".join(
            problem if count == len(runs) else f"{count} of {len(runs)} seeds {problem}"
            for problem, count in counts.items()
        )
        runs = [run for run in runs if run[0].is_finished] or [run for run in runs if run[0].checkpoints]
        if not runs:
            return cls(label, note)
        estimates = [get_selected_estimates(log.checkpoints, step) for log, step in runs]
        changes = [compute_true_changes(log.checkpoints, step) for log, step in runs]
        return cls(
            label,
            note,
            fmean(log.seconds for log, _ in runs),
            round(fmean(len(log.steps) for log, _ in runs)),
            {name: average_estimates(seed[name] for seed in estimates) for name in _get_common_keys(estimates)},
            {name: fmean(seed[name] for seed in changes) for name in _get_common_keys(changes)},
        )


def _get_common_keys(mappings: Sequence[Mapping[str, object]]) -> list[str]:
    return [key for key in mappings[0] if all(key in mapping for mapping in mappings)]


def _describe_problem(log: RunLog) -> str:
    if not log.is_finished:
        return "lost" if log.error_message else "unfinished"
    if log.has_diverged:
        return "diverged"
    settings = log.metadata.settings if log.metadata else {}
    is_timed = "minutes" in settings and not settings.get("steps") and not settings.get("epochs")
    return "over time" * (is_timed and log.seconds > _OVERRUN_FACTOR * 60 * settings["minutes"] + _OVERRUN_SECONDS)


def select_best_run[Key](logs: Mapping[Key, RunLog]) -> Key | None:
    """Return the key of the finished run with the lowest estimated error, or None if no run has finished."""
    ranks = {key: (log.has_diverged, _compute_mean_change(log)) for key, log in logs.items() if log.is_finished}
    return min(ranks, key=ranks.__getitem__, default=None)


def _compute_mean_change(log: RunLog) -> float:
    changes = [estimate.change for estimate in get_selected_estimates(log.checkpoints).values()]
    return sum(changes) / max(len(log.selected_steps), 1)
