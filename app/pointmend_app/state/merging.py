"""Merging of the selected scans into one new scan of the project."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pointmend.formats.datasets.entry import ScanEntry
from pointmend.formats.writing import write_geometry
from pointmend.project.records import Edit
from pointmend.project.scans import Recipe, ScanRecord
from pointmend.project.text import make_unique_name
from pointmend_app.state.jobs import Job
from pointmend_app.state.messages import Message
from pointmend_app.state.opening import ProjectOpener
from pointmend_app.state.workspace import Workspace

if TYPE_CHECKING:
    from pointmend.completion.multiview.fusion import FusedScans


def merge_selected_scans(workspace: Workspace, opener: ProjectOpener, path: Path) -> None:
    """Write the fused points of the selected scans to `path`, and add that file to the project as one edit."""

    def add_scan(fused: FusedScans) -> None:
        used_names = {name.casefold() for name in workspace.project.scans}
        name, scan = make_unique_name(path.stem.encode(errors="replace").decode(), used_names), fused.scan
        entry = ScanEntry(name, None, path.resolve())
        record = ScanRecord(entry, category=scan.category, up=scan.up, aligned=scan.aligned, box=scan.box)
        if workspace.push_edit(Edit("Merge scans").put_record(name, record)):
            workspace.select_scan(name)
            opener.check_files()
            residual = max(pose.residual for pose in fused.poses)
            summary = f"Merged {len(fused.poses):,} scans as {name}; the largest residual is {residual:.2g}."
            lines = [*fused.warnings, *(f"{pose.name}: {pose.summary}" for pose in fused.poses)]
            workspace.post_message(replace(Message.from_batch(summary, fused.warnings), details="\n".join(lines)))

    task = partial(_write_fused_scans, workspace.get_snapshots(workspace.selected), path)
    workspace.task_worker.submit_job(Job(task, add_scan, title="Merging scans"))


def _write_fused_scans(snapshots: Sequence[Recipe], path: Path) -> Generator[float, None, FusedScans]:
    from pointmend.completion.multiview.fusion import fuse_scans

    fused = yield from fuse_scans([snapshot.load() for snapshot in snapshots])
    write_geometry(path, fused.scan.cloud, overwrite=True)
    return fused
