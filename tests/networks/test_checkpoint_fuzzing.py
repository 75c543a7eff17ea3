"""Malformed checkpoints give a model or a one-line error, within a memory limit."""

import io
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from pointmend.errors import PointmendError
from pointmend.networks.published.checkpoints import read_checkpoint
from pointmend.networks.published.pcn import PCN, PCNConfig

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory limit needs RLIMIT_DATA and /proc")
MEMORY_LIMIT = 128 << 20
LEGACY_PREFIX = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))


@pytest.fixture
def read_bytes(tmp_path):
    """Return a function that reads a checkpoint's bytes under `MEMORY_LIMIT`, and returns the error message or ""."""
    import resource

    def read_bytes(data):
        (path := tmp_path / "fuzzed.pth").write_bytes(data)
        limits = resource.getrlimit(resource.RLIMIT_DATA)
        data_size = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (data_size + MEMORY_LIMIT, limits[1]))
        try:
            read_checkpoint(path)
            message = ""
        except PointmendError as error:
            message = str(error)
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, limits)
        assert "\n" not in message
        assert "not enough memory" not in message
        return message

    return read_bytes


def serialise(container, zipped):
    torch.save(container, buffer := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return buffer.getvalue()


def make_zip(entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def mutate(data, rng):
    mutated = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        offset, length = rng.integers(len(mutated)), rng.choice([1, 1, 1, 4])
        mutated[offset : offset + length] = [rng.bytes(length), b"\xff\xff\xff\x7f"[-length:], b""][rng.integers(3)]
    return bytes(mutated)


@pytest.mark.parametrize("target", ["legacy", "zip", "zipped pickle"])
def test_mutated_checkpoint_gives_model_or_one_line(read_bytes, target):
    state = {
        "final_conv.0.weight": torch.ones(4, 3),
        "mlp.0.weight": torch.ones(2, 8),
        "mlp.4.weight": torch.ones(6, 2),
    }
    data, rng = serialise({"model": state, "score": np.float64(1)}, target != "legacy"), np.random.default_rng(0)
    entries = {}
    if target == "zipped pickle":
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
    for _ in range(300):
        mutated_entries = {name: mutate(item, rng) if name.endswith(".pkl") else item for name, item in entries.items()}
        read_bytes(make_zip(mutated_entries) if entries else mutate(data, rng))


@pytest.mark.parametrize("zipped", [True, False])
def test_expanded_weights_are_rejected(read_bytes, zipped):
    with torch.device("meta"):
        state = PCN(PCNConfig(4, 40_000)).state_dict()
    data = serialise({key: torch.zeros(()).expand(value.shape) for key, value in state.items()}, zipped)
    assert "more elements than the file has bytes" in read_bytes(data)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "payload",
    [
        pytest.param(b"\x80\x02}r\x00\x00\x00\x7f.", id="memo index"),
        pytest.param(b"\x80\x04\x8e" + (1 << 40).to_bytes(8, "little"), id="byte count"),
        pytest.param(b"\x80\x02c__builtin__\nbytearray\nJ\xff\xff\xff\x7f\x85R.", id="bytearray"),
        pytest.param(b"\x80\x02})q\x00" + b"h\x00\x86q\x00" * 100 + b"Ns.", id="shared tuples as a key"),
        pytest.param(b"\x80\x02})" + b"\x85" * 30_000 + b"Ns.", id="nested tuples as a key"),
        pytest.param(
            pickle.dumps(dict.fromkeys(map(str, range(3000)), dict.fromkeys(map(str, range(3000)))), 2),
            id="shared dictionary",
        ),
    ],
)
def test_small_pickle_cannot_exhaust_memory(read_bytes, payload, zipped):
    assert read_bytes(make_zip({"a/data.pkl": payload}) if zipped else LEGACY_PREFIX + payload + pickle.dumps([], 2))


def test_highly_compressed_archive_is_rejected(read_bytes):
    data = make_zip({"a/data.pkl": pickle.dumps({"a": bytes(1 << 20)}, 3)}, zipfile.ZIP_DEFLATED)
    assert "not a PyTorch checkpoint" in read_bytes(data)


@pytest.mark.parametrize("text", [b"<!DOCTYPE html><html>Sign in</html>\n", b"cannot\nfind\nthe file\n"])
def test_text_is_not_a_checkpoint(read_bytes, text):
    assert "not a PyTorch checkpoint" in read_bytes(text)
