"""A small transformer that predicts the up direction of an arbitrarily rotated scan."""

import itertools
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pointmend.geometry.neighbours import sample_farthest_points
from pointmend.networks.base import Inputs
from pointmend.networks.builtin.layers import (
    PATCH_FEATURE_DIM,
    POINT_FEATURE_DIM,
    RopeBlock,
    encode_patches,
    encode_rope,
    make_mlp,
)
from pointmend.networks.tensors import get_constant
from pointmend.tensor_files import load_network
from pointmend_resources import MODELS

WEIGHTS_PATH = MODELS / "up_estimator.safetensors"
BUILT_IN_CATEGORY_COUNT, BUILT_IN_BLOCK_COUNT = 16, 4  # the built-in model's categories, then "building"
_POINT_COUNT, _TOKEN_COUNT, _NEIGHBOUR_COUNT, _WIDTH = 512, 63, 16, 128
_AXES = ((1, 0, 0), (0, 1, 0), (0, 0, 1), (-1, 0, 0), (0, -1, 0), (0, 0, -1))
_MIXTURE_DIM = 5 * len(_AXES)
_SIGNED_PERMUTATIONS = tuple(
    tuple(tuple(sign * (column == axis) for column in range(3)) for axis, sign in zip(order, signs, strict=True))
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
)
_HINT_DROPOUT = 0.25


class UpMixture(NamedTuple):
    """A distribution of the up direction, with one component near each of the six signed coordinate axes."""

    logits: Tensor  # (B, 6)
    directions: Tensor  # (B, 6, 3) unit vectors
    scales: Tensor  # (B, 6); a component's density is proportional to exp(-chord distance / scale) / scale²
    category_logits: Tensor  # (B, categories), an auxiliary training target


class UpEstimator(nn.Module):
    """It is most accurate if the input's axes are near the object's, in any order and with any signs."""

    def __init__(self, category_count: int, block_count: int, qk_norm: bool):
        super().__init__()
        self.point_mlp = make_mlp(3, 32, POINT_FEATURE_DIM)
        self.token_mlp = make_mlp(PATCH_FEATURE_DIM, 2 * _WIDTH, _WIDTH)
        self.category, self.sensor_mlp = nn.Embedding(category_count + 1, _WIDTH), make_mlp(8, _WIDTH, _WIDTH)
        self.blocks = nn.ModuleList(RopeBlock(_WIDTH, qk_norm=qk_norm, gelu=qk_norm) for _ in range(block_count))
        self.norm = nn.LayerNorm(_WIDTH)
        self.output_mlp = make_mlp(2 * _WIDTH, 2 * _WIDTH, _MIXTURE_DIM + category_count)
        nn.init.normal_(self.category.weight, std=0.2)

    def forward(self, points: Tensor, sensor: Tensor, category: Tensor) -> UpMixture:
        """`points` is (B, N, 3), in random or farthest-point order; `sensor` and `category` are as in `Hints`."""
        points = points[:, :_POINT_COUNT]
        centroid = points.mean(1, keepdim=True)
        scale = 0.3 / ((points - centroid).square().sum(-1, keepdim=True).mean(1, keepdim=True) + 1e-12).sqrt()
        points, sensor = (points - centroid) * scale, (sensor - centroid[:, 0]) * scale[:, 0]
        centres = sample_farthest_points(points, _TOKEN_COUNT)
        tokens = self.token_mlp(encode_patches(points, centres, _NEIGHBOUR_COUNT, self.point_mlp))
        inverse_range = 1 / sensor.norm(dim=-1, keepdim=True).clamp(min=0.3)
        extents = points.amax(1) - points.amin(1)
        hints = torch.cat([sensor * inverse_range * 2, inverse_range, inverse_range.isfinite(), extents * 2], -1)
        embedding = self.category(self._restrict_categories(category) + 1)
        summary = (self.sensor_mlp(hints.nan_to_num()) + embedding)[:, None]
        tokens, rotations = torch.cat([tokens + summary, summary], 1).float(), encode_rope(centres[:, :, None])
        for block in self.blocks:
            tokens = block(tokens, rotations)
        tokens = self.norm(tokens)
        outputs = self.output_mlp(torch.cat([tokens[:, -1], tokens[:, :-1].mean(1)], -1)).float()
        components = outputs[:, :_MIXTURE_DIM].unflatten(1, (len(_AXES), 5))
        directions = functional.normalize(get_constant(_AXES, points.device) + 0.3 * components[..., 2:], dim=-1)
        scales = 0.03 + 0.4 * components[..., 1].sigmoid()
        return UpMixture(components[..., 0] * 2, directions, scales, outputs[:, _MIXTURE_DIM:])

    def compute_loss(self, inputs: Inputs, up: Tensor, category: Tensor) -> Tensor:
        """Return the loss on randomly rotated `inputs`, given (B, 3) `up`, NaN if unknown, and (B,) `category`."""
        (points, hints), is_labelled = inputs, up[:, 0].isfinite()
        rotations = _sample_rotations(len(points), points.device)
        # Elementwise products, since autocast would round a matrix product's coordinates to bf16.
        points, sensor, up = (
            (rotations[:, None] * vectors[:, :, None]).sum(-1)
            for vectors in (points[:, :_POINT_COUNT], hints.sensor[:, None], up.nan_to_num()[:, None])
        )
        drop_sensor, drop_category = torch.rand(2, len(points), device=points.device) < _HINT_DROPOUT
        sensor = sensor[:, 0].masked_fill(drop_sensor[:, None], torch.nan)
        logits, directions, scales, category_logits = self(
            points, sensor, hints.category.masked_fill(drop_category, -1)
        )
        nearest_axis = (up * get_constant(_AXES, up.device)).sum(-1).argmax(-1, keepdim=True)
        distances = ((directions - up).square().sum(-1) + 1e-8).sqrt()
        nll = (0.5 * distances / scales + scales.log() - logits.log_softmax(-1)).gather(1, nearest_axis)[:, 0]
        cross_entropy = functional.cross_entropy(
            category_logits, self._restrict_categories(category), ignore_index=-1, reduction="none"
        )
        return (nll * is_labelled).mean() + 0.2 * cross_entropy.mean()

    def _restrict_categories(self, category: Tensor) -> Tensor:
        """Map the indices of categories that were added after construction to -1."""
        return category.masked_fill(category + 1 >= self.category.num_embeddings, -1)


@cache
def get_built_in_up_estimator() -> UpEstimator:
    """Return the shared estimator for models that have none. It takes the built-in model's category indices."""
    return load_network(partial(UpEstimator, BUILT_IN_CATEGORY_COUNT, BUILT_IN_BLOCK_COUNT, False), WEIGHTS_PATH)


def _sample_rotations(count: int, device: torch.device) -> Tensor:
    """Return (count, 3, 3) signed permutations of a small rotation, a rotation about one axis or a uniform one."""
    choice, magnitude, axis_choice, permutation_choice = torch.rand(4, count, device=device)
    noise = torch.randn(count, 4, device=device)
    small = get_constant((1, 0, 0, 0), device) + noise * 0.004 * (3.5 * magnitude[:, None]).exp()
    axis_masks = get_constant(((1, 1, 0.02, 0.02), (1, 0.02, 1, 0.02), (1, 0.02, 0.02, 1)), device)
    axial = noise * axis_masks[(axis_choice * 3).long().clamp(max=2)]
    quaternions = torch.where(choice[:, None] < 0.5, small, torch.where(choice[:, None] < 0.7, axial, noise))
    w, x, y, z = functional.normalize(quaternions, dim=-1).unbind(-1)
    entries = [
        *(1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)),
        *(2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)),
        *(2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)),
    ]
    permutations = get_constant(_SIGNED_PERMUTATIONS, device)[(permutation_choice * 48).long().clamp(max=47)]
    return (permutations[..., None] * torch.stack(entries, -1).view(count, 1, 3, 3)).sum(2)
