"""Search and sampling, beside scipy and, where they are installed, pykdtree and fpsample."""

from contextlib import suppress
from functools import partial

import numpy as np
import torch
from scipy.spatial import cKDTree
from timing import measure_function, print_header, print_row, sample_chair

from pointmend.geometry import neighbours
from pointmend.geometry.kernels import torch_kernels

TREES, SAMPLERS = {"scipy": cKDTree}, {}
with suppress(ImportError):
    from pykdtree.kdtree import KDTree

    TREES["pykdtree"] = KDTree
with suppress(ImportError):
    from fpsample import bucket_fps_kdline_sampling

    SAMPLERS["fpsample"] = lambda clouds: [bucket_fps_kdline_sampling(cloud, 512, 5, 0) for cloud in clouds.numpy()]


def query_trees(tree, k, *pairs):
    return [
        tree(b).query(a, k)
        for queries, references in pairs
        for a, b in zip(queries.numpy(), references.numpy(), strict=True)
    ]


def benchmark_kernels(batch_size, count):
    first, second = (
        torch.from_numpy(np.stack([sample_chair(count + side, n)[:count] for n in range(batch_size)]))
        for side in (0, 1)
    )
    repeats = 5 if count < 10_000 else 2 if count < 1e6 else 1
    samplers = SAMPLERS or {"plain torch": partial(torch_kernels.sample_farthest_indices, count=512, skip_radius=0)}
    directions = (first, second), (second, first)
    for job, function, baselines in (
        (
            "Chamfer",
            partial(neighbours.chamfer, first, second, squared=True),
            {name: partial(query_trees, tree, 1, *directions) for name, tree in TREES.items()},
        ),
        (
            "16 nearest",
            partial(neighbours.find_knn, first, first, 16),
            {name: partial(query_trees, tree, 16, (first, first)) for name, tree in TREES.items()},
        ),
        (
            "512 farthest",
            partial(neighbours.sample_farthest_indices, first, 512),
            {name: partial(sampler, first) for name, sampler in samplers.items()},
        ),
    ):
        measurement = measure_function(function, max(repeats, 2))
        for name, baseline in baselines.items():
            print_row(f"{job}, {batch_size} × {count:,}", measurement, name, measure_function(baseline, repeats).ms)


print_header()
for shape in ((16, 2048), (2, 16_384), (1, 1_000_000)):
    benchmark_kernels(*shape)
