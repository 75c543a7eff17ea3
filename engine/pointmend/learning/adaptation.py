"""Adapting a model to unlabelled scans."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from pointmend.completion.pipeline import preprocess_for_model
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError, wrap_system_errors
from pointmend.learning.config import AdaptConfig, RunConfig
from pointmend.learning.data.duplicates import find_duplicates
from pointmend.learning.data.sources import open_source
from pointmend.learning.data.targets import Target, Targets, split_targets
from pointmend.learning.inputs import (
    RunInputs,
    check_digests,
    compute_scan_digest,
    compute_source_digest,
    format_leak_notice,
    to_optional_path,
)
from pointmend.learning.methods.base import Adaptation
from pointmend.learning.methods.registry import METHODS
from pointmend.learning.runs.control import RunControl, RunInterrupted
from pointmend.learning.runs.directory import Run, RunMetadata, check_directory_unused
from pointmend.learning.runs.events import Event, Notice
from pointmend.learning.selection.validator import Validator, sample_validation_targets
from pointmend.learning.trainer.distributed import ProcessGroup
from pointmend.learning.trainer.loop import Trainer
from pointmend.learning.trainer.tuning import fit_workload, resolve_config
from pointmend.learning.training import load_initial_model
from pointmend.migration import list_resume_notices
from pointmend.networks.files import load_model
from pointmend.networks.model import Model

_MIN_TRUTH_SCANS = 8  # per category; training scans are added if fewer validation scans have ground truth
_MIN_READ_COUNT = 500
_READ_TIME_FRACTION = 0.2  # of the time budget; applies after `_MIN_READ_COUNT` scans


def adapt_model(
    scans: Iterable[Scan | Callable[[], Scan]] | None,
    run_directory: Path,
    config: RunConfig | None = None,
    *,
    model: Model | None = None,
    source: Path | None = None,
    inputs: RunInputs | None = None,
    resume: bool = False,
    control: RunControl | None = None,
) -> Iterator[Event]:
    """Adapt a copy of `model` (default: the built-in model) with the method that `config` belongs to.

    An item of `scans` may be a loader function; one that fails is reported and skipped. `source` is labelled data, for
    the methods that use it. `inputs` is stored, and supplies `scans`, `model` and `source` where those are None. With
    `resume`, the stored model is used, and the stored config and inputs unless others are provided. A run that is
    stopped during preparation yields no `Finished` event and creates no directory.
    """
    start_time, control, distributed = time.monotonic(), control or RunControl(), ProcessGroup.from_environment()
    inputs = RunInputs.from_options(**(inputs or RunInputs()).to_dict() | ({"source": source} if source else {}))
    if run := Run(run_directory) if resume else None:
        method_class, inputs = get_method_class(run.metadata.method), inputs.merge_stored(run)
        run.check_method(method_class.name if config is None else _get_method_name(config))
        run.check_resumable()
        config = config or method_class.config_type.from_settings(**run.metadata.settings)
    else:
        distributed.run_on_rank_zero(partial(check_directory_unused, run_directory))
        config = config or get_method_class(None).config_type()
        method_class = METHODS[_get_method_name(config)]
    assert isinstance(config, AdaptConfig)
    source = to_optional_path(inputs.source)
    if source is not None and not (method_class.needs_source or method_class.accepts_source):
        raise PointmendError(f"{method_class.name} is source-free, so it takes no source data")
    device = distributed.select_device(config.device)
    config = resolve_config(config, device, distributed.local_world_size, run.metadata.settings if run else None)
    model = load_initial_model(run, model, inputs) or load_model()
    model.network.to(device).eval()
    if not config.twins:
        model.measured = replace(model.measured, templates=())

    # A resumed run requires exactly its original scans. A new time-limited run loads scans until the deadline.
    required_names = {*run.metadata.trained, *run.metadata.scored} if run else None
    deadline = math.inf if run or config.steps else start_time + _READ_TIME_FRACTION * 60 * config.minutes
    loaded = yield from _load_targets(
        list(inputs.list_scan_loaders() if scans is None else scans), model, required_names, deadline, control
    )
    if loaded is None:
        return
    try:
        with control.allow_interruption():
            digests = loaded.digests
            duplicates = run.metadata.duplicates if run else find_duplicates(loaded.targets)
            targets = [target for target in loaded.targets if target.name not in duplicates]
            train_targets, validation_targets = _restore_split(targets, run) if run else split_targets(targets)
            if method_class.needs_source or method_class.accepts_source:
                digests["the source data"] = compute_source_digest(source)
            if run:
                check_digests(run, digests)
                config = replace(config, workload=config.workload or run.metadata.settings.get("workload", 0.0))
            else:
                digests = {name: digest for name, digest in digests.items() if name not in duplicates}
                config = distributed.run_on_rank_zero(partial(fit_workload, config, model, targets[0].observation))

            torch.manual_seed(config.seed)
            pairs = None
            if method_class.needs_source or source:
                generators = "auto" if method_class.needs_source else "none"
                pairs = open_source(source, generators=generators, boxed=model.frame != "scan")
            method, validator = method_class(config, model, Targets(train_targets), pairs), None
            if distributed.is_rank_zero:
                case_counts = sample_validation_targets(validation_targets, method.config.budget_fraction)
                truth_scans = _load_truth_scans(list(case_counts), train_targets, loaded.truth_loaders)
                validator = Validator(method, case_counts, truth_scans)
    except RunInterrupted:
        return
    trained, scored = ([target.name for target in subset] for subset in (train_targets, validation_targets))
    source_name = run.metadata.source if run else model.name
    metadata = RunMetadata(
        method_class.name, asdict(config), source_name, trained, scored, inputs.to_dict(), digests, duplicates
    )
    notices = [*filter(None, [format_leak_notice(trained), "" if run else _format_duplicates_notice(duplicates)])]
    notices += list_resume_notices(run.metadata.inputs) if run else []
    run = run or distributed.run_on_rank_zero(partial(Run.create_directory, run_directory, metadata))
    yield from Trainer(method, run, control, validator, start_time).iter_events(metadata, notices)


def _format_duplicates_notice(duplicates: dict[str, str]) -> str:
    if not duplicates:
        return ""
    name, original = next(iter(duplicates.items()))
    return f"Copies of other scans ({len(duplicates):,}) count once; for example, {name} is a copy of {original}."


def _load_truth_scans(
    validation_targets: Sequence[Target], train_targets: Sequence[Target], loaders: dict[str, Scan | Callable[[], Scan]]
) -> dict[str, list[Scan]]:
    """Return, by category, the scans on which true errors are reported. `loaders` has those with ground truth."""
    scans: dict[str, list[Scan]] = {}
    for target in dict.fromkeys([*validation_targets, *train_targets]):
        if target.name in loaders and (
            len(scans.get(target.category, ())) < _MIN_TRUTH_SCANS or target in validation_targets
        ):
            scans.setdefault(target.category, []).append(_load_scan(loaders[target.name]))
    return scans


def _load_scan(item: Scan | Callable[[], Scan]) -> Scan:
    return item if isinstance(item, Scan) else item()


class _LoadedTargets(NamedTuple):
    targets: list[Target]
    digests: dict[str, str]
    truth_loaders: dict[str, Scan | Callable[[], Scan]]  # by name, of the scans that have ground truth


def _load_targets(
    scans: Sequence[Scan | Callable[[], Scan]],
    model: Model,
    required_names: set[str] | None,
    deadline: float,
    control: RunControl,
) -> Generator[Notice, None, _LoadedTargets | None]:
    """Load all `scans`, or only those in `required_names`. Return None if `control` stops the run first."""
    distributed, loaded = ProcessGroup.from_environment(), _LoadedTargets([], {}, {})
    notes = []
    for count, index in enumerate(np.random.default_rng(0).permutation(len(scans)).tolist()):
        stopping, past_deadline = distributed.all_reduce_max([control.is_stopping, time.monotonic() > deadline])
        if stopping:
            return None
        if required_names is not None and len(loaded.digests) == len(required_names):
            break
        if len(loaded.targets) >= _MIN_READ_COUNT and past_deadline:
            if distributed.is_rank_zero:
                yield Notice(0, f"There is time to learn from {count} of the {len(scans)} scans, drawn at random.")
            break
        try:
            with wrap_system_errors(f"scan {index + 1} of {len(scans)}"):
                scan = _load_scan(scans[index])
            if required_names is not None and scan.name not in required_names:
                continue
            with wrap_system_errors(scan.name):
                observation, world_to_normalised, _ = preprocess_for_model(scan, model)
        except PointmendError as error:
            if distributed.is_rank_zero:
                yield Notice(0, str(error), failure=True)
            continue
        loaded.targets.append(Target.from_scan(scan, observation, world_to_normalised))
        loaded.digests[scan.name] = compute_scan_digest(scan)
        notes += [f"{scan.name}: {note}" for note in scan.cloud.notes]
        if scan.truth is not None:
            loaded.truth_loaders[scan.name] = scans[index]
    if notes and distributed.is_rank_zero:
        yield Notice(0, notes[0] + f" (and {len(notes) - 1:,} more such notes)" * (len(notes) > 1))
    if not loaded.targets and required_names is None:
        raise PointmendError("there is no usable scan to adapt to")
    return loaded


def get_method_class(name: str | None) -> type[Adaptation]:
    """Return the adaptation method called `name`; None selects `rescan`."""
    if name is not None and name not in METHODS:
        raise PointmendError(f"no adaptation method named {name!r}; there are: {', '.join(METHODS)}")
    return METHODS[name or next(iter(METHODS))]


def _get_method_name(config: RunConfig) -> str:
    for name, method_class in METHODS.items():
        if type(config) is method_class.config_type:
            return name
    raise PointmendError(f"{type(config).__name__} is not the config type of an adaptation method")


def _restore_split(targets: list[Target], run: Run) -> tuple[list[Target], list[Target]]:
    """Return the stored training and validation split of `run`, on which its earlier checkpoints were scored."""
    by_name, metadata = {target.name: target for target in targets}, run.metadata
    if missing := [name for name in dict.fromkeys(metadata.trained + metadata.scored) if name not in by_name]:
        raise PointmendError(
            f"{run.directory}: cannot be resumed without {len(missing)} of its scans, such as {missing[0]}"
        )
    stored_categories = {category for checkpoint in run.read_checkpoints() for category in checkpoint.scores}
    if stored_categories and stored_categories != {by_name[name].category for name in metadata.scored}:
        raise PointmendError(
            f"{run.directory}: cannot be resumed, as its categories were {', '.join(sorted(stored_categories))}"
        )
    return [by_name[name] for name in metadata.trained], [by_name[name] for name in metadata.scored]
