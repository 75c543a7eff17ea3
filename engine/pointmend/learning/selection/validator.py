"""Validation of each checkpoint of an adaptation run."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import torch

from pointmend.completion.pipeline import complete_scan
from pointmend.completion.scan import Scan
from pointmend.completion.shape_completion import ConditioningCache
from pointmend.learning.data.targets import Target
from pointmend.learning.evaluation import compute_true_error
from pointmend.learning.methods.base import Adaptation
from pointmend.learning.runs.events import Checkpoint, Estimate
from pointmend.learning.selection.checkpoint_selection import estimate_change
from pointmend.learning.validation_cases import ValidationCase, compute_scan_errors, make_occlusion_cases
from pointmend.networks.model import Model

_CASE_BUDGET, _MIN_CASES, _MIN_CASES_PER_CATEGORY, _MAX_CASES_PER_SCAN = 120, 24, 6, 4


def sample_validation_targets(targets: Sequence[Target], budget_fraction: float) -> dict[Target, int]:
    """Return the `targets` that fit the validation budget, with the number of cases of each."""
    by_category: dict[str, list[Target]] = {}
    for target in sorted(targets, key=lambda target: target.approved is None):
        by_category.setdefault(target.category, []).append(target)
    budget = max(round(max(_CASE_BUDGET * budget_fraction, _MIN_CASES) / len(by_category)), _MIN_CASES_PER_CATEGORY)
    return {
        target: min(max(round(budget / len(members)), 1), _MAX_CASES_PER_SCAN)
        for _, members in sorted(by_category.items())
        for target in members[:budget]
    }


class Validator:
    """Scores checkpoints on withheld points and, for display only, against the ground truth of `truth_scans`."""

    def __init__(
        self, method: Adaptation, case_counts: Mapping[Target, int], truth_scans: Mapping[str, Sequence[Scan]]
    ):
        """`method` must not have trained yet. `case_counts` is the result of `sample_validation_targets`."""
        self._truth_scans, self._source_weights = truth_scans, method.model.copy().network.cpu().state_dict()
        self._cases: dict[str, dict[str, list[ValidationCase]]] = {}
        for target, case_count in case_counts.items():
            self._cases.setdefault(target.category, {})[target.name] = make_occlusion_cases(
                target.observation, case_count, method.get_point_filter(), target.approved
            )
        # Trained weights can memorise the withheld points of a training scan. An approved scan is exempt, because its
        # reference is the shape that the user asked for.
        self._training_names = {target.name for target in method.targets.scans if target.approved is None}
        self._caches: dict[Hashable, ConditioningCache] = {}

    def score_checkpoint(self, checkpoint: Checkpoint, model: Model, source: Checkpoint | None) -> Checkpoint:
        """Return `checkpoint` with the scores of its `model`, and their change from `source` (None at step 0)."""
        cache = self._caches.setdefault((model.measured, *model.size_priors.items()), {})
        errors = {category: compute_scan_errors(cases, model, cache) for category, cases in self._cases.items()}
        is_trained, estimates = self._is_trained(model), dict.fromkeys(errors, Estimate(0, 0, 0))
        if source:
            excluded, estimates = self._training_names if is_trained else set(), {}
            for category, by_name in errors.items():
                usable = {name: error for name, error in by_name.items() if name not in excluded}
                if estimate := estimate_change(source.scan_scores.get(category, {}), usable, is_trained=is_trained):
                    estimates[category] = estimate
        return replace(
            checkpoint,
            scores={category: fmean(by_name.values()) for category, by_name in errors.items()},
            true_errors={
                category: fmean(compute_true_error(scan, complete_scan(scan, model)) for scan in scans)
                for category, scans in self._truth_scans.items()
            },
            scan_scores=errors,
            estimates=estimates,
        )

    def _is_trained(self, model: Model) -> bool:
        return not all(
            torch.equal(weight.cpu(), self._source_weights[name]) for name, weight in model.network.state_dict().items()
        )
