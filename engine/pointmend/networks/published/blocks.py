"""Layers shared by the published networks. Features are (..., channels), one row per point.

Sub-modules are named and numbered as in the published checkpoints.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pointmend.geometry.neighbours import gather_rows
from pointmend.networks.devices import disable_autocast

# The published farthest-point sampling skips points within this radius of the origin, which excludes zero padding.
SKIP_RADIUS = 1e-3**0.5
_CACHED_VALUES = 2**18

make_relu = partial(nn.ReLU, inplace=True)
make_leaky_relu = partial(nn.LeakyReLU, 0.2, inplace=True)


def apply_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a linear map, in full precision if its input or output is coordinates (at most 3 channels)."""
    if min(weight.shape) > 3:
        return functional.linear(rows, weight, bias)
    with disable_autocast(rows):
        return functional.linear(rows.to(weight.dtype), weight, bias)


def pool_max(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the per-channel maximum and argmax over (..., N, C) `rows`, both (..., C)."""
    if rows.device.type != "cpu":
        return tuple(rows.max(-2))  # type: ignore[return-value]
    # Pooling is vectorised over channels on the CPU, and `max` is not.
    image = rows.reshape(-1, 1, *rows.shape[-2:]).permute(0, 3, 1, 2)
    values, indices = functional.max_pool2d(image, (1, rows.shape[-2]), return_indices=True)
    return values.reshape(*rows.shape[:-2], -1), indices.reshape(*rows.shape[:-2], -1)


def make_grid(side: int, radius: float, like: Tensor) -> Tensor:
    """Return the (side², 2) points of a square grid, the first coordinate varying fastest."""
    steps = torch.linspace(-radius, radius, side, dtype=like.dtype, device=like.device)
    return torch.cartesian_prod(steps, steps).flip(1)


class Linear(nn.Linear):
    """A linear map of inputs concatenated by channel. They broadcast, so a shared input is projected once."""

    def forward(self, *parts: Tensor) -> Tensor:
        weights = self.weight.split([part.shape[-1] for part in parts], 1) if len(parts) > 1 else [self.weight]
        (rows, weight), *others = sorted(zip(parts, weights, strict=True), key=lambda pair: pair[0].shape[:-1].numel())
        total = apply_linear(rows, weight, self.bias)
        for rows, weight in others:
            total = total + apply_linear(rows, weight)
        return total

    def pool_output(self, rows: Tensor) -> Tensor:
        """Return the (B, out) maximum of the output over (B, N, in) `rows`. Only the argmax rows are backpropagated."""
        with torch.no_grad():
            values, indices = pool_max(functional.linear(rows, self.weight))
        if not torch.is_grad_enabled():
            return values + self.bias
        return (gather_rows(rows, indices) * self.weight).sum(-1) + self.bias


class BatchNorm(nn.BatchNorm1d):
    """Accepts a scalar tensor as `momentum`. A CUDA graph reads its current value, whereas it would freeze a float."""

    def forward(self, rows: Tensor) -> Tensor:
        if not (self.training and isinstance(self.momentum, Tensor)):
            return super().forward(rows)
        assert self.running_mean is not None
        assert self.running_var is not None
        mean, variance = torch.zeros_like(self.running_mean), torch.zeros_like(self.running_var)
        output = functional.batch_norm(rows, mean, variance, self.weight, self.bias, True, 1.0, self.eps)
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance, self.momentum)
        return output


def _fold_batch_norm(linear: Linear, norm: nn.BatchNorm1d, *parts: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """Return the rows, weight and bias of `linear` fused with `norm`, or None if fusing saves no memory traffic."""
    if len(parts) > 1 or (norm.training and linear.in_features > linear.out_features):
        return None
    rows, weight, bias = parts[0].flatten(0, -2), linear.weight, linear.bias
    assert norm.running_mean is not None
    assert norm.running_var is not None
    assert norm.momentum is not None
    if not norm.training:
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        return rows, weight * scale[:, None], (bias - norm.running_mean) * scale + norm.bias
    if 2 * linear.in_features > linear.out_features or len(rows) < 16 * linear.in_features:
        return None
    # The statistics of a wide output follow from the covariance of its narrow input.
    with disable_autocast(rows):
        centre = rows.sum(0, dtype=weight.dtype) / len(rows)
        centred = rows + centre.neg()  # so that the backward pass negates one row and not all
        variance = ((weight @ (centred.T @ centred)) * weight).sum(1).clamp_min(0) / len(rows)
        with torch.no_grad():
            norm.running_mean.lerp_(weight @ centre + bias, norm.momentum)
            norm.running_var.lerp_(variance * len(rows) / (len(rows) - 1), norm.momentum)
    return centred, weight * (norm.weight * (variance + norm.eps).rsqrt())[:, None], norm.bias


def _apply_linear_norm(linear: Linear, norm: nn.BatchNorm1d, *parts: Tensor) -> Tensor:
    """Return `norm(linear(*parts))`, flattened to (rows, out)."""
    folded = _fold_batch_norm(linear, norm, *parts)
    return apply_linear(*folded) if folded else norm(linear(*parts).flatten(0, -2))


class Mlp(nn.Sequential):
    """An MLP with batch norm before each activation if `norm`. Inputs are concatenated as in `Linear`."""

    def __init__(self, *widths: int, activation: Callable[[], nn.Module] = make_relu, norm: bool = False) -> None:
        super().__init__()
        self.norm = norm
        for in_width, out_width in pairwise(widths[:-1]):
            self.extend([Linear(in_width, out_width), *([BatchNorm(out_width)] if norm else []), activation()])
        self.append(Linear(widths[-2], widths[-1]))

    @property
    def last(self) -> Linear:
        return cast(Linear, self[-1])

    def compute_hidden(self, *parts: Tensor) -> Tensor:
        """Return the input of the last linear layer."""
        shape = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
        if len(parts) == 1:
            # An in-place activation of the view that a 3-D linear map returns would be copied in the backward pass.
            parts = (parts[0].flatten(0, -2),)
        layers: list = list(self)
        stride = 3 if self.norm else 2
        for start in range(0, len(layers) - 1, stride):
            rows = _apply_linear_norm(layers[start], layers[start + 1], *parts) if self.norm else layers[start](*parts)
            parts = (layers[start + stride - 1](rows).flatten(0, -2),)
        return parts[0].view(*shape, -1)

    def forward(self, *parts: Tensor) -> Tensor:
        layers: list = list(self)
        if (
            self.norm
            and len(layers) == 4
            and parts[0].is_cpu
            and (folded := _fold_batch_norm(layers[0], layers[1], *parts))
        ):
            # Each chunk's hidden activations fit in the CPU cache.
            rows, weight, bias = folded
            chunks = rows.split(_CACHED_VALUES * torch.get_num_threads() // len(weight))
            output = torch.cat([self.last(layers[2](apply_linear(chunk, weight, bias))) for chunk in chunks])
            return output.view(*parts[0].shape[:-1], -1)
        return self.last(self.compute_hidden(*parts))

    def pool_output(self, *parts: Tensor) -> Tensor:
        """Return the (B, out) maximum of the output over the points."""
        return self.last.pool_output(self.compute_hidden(*parts))

    def predict_points(self, code: Tensor) -> Tensor:
        """Return the output for a (B, in) `code` as (B, out / 3, 3) coordinates, in full precision."""
        with disable_autocast(code):
            return self(code.to(self.last.weight.dtype)).unflatten(-1, (-1, 3))
