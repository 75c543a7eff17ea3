"""Muon for weight matrices, with Adam for all other parameters.

torch's Muon orthogonalises one matrix at a time in bf16, which takes longer than the network on a CPU without native
bf16. This implementation follows autocast.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_MIN_MATRIX_DIM = 32
_ITERATION_COUNT = 4
_CPU_CHUNK_SIZE = 4  # matrices that fit in the CPU cache


def _evaluate_polynomial(gram: Tensor) -> Tensor:
    """Return the Newton-Schulz multiplier for matrices whose Gram matrix is `gram`."""
    factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
    factor.diagonal(dim1=1, dim2=2).add_(3.4445)
    return factor


def _orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of (n, rows, columns) `matrices` towards 1. `matrices` is overwritten."""
    matrices /= matrices.flatten(1).norm(dim=1)[:, None, None] + 1e-12
    rows, columns = matrices.shape[1:]
    tall = rows > columns
    wide = matrices.mT if tall else matrices
    use_autocast = torch.is_autocast_enabled(matrices.device.type)
    if use_autocast or max(rows, columns) < 1.5 * min(rows, columns):
        wide = wide.bfloat16() if use_autocast else wide
        for _ in range(_ITERATION_COUNT):
            wide = _evaluate_polynomial(wide @ wide.mT) @ wide
        return (wide.mT if tall else wide).to(matrices.dtype)
    # The same iteration on the smaller Gram matrix only. Not used in bf16, where rounding errors accumulate.
    gram = wide @ wide.mT
    product = factor = _evaluate_polynomial(gram)
    for _ in range(_ITERATION_COUNT - 1):
        gram = factor @ gram @ factor
        factor = _evaluate_polynomial(gram)
        product = factor @ product
    return matrices @ product.mT if tall else product @ matrices


class Muon(torch.optim.Optimizer):
    """Muon updates are scaled to the magnitude of Adam's, so that one learning rate applies to all parameters."""

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float = 0.0):
        # `fused` keeps Adam's step counts on the device, where a CUDA graph can update them, as with a tensor `lr`.
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "fused": True})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape: dict[torch.Size, list[Any]] = {}
            others = []
            for parameter in (parameter for parameter in group["params"] if parameter.grad is not None):
                if parameter.ndim == 2 and min(parameter.shape) >= _MIN_MATRIX_DIM:
                    by_shape.setdefault(parameter.shape, []).append(parameter)
                else:
                    others.append(parameter)
            for matrices in by_shape.values():
                chunk_size = _CPU_CHUNK_SIZE if matrices[0].is_cpu else len(matrices)
                for start in range(0, len(matrices), chunk_size):
                    self._apply_muon(matrices[start : start + chunk_size], group["lr"], group["weight_decay"])
            if others:
                self._apply_adam(others, group["lr"])

    def _get_state(
        self, name: str, parameters: list[Any], initialise: Callable[[Tensor], Tensor] = torch.zeros_like
    ) -> list:
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = initialise(parameter)
        return [self.state[parameter][name] for parameter in parameters]

    def _apply_muon(self, matrices: list[Any], lr: float | Tensor, decay: float) -> None:
        gradients, momenta = [parameter.grad for parameter in matrices], self._get_state("momentum", matrices)
        torch._foreach_lerp_(momenta, gradients, 0.05)
        updates = torch.stack(gradients)
        torch._foreach_lerp_(updates.unbind(), momenta, 0.95)
        if decay:
            torch._foreach_mul_(matrices, 1 - lr * decay)
        torch._foreach_sub_(
            matrices, _orthogonalise_matrices(updates).mul_(lr * 0.2 * max(matrices[0].shape) ** 0.5).unbind()
        )

    def _apply_adam(self, parameters: list[Any], lr: float | Tensor) -> None:
        means, squares = self._get_state("mean", parameters), self._get_state("square", parameters)
        steps = self._get_state("step", parameters, lambda parameter: parameter.new_zeros(()))
        gradients = [parameter.grad for parameter in parameters]
        settings = {"beta1": 0.9, "beta2": 0.99, "lr": lr, "weight_decay": 0, "eps": 1e-10}
        adam(parameters, gradients, means, squares, [], steps, fused=True, amsgrad=False, maximize=False, **settings)  # type: ignore[arg-type]
