"""Conversion of a published checkpoint to a model file."""

import pickle
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pointmend.errors import PointmendError
from pointmend.networks.base import Network
from pointmend.networks.files import save_model
from pointmend.networks.model import FrameType, Model, Padding
from pointmend.networks.published import state_dicts
from pointmend.networks.published.weights import load_weights

_MAX_REPORTED_KEYS = 4
_MAX_OUTPUT_POINTS = 1 << 18


def _read_weights(path: Path) -> dict[str, Tensor]:
    try:
        weights = load_weights(path)
    except PointmendError:
        raise
    except OSError as error:
        raise PointmendError(f"{path}: cannot be read: {error.strerror or error}") from error
    except MemoryError as error:
        raise PointmendError(f"{path}: there is not enough memory for it") from error
    except pickle.UnpicklingError as error:
        raise PointmendError(
            f"{path}: refused: it is not a checkpoint of plain tensors and numbers, and loading it could run code"
        ) from error
    except Exception as error:  # a corrupt file can raise many exception types
        raise PointmendError(f"{path}: not a PyTorch checkpoint, or a damaged one") from error
    return {key.removeprefix("module."): value for key, value in weights.items()}


def _is_shape_compatible(actual: Tensor, expected: Tensor) -> bool:
    """Compare shapes, ignoring the trailing singleton dimensions of point-wise convolutions."""
    trailing = actual.shape[expected.ndim :]
    return actual.shape[: expected.ndim] == expected.shape and trailing.numel() == 1


def _convert_weights(path: Path, weights: state_dicts.Weights, template: Network) -> dict[str, Tensor]:
    """Return `weights` under the keys of `template`. Raise `PointmendError`, naming the keys, on a mismatch."""
    errors: dict[str, list[str]] = defaultdict(list)
    state, expected_keys = {}, set()
    for key, expected in template.state_dict().items():
        expected_keys.add(name := state_dicts.to_published_key(template.name, key))
        if name not in weights and state_dicts.OPTIONAL.match(name):
            state[key] = torch.zeros(expected.shape, dtype=expected.dtype)
        elif name not in weights:
            errors["missing"].append(name)
        elif not _is_shape_compatible(weights[name], expected):
            errors["misshapen"].append(f"{name} ({list(weights[name].shape)} in place of {list(expected.shape)})")
        else:
            state[key] = weights[name].detach().reshape(expected.shape).to(expected.dtype, copy=True).contiguous()
            if not state[key].isfinite().all():
                errors["not finite"].append(name)
    errors["unexpected"] = [
        ascii(name)[1:-1] for name in weights if name not in expected_keys and not state_dicts.UNUSED.match(name)
    ]
    messages = [
        f"{problem}: {', '.join(names[:_MAX_REPORTED_KEYS])}"
        + (f" and {len(names) - _MAX_REPORTED_KEYS} more" if len(names) > _MAX_REPORTED_KEYS else "")
        for problem, names in errors.items()
        if names
    ]
    if messages:
        raise PointmendError(f"{path}: does not fit the network {template.name}; {'; '.join(messages)}")
    return state


def read_checkpoint(
    path: Path, *, frame: FrameType | None = None, padding: Padding | None = None, projected: bool = False, **sizes: Any
) -> Model:
    """Read a published checkpoint without executing code from it.

    Checkpoints store no `frame` or `padding`, so these default to those of the dataset implied by the output size. That
    does not identify Projected ShapeNet, which `projected` or the encoder's `sizes` select. `sizes` are config fields
    that the weights do not determine: PoinTr's `grid_side`, AdaPoinTr's `first_centres` and `centres`.
    """
    weights = _read_weights(path)
    inferred = state_dicts.infer_network(weights)
    if inferred is None:
        raise PointmendError(f"{path}: holds none of PCN, SnowflakeNet, PoinTr, AdaPoinTr and DAPoinTr")
    network_class, config = inferred
    for name, value in sizes.items():
        allowed = state_dicts.UNSTORED_SIZES.get(network_class.name, {}).get(name)
        if allowed is None:
            raise PointmendError(f"{path}: the network {network_class.name} does not take the size {name}")
        if value not in allowed:
            raise PointmendError(f"{path}: {name} must be from {allowed[0]} to {allowed[-1]}, not {value}")
    projected_sizes = state_dicts.PROJECTED_SIZES.get(network_class.name, {})
    config = replace(config, **(projected_sizes if projected else {}) | sizes)
    projected |= bool(sizes) and sizes == projected_sizes and config.output_points == 8192
    if getattr(config, "centres", 0) > getattr(config, "first_centres", _MAX_OUTPUT_POINTS):
        raise PointmendError(f"{path}: centres cannot exceed first_centres")
    if config.output_points > _MAX_OUTPUT_POINTS:
        raise PointmendError(f"{path}: would give {config.output_points:,} points; the limit is {_MAX_OUTPUT_POINTS:,}")
    with torch.device("meta"):
        network = network_class(config)
    network.load_state_dict(_convert_weights(path, weights, network), assign=True)
    default_frame, default_padding = state_dicts.infer_input_convention(
        network_class.name, config.output_points, projected
    )
    return Model(network.eval(), frame or default_frame, padding or default_padding, name=str(path))


def import_model(
    checkpoint: Path,
    destination: Path,
    *,
    overwrite: bool = False,
    ask_projected: Callable[[], bool] | None = None,
    **options: Any,
) -> Model:
    """Write a published checkpoint as a model file. `options` are those of `read_checkpoint`.

    If the checkpoint could be of ShapeNet-55 or of Projected ShapeNet, `ask_projected` is called to decide.
    """
    if destination.exists() and checkpoint.exists() and destination.samefile(checkpoint):
        raise PointmendError(f"{destination}: is the checkpoint itself, which is never overwritten")
    if destination.exists() and not overwrite:
        raise PointmendError(f"{destination}: already exists")
    model = read_checkpoint(checkpoint, **options)
    if ask_projected and model.frame == "sphere" and not options.get("frame") and ask_projected():
        options["projected"] = True
        model = read_checkpoint(checkpoint, **options)
    save_model(model, destination)
    return model


def describe_model(model: Model) -> str:
    """Return a one-line summary of an imported `model`."""
    network = model.network
    return (
        f"{network.name}: {sum(parameter.numel() for parameter in network.parameters()) / 1e6:.1f} M weights, "
        f"{network.config.output_points:,} points out, {model.frame} frame, padding: {model.padding}"
    )
