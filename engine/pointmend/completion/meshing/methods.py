"""The choice between a completion's implicit surface and its fitted model."""

from dataclasses import replace

from pointmend.completion.meshing import MeshMethod
from pointmend.completion.meshing.model import agrees_with_completion, fit_warped_model
from pointmend.completion.meshing.surface import mesh_surface
from pointmend.completion.result import Completion, Flag
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.meshing.output import build_world_mesh


def build_mesh(
    completion: Completion, detail: float = 1.0, max_faces: int | None = None, method: MeshMethod = "auto"
) -> Mesh:
    """Return one closed body in the scan's coordinates. Its `method` is "surface" or "model"."""
    if method != "surface":
        # Assemblies of primitives are the slowest to fit, and seldom agree.
        model = fit_warped_model(completion, detail, use_assemblies=method == "model")
        if method == "model" or agrees_with_completion(model, completion):
            mesh = build_world_mesh(model.surface, completion.cloud, model.target.frame, max_faces)
            return replace(mesh, method="model")
    is_measured = completion.flags == Flag.MEASURED
    if completion.borrowed is not None:
        is_measured |= completion.borrowed
    return mesh_surface(completion.cloud, is_measured[completion.keep_mask], completion.up, detail, max_faces)
