"""Refinement of a selection by further clicks. A small network predicts the extent of each change."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import cg
from torch import Tensor, nn

from pointmend.geometry.search import compute_nearest_distances
from pointmend.scenes.grouping import Grouping
from pointmend.tensor_files import load_network
from pointmend_resources import MODELS

WEIGHTS_PATH = MODELS / "corrector.safetensors"
_FEATURE_COUNT, _WIDTH = 45, 64
MARGIN = 1.2  # radius of the patches considered around the clicked objects
_DIFFUSION_WEIGHT = 1.5  # diffusion generalises to unfamiliar rooms better than the network
_LOGIT_THRESHOLDS = (0, 0.7, 1.4, 2.1, 3, 4)
_MIN_DEPTH_RATIO = 0.8  # of the clicked patch's depth in the changed region to the maximum depth
_MIN_SEPARATION = 0.3  # distance between patch centres above which two objects do not touch
_MAX_DISTANCE = 50.0
_MAX_STEP_COUNT = 6  # earlier clicks are applied in one batch, to bound the latency

PatchClicks = Sequence[tuple[int, bool]]  # (patch, is positive) pairs; the first is positive


class Corrector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Linear(_FEATURE_COUNT, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH))
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(3 * _WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH)) for _ in range(2)
        )
        self.last = nn.Linear(_WIDTH, 1)

    def forward(self, features: Tensor, neighbours: Tensor, neighbour_weights: Tensor, pool_weights: Tensor) -> Tensor:
        """Return (P,) logits. `neighbours` and `neighbour_weights` are (P, K); `pool_weights` is (P,)."""
        hidden = self.first(features)
        for layer in self.layers:
            aggregated = nn.functional.embedding_bag(
                neighbours, hidden, per_sample_weights=neighbour_weights, mode="sum"
            )
            hidden = hidden + layer(torch.cat([hidden, aggregated, (pool_weights @ hidden).expand_as(hidden)], 1))
        return self.last(hidden)[:, 0] + 2 * features[:, 0]


class ClickRefiner:
    """The distances and features from which the effect of a click on the patches of `grouping` is predicted."""

    def __init__(self, grouping: Grouping) -> None:
        self.grouping, (starts, ends) = grouping, grouping.links.T
        lengths = np.linalg.norm(grouping.centres[starts] - grouping.centres[ends], axis=1) + 0.03
        normal_distances = 1 - np.abs(np.einsum("lc,lc->l", grouping.normals[starts], grouping.normals[ends]))
        color_distances = np.linalg.norm(grouping.colors[starts] - grouping.colors[ends], axis=1)
        # Link costs for paths within one predicted object, and for paths within one smooth surface.
        self._path_costs = (
            grouping.make_link_matrix(
                lengths * (1 - 4 * np.log(grouping.affinities + 1e-3)) * (1.3 - 0.3 * grouping.touching)
            ),
            grouping.make_link_matrix(
                lengths * (0.5 + 4 * normal_distances + 5 * color_distances) * (3 - 2 * grouping.touching)
            ),
        )
        self._conductances = grouping.make_link_matrix(
            grouping.weights * grouping.affinities**3 * (0.3 + 0.7 * grouping.touching)
        )
        self._neighbours, self._neighbour_weights = _find_top_entries(self._conductances, 6)
        self._distance_cache: dict[int, np.ndarray] = {}

    def _compute_distances(self, patch: int) -> np.ndarray:
        """Return (4, P) distances from `patch`: Euclidean, geodesic under both link costs, and in the tree."""
        if patch not in self._distance_cache:
            grouping = self.grouping
            euclidean = np.linalg.norm(grouping.centres - grouping.centres[patch], axis=1)
            geodesic = [
                dijkstra(costs, indices=patch, limit=_MAX_DISTANCE).clip(max=_MAX_DISTANCE)
                for costs in self._path_costs
            ]
            self._distance_cache[patch] = np.array(
                [euclidean, *geodesic, 1 - grouping.tree.compute_merge_strengths(patch)]
            )
        return self._distance_cache[patch]

    def diffuse_clicks(self, selected: np.ndarray, clicks: PatchClicks) -> np.ndarray:
        """Return (P,) values from 0 to 1: `clicks` diffused over the affinities, regularised towards `selected`."""
        data_weights, values = np.where(selected, 0.24, 0.12) * self.grouping.areas, selected.astype(float)
        for patch, positive in clicks:
            data_weights[patch], values[patch] = 100, positive
        diagonal = self._conductances.sum(axis=1) + data_weights
        system, preconditioner = sparse.diags_array(diagonal) - self._conductances, sparse.diags_array(1 / diagonal)
        return cg(system, data_weights * values, values, rtol=1e-5, maxiter=25, M=preconditioner)[0]

    def make_inputs(self, selected: np.ndarray, clicks: PatchClicks) -> tuple[Tensor, ...]:
        """Return the `Corrector`'s inputs for the last of `clicks`. `selected` is the (P,) mask before that click."""
        grouping, (patch, positive) = self.grouping, clicks[-1]
        centres, areas, unreachable = grouping.centres, grouping.areas, np.full((4, len(selected)), _MAX_DISTANCE)
        distances = self._compute_distances(patch)
        to_positive, to_negative = (
            np.min(
                [unreachable, *(self._compute_distances(clicked) for clicked, label in clicks[:-1] if label == side)],
                axis=0,
            )
            for side in (True, False)
        )
        to_boundary = np.ones(len(selected))  # distance from each patch to the selection's boundary
        for side in (selected, ~selected) if selected.any() and not selected.all() else ():
            to_boundary[side] = compute_nearest_distances(centres[side], centres[~side])
        to_opposite, offsets = to_negative if positive else to_positive, centres - centres[patch]
        selection_probabilities = (
            areas[selected] @ grouping.class_probabilities[selected] / (areas[selected].sum() + 1e-9)
        )
        object_mask = grouping.select_object(patch)
        columns = [
            *(
                2.0 * selected - 1,
                2 * self.diffuse_clicks(selected, clicks) - 1,
                object_mask,
                grouping.select_object(clicks[0][0]),
            ),
            *(np.log(values + 0.1).T / 1.5 for values in (distances, to_positive, to_negative)),
            (4 * distances / (distances + to_opposite + 1e-6) - 2).T,
            *(np.log(to_boundary + 0.05) + 1, np.log((distances[0] + 0.05) / (to_boundary[patch] + 0.05))),
            *(grouping.normals @ grouping.normals[patch], np.tanh(offsets @ grouping.normals[patch] * 8)),
            *(np.tanh(np.abs(offsets @ grouping.normals[patch]) * 15), np.tanh(2 * offsets[:, 2])),
            *(
                np.tanh(4 * np.linalg.norm(grouping.colors - grouping.colors[clicked], axis=1))
                for clicked in (patch, clicks[0][0])
            ),
            *(
                grouping.class_probabilities @ grouping.class_probabilities[patch],
                grouping.class_probabilities @ selection_probabilities,
                2 * grouping.background - 1,
            ),
            *(centres[:, 2].clip(0, 3) - 1, grouping.normals[:, 2], np.log(areas) + 3.5),
            *(np.tanh(3 * (centres[:, 2] - centres[selected, 2].max(initial=0))), selected != positive),
            np.tile(
                [
                    *(
                        2 * positive - 1,
                        selected[patch] == positive,
                        np.log(len(clicks)),
                        np.log(to_boundary[patch] + 0.05) + 1,
                    ),
                    *(np.log(areas[mask].sum() + 0.02) for mask in (selected, object_mask)),
                    *(grouping.background[patch], areas @ (grouping.background * selected) / (areas @ selected + 1e-9)),
                    selection_probabilities @ grouping.class_probabilities[patch],
                ],
                (len(selected), 1),
            ),
        ]
        pool_weights = areas * np.exp(-distances[0] / 0.4)
        floats = (np.column_stack(columns), self._neighbour_weights, pool_weights / pool_weights.sum())
        features, neighbour_weights, weights = (torch.from_numpy(values.astype(np.float32)) for values in floats)
        return features, torch.from_numpy(self._neighbours), neighbour_weights, weights

    def apply_click(self, selected: np.ndarray, clicks: PatchClicks) -> np.ndarray:
        """Return the (P,) mask after the last of `clicks`, which only adds or only subtracts.

        Users click near the centre of an error, so the logit threshold rises until the click is deep inside the change.
        """
        (patch, positive), inputs, centres = clicks[-1], self.make_inputs(selected, clicks), self.grouping.centres
        logits = (_load_corrector()(*inputs) + _DIFFUSION_WEIGHT * inputs[0][:, 1]).numpy()
        for threshold in _LOGIT_THRESHOLDS:
            changed = (selected != positive) & ((logits if positive else -logits) > threshold)
            if not changed[patch] or changed.all():
                break
            depths = compute_nearest_distances(centres[changed], centres[~changed])
            if depths[changed[:patch].sum()] >= _MIN_DEPTH_RATIO * depths.max():
                break
        return selected ^ (changed | self._select_separate_object(selected, patch) if positive else changed)

    def _select_separate_object(self, selected: np.ndarray, patch: int) -> np.ndarray:
        """Return the (P,) mask of the object at `patch` if it is separate from `selected`, and so is added entirely."""
        grouping, object_mask = self.grouping, self.grouping.select_object(patch)
        is_separate = (
            not selected.any()
            or compute_nearest_distances(grouping.centres[object_mask], grouping.centres[selected]).min()
            > _MIN_SEPARATION
        )
        return object_mask & ~selected & is_separate & (grouping.background[object_mask].mean() < 0.5)


def _find_top_entries(matrix: sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (P, count) column indices of each row's largest values in `matrix`, and those values normalised."""
    entries = matrix.tocoo()
    order = np.lexsort((-entries.data, entries.row))
    ranks = np.arange(len(order)) - matrix.indptr[entries.row]
    columns, values = np.zeros((matrix.shape[0], count), np.int64), np.zeros((matrix.shape[0], count))
    slots, top_indices = (entries.row[ranks < count], ranks[ranks < count]), order[ranks < count]
    columns[slots], values[slots] = entries.col[top_indices], entries.data[top_indices]
    return columns, values / (values.sum(axis=1, keepdims=True) + 1e-3)


@cache
def _load_corrector() -> Corrector:
    return load_network(Corrector, WEIGHTS_PATH)


def refine_selection(grouping: Grouping, clicks: PatchClicks) -> np.ndarray:
    """Return the (P,) mask that `clicks` select. A click may be overruled if its patch seems to span two objects."""
    batch_count = max(1, len(clicks) - _MAX_STEP_COUNT)
    selected = np.any([grouping.select_object(patch) for patch, positive in clicks[:batch_count] if positive], axis=0)
    if len(clicks) == 1:
        return selected
    clicked_mask, xy = selected.copy(), grouping.centres * (1, 1, 0)
    for patch, positive in clicks:
        clicked_mask |= grouping.select_object(patch) & positive
        clicked_mask[patch] = True
    nearby = compute_nearest_distances(xy, xy[clicked_mask]) < MARGIN
    clicks = [(int(nearby[:patch].sum()), positive) for patch, positive in clicks]
    refiner, local_mask = ClickRefiner(grouping.select_patches(nearby)), selected[nearby]
    if batch_count > 1:
        local_mask = refiner.diffuse_clicks(local_mask, clicks[:batch_count]) > 0.5
    for count in range(batch_count + 1, len(clicks) + 1):
        local_mask = refiner.apply_click(local_mask, clicks[:count])
    selected[nearby] = local_mask
    return selected
