"""Saving, scoring and selecting the checkpoints of a run."""

from dataclasses import replace

from pointmend.errors import NonFiniteOutputError, log_and_suppress
from pointmend.learning.config import AdaptConfig
from pointmend.learning.methods.base import Method
from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.events import Checkpoint, Event, Finished
from pointmend.learning.selection.checkpoint_selection import select_checkpoints
from pointmend.learning.selection.validator import Validator
from pointmend.networks.files import load_model, save_model
from pointmend.networks.model import Model


class Checkpointer:
    """Used on rank 0 only."""

    def __init__(self, method: Method, run: Run, validator: Validator | None):
        self._method, self._run, self._validator = method, run, validator
        self._selection_mode = method.config.keep if isinstance(method.config, AdaptConfig) else "last"
        self._checkpoints: list[Checkpoint] = []

    def restore_events(self, step: int) -> list[Event]:
        """Return the stored events that the state at `step` includes, scoring any checkpoint without scan scores."""
        events: list[Event] = [
            event for event in self._run.read_events() if event.step <= step and not isinstance(event, Finished)
        ]
        for index, event in enumerate(events):
            if not isinstance(event, Checkpoint):
                continue
            if self._validator and not event.scan_scores:
                model = load_model(self._run.get_model_path(event.step))
                model.network.to(self._method.model.device)
                events[index] = self._add_checkpoint(event, model)
            else:
                self._checkpoints.append(event)
        return events

    def save_source(self) -> None:
        """Save the untrained model as step 0. It is scored separately, because scoring may be interrupted."""
        save_model(self._method.export_model(), self._run.get_model_path(0))

    def save_checkpoint(self, step: int) -> Checkpoint | None:
        """Save and score the method's model. Return None, and keep no file, if training has made it non-finite."""
        model, checkpoint = self._method.export_model(), Checkpoint(step, 0, {}, {}, {})
        if not step:
            return self._add_checkpoint(checkpoint, model)
        if not all(parameter.isfinite().all() for parameter in model.network.parameters()):
            return None
        with log_and_suppress(NonFiniteOutputError):
            checkpoint = self._add_checkpoint(checkpoint, model)
            save_model(model, self._run.get_model_path(step))
            return checkpoint
        return None

    def _add_checkpoint(self, checkpoint: Checkpoint, model: Model) -> Checkpoint:
        model.network.eval()
        if self._validator:
            checkpoint = self._validator.score_checkpoint(checkpoint, model, next(iter(self._checkpoints), None))
        selected_steps = select_checkpoints(
            [*self._checkpoints, checkpoint], self._selection_mode, self._method.risk_aversion
        )
        self._checkpoints.append(replace(checkpoint, chosen=selected_steps))
        return self._checkpoints[-1]
