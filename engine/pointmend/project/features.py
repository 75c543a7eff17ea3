"""t-SNE embeddings of a network's global features, for synthetic source scans and a project's target scans."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np

from pointmend.errors import PointmendError, log_and_suppress
from pointmend.learning.runs.directory import UNCATEGORISED
from pointmend.project.results import ModelSpec, ResultCache
from pointmend.project.scans import Recipe

_MAX_TARGET_COUNT = 200
_MIN_SOURCE_COUNT = 30


@dataclass(frozen=True, eq=False)
class FeatureEmbedding:
    source: np.ndarray  # (S, 2)
    target: np.ndarray  # (T, 2)
    names: list[str]  # of the targets
    source_categories: list[str]
    target_categories: list[str]


def compute_embeddings(
    results: ResultCache, snapshots: Sequence[Recipe], models: Sequence[ModelSpec]
) -> Generator[float, None, list[FeatureEmbedding]]:
    """Return one embedding per model, of the same scans. Source scans match the targets' categories if known."""
    from sklearn.manifold import TSNE

    from pointmend.completion.inference import run_network
    from pointmend.learning.data.pairs import make_batch
    from pointmend.learning.data.sources import open_source

    rng = np.random.default_rng(0)
    source = open_source(None)
    first_model = results.get_models(models[0]).get_model(None)
    snapshots = [snapshots[index] for index in sorted(rng.permutation(len(snapshots))[:_MAX_TARGET_COUNT])]
    targets, categories = {}, []
    for scan_index, snapshot in enumerate(snapshots):
        yield 0.35 * scan_index / len(snapshots)
        with log_and_suppress(PointmendError):  # the scan list already reports unreadable scans
            targets[snapshot.name] = [results.make_probe(snapshot, model).compute_global_feature() for model in models]
            categories.append(snapshot.record.category)
    if not targets:
        raise PointmendError("None of these scans can be read.")
    sources, source_categories, source_count = [], [], max(len(targets), _MIN_SOURCE_COUNT)
    source_by_index = {first_model.get_category_index(name): name for name in source.categories} | {-1: None}
    for scan_index in range(source_count):
        yield 0.35 + 0.45 * scan_index / source_count
        category = categories[scan_index % len(categories)]
        source_category = (
            category if category in source.categories else source_by_index.get(first_model.get_category_index(category))
        )
        pair = source.sample_pair(rng, first_model.frame != "scan", source_category)
        source_categories.append((category if source_category else pair.category) or UNCATEGORISED)
        category_models = [results.get_models(model).get_model(category) for model in models]
        # The same seed gives every model the same random rotation.
        predictions = [
            run_network(make_batch([pair], model, np.random.default_rng(scan_index)).inputs, model)
            for model in category_models
        ]
        sources.append([prediction.code[0].float().cpu().numpy() for prediction in predictions])
    embeddings, target_categories = [], [category or UNCATEGORISED for category in categories]
    for index in range(len(models)):
        yield 0.8 + 0.2 * index / len(models)
        features = np.array([model_features[index] for model_features in (*sources, *targets.values())])
        coordinates = TSNE(perplexity=min(30, len(features) / 4), max_iter=500, random_state=0).fit_transform(features)
        embeddings.append(
            FeatureEmbedding(
                coordinates[:source_count],
                coordinates[source_count:],
                list(targets),
                source_categories,
                target_categories,
            )
        )
    return embeddings
