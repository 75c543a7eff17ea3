"""DAPoinTr: domain adaptive point transformer for point cloud completion (Li et al., AAAI 2025).

It trains on labelled source pairs while discriminators align the tokens of the two domains, then fine-tunes on
pseudo-labels of the target scans.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from pointmend.errors import PointmendError
from pointmend.learning.config import setting
from pointmend.learning.data.pairs import PairSource, SimulatedPairs
from pointmend.learning.data.targets import Targets
from pointmend.learning.methods.base import Losses, StepContext
from pointmend.learning.methods.dapointr.alignment import (
    ALIGNMENTS,
    QUERY_ALIGNMENTS,
    TokenStandardisation,
    compute_alignment_losses,
    compute_disagreement,
)
from pointmend.learning.methods.dapointr.pseudo_labels import PseudoLabels, select_pseudo_labels
from pointmend.learning.methods.dapointr.source_batches import SourceBatches
from pointmend.learning.methods.published import PublishedConfig, PublishedMethod, count_epoch_steps
from pointmend.networks.base import Tokens
from pointmend.networks.model import Model
from pointmend.networks.published.dapointr import DAPoinTr, make_discriminator

_PAPER_SETTINGS = {
    "token_weight": 0.25,
    "query_weight": 0.025,
    "vote_weight": 0.01,
    "reversal": 1.0,
    "discriminator_rate": 1.0,
    "standardise": False,
    "fine_tuning": 0.5,
    "labelled_scans": 0,
    "label_with_scan": False,
    "cuts": 0,
    "from_scratch": True,
    "optimizer": "adam",
    "learning_rate": 2e-4,
    "weight_decay": 5e-5,
    "schedule": "dapointr",
    "batch_size": 2,
    "epochs": 120,
    "precision": "float32",
}
_OFFICIAL_SETTINGS = _PAPER_SETTINGS | {"token_weight": 0.0025, "query_weight": 0.00025}


@dataclass(frozen=True)
class DapointrConfig(PublishedConfig):
    presets = {  # noqa: RUF012
        "paper": _PAPER_SETTINGS | {"shared_discriminators": False},
        "program": _OFFICIAL_SETTINGS | {"vote_weight": 0.0, "label_group": 2, "redraw_partials": True},
        "program-real": _OFFICIAL_SETTINGS | {"batch_size": 10, "label_group": 10, "epochs": 80},
        "local-only": {"local_only": True, "token_weight": 0.25, "vote_weight": 0.0, "fine_tuning": 0.0},
        "source-only": {"token_weight": 0.0, "query_weight": 0.0, "vote_weight": 0.0, "fine_tuning": 0.0},
    }

    token_weight: float = setting(0.0025, "Token-wise alignment. 0 turns a term off.")
    query_weight: float = setting(0.00025, "Alignment of the domain proxy and the domain query.")
    vote_weight: float = setting(0.01, "Voted prediction consistency over the decoder's blocks.")
    encoder_tokens: bool = setting(True, "Align the encoder's tokens.")
    decoder_tokens: bool = setting(True, "Align the decoder's tokens.")
    domain_proxy: bool = setting(True, "Align the encoder's domain proxy.")
    domain_query: bool = setting(True, "Align the decoder's domain query.")
    local_only: bool = setting(False, "Baseline: align the local encoder's features, in place of those four.")
    reversal: float = setting(1.0, "Strength of the gradient reversal. At 0 the discriminators only watch.")
    discriminator_rate: float = setting(8.0, "The discriminators' learning rate, as a multiple of the network's.")
    shared_discriminators: bool = setting(
        True, "One discriminator serves both the token and the query term of a stage."
    )
    standardise: bool = setting(True, "Give the discriminators tokens with a mean of 0 and a variance of 1.")
    fine_tuning: float = setting(0.5, "Share of the run, at its end, spent on pseudo-labels.", maximum=1)
    label_group: int = setting(
        1, "Pseudo-labels are kept or dropped in groups of this many scans.", minimum=1, maximum=64
    )
    labelled_scans: int = setting(512, "Most scans to pseudo-label; 0 labels them all.")
    label_with_scan: bool = setting(True, "A pseudo-label includes its scan's points, as PoinTr's output does.")
    cuts: int = setting(3, "Random octants that each scan loses as it is fine-tuned on.", maximum=8)
    clean_source: bool = setting(False, "Scan source meshes without noise or occlusion.")
    redraw_partials: bool = setting(False, "Remake source lamps' and tables' scans from their complete clouds.")
    from_scratch: bool = setting(False, "Start from random weights, not the model's.")

    @property
    def alignment_weights(self) -> dict[str, float]:
        """The weight of each enabled term of `ALIGNMENTS`."""
        weights = {
            "encoder tokens": self.token_weight * self.encoder_tokens,
            "decoder tokens": self.token_weight * self.decoder_tokens,
            "domain proxy": self.query_weight * self.domain_proxy,
            "domain query": self.query_weight * self.domain_query,
        }
        weights = {"local features": self.token_weight} if self.local_only else weights
        return {name: weight for name, weight in weights.items() if weight}


class Dapointr(PublishedMethod[DapointrConfig]):
    name = "dapointr"
    config_type = DapointrConfig
    needs_source = True
    gradient_clip = 10.0

    def __init__(self, config: DapointrConfig, model: Model, targets: Targets, source: PairSource | None = None):
        super().__init__(config, model, targets, source)
        with torch.no_grad():
            tokens = model.network.eval()(self.scans.get_batch([0]).inputs, probe=True).tokens
        if tokens is None:
            raise PointmendError(
                f"{model.name}: dapointr needs the built-in network, PoinTr or its own, not {model.network.name}"
            )
        stages = sorted({ALIGNMENTS[name][0] for name in config.alignment_weights})
        self.discriminators = {stage: self._make_discriminator(stage, tokens) for stage in stages}
        if not config.shared_discriminators:
            names = [name for name in QUERY_ALIGNMENTS if name in config.alignment_weights]
            self.discriminators |= {name: self._make_discriminator(name, tokens) for name in names}
        self._labels: PseudoLabels | None = None
        self._fine_tuning_start = 0  # the step that made `_labels`
        self._counts_epochs = bool(config.epochs and not config.steps)

    def compute_losses(self, context: StepContext) -> Losses:
        network = self.model.network
        if self.config.from_scratch and not context.step:
            with torch.random.fork_rng([]):  # identical initial weights on every rank
                torch.default_generator.manual_seed(self.config.seed)
                network.load_state_dict(type(network)(network.config).state_dict())
        if self.needs_batch(context.progress):
            return self._compute_alignment_losses(context)
        if not self._labels:
            self._labels, self._fine_tuning_start = self._label_targets(), context.step
        return self._compute_fine_tuning_losses(self._labels, context)

    def needs_batch(self, progress: float) -> bool:
        """Return whether `progress` is in the alignment phase, the only one that uses source pairs."""
        return not self._labels and (not self.config.fine_tuning or progress < 1 - self.config.fine_tuning)

    def get_epoch(self, step: int) -> int:
        return super().get_epoch(self._fine_tuning_start if self._labels else step) + int(
            self._count_fine_tuning_epochs(step)
        )

    def get_progress(self, step: int) -> float:
        config = self.config
        if not (self._labels and self._counts_epochs):
            return super().get_progress(step)
        remaining_epochs = config.fine_tuning * config.epochs - self._count_fine_tuning_epochs(step)
        return 1 - remaining_epochs / config.epochs

    def _count_fine_tuning_epochs(self, step: int) -> float:
        """Return the passes over the kept pseudo-labels before `step`."""
        if not self._labels:
            return 0
        return (step - self._fine_tuning_start) / count_epoch_steps(len(self._labels.indices), self.config.batch_size)

    def make_batch_fn(self) -> SourceBatches:
        assert self.source is not None
        clean, cpu_model = self.config.clean_source, self.model.copy()
        cpu_model.network.cpu()
        pairs = replace(self.source, clean=clean) if isinstance(self.source, SimulatedPairs) else self.source
        conditioning = [
            replace(target.observation, points=target.observation.points[:0]) for target in self.targets.scans
        ]
        return SourceBatches(pairs, conditioning, cpu_model, self.config.redraw_partials)

    def get_extra_state(self) -> dict[str, Tensor]:
        return self._labels._asdict() | {"start_step": torch.tensor(self._fine_tuning_start)} if self._labels else {}

    def load_extra_state(self, state: dict[str, Tensor]) -> None:
        if state:
            # Runs of formats 1 and 2 stored no `start_step`.
            default_start = math.ceil(self.config.steps * (1 - self.config.fine_tuning))
            self._fine_tuning_start = int(state.pop("start_step", default_start))
            self._labels = PseudoLabels(**state)._replace(clouds=state["clouds"].to(self.model.device))

    def get_lr_multipliers(self) -> dict[nn.Parameter, float]:
        return {
            parameter: self.config.discriminator_rate
            for head in self.discriminators.values()
            for parameter in head.parameters()
        }

    def _compute_alignment_losses(self, context: StepContext) -> Losses:
        config, network = self.config, self.model.network
        indices, (inputs, truth, _) = context.batch
        use_alignment = bool(self.discriminators)
        source = network.forward_with_truth(inputs, truth, probe=use_alignment)
        terms, stats = network.supervised_losses(inputs, source, truth), dict[str, float | Tensor]()
        if not (use_alignment or config.vote_weight):
            return Losses(terms, stats)
        target = network(self.scans.get_batch(indices).inputs, probe=use_alignment, vote=bool(config.vote_weight))
        if use_alignment:
            assert source.tokens
            assert target.tokens
            alignment = compute_alignment_losses(
                self.discriminators, config.alignment_weights, source.tokens, target.tokens, config.reversal
            )
            terms |= alignment.terms
            stats |= alignment.stats
        if config.vote_weight:
            mean_disagreement = compute_disagreement(target.votes).mean()
            terms["vote consistency"], stats["vote disagreement"] = (
                config.vote_weight * mean_disagreement,
                mean_disagreement.detach(),
            )
        return Losses(terms, stats)

    def _compute_fine_tuning_losses(self, labels: PseudoLabels, context: StepContext) -> Losses:
        rows = context.rng.choice(
            len(labels.indices), context.batch_size, replace=context.batch_size > len(labels.indices)
        )
        scans = self.scans.get_batch(labels.indices[rows].tolist())
        inputs, truth = scans.inputs, torch.stack([labels.clouds[row] for row in rows])
        # Mask the input: with the unmasked input, the pseudo-label equals the network's own output.
        if self.config.cuts:
            copies = self.scans.make_masked_batch(scans, "octant", self.config.cuts)
            inputs, truth = copies.inputs, copies.to_masked_frame(truth)
        truth = truth[:, torch.randperm(truth.shape[1], device=truth.device)]
        terms = self.model.network.pseudo_label_losses(inputs, self.model.network(inputs), truth)
        keep_fraction, threshold = labels.kept_share.item(), labels.threshold.item()  # on the host
        return Losses(terms, {"pseudo-labels kept": keep_fraction, "vote disagreement": threshold})

    def _label_targets(self) -> PseudoLabels:
        config, network = self.config, self.model.network
        by_category: dict[str, list[int]] = {}
        for index in np.random.default_rng(config.seed).permutation(len(self.targets))[: config.labelled_scans or None]:
            by_category.setdefault(self.targets.scans[index].category, []).append(int(index))
        labels = select_pseudo_labels(
            network.eval(), self.scans, list(by_category.values()), config.label_group, config.label_with_scan
        )
        network.train()
        return labels

    def _make_discriminator(self, name: str, tokens: Tokens) -> nn.Module:
        """Return the discriminator for `name`, which is a stage or a key of `ALIGNMENTS`."""
        network, stage = self.model.network, ALIGNMENTS[name][0] if name in ALIGNMENTS else name
        if isinstance(network, DAPoinTr) and name in ("encoder", "decoder"):
            head = network.domain_pred_enc if stage == "encoder" else network.domain_pred_dec
        else:
            self.parts[name] = head = make_discriminator(getattr(tokens, stage).shape[-1]).to(self.model.device)
        return nn.Sequential(TokenStandardisation(), head) if self.config.standardise else head
