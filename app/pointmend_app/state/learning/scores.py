"""Per-scan metrics for each model, computed in the background and stored in the project."""

import logging
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace

from PySide6.QtCore import QObject, Signal

from pointmend.errors import PointmendError
from pointmend.learning.variants import strip_seed_suffix
from pointmend.project.annotations.records import FrozenCompletion
from pointmend.project.records import Edit
from pointmend.project.reports.comparison import SOURCE_KEPT_KEY, Comparison, ModelScores, Subset
from pointmend.project.reports.run_summary import RunSummary
from pointmend.project.results import ModelSpec, ResultCache
from pointmend.project.runs import ModelId, RunSpec, ScoreRecord
from pointmend.project.scans import Recipe
from pointmend.project.text import format_count
from pointmend_app.state.jobs import Job
from pointmend_app.state.learning.models import ModelController
from pointmend_app.state.learning.runs import RunController
from pointmend_app.state.messages import Message
from pointmend_app.state.workspace import Workspace

_log = logging.getLogger(__name__)
_SAVE_INTERVAL_SECONDS = 2
_CORRECTED_PREFIX = "corrected/"  # replaces the model ID in a score's key
_RAW_PREFIX = "raw_"  # of the names of raw-output metrics


@dataclass(frozen=True)
class _ScoreTask:
    key: str
    cache_key: str
    snapshot: Recipe
    model: ModelSpec
    baseline: ModelSpec | None  # reference model for the "change" metric
    corrected: bool = False  # score the user-corrected completion instead of the model's


def _make_score_key(model: ModelSpec, snapshot: Recipe) -> str:
    """Return the score's cache key. Its suffix invalidates stored scores of earlier definitions."""
    return f"{model.make_cache_key(snapshot)} v3"


def _compute_values(results: ResultCache, task: _ScoreTask) -> dict[str, float]:
    from pointmend.learning.evaluation import compute_scan_metrics, evaluate_against_truth

    scan, completion = results.get_scan(task.snapshot), results.get_completion(task.snapshot, task.model)
    if task.corrected:
        return compute_scan_metrics(scan, results.get_final_completion(task.snapshot, task.model, None)) | {
            SOURCE_KEPT_KEY: 0.0
        }
    values = results.compute_metrics(task.snapshot, task.model, task.baseline)
    raw = {} if scan.truth is None else evaluate_against_truth(scan, completion, raw=True)._asdict()
    values |= {_RAW_PREFIX + name: value for name, value in raw.items() if name in values}
    return values | {SOURCE_KEPT_KEY: float(results.get_models(task.model).uses_source_model(completion))}


def _select_raw_values(values: Mapping[str, float]) -> dict[str, float]:
    return {name: values.get(_RAW_PREFIX + name, value) for name, value in values.items()}


def _run_tasks(results: ResultCache, tasks: Sequence[_ScoreTask]) -> Generator[float | Edit, None, list[str]]:
    errors, edit, saved_at = [], Edit("Measure"), time.monotonic()
    for index, task in enumerate(tasks):
        yield index / len(tasks)
        try:
            edit.put_record(task.key, ScoreRecord(task.cache_key, _compute_values(results, task)))
        except PointmendError as error:
            errors.append(str(error))
        if time.monotonic() - saved_at > _SAVE_INTERVAL_SECONDS:
            yield edit
            edit, saved_at = Edit("Measure"), time.monotonic()
    yield edit
    return list(dict.fromkeys(errors))


class ScoreController(QObject):
    changed = Signal()

    def __init__(self, workspace: Workspace, runs: RunController, models: ModelController) -> None:
        super().__init__(workspace)
        self._workspace, self._runs, self._models = workspace, runs, models
        self._job: Job | None = None
        self._requests: list[tuple[Sequence[ModelId], Sequence[str] | None, Callable[[], object] | None]] = []

    @property
    def is_measuring(self) -> bool:
        return self._job in self._workspace.measure_worker.jobs

    @property
    def best_model(self) -> ModelId:
        """The adapted model if it is final, else the source model."""
        adapted = self._models.adapted
        return adapted if adapted and self.is_final(adapted) else self._models.source

    def is_final(self, model: ModelId | None) -> bool:
        """Return whether `model` exists and is immutable, which the active run's latest model is not."""
        return bool(
            model and self._models.get_spec(model) and (model.key != self._runs.active or model.step is not None)
        )

    def get_scores(self, model: ModelId, names: Sequence[str] | None = None) -> dict[str, dict[str, float]]:
        """Return the up-to-date metrics of `model`, by scan name."""
        workspace, spec = self._workspace, self._models.get_spec(model)
        scores, prefix = workspace.project.store.get_records(ScoreRecord), f"{model}/"
        return {
            name: score.values
            for name in (workspace.project.scans if names is None else names)
            if spec
            and (score := scores.get(prefix + name))
            and score.stamp == _make_score_key(spec, workspace.get_snapshot(name))
        }

    def build_comparison(
        self, models: Sequence[ModelId], subset: Subset = "all", names: Sequence[str] | None = None, raw: bool = False
    ) -> Comparison:
        """Return a thread-safe comparison of `models`, averaging runs that differ only in their seed.

        User corrections form a separate entry, so that they are not attributed to a model.
        """
        scores, summaries = list[ModelScores](), list[RunSummary]()
        for group in self.group_seed_runs(models):
            runs = [self._get_model_scores(model, names, raw) for model in group]
            model_scores = (
                ModelScores.from_seed_runs(strip_seed_suffix(runs[0].label), runs) if len(runs) > 1 else runs[0]
            )
            if scores and self._get_variant(group[0]):
                summaries.append(self._summarise_runs(model_scores.label, group))
                model_scores = replace(model_scores, note=summaries[-1].note)
            scores.append(model_scores)
        summaries += self._summarise_missing_variants(models)
        if not raw and self.best_model in models and (corrections := self._get_correction_scores()):
            best = self._get_model_scores(self.best_model, names, raw)
            values = {name: {**metrics, **corrections.get(name, {})} for name, metrics in best.values.items()}
            values = {name: metrics for name, metrics in values.items() if corrections.get(name, True)}
            scores.append(replace(best, label="With corrections", values=values))
        scans = self._workspace.project.scans
        return Comparison(
            {name: scans[name].category for name in sorted(names or scans)}, scores, subset, raw, summaries
        )

    def _get_variant(self, model: ModelId) -> RunSpec | None:
        """Return the spec of the adaptation run of `model` with seed 0, or None if it is from no such run."""
        spec = self._workspace.project.runs[model.key].plan if model.kind == "run" else None
        return replace(spec, settings=spec.settings | {"seed": 0}) if spec and spec.source else None

    def _list_unfinished_runs(self, models: Sequence[ModelId]) -> list[ModelId]:
        """Return the unfinished runs, other than `models`, of the studies whose finished runs are all in `models`."""
        keys, unfinished = {model.key for model in models}, set[str]()
        for key in keys:
            others = set(self._runs.get_study_keys(key)) - keys
            if not any(self._runs.get_log(other).is_finished for other in others):
                unfinished |= others
        return [ModelId("run", key) for key in self._runs.records if key in unfinished]

    def _summarise_runs(self, label: str, group: Sequence[ModelId]) -> RunSummary:
        """Summarise the seeds in `group`, together with the unfinished seeds of their study."""
        variant, keys = self._get_variant(group[0]), [model.key for model in group]
        unfinished = [
            ModelId("run", key)
            for key in self._runs.get_study_keys(keys[0])
            if key not in keys and not self._runs.get_log(key).is_finished
        ]
        seeds = [*group, *(model for model in unfinished if self._get_variant(model) == variant)]
        return RunSummary.from_logs(label, [(self._runs.get_log(model.key), model.step) for model in seeds])

    def _summarise_missing_variants(self, models: Sequence[ModelId]) -> list[RunSummary]:
        """Summarise the variants of a study that have no finished run, and are therefore not in `models`."""
        variants, summaries = [self._get_variant(model) for model in models], []
        for model in self._list_unfinished_runs(models):
            if (variant := self._get_variant(model)) not in variants:
                variants.append(variant)
                summaries.append(self._summarise_runs(strip_seed_suffix(self._models.format_title(model)), [model]))
        return summaries

    def _get_correction_scores(self) -> dict[str, dict[str, float]]:
        """Return the metrics of each corrected completion by scan name; {} for one not yet scored."""
        project, best, values_by_scan = self._workspace.project, self._models.get_spec(self.best_model), {}
        for name, frozen in project.store.get_records(FrozenCompletion).items():
            if best and frozen.corrected and name in project.scans:
                snapshot = self._workspace.get_snapshot(name)
                score = project.store.get_record(ScoreRecord, _CORRECTED_PREFIX + name)
                values_by_scan[name] = (
                    score.values
                    if score and score.stamp == best.make_cache_key(snapshot) + snapshot.annotated_version
                    else {}
                )
        return values_by_scan

    def _get_model_scores(self, model: ModelId, names: Sequence[str] | None, raw: bool) -> ModelScores:
        metadata = self._runs.get_log(model.key).metadata if model.kind == "run" and model.step != 0 else None
        values = {
            name: _select_raw_values(metrics) if raw else metrics
            for name, metrics in self.get_scores(model, names).items()
        }
        label = self._models.format_title(model)
        if model.step and model == self._models.list_checkpoints(model)[-1]:
            label = f"{self._models.format_title(replace(model, step=None))}, last step"
        return ModelScores(label, values, metadata.adapted_names if metadata else frozenset())

    def group_seed_runs(self, models: Sequence[ModelId]) -> list[list[ModelId]]:
        """Return `models` in groups of runs that differ only in their seed."""
        groups: list[tuple[object, dict[object, ModelId]]] = []
        for model in models:
            group_key: object = model
            seed = None
            if variant := self._get_variant(model):
                checkpoint = "last" if model == self._models.list_checkpoints(model)[-1] else model.step
                group_key = variant, checkpoint
                seed = self._workspace.project.runs[model.key].plan.settings.get("seed")
            if matching_group := next(
                (group for other, group in groups if other == group_key and seed not in group), None
            ):
                matching_group[seed] = model
            else:
                groups.append((group_key, {seed: model}))
        return [list(group.values()) for _, group in groups]

    def request_scores(
        self,
        models: Sequence[ModelId],
        callback: Callable[[], object] | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        """Compute the missing scores of `models` on `names` (default: all scans), then call `callback`.

        Earlier pending requests that have a callback are included.
        """
        workspace = self._workspace
        self._requests = [request for request in self._requests if request[2] and self.is_measuring] + [
            (models, names, callback)
        ]
        requests, scans = self._requests, workspace.project.scans.keys()
        missing: dict[ModelId, set[str]] = {}
        for requested_models, requested_names, _ in requests:
            for model in filter(self.is_final, requested_models):
                missing.setdefault(model, set()).update(
                    (scans & (requested_names or scans)) - self.get_scores(model).keys()
                )
        specs = {model: (self._models.get_spec(model), self._get_baseline(model)) for model in missing}
        tasks = [
            _ScoreTask(f"{model}/{snapshot.name}", _make_score_key(spec, snapshot), snapshot, spec, baseline)
            for snapshot in workspace.get_snapshots()
            for model, (spec, baseline) in specs.items()
            if spec and snapshot.name in missing[model]
        ]

        if (best := self._models.get_spec(self.best_model)) and self.best_model in missing:
            tasks += [
                _ScoreTask(
                    _CORRECTED_PREFIX + snapshot.name,
                    best.make_cache_key(snapshot) + snapshot.annotated_version,
                    snapshot,
                    best,
                    None,
                    True,
                )
                for snapshot in workspace.get_snapshots(
                    [name for name, values in self._get_correction_scores().items() if not values]
                )
            ]

        def handle_result(errors: list[str]) -> None:
            if errors:
                workspace.post_message(
                    Message.from_batch(f"{format_count(len(errors), 'scan')} could not be measured.", errors)
                )
            for *_, callback in requests:
                if callback:
                    callback()

        if self._job:
            workspace.measure_worker.cancel_job(self._job)
        if tasks:
            job = Job(
                lambda: _run_tasks(self._models.results, tasks),
                handle_result,
                on_yield=self._save_scores,
                title="Measuring",
            )
            self._job = workspace.measure_worker.submit_job(job)
        else:
            handle_result([])

    def _get_baseline(self, model: ModelId) -> ModelSpec | None:
        source = self._workspace.project.runs[model.key].plan.source if model.kind == "run" else None
        return (
            (self._models.get_spec(source) or self._models.get_spec(ModelId("run", model.key, 0))) if source else None
        )

    def _save_scores(self, edit: Edit) -> None:
        try:
            self._workspace.project.save_without_undo(edit)
        except PointmendError as error:
            _log.debug("Keeping scores in memory only, since they can be recomputed: %s", error)
            self._workspace.project.store.apply_in_memory(edit)
        self.changed.emit()
