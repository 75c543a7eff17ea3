"""The project's models, and their assignment to the source and adapted roles."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from PySide6.QtCore import QObject, Signal

from pointmend.learning.runs.checkpoints import SOURCE_KEPT, format_selection_note
from pointmend.project.project import generate_key
from pointmend.project.records import Edit
from pointmend.project.results import ModelSpec, ResultCache, get_builtin_spec
from pointmend.project.runs import ModelId, ModelRecord, SourceModelRecord
from pointmend.project.scans import Recipe
from pointmend.project.text import make_unique_name
from pointmend_app.state.jobs import Job
from pointmend_app.state.learning.runs import RunController
from pointmend_app.state.messages import Message
from pointmend_app.state.workspace import Workspace

ModelRole = Literal["source", "adapted", "best"]  # "best" is the adapted model if there is one, else the source
_TITLES = {"source": "Source model", "adapted": "Adapted model"}


def add_source_kept_note(title: str) -> str:
    """Return the title of a run's model where that run selected its source model."""
    return "Source model (kept by the run)" if title == _TITLES["adapted"] else f"{title} ({SOURCE_KEPT})"


def _import_model_file(path: Path, destination: Path, projected: bool | None) -> str | None:
    """Return a description of the model, or None, with nothing written, if `projected` is None and is required."""
    from pointmend.networks.files import load_model, save_model
    from pointmend.networks.published.checkpoints import describe_model, read_checkpoint

    if path.suffix.lower() == ".safetensors":
        save_model(load_model(path), destination)
        return "a Pointmend model"
    model = read_checkpoint(path, projected=bool(projected))
    if projected is None and model.frame == "sphere":
        return None
    save_model(model, destination)
    return describe_model(model)


def is_source_kept(results: ResultCache, snapshot: Recipe, model: ModelSpec | None) -> bool:
    """Return whether `model` is a run that uses its source model for `snapshot`. Slow: call on a worker."""
    return bool(
        model and model.path and results.get_models(model).uses_source_model(results.get_completion(snapshot, model))
    )


class ModelController(QObject):
    changed = Signal()

    def __init__(self, workspace: Workspace, runs: RunController) -> None:
        super().__init__(workspace)
        self._workspace, self._runs = workspace, runs
        self._shown = ModelId("run")
        self.results = ResultCache()
        runs.changed.connect(self.changed)
        runs.started.connect(self._handle_run_start)
        workspace.edited.connect(self._handle_edit)

    @property
    def model_ids(self) -> list[ModelId]:
        imported = self._workspace.project.store.get_records(ModelRecord)
        runs = [key for key in self._runs.records if self._runs.get_log(key).checkpoints]
        return [ModelId(), *(ModelId("imported", key) for key in imported), *(ModelId("run", key) for key in runs)]

    @property
    def checkpoint_ids(self) -> list[ModelId]:
        """`model_ids`, with each run followed by its checkpoints after step 0."""
        return [checkpoint for model in self.model_ids for checkpoint in (model, *self.list_checkpoints(model)[1:])]

    @property
    def source(self) -> ModelId:
        choice = self._workspace.project.store.get_record(SourceModelRecord, "")
        return choice.model if choice and self.get_spec(choice.model) else ModelId()

    @property
    def source_spec(self) -> ModelSpec:
        spec = self.get_spec(self.source)
        assert spec is not None
        return spec

    @property
    def adapted(self) -> ModelId | None:
        """The run or checkpoint that was last displayed; by default the latest run, or its study's best."""
        if self._shown.key in self._workspace.project.runs:
            return self._shown
        adaptation_keys = [
            key
            for key, record in self._runs.records.items()
            if record.plan.source and self._runs.get_log(key).checkpoints
        ]
        return ModelId("run", self._runs.get_best_key(adaptation_keys[-1])) if adaptation_keys else None

    @property
    def compared(self) -> list[ModelId]:
        """The selected runs, oldest first, if there are several; otherwise the adapted model."""
        selected = [ModelId("run", key) for key in self._runs.records if key in self._runs.compared]
        return selected if len(selected) > 1 else list(filter(None, [self.adapted]))

    @property
    def shown_checkpoint(self) -> ModelId | None:
        """The selected run's displayed checkpoint, or else its last one."""
        checkpoints = [
            checkpoint for key in self._runs.compared[:1] for checkpoint in self.list_checkpoints(ModelId("run", key))
        ]
        return self._shown if self._shown in checkpoints else next(reversed(checkpoints), None)

    def resolve_model(self, model: ModelRole | ModelId) -> ModelId | None:
        if isinstance(model, ModelId):
            return model
        if model == "best":
            return self.adapted if self.get_spec("adapted") else self.source
        return self.source if model == "source" else self.adapted

    def get_spec(self, model: ModelRole | ModelId) -> ModelSpec | None:
        """Return the spec from which a worker can load `model`, or None if it does not exist yet."""
        project, model_id = self._workspace.project, self.resolve_model(model)
        if model_id is None or model_id.kind == "builtin":
            return get_builtin_spec() if model_id else None
        if model_id.kind == "imported":
            return (
                ModelSpec(project.get_model_path(model_id.key), model_id.key)
                if project.store.get_record(ModelRecord, model_id.key)
                else None
            )
        checkpoints = self._runs.get_log(model_id.key).checkpoints if model_id.key in project.runs else []
        checkpoints = [checkpoint for checkpoint in checkpoints if model_id.step in (None, checkpoint.step)]
        if not checkpoints:
            return None
        # Use the latest checkpoint while the run is active, and its selected checkpoints afterwards.
        step = checkpoints[-1].step if model_id.key == self._runs.active else model_id.step
        return ModelSpec(
            project.get_run_directory(model_id.key), f"{model_id.key} {step} {checkpoints[-1].seconds}", step
        )

    def format_title(self, model: ModelRole | ModelId) -> str:
        if not isinstance(model, ModelId):
            return _TITLES.get(model) or _TITLES["adapted" if self.get_spec("adapted") else "source"]
        project = self._workspace.project
        record = project.runs.get(model.key) or project.store.get_record(ModelRecord, model.key)
        name = "Built-in model" if model.kind == "builtin" else record.label if record else "Deleted model"
        return name if model.step is None else f"{name}, step {model.step:,}"

    def format_note(self, model: ModelRole | ModelId) -> str:
        """Return a note on the categories for which `model` keeps its source model; "" if there are none."""
        model_id = self.resolve_model(model)
        if model_id is None or model_id.kind != "run" or model_id.key not in self._workspace.project.runs:
            return ""
        if model_id.step is not None:
            return SOURCE_KEPT * (model_id.step == 0)
        return (
            ""
            if model_id.key == self._runs.active
            else format_selection_note(self._runs.get_log(model_id.key).selected_steps)
        )

    def format_full_title(self, model: ModelRole | ModelId) -> str:
        title, note = self.format_title(model), self.format_note(model)
        return add_source_kept_note(title) if note == SOURCE_KEPT else title + f" ({note})" * bool(note)

    def format_missing_reason(self, model: ModelRole | ModelId) -> str:
        if model != "adapted":
            return "This model is no longer in the project."
        if self.adapted and self.adapted.key == self._runs.active:
            return "The run is starting…"
        return "Press Adapt to fit the model to your scans. Its completion appears here."

    def list_checkpoints(self, model: ModelId) -> list[ModelId]:
        checkpoints = self._runs.get_log(model.key).checkpoints if model.kind == "run" else []
        return [ModelId("run", model.key, checkpoint.step) for checkpoint in checkpoints]

    def get_last_checkpoint(self, model: ModelId) -> ModelId:
        """Return the last checkpoint of the run `model`. Other models and explicit steps are returned unchanged."""
        return [model, *self.list_checkpoints(model)][-1] if model.step is None else model

    def resolve_initial_model(self, model: ModelId) -> ModelId:
        """Return `model` as a single network: the latest checkpoint if a run selected several."""
        steps = (
            set(self._runs.get_log(model.key).selected_steps.values())
            if model.kind == "run" and model.step is None
            else set()
        )
        return replace(model, step=max(steps)) if len(steps) > 1 else model

    def show_adapted(self, model: ModelId) -> None:
        if model != self._shown:
            self._shown = model
            self.changed.emit()

    def set_source(self, model: ModelId) -> None:
        if (initial := self.resolve_initial_model(model)) == model:
            self._workspace.push_edit(Edit("Change the source model").put_record("", SourceModelRecord(model)))
        else:
            text = (
                f"{self.format_title(model)} chose different checkpoints by category, and a source model"
                " is one network."
            )
            action = f"Use Step {initial.step:,}", partial(self.set_source, initial)
            self._workspace.post_message(Message(text, "warning", action=action))

    def select_source_file(self, path: Path, on_selected: Callable[[], object]) -> None:
        """Make the model file at `path` the source model, importing it unless the project has one of its name."""
        for key, record in self._workspace.project.store.get_records(ModelRecord).items():
            if record.label == path.stem:
                self.set_source(ModelId("imported", key))
                on_selected()
                return
        self.import_file(path, lambda: None, on_imported=on_selected)

    def import_file(
        self,
        path: Path,
        ask_projected: Callable[[], bool | None],
        projected: bool | None = None,
        on_imported: Callable[[], object] = lambda: None,
    ) -> None:
        """Import the model file or published checkpoint at `path`, and make it the source model.

        If it could be of ShapeNet-55 or of Projected ShapeNet, `ask_projected` decides, or returns None to cancel.
        """
        workspace, key = self._workspace, generate_key()

        def handle_imported(description: str | None) -> None:
            if description is None:
                if (answer := ask_projected()) is not None:
                    self.import_file(path, ask_projected, answer, on_imported)
                return
            label = make_unique_name(path.stem, {self.format_title(model).casefold() for model in self.model_ids})
            edit = (
                Edit("Import model")
                .put_record(key, ModelRecord(label))
                .put_record("", SourceModelRecord(ModelId("imported", key)))
            )
            if workspace.push_edit(edit):
                workspace.post_message(Message(f"{label} is now the source model ({description})."))
                on_imported()

        work = partial(_import_model_file, path, workspace.project.get_model_path(key), projected)
        workspace.task_worker.submit_job(Job(work, handle_imported, title=f"Importing {path.name}"))

    def _handle_run_start(self, key: str) -> None:
        if self._workspace.project.runs[key].plan.source:
            self.show_adapted(ModelId("run", key))

    def _handle_edit(self, edit: Edit) -> None:
        if edit.get_keys(SourceModelRecord) or edit.get_keys(ModelRecord):
            self.changed.emit()
