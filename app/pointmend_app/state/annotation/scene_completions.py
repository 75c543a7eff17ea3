"""Completions of a scene's objects, for display within the scene."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np

from pointmend.completion.export import ExportOptions, mesh_completion
from pointmend.completion.result import Completion
from pointmend.errors import PointmendError
from pointmend.geometry.cloud import Mesh
from pointmend.project.annotations.records import ObjectLabel
from pointmend.project.annotations.review_edits import get_generated_points
from pointmend.project.scans import Recipe
from pointmend.scenes.glb import make_object_mesh
from pointmend_app.state.annotation.edit_queue import ModelSnapshot
from pointmend_app.state.jobs import Job
from pointmend_app.state.workspace import Workspace

CompletedGeometry = np.ndarray | Mesh
REPRESENTATIONS: dict[str, tuple[str, Callable[[Completion], CompletedGeometry]]] = {
    "points": ("Points", get_generated_points),
    "mesh": ("Meshes", mesh_completion),
    "fitted": ("Fitted Models", partial(make_object_mesh, options=ExportOptions("glb", "mesh", fit=True))),
}


def _build_geometry(models: ModelSnapshot, snapshot: Recipe, representation: str) -> CompletedGeometry:
    from pointmend.geometry.meshing.creases import split_at_creases

    geometry = REPRESENTATIONS[representation][1](models.get_final_completion(snapshot))
    return split_at_creases(geometry) if isinstance(geometry, Mesh) else geometry


class SceneCompletions:
    def __init__(self, workspace: Workspace, on_update: Callable[[], object]) -> None:
        self._workspace, self._on_update = workspace, on_update
        self.geometries: dict[str, CompletedGeometry] = {}  # a stale entry stays until replaced, to avoid flicker
        self._jobs: dict[str, tuple[Hashable, Job]] = {}

    def update_objects(self, objects: Sequence[Recipe], models: ModelSnapshot, representation: str) -> None:
        """Start jobs for the `objects` whose geometry is stale, and discard all other objects."""
        worker = self._workspace.model_worker
        for name in self._jobs.keys() - {snapshot.name for snapshot in objects}:
            self._remove_object(name)
        for snapshot in objects:
            version = (_make_cache_key(snapshot), models, representation)
            previous_version, job = self._jobs.get(snapshot.name, (None, None))
            if version != previous_version:
                if job:
                    worker.cancel_job(job)
                on_result = partial(self._handle_result, snapshot.name)
                on_error = partial(self._handle_error, snapshot.name)
                job = Job(
                    partial(_build_geometry, models, snapshot, representation),
                    on_result,
                    on_error,
                    title=f"Completing {snapshot.name}",
                )
                job.priority = 0 if snapshot.name == self._workspace.current else 5
                self._jobs[snapshot.name] = version, worker.submit_job(job)

    def clear_objects(self) -> None:
        for name in list(self._jobs):
            self._remove_object(name)

    def _remove_object(self, name: str) -> None:
        self._workspace.model_worker.cancel_job(self._jobs.pop(name)[1])
        self.geometries.pop(name, None)

    def _handle_result(self, name: str, geometry: CompletedGeometry) -> None:
        self.geometries[name] = geometry
        self._on_update()

    def _handle_error(self, name: str, error: Exception) -> None:
        self.geometries.pop(name, None)
        self._on_update()
        if not isinstance(error, PointmendError):
            self._workspace.report_error(error)


def _make_cache_key(snapshot: Recipe) -> Hashable:
    """Return a key that is equal if the final completions are. An `ObjectLabel` does not affect them."""
    return snapshot.version, *(
        annotation for annotation in snapshot.annotations if not isinstance(annotation, ObjectLabel)
    )
