"""Export of completions to files, shared by the GUI and the CLI."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Literal

import numpy as np

from pointmend.completion.fitting import ALTERNATIVE_COUNT
from pointmend.completion.meshing import MeshMethod, check_mesh_settings
from pointmend.completion.result import Completion, Flag
from pointmend.errors import PointmendError
from pointmend.formats.writing import (
    CLOUD_FORMATS,
    MESH_FORMATS,
    TEXTURE_FORMATS,
    check_not_exists,
    get_file_identity,
    write_geometry,
)
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.frame import find_nearest_axis
from pointmend.geometry.meshing.baking import bake_texture

if TYPE_CHECKING:
    from pointmend.completion.fitting.catalogue import Library
    from pointmend.completion.fitting.fit import Fit

ExportContent = Literal["completed", "generated", "all", "raw", "mesh"]


@dataclass(frozen=True)
class ExportOptions:
    format: str = "ply"
    # completed: measured and generated points; all: rejected points too; raw: the unmerged network output
    content: ExportContent = "completed"
    detail: float = 1.0  # mesh resolution; doubling it roughly halves the edge length
    max_faces: int | None = None
    npy_fields: bool = False  # add flag and uncertainty to NPY's three columns; other formats always have them
    overwrite: bool = False
    fit: bool = False  # export the fitted model, as a mesh or as surface samples, instead of the completion
    alternative: int = 0  # rank of the fitted model; 0 is the best
    library: "Library | None" = None  # user meshes to fit instead of the procedural shapes
    mesh_method: MeshMethod = "auto"  # ignored with `fit`
    texture: bool = False  # bake a mesh's colours into an image, if the scan has colours

    def __post_init__(self) -> None:
        noun, formats = ("meshes", MESH_FORMATS) if self.content == "mesh" else ("clouds", CLOUD_FORMATS)
        if self.format not in formats:
            raise PointmendError(f"{noun} cannot be written as {self.format}; choose one of {', '.join(formats)}")
        if self.alternative not in range(ALTERNATIVE_COUNT):
            raise PointmendError(f"the alternative must be from 0 to {ALTERNATIVE_COUNT - 1}, not {self.alternative}")
        if self.fit and self.content not in ("mesh", "completed"):
            raise PointmendError(f"a fitted model has no {self.content} points to write")
        if self.texture and self.format not in TEXTURE_FORMATS:
            raise PointmendError(f"a texture needs a mesh in {' or '.join(TEXTURE_FORMATS)} format, not {self.format}")
        if self.content == "mesh":
            check_mesh_settings(self.detail, self.max_faces, self.mesh_method)


def mesh_completion(completion: Completion, options: ExportOptions | None = None) -> Mesh:
    """Return the watertight mesh of `completion` for `options`, in the scan's coordinates."""
    from pointmend.completion.meshing.methods import build_mesh

    options = options or ExportOptions()
    mesh = build_mesh(completion, options.detail, options.max_faces, options.mesh_method)
    return _finalise_mesh(mesh, completion, options)


def fit_completion(completion: Completion, options: ExportOptions | None = None) -> "Fit":
    """Return the fitted model of `completion` for `options`, in the scan's coordinates."""
    from pointmend.completion.fitting.fit import fit_model

    options = options or ExportOptions()
    fit = fit_model(completion, options.alternative, options.library, options.max_faces)
    return replace(fit, mesh=_finalise_mesh(fit.mesh, completion, options))


class Exporter:
    """Writes completions with fixed `options`. Never overwrites a file in `inputs`, even through a link."""

    def __init__(
        self,
        options: ExportOptions,
        inputs: Iterable[Path],
        on_fit: "Callable[[Path, Fit], object] | None" = None,
        on_mesh: Callable[[Path, Mesh], object] | None = None,
    ) -> None:
        """After a file is written, `on_fit` gets its path and its `Fit`, or `on_mesh` its path and any other mesh."""
        self.options, self._on_fit, self._on_mesh = options, on_fit, on_mesh
        inputs = [*inputs, *(options.library.files if options.library else ())]
        self._inputs = {get_file_identity(path) for path in inputs} - {None}

    def resolve_path(self, directory: Path, name: str) -> Path:
        """Return the output path for the scan `name`. Raise `PointmendError`, before any work, if it may not be
        written."""
        # `name` may come from an untrusted project. PureWindowsPath splits on both separators.
        parts = PureWindowsPath(name)
        path = directory / f"{name}.{self.options.format}"
        if parts.root or ".." in parts.parts or not path.is_relative_to(directory):
            raise PointmendError(f"{name}: is not exported, as its name leads out of {directory}")
        self.check_path(path)
        return path

    def write_completion(self, completion: Completion, path: Path) -> str | None:
        """Write `completion` to `path`. Return a note on anything that the format loses or moves."""
        self.check_path(path)
        options = self.options
        if options.content == "raw":
            return write_geometry(path, completion.raw, overwrite=options.overwrite)
        if options.fit or options.content == "mesh":
            return self._write_surface(completion, path)
        export_mask = {
            "completed": completion.keep_mask,
            "generated": completion.flags == Flag.GENERATED,
            "all": np.ones(len(completion.flags), bool),
        }[options.content]
        fields = {"flag": completion.flags[export_mask], "uncertainty": completion.point_uncertainty[export_mask]}
        if completion.borrowed is not None:
            fields["borrowed"] = completion.borrowed[export_mask].astype(np.uint8)
        omit_fields = options.format == "npy" and not options.npy_fields
        cloud = completion.everything.select_points(export_mask)
        return write_geometry(path, cloud, overwrite=options.overwrite, fields=None if omit_fields else fields)

    def _write_surface(self, completion: Completion, path: Path) -> str | None:
        options = self.options
        try:
            fit = fit_completion(completion, options) if options.fit else None
            mesh = fit.mesh if fit else mesh_completion(completion, options)
        except PointmendError as error:
            raise PointmendError(f"{path}: {error}") from error
        if fit and options.content != "mesh":
            points, scan = fit.cloud(), completion.everything
            cloud = replace(
                scan.with_points(points.points), origin=points.origin, colors=points.colors, normals=points.normals
            )
            note = write_geometry(path, cloud, overwrite=options.overwrite)
        else:
            note = write_geometry(path, mesh, overwrite=options.overwrite)
        if fit and self._on_fit:
            self._on_fit(path, fit)
        if not fit and self._on_mesh:
            self._on_mesh(path, mesh)
        return note

    def check_path(self, path: Path) -> None:
        """Raise `PointmendError` if `path` may not be written."""
        if get_file_identity(path) in self._inputs:
            raise PointmendError(f"{path}: is one of the inputs, which are never overwritten; choose another folder")
        if not self.options.overwrite:
            check_not_exists(path)


def _finalise_mesh(mesh: Mesh, completion: Completion, options: ExportOptions) -> Mesh:
    """Return `mesh` with any texture, and with the scan's CRS, unit and nearest up axis.

    Tilt is kept, so a GLB is an exact axis change.
    """
    mesh = bake_texture(mesh, completion.cloud) if options.texture else mesh
    return mesh.with_scan_metadata(completion.everything, find_nearest_axis(completion.up))
