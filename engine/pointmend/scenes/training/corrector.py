"""Train the click-refinement network on simulated clicks in generated scenes.

    python -m pointmend.scenes.training.corrector MESHES SCENE_COUNT   # train the segmenter first

Noise is added to the segmenter's features, so that its error rate is about that on real scenes. The shipped weights
were trained on 280 scenes.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor
from torch.nn import functional

from pointmend.learning.muon import Muon
from pointmend.scenes.click_refinement import MARGIN, WEIGHTS_PATH, ClickRefiner, Corrector
from pointmend.scenes.graph import PatchGraph
from pointmend.scenes.grouping import Grouping
from pointmend.scenes.network import run_segmenter
from pointmend.scenes.progress import run_generator
from pointmend.scenes.training.segmenter import generate_scenes
from pointmend.synthesis.scenes.builder import CATEGORIES
from pointmend.tensor_files import save_network

FIRST_SEED = 100_000
OBJECT_COUNT, CLICK_COUNT, REPLAY_COUNT, BATCH_SIZE = 12, 4, 4, 4  # per scene, object, click and step
LEARNING_RATE = 4e-3


def predict_noisy_grouping(graph: PatchGraph, rng: np.random.Generator) -> Grouping:
    def add_noise(features: np.ndarray, std: float) -> np.ndarray:
        bias = rng.normal(0, std, (2, features.shape[-1]))
        return (features * (1 + bias[0]) + bias[1] + rng.normal(0, std, features.shape)).astype(np.float32)

    std = rng.uniform(0.05, 0.35)
    noisy_graph = replace(graph, nodes=add_noise(graph.nodes, std), edges=add_noise(graph.edges, std / 2))
    return Grouping.from_graph(graph, *run_generator(run_segmenter(noisy_graph)))


def simulate_click(
    grouping: Grouping, selected: np.ndarray, fractions: np.ndarray, rng: np.random.Generator
) -> tuple[int, bool] | None:
    """Return a click near the centre of the largest error, or None. `fractions` is the ground truth per patch."""
    errors = grouping.areas * np.where(selected, 1 - fractions, fractions)
    if errors.sum() < 0.03 * grouping.areas @ fractions:
        return None
    depths, truth = 0.4 * np.sqrt(errors), fractions > 0.5
    for error_mask in (selected & ~truth, truth & ~selected):
        if error_mask.any() and not error_mask.all():
            depths[error_mask] += (
                cdist(grouping.centres[error_mask], grouping.centres[~error_mask]).min(axis=1) - 0.08
            ).clip(0)
    patch = int((depths * np.exp(rng.normal(0, rng.choice((0.1, 0.1, 0.6)), len(depths)))).argmax())
    return patch, not selected[patch]


def simulate_sessions(
    network: Corrector, grouping: Grouping, counts: np.ndarray, categories: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[tuple[Tensor, ...], Tensor, Tensor]]:
    """Yield the corrector's inputs, its targets and the patch areas for each simulated click."""
    fractions = counts / counts.sum(axis=1, keepdims=True)
    instance_mask = (categories[: fractions.shape[1]] > CATEGORIES.index("plant")) & (
        grouping.areas @ (fractions > 0.5) > 0.2
    )
    for instance_id in rng.permutation(np.flatnonzero(instance_mask))[:OBJECT_COUNT]:
        nearby = (
            cdist(grouping.centres[:, :2], grouping.centres[fractions[:, instance_id] > 0.5, :2]).min(axis=1) < MARGIN
        )
        subgraph, targets = grouping.select_patches(nearby), fractions[nearby, instance_id]
        clicks = [(int(rng.choice(len(targets), p=targets * subgraph.areas / (targets @ subgraph.areas))), True)]
        refiner, selected = ClickRefiner(subgraph), subgraph.select_object(clicks[0][0])
        while len(clicks) <= CLICK_COUNT and (click := simulate_click(subgraph, selected, targets, rng)):
            inputs = refiner.make_inputs(selected, clicks := [*clicks, click])
            yield inputs, torch.from_numpy(targets).float(), torch.from_numpy(subgraph.areas).float()
            with torch.no_grad():
                selected = network(*inputs).numpy() > 0


def compute_loss(network: Corrector, inputs: tuple[Tensor, ...], truth: Tensor, areas: Tensor) -> Tensor:
    logits = network(*inputs)
    errors = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none") @ areas
    intersection, union = (logits.sigmoid() * truth) @ areas, (logits.sigmoid() * (1 - truth) + truth) @ areas
    return 0.5 * errors / union.detach() + 1 - intersection / union


def train_corrector(mesh_directory: Path, count: int) -> None:
    torch.manual_seed(0)
    network, rng, examples, losses = Corrector(), np.random.default_rng(0), [], []
    optimiser = Muon(network.parameters(), LEARNING_RATE, 0.03)
    for seed, graph, counts, categories in generate_scenes(mesh_directory, FIRST_SEED, count):
        progress = (seed - FIRST_SEED) / count
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 1.5 * (1 - progress))
        examples += (
            new_examples := list(
                simulate_sessions(network, predict_noisy_grouping(graph, rng), counts, categories, rng)
            )
        )
        for _ in range(len(new_examples) * REPLAY_COUNT // BATCH_SIZE):
            indices = rng.integers(len(examples), size=BATCH_SIZE)
            loss = torch.stack([compute_loss(network, *examples[index]) for index in indices]).mean()
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            losses.append(loss.item())
        if seed % 20 == 19:
            print(f"{progress:.0%}: {len(examples):,} clicks, loss {np.mean(losses[-200:]):.3f}", flush=True)
    save_network(network, WEIGHTS_PATH)


if __name__ == "__main__":
    train_corrector(Path(sys.argv[1]), int(sys.argv[2]))
