"""A scene's objects as one GLB file, in glTF's axes and in metres."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from pointmend.completion.export import ExportOptions, fit_completion, mesh_completion
from pointmend.completion.result import Completion
from pointmend.errors import PointmendError
from pointmend.formats.scans.glb import GltfDocument
from pointmend.formats.scans.offset import format_offset_notes, write_with_offset
from pointmend.formats.writing import UNKNOWN_UNIT_NOTE
from pointmend.geometry.box import Box, compute_bounding_box
from pointmend.geometry.cloud import Mesh
from pointmend.geometry.frame import UPRIGHT, Axis
from pointmend.geometry.meshing.creases import split_at_creases


class GlbNode(NamedTuple):
    name: str
    category: str
    mesh: Mesh  # in the scene's coordinates
    box: Box  # which gives the object's front and up


def make_object_mesh(completion: Completion, options: ExportOptions) -> Mesh:
    """Return the mesh of `completion`, or with `options.fit` its fitted model unless the fit is poor."""
    if options.fit and (fit := fit_completion(completion, options)).quality != "poor":
        return fit.mesh
    return mesh_completion(completion, options)


def write_nodes(path: Path, nodes: Sequence[GlbNode], up: Axis, metres_per_unit: float | None) -> str | None:
    """Write `nodes` to the GLB file `path`. Return a note if it is offset, or its unit is unknown."""
    if not nodes:
        raise PointmendError(f"{path}: not written, as there are no objects")
    # Maps row vectors from scene to glTF coordinates, which Blender converts back to z up.
    rotation, scale = UPRIGHT[up].T @ UPRIGHT["y"], metres_per_unit or 1.0
    boxes = [compute_bounding_box(node.mesh.world, node.box.axes) for node in nodes]
    document, node_entries = GltfDocument(), []
    meshes: list[dict[str, Any]] = []
    with write_with_offset(path, np.concatenate([box.corners for box in boxes]) @ rotation * scale) as (
        temporary_path,
        offset,
    ):
        for node, box in zip(nodes, boxes, strict=True):
            # In glTF an object's left is x, its top y and its front z.
            pivot, axes = box.centre - box.axes[2] * box.size[2] / 2, box.axes[[1, 2, 0]]
            name, category = map(_replace_unprintable, (node.name, node.category))
            primitive = _add_primitive(document, node.mesh, pivot, axes * scale)
            node_entries.append(
                {
                    "name": name,
                    "mesh": len(meshes),
                    "translation": (pivot @ rotation * scale - offset).tolist(),
                    "rotation": Rotation.from_matrix((axes @ rotation).T).as_quat().tolist(),
                    "extras": {"category": category},
                }
            )
            meshes.append({"name": name, "primitives": [primitive]})
        scenes = [{"name": path.stem, "nodes": list(range(len(nodes)))}]
        document.layout |= {
            "scene": 0,
            "scenes": scenes,
            "nodes": node_entries,
            "meshes": meshes,
        }
        temporary_path.write_bytes(document.to_bytes())
    notes = [*format_offset_notes(path, offset), *[UNKNOWN_UNIT_NOTE] * (metres_per_unit is None)]
    return f"{path}: {'; '.join(notes)}" if notes else None


def _replace_unprintable(text: str) -> str:
    """Replace characters such as NUL and lone surrogates, which importers cannot store, with underscores."""
    return "".join(character if character.isprintable() else "_" for character in text)


def _add_primitive(document: GltfDocument, mesh: Mesh, pivot: np.ndarray, axes: np.ndarray) -> dict[str, Any]:
    mesh = split_at_creases(mesh)
    vertices, normals = (mesh.world - pivot) @ axes.T, np.zeros((len(mesh.vertices), 3))
    a, b, c = vertices[mesh.faces.T]
    np.add.at(normals, mesh.faces, np.cross(b - a, c - a)[:, None])
    normals[~normals.any(axis=1)] = 0, 1, 0  # for degenerate faces; glTF allows only unit normals
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return document.add_mesh(replace(mesh, vertices=vertices, origin=np.zeros(3)), normals)
