"""Study variants: methods with a preset and setting overrides. Does not import torch."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from pointmend.errors import PointmendError, log_and_suppress
from pointmend.learning.config import RunConfig

MAX_RUN_COUNT = 1000
TITLES = {"rescan": "Rescan", "sfda": "PointSFDA", "dapointr": "DAPoinTr"}


@dataclass(frozen=True)
class Variant:
    label: str
    method: str
    settings: dict[str, Any]  # every config field; each run overrides `seed`


def make_variants(
    specs: Sequence[str], common: Mapping[str, Any], config_types: Mapping[str, type[RunConfig]], *, strict: bool = True
) -> list[Variant]:
    """Parse `specs` such as "rescan", "sfda:paper" and "sfda:paper,masks=2". `config_types` is keyed by method name.

    A `common` setting applies to each method that has it; if `strict`, at least one must. It overrides the preset, and
    is overridden by the variant's settings.
    """
    variants, used = {}, set[str]()
    for spec in specs:
        head, *assignments = (part.strip() for part in spec.split(","))
        method, _, preset = head.partition(":")
        if method not in config_types:
            raise PointmendError(f"no adaptation method named {method!r}; there are: {', '.join(config_types)}")
        shared = {field.name: common[field.name] for field in fields(config_types[method]) if field.name in common}
        config = config_types[method].from_settings(
            preset or None, **shared | parse_settings(assignments) | {"seed": 0}
        )
        details = ", ".join(filter(None, [preset, *assignments]))
        label = TITLES.get(method, method) + f" ({details})" * bool(details)
        variants[label] = Variant(label, method, asdict(config))
        used |= shared.keys()
    if strict and (unused := sorted(common.keys() - used)):
        raise PointmendError(f"none of these methods has a setting named {', '.join(unused)}")
    if "seed" in common or any("seed" in parse_settings(spec.split(",")[1:]) for spec in specs):
        raise PointmendError("a study sets each run's seed itself; say how many seeds it has")
    return list(variants.values())


def parse_settings(assignments: Sequence[str]) -> dict[str, Any]:
    """Parse `assignments` such as "masks=2". A value that is not valid JSON is treated as a string."""
    settings = {}
    for assignment in assignments:
        name, _, text = (part.strip() for part in assignment.partition("="))
        settings[name] = text
        with log_and_suppress(ValueError):
            settings[name] = json.loads(text)
    return settings


def schedule_runs(variants: Sequence[Variant], seed_count: int) -> list[tuple[Variant, int]]:
    """Return (variant, seed) pairs in seed-major order, so that an unfinished study already covers all variants."""
    if not 0 < seed_count * len(variants) <= MAX_RUN_COUNT:
        raise PointmendError(f"a study needs a method and a seed, and has at most {MAX_RUN_COUNT:,} runs")
    return [(variant, seed) for seed in range(seed_count) for variant in variants]


def add_seed_suffix(label: str, seed: int) -> str:
    return f"{label}, seed {seed}"


def strip_seed_suffix(label: str) -> str:
    return re.sub(r", seed \d+", "", label)
