"""Completion metrics per scan and per category."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from pointmend.completion.pipeline import preprocess_for_model
from pointmend.completion.result import Completion
from pointmend.completion.scan import Scan
from pointmend.geometry.box import compute_min_upright_box
from pointmend.geometry.frame import get_axis_frame
from pointmend.geometry.metrics import (
    METRIC_POINT_COUNT,
    TruthMetrics,
    compute_fidelity_metrics,
    compute_truth_metrics,
    downsample_cloud,
)
from pointmend.inference.model_set import ModelSet
from pointmend.learning.runs.directory import UNCATEGORISED
from pointmend.learning.validation_cases import compute_scan_errors, make_occlusion_cases
from pointmend.networks.model import Model

Metrics = dict[str, float]
_DENSE_TRUTH_POINT_COUNTS = (8192, 16384)  # ground-truth point counts of ShapeNet-55 and PCN


def compute_object_size(scan: Scan, completion: Completion) -> float:
    """Return the length that normalises distances: 1 if `scan.aligned`, else the minimal upright box's diagonal.

    The box encloses `scan.truth`, or `completion.raw` if that is None.
    """
    if scan.aligned:
        return 1.0
    complete_points = downsample_cloud((completion.raw if scan.truth is None else scan.truth).points)
    return compute_min_upright_box(complete_points @ get_axis_frame(scan.up).T).diagonal


def evaluate_against_truth(scan: Scan, completion: Completion, *, raw: bool = False) -> TruthMetrics:
    """Score `completion.cloud`; with `raw`, score `completion.raw` at the dataset's point count, as the papers do."""
    assert scan.truth is not None
    point_count = (
        len(scan.truth) if raw and scan.aligned and len(scan.truth) in _DENSE_TRUTH_POINT_COUNTS else METRIC_POINT_COUNT
    )
    prediction = completion.raw if raw else completion.cloud
    return compute_truth_metrics(prediction.world, scan.truth.world, compute_object_size(scan, completion), point_count)


def compute_true_error(scan: Scan, completion: Completion) -> float:
    """Return the CD-L2 between `completion` and `scan.truth`."""
    return evaluate_against_truth(scan, completion).cd_l2


def compute_scan_metrics(
    scan: Scan, completion: Completion, model: Model | None = None, *, raw: bool = False
) -> Metrics:
    """Return ucd, uhd and uncertainty; with `scan.truth` also cd_l1, cd_l2, f1 and f2; with `model` also label_free."""
    size, metrics = compute_object_size(scan, completion), Metrics()
    if scan.truth is not None:
        metrics |= evaluate_against_truth(scan, completion, raw=raw)._asdict()
    metrics |= compute_fidelity_metrics(completion.raw.points, scan.cloud.points, size)._asdict()
    if model is not None:
        cases = make_occlusion_cases(preprocess_for_model(scan, model).observation, 2, model.measured.point_filter)
        metrics["label_free"] = compute_scan_errors({scan.name: cases}, model)[scan.name]
    return metrics | {"uncertainty": completion.uncertainty}


def average_metrics(rows: Iterable[Mapping[str, float]]) -> Metrics:
    """Return the mean of each metric over the `rows` that contain it."""
    columns: dict[str, list[float]] = {}
    for row in rows:
        for name, value in row.items():
            columns.setdefault(name, []).append(value)
    return {name: float(np.mean(values)) for name, values in columns.items()}


@dataclass
class Evaluation:
    """Accumulates the metrics of one model."""

    model: ModelSet
    raw: bool = False  # score the raw network output, as the papers do

    def __post_init__(self) -> None:
        self.scans: dict[str, Metrics] = {}
        self._uses_source: dict[str, bool] = {}
        self._names_by_category: dict[str, list[str]] = {}

    def add_completion(self, scan: Scan, completion: Completion) -> None:
        self.scans[scan.name] = compute_scan_metrics(
            scan, completion, self.model.get_model(scan.category), raw=self.raw
        )
        self._uses_source[scan.name] = self.model.uses_source_model(completion)
        self._names_by_category.setdefault(scan.category or UNCATEGORISED, []).append(scan.name)

    @property
    def categories(self) -> dict[str, Metrics]:
        return {
            category: average_metrics(self.scans[name] for name in names)
            for category, names in sorted(self._names_by_category.items())
        }

    @property
    def source_kept(self) -> dict[str, float]:
        """Per category, the fraction of scans that a run completed with its source model."""
        return {
            category: float(np.mean([self._uses_source[name] for name in names]))
            for category, names in sorted(self._names_by_category.items())
        }

    @property
    def mean(self) -> Metrics:
        """Mean over categories, as in the papers."""
        return average_metrics(self.categories.values())
