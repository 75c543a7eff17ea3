"""The run directory: run.json, events.jsonl, one model per checkpoint and the trainer state. Does not import torch."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pointmend.atomic import write_atomically
from pointmend.errors import PointmendError
from pointmend.learning.runs.events import Checkpoint, Event, Step, parse_event, to_json
from pointmend.learning.runs.schema import CORRUPT_FILE_ERRORS, parse_value

FORMAT = 3
# Category key of scans without a category. Its selected checkpoint is also the default for unknown categories.
UNCATEGORISED = "uncategorised"


@dataclass(frozen=True)
class RunMetadata:
    method: str
    settings: dict[str, Any]  # the method's config
    source: str  # name of the initial model, as the user provided it
    trained: list[str] = field(default_factory=list)  # names of the training scans
    scored: list[str] = field(default_factory=list)  # names of the validation scans
    # Both are None if the run did not record them.
    inputs: dict[str, Any] | None = None  # the fields of RunInputs that are not None
    digests: dict[str, str] | None = None  # per scan name, and for any labelled data
    duplicates: dict[str, str] = field(default_factory=dict)  # the original's name, by the name of each ignored copy

    @property
    def adapted_names(self) -> frozenset[str]:
        """Names of the training scans and of their duplicates."""
        trained = frozenset(self.trained)
        return trained | {name for name, original in self.duplicates.items() if original in trained}

    @property
    def held_out_names(self) -> list[str]:
        """Names of the validation scans that are not in the training set."""
        return sorted(set(self.scored) - set(self.trained))


def is_run(directory: Path) -> bool:
    return (directory / "run.json").is_file()


class Run:
    """A run directory. Safe to read while another process writes it."""

    def __init__(self, directory: Path | str):
        self.directory = Path(directory)
        self.state_path, self._events_path = self.directory / "state.safetensors", self.directory / "events.jsonl"
        if not is_run(self.directory):
            raise PointmendError(f"{self.directory}: is not a run folder")
        try:
            stored = json.loads((self.directory / "run.json").read_bytes())
            self._format = parse_value(int, stored.pop("format"))
            if self._format > FORMAT:
                raise PointmendError(f"{self.directory}: written by a newer Pointmend; update to open it")
            if self._format < FORMAT:
                from pointmend.migration import upgrade_run_settings

                stored["settings"] = upgrade_run_settings(stored["settings"])
            self.metadata: RunMetadata = parse_value(RunMetadata, stored)
        except CORRUPT_FILE_ERRORS as error:
            raise PointmendError(f"{self.directory / 'run.json'}: is damaged") from error

    @classmethod
    def create_directory(cls, directory: Path, metadata: RunMetadata) -> "Run":
        check_directory_unused(directory)
        _write_metadata(directory, metadata)
        return cls(directory)

    def check_method(self, method: str) -> None:
        """Raise if `method` is not the run's method."""
        if method != self.metadata.method:
            raise PointmendError(f"{self.directory}: is a {self.metadata.method} run, so {method} cannot resume it")

    def check_resumable(self) -> None:
        """Raise if the run has trained but its state is missing, since it would restart and overwrite its results."""
        if any(isinstance(event, Step) for event in self.read_events()) and not self.state_path.exists():
            raise PointmendError(f"{self.state_path}: is missing, so the run cannot be resumed; its models still open")

    def update_metadata(self, metadata: RunMetadata) -> None:
        """Write `metadata`; requires `hold_lock`. A run without stored inputs updates only `settings`.

        The current inputs of such a run may differ from its original ones.
        """
        if self.metadata.inputs is None:
            metadata = replace(self.metadata, settings=metadata.settings)
        if (metadata, FORMAT) != (self.metadata, self._format):
            _write_metadata(self.directory, metadata)
            self.metadata, self._format = metadata, FORMAT

    def get_model_path(self, step: int) -> Path:
        """Return the path of the checkpoint at `step`. Step 0 is the source model."""
        return self.directory / "models" / f"step-{int(step):07d}.safetensors"

    def read_events(self) -> list[Event]:
        """Return the stored events. Raise if the log is corrupt, or is missing although the run has trained."""
        # Checked first, because a concurrent writer logs the first checkpoint before it creates these files.
        has_results = self.state_path.exists() or any(
            path != self.get_model_path(0) for path in self.directory.glob("models/step-*.safetensors")
        )
        try:
            # Ignore text after the last newline: it is still being written, or was truncated by a kill.
            lines = self._events_path.read_bytes().split(b"\n")[:-1] if self._events_path.exists() else []
            records = [json.loads(line) for line in lines]
            if self._format < FORMAT:
                from pointmend.migration import upgrade_run_events

                records = upgrade_run_events(records)
            events = [parse_event(record) for record in records]
        except CORRUPT_FILE_ERRORS as error:
            raise PointmendError(f"{self._events_path}: is damaged") from error
        if has_results and not any(isinstance(event, Checkpoint) for event in events):
            raise PointmendError(
                f"{self._events_path}: is {'damaged' if self._events_path.exists() else 'missing'}, so the run's"
                " selected checkpoints are unknown; the files in models/ still open"
            )
        return events

    def read_checkpoints(self) -> list[Checkpoint]:
        return [event for event in self.read_events() if isinstance(event, Checkpoint)]

    def read_selected_steps(self) -> dict[str, int]:
        """Return the step of the selected checkpoint per category."""
        checkpoints = self.read_checkpoints()
        return checkpoints[-1].chosen if checkpoints else {}

    def append_event(self, event: Event) -> None:
        try:
            with self._events_path.open("ab") as file:
                file.write(to_json(event).encode() + b"\n")
        except OSError as error:
            raise PointmendError(f"{self._events_path}: cannot be written: {error.strerror}") from error

    def write_events(self, events: Sequence[Event]) -> None:
        """Replace the log with `events`; requires `hold_lock`."""
        with write_atomically(self._events_path) as temporary_path:
            temporary_path.write_bytes(b"".join(to_json(event).encode() + b"\n" for event in events))

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Hold the run's file lock, so that two processes never write to one run."""
        lock = FileLock(self.directory / ".lock", timeout=0, thread_local=False)
        try:
            lock.acquire()
        except Timeout as error:
            raise PointmendError(f"{self.directory}: this run is already going in another process") from error
        except OSError as error:
            raise PointmendError(f"{self.directory}: cannot be written: {error.strerror}") from error
        try:
            yield
        finally:
            lock.release()


def check_directory_unused(directory: Path) -> None:
    if is_run(directory):
        raise PointmendError(f"{directory}: already holds a run; resume it, or choose another folder")
    if directory.exists() and (
        not directory.is_dir() or any(not path.name.startswith(".") for path in directory.iterdir())
    ):
        raise PointmendError(f"{directory}: is not an empty folder")


def _write_metadata(directory: Path, metadata: RunMetadata) -> None:
    with write_atomically(directory / "run.json") as temporary_path:
        temporary_path.write_text(json.dumps({"format": FORMAT, **asdict(metadata)}, indent=1), encoding="utf-8")
