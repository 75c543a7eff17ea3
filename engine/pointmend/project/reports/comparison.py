"""Per-category comparison of several models on the same scans, with bootstrap intervals of the changes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal, Self

import numpy as np

from pointmend.learning.runs.checkpoints import SOURCE_KEPT
from pointmend.learning.runs.directory import UNCATEGORISED
from pointmend.project.reports.run_summary import RunSummary

Subset = Literal["all", "held out", "adapted on"]
MEAN_LABEL = "Mean"
_RESAMPLE_COUNT = 1000


@dataclass(frozen=True)
class MetricDefinition:
    title: str
    unit: str
    help: str
    higher_is_better: bool = False
    needs_truth: bool = True

    @property
    def heading(self) -> str:
        return f"{self.title} {self.unit}".strip()

    @property
    def better(self) -> Literal["higher", "lower"]:
        return "higher" if self.higher_is_better else "lower"


_FIT_ONLY = "It measures only the fit to the scan: returning the scan unchanged would be perfect."
METRICS = {
    "cd_l2": MetricDefinition("CD-L2", "×10⁴", "Squared Chamfer distance to the truth. Lower is better."),
    "cd_l1": MetricDefinition("CD-L1", "×10³", "Mean distance to and from the truth. Lower is better."),
    "f1": MetricDefinition("F@1%", "", "F-score against the truth, within 1% of its size. Higher is better.", True),
    "f2": MetricDefinition("F@2%", "", "F-score against the truth, within 2% of its size. Higher is better.", True),
    "label_free": MetricDefinition(
        "Label-free score",
        "×10⁴",
        "Squared error on points withheld from the scan. Lower is better.",
        needs_truth=False,
    ),
    "ucd": MetricDefinition(
        "UCD", "×10⁴", f"Mean squared distance from the scan to the output. {_FIT_ONLY}", needs_truth=False
    ),
    "uhd": MetricDefinition(
        "UHD", "×10²", f"Greatest distance from the scan to the output. {_FIT_ONLY}", needs_truth=False
    ),
}
NO_TRUTH = (
    "These scans have no truth. UCD and UHD measure only the fit to the scan, not the completion; "
    "errors on withheld points test only the sides that the scans saw."
)


ScanMetrics = Mapping[str, Mapping[str, float]]  # by scan, then by metric
SOURCE_KEPT_KEY = "source_kept"  # key among a scan's metrics: 1 if the run used its source model for that scan


@dataclass(frozen=True)
class ModelScores:
    label: str
    values: ScanMetrics
    adapted_on: frozenset[str] = frozenset()
    seeds: Sequence[ScanMetrics] = ()  # per run, if `values` is the mean of several runs
    note: str = ""  # as in `RunSummary`

    @classmethod
    def from_seed_runs(cls, label: str, runs: Sequence["ModelScores"]) -> Self:
        """Return the mean of `runs`, which differ only in their seed, over the scans common to all."""
        seeds, values = [run.values for run in runs], {}
        for scan in filter(lambda scan: all(scan in seed_values for seed_values in seeds), seeds[0]):
            names = set.intersection(*(set(seed_values[scan]) for seed_values in seeds))
            values[scan] = {name: fmean(seed_values[scan][name] for seed_values in seeds) for name in names}
        return cls(label, values, frozenset().union(*(run.adapted_on for run in runs)), seeds * (len(seeds) > 1))

    def compute_source_fraction(self, scans: Sequence[str]) -> float:
        """Return the fraction of `scans` that were completed by the source model."""
        return fmean([self.values.get(scan, {}).get(SOURCE_KEPT_KEY, 0) for scan in scans] or [0])


@dataclass(frozen=True)
class ComparisonCell:
    mean: float
    change: tuple[float, float, float] | None  # per cent relative to the first model, and its 95% interval
    deviation: float | None  # standard deviation of the mean over seeds
    source_fraction: float  # see `ModelScores.compute_source_fraction`
    best: bool  # in its row, at the displayed precision


@dataclass(frozen=True)
class ComparisonRow:
    category: str
    scan_count: int
    cells: list[ComparisonCell]  # one per model


@dataclass(frozen=True)
class Comparison:
    """Scores of several models on their common scans. `models[0]` is the baseline."""

    categories: Mapping[str, str | None]  # by scan
    models: Sequence[ModelScores]
    subset: Subset = "all"
    raw: bool = False  # the values score the raw network output, as published results do
    runs: Sequence[RunSummary] = ()  # including those that have no scores

    @property
    def output(self) -> str:
        return "raw output" if self.raw else "finished completions"

    def format_heading(self, metric: str) -> str:
        return METRICS[metric].heading + f" of the {self.output}" * METRICS[metric].needs_truth

    def get_labels(self, metric: str) -> list[str]:
        """Return the model labels, with their notes and a suffix where a run used its source model for every scan."""
        scans = self.list_scans(metric)
        return [
            model.label
            + f" ({SOURCE_KEPT})" * (model.compute_source_fraction(scans) >= 1)
            + f" ({model.note})" * bool(model.note)
            for model in self.models
        ]

    def get_role(self, scan: str) -> Subset:
        return "adapted on" if any(scan in model.adapted_on for model in self.models) else "held out"

    def get_category(self, scan: str) -> str:
        return self.categories[scan] or UNCATEGORISED

    def list_scans(self, metric: str) -> list[str]:
        return [
            scan
            for scan in self.categories
            if all(metric in model.values.get(scan, ()) for model in self.models)
            and self.subset in ("all", self.get_role(scan))
        ]

    def get_value_matrix(self, scans: Sequence[str], metric: str) -> np.ndarray:
        """Return the (scans, models) values of `metric`."""
        values = [[model.values[scan][metric] for model in self.models] for scan in scans]
        return np.array(values, float).reshape(len(scans), len(self.models))

    def list_metrics(self) -> list[str]:
        """Return the metrics that have values. The estimates of `runs` replace the label-free score."""
        metrics = [metric for metric in METRICS if not (metric == "label_free" and self.runs)]
        return [metric for metric in metrics if self.models and self.list_scans(metric)]

    def rows(self, metric: str) -> list[ComparisonRow]:
        """Return a row per category and, for several, their unweighted mean. Intervals use a paired bootstrap."""
        groups = defaultdict(list)
        for scan in self.list_scans(metric):
            groups[self.get_category(scan)].append(scan)
        rng, rows, means, resampled = np.random.default_rng(0), [], [], []
        for category, scans in sorted(groups.items()):
            values = self.get_value_matrix(scans, metric)
            runs = (model.seeds or [model.values] for model in self.models)
            means.append(
                [np.array([fmean(seed[scan][metric] for scan in scans) for seed in model_runs]) for model_runs in runs]
            )
            resampled.append(
                np.array(
                    [values[rng.integers(len(scans), size=len(scans))].mean(axis=0) for _ in range(_RESAMPLE_COUNT)]
                )
            )
            rows.append(self._make_row(metric, category, scans, means[-1], resampled[-1] if len(scans) > 1 else None))
        if len(rows) > 1:
            overall = [np.mean(model_means, axis=0) for model_means in zip(*means, strict=True)]
            resampled_mean = np.mean(resampled, axis=0) if any(row.scan_count > 1 for row in rows) else None
            rows.append(self._make_row(metric, MEAN_LABEL, self.list_scans(metric), overall, resampled_mean))
        return rows

    def _make_row(
        self,
        metric: str,
        category: str,
        scans: Sequence[str],
        seeds: Sequence[np.ndarray],
        resampled: np.ndarray | None,
    ) -> ComparisonRow:
        """Build one row from `seeds`, each model's per-seed means.

        `resampled` is (resamples, models), or None for a single scan, which has no interval.
        """
        means = [float(seed_values.mean()) if np.ptp(seed_values) else float(seed_values[0]) for seed_values in seeds]
        if resampled is not None:
            resampled = resampled + _sample_seed_errors(seeds)
        width_factor = _compute_width_factor(len(scans), len(set(map(self.get_category, scans))))
        best = (max if METRICS[metric].higher_is_better else min)(means)
        tied, cells = [format_number(mean) == format_number(best) for mean in means], []
        for index, (model, mean) in enumerate(zip(self.models, means, strict=True)):
            low = high = float("nan")
            if resampled is not None and resampled[:, 0].all():
                low, high = _to_percent_change(np.quantile(resampled[:, index] / resampled[:, 0], (0.025, 0.975)))
            change = (
                _widen_interval(_to_percent_change(mean / means[0]), low, high, width_factor)
                if index and means[0]
                else None
            )
            deviation = float(seeds[index].std(ddof=1)) if model.seeds else None
            source_fraction = model.compute_source_fraction(scans)
            cells.append(
                ComparisonCell(
                    mean,
                    change,
                    deviation,
                    source_fraction,
                    tied[index] and not all(tied) and (source_fraction < 1 or not tied[0]),
                )
            )
        return ComparisonRow(category, len(scans), cells)


def _sample_seed_errors(seeds: Sequence[np.ndarray]) -> np.ndarray:
    """Return (resamples, models) errors of each mean over `seeds`, from Student's t: seeds are too few to bootstrap."""
    from scipy.special import stdtrit

    quantiles = (np.arange(_RESAMPLE_COUNT) + 0.5) / _RESAMPLE_COUNT  # stratified, so that the tails are exact
    rng, errors = np.random.default_rng(1), np.zeros((_RESAMPLE_COUNT, len(seeds)))
    for index, seed_values in enumerate(seeds):
        if len(seed_values) > 1:
            errors[:, index] = (
                stdtrit(len(seed_values) - 1, rng.permutation(quantiles))
                * seed_values.std(ddof=1)
                / np.sqrt(len(seed_values))
            )
    return errors


def _compute_width_factor(scan_count: int, category_count: int) -> float:
    """Return the ratio of Student's interval to the normal one, to correct the small-sample bootstrap's bias."""
    from scipy.special import ndtri, stdtrit

    dof = max(scan_count - category_count, 1)
    return float(np.sqrt(scan_count / dof) * stdtrit(dof, 0.975) / ndtri(0.975))


def _widen_interval(change: float, low: float, high: float, factor: float) -> tuple[float, float, float]:
    return change, max(change + factor * (low - change), -100.0), change + factor * (high - change)


def _to_percent_change(ratio: float | np.ndarray) -> Any:
    """Return `ratio` as a percentage change, rounded so that equal models give exactly 0."""
    return (np.round(100 * (ratio - 1), 9) + 0.0).tolist()


def classify_change(cell: ComparisonCell, metric: str) -> Literal["better", "worse", ""]:
    """Return "better" or "worse" if the interval of `cell.change` excludes zero, else ""."""
    if cell.change is None or not cell.change[1] * cell.change[2] > 0:
        return ""
    return "better" if (cell.change[0] > 0) == METRICS[metric].higher_is_better else "worse"


def format_number(value: float, reference: float | None = None) -> str:
    """Format `value` with 3, 2 or 0 decimals, by the magnitude of `reference` (default: `value`)."""
    magnitude = abs(value if reference is None else reference)
    return f"{value:.{3 if magnitude < 1 else 2 if magnitude < 100 else 0}f}"


def format_change(cell: ComparisonCell) -> str:
    if cell.change is None:
        return ""
    change, low, high = cell.change
    if change == 0 and not low < high:
        return SOURCE_KEPT if cell.source_fraction >= 1 else "none"
    return f"{change:+.1f}%" + ("" if np.isnan(low) else f" [{low:+.1f}, {high:+.1f}]")
