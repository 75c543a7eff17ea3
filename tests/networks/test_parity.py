"""Parity of imported checkpoints with the outputs of the original implementations."""

import json
import zlib

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from pointmend.networks.base import Inputs
from pointmend.networks.files import load_model
from pointmend.networks.published.checkpoints import import_model

# Each fixture's frame and padding, as the importer must record them.
FIXTURES = {
    "pcn_2048": ("canonical", "repeat"),
    "pcn_16384": ("canonical", "zeros"),
    "snowflake_2048": ("canonical", "repeat"),
    "snowflake_16384": ("canonical", "repeat"),
    "pointr_2048": ("canonical", "repeat"),
    "pointr_8192": ("sphere", "repeat"),
    "pointr_16384": ("canonical", "zeros"),
    "adapointr_2048": ("canonical", "repeat"),
    "adapointr_8192": ("canonical", "zeros"),  # Projected ShapeNet's
    "adapointr_16384": ("canonical", "zeros"),
    "dapointr_2048": ("canonical", "repeat"),
}


def generate_weights(description):
    weights = {}
    for key, shape in description["state_dict"].items():
        if key.endswith("num_batches_tracked"):
            weights[key] = torch.tensor(0)
            continue
        z = np.random.default_rng(zlib.crc32(description["aliases"].get(key, key).encode())).standard_normal(shape)
        if len(shape) == 1:
            z = 1 + 0.1 * z if key.endswith(("weight", "running_var")) else 0.05 * z
        else:
            z /= np.sqrt(shape[0] if key.endswith(".ps.weight") else np.prod(shape[1:]))
        for gain in description["gains"]:
            if gain["key"] == key:
                scaled = z[:, -gain["last_columns"] :] if "last_columns" in gain else z
                scaled *= gain["factor"]
        weights[key] = torch.from_numpy(z.astype(np.float32))
    for key, check in description["weight_checks"].items():
        assert weights[key].flatten()[:3].tolist() == pytest.approx(check["first"]), "NumPy's random stream has changed"
    return weights


def make_original_container(name, weights):
    weights = {f"module.{key}": value for key, value in weights.items()}
    if name.startswith(("pcn", "snowflake")):
        return {"epoch_index": 3, "best_metrics": float("inf"), "model": weights}
    optimizer = {"state": {}, "param_groups": [{"lr": 1e-4, "betas": (0.9, 0.999)}]}
    return {"base_model": weights, "optimizer": optimizer, "epoch": 3, "metrics": {"CDL1": 7.0}, "best_metrics": {}}


def capture_dapointr_outputs(network, inputs):
    captured = {"encoder": [], "decoder": [], "codes": [], "backbone": []}
    for side in ("encoder", "decoder"):
        getattr(network.base_model, side)[0].register_forward_hook(lambda _, __, out, to=captured[side]: to.append(out))
    network.decoder.register_forward_pre_hook(lambda _, arguments: captured["codes"].append(arguments[0]))
    network.base_model.register_forward_hook(lambda _, __, out: captured["backbone"].append(out))
    prediction = network(inputs, probe=True, vote=True)
    return prediction, {
        "coarse": captured["backbone"][0].positions,
        "codes": torch.stack(captured["codes"], 1),
        "enc_logits": network.domain_pred_enc(prediction.tokens.encoder),
        "dec_logits": network.domain_pred_dec(prediction.tokens.decoder),
        "enc_logits_first": network.domain_pred_enc(captured["encoder"][0]),
        "dec_logits_first": network.domain_pred_dec(captured["decoder"][0]),
    }


@pytest.mark.parametrize("name", FIXTURES)
@torch.no_grad()
def test_imported_checkpoint_matches_original_outputs(name, shared, tmp_path):
    description = json.loads((shared / "spec/parity" / f"{name}.json").read_text())
    expected = dict(np.load(shared / "spec/parity" / f"{name}.npz"))
    checkpoint, destination = tmp_path / "published.pth", tmp_path / "model.safetensors"
    torch.save(make_original_container(name, generate_weights(description)), checkpoint)
    sizes = {"first_centres": 256, "centres": 128} if name == "adapointr_8192" else {}
    import_model(checkpoint, destination, **sizes)
    model = load_model(destination)
    assert (model.network.name, model.frame, model.padding) == (name.split("_")[0], *FIXTURES[name])

    network, inputs = model.network.eval(), Inputs(torch.from_numpy(expected.pop("input")), None)
    prediction, extra = capture_dapointr_outputs(network, inputs) if name == "dapointr_2048" else (network(inputs), {})
    actual = {"coarse": prediction.coarse, "seed": prediction.coarse, "fine": prediction.fine, **extra}
    actual |= {f"p{index + 1}": cloud for index, cloud in enumerate(getattr(prediction, "stages", ()))}
    if name.startswith("adapointr"):
        # Near-equal scores may swap two queries.
        for cloud in range(2):
            order = cdist(expected["coarse"][cloud], actual["coarse"][cloud]).argmin(1)
            assert len(set(order)) == len(order)
            actual["coarse"][cloud] = actual["coarse"][cloud][order]
            actual["fine"][cloud] = actual["fine"][cloud].unflatten(0, (len(order), -1))[order].flatten(0, 1)

    assert prediction.fine.shape[1] == network.config.output_points
    np.testing.assert_allclose(prediction.code, expected["tap_global"], rtol=0, atol=1e-3)
    for key in (key for key in expected if not key.startswith("tap_")):
        np.testing.assert_allclose(actual[key], expected[key], rtol=0, atol=2e-4, err_msg=key)
    for path in (checkpoint, destination):
        path.unlink()
