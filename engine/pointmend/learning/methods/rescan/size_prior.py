"""Per-category size priors in scan units, which let the network infer the extent of a truncated scan."""

from collections.abc import Sequence

import numpy as np

from pointmend.completion.observation import Observation
from pointmend.geometry.box import compute_min_upright_box
from pointmend.networks.model import SizePrior

_MIN_SCAN_COUNT = 8
_MIN_LOG_STD, _MAX_LOG_STD = 0.04, 0.25  # the range that the built-in network was trained on
_INTRINSIC_STD_FRACTION = 0.8  # of the measured deviation; the remainder is model error
_NORMALISED_LOG_STD = 0.03  # an extent whose logarithm varies less than this is constant
_TRIM_FRACTION = 0.001


def compute_extents(points: np.ndarray) -> np.ndarray:
    """Return the (3,) extents of the minimal upright box of `points`, with outliers trimmed. The last is the height."""
    return compute_min_upright_box(points, _TRIM_FRACTION).size


def estimate_size_prior(observations: Sequence[Observation], diagonals: Sequence[float]) -> SizePrior | None:
    """Estimate a prior from one category's `observations` and their completions' `diagonals`, in the same coordinates.

    Return None if there are too few scans, their sizes vary widely, or each was rescaled individually.
    """
    if len(observations) < _MIN_SCAN_COUNT or _are_scans_normalised(observations):
        return None
    units = np.array([scan.unit or 1 for scan in observations])
    partial_log_sizes = np.log(units * [np.linalg.norm(compute_extents(scan.points)) for scan in observations])
    log_sizes = np.log(units * diagonals)
    median = np.median(log_sizes)
    log_std = _INTRINSIC_STD_FRACTION * 1.48 * np.median(np.abs(log_sizes - median)) * (1 + 3 / len(log_sizes))
    # Completion should reduce the size variance. If it does not, the scans were rescaled in some other way.
    if log_std >= _MAX_LOG_STD or log_std > 1.3 * partial_log_sizes.std():
        return None
    return SizePrior(float(np.exp(median)), max(float(log_std), _MIN_LOG_STD))


def _are_scans_normalised(observations: Sequence[Observation]) -> bool:
    """Return whether the diagonal, longest extent or radius is constant, as after per-scan normalisation."""
    extents = [
        np.array(
            [1, np.ptp(scan.points, axis=0).max(), np.linalg.norm(scan.points - scan.points.mean(0), axis=1).max()]
        )
        * (scan.unit or 1)
        for scan in observations
    ]
    return bool(np.log(extents).std(axis=0).min() < _NORMALISED_LOG_STD)
