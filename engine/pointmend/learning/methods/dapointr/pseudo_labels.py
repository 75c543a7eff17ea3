"""DAPoinTr's pseudo-labels: a frozen network's completions of the scans with the lowest vote disagreement."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointmend.learning.data.device_scans import DeviceScans
from pointmend.learning.data.masks import resample_masked_points
from pointmend.learning.methods.dapointr.alignment import compute_disagreement
from pointmend.networks.base import Network

_BATCH_SIZE = 8


class PseudoLabels(NamedTuple):
    """Only `clouds` is on the model's device. The field names are keys in the saved trainer state."""

    indices: Tensor  # (K,) indices of the selected scans
    clouds: Tensor  # (K, N, 3) pseudo-labels in the network's frame, in random point order
    kept_share: Tensor
    threshold: Tensor  # the mean disagreement


@torch.no_grad()
def select_pseudo_labels(
    network: Network, scans: DeviceScans, by_category: list[list[int]], group_size: int, with_scan: bool
) -> PseudoLabels:
    """Label the scans in `by_category`. Keep each group of `group_size` with at most its category's mean disagreement.

    A global threshold would drop categories of large, hollow objects entirely.
    """
    indices, clouds, thresholds = [], [], []
    for category_indices in by_category:
        labels, disagreements = map(
            torch.cat, zip(*_predict_labels(network, scans, category_indices, with_scan), strict=True)
        )
        groups = np.arange(len(category_indices)) // group_size
        group_means = np.bincount(groups, disagreements.cpu().numpy()) / np.bincount(groups)
        # Rounding can put the mean of equal values below them all.
        keep_indices = np.flatnonzero(~(group_means[groups] > max(group_means.mean(), group_means.min())))
        indices.append(torch.tensor(category_indices)[keep_indices])
        clouds.append(labels[keep_indices])
        thresholds.append(group_means.mean())
    keep_fraction = sum(map(len, indices)) / sum(map(len, by_category))
    return PseudoLabels(
        torch.cat(indices), torch.cat(clouds), torch.tensor(keep_fraction), torch.tensor(np.mean(thresholds))
    )


def _predict_labels(
    network: Network, scans: DeviceScans, indices: list[int], with_scan: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    for start in range(0, len(indices), _BATCH_SIZE):
        inputs = scans.get_batch(indices[start : start + _BATCH_SIZE]).inputs
        prediction = network(inputs, vote=True)
        clouds = torch.cat([prediction.fine, inputs.points], dim=1) if with_scan else prediction.fine
        # Rows of zeros are padding.
        yield resample_masked_points(clouds, clouds.any(-1), clouds.shape[1]), compute_disagreement(prediction.votes)
