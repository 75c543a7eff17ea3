"""Training a source model."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from pointmend.errors import PointmendError
from pointmend.geometry.frame import Up
from pointmend.inference.model_set import open_model
from pointmend.learning.data.sources import open_source
from pointmend.learning.inputs import (
    RunInputs,
    check_digests,
    compute_source_digest,
    to_optional_path,
)
from pointmend.learning.methods.supervised import Supervised, SupervisedConfig
from pointmend.learning.runs.control import RunControl, RunInterrupted
from pointmend.learning.runs.directory import Run, RunMetadata, check_directory_unused
from pointmend.learning.runs.events import Event
from pointmend.learning.trainer.distributed import ProcessGroup
from pointmend.learning.trainer.loop import Trainer
from pointmend.learning.trainer.tuning import resolve_config
from pointmend.migration import list_resume_notices
from pointmend.networks.builtin.completion_transformer import CompletionTransformer
from pointmend.networks.builtin.latent_transformer import LatentCompletionTransformer
from pointmend.networks.files import BUILT_IN, load_model
from pointmend.networks.model import Model
from pointmend.networks.registry import NETWORKS

_NO_MODEL = "scratch"


def train_model(
    data: Path | None,
    run_directory: Path,
    config: SupervisedConfig | None = None,
    *,
    network: str | None = None,
    model: Model | str | Path | None = None,
    truth: Path | None = None,
    up: Up | None = None,
    aligned: bool = False,
    resume: bool = False,
    control: RunControl | None = None,
) -> Iterator[Event]:
    """Train a new `network`, or a copy of `model`, on the pairs that `open_source` produces from `data`.

    With `resume`, the stored model is used, and the stored config and data unless others are provided.
    """
    start_time, distributed = time.monotonic(), ProcessGroup.from_environment()
    provided_model, model_path = (model, None) if isinstance(model, Model) else (None, model)
    inputs = RunInputs.from_options(data=data, truth=truth, network=network, model=model_path, up=up, aligned=aligned)
    if run := Run(run_directory) if resume else None:
        run.check_method(Supervised.name)
        run.check_resumable()
        config, inputs = config or SupervisedConfig.from_settings(**run.metadata.settings), inputs.merge_stored(run)
    else:
        distributed.run_on_rank_zero(partial(check_directory_unused, run_directory))
    config, network = config or SupervisedConfig(), inputs.network or LatentCompletionTransformer.name
    if network not in NETWORKS:
        raise PointmendError(f"no network named {network!r}; there are: {', '.join(NETWORKS)}")
    device = distributed.select_device(config.device)
    config = resolve_config(config, device, distributed.local_world_size, run.metadata.settings if run else None)
    model = load_initial_model(run, provided_model, inputs)
    data = to_optional_path(inputs.data)
    truth = to_optional_path(inputs.truth)
    control = control or RunControl()
    try:
        with control.allow_interruption():
            source = open_source(
                data,
                truth=truth,
                up=inputs.up,
                aligned=bool(inputs.aligned),
                generators=config.generators,
                clean=config.clean,
                boxed=not (model.frame == "scan" if model else issubclass(NETWORKS[network], CompletionTransformer)),
            )
            digests = {"the training data": compute_source_digest(data, truth, inputs.up, inputs.aligned)}
    except RunInterrupted:
        return
    if run:
        check_digests(run, digests)
    torch.manual_seed(config.seed)
    source_name = run.metadata.source if run else _NO_MODEL if model is None else model.name
    if model is None:
        model = _create_model(network, source.categories)
    elif not (run and run.get_model_path(0).exists()):
        model = model.with_categories(source.categories)
    model.network.to(device)
    metadata = RunMetadata(Supervised.name, asdict(config), source_name, inputs=inputs.to_dict(), digests=digests)
    notices = list_resume_notices(run.metadata.inputs) if run else []
    run = run or distributed.run_on_rank_zero(partial(Run.create_directory, run_directory, metadata))
    trainer = Trainer(Supervised(config, model, source), run, control, start_time=start_time)
    yield from trainer.iter_events(metadata, notices)


def load_initial_model(run: Run | None, provided_model: Model | None, inputs: RunInputs) -> Model | None:
    """Return a private copy of the run's initial model, or None if no model is specified."""
    if run and run.get_model_path(0).exists():
        return load_model(run.get_model_path(0))
    if provided_model or inputs.model:
        return provided_model.copy() if provided_model else open_model(inputs.model, "cpu").get_single_model()
    if run and run.metadata.source not in (_NO_MODEL, BUILT_IN):
        raise PointmendError(f"{run.directory}: ended before it had saved {run.metadata.source}; give that model again")
    return None


def _create_model(name: str, categories: tuple[str, ...]) -> Model:
    network_class = NETWORKS[name]
    if issubclass(network_class, CompletionTransformer):
        return Model(network_class(network_class.config_type(len(categories))), "scan", categories=categories)
    return Model(network_class(network_class.config_type()))
