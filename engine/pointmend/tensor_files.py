"""safetensors files with a SHA-256 checksum of their tensors and metadata."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from pointmend.atomic import write_atomically
from pointmend.errors import PointmendError

_CHECKSUM_KEY = "sha256"
_HEADER_OFFSET = 8  # a file starts with its header's length, as a little-endian uint64


class InvalidTensorFileError(PointmendError):
    """The file is truncated, or is not in the safetensors format."""


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> None:
    """Write `tensors`, `metadata` and their checksum atomically. Equal arguments give identical files."""
    copies = {name: tensor.detach().cpu().clone().contiguous() for name, tensor in tensors.items()}
    entries = dict(metadata or {})
    data = memoryview(save(copies, entries | {_CHECKSUM_KEY: _compute_checksum(copies, entries)}))
    # safetensors writes metadata keys in random order.
    header_end = _HEADER_OFFSET + int.from_bytes(data[:_HEADER_OFFSET], "little")
    header = json.dumps(json.loads(bytes(data[_HEADER_OFFSET:header_end])), sort_keys=True).encode()
    header += b" " * (-len(header) % 8)  # keeps the tensors aligned
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines([len(header).to_bytes(_HEADER_OFFSET, "little"), header, data[header_end:]])


def read_tensors(path: Path, *, require_checksum: bool = False) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors, on the CPU, and the metadata of `path`. Raise `PointmendError` if it is corrupt.

    Earlier releases wrote no checksum, so a file without one is accepted unless `require_checksum` is true.
    """
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise PointmendError(f"{path}: cannot be read: {error.strerror or error}") from error
    except (SafetensorError, ValueError, RuntimeError) as error:
        raise InvalidTensorFileError(f"{path}: is damaged, or is not a safetensors file") from error
    checksum = metadata.pop(_CHECKSUM_KEY, None)
    if (require_checksum or checksum is not None) and checksum != _compute_checksum(tensors, metadata):
        raise PointmendError(f"{path}: is damaged: its checksum is {'wrong' if checksum else 'missing'}")
    return tensors, metadata


def save_network(network: nn.Module, path: Path) -> None:
    """Write the weights of an auxiliary network that ships with Pointmend, in float16."""
    write_tensors(path, cast_floats(network.state_dict(), torch.float16))


def load_network[Module: nn.Module](make_network: Callable[[], Module], path: Path) -> Module:
    """Return `make_network()`, frozen, with the weights of `save_network`. The global random state is not consumed."""
    with torch.device("meta"):
        network = make_network()
    weights, _ = read_tensors(path, require_checksum=True)
    network.load_state_dict(cast_floats(weights, torch.float32), assign=True)
    return network.requires_grad_(False)


def cast_floats(tensors: Mapping[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    """Return `tensors`, with the floating-point ones converted to `dtype`."""
    return {name: tensor.to(dtype) if tensor.is_floating_point() else tensor for name, tensor in tensors.items()}


def _compute_checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    layout = {name: (str(tensor.dtype), *tensor.shape) for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([metadata, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
