import gc
import os
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The suite runs as one process per core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# As in the GUI: the triton of a CUDA build of torch crashes the process if it is imported after Mesa.
with suppress(ImportError):
    import_module("triton")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The reference data directory beside the checkout."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return directory


@pytest.fixture
def tiny_model():
    """An untrained `CompletionTransformer` of minimal size."""
    import torch

    from pointmend.networks.builtin.completion_transformer import CompletionTransformer, CompletionTransformerConfig
    from pointmend.networks.model import Model

    torch.manual_seed(0)
    config = CompletionTransformerConfig(2, input_points=128, tokens=16, queries=16, encoder_blocks=1, decoder_blocks=2)
    return Model(CompletionTransformer(config).eval(), "scan", categories=("chair", "table"))


@pytest.fixture(scope="session")
def sample_scans():
    """Single-view scans of three procedural chairs and three tables, uncorrupted and with ground truth."""
    import numpy as np

    from pointmend.completion.scan import Scan
    from pointmend.synthesis.library import generate_shape
    from pointmend.synthesis.virtual_scan import simulate_scan_pair

    rng, scans = np.random.default_rng(0), []
    for category in ("chair", "table"):
        for index in range(3):
            partial_cloud, truth = simulate_scan_pair(generate_shape(category, index).mesh, "depth", rng, corrupt=False)
            scans.append(Scan(partial_cloud, f"{category}/{index}", category, truth=truth))
    return scans


def pytest_collection_finish():
    """Freeze the millions of objects that imports created, so that full garbage collections skip them."""
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # triton reports frozen objects as leaks
