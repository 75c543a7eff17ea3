"""Closed meshes of completions and of plain clouds. This module holds their settings, and imports no library."""

from typing import Literal, get_args

from pointmend.errors import PointmendError

# surface: the implicit surface of the points; model: a fitted model, warped to them; auto: the model if it agrees
MeshMethod = Literal["auto", "surface", "model"]
MESH_METHODS: tuple[MeshMethod, ...] = get_args(MeshMethod)
METHOD_TITLES = {"surface": "implicit surface", "model": "fitted model"}
DETAIL_RANGE = (0.25, 4.0)
MIN_FACE_LIMIT = 100


def check_mesh_settings(detail: float, max_faces: int | None, mesh_method: str) -> None:
    if not DETAIL_RANGE[0] <= detail <= DETAIL_RANGE[1]:
        raise PointmendError(f"the detail must be from {DETAIL_RANGE[0]} to {DETAIL_RANGE[1]}, not {detail}")
    if max_faces is not None and max_faces < MIN_FACE_LIMIT:
        raise PointmendError(f"the face limit must be at least {MIN_FACE_LIMIT} faces, not {max_faces}")
    if mesh_method not in MESH_METHODS:
        raise PointmendError(f"the mesh method must be one of {', '.join(MESH_METHODS)}, not {mesh_method!r}")
