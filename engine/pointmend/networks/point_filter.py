"""The point filter: an MLP that classifies a sensor's outliers from per-point features."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

_FEATURE_COUNT = 25  # columns of `compute_point_features`
_HIDDEN_DIM = 32


class PointFilter(nn.Module):
    def __init__(self, weights: Sequence[np.ndarray], biases: Sequence[np.ndarray]):
        """Each layer has (inputs, outputs) `weights` and (outputs,) `biases`, as in model files."""
        super().__init__()
        self.layers = nn.ModuleList(
            nn.ParameterDict({"weight": torch.tensor(weight).float(), "bias": torch.tensor(bias).float()})
            for weight, bias in zip(weights, biases, strict=True)
        )

    @classmethod
    def from_rng(cls, feature_count: int, rng: np.random.Generator) -> Self:
        """Return an untrained filter, without using the global random state."""
        shapes = list(pairwise((feature_count, _HIDDEN_DIM, _HIDDEN_DIM, 1)))
        weights = [rng.normal(0, shape[0] ** -0.5, shape) for shape in shapes]
        return cls(weights, [np.zeros(shape[1]) for shape in shapes])

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], layer_count: int) -> Self:
        """Invert `to_arrays`. Raise ValueError unless the layers map `_FEATURE_COUNT` features to one logit."""
        weights, biases = (
            [arrays[f"filter/{index}/{name}"] for index in range(layer_count)] for name in ("weight", "bias")
        )
        widths = [_FEATURE_COUNT, *(bias.size for bias in biases)]
        shapes = [*pairwise(widths), *((width,) for width in widths[1:])]
        is_finite = all(np.isfinite(array).all() for array in weights + biases)
        if not is_finite or widths[-1] != 1 or [array.shape for array in weights + biases] != shapes:
            raise ValueError("the point filter's layers have invalid shapes or values")
        return cls(weights, biases)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {f"filter/{key.replace('.', '/')}": value.numpy() for key, value in self.layers.state_dict().items()}

    def forward(self, features: Tensor) -> Tensor:
        """Return the (N,) outlier logits of (N, F) `features`."""
        for index, layer in enumerate(self.layers):
            weight, bias = layer.get_parameter("weight"), layer.get_parameter("bias")
            features = (features.relu() if index else features) @ weight + bias
        return features[:, 0]
