"""Typed settings. One config class per method defines the CLI options, the settings form and the keys in run.json."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from pointmend.errors import PointmendError


def setting(default: Any, help: str, *, minimum: float = 0, maximum: float = math.inf) -> Any:
    """Declare a config field of type bool, int, float, str or Literal. `minimum` and `maximum` apply to numbers."""
    return field(default=default, metadata={"help": help, "minimum": minimum, "maximum": maximum})


@dataclass(frozen=True)
class RunConfig:
    """Settings that the training loop requires of every method."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    max_auto_batch_size: ClassVar[int] = 0  # upper bound of the batch size that `fit_to_gpu` selects

    minutes: float = setting(5.0, "Time for the whole run.", minimum=0.001)
    steps: int = setting(0, "Run this many steps instead of by the clock; 0 goes by the clock.")
    batch_size: int = setting(8, "Scans per step.", minimum=1)
    learning_rate: float = setting(1e-4, "The highest learning rate of the schedule.")
    fit_to_gpu: bool = setting(True, "On a GPU, raise the default batch size and learning rate to suit the card.")
    checkpoints: int = setting(6, "How many times the model is saved and scored.", minimum=1, maximum=1000)
    seed: int = setting(0, "Seed of every random choice.", maximum=2**31 - 1)
    device: str = setting("auto", "auto, cpu, cuda, cuda:N or mps.")
    precision: Literal["auto", "float32", "bf16"] = setting("auto", "auto: bf16 features where the device gains.")
    cuda_graphs: bool = setting(True, "On a GPU, replay each step, or else its network, as a CUDA graph.")

    def __post_init__(self) -> None:
        for spec in fields(self):
            value, minimum, maximum = getattr(self, spec.name), spec.metadata["minimum"], spec.metadata["maximum"]
            if get_origin(spec.type) is Literal:
                valid, expected = value in get_args(spec.type), "one of " + ", ".join(get_args(spec.type))
            elif spec.type in (int, float):
                valid = type(value) in (int, spec.type) and math.isfinite(value) and minimum <= value <= maximum
                expected = f"a {'whole ' if spec.type is int else ''}number from {minimum}"
                expected += f" to {maximum}" if maximum < math.inf else " up"
            else:
                valid, expected = type(value) is spec.type, "true or false" if spec.type is bool else "text"
            if not valid:
                raise PointmendError(f"the setting {spec.name} must be {expected}, not {value!r}")

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], preset: str | None = None, **settings: Any) -> Self:
        """Return a resumed run's `stored` settings, overridden by `settings`. Raise if `preset` would change them."""
        config, requested = cls.from_settings(**{**stored, **settings}), cls.from_settings(preset, **settings)
        for name in cls.presets[preset] if preset else ():
            if name in stored and (value := getattr(requested, name)) != getattr(config, name):
                raise PointmendError(
                    f"the run was started with {name} {stored[name]}, but the preset {preset} has {value};"
                    " resume it without the preset"
                )
        return config

    @classmethod
    def from_settings(cls, preset: str | None = None, **settings: Any) -> Self:
        """Return the defaults, overridden by `preset` and then by `settings`."""
        if preset is not None and preset not in cls.presets:
            raise PointmendError(f"no preset named {preset!r}; there are: {', '.join(cls.presets) or 'none'}")
        field_names = [spec.name for spec in fields(cls)]
        if unknown := sorted(set(settings) - set(field_names)):
            raise PointmendError(f"no setting named {', '.join(unknown)}; there are: {', '.join(field_names)}")
        settings = {**(cls.presets[preset] if preset else {}), **settings}
        return replace(cls(), **{"fit_to_gpu": "batch_size" not in settings, **settings})


@dataclass(frozen=True)
class AdaptConfig(RunConfig):
    """Settings common to all adaptation methods."""

    keep: Literal["best", "last"] = setting(
        "best", "best: for each category, the checkpoint with the largest significant gain, or else the source model."
    )
    twins: bool = setting(
        True, "Keep the source model's templates; rescan also fuses scans of one shape into new ones."
    )
    workload: float = setting(
        0.0, "Fraction of the scans that preparation and scoring use. 0 fits it to the run's length.", maximum=1
    )

    @property
    def budget_fraction(self) -> float:
        """`workload` if it is set, else the fraction that this run's length allows on a reference CPU core."""
        return self.workload or min(self.steps / 400 if self.steps else self.minutes / 2.5, 1)
