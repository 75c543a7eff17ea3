"""The segmenter's predictions for a scene's patches, and their clustering into objects."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from pointmend.geometry.scene.clusters import label_components
from pointmend.geometry.scene.linkage import LinkageTree
from pointmend.scenes.graph import PatchGraph
from pointmend.synthesis.scenes.builder import BACKGROUND

MERGE_THRESHOLD = 0.5  # mean affinity above which two clusters are one object
# Areas are in room-scale square metres.
_MAX_BACKGROUND_AREA = 2.5  # per click; above 0, as a surface flush with a wall may be a cabinet
_FRAGMENT_AREA = 0.3  # a smaller cluster merges at _FRAGMENT_THRESHOLD
_FRAGMENT_THRESHOLD = 0.15


@dataclass(frozen=True, eq=False)
class Grouping:
    centres: np.ndarray  # (P, 3) x, y and height, as in a `PatchGraph`
    normals: np.ndarray  # (P, 3)
    colors: np.ndarray  # (P, 3)
    areas: np.ndarray  # (P,)
    class_probabilities: np.ndarray  # (P, len(CATEGORIES))
    links: np.ndarray  # (L, 2), each pair once
    affinities: np.ndarray  # (L,) the probability that both patches belong to one object
    touching: np.ndarray  # (L,) bool

    @classmethod
    def from_graph(cls, graph: PatchGraph, class_probabilities: np.ndarray, affinities: np.ndarray) -> Self:
        """Return the grouping of `graph`, from (P, K) `affinities` by patch and neighbour. Duplicates are averaged."""
        areas, neighbours = graph.areas, graph.neighbours
        count, rows = len(areas), np.arange(len(areas))[:, None]
        not_self = neighbours != rows
        keys = np.minimum(rows, neighbours) * count + np.maximum(rows, neighbours)
        pairs, inverse = np.unique(keys[not_self], return_inverse=True)
        means = np.bincount(inverse, affinities[not_self]) / np.bincount(inverse)
        links = np.column_stack(np.divmod(pairs, count))
        touching = np.bincount(inverse, graph.contacts[not_self]) > 0
        return cls(graph.centres, graph.normals, graph.colors, areas, class_probabilities, links, means, touching)

    def select_patches(self, keep_mask: np.ndarray) -> "Grouping":
        """Return the subgraph of the patches in the (P,) `keep_mask`, renumbered."""
        link_mask = keep_mask[self.links[:, 0]] & keep_mask[self.links[:, 1]]
        patch_arrays = (
            values[keep_mask]
            for values in (self.centres, self.normals, self.colors, self.areas, self.class_probabilities)
        )
        links = (np.cumsum(keep_mask) - 1)[self.links[link_mask]]
        return Grouping(*patch_arrays, links, self.affinities[link_mask], self.touching[link_mask])  # type: ignore[call-arg]

    @cached_property
    def background(self) -> np.ndarray:
        """The (P,) probability of ground, wall or ceiling."""
        return self.class_probabilities[:, : len(BACKGROUND)].sum(axis=1)

    @cached_property
    def weights(self) -> np.ndarray:
        return np.sqrt(self.areas[self.links].prod(axis=1))

    @cached_property
    def tree(self) -> LinkageTree:
        return LinkageTree.from_graph(len(self.areas), self.links, self.affinities, self.weights)

    @cached_property
    def _node_areas(self) -> np.ndarray:
        """The (T, 2) total and background area of each tree node."""
        return self.tree.sum_subtrees(np.column_stack([self.areas, self.areas * self.background]))

    @cached_property
    def objects(self) -> np.ndarray:
        """The (P,) object labels, from 0. Connected walls are one object."""
        return np.unique(self.tree.find_clusters(self.tree.strengths > MERGE_THRESHOLD), return_inverse=True)[1]

    @cached_property
    def object_probabilities(self) -> np.ndarray:
        """The (K, len(CATEGORIES)) area-weighted mean class probabilities of each object's patches."""
        totals = sparse.csr_array((self.areas, (self.objects, np.arange(len(self.areas))))) @ self.class_probabilities
        return totals / totals.sum(axis=1, keepdims=True)

    def make_link_matrix(self, values: np.ndarray) -> sparse.csr_array:
        """Return the symmetric (P, P) matrix of the (L,) link `values`."""
        ends = tuple(np.concatenate([self.links, self.links[:, ::-1]]).T)
        return sparse.csr_array((np.tile(values, 2), ends), shape=(len(self.areas),) * 2)

    def select_object(self, patch: int) -> np.ndarray:
        """Return the (P,) mask of the object that contains `patch`."""
        path = self.tree.get_ancestors(patch)
        (areas, backgrounds), strengths = self._node_areas[path].T, self.tree.strengths[path]
        fragments = (
            (np.append(0, areas[:-1]) < _FRAGMENT_AREA) & (strengths > _FRAGMENT_THRESHOLD) & (backgrounds < areas / 2)
        )
        return self._select_subtree(
            path, ((strengths > MERGE_THRESHOLD) | fragments) & (backgrounds < _MAX_BACKGROUND_AREA)
        )

    def select_part(self, patch: int) -> np.ndarray:
        """Return the (P,) mask of the smooth surface around `patch`, such as a seat, within its object."""
        object_mask, (starts, ends) = self.select_object(patch), self.links.T
        parallel_mask = object_mask & (np.abs(self.normals @ self.normals[patch]) > 0.75)
        smooth = self.touching & parallel_mask[starts] & parallel_mask[ends]
        labels = label_components(len(object_mask), starts[smooth], ends[smooth])
        return labels == labels[patch]

    def select_group(self, selected: np.ndarray) -> np.ndarray:
        """Return the (P,) mask `selected` with all the foreground objects that touch it added."""
        is_foreground = self.object_probabilities.argmax(axis=1) >= len(BACKGROUND)
        contact_links = self.links[self.touching & (selected[self.links].any(axis=1))]
        touched = np.bincount(self.objects[contact_links].ravel(), minlength=len(is_foreground)) > 0
        return selected | (touched & is_foreground)[self.objects]

    def _select_subtree(self, path: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        marked = np.zeros(len(self.tree.parents), bool)
        marked[path[allowed][-1] if allowed.any() else path[0]] = True
        return self.tree.find_clusters(marked) >= 0
