"""Studies: runs of several methods and seeds that are queued, stopped, resumed and compared together."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from PySide6.QtCore import QObject, Qt, Signal

from pointmend.learning.variants import Variant, add_seed_suffix, schedule_runs
from pointmend.project.project import generate_key
from pointmend.project.records import Edit
from pointmend.project.runs import ModelId, RunSpec
from pointmend_app.state.learning.runs import RunController, StudyRecord
from pointmend_app.state.workspace import Workspace


class StudyController(QObject):
    finished = Signal(list)  # with the keys of a study's runs, once all have finished or failed

    def __init__(self, workspace: Workspace, runs: RunController) -> None:
        super().__init__(workspace)
        self._workspace, self._runs = workspace, runs
        self._active_keys: list[str] = []  # the runs of the study in progress
        # A queued connection, so that `finished` is emitted after the last run's signals.
        runs.changed.connect(self._handle_runs_change, Qt.ConnectionType.QueuedConnection)
        workspace.about_to_close.connect(self._active_keys.clear)

    @property
    def current_keys(self) -> list[str]:
        """The run keys of the selected run's study, or else of the latest study."""
        project, selected = self._workspace.project, self._runs.compared[:1]
        records = sorted(project.store.get_records(StudyRecord).values(), key=lambda record: -record.created)
        studies = [keys for record in records if (keys := [key for key in record.runs if key in project.runs])]
        return next((keys for keys in studies if set(selected) & set(keys)), studies[0] if studies else [])

    @property
    def finished_keys(self) -> list[str]:
        return [key for key in self.current_keys if self._runs.get_status(key) == "Finished"]

    @property
    def is_running(self) -> bool:
        return any(key == self._runs.active or key in self._runs.queue for key in self.current_keys)

    @property
    def is_resumable(self) -> bool:
        return any(self._runs.get_status(key) == "Stopped" for key in self.current_keys)

    @property
    def models(self) -> list[ModelId]:
        """The source model, followed by the finished runs."""
        keys = self.finished_keys
        source = self._workspace.project.runs[keys[0]].plan.source if keys else None
        return [source, *(ModelId("run", key) for key in keys)] if source else []

    def start_study(
        self,
        variants: Sequence[Variant],
        seed_count: int,
        source: ModelId,
        scans: Sequence[str],
        data: Mapping[str, Path],
    ) -> None:
        """Queue `seed_count` runs per variant. `data` maps methods to labelled source-domain data."""
        keys = []
        for variant, seed in schedule_runs(variants, seed_count):
            spec = RunSpec(
                variant.method, variant.settings | {"seed": seed}, source, tuple(scans), data.get(variant.method)
            )
            if (key := self._runs.add_run(spec, add_seed_suffix(variant.label, seed))) is None:
                break
            keys.append(key)
        if keys:
            self._workspace.project.save_without_undo(
                Edit("Start a study").put_record(generate_key(), StudyRecord(time.time(), tuple(keys)))
            )
            self._runs.changed.emit()

    def resume_study(self) -> None:
        for key in self.current_keys:
            self._runs.resume_run(key)

    def stop_study(self) -> None:
        keys = self.current_keys
        self._runs.queue[:] = [key for key in self._runs.queue if key not in keys]
        if self._runs.active in keys:
            self._runs.stop_run(keep_best=False)
        self._runs.changed.emit()

    def _handle_runs_change(self) -> None:
        runs, records = self._runs, self._workspace.project.runs
        statuses = {key: runs.get_status(key) for key in self._active_keys if key in records}
        if statuses and all(status == "Finished" or key in runs.failed for key, status in statuses.items()):
            self._active_keys.clear()
            self.finished.emit(list(statuses))
        if runs.active not in self._active_keys:
            self._active_keys[:] = runs.get_study_keys(runs.active) or self._active_keys
