"""The estimated change in error of a checkpoint, and per-category checkpoint selection."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtri, stdtrit

from pointmend.learning.runs.directory import UNCATEGORISED
from pointmend.learning.runs.events import CONFIDENCE, Checkpoint, Estimate

_MIN_SCAN_COUNT = 2  # for a variance
# The error on withheld points is a proxy for the true error. The standard deviation of its log ratio from the true
# one is this constant plus this multiple of the log ratio's magnitude.
_PROXY_STD, _RELATIVE_PROXY_STD = 0.03, 0.35
# Training on occlusions like the validation cases' can lower the log ratio by this much without a true gain.
_TRAINING_BIAS = 0.1


def estimate_change(
    source_errors: Mapping[str, float], errors: Mapping[str, float], *, is_trained: bool
) -> Estimate | None:
    """Return the relative change of the positive `errors`, paired by scan name, or None if there are too few scans.

    The change is that of the geometric mean, because a few hard occlusions dominate the arithmetic one. The interval
    combines the sampling error of the mean log ratio with the proxy's error, which is biased if `is_trained`.
    """
    names = [name for name in errors if name in source_errors]
    if len(names) < _MIN_SCAN_COUNT:
        return None
    log_ratios = np.log([errors[name] / source_errors[name] for name in names])
    log_ratio, standard_error = log_ratios.mean(), log_ratios.std(ddof=1) / np.sqrt(len(names))
    quantile = (1 + CONFIDENCE) / 2
    half_width = np.hypot(
        stdtrit(len(names) - 1, quantile) * standard_error,
        ndtri(quantile) * (_PROXY_STD + _RELATIVE_PROXY_STD * abs(log_ratio)),
    )
    high = log_ratio + half_width + _TRAINING_BIAS * is_trained
    return Estimate(*np.expm1([log_ratio, log_ratio - half_width, high]).tolist())


def select_checkpoints(checkpoints: Sequence[Checkpoint], mode: str, risk_aversion: float = 1) -> dict[str, int]:
    """Return per category the eligible step with the lowest estimate, or else 0 (the source model).

    A step is eligible if its interval is below 0 at the fraction `risk_aversion` from the lower to the upper bound.
    If `mode` is "last", or there are no scores as in supervised training, the last step is selected.
    """
    last = checkpoints[-1]
    if mode == "last" or not last.scores:
        return dict.fromkeys(last.scores or [UNCATEGORISED], last.step)

    def get_eligible_change(checkpoint: Checkpoint, category: str) -> float:
        estimate = checkpoint.estimates.get(category)
        if not estimate or estimate.low is None or estimate.high is None:
            return 0
        return estimate.change if (1 - risk_aversion) * estimate.low + risk_aversion * estimate.high < 0 else 0

    return {
        category: min([(0.0, 0), *((get_eligible_change(item, category), item.step) for item in checkpoints)])[1]
        for category in last.scores
    }
