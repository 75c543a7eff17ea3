"""Checkpoint selectors, and notes on where a run selected its source model. Does not import torch."""

from collections.abc import Mapping
from pathlib import Path

from pointmend.errors import PointmendError
from pointmend.learning.runs.directory import Run, is_run

SOURCE_KEPT = "source kept"
_MAX_LISTED_STEPS = 12


def split_checkpoint(model: str | Path) -> tuple[str | Path, int | None]:
    """Split `RUN@chosen`, `RUN@last` or `RUN@STEP` into (directory, step). Any other `model` gives (model, None)."""
    directory, _, selector = str(model).rpartition("@")
    if not directory or Path(model).exists() or not is_run(Path(directory)):
        return model, None
    return directory, resolve_checkpoint_step(Run(directory), selector)


def resolve_checkpoint_step(run: Run, selector: str) -> int | None:
    """Return the step for `selector`: "last" or a number. "chosen" gives None, because it may differ by category."""
    steps = [checkpoint.step for checkpoint in run.read_checkpoints()]
    if selector == "chosen":
        return None
    if selector == "last" and steps:
        return steps[-1]
    if selector in map(str, steps):
        return int(selector)
    listed_steps = [*steps[: _MAX_LISTED_STEPS - 1], "…", steps[-1]] if len(steps) > _MAX_LISTED_STEPS else steps
    choices = ", ".join(map(str, ["chosen", "last", *listed_steps])) if steps else "none yet"
    raise PointmendError(f"{run.directory}: has no checkpoint {selector!r}; it has {choices}")


def format_source_note(source_fraction: float) -> str:
    """Return the note for results of which `source_fraction` came from the source model."""
    return SOURCE_KEPT if source_fraction >= 1 else "source partly kept" if source_fraction > 0 else ""


def format_selection_note(selected_steps: Mapping[str, int]) -> str:
    """Return a note on the categories whose selected step is 0 (the source model); empty if there are none."""
    unadapted = sorted(category for category, step in selected_steps.items() if not step)
    return (
        ""
        if not unadapted
        else SOURCE_KEPT
        if len(unadapted) == len(selected_steps)
        else f"{SOURCE_KEPT} for {', '.join(unadapted)}"
    )
