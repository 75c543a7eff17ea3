"""Alternative completions of a scan, and the edit that selects one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pointmend.completion.result import Completion
from pointmend.project.annotations import review_edits
from pointmend.project.annotations.records import FrozenCompletion, get_annotation
from pointmend.project.records import Edit
from pointmend.project.results import ModelSpec, ResultCache
from pointmend.project.scans import Recipe

_MIN_CATEGORY_PROBABILITY = 0.03
_MAX_CATEGORY_COUNT = 3


class AlternativeCompletion(NamedTuple):
    title: str
    completion: Completion
    category: str | None = None  # set if it is conditioned on a different category


def generate_alternatives(results: ResultCache, snapshot: Recipe, model: ModelSpec) -> Iterator[AlternativeCompletion]:
    """Yield the hypotheses by rank, the best one for each other probable category, and the mean prediction."""
    from pointmend.completion.sampling import count_hypotheses

    scan, models, best = results.get_scan(snapshot), results.get_models(model), results.get_completion(snapshot, model)
    network = models.get_model(scan.category)
    yield AlternativeCompletion("Best guess", best)
    for rank in range(1, count_hypotheses(network)):
        yield AlternativeCompletion(f"Guess {rank}", models.complete_scan(replace(scan, guess=rank)))
    # A category-conditioned network predicts its input category, so classify without conditioning.
    class_probabilities = (
        best.odds if best.category_predicted else models.complete_scan(replace(scan, category=None)).odds
    )
    best_index = network.get_category_index(best.most_probable_category)
    other_categories = [
        name
        for name, probability in class_probabilities.items()
        if probability > _MIN_CATEGORY_PROBABILITY and network.get_category_index(name) != best_index
    ]
    for name in other_categories[:_MAX_CATEGORY_COUNT]:
        yield AlternativeCompletion(
            f"As {name} ({class_probabilities[name]:.0%})", models.complete_scan(replace(scan, category=name)), name
        )
    if count_hypotheses(network) > 1:
        yield AlternativeCompletion("Hedged", models.complete_scan(replace(scan, guess="hedge")))


def make_select_edit(snapshot: Recipe, alternative: AlternativeCompletion) -> Edit:
    """Return an edit that freezes `alternative` as a correction (a training target), replacing earlier ones."""
    frozen = review_edits.freeze_completion(replace(snapshot, annotations=()), alternative.completion)
    edit = review_edits.make_unfreeze_edit("Pick a guess", snapshot).put_record(
        snapshot.name, replace(frozen, corrected=True)
    )
    if alternative.category is not None:
        edit.put_record(snapshot.name, replace(snapshot.record, category=alternative.category))
    return edit


def is_current_completion(snapshot: Recipe, alternative: AlternativeCompletion, best: Completion) -> bool:
    """Return whether `alternative` is the current completion of `snapshot`."""
    frozen = get_annotation(snapshot, FrozenCompletion)
    if frozen is None:
        return alternative.completion is best
    return np.array_equal(frozen.generated, review_edits.get_generated_points(alternative.completion))
