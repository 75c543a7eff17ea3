"""The interface between the training loop and a training or adaptation method."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pointmend.learning.config import AdaptConfig, RunConfig
from pointmend.learning.data.pairs import PairSource
from pointmend.learning.data.targets import Targets
from pointmend.networks.model import Model
from pointmend.networks.point_filter import PointFilter

BatchFn = Callable[[int, np.random.Generator], Any]  # (batch_size, rng) -> batch


class StepContext(NamedTuple):
    """Inputs of one step.

    `rng` and torch's global generator are seeded by `step`, so that resuming is deterministic.
    """

    step: int
    progress: float  # 0 to 1, by step count or elapsed time
    batch_size: int  # `config.batch_size`, or less after an out-of-memory error
    rng: np.random.Generator
    batch: Any = None  # output of the function from `make_batch_fn`, on the model's device


class Losses(NamedTuple):
    terms: dict[str, Tensor]  # weighted; their sum is minimised
    stats: Mapping[str, float | Tensor]  # for reporting only; tensor values avoid a GPU synchronisation


class Method[Config: RunConfig]:
    """Computes named losses from a batch. The training loop handles everything else."""

    name: ClassVar[str]
    config_type: ClassVar[type[RunConfig]]
    gradient_clip: float | None = None
    is_graph_capturable: ClassVar[bool] = False  # the losses depend only on the batch, and the optimiser is Muon
    checkpoint_first_step: ClassVar[bool] = False  # for a method whose first step applies its estimated statistics
    risk_aversion: ClassVar[float] = 1  # of checkpoint selection: 1 requires the whole interval to show a gain

    def __init__(self, config: Config, model: Model):
        """`model` is already on its device. It is trained in place."""
        self.config, self.model = config, model
        # All modules here are saved in the trainer state; their parameters that require gradients are trained.
        self.parts = nn.ModuleDict({"network": model.network})

    def compute_losses(self, context: StepContext) -> Losses:
        """Return the losses. Called with the network in training mode, and under autocast if that is enabled."""
        raise NotImplementedError

    def make_batch_fn(self) -> BatchFn | None:
        """Return a picklable function of (batch_size, rng) for batches that are slow to sample on the CPU, or None."""
        return None

    def needs_batch(self, progress: float) -> bool:
        """Return whether a step at `progress` needs a batch from the function of `make_batch_fn`."""
        return True

    def get_progress(self, step: int) -> float:
        """Return the progress after `step` steps of a run that has `config.steps`; the run ends at 1."""
        return step / self.config.steps

    def get_trainable_parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parts.parameters() if parameter.requires_grad]

    def make_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.get_trainable_parameters(), self.config.learning_rate, fused=True)

    def get_lr_factor(self, context: StepContext) -> float:
        """Return the learning-rate multiplier for this step; by default a short warm-up, then cosine decay."""
        return min(1, (context.step + 1) / 10) * (0.525 + 0.475 * math.cos(math.pi * context.progress))

    def finish_step(self, context: StepContext) -> None:
        """Hook called after the optimiser step."""

    def export_model(self) -> Model:
        """Return the model to save in a checkpoint."""
        return self.model

    def format_findings(self, selected_steps: Mapping[str, int]) -> list[str]:
        """Return sentences for the `Finished` event. `selected_steps` is keyed by category."""
        return []

    def get_extra_state(self) -> dict[str, Tensor]:
        """Return the state, besides `parts`, that resuming requires."""
        return {}

    def load_extra_state(self, state: dict[str, Tensor]) -> None:
        """Restore `state` from `get_extra_state`. Its tensors are on the CPU."""


class Adaptation[Adapting: AdaptConfig](Method[Adapting]):
    """A method that trains on unlabelled scans and has no access to their ground truth."""

    needs_source: ClassVar[bool] = False
    accepts_source: ClassVar[bool] = False  # labelled source data is optional

    def __init__(self, config: Adapting, model: Model, targets: Targets, source: PairSource | None = None):
        """`source` is provided if `needs_source`, or if `accepts_source` and the user has labelled data."""
        super().__init__(config, model)
        self.targets, self.source = targets, source

    def get_point_filter(self) -> PointFilter | None:
        """Return the filter that removes sensor outliers from the reference points of the validation scans."""
        return self.model.measured.point_filter
