"""Device-dependent settings, resolved once and stored with the run."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from pointmend.completion.observation import Observation
from pointmend.completion.shape_completion import ShapeRequest, complete_shapes
from pointmend.learning.config import AdaptConfig, RunConfig
from pointmend.learning.trainer.loader import choose_worker_count
from pointmend.networks.devices import count_multiprocessors, has_native_bf16
from pointmend.networks.model import Model

_SCANS_PER_MULTIPROCESSOR = 2
_PAIRS_PER_WORKER = 12  # sampled during one GPU step
_MAX_ECHO_FACTOR = 8
_COMPLETIONS_PER_FULL_RUN = 1000  # a run that lasts as long as this many completions affords a workload of 1
_TIMED_COMPLETION_COUNT = 3


def resolve_config[Config: RunConfig](
    config: Config, device: torch.device, process_count: int, stored: Mapping[str, Any] | None = None
) -> Config:
    """Return `config` with its automatic values resolved for `device`. A resumed run keeps its `stored` values."""
    resolved: dict[str, Any] = {}
    if config.precision == "auto":
        resolved["precision"] = "bf16" if has_native_bf16(device) else "float32"
    default, sm_count = type(config)(), count_multiprocessors(device)
    if config.fit_to_gpu and config.batch_size == default.batch_size:
        gpu_batch_size = min(_SCANS_PER_MULTIPROCESSOR * sm_count // 8 * 8, config.max_auto_batch_size)
        resolved["batch_size"] = max(gpu_batch_size, default.batch_size)
        if config.learning_rate == default.learning_rate:
            # Scale the learning rate with the cube root of the batch size.
            resolved["learning_rate"] = default.learning_rate * (resolved["batch_size"] / default.batch_size) ** (1 / 3)
    if getattr(config, "reuse", None) == 0:
        pairs_per_step = _PAIRS_PER_WORKER * max(choose_worker_count(device, process_count)[0], 1)
        resolved["reuse"] = (
            min(math.ceil(resolved.get("batch_size", config.batch_size) / pairs_per_step), _MAX_ECHO_FACTOR)
            if sm_count
            else 1
        )
    restored = {name: value for name, value in (stored or {}).items() if name in resolved and value != "auto"}
    return replace(config, fit_to_gpu=False, **resolved | restored)


def fit_workload[Config: AdaptConfig](config: Config, model: Model, observation: Observation) -> Config:
    """Return `config` with the `workload` that its time budget allows, by timing the completion of `observation`.

    Preparation counts towards the budget, but is bounded by counts so that a resumed run reproduces it.
    """
    if config.workload or config.steps:
        return replace(config, workload=config.budget_fraction)
    if getattr(config, "epochs", 0):
        return config
    durations = []
    for _ in range(1 + _TIMED_COMPLETION_COUNT):  # the first call loads kernels
        start_time = time.monotonic()
        complete_shapes([ShapeRequest(observation)], model)
        durations.append(time.monotonic() - start_time)
    affordable_count = 60 * config.minutes * _TIMED_COMPLETION_COUNT / (sum(durations[1:]) + 1e-9)
    return replace(config, workload=min(config.budget_fraction, affordable_count / _COMPLETIONS_PER_FULL_RUN))
