import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from pointmend.geometry.kernels import gpu_kernels, torch_kernels

POINTS = torch.rand(2, 40, 3, generator=torch.Generator().manual_seed(0))


def raise_compile_error(*_):
    raise RuntimeError("ptxas not found")


def fail_after_verification(points, *arguments):
    return raise_compile_error() if points is POINTS else torch_kernels.sample_farthest_indices(points, *arguments)


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (raise_compile_error, "ptxas not found"),
        (fail_after_verification, "ptxas not found"),
        (lambda points, count, _: torch_kernels.sample_farthest_indices(points, count, 0).flip(1), "disagrees"),
        (lambda *arguments: torch_kernels.sample_farthest_indices(*arguments), None),
    ],
)
def test_failing_or_incorrect_kernel_falls_back_with_one_warning(monkeypatch, caplog, kernel, reason):
    monkeypatch.setattr(gpu_kernels, "_selected_kernels", {})
    monkeypatch.setattr(gpu_kernels, "find_spec", lambda _: True)
    kernels = SimpleNamespace(sample_farthest_indices=kernel)
    monkeypatch.setitem(sys.modules, "pointmend.geometry.kernels.triton_kernels", kernels)
    for _ in range(2):
        assert torch.equal(
            gpu_kernels.run_kernel("sample_farthest_indices", POINTS, 9, 0.0),
            torch_kernels.sample_farthest_indices(POINTS, 9, 0),
        )
    assert [reason in message for message in caplog.messages] == [True] * bool(reason)
    assert (kernel in gpu_kernels._selected_kernels.values()) is (reason is None)


def test_missing_triton_falls_back_without_warning(monkeypatch, caplog):
    monkeypatch.setattr(gpu_kernels, "_selected_kernels", {})
    monkeypatch.setattr(gpu_kernels, "find_spec", lambda _: None)
    assert torch.equal(gpu_kernels.run_kernel("find_knn", POINTS, POINTS, 2), torch_kernels.find_knn(POINTS, POINTS, 2))
    assert not caplog.messages


@pytest.mark.skipif(not find_spec("triton"), reason="needs triton")
@pytest.mark.parametrize("check", ["interpret", "compile"])
def test_triton_kernels_without_a_gpu(check):
    # triton reads TRITON_INTERPRET on import, and must not be loaded into a process that has rendered with Mesa.
    interpret = {"TRITON_INTERPRET": "1" if check == "interpret" else "0"}
    script = Path(__file__).parents[1] / "benchmarks/speed/triton_checks.py"
    subprocess.run([sys.executable, script, check], env=os.environ | interpret, check=True)
