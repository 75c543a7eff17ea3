"""Supervised training on pairs."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch.nn import functional

from pointmend.learning.config import RunConfig, setting
from pointmend.learning.data.pairs import PairBatch, PairSource, sample_batch
from pointmend.learning.methods.base import BatchFn, Losses, Method, StepContext
from pointmend.learning.muon import Muon
from pointmend.networks.base import Network, Prediction
from pointmend.networks.builtin.ranked_transformer import RankedCompletionTransformer
from pointmend.networks.model import Model

# These losses train separate parameters, so their weights only set their part in the clipped gradient norm.
_SCORER_WEIGHT, _UP_WEIGHT = 0.02, 0.02


@dataclass(frozen=True)
class SupervisedConfig(RunConfig):
    max_auto_batch_size = 256

    minutes: float = setting(30.0, "Time for the whole run.", minimum=0.001)
    batch_size: int = setting(24, "Scans per step.", minimum=1)
    learning_rate: float = setting(3.5e-3, "The highest learning rate of the schedule.")
    weight_decay: float = setting(0.03, "Decay of the weight matrices.")
    generators: Literal["auto", "all", "none"] = setting(
        "auto", "Generated shapes to mix in. auto: those of the meshes' categories, or all when no meshes are given."
    )
    reuse: int = setting(0, "Times that each drawn pair is trained on. 0: once on a CPU, enough to keep a GPU busy.")
    clean: bool = setting(False, "Use only noiseless, unoccluded depth views in the canonical frame.")


def compute_pair_losses(network: Network, batch: PairBatch, prediction: Prediction) -> dict[str, torch.Tensor]:
    inputs, truth, labels = batch
    terms = network.supervised_losses(inputs, prediction, truth)
    if prediction.category_logits is not None:
        cross_entropy = functional.cross_entropy(
            prediction.category_logits, labels.category, ignore_index=-1, reduction="none"
        )
        terms["category"] = cross_entropy.mean() * 0.005
    if prediction.front is not None:
        squared_errors = (prediction.front - labels.front.nan_to_num()).square() * labels.front.isfinite()
        terms["front"] = squared_errors.mean() * 0.008
    return terms


class Supervised(Method[SupervisedConfig]):
    name = "supervised"
    config_type = SupervisedConfig
    gradient_clip = 1.0
    is_graph_capturable = True

    def __init__(self, config: SupervisedConfig, model: Model, source: PairSource):
        super().__init__(config, model)
        self.source = source

    def make_batch_fn(self) -> BatchFn:
        cpu_model = self.model.copy()
        cpu_model.network.cpu()
        return partial(sample_batch, self.source, cpu_model)

    def compute_losses(self, context: StepContext) -> Losses:
        network, batch = self.model.network, context.batch
        inputs, truth, labels = batch
        terms = compute_pair_losses(network, batch, network.forward_with_truth(inputs, truth))
        if isinstance(network, RankedCompletionTransformer):
            terms["scorer"] = network.compute_scorer_loss(inputs, truth) * _SCORER_WEIGHT
            terms["up"] = network.up_estimator.compute_loss(inputs, labels.up, labels.category) * _UP_WEIGHT
        return Losses(terms, {})

    def make_optimizer(self) -> torch.optim.Optimizer:
        return Muon(self.get_trainable_parameters(), self.config.learning_rate, self.config.weight_decay)

    def get_lr_factor(self, context: StepContext) -> float:
        """Return a factor with linear warm-up, a constant phase and linear decay."""
        return min((context.step + 1) / 30, 1, 0.01 + (1 - context.progress) / 0.7)
