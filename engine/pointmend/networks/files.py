"""Model files: safetensors, with the model's description in the metadata."""

import json
import math
from dataclasses import asdict, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_args

import torch

from pointmend.errors import PointmendError
from pointmend.networks.adaptation_state import AdaptationState
from pointmend.networks.base import Network
from pointmend.networks.meta_init import init_empty_weights
from pointmend.networks.model import FrameType, Model, Padding, SizePrior
from pointmend.networks.registry import NETWORKS
from pointmend.tensor_files import InvalidTensorFileError, cast_floats, read_tensors, write_tensors
from pointmend_resources import MODELS

FORMAT = 2  # format 2 added `measured`
_STATE_PREFIX = "measured/"
BUILT_IN = "source"
_MAX_CONFIG_SIZE = 1 << 18
_MAX_OPERATIONS_PER_WEIGHT = 100  # to construct a network; bounds the layer counts in a corrupt config


def save_model(model: Model, path: Path, *, dtype: torch.dtype | None = None) -> None:
    """Write `model` with a checksum. With `dtype`, the weights are stored in it, and still load as float32."""
    network = model.network
    if NETWORKS.get(getattr(network, "name", "")) is not type(network) or not is_dataclass(network.config):
        raise PointmendError(
            f"{type(network).__name__} could not be opened again: give it a name and a dataclass as its config,"
            " and add it to pointmend.networks.registry.NETWORKS"
        )
    description = {
        "format": FORMAT if model.measured else 1,
        "network": model.network.name,
        "config": asdict(model.network.config),
        "frame": model.frame,
        "padding": model.padding,
        "categories": model.categories,
        "usual_sizes": model.size_priors,
    }
    weights = cast_floats(network.state_dict(), dtype) if dtype else dict(network.state_dict())
    if model.measured:
        description["measured"], arrays = model.measured.to_arrays()
        weights |= {_STATE_PREFIX + key: torch.from_numpy(value.copy()) for key, value in arrays.items()}
    write_tensors(path, weights, {"pointmend": json.dumps(description)})


def load_model(name_or_file: str | Path | None = None) -> Model:
    """Load a model file, or by default the built-in source model, on the CPU and in evaluation mode."""
    is_built_in = name_or_file in (None, BUILT_IN)
    path = MODELS / f"{BUILT_IN}.safetensors" if is_built_in else Path(name_or_file or "")
    if not path.is_file():
        raise PointmendError(f"{path}: no such model file or run folder; the built-in model is named {BUILT_IN!r}")
    try:
        tensors, metadata = read_tensors(path, require_checksum=is_built_in)
        description = json.loads(metadata["pointmend"])
        if description["format"] > FORMAT:
            raise PointmendError(f"{path}: written by a newer Pointmend; update to open it")
        if description["network"] not in NETWORKS:
            raise PointmendError(f"{path}: needs the network {description['network']!r}, which is not registered")
        arrays = {
            key.removeprefix(_STATE_PREFIX): tensors.pop(key).numpy() for key in list(tensors) if _STATE_PREFIX in key
        }
        model = Model(
            _build_network(NETWORKS[description["network"]], description["config"], tensors).eval(),
            description["frame"],
            description["padding"],
            tuple(description["categories"]),
            str(name_or_file or BUILT_IN),
            {key: SizePrior(*map(float, size)) for key, size in dict(description["usual_sizes"]).items()},
            AdaptationState.from_arrays(description["measured"], arrays) if arrays else AdaptationState(),
        )
        _validate_model(model)
    except (
        InvalidTensorFileError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RuntimeError
    ) as error:  # fmt: skip
        raise PointmendError(
            f"{path}: not a Pointmend model, or a damaged one; convert a published checkpoint with import-model"
        ) from error
    return model


def _build_network(network_class: type[Network], values: dict[str, Any], weights: dict[str, torch.Tensor]) -> Network:
    """Return a `network_class` with the config `values`, allocating nothing until they match `weights`."""
    config = network_class.config_type(
        **{key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}
    )
    is_user_defined = not network_class.__module__.startswith("pointmend.")
    if not is_user_defined:
        _validate_config(config)
    with init_empty_weights(max_operation_count=_MAX_OPERATIONS_PER_WEIGHT * (len(weights) + 100)):
        network = network_class(config)
    dtypes = {key: value.dtype for key, value in network.state_dict().items()}
    network.load_state_dict({key: value.to(dtypes[key]) for key, value in weights.items()}, assign=True)
    if is_user_defined:  # it may create tensors outside its state dict
        network = network_class(network.config)
        network.load_state_dict(weights)
    return network


def _validate_config(config: Any) -> None:
    """Raise ValueError unless each field of `config` has its default's type and each size is in range."""
    for name, default in asdict(type(config)()).items():
        value = getattr(config, name)
        if type(value) is not type(default) and not (type(default) is float and type(value) is int):
            raise ValueError(f"config field {name} is not of type {type(default).__name__}")
        minimum = 0 if not default or name.endswith(("blocks", "categories", "denoising_queries")) else 1
        sizes = [size for size in (value if isinstance(value, tuple) else [value]) if type(size) is int]
        if not all(minimum <= size <= _MAX_CONFIG_SIZE for size in sizes):
            raise ValueError(f"config field {name} is out of range")


def _validate_model(model: Model) -> None:
    """Raise ValueError if the fields of `model` are invalid or inconsistent with its network."""
    if model.frame not in get_args(FrameType) or model.padding not in get_args(Padding):
        raise ValueError("unknown frame or padding")
    if not all(isinstance(name, str) for name in (*model.categories, *model.size_priors)):
        raise ValueError("a category is not a string")
    category_count = getattr(model.network.config, "categories", None)
    if isinstance(category_count, int) and len(model.categories) not in (0, category_count):
        raise ValueError(f"{len(model.categories)} categories for a network that has {category_count}")
    if not all(0 < value < math.inf for prior in model.size_priors.values() for value in prior):
        raise ValueError("a size prior is not positive and finite")


@cache
def get_built_in_model() -> Model:
    """Return the cached built-in model, which is shared and for inference only."""
    return load_model()
