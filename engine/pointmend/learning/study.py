"""The study directory: its specification, a copy of the source model, and one run per variant and seed."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pointmend.atomic import write_atomically
from pointmend.completion.scan import Scan
from pointmend.errors import PointmendError, log_and_suppress
from pointmend.inference.model_set import open_model
from pointmend.learning.adaptation import adapt_model, get_method_class
from pointmend.learning.inputs import RunInputs, compute_scan_digest
from pointmend.learning.methods.registry import METHODS
from pointmend.learning.runs.control import RunControl
from pointmend.learning.runs.directory import Run, check_directory_unused, is_run
from pointmend.learning.runs.events import Event, Finished
from pointmend.learning.runs.schema import CORRUPT_FILE_ERRORS, parse_value
from pointmend.learning.variants import Variant, add_seed_suffix, make_variants, schedule_runs
from pointmend.networks.files import load_model, save_model

FORMAT = 1
_RELOCATABLE_INPUTS = ("data", "truth", "source")  # scans are checked by digest; each run checks the other two


@dataclass(frozen=True)
class StudySpec:
    inputs: RunInputs = field(default_factory=RunInputs)
    test: str | None = None  # path of the test scans; if set, `inputs.truth` refers to them
    variants: tuple[Variant, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)  # common to all variants, including those added later
    seeds: int = 3
    checkpoint: str = "chosen"
    raw: bool = False
    digest: str = ""  # of the training scans


class StudyRun(NamedTuple):
    label: str
    variant: Variant
    seed: int
    directory: Path

    @property
    def is_finished(self) -> bool:
        """False also if the run is corrupt, which `Study.start_run` then reports."""
        with log_and_suppress(PointmendError):
            events = Run(self.directory).read_events()
            return any(isinstance(event, Finished) and not event.stopped for event in events[-1:])
        return False


class Study:
    def __init__(
        self,
        directory: Path,
        inputs: RunInputs,
        methods: Sequence[str],
        settings: Mapping[str, Any],
        *,
        resume: bool = False,
        **options: Any,
    ):
        """Create a study, or open one if `resume`. `methods` has the format of `make_variants`.

        `options` sets `test`, `seeds`, `checkpoint` and `raw` of the `StudySpec`. On resuming, omitted values keep
        their stored values, and methods and seeds can be added. All arguments are validated before any file is written.
        """
        self.directory, self.source_path = directory, directory / "source.safetensors"
        previous = _load_spec(directory / "study.json") if resume else StudySpec()
        if not resume:
            if (directory / "study.json").exists():
                raise PointmendError(f"{directory}: already holds a study; resume it, or choose another folder")
            check_directory_unused(directory)
        else:
            _check_unchanged(directory, inputs.to_dict(), asdict(previous.inputs), _RELOCATABLE_INPUTS)
            _check_unchanged(directory, settings, dict.fromkeys(settings) | previous.settings, ("device",))
        config_types = {name: method.config_type for name, method in METHODS.items()}
        variants = {variant.label: variant for variant in previous.variants}
        settings = previous.settings | dict(settings)
        for variant in make_variants(
            methods or ([] if resume else list(METHODS)), settings, config_types, strict=not resume
        ):
            variants.setdefault(variant.label, variant)
        provided = {name: value for name, value in options.items() if value is not None}
        provided |= {"test": str(Path(provided["test"]).absolute())} if "test" in provided else {}
        inputs = RunInputs.from_options(**previous.inputs.to_dict() | inputs.to_dict())
        self.spec = replace(previous, inputs=inputs, variants=tuple(variants.values()), settings=settings, **provided)
        schedule_runs(self.spec.variants, self.spec.seeds)
        if inputs.source and not any(_accepts_source(variant) for variant in self.spec.variants):
            raise PointmendError("none of these methods takes source data")
        if self.spec.checkpoint not in ("chosen", "last"):
            raise PointmendError(f"a study scores the chosen or the last checkpoint, not {self.spec.checkpoint!r}")
        self.test_scans = self._list_test_scans()
        self.spec = replace(self.spec, digest=_compute_scans_digest(self._training_inputs.list_scan_loaders()))
        if resume and self.spec.digest != previous.digest:
            raise PointmendError(f"{directory}: cannot be resumed, as its scans are not those that it started with")
        if not resume:
            save_model(open_model(inputs.model, "cpu").get_single_model(), self.source_path)
        with write_atomically(directory / "study.json") as temporary_path:
            temporary_path.write_text(json.dumps({"format": FORMAT, **asdict(self.spec)}, indent=1), encoding="utf-8")

    @property
    def runs(self) -> list[StudyRun]:
        """All runs, in execution order."""
        runs = []
        for variant, seed in schedule_runs(self.spec.variants, self.spec.seeds):
            slug = "-".join(re.findall(r"[a-z0-9.]+", variant.label.lower()))[:60]
            name = f"{self.spec.variants.index(variant) + 1}-{slug}-seed-{seed}"
            runs.append(StudyRun(add_seed_suffix(variant.label, seed), variant, seed, self.directory / "runs" / name))
        return runs

    def start_run(self, run: StudyRun, control: RunControl | None = None) -> Iterator[Event]:
        """Start or resume `run`, which is an item of `runs`."""
        resume, inputs = is_run(run.directory), self._training_inputs
        settings = Run(run.directory).metadata.settings if resume else run.variant.settings | {"seed": run.seed}
        settings = settings | {name: value for name, value in self.spec.settings.items() if name == "device"}
        config = get_method_class(run.variant.method).config_type.from_settings(**settings)
        inputs = inputs if _accepts_source(run.variant) else replace(inputs, source=None)
        model = load_model(self.source_path)
        return adapt_model(None, run.directory, config, model=model, inputs=inputs, resume=resume, control=control)

    @property
    def _training_inputs(self) -> RunInputs:
        return replace(self.spec.inputs, truth=None) if self.spec.test else self.spec.inputs

    def _list_test_scans(self) -> list[Callable[[], Scan]]:
        """Return loaders for the dataset's test or val split, or for all scans if it has neither."""
        spec = self.spec
        inputs = replace(spec.inputs, data=spec.test, split=None) if spec.test else spec.inputs
        for split in ("test", "val"):
            with log_and_suppress(PointmendError):
                return replace(inputs, split=split).list_scan_loaders(with_truth=True)
        return inputs.list_scan_loaders(with_truth=True)


def _accepts_source(variant: Variant) -> bool:
    method = get_method_class(variant.method)
    return method.needs_source or method.accepts_source


def _load_spec(path: Path) -> StudySpec:
    if not path.is_file():
        raise PointmendError(f"{path.parent}: is not a study's folder")
    try:
        stored = json.loads(path.read_bytes())
        if stored.pop("format") > FORMAT:
            raise PointmendError(f"{path.parent}: written by a newer Pointmend; update to open it")
        return parse_value(StudySpec, stored)
    except CORRUPT_FILE_ERRORS as error:
        raise PointmendError(f"{path}: is damaged") from error


def _check_unchanged(
    directory: Path, provided: Mapping[str, Any], stored: Mapping[str, Any], ignored_keys: Sequence[str]
) -> None:
    """Raise if `provided` differs from `stored` outside `ignored_keys`, since the runs would not be comparable."""
    for name, value in provided.items():
        if name not in ignored_keys and value != stored[name]:
            original = f"without {name}" if stored[name] is None else f"with {name} {stored[name]}"
            raise PointmendError(f"{directory}: was started {original}, so it cannot go on with {value}")


def _compute_scans_digest(scans: Sequence[Callable[[], Scan]]) -> str:
    digests = []
    for load in scans:
        with log_and_suppress(PointmendError):  # each run reports the error
            digests.append(compute_scan_digest(load()))
    if not digests:
        raise PointmendError("there is no usable scan to adapt to")
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()[:12]
