"""Target scans cached on the model's device, so that a step builds its inputs without host synchronisation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointmend.completion.observation import MAX_POINT_COUNT, compute_network_frame, make_inputs
from pointmend.geometry.sampling import resize_points
from pointmend.geometry.search import sample_farthest_indices
from pointmend.learning.data.masks import MaskType, resample_masked_points, sample_keep_mask
from pointmend.learning.data.targets import Targets
from pointmend.networks.base import Hints, Inputs
from pointmend.networks.model import Model
from pointmend.networks.tensors import to_device

_MIN_KEEP_FRACTION = 0.2  # a mask that would keep a smaller fraction of the scan is skipped


class ScanBatch(NamedTuple):
    """A batch in the network's frame."""

    inputs: Inputs  # identical to the inputs at inference
    points: Tensor  # (B, N, 3) all points, repeated cyclically to a fixed N; any prefix is a uniform sample
    counts: Tensor  # (B, 1) point counts without the repeats


class MaskedBatch(NamedTuple):
    """Masked, renormalised scans. Point p maps to p * scale_factors + translation in the unmasked scan's frame."""

    inputs: Inputs
    scale_factors: Tensor  # (B, 1, 3)
    translation: Tensor  # (B, 1, 3)

    def to_scan_frame(self, clouds: Tensor) -> Tensor:
        return clouds * self.scale_factors + self.translation

    def to_masked_frame(self, clouds: Tensor) -> Tensor:
        return (clouds - self.translation) / self.scale_factors


def concatenate_inputs(batches: Sequence[Inputs]) -> Inputs:
    points, hints = zip(*batches, strict=True)
    return Inputs(torch.cat(points), Hints(*map(torch.cat, zip(*hints, strict=True))))


class DeviceScans:
    """Normalises each scan and uploads it to the device once, on first use."""

    def __init__(self, targets: Targets, model: Model):
        self._targets, self._model = targets, model
        self._cache: dict[int, ScanBatch] = {}

    def get_batch(self, indices: Sequence[int]) -> ScanBatch:
        inputs, points, counts = zip(*map(self._get_scan, indices), strict=True)
        return ScanBatch(concatenate_inputs(inputs), torch.cat(points), torch.cat(counts))

    def make_masked_batch(self, scans: ScanBatch, mask_type: MaskType, mask_count: int = 1) -> MaskedBatch:
        """Return a copy of each of `scans` with `mask_count` random regions removed."""
        # Mask the full scan, not the subsampled input: repeated points would reveal the mask to the network.
        indices = torch.arange(MAX_POINT_COUNT, device=scans.points.device)
        input_count = self._model.network.input_points
        keep_mask = indices < scans.counts
        for _ in range(mask_count):
            reduced_mask = keep_mask & sample_keep_mask(scans.points, mask_type)
            keep_mask = torch.where(
                reduced_mask.sum(1, keepdim=True) >= _MIN_KEEP_FRACTION * scans.counts, reduced_mask, keep_mask
            )
        points = resample_masked_points(scans.points, keep_mask, input_count)
        if self._model.padding == "zeros":
            points = points * scans.inputs.points.any(-1, keepdim=True)
        inputs = Inputs(points, scans.inputs.hints)
        if self._model.frame == "scan":
            return renormalise_inputs(inputs)
        return MaskedBatch(inputs, torch.ones_like(points[:, :1]), torch.zeros_like(points[:, :1]))

    def _get_scan(self, index: int) -> ScanBatch:
        if index not in self._cache:
            observation, model = self._targets.scans[index].observation, self._model
            local = observation.to_frame(compute_network_frame(observation, model))
            count = len(local.points)
            ordered = (
                local.points[sample_farthest_indices(local.points, count)]
                if count > model.network.input_points
                else local.points
            )
            arrays = resize_points(ordered, MAX_POINT_COUNT)[None], np.array([[count]])
            self._cache[index] = ScanBatch(make_inputs([local], model), *to_device(arrays, model.device))
        return self._cache[index]


def renormalise_inputs(inputs: Inputs) -> MaskedBatch:
    """Batched `compute_network_frame` without a yaw change: normalise each cloud by its bounding box, unless it is
    boxed."""
    points, hints = inputs
    boxed, trim_count = hints.boxed[:, None, None], points.shape[1] // 200
    low, high = (points.topk(1 + trim_count, dim=1, largest=largest).values[:, -1:] for largest in (False, True))
    translation = torch.where(boxed, 0, (low + high) / 2)
    scale = torch.where(boxed, 1, (high - low).norm(dim=-1, keepdim=True).clamp(min=1e-3))
    sensor = hints.sensor[:, None]
    x, y, _ = (torch.where(sensor.isnan(), points.mean(1, keepdim=True), sensor) < translation).split(1, dim=-1)
    scale_factors = scale * (1 - 2 * torch.cat([x & ~boxed, y, torch.zeros_like(y)], dim=-1))
    size_prior = torch.cat([hints.size_prior[:, :1] / scale[:, 0], hints.size_prior[:, 1:]], dim=1)
    local_hints = hints._replace(
        sensor=((sensor - translation) / scale_factors)[:, 0],
        size_prior=size_prior,
        ground=(hints.ground - translation[:, 0, 2]) / scale[:, 0, 0],
    )
    return MaskedBatch(Inputs((points - translation) / scale_factors, local_hints), scale_factors, translation)
