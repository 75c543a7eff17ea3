"""Train the scene segmenter on generated rooms and streets.

    python -m pointmend.scenes.training.segmenter compose MESHES DIRECTORY FIRST_SEED COUNT
    python -m pointmend.scenes.training.segmenter train DIRECTORY STEPS [INITIAL_WEIGHTS]

MESHES has a directory of y-up meshes per category. No real scan is used. The shipped weights were trained for 1,300
steps on the first 324 scenes, and then for 5,500 on the first 900.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from pointmend.formats.reading import read_mesh
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.frame import UPRIGHT
from pointmend.learning.muon import Muon
from pointmend.scenes.context import SceneContext
from pointmend.scenes.graph import PatchGraph, build_graph
from pointmend.scenes.network import WEIGHTS_PATH, Segmenter
from pointmend.scenes.progress import run_generator
from pointmend.synthesis.scenes.builder import BACKGROUND, CATEGORIES
from pointmend.synthesis.scenes.scanning import scan_room, scan_street
from pointmend.tensor_files import read_tensors, save_network

MAX_FILE_SIZES = {"other": 25_000}  # in bytes, by category; the default is ten times that
STREET_INTERVAL = 8
PATCH_COUNT = 896
LEARNING_RATE = 6e-3


def generate_scenes(
    directory: Path, first_seed: int, count: int
) -> Iterator[tuple[int, PatchGraph, np.ndarray, np.ndarray]]:
    """Yield per scene its seed, graph, (P, K) point counts by patch and instance, and instance categories."""
    meshes: dict[str, list[Mesh]] = {}
    for path in sorted(directory.glob("*/*.ply")):
        if (category := path.parent.name) in CATEGORIES and path.stat().st_size < MAX_FILE_SIZES.get(category, 250_000):
            mesh = read_mesh(path)
            meshes.setdefault(category, []).append(Mesh(mesh.vertices @ UPRIGHT["y"].T, mesh.faces))
    for seed in range(first_seed, first_seed + count):
        cloud, instance_ids, categories = (scan_room if seed % STREET_INTERVAL else scan_street)(seed, meshes)
        graph = run_generator(build_graph(cloud, SceneContext.from_cloud(cloud))) if len(cloud) > 2000 else None
        if graph is None or len(graph.areas) < 200:
            continue
        patch_mask = graph.patches >= 0
        counts = sparse.coo_array(
            (np.ones(patch_mask.sum()), (graph.patches[patch_mask], instance_ids[patch_mask]))
        ).toarray()
        yield seed, graph, counts, categories


def write_scenes(directory: Path, output_directory: Path, first_seed: int, count: int) -> None:
    output_directory.mkdir(exist_ok=True)
    for seed, graph, counts, categories in generate_scenes(directory, first_seed, count):
        instances = counts.argmax(axis=1)
        low, high = np.full((len(categories), 2), np.inf), np.full((len(categories), 2), -np.inf)
        np.minimum.at(low, instances, graph.centres[:, :2])
        np.maximum.at(high, instances, graph.centres[:, :2])
        np.savez(
            output_directory / str(seed),
            nodes=graph.nodes.astype(np.float16),
            edges=graph.edges.astype(np.float16),
            places=graph.centres[:, :2].astype(np.float32),
            normals=graph.normals[:, :2].astype(np.float32),
            neighbours=graph.neighbours,
            things=instances,
            kinds=categories[instances],
            centres=((low[instances] + high[instances]) / 2).astype(np.float32),
            purity=(counts.max(axis=1) / counts.sum(axis=1)).astype(np.float32),
        )


def load_crop(path: Path, rng: np.random.Generator) -> dict[str, Tensor]:
    """Return the `PATCH_COUNT` patches around a random one, padded with zero weights: torch builds kernels per size."""
    with np.load(path) as stored:
        scene = dict(stored)
    positions, count = scene["places"], len(scene["places"])
    foreground = np.flatnonzero(scene["kinds"] > CATEGORIES.index("plant"))
    centre = positions[rng.choice(foreground) if len(foreground) else 0]
    keep_indices = np.argsort(np.linalg.norm(positions - centre, axis=1))[:PATCH_COUNT]
    new_indices = np.full(count, -1)
    new_indices[keep_indices] = np.arange(len(keep_indices))
    scene = {name: values[np.resize(keep_indices, PATCH_COUNT)] for name, values in scene.items()}
    scene["purity"][len(keep_indices) :] = 0
    # Replace each link that leaves the crop by a copy of one inside it.
    neighbours, rows = new_indices[scene["neighbours"]], np.arange(PATCH_COUNT)[:, None]
    columns = np.where(neighbours < 0, (neighbours >= 0).argmax(axis=1)[:, None], np.arange(neighbours.shape[1]))
    scene["neighbours"] = np.where(neighbours[rows, columns] < 0, rows, neighbours[rows, columns])
    scene["edges"] = scene["edges"][rows, columns]
    return {name: torch.from_numpy(values) for name, values in scene.items()}


def compute_loss(network: Segmenter, scene: dict[str, Tensor]) -> Tensor:
    def jitter_features(features: Tensor, std: float) -> Tensor:
        """Apply a random gain and bias per feature, to cover the domain gap between virtual and real scans."""
        bias = std * torch.randn(features.shape[-1])
        return features.float() * (1 + std * torch.randn(features.shape[-1])) + bias

    nodes = jitter_features(scene["nodes"], 0.08) + 0.08 * torch.randn(scene["nodes"].shape)
    neighbours, instances, categories = scene["neighbours"], scene["things"], scene["kinds"]
    with torch.autocast("cpu", torch.bfloat16):
        outputs = network.run_layers(
            nodes, jitter_features(scene["edges"], 0.05), scene["places"], scene["normals"], neighbours
        )
        affinities, votes, logits = zip(*outputs, strict=True)
    is_known = (categories > CATEGORIES.index("plant")).float()
    weights = scene["purity"] * (0.25 + 0.75 * is_known + 0.25 * (categories == CATEGORIES.index("other")))
    is_same = (instances[neighbours] == instances[:, None]).float()
    link_weights = torch.maximum(weights[:, None], weights[neighbours])
    layer_weights = torch.linspace(0.1, 1, len(votes)) ** 3
    link_losses = functional.binary_cross_entropy_with_logits(
        torch.stack(affinities), is_same.expand(len(layer_weights), -1, -1), link_weights, reduction="none"
    )
    vote_losses = (torch.stack(votes) - scene["centres"]).abs().sum(-1).clamp(max=1.5)
    vote_losses = vote_losses * weights * (categories >= len(BACKGROUND)) * (categories != CATEGORIES.index("plant"))
    class_losses = functional.cross_entropy(logits[-1], categories, reduction="none", label_smoothing=0.02) * weights
    return (layer_weights @ (link_losses.mean(2) + 0.5 * vote_losses).sum(1) + 0.5 * class_losses.sum()) / weights.sum()


def train_segmenter(directory: Path, steps: int, initial_weights: Path | None = None) -> None:
    torch.manual_seed(0)
    network, paths, rng, losses = Segmenter(), sorted(directory.glob("*.npz")), np.random.default_rng(0), []
    if initial_weights:
        network.load_state_dict(read_tensors(initial_weights)[0])
    optimiser = Muon(network.parameters(), LEARNING_RATE, 0.03)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 40, 1, 1.4 * (1 - step / steps))
        loss = compute_loss(network, load_crop(paths[rng.integers(len(paths))], rng))
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        losses.append(loss.item())
        if (step + 1) % 200 == 0 or step + 1 == steps:
            print(f"step {step + 1}: loss {np.mean(losses[-200:]):.3f}", flush=True)
    save_network(network, WEIGHTS_PATH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    compose, train = commands.add_parser("compose"), commands.add_parser("train")
    for name, value_type in (("directory", Path), ("output_directory", Path), ("first_seed", int), ("count", int)):
        compose.add_argument(name, type=value_type)
    compose.set_defaults(function=write_scenes)
    train.add_argument("directory", type=Path)
    train.add_argument("steps", type=int)
    train.add_argument("initial_weights", type=Path, nargs="?")
    train.set_defaults(function=train_segmenter)
    arguments = vars(parser.parse_args())
    arguments.pop("function")(**arguments)


if __name__ == "__main__":
    main()
