"""Intermediate outputs of a network and its adaptation methods for one scan, in world coordinates."""

from dataclasses import replace

import numpy as np
import torch

from pointmend.completion.inference import run_network
from pointmend.completion.observation import compute_network_frame, make_inputs
from pointmend.completion.pipeline import complete_scan, preprocess_for_model
from pointmend.completion.priors import apply_size_priors
from pointmend.completion.sampling import predict_hypotheses
from pointmend.completion.scan import Scan
from pointmend.geometry.cloud import Cloud
from pointmend.learning.data.masks import MaskType, sample_keep_mask, sample_skeleton
from pointmend.learning.methods.sfda import SfdaConfig
from pointmend.networks.base import Prediction
from pointmend.networks.model import Model

_MAX_MASK_ATTEMPTS = 20


class NetworkProbe:
    def __init__(self, scan: Scan, model: Model) -> None:
        self._scan, self._model = scan, model
        observation, self._world_to_normalised, _ = preprocess_for_model(scan, model)
        self._observation = apply_size_priors([observation], model)[0].observation
        self._frame = compute_network_frame(self._observation, model)

    def split_input(self, mask_type: MaskType, seed: int) -> tuple[Cloud, Cloud]:
        """Return the (retained, removed) input points under the mask given by `mask_type` and `seed`."""
        keep_mask, points = self._sample_keep_mask(mask_type, seed), self._observation.points
        return self._to_world_cloud(points[keep_mask]), self._to_world_cloud(points[~keep_mask])

    def predict_masked(self, mask_type: MaskType, seed: int) -> Cloud:
        masked = replace(self._observation, points=self._observation.points[self._sample_keep_mask(mask_type, seed)])
        return self._to_world_cloud(predict_hypotheses([masked], self._model, [0])[0].fine)

    def compute_skeleton(self) -> tuple[Cloud, Cloud]:
        """Return the skeleton, and the raw output that it is sampled from."""
        raw = complete_scan(self._scan, self._model).raw
        skeleton_points = sample_skeleton(torch.from_numpy(raw.points)[None], SfdaConfig.skeleton_points)
        return Cloud(skeleton_points[0].numpy(), raw.origin), raw

    def predict_votes(self) -> list[Cloud]:
        return [self._to_output_cloud(vote) for vote in self._run_network(vote=True).votes]

    def compute_global_feature(self) -> np.ndarray:
        """Return the (D,) global feature."""
        return self._run_network().code[0].float().cpu().numpy()

    def _sample_keep_mask(self, mask_type: MaskType, seed: int) -> np.ndarray:
        """Return an (N,) keep mask. Unlike training, resample masks that remove nothing (empty octants)."""
        points = torch.from_numpy(self._frame.to_local(self._observation.points))[None]
        generator = torch.Generator().manual_seed(seed)
        for _ in range(_MAX_MASK_ATTEMPTS):
            if not (keep_mask := sample_keep_mask(points, mask_type, generator)[0]).all():
                break
        return keep_mask.numpy()

    def _run_network(self, vote: bool = False) -> Prediction:
        return run_network(make_inputs([self._observation.to_frame(self._frame)], self._model), self._model, vote=vote)

    def _to_output_cloud(self, batch: torch.Tensor) -> Cloud:
        points = batch[0].float().cpu().numpy()
        return self._to_world_cloud(self._frame.to_world(points[points.any(axis=1)]))  # rows of zeros are padding

    def _to_world_cloud(self, points: np.ndarray) -> Cloud:
        return Cloud.from_world(self._world_to_normalised.to_world(points))
