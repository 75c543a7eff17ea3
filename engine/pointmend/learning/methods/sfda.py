"""PointSFDA: source-free domain adaptation for point cloud completion (He et al., 2025).

The student is distilled from an EMA teacher, must cover the scan, and must predict consistent completions for the scan
and its masked copies.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import get_ema_multi_avg_fn

from pointmend.errors import PointmendError
from pointmend.geometry.neighbours import chamfer, compute_directed_chamfer
from pointmend.learning.config import setting
from pointmend.learning.data.device_scans import MaskedBatch, concatenate_inputs
from pointmend.learning.data.masks import MaskType, sample_skeleton
from pointmend.learning.data.pairs import PairSource
from pointmend.learning.data.targets import Targets
from pointmend.learning.methods.base import Losses, StepContext
from pointmend.learning.methods.published import PublishedConfig, PublishedMethod
from pointmend.networks.base import Prediction
from pointmend.networks.model import Model

_OFFICIAL_SETTINGS = {
    "fine_weight": 1.0,
    "coarse_weight": 1.0,
    "consistency_weight": 100.0,
    "partial_weight": 100.0,
    "squared": True,
    "mask": "octant",
    "cuts": 1,
    "consistency_moves": "both",
    "ema_decay": 0.999,
    "ema_every": "epoch",
    "optimizer": "adam",
    "learning_rate": 8e-5,
    "schedule": "halving",
    "batch_size": 16,
    "epochs": 300,
    "precision": "float32",
}
_UNMASKED = {"masks": 0, "consistency_weight": 0.0}


@dataclass(frozen=True)
class SfdaConfig(PublishedConfig):
    presets = {  # noqa: RUF012
        "program": _OFFICIAL_SETTINGS,
        "program-adapointr": _OFFICIAL_SETTINGS
        | {"optimizer": "adamw", "weight_decay": 5e-4, "schedule": "adapointr", "batch_size": 32, "epochs": 600},
        "paper": _OFFICIAL_SETTINGS | {"squared": False, "sum_directions": True},
        "fine-only": _OFFICIAL_SETTINGS | _UNMASKED | {"coarse_weight": 0.0},
        "distillation-only": _OFFICIAL_SETTINGS | _UNMASKED,
        "masks-only": _OFFICIAL_SETTINGS | {"fine_weight": 0.0, "coarse_weight": 0.0},
        "feature-distillation": _OFFICIAL_SETTINGS | {"coarse_weight": 0.0, "feature_weight": 1.0},
        "mean-teacher": _OFFICIAL_SETTINGS | _UNMASKED | {"mean_teacher_weight": 100.0},
    }

    learning_rate: float = setting(5e-4, "The highest learning rate of the schedule.")
    fine_weight: float = setting(
        0.3, "Fine distillation: the output covers the teacher's skeleton. 0 turns a term off."
    )
    coarse_weight: float = setting(1.0, "Coarse distillation: the coarse output matches the teacher's.")
    consistency_weight: float = setting(2.0, "Mask consistency: a masked copy is completed as the scan is.")
    partial_weight: float = setting(1.0, "Partial match: every output covers the unmasked scan.")
    feature_weight: float = setting(0.0, "Variant: cosine distillation of the global feature.")
    mean_teacher_weight: float = setting(0.0, "Variant: the output matches that of a teacher averaged at every step.")
    masks: int = setting(1, "Masked copies of each scan.", maximum=16)
    mask: MaskType = setting("octant", "Remove an octant, or the eighth nearest to a random point.")  # noqa: RUF009
    cuts: int = setting(2, "Masks that each copy loses.", minimum=1, maximum=8)
    consistency_moves: Literal["both", "masked"] = setting("masked", "Which outputs mask consistency pulls.")
    skeleton_points: int = setting(256, "Farthest points of the teacher's output to cover.", minimum=1)
    squared: bool = setting(False, "Square the distances in every term.")
    sum_directions: bool = setting(False, "Unsquared Chamfer distances sum their two directions, as squared ones do.")
    ema_decay: float = setting(0.999, "Share of the teacher's weights that each update keeps.", maximum=1)
    ema_every: Literal["epoch", "step"] = setting("epoch", "How often the teacher is updated.")


class StudentOutputs(NamedTuple):
    """The student's outputs for V views of B scans, in the frame of the unmasked view, which has index 0."""

    coarse: Tensor  # (V, B, M, 3)
    fine: Tensor  # (V, B, N, 3)
    global_feature: Tensor  # (V, B, D)


def compute_sfda_terms(
    config: SfdaConfig,
    scans: Tensor,
    student: StudentOutputs,
    teacher: Prediction | None,
    mean_teacher: Prediction | None,
) -> dict[str, Tensor]:
    """Return the weighted loss terms for (B, n, 3) unmasked `scans`, summed over views. Unused teachers may be None."""
    squared, terms = config.squared, {}

    def add_term(name: str, weight: float, values: Sequence[Tensor]) -> None:
        terms[name] = weight * torch.stack(list(values)).sum()

    def compute_two_way_distance(first: Tensor, second: Tensor) -> Tensor:
        distance = chamfer(first, second, squared=squared)
        return 2 * distance if config.sum_directions and not squared else distance

    if teacher and config.fine_weight:
        skeleton_points = sample_skeleton(teacher.fine, config.skeleton_points)
        add_term(
            "fine distillation",
            config.fine_weight,
            [compute_directed_chamfer(skeleton_points, fine, squared=squared) for fine in student.fine],
        )
    if teacher and config.coarse_weight:
        add_term(
            "coarse distillation",
            config.coarse_weight,
            [compute_two_way_distance(coarse, teacher.coarse) for coarse in student.coarse],
        )
    if teacher and config.feature_weight:
        distances = [
            1 - functional.cosine_similarity(feature, teacher.code).mean() for feature in student.global_feature
        ]
        add_term("feature distillation", config.feature_weight, distances)
    if config.consistency_weight and len(student.fine) > 1:
        unmasked = student.fine[0] if config.consistency_moves == "both" else student.fine[0].detach()
        add_term(
            "mask consistency",
            config.consistency_weight,
            [compute_two_way_distance(unmasked, fine) for fine in student.fine[1:]],
        )
    if mean_teacher:
        add_term(
            "mean teacher", config.mean_teacher_weight, [compute_two_way_distance(student.fine[0], mean_teacher.fine)]
        )
    if config.partial_weight:
        add_term(
            "partial match",
            config.partial_weight,
            [compute_directed_chamfer(scans, fine, squared=squared) for fine in student.fine],
        )
    return terms


class Sfda(PublishedMethod[SfdaConfig]):
    name = "sfda"
    config_type = SfdaConfig

    def __init__(self, config: SfdaConfig, model: Model, targets: Targets, source: PairSource | None = None):
        super().__init__(config, model, targets)
        uses_teacher = config.fine_weight or config.coarse_weight or config.feature_weight
        if not (
            uses_teacher
            or config.mean_teacher_weight
            or config.partial_weight
            or config.consistency_weight * config.masks
        ):
            raise PointmendError("every term of sfda is turned off, so there is nothing to learn")
        self.teacher = self.add_frozen_copy("teacher") if uses_teacher else None
        self.mean_teacher = self.add_frozen_copy("mean_teacher") if config.mean_teacher_weight else None

    def compute_losses(self, context: StepContext) -> Losses:
        scans = self.scans.get_batch(self.targets.sample_indices(context.batch_size, context.rng))
        copies = [
            self.scans.make_masked_batch(scans, self.config.mask, self.config.cuts) for _ in range(self.config.masks)
        ]
        # One batch, so that all views share their batch-norm statistics.
        prediction = self.model.network(concatenate_inputs([scans.inputs, *(copy.inputs for copy in copies)]))

        def stack_views(clouds: Tensor) -> Tensor:
            unmasked, *masked = clouds.split(context.batch_size)
            return torch.stack([unmasked, *map(MaskedBatch.to_scan_frame, copies, masked)])

        features = prediction.code.unflatten(0, (-1, context.batch_size))
        student = StudentOutputs(stack_views(prediction.coarse), stack_views(prediction.fine), features)
        teacher, mean_teacher = (
            network(scans.inputs) if network else None for network in (self.teacher, self.mean_teacher)
        )
        # Use `scans.points`, because the network input may contain zero padding.
        partial_points = scans.points[:, : self.model.network.input_points]
        return Losses(compute_sfda_terms(self.config, partial_points, student, teacher, mean_teacher), {})

    def finish_step(self, context: StepContext) -> None:
        if self.teacher and (self.config.ema_every == "step" or (context.step + 1) % self.epoch_steps == 0):
            self._update_ema(self.teacher)
        if self.mean_teacher:
            self._update_ema(self.mean_teacher)

    def _update_ema(self, teacher: nn.Module) -> None:
        """Update the parameters of `teacher`. Its batch-norm statistics keep their source values."""
        update_average = get_ema_multi_avg_fn(self.config.ema_decay)
        update_average(list(teacher.parameters()), list(self.model.network.parameters()), 0)
