"""A run's estimated change in error, and its wording. Every interface displays it through this module."""

import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from pointmend.learning.runs.directory import UNCATEGORISED
from pointmend.learning.runs.events import CONFIDENCE, Checkpoint, Estimate

_PLURAL_RULES = (
    ("s$", "s"),
    ("(x|ch|sh)$", r"\1es"),
    ("([^aeiou])y$", r"\1ies"),
    ("lf$", "lves"),
    ("([a-z])$", r"\1s"),
)


def get_selected_estimates(checkpoints: Sequence[Checkpoint], step: int | None = None) -> dict[str, Estimate]:
    """Return per category the estimate of the checkpoint at `step`, by default of the category's selected one."""
    return {
        category: checkpoint.estimates[category]
        for category, checkpoint in _get_selected_checkpoints(checkpoints, step).items()
        if category in checkpoint.estimates
    }


def compute_true_changes(checkpoints: Sequence[Checkpoint], step: int | None = None) -> dict[str, float]:
    """Like `get_selected_estimates`, but return the relative change in CD-L2 of the categories with ground truth."""
    return {
        category: checkpoint.true_errors[category] / source_error - 1
        for category, checkpoint in _get_selected_checkpoints(checkpoints, step).items()
        if (source_error := checkpoints[0].true_errors.get(category)) and category in checkpoint.true_errors
    }


def _get_selected_checkpoints(checkpoints: Sequence[Checkpoint], step: int | None) -> dict[str, Checkpoint]:
    by_step = {checkpoint.step: checkpoint for checkpoint in checkpoints}
    selected_steps = checkpoints[-1].chosen if checkpoints else {}
    steps = selected_steps if step is None else dict.fromkeys(selected_steps, step)
    return {category: by_step[step] for category, step in steps.items() if step in by_step}


def average_estimates(estimates: Iterable[Estimate]) -> Estimate:
    """Return the mean of `estimates`. Their bounds are averaged too, because their errors are correlated."""
    estimates = list(estimates)
    lows, highs = (
        [bound for estimate in estimates if (bound := getattr(estimate, name)) is not None] for name in ("low", "high")
    )
    change = fmean(estimate.change for estimate in estimates)
    return Estimate(change, fmean(lows), fmean(highs)) if len(lows) == len(estimates) else Estimate(change)


def format_percent(change: float) -> str:
    return f"{percent:+}%" if (percent := round(100 * change)) else "0%"


def format_estimate(estimate: Estimate) -> str:
    """Return `estimate` for a table cell or a legend, such as "-66% (-76% to -52%)"."""
    return format_percent(estimate.change) + _format_interval(estimate)


def format_estimates(estimates: Mapping[str, Estimate]) -> str:
    return ", ".join(f"{category} {format_estimate(estimate)}" for category, estimate in estimates.items())


def format_changes(changes: Mapping[str, float]) -> str:
    return format_estimates({category: Estimate(change) for category, change in changes.items()})


def _format_interval(estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None or estimate.low == estimate.high:
        return ""
    return f" ({format_percent(estimate.low)} to {format_percent(estimate.high)})"


def format_summary(checkpoints: Sequence[Checkpoint]) -> str:
    """Describe the estimated and true changes of the selected `checkpoints`, and where the source model is kept."""
    if not checkpoints:
        return "No step was trained."
    last = checkpoints[-1]
    if not last.scores:
        return f"Trained for {last.step} steps."
    estimates, true_changes = get_selected_estimates(checkpoints), compute_true_changes(checkpoints)
    adapted = [category for category, step in last.chosen.items() if step]
    unadapted = [category for category in last.chosen if category not in adapted]
    estimated = {name: estimates[name] for name in adapted if name in estimates}
    uncertain = {name: item for name, item in estimated.items() if item.change < 0 <= (item.high or -1)}
    certain = {name: item for name, item in estimated.items() if name not in uncertain}
    measured = {name: Estimate(true_changes[name]) for name in adapted if name in true_changes}
    sentences = [f"Estimated error {_describe_changes(certain)}."] if certain else []
    if uncertain:
        sentences.append(f"The adapted model is used, but its gain is uncertain, for {format_estimates(uncertain)}.")
    if measured:
        sentences.append(f"True error {_describe_changes(measured)}.")
    groups = {
        "There are too few distinct scans to estimate the change for {}.": [
            name for name in adapted if name not in estimated
        ],
        f"The source model is kept for {{}}: no gain lay beyond its {CONFIDENCE:.0%} interval.": [
            name for name in unadapted if name in last.estimates
        ],
        "The source model is kept for {}: there are too few distinct scans to show a gain.": [
            name for name in unadapted if name not in last.estimates
        ],
    }
    sentences += [template.format(_format_categories(names)) for template, names in groups.items() if names]
    return " ".join(sentences)


def _describe_changes(estimates: Mapping[str, Estimate]) -> str:
    phrases, previous_verb = [], ""
    for category, estimate in sorted(estimates.items(), key=lambda item: item[1].change > 0):
        verb = "rose " if estimate.change > 0 else "fell "
        phrases.append(
            f"{verb * (verb != previous_verb)}{abs(round(100 * estimate.change))}%"
            f" for {_format_plural(category)}{_format_interval(estimate)}"
        )
        previous_verb = verb
    return _join_phrases(phrases)


def _format_categories(categories: Sequence[str]) -> str:
    return _join_phrases([_format_plural(category) for category in categories])


def _format_plural(category: str) -> str:
    if category == UNCATEGORISED:
        return "scans without a category"
    for pattern, replacement in _PLURAL_RULES:
        if re.search(pattern, category):
            return re.sub(pattern, replacement, category)
    return f"{category} scans"


def _join_phrases(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
