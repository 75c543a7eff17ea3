import pytest
import torch

from pointmend.learning.muon import Muon


@pytest.mark.parametrize("use_autocast", [False, True])
@pytest.mark.parametrize("shape", [(32, 40), (32, 128), (128, 32)])
def test_update_opposes_gradient_with_singular_values_near_one(shape, use_autocast):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    weight = torch.nn.Parameter(torch.zeros(shape))
    weight.grad = left * torch.logspace(0, -1.5, 32) @ right
    with torch.autocast("cpu", torch.bfloat16, use_autocast):
        Muon([weight], 1.0).step()
    singular_values = -(left.T @ weight @ right.T).diagonal() / (0.2 * max(shape) ** 0.5)
    assert singular_values.min() > 0.6
    assert singular_values.max() < 1.3
