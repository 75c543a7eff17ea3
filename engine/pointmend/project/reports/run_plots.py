"""Charts of one run, or of several overlaid. `logs` maps run names to logs."""

from collections.abc import Mapping
from dataclasses import replace

from pointmend.learning.runs.checkpoints import SOURCE_KEPT
from pointmend.learning.runs.estimates import compute_true_changes, format_estimate, get_selected_estimates
from pointmend.learning.runs.events import Estimate
from pointmend.project.reports.colors import get_series_color
from pointmend.project.reports.plots import Plot, Series, SeriesStyle
from pointmend.project.run_log import Curve, RunLog, compute_mean_curve, smooth_values

_BETTER = {"discriminator accuracy": "nearer 0.5", "vote disagreement": "lower"}


def _make_series(curves: Mapping[str, Curve], smoothing: float, style: SeriesStyle = "line") -> list[Series]:
    return [
        Series(name, steps[:], smooth_values(values, smoothing), get_series_color(index), style)
        for index, (name, (steps, values)) in enumerate(curves.items(), 1)
        if steps
    ]


def _compute_total_loss(log: RunLog) -> Curve:
    return [step.step for step in log.steps], [sum(step.losses.values()) for step in log.steps]


def make_loss_plot(logs: Mapping[str, RunLog], smoothing: float) -> Plot:
    """Return a plot of one run's loss terms, or of several runs' total losses."""
    first, *others = logs.values()
    curves = {name: _compute_total_loss(log) for name, log in logs.items()} if others else first.losses
    return Plot(
        "Loss", _make_series(curves, smoothing), "Step", "Weighted loss" + ", smoothed" * bool(smoothing), "lower"
    )


def make_stat_plot(logs: Mapping[str, RunLog], stat: str, smoothing: float) -> Plot:
    curves = {name: log.stats.get(stat, ([], [])) for name, log in logs.items()}
    return Plot(
        stat.capitalize(), _make_series(curves, smoothing), "Step", "Smoothed" * bool(smoothing), _BETTER.get(stat, "")
    )


def make_checkpoint_plot(logs: Mapping[str, RunLog], *, ground_truth: bool) -> Plot:
    """Return a plot of the estimated change in error (true change if `ground_truth`) at each checkpoint.

    One run gets a curve per category, with a star and the interval at the selected checkpoint; several get their means.
    """
    first, *others = logs.values()
    curves = {name: log.compute_category_curves(ground_truth=ground_truth) for name, log in logs.items()}
    if others:
        means = {name: compute_mean_curve(run_curves) for name, run_curves in curves.items()}
        series = _make_series(means, 0, "dotted line")
    else:
        series = _mark_selection(_make_series(next(iter(curves.values())), 0, "dotted line"), first, ground_truth)
    title = "True change in error" if ground_truth else "Estimated change in error"
    return Plot(title, series, "Step", "% from the source model", "lower")


def _mark_selection(curves: list[Series], log: RunLog, ground_truth: bool) -> list[Series]:
    """Return `curves`, named with their selected checkpoints' changes, followed by a star and an interval for each."""
    estimates = (
        {name: Estimate(change) for name, change in compute_true_changes(log.checkpoints).items()}
        if ground_truth
        else get_selected_estimates(log.checkpoints)
    )
    named, markers = [], []
    for curve in curves:
        if (estimate := estimates.get(curve.name)) is None:
            named.append(curve)
            continue
        step = log.selected_steps[curve.name]
        named.append(replace(curve, name=f"{curve.name}: {format_estimate(estimate) if step else SOURCE_KEPT}"))
        markers.append(Series(curve.name, [step], [100 * estimate.change], curve.color, "stars", in_legend=False))
        if estimate.low is not None and estimate.high is not None and step:
            bounds = [100 * estimate.low, 100 * estimate.high]
            markers.append(Series(f"{curve.name} interval", [step, step], bounds, curve.color, in_legend=False))
    return named + markers + [Series("chosen checkpoint", [], [], get_series_color(0), "stars")] * bool(markers)
