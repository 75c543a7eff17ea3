"""Train the implicit surface network, on generated shapes and on a directory or pack of y-up meshes.

    python -m pointmend.learning.surface.training [MESHES] -o RUN --minutes N

The weights are written to RUN/surface.safetensors. Run the command again to resume; N is for the whole run.
"""

import argparse
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch

from pointmend.learning.data.pairs import SimulatedPairs
from pointmend.learning.data.sources import open_source
from pointmend.learning.muon import Muon
from pointmend.learning.surface.examples import generate_examples
from pointmend.learning.surface.loss import compute_loss
from pointmend.networks.surface_field import (
    WEIGHTS_PATH,
    FieldConfig,
    SurfaceField,
    load_surface_field,
    save_surface_field,
)
from pointmend.synthesis.library import ShapeLibrary
from pointmend.tensor_files import read_tensors, write_tensors
from pointmend.workers import WorkerPool, load_result

_WARMUP_STEPS, _DECAY_FRACTION = 30, 0.7


@dataclass(frozen=True)
class TrainingConfig:
    minutes: float  # for the whole run, over all restarts
    batch_size: int = 2
    learning_rate: float = 2e-3
    buffer_size: int = 4096  # examples, of 0.5 MB each
    worker_count: int = 0  # processes that generate examples; with 0, one shape is generated per step
    checkpoint_seconds: float = 60
    device: str = "cpu"


def train_field(
    network: SurfaceField, library: ShapeLibrary, output_directory: Path, config: TrainingConfig
) -> Iterator[tuple[int, float]]:
    """Train `network`, from the state in `output_directory` if any. Yield the step and mean loss of each checkpoint."""
    state_path = output_directory / "state.safetensors"
    optimizer = Muon(network.to(config.device).parameters(), config.learning_rate, 0.05)
    step, seconds = _load_state(state_path, network, optimizer) if state_path.exists() else (0, 0.0)
    buffer: deque[torch.Tensor] = deque(maxlen=config.buffer_size)
    start_time, checkpoint_time, losses = time.monotonic() - seconds, time.monotonic(), []
    rng, duration = np.random.default_rng(step), 60 * config.minutes
    with closing(_stream_examples(library, config.worker_count, rng)) as stream:
        while seconds < duration:
            buffer.extend(torch.from_numpy(row).to(config.device) for row in next(stream))
            if not buffer:
                continue
            step += 1
            factor = min(step / _WARMUP_STEPS, 1, (1 - seconds / duration) / _DECAY_FRACTION)
            optimizer.param_groups[0]["lr"] = config.learning_rate * factor
            rows = torch.stack([buffer[index] for index in rng.integers(len(buffer), size=config.batch_size)])
            loss = compute_loss(network, rows.float())
            optimizer.zero_grad()
            loss.backward()
            if torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
                optimizer.step()
            losses.append(loss.item())
            seconds = time.monotonic() - start_time
            if seconds >= duration or time.monotonic() - checkpoint_time >= config.checkpoint_seconds:
                _save_state(state_path, network, optimizer, step, seconds)
                save_surface_field(network, output_directory / WEIGHTS_PATH.name)
                yield step, float(np.mean(losses))
                checkpoint_time, losses = time.monotonic(), []


def _stream_examples(
    library: ShapeLibrary, worker_count: int, rng: np.random.Generator
) -> Generator[list[np.ndarray], None, None]:
    """Yield the examples that have been generated since the last request."""
    seeds = count(int(rng.integers(2**62)))
    while not worker_count:
        yield generate_examples(library, next(seeds))
    with closing(WorkerPool(partial(generate_examples, library), worker_count)) as pool:
        futures = deque(pool.submit_call(next(seeds)) for _ in range(4 * worker_count))
        futures[0].result()
        while True:
            rows = []
            while futures[0].done():
                rows += load_result(futures.popleft())
                futures.append(pool.submit_call(next(seeds)))
            yield rows


def _save_state(path: Path, network: SurfaceField, optimizer: Muon, step: int, seconds: float) -> None:
    tensors = {"progress": torch.tensor([step, seconds], dtype=torch.float64)}
    for name, parameter in network.named_parameters():
        tensors |= {name: parameter} | {f"{name}/{key}": value for key, value in optimizer.state[parameter].items()}
    write_tensors(path, tensors)


def _load_state(path: Path, network: SurfaceField, optimizer: Muon) -> tuple[int, float]:
    """Restore `network` and `optimizer`. Return the step and the elapsed seconds."""
    tensors, parameters = read_tensors(path)[0], dict(network.named_parameters())
    step, seconds = tensors.pop("progress").tolist()
    network.load_state_dict({name: tensors.pop(name) for name in parameters})
    for path_key, value in tensors.items():
        name, key = path_key.split("/")
        optimizer.state[parameters[name]][key] = value.to(parameters[name].device)
    return int(step), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("meshes", type=Path, nargs="?")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--from-scratch", action="store_true", help="do not start from the built-in weights")
    parser.add_argument("--batch-size", type=int, default=TrainingConfig.batch_size)
    parser.add_argument("--workers", type=int, default=0, help="processes that generate examples")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    source = open_source(args.meshes, generators="all")
    if not isinstance(source, SimulatedPairs):
        parser.error(f"{args.meshes} holds scans, not meshes")
    network = SurfaceField(FieldConfig()) if args.from_scratch else load_surface_field(WEIGHTS_PATH)
    config = TrainingConfig(args.minutes, args.batch_size, worker_count=args.workers, device=args.device)
    for step, loss in train_field(network, source.library, args.output, config):
        print(f"step {step}: loss {loss:.4f}", flush=True)


if __name__ == "__main__":
    main()
