import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from pointmend.errors import PointmendError
from pointmend.tensor_files import load_network, read_tensors, save_network, write_tensors
from pointmend_resources import MODELS

TENSORS = {
    "weight": torch.arange(12.0).reshape(3, 4).T,
    "half": torch.ones(3, dtype=torch.bfloat16),
    "count": torch.tensor(7),
    "mask": torch.tensor([True, False]),
    "empty": torch.zeros(0, 3),
}
METADATA = {"first": "ü", "second": "2", "third": "3"}


def assert_equal_contents(path):
    tensors, metadata = read_tensors(path, require_checksum=True)
    torch.testing.assert_close(tensors, TENSORS, rtol=0, atol=0)
    assert metadata == METADATA


def test_round_trip_is_exact_and_deterministic(tmp_path):
    for index in range(4):
        write_tensors(tmp_path / str(index), TENSORS, METADATA)
    assert_equal_contents(tmp_path / "0")
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


def test_bit_flip_in_any_byte_is_detected(tmp_path):
    write_tensors(path := tmp_path / "file", TENSORS, METADATA)
    data, rng = path.read_bytes(), np.random.default_rng(0)
    for offset in range(len(data)):
        path.write_bytes(data[:offset] + bytes([data[offset] ^ 1 << rng.integers(8)]) + data[offset + 1 :])
        with pytest.raises(PointmendError, match="is damaged"):
            read_tensors(path, require_checksum=True)


def test_checksum_is_optional_unless_required(tmp_path):
    save_file({"weight": torch.ones(2)}, path := tmp_path / "file")
    assert read_tensors(path)[0]["weight"].tolist() == [1, 1]
    with pytest.raises(PointmendError, match="checksum is missing"):
        read_tensors(path, require_checksum=True)


def test_network_loads_as_frozen_float32(tmp_path):
    save_network(network := torch.nn.Linear(3, 2), tmp_path / "file")
    loaded = load_network(lambda: torch.nn.Linear(3, 2), tmp_path / "file")
    torch.testing.assert_close(loaded.weight, network.weight.half().float())
    assert not loaded.weight.requires_grad


@pytest.mark.parametrize("path", sorted(MODELS.rglob("*.safetensors")), ids=lambda path: path.stem)
def test_shipped_weights_have_checksums(path):
    assert read_tensors(path, require_checksum=True)[0]
