"""The state required to resume a run, stored in one safetensors file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from pointmend.errors import PointmendError
from pointmend.learning.methods.base import Method
from pointmend.learning.runs.schema import CORRUPT_FILE_ERRORS, parse_value
from pointmend.migration import upgrade_trainer_state
from pointmend.tensor_files import read_tensors, write_tensors


@dataclass
class TrainerState:
    batch_size: int
    step: int = 0
    seconds: float = 0.0


def save_state(path: Path, method: Method, optimizer: torch.optim.Optimizer, trainer_state: TrainerState) -> None:
    tensors = {f"parts/{key}": value for key, value in method.parts.state_dict().items()}
    tensors |= {f"extra/{key}": value for key, value in method.get_extra_state().items()}
    for index, parameter_state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{key}": value for key, value in parameter_state.items()}
    write_tensors(path, tensors, {"position": json.dumps(asdict(trainer_state))})


def load_state(path: Path, method: Method, optimizer: torch.optim.Optimizer) -> TrainerState:
    groups: dict[str, dict[str, torch.Tensor]] = {"parts": {}, "extra": {}, "optimizer": {}}
    try:
        tensors, metadata = read_tensors(path)
        trainer_state = parse_value(TrainerState, upgrade_trainer_state(json.loads(metadata["position"])))
        for key, tensor in tensors.items():
            group, name = key.split("/", 1)
            groups[group][name] = tensor
        method.parts.load_state_dict(groups["parts"])
        method.load_extra_state(groups["extra"])
        by_parameter: dict[int, dict[str, torch.Tensor]] = {}
        for key, value in groups["optimizer"].items():
            index, name = key.split("/")
            by_parameter.setdefault(int(index), {})[name] = value
        optimizer.load_state_dict({"state": by_parameter, "param_groups": optimizer.state_dict()["param_groups"]})
    except (*CORRUPT_FILE_ERRORS, PointmendError, RuntimeError) as error:
        raise PointmendError(f"{path}: is damaged, so the run cannot be resumed; its models still open") from error
    return trainer_state
