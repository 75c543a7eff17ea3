"""Rescan, Pointmend's source-free adaptation method.

It first estimates target statistics: a sensor model, fused templates of repeated instances and per-category size
priors. It then trains on simulated scans of generated shapes, templates, reviewed shapes and pseudo-labels.
"""

from collections.abc import Mapping
from functools import partial

import torch

from pointmend.geometry.neighbours import compute_nearest_distances
from pointmend.learning.data.pairs import PairSource, sample_batch
from pointmend.learning.data.targets import Targets
from pointmend.learning.methods.base import Adaptation, BatchFn, Losses, StepContext
from pointmend.learning.methods.rescan.config import RescanConfig
from pointmend.learning.methods.rescan.pairs import RescanPairs
from pointmend.learning.methods.rescan.summary import format_run_summary
from pointmend.learning.methods.rescan.target_statistics import estimate_target_statistics
from pointmend.learning.methods.supervised import compute_pair_losses
from pointmend.learning.muon import Muon
from pointmend.networks.builtin.losses import compute_box_and_diagonal, compute_distance_loss
from pointmend.networks.model import Model
from pointmend.networks.point_filter import PointFilter

_COMPLETENESS_POINT_COUNT = 1024  # ground-truth points per pair


class Rescan(Adaptation[RescanConfig]):
    name = "rescan"
    config_type = RescanConfig
    gradient_clip = 1.0
    is_graph_capturable = True
    accepts_source = True
    checkpoint_first_step = True
    # It also trains on labelled source pairs, which limits its harm, so an expected gain suffices.
    risk_aversion = 0.5

    def __init__(self, config: RescanConfig, model: Model, targets: Targets, source: PairSource | None = None):
        super().__init__(config, model, targets, source)
        self._source_model = model.copy()
        self.parts["teacher"] = self._source_model.network.requires_grad_(False).eval()
        self.statistics = estimate_target_statistics(targets.scans, self._source_model, config)

    def get_point_filter(self) -> PointFilter | None:
        return self.statistics.adaptation_state.point_filter

    def make_batch_fn(self) -> BatchFn:
        statistics, cpu_model = self.statistics, self._source_model.copy()
        cpu_model.network.cpu()
        arguments = (
            statistics.categories,
            statistics.sensor,
            statistics.known_sensor_fraction,
            statistics.adaptation_state.point_filter,
        )
        return partial(sample_batch, RescanPairs(*arguments, self.source, self.config), cpu_model)

    def compute_losses(self, context: StepContext) -> Losses:
        network, (inputs, truth, labels) = self.model.network, context.batch
        # The prior follows the posterior too slowly in a short run, so also train with the default latent directly.
        prediction = network.forward_with_truth(inputs, truth, unaided=self.config.unaided)
        distances = (
            compute_nearest_distances(truth[:, :_COMPLETENESS_POINT_COUNT], prediction.fine, squared=False)
            / compute_box_and_diagonal(truth)[1]
        )
        completeness = (compute_distance_loss(distances).mean(1) * labels.completeness_weight).mean()
        return Losses(compute_pair_losses(network, context.batch, prediction) | {"recall": completeness}, {})

    def get_lr_factor(self, context: StepContext) -> float:
        """Return 0 at the first step, so that its checkpoint has the target statistics and the source weights."""
        return super().get_lr_factor(context) if context.step else 0.0

    def finish_step(self, context: StepContext) -> None:
        # Not applied before the first step, because the checkpoint at step 0 must equal the source model.
        self._apply_statistics()

    def load_extra_state(self, state: dict[str, torch.Tensor]) -> None:
        self._apply_statistics()

    def _apply_statistics(self) -> None:
        self.model.size_priors = self._source_model.size_priors | self.statistics.size_priors
        self.model.measured = self.statistics.adaptation_state

    def make_optimizer(self) -> torch.optim.Optimizer:
        return Muon(self.get_trainable_parameters(), self.config.learning_rate)

    @torch.no_grad()
    def export_model(self) -> Model:
        """Interpolate source and trained weights by `config.blend`, to retain knowledge of shapes without a
        generator."""
        blended = self.model.copy()
        for parameter, source_parameter in zip(
            blended.network.parameters(), self._source_model.network.parameters(), strict=True
        ):
            parameter.lerp_(source_parameter, 1 - self.config.blend)
        return blended

    def format_findings(self, selected_steps: Mapping[str, int]) -> list[str]:
        return format_run_summary(
            self.statistics,
            self.targets.scans,
            selected_steps,
            self._source_model,
            self.export_model(),
            self.config.budget_fraction,
        )
