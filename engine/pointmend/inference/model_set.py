"""A common interface to the built-in model, model files and run directories."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from pointmend.completion.pipeline import complete_scans
from pointmend.completion.result import Completion
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError
from pointmend.learning.runs.checkpoints import split_checkpoint
from pointmend.learning.runs.directory import UNCATEGORISED, Run
from pointmend.networks.devices import select_device
from pointmend.networks.files import BUILT_IN, load_model
from pointmend.networks.model import Model


class ModelSet:
    """Maps each category to its selected checkpoint. Model files are loaded lazily."""

    def __init__(
        self,
        name: str,
        default: str | Path | Model,
        by_category: Mapping[str, Path],
        device: torch.device,
        source: Path | None = None,
    ):
        """`source` is the path of the run's initial model."""
        self._source = source
        self.name, self._default, self._by_category, self.device = name, default, dict(by_category), device
        self._cache: dict[str | Path | Model, Model] = {}
        self._load_cached(default)

    def get_model(self, category: str | None) -> Model:
        """Return the model for `category`, also matching plurals and synonyms of the run's category names."""
        default = self._load_cached(self._default)
        index = default.get_category_index(category)
        matches = (path for name, path in self._by_category.items() if 0 <= index == default.get_category_index(name))
        return self._load_cached(self._by_category.get(category or "") or next(matches, self._default))

    def get_single_model(self) -> Model:
        """Return the model that all categories use, as the initial model of another run."""
        locations: set[str | Path | Model] = {*self._by_category.values()} or {self._default}
        if len(locations) > 1:
            raise PointmendError(f"{self.name}: chose different checkpoints by category; name one, as {self.name}@last")
        return self._load_cached(locations.pop())

    def get_latest_model(self) -> tuple[Model, list[str]]:
        """Return the latest of the selected checkpoints, and the categories that selected an earlier one."""
        if not self._by_category:
            return self._load_cached(self._default), []
        latest = max(self._by_category.values())  # the steps in their names are zero-padded
        return self._load_cached(latest), [category for category, path in self._by_category.items() if path != latest]

    def complete_scan(self, scan: Scan) -> Completion:
        return self.complete_scans([scan])[0]

    def complete_scans(self, scans: Sequence[Scan]) -> list[Completion]:
        """Complete `scans`. A scan is completed a second time if its predicted category maps to another model."""
        models = {index: self.get_model(scan.category) for index, scan in enumerate(scans)}
        completions = _complete_by_model(scans, models)
        if UNCATEGORISED not in self._by_category:
            predicted_models = {
                index: self.get_model(completion.most_probable_category)
                for index, completion in completions.items()
                if completion.category_predicted
            }
            completions |= _complete_by_model(
                scans, {index: model for index, model in predicted_models.items() if model is not models[index]}
            )
        return [completions[index] for index in models]

    def uses_source_model(self, completion: Completion) -> bool:
        """Return whether this set is a run and `completion` was produced by its source model."""
        category = (
            None
            if completion.category_predicted and UNCATEGORISED in self._by_category
            else completion.most_probable_category
        )
        return self.get_model(category) is self._cache.get(self._source or "")

    def _load_cached(self, location: str | Path | Model) -> Model:
        if location not in self._cache:
            model = location if isinstance(location, Model) else load_model(location)
            model.network.to(self.device).eval()
            self._cache[location] = model
        return self._cache[location]


def _complete_by_model(scans: Sequence[Scan], models: Mapping[int, Model]) -> dict[int, Completion]:
    completions: dict[int, Completion] = {}
    for model in dict.fromkeys(models.values()):
        indices = [index for index, assigned in models.items() if assigned is model]
        completions |= zip(indices, complete_scans([scans[index] for index in indices], model), strict=True)
    return completions


def open_model(
    model: str | Path | Model | None = None, device: str | None = None, *, step: int | None = None
) -> ModelSet:
    """Open the built-in model, a model file or a run directory.

    `step` selects a run's checkpoint, as do the names RUN@last and RUN@STEP. Step 0 is the source model.
    """
    if isinstance(model, Model):
        return ModelSet(model.name, model, {}, select_device(device) if device else model.device)
    model, torch_device = model or BUILT_IN, select_device(device or "auto")
    location, named_step = split_checkpoint(model)
    if model == BUILT_IN or not Path(location).is_dir():
        return ModelSet(str(model), model, {}, torch_device)
    run, step = Run(location), named_step if step is None else step
    selected_steps = run.read_selected_steps() if step is None else {UNCATEGORISED: step}
    paths = {category: run.get_model_path(selected_step) for category, selected_step in selected_steps.items()}
    return ModelSet(
        str(model), paths.get(UNCATEGORISED, run.get_model_path(0)), paths, torch_device, run.get_model_path(0)
    )
