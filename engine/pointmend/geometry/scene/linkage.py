"""Average-linkage clustering of a sparse graph."""

import heapq
from dataclasses import dataclass

import numpy as np

from pointmend.geometry.kernels.cpu_kernels import compile_kernel


@compile_kernel
def _merge_clusters(
    ends: np.ndarray, sums: np.ndarray, weights: np.ndarray, signs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    count = len(signs)
    # Each cluster has a linked list of link ends, numbered 2 * link and 2 * link + 1.
    heads, next_ends = np.full(count, -1), np.empty(len(ends), np.int64)
    for i in range(len(ends)):
        next_ends[i], heads[ends[i]] = heads[ends[i]], i
    queue = [(-sums[i] / weights[i], i) for i in range(len(sums))]
    heapq.heapify(queue)
    cluster_nodes, neighbour_links = np.arange(count), np.full(count, -1)
    parents, strengths, node_count = np.full(2 * count, -1), np.ones(2 * count), count
    while len(queue):
        key, link = heapq.heappop(queue)
        a, b = ends[2 * link], ends[2 * link + 1]
        if not weights[link] or abs(key + sums[link] / weights[link]) > 1e-12 or signs[a] * signs[b] < 0:
            continue
        parents[cluster_nodes[a]] = parents[cluster_nodes[b]] = node_count
        strengths[node_count], cluster_nodes[a], weights[link] = -key, node_count, 0
        signs[a] = signs[a] if signs[a] else signs[b]
        node_count += 1
        starts = heads[a], heads[b]
        heads[a] = -1
        for start in starts:
            end = start
            while end >= 0:
                next_end, current_link, other = next_ends[end], end >> 1, ends[end ^ 1]
                parallel_link = neighbour_links[other]
                if weights[current_link] and parallel_link >= 0:
                    sums[parallel_link] += sums[current_link]
                    weights[parallel_link] += weights[current_link]
                    weights[current_link] = 0
                    heapq.heappush(queue, (-sums[parallel_link] / weights[parallel_link], parallel_link))
                elif weights[current_link]:
                    neighbour_links[other], ends[end], next_ends[end] = current_link, a, heads[a]
                    heads[a] = end
                end = next_end
        cursor = heads[a]
        while cursor >= 0:
            neighbour_links[ends[cursor ^ 1]] = -1
            cursor = next_ends[cursor]
    return parents[:node_count], strengths[:node_count]


@compile_kernel
def _sum_subtrees(parents: np.ndarray, values: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(parents), values.shape[1]))
    totals[: len(values)] = values
    for node in range(len(parents)):
        for column in range(values.shape[1] if parents[node] >= 0 else 0):
            totals[parents[node], column] += totals[node, column]
    return totals


@compile_kernel
def _inherit_values(parents: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Replace each negative entry of `values` by its parent's, in place."""
    for node in range(len(parents) - 1, -1, -1):
        if values[node] < 0 and parents[node] >= 0:
            values[node] = values[parents[node]]
    return values


@compile_kernel
def _find_highest_marked(parents: np.ndarray, marked: np.ndarray) -> np.ndarray:
    highest = np.full(len(parents), -1)
    for node in range(len(parents) - 1, -1, -1):
        ancestor = highest[parents[node]] if parents[node] >= 0 else -1
        highest[node] = ancestor if ancestor >= 0 or not marked[node] else node
    return highest


@dataclass(frozen=True, eq=False)
class LinkageTree:
    """A dendrogram. The first `leaf_count` nodes are the graph's vertices; each other merges two earlier nodes."""

    leaf_count: int
    parents: np.ndarray  # (T,) -1 for a root
    strengths: np.ndarray  # (T,) the mean affinity between a node's two children; 1 for a leaf

    @classmethod
    def from_graph(
        cls, count: int, links: np.ndarray, affinities: np.ndarray, weights: np.ndarray, signs: np.ndarray | None = None
    ) -> "LinkageTree":
        """Cluster `count` vertices by (L, 2) unique `links`. Leaves of opposite (count,) `signs` never merge."""
        signs = np.zeros(count, np.int64) if signs is None else signs.astype(np.int64)
        weights = weights.astype(float)
        return cls(count, *_merge_clusters(links.astype(np.int64).ravel(), affinities * weights, weights, signs))

    def sum_subtrees(self, values: np.ndarray) -> np.ndarray:
        """Return the (T, C) sums of the (leaf_count, C) `values` over each node's leaves."""
        return _sum_subtrees(self.parents, np.ascontiguousarray(values, float))

    def find_clusters(self, marked: np.ndarray) -> np.ndarray:
        """Return each leaf's highest ancestor in the (T,) mask `marked`, or -1."""
        return _find_highest_marked(self.parents, marked)[: self.leaf_count]

    def compute_merge_strengths(self, leaf: int) -> np.ndarray:
        """Return the strength of each leaf's lowest common ancestor with `leaf`, or 0 if there is none."""
        values, path = np.full(len(self.parents), -1.0), self.get_ancestors(leaf)
        values[path] = self.strengths[path]
        return _inherit_values(self.parents, values)[: self.leaf_count].clip(0, 1)

    def get_ancestors(self, leaf: int) -> np.ndarray:
        """Return the nodes from `leaf` to its root, inclusive."""
        path = [leaf]
        while (parent := self.parents[path[-1]]) >= 0:
            path.append(parent)
        return np.array(path)
