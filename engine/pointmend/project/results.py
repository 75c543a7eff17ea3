"""Thread-safe LRU cache of a project's scans, completions and models, computed on demand."""

import hashlib
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from cachetools import LRUCache

from pointmend import __version__
from pointmend.completion.result import Completion
from pointmend.completion.scan import Scan
from pointmend.project.scans import Recipe
from pointmend_resources import MODELS

if TYPE_CHECKING:
    from pointmend.inference.model_set import ModelSet
    from pointmend.project.probe import NetworkProbe

_MAX_CACHED_POINTS = 16_000_000


@dataclass(frozen=True)
class ModelSpec:
    """A model's location. Specs with equal `identity` and `step` have the same weights, whatever their `path`."""

    path: Path | None = field(default=None, compare=False)  # a model file or run directory; None for the built-in model
    identity: str = ""
    step: int | None = None

    def load_models(self, device: str | None = None) -> "ModelSet":
        from pointmend.inference.model_set import open_model

        return open_model(self.path, device, step=self.step)

    def make_cache_key(self, snapshot: Recipe) -> str:
        """Return a key that is equal only if this model's results for `snapshot` are equal."""
        return f"{snapshot.version} {self.identity} {__version__}"


@cache
def get_builtin_spec() -> ModelSpec:
    """Return the built-in model's spec, identified by a digest of its weights, which vary between releases."""
    weights = b"".join(file.read_bytes() for file in sorted(MODELS.glob("*.safetensors")))
    return ModelSpec(identity=hashlib.sha256(weights).hexdigest()[:12])


def _estimate_cache_cost(value: object) -> int:
    """Return the cost of `value` in points, with a floor, and a cap so that one scan's results fit together."""
    cloud = value.cloud if isinstance(value, Scan) else value.everything if isinstance(value, Completion) else ()
    return min(len(cloud) + 60_000, _MAX_CACHED_POINTS // 4)


class ResultCache:
    def __init__(self) -> None:
        self.device = "auto"
        self._lock = threading.Lock()
        self._clouds: LRUCache[Hashable, Any] = LRUCache(_MAX_CACHED_POINTS, _estimate_cache_cost)
        self._models: LRUCache[Hashable, Any] = LRUCache(6)

    def get_scan(self, snapshot: Recipe) -> Scan:
        return self._get_or_compute(self._clouds, snapshot.version, snapshot.load)

    def get_models(self, model: ModelSpec) -> "ModelSet":
        from pointmend.networks.devices import select_threadsafe_device

        return self._get_or_compute(
            self._models, (model, self.device), lambda: model.load_models(select_threadsafe_device(self.device))
        )

    def get_completion(self, snapshot: Recipe, model: ModelSpec) -> Completion:
        def compute_completion() -> Completion:
            scan = self.get_scan(snapshot)
            return self.get_models(model).complete_scan(scan)

        return self._get_or_compute(self._clouds, (snapshot.version, model), compute_completion)

    def get_final_completion(self, snapshot: Recipe, source: ModelSpec, adapted: ModelSpec | None) -> Completion:
        """Return the completion by `adapted` (or else `source`), with the annotations of `snapshot` applied."""
        completion = self.get_completion(snapshot, adapted or source)
        for annotation in snapshot.annotations:
            completion = annotation.apply_to_completion(
                self.get_scan(snapshot), self.get_completion(snapshot, source), completion
            )
        return completion

    def make_probe(self, snapshot: Recipe, model: ModelSpec) -> "NetworkProbe":
        from pointmend.project.probe import NetworkProbe

        scan = self.get_scan(snapshot)
        return NetworkProbe(scan, self.get_models(model).get_model(scan.category))

    def compute_metrics(
        self, snapshot: Recipe, model: ModelSpec, baseline: ModelSpec | None = None
    ) -> dict[str, float]:
        """Return `compute_scan_metrics`, plus "change": the Chamfer distance to `baseline`'s result, in per cent of
        size."""
        from pointmend.geometry.metrics import downsample_cloud
        from pointmend.geometry.search import compute_nearest_distances
        from pointmend.learning.evaluation import compute_object_size, compute_scan_metrics

        scan, completion = self.get_scan(snapshot), self.get_completion(snapshot, model)
        # The label-free score costs two more completions, and adds little where there is ground truth.
        scored_model = self.get_models(model).get_model(scan.category) if scan.truth is None else None
        values = compute_scan_metrics(scan, completion, scored_model)
        if baseline is not None:
            before, after = (
                downsample_cloud(result.cloud.points)
                for result in (self.get_completion(snapshot, baseline), completion)
            )
            distance = np.mean(
                [compute_nearest_distances(before, after).mean(), compute_nearest_distances(after, before).mean()]
            )
            values["change"] = 100 * distance / compute_object_size(scan, completion)
        return {name: float(value) for name, value in values.items() if np.isfinite(value)}

    def _get_or_compute[T](self, lru_cache: LRUCache, key: Hashable, compute: Callable[[], T]) -> T:
        with self._lock:
            if key in lru_cache:
                return lru_cache[key]
        value = compute()
        with self._lock:
            lru_cache[key] = value
        return value
