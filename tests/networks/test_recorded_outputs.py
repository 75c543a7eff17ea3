"""Parity without the reference data: small published networks against the outputs that they gave at commit 8a30f86,
where the full-sized ones matched their originals (test_parity.py)."""

import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

from pointmend.networks.base import Inputs
from pointmend.networks.registry import NETWORKS

RECORDED = Path(__file__).with_name("recorded_outputs.npz")
TRANSFORMER = {"queries": 32, "first_centres": 64, "centres": 32, "width": 128, "wide": 64}
TRANSFORMER |= {"encoder_blocks": 2, "decoder_blocks": 2}
SPLITTING = {"code_width": 32, "seeds": 32, "start_points": 64}
SIZES = {
    "pcn": {"coarse_points": 16, "code_width": 32},
    "snowflake": SPLITTING | {"centres": 64},
    "pointr": TRANSFORMER | {"grid_side": 2},
    "adapointr": TRANSFORMER | {"code_width": 32, "denoising_queries": 8},
    "dapointr": TRANSFORMER | SPLITTING | {"splits": (1, 2, 2)},
}


@torch.no_grad()
def compute_outputs(name):
    network_class = NETWORKS[name]
    network = network_class(network_class.config_type(input_points=128, **SIZES[name])).eval()
    for key, weights in network.state_dict().items():
        # RandomState's stream is frozen across NumPy's releases.
        z = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(weights.shape)
        if weights.ndim > 1:
            weights.copy_(torch.tensor(z / np.sqrt(weights[0].numel())))
        elif weights.ndim:
            weights.copy_(torch.tensor(1 + 0.1 * z if key.endswith(("weight", "running_var")) else 0.05 * z))
    points = torch.tensor(np.random.RandomState(0).uniform(-0.5, 0.5, (1, 128, 3)), dtype=torch.float32)
    prediction = network(Inputs(points, None))
    return {part: getattr(prediction, part)[0].numpy() for part in ("code", "coarse", "fine")}


@pytest.mark.parametrize("name", SIZES)
def test_published_network_matches_recorded_outputs(name):
    results, recorded = compute_outputs(name), np.load(RECORDED)
    np.testing.assert_allclose(results["code"], recorded[f"{name}.code"], rtol=0, atol=1e-3)
    for part in ("coarse", "fine"):
        # As sets, since near-equal scores or distances may swap two points.
        actual, expected = results[part], recorded[f"{name}.{part}"]
        assert actual.shape == expected.shape
        assert max(cKDTree(a).query(b)[0].max() for a, b in ((actual, expected), (expected, actual))) < 5e-4
