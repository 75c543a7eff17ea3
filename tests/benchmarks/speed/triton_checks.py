"""Check the triton kernels against plain torch. The gpu section does so on a GPU; without one:

TRITON_INTERPRET=1 python tests/benchmarks/speed/triton_checks.py interpret
python tests/benchmarks/speed/triton_checks.py compile
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from pointmend.geometry.kernels import gpu_kernels, torch_kernels, triton_kernels
from pointmend.geometry.neighbours import gather_rows


def compare_kernels(device, sizes):
    torch.manual_seed(0)
    for name in ("find_knn", "sample_farthest_indices", "solve_assignment"):
        gpu_kernels._load_verified_kernel(name, device)
    for size in sizes:
        # Integers keep the sums exact, and the smaller range produces many ties and duplicate points.
        for limit in (2, 900):
            points, queries = (
                torch.randint(-limit, limit, (2, n, 4), device=device).float()[..., :3] for n in (size, 67)
            )
            for k in {1, min(size, 16)}:
                actual, expected = (backend.find_knn(queries, points, k) for backend in (triton_kernels, torch_kernels))
                assert torch.equal(
                    *((gather_rows(points, x) - queries[:, :, None]).square().sum(-1) for x in (actual, expected))
                )
                assert (actual.sort().values.diff() > 0).all()
            for skip_radius in (0.0, limit * 0.75, limit * 9.0):
                assert torch.equal(
                    *(
                        backend.sample_farthest_indices(points, 12, skip_radius)
                        for backend in (triton_kernels, torch_kernels)
                    )
                )
            row_count = min(size, 200 if device.type == "cuda" else 33)
            costs = torch.randint(0, limit, (2, row_count, row_count), device=device).float()
            actual, expected = (backend.solve_assignment(costs) for backend in (triton_kernels, torch_kernels))
            assert torch.equal(actual.sort().values, expected.sort().values)
            assert torch.equal(*(costs.gather(2, indices[..., None]).sum(1) for indices in (actual, expected)))
    diverged = torch.full((1, 70, 3), -torch.nan, device=device)
    for indices in (
        triton_kernels.find_knn(diverged, diverged, 3),
        triton_kernels.sample_farthest_indices(diverged, 5, 0.1),
    ):
        assert indices.min() >= 0
        assert indices.max() < 70


def compile_kernels(capability):
    """Compile each kernel to machine code for compute `capability`, which needs no GPU."""
    argument_types = dict.fromkeys(["queries", "references", "points", "costs"], "*fp32")
    argument_types |= dict.fromkeys(["indices", "assignment"], "*i64") | {"skip_squared": "fp32"}
    tiles = {"QUERIES": triton_kernels._QUERY_BLOCK, "REFERENCES": triton_kernels._REFERENCE_BLOCK}
    for kernel, constants, warps in (
        (triton_kernels._find_knn, tiles, 4),
        (triton_kernels._sample_farthest, {"SIZE": 2048}, 4),
        (triton_kernels._sample_farthest, {"SIZE": 16_384}, 16),
        (triton_kernels._solve_assignment, {"SIZE": 128}, 1),
    ):
        signature = {
            name: "constexpr" if name in constants else argument_types.get(name, "i32") for name in kernel.arg_names
        }
        target = GPUTarget("cuda", capability, 32)
        assert triton.compile(ASTSource(kernel, signature, constants), target, {"num_warps": warps}).asm["cubin"]


if __name__ == "__main__":
    if sys.argv[1:] == ["compile"]:
        for capability in (80, 90):
            compile_kernels(capability)
    else:
        compare_kernels(torch.device("cpu"), (1, 33, 130))
    print("passed")
