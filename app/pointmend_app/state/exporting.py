"""Exports and their previews. All functions run on a worker thread."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pointmend.completion.export import Exporter, ExportOptions, fit_completion, mesh_completion
from pointmend.completion.meshing import METHOD_TITLES
from pointmend.completion.result import Completion
from pointmend.errors import PointmendError, group_notes
from pointmend.formats.writing import OutputExistsError
from pointmend.geometry.frame import Axis
from pointmend.project.scans import Recipe
from pointmend.project.text import format_count
from pointmend_app.state.display.layer_rendering import LayerRenderData, render_parts
from pointmend_app.state.display.layers import make_completion_parts, make_mesh_part, make_raw_part

if TYPE_CHECKING:
    from pointmend.completion.fitting.fit import Fit

CompletionGetter = Callable[[Recipe], Completion]
_LABELS_BY_CONTENT = {
    "completed": ("Measured", "Generated"),
    "generated": ("Generated",),
    "all": ("Measured", "Generated", "Rejected"),
}


@dataclass(frozen=True)
class ExportPreview:
    render_data: LayerRenderData
    summary: str
    fit_summary: str = ""  # quality of the fitted model, or the mesh method


@dataclass(frozen=True)
class ExportReport:
    written_count: int
    warnings: list[str]
    skipped: list[Recipe]  # their output files already exist
    method_counts: Counter[str]  # of the meshes written


def load_library(options: ExportOptions, directory: Path | None, up: Axis) -> ExportOptions:
    """Return `options` with the mesh library in `directory` loaded. This is slow, so call it on a worker."""
    from pointmend.completion.fitting.catalogue import Library

    return replace(options, library=Library(directory, up)) if directory and options.fit else options


def make_preview(get_completion: CompletionGetter, snapshot: Recipe, options: ExportOptions) -> ExportPreview:
    completion = get_completion(snapshot)
    if options.content == "mesh":
        fit = fit_completion(completion, options) if options.fit else None
        mesh = fit.mesh if fit else mesh_completion(completion, options)
        render_data = render_parts([make_mesh_part(mesh)], "kind" if mesh.colors is None else "rgb")
        summary = f"a closed mesh of {format_count(len(mesh.faces), 'face')}"
        if mesh.texture is not None:
            height, width, _ = mesh.texture.image.shape
            summary += f" with a {width} × {height} texture (the preview shows vertex colours)"
        elif options.texture:
            summary += " without a texture, as the scan has no colours"
        return ExportPreview(
            render_data,
            summary,
            fit.sentence if fit else f"Method: {METHOD_TITLES[str(mesh.method)]}.",
        )
    if options.content == "raw":
        parts = [make_raw_part(completion)]
    else:
        parts = [
            part for part in make_completion_parts(completion) if part.label in _LABELS_BY_CONTENT[options.content]
        ]
    return ExportPreview(render_parts(parts, "kind"), format_count(sum(len(part.cloud) for part in parts), "point"))


def export_scans(
    get_completion: CompletionGetter,
    snapshots: Sequence[Recipe],
    directory: Path,
    options: ExportOptions,
    inputs: Iterable[Path],
) -> Generator[float, None, ExportReport]:
    """Export `snapshots` to `directory`. A failing scan is reported and does not stop the others."""
    notes, skipped, written_count = [], [], 0
    errors = [f"Left out of the library: {error}" for error in options.library.errors] if options.library else []

    def record_poor_fit(path: Path, fit: Fit) -> None:
        notes.append(f"{path}: {fit.summary}" if fit.quality == "poor" else None)

    method_counts: Counter[str] = Counter()
    write_notes: dict[Path, str | None] = {}
    exporter = Exporter(options, inputs, record_poor_fit, lambda _, mesh: method_counts.update([str(mesh.method)]))
    for index, snapshot in enumerate(snapshots):
        yield index / len(snapshots)
        try:
            path = exporter.resolve_path(directory, snapshot.name)
            write_notes[path] = exporter.write_completion(get_completion(snapshot), path)
            written_count += 1
        except OutputExistsError:
            skipped.append(snapshot)
        except PointmendError as error:
            errors.append(str(error))
    return ExportReport(
        written_count, [*errors, *filter(None, notes), *group_notes(write_notes)], skipped, method_counts
    )
