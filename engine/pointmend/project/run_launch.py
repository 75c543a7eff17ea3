"""Conversion of a project's run record to an executable run, and to and from the command line."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pointmend.errors import PointmendError, log_and_suppress
from pointmend.formats.units import METRES_PER_UNIT
from pointmend.geometry.frame import resolve_up
from pointmend.learning.config import RunConfig
from pointmend.learning.runs.control import RunControl
from pointmend.learning.runs.directory import Run, is_run
from pointmend.learning.runs.events import Event
from pointmend.migration import upgrade_run_settings
from pointmend.project.project import Project
from pointmend.project.records import Edit
from pointmend.project.runs import SUPERVISED_METHOD, ModelId, RunScans, RunSpec
from pointmend.project.scans import Recipe

_UNITS = ("m", "cm", "mm", "in", "ft")


def _resolve_model_path(project: Project, model: ModelId | None) -> Path | None:
    if model is None or model.kind == "builtin":
        return None
    if model.kind == "imported":
        return project.get_model_path(model.key)
    directory = project.get_run_directory(model.key)
    return directory if model.step is None else Run(directory).get_model_path(model.step)


@dataclass(frozen=True)
class PreparedRun:
    """A run's inputs, detached from its project. Any thread or process can call it to start or resume the run."""

    spec: RunSpec
    directory: Path
    snapshots: list[Recipe]
    initial_model_path: Path | None
    device: str

    def __call__(self, control: RunControl) -> Iterator[Event]:
        from pointmend.inference.model_set import open_model
        from pointmend.learning.adaptation import adapt_model, get_method_class
        from pointmend.learning.methods.supervised import SupervisedConfig
        from pointmend.learning.training import train_model

        spec, directory, resume = self.spec, self.directory, is_run(self.directory)
        settings: dict[str, Any] = (
            Run(directory).metadata.settings if resume else upgrade_run_settings(spec.settings)
        ) | {"device": self.device}
        has_initial_checkpoint = resume and Run(directory).get_model_path(0).exists()
        model = (
            open_model(self.initial_model_path, "cpu").get_single_model()
            if spec.initial_model and not has_initial_checkpoint
            else None
        )
        common_options: dict[str, Any] = {"model": model, "resume": resume, "control": control}
        if spec.method == SUPERVISED_METHOD:
            return train_model(
                spec.data,
                directory,
                SupervisedConfig.from_settings(**settings),
                network=spec.network,
                up=spec.up,
                **common_options,
            )
        config = get_method_class(spec.method).config_type.from_settings(**settings)
        return adapt_model(
            [snapshot.load_for_run for snapshot in self.snapshots],
            directory,
            config,
            source=spec.data,
            **common_options,
        )


def prepare_run(project: Project, key: str, device: str = "auto") -> PreparedRun:
    spec = project.runs[key].plan
    if project.store.read_only:
        raise PointmendError(f"{project.directory}: the project is read-only; save a copy to run anything in it")
    if not spec.resumable:
        raise PointmendError(
            f"{project.runs[key].label}: its training data is not known here; resume it on the command line"
        )
    run_scans = project.store.get_record(RunScans, key) if is_run(project.get_run_directory(key)) else None
    if run_scans is None:
        run_scans = RunScans(tuple((name, project.scans[name]) for name in spec.scans if name in project.scans))
        project.save_without_undo(Edit("Begin a run").put_record(key, run_scans))
    snapshots = [project.recipe(name, record) for name, record in run_scans.scans]
    return PreparedRun(
        spec, project.get_run_directory(key), snapshots, _resolve_model_path(project, spec.initial_model), device
    )


def copy_run(directory: Path, project: Project, key: str) -> RunSpec:
    """Copy the run in `directory` into `project` under `key`, and return its spec."""
    run, target = Run(directory), project.get_run_directory(key)
    metadata, checkpoints = run.metadata, run.read_checkpoints()
    files = [
        directory / "run.json",
        directory / "events.jsonl",
        run.state_path,
        *(run.get_model_path(checkpoint.step) for checkpoint in checkpoints),
    ]
    try:
        (target / "models").mkdir(parents=True)
        for file in filter(Path.is_file, files):
            shutil.copyfile(file, target / file.relative_to(directory))
    except OSError as error:
        with log_and_suppress(OSError):
            shutil.rmtree(target)
        raise PointmendError(f"{directory}: cannot be copied into the project: {error.strerror}") from error
    if metadata.method == SUPERVISED_METHOD:
        return RunSpec(SUPERVISED_METHOD, metadata.settings, resumable=metadata.inputs is not None)
    scans = tuple(dict.fromkeys(metadata.trained + metadata.scored))
    return RunSpec(metadata.method, metadata.settings, ModelId("run", key, 0), scans)


def format_command_line(project: Project, key: str, config_type: type[RunConfig]) -> tuple[str, str]:
    """Return the command that reproduces run `key`, and a warning about any state that it cannot express."""
    spec, warning = project.runs[key].plan, ""
    if spec.method == SUPERVISED_METHOD:
        model = spec.start and (_resolve_model_path(project, spec.start) or "source")
        arguments = [
            "train",
            *filter(None, [spec.data]),
            *_format_options(network=spec.network, model=model, up=spec.up),
        ]
    else:
        scans, warning = _make_scan_arguments(project, spec)
        arguments = [
            "adapt",
            *scans,
            *_format_options(method=spec.method, model=_resolve_model_path(project, spec.source), source=spec.data),
        ]
    arguments += ["-o", "run"]
    defaults = asdict(config_type())
    for name, value in upgrade_run_settings(spec.settings).items():
        if value != defaults.get(name):
            arguments += ["--set", f"{name}={value if isinstance(value, str) else json.dumps(value)}"]
    join = join_for_powershell if os.name == "nt" else shlex.join
    return join(["pointmend", *map(str, arguments)]), warning


def join_for_powershell(arguments: Iterable[str]) -> str:
    """Return a PowerShell command line in which each of `arguments` is literal."""

    def quote(argument: str) -> str:
        is_plain = re.fullmatch(r"--?[a-z-]+|[A-Za-z_][A-Za-z0-9_.:=/\\-]*", argument)
        # PowerShell also treats U+2018 to U+201B as single quotes. Doubling one escapes it.
        return argument if is_plain else "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", argument) + "'"

    return " ".join(map(quote, arguments))


def _format_options(**values: object) -> list[object]:
    return [argument for name, value in values.items() if value is not None for argument in (f"--{name}", value)]


def _make_scan_arguments(project: Project, spec: RunSpec) -> tuple[list[object], str]:
    snapshots = [project.recipe(name) for name in spec.scans if name in project.scans]
    entries = [snapshot.record.entry for snapshot in snapshots if snapshot.record.entry]
    if not entries:
        return ["SCANS"], "Put the folder of its scans in place of SCANS."
    # A scan's name is its path relative to the opened directory.
    roots = {
        entry.path
        if entry.index is not None
        else entry.path.parents[min(entry.name.count("/"), len(entry.path.parents) - 1)]
        for entry in entries
    }
    root = entries[0].path if len(entries) == 1 else Path(os.path.commonpath(roots))
    frame_settings = {
        (snapshot.record.up, snapshot.record.aligned, snapshot.record.metres_per_unit or 0) for snapshot in snapshots
    }
    up, aligned, metres_per_unit = min(frame_settings)
    units = next((name for name in _UNITS if METRES_PER_UNIT[name] == metres_per_unit), None)
    edited = any(
        snapshot.annotations
        or not record.entry
        or record.box
        or record.erased is not None
        or record.category != record.entry.category
        for snapshot in snapshots
        for record in [snapshot.record]
    )
    usable_count = sum(not (record.entry and record.entry.held_out) for record in project.scans.values())
    exact = len(roots) == len(frame_settings) == 1 and len(entries) == usable_count and not edited
    warning = "" if exact else "It takes the whole folder as it is on disk, without this project's selection and edits."
    frame = ["--aligned"] if aligned else _format_options(up=None if up == resolve_up(entries[0].up) else up)
    return [root, *frame, *_format_options(units=units)], warning
