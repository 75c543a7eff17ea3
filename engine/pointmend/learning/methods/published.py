"""The optimisers and per-epoch schedules of the published methods."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import distributed, nn

from pointmend.learning.config import AdaptConfig, setting
from pointmend.learning.data.device_scans import DeviceScans
from pointmend.learning.data.pairs import PairSource, StoredPairs
from pointmend.learning.data.targets import Targets
from pointmend.learning.methods.base import Adaptation, StepContext
from pointmend.learning.muon import Muon
from pointmend.networks.base import Network
from pointmend.networks.model import Model

# (decay factor, period in epochs, minimum factor). Batch-norm momentum halves once per period.
_EXPONENTIAL_SCHEDULES = {"adapointr": (0.8, 10, 0.01), "dapointr": (0.76, 21, 0.02)}
_OPTIMIZERS: dict[str, Any] = {
    "adam": partial(torch.optim.Adam, fused=True),
    "adamw": partial(torch.optim.AdamW, fused=True),
    "muon": Muon,
}


@dataclass(frozen=True)
class PublishedConfig(AdaptConfig):
    learning_rate: float = setting(6e-4, "The highest learning rate of the schedule.")
    epochs: int = setting(0, "Run this many passes over the scans, unless steps is set; 0 goes by the clock.")
    optimizer: Literal["adam", "adamw", "muon"] = setting("muon", "adamw exempts biases and norms from weight decay.")
    weight_decay: float = setting(0.0, "Decay of the weights.")
    schedule: Literal["cosine", "halving", "adapointr", "dapointr"] = setting(
        "cosine", "cosine spans the run; halving is every 50 epochs; the others are those programs' exponentials."
    )

    @classmethod
    def from_settings(cls, preset: str | None = None, **settings: Any) -> Self:
        """A `minutes` value in `settings` overrides the `epochs` of `preset`."""
        return super().from_settings(preset, **({"epochs": 0} if "minutes" in settings else {}) | settings)


def count_epoch_steps(dataset_size: int, batch_size: int) -> int:
    """Return the steps in which all processes together, with `batch_size` each, cover `dataset_size` items."""
    world_size = distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1
    return math.ceil(dataset_size / (batch_size * world_size))


class PublishedMethod[Config: PublishedConfig](Adaptation[Config]):
    """An adaptation method with a configurable optimiser and schedule."""

    def __init__(self, config: Config, model: Model, targets: Targets, source: PairSource | None = None):
        dataset_size = max(len(targets), len(source.pairs) if isinstance(source, StoredPairs) else 0)
        self.epoch_steps = count_epoch_steps(dataset_size, config.batch_size)
        super().__init__(
            replace(config, steps=config.steps or config.epochs * self.epoch_steps), model, targets, source
        )
        self.scans = DeviceScans(targets, model)
        self._batch_norm_momentum = torch.zeros((), device=model.device)  # a tensor, so that CUDA graphs see updates

    def make_optimizer(self) -> torch.optim.Optimizer:
        config, multipliers = self.config, self.get_lr_multipliers()
        grouped: dict[tuple[float, float], list[nn.Parameter]] = {}
        for parameter in self.get_trainable_parameters():
            decay = 0.0 if config.optimizer == "adamw" and parameter.ndim < 2 else config.weight_decay
            grouped.setdefault((config.learning_rate * multipliers.get(parameter, 1), decay), []).append(parameter)
        groups = [
            {"params": parameters, "lr": lr, "weight_decay": decay} for (lr, decay), parameters in grouped.items()
        ]
        return _OPTIMIZERS[config.optimizer](groups, config.learning_rate)

    def get_lr_multipliers(self) -> dict[nn.Parameter, float]:
        """Return learning-rate multipliers for the parameters that do not use the base rate."""
        return {}

    def get_epoch(self, step: int) -> int:
        return step // self.epoch_steps

    def get_lr_factor(self, context: StepContext) -> float:
        """Return the schedule's factor. The exponential schedules also set the momentum of each batch-norm layer."""
        epoch = self.get_epoch(context.step)
        if self.config.schedule == "cosine":
            return super().get_lr_factor(context)
        if self.config.schedule == "halving":
            return 0.5 ** (epoch // 50)
        factor, period, min_factor = _EXPONENTIAL_SCHEDULES[self.config.schedule]
        self._batch_norm_momentum.fill_(max(0.9 * 0.5 ** (epoch / period), 0.01))
        for layer in self.model.network.modules():
            if isinstance(layer, nn.BatchNorm1d):
                layer.momentum = self._batch_norm_momentum  # type: ignore[assignment]
        return max(factor ** (epoch / period), min_factor)

    def add_frozen_copy(self, name: str) -> Network:
        """Register a frozen evaluation-mode copy of the network as `parts[name]`, and return it."""
        self.parts[name] = network = self.model.copy().network.requires_grad_(False).eval()
        return network
