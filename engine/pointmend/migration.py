"""Everything that is specific to data stored in an earlier format. It imports no package above `formats`."""

import logging
import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from pointmend.errors import PointmendError, log_and_suppress
from pointmend.formats.cloud_conversion import build_cloud
from pointmend.formats.datasets.entry import ScanEntry
from pointmend.formats.datasets.research_scans import read_crn_points
from pointmend.formats.mesh_sampling import build_mesh, sample_uniform_points
from pointmend.formats.raw_data import AmbiguousColorsError, AmbiguousColumnsError, RawPointData, wrap_read_errors
from pointmend.formats.reading import TABLE_SUFFIXES, Columns, get_declared_up, read_raw_data, reject_geographic
from pointmend.formats.scans.bin import preview_bin
from pointmend.formats.text.columns import XYZ
from pointmend.geometry.cloud import Cloud

_log = logging.getLogger(__name__)


def load_format_1_cloud(entry: ScanEntry) -> Cloud:
    """Return the points of `entry` that the indices and boxes of a format 1 project refer to.

    Format 1 kept every finite row, converted no units, and read scenes as it read scans.
    """
    if entry.layout == "pcl2pcl-mesh":
        return entry.load_cloud()
    with wrap_read_errors(path := entry.path):
        if entry.layout == "crn":
            return build_cloud(read_crn_points(path, "incomplete_pcds", entry.index or 0), keep_all_rows=True)
        raw, _ = _read_with_inferred_columns(path, entry.columns, by_rows=False)
        cloud = replace(build_cloud(raw, path, keep_all_rows=True), up=get_declared_up(path))
        if len((mesh := build_mesh(raw, cloud)).faces):
            cloud = sample_uniform_points(mesh, cloud, keep_unreferenced=False)
        return entry.align_cloud(reject_geographic(cloud, raw.units[0]))


def upgrade_format_2_options(path: Path, columns: Columns) -> dict[str, Any]:
    """Return the `columns` and `keep_all_rows` with which `path` yields the points that format 2 indices refer to."""
    if path.suffix.lower() in (*TABLE_SUFFIXES, ".ply"):
        with log_and_suppress(PointmendError), wrap_read_errors(path):
            raw, stated_columns = _read_with_inferred_columns(path, columns, by_rows=True)
            # Format 2 kept invisible splats, which are the only rows that the PLY reader masks.
            has_splats = path.suffix.lower() == ".ply" and any(mask.any() for mask in raw.invalid_masks.values())
            return {"columns": stated_columns and tuple(stated_columns), "keep_all_rows": has_splats}
    return {}


def _read_with_inferred_columns(path: Path, columns: Columns, *, by_rows: bool) -> tuple[RawPointData, Columns]:
    """Return the data of `path` and its columns, which are inferred as in formats 1 and 2 where they are ambiguous."""
    if columns and path.suffix.lower() == ".bin":  # `columns` could be shorter than a row
        columns = (*columns, *["skip"] * (preview_bin(path, None).shape[1] - len(columns)))
    try:
        return read_raw_data(path, columns, by_rows=by_rows), columns
    except AmbiguousColumnsError as error:
        _log.debug("%s: inferring the columns: %s", path, error)
        xyz_first = (*XYZ, *["skip"] * ((error.width or 3) - 3))
        columns = columns or (error.suggestion if isinstance(error, AmbiguousColorsError) else xyz_first)
        return read_raw_data(path, columns), columns


def upgrade_run_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop `rounds`, a setting of format 1 runs."""
    return {name: value for name, value in settings.items() if name != "rounds"}


def upgrade_run_events(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Convert the events of a format 1 or 2 run, in place.

    Their scores were distances instead of squared distances, from another definition, and had no interval. The
    checkpoints get no `scan_scores`, so a resumed run scores them again.
    """
    checkpoints = [event for event in events if event["event"] == "Checkpoint" and "scan_scores" not in event]
    for checkpoint in checkpoints:
        checkpoint["scores"] = {category: score**2 for category, score in checkpoint["scores"].items()}
        checkpoint["estimates"] = {
            category: {"change": score / source_score - 1}
            for category, score in checkpoint["scores"].items()
            if (source_score := checkpoints[0]["scores"].get(category)) and math.isfinite(score / source_score)
        }
    for previous, event in pairwise(events):
        if event["event"] == "Finished":
            event.setdefault("diverged", previous.get("message", "").startswith("The loss is no longer finite"))
    return events


def upgrade_trainer_state(state: dict[str, Any]) -> dict[str, Any]:
    """Drop the validation scores that formats 1 and 2 stored in the trainer state; they are now in the event log."""
    return {name: value for name, value in state.items() if name != "scores"}


def list_resume_notices(stored_inputs: dict[str, Any] | None) -> list[str]:
    """Return the notices for resuming a run with `stored_inputs`, which is None in format 1."""
    notice = (
        "An earlier Pointmend started this run, and stored no --up, --aligned or data. It goes on with those given now."
    )
    return [notice] if stored_inputs is None else []
