"""Evaluation of a study's runs, and its result tables."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from pointmend import __version__
from pointmend.completion.scan import Scan
from pointmend.digests import compute_file_digest, compute_points_digest
from pointmend.errors import PointmendError, log_and_suppress
from pointmend.inference.model_set import open_model
from pointmend.learning.evaluation import compute_scan_metrics
from pointmend.learning.inputs import compute_scan_digest
from pointmend.learning.runs.checkpoints import resolve_checkpoint_step
from pointmend.learning.runs.directory import Run
from pointmend.learning.study import Study
from pointmend.project.reports.comparison import SOURCE_KEPT_KEY, Comparison, ModelScores
from pointmend.project.reports.run_summary import RunSummary
from pointmend.project.reports.tables import write_table, write_text
from pointmend.project.run_log import RunLog

TABLE_FILE_NAMES = ("table.csv", "table.tex", "table.html", "scans.csv")
ScanLoader = Callable[[], Scan]
# Calls a function on every scan, under a title. It may show progress, and report failures and continue.
ScanIterator = Callable[[Sequence[ScanLoader], Callable[[ScanLoader], object], str], object]


def _run_sequentially(scans: Iterable[ScanLoader], process: Callable[[ScanLoader], object], _: str) -> None:
    for scan in scans:
        process(scan)


def evaluate_study(study: Study, iterate_scans: ScanIterator = _run_sequentially) -> Comparison:
    """Score the source model and the finished runs, and write `TABLE_FILE_NAMES` into the study directory."""
    spec, categories = study.spec, dict[str, str | None]()
    score_model = partial(_score_model, study, iterate_scans, categories)
    models, summaries = [score_model("Source model", study.source_path)], []
    for variant in spec.variants:
        label = variant.label + ", last step" * (spec.checkpoint == "last")
        logs = [(run, RunLog.from_directory(run.directory)) for run in study.runs if run.variant == variant]
        steps = [log.checkpoints[-1].step if log.checkpoints and spec.checkpoint == "last" else None for _, log in logs]
        summaries.append(RunSummary.from_logs(label, [(log, step) for (_, log), step in zip(logs, steps, strict=True)]))
        if seeds := [score_model(run.label, run.directory) for run, log in logs if log.is_finished]:
            models.append(replace(ModelScores.from_seed_runs(label, seeds), note=summaries[-1].note))
    comparison = Comparison(categories, models, raw=spec.raw, runs=summaries)
    for name in TABLE_FILE_NAMES:
        write_table(study.directory / name, comparison, per_scan=name == "scans.csv")
    return comparison


def _score_model(
    study: Study, iterate_scans: ScanIterator, categories: dict[str, str | None], label: str, model_path: Path
) -> ModelScores:
    """Score `model_path` on the test scans. Metrics are cached on disk for resumed or extended studies."""
    spec, step, train_digests, weights_path = study.spec, None, set(), model_path
    if model_path.is_dir():
        run = Run(model_path)
        step = resolve_checkpoint_step(run, spec.checkpoint)
        weights_path = run.get_model_path(run.read_checkpoints()[-1].step)
        # Compare digests: a test scan may have the same name as a different training scan.
        train_digests = {(run.metadata.digests or {}).get(name) for name in run.metadata.trained}
    cache_name = f"{model_path.name}-{spec.checkpoint}" if model_path.is_dir() else model_path.stem
    path = study.directory / "scores" / f"{cache_name}{'-raw' * spec.raw}.json"
    weights_digest = compute_file_digest(weights_path)
    cached_metrics: dict[str, Any] = {}
    with log_and_suppress(OSError, ValueError, TypeError):
        cached_metrics = dict(json.loads(path.read_bytes()))
    get_models = cache(partial(open_model, model_path, spec.settings.get("device"), step=step))
    values, adapted_on = {}, set()

    def score_scan(load: ScanLoader) -> None:
        scan = load()
        digest = compute_scan_digest(scan)
        truth_digest = "" if scan.truth is None else compute_points_digest(scan.truth)
        if (cache_key := f"{digest} {truth_digest} {weights_digest} {__version__}") not in cached_metrics:
            completion = get_models().complete_scan(scan)
            metrics = compute_scan_metrics(scan, completion, raw=spec.raw) | {
                SOURCE_KEPT_KEY: get_models().uses_source_model(completion)
            }
            cached_metrics[cache_key] = {name: float(value) for name, value in metrics.items() if np.isfinite(value)}
        values[scan.name], categories[scan.name] = cached_metrics[cache_key], scan.category
        adapted_on.update([scan.name] * (digest in train_digests))

    try:
        iterate_scans(study.test_scans, score_scan, f"Scoring {label}")
    finally:
        with log_and_suppress(PointmendError):
            write_text(path, json.dumps(cached_metrics))
    return ModelScores(label, values, frozenset(adapted_on))
