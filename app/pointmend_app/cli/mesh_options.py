"""The mesh options that `complete`, `extract` and `merge` share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pointmend.errors import PointmendError

if TYPE_CHECKING:
    from pointmend.geometry.cloud import Mesh


def add_mesh_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--mesh-method",
        choices=("auto", "surface", "model"),
        help="the points' implicit surface, or a fitted model warped to them (default: auto, the model if it agrees)",
    )
    parser.add_argument("--detail", type=float, metavar="D", help="of meshes, from 0.25 to 4 (default: 1)")
    parser.add_argument("--max-faces", type=int, metavar="N", help="the most triangles in a mesh")
    parser.add_argument(
        "--texture", action="store_true", default=None, help="bake the colours into an image, for obj and glb"
    )


def get_mesh_settings(args: Namespace, writes_meshes: bool, mesh_option: str) -> dict[str, Any]:
    """Return the given options as fields of `ExportOptions`. They need `writes_meshes`, which `mesh_option` sets."""
    names = ("mesh_method", "detail", "max_faces", "texture")
    settings = {name: value for name in names if (value := getattr(args, name)) is not None}
    if settings and not writes_meshes:
        raise PointmendError(f"--mesh-method, --detail, --max-faces and --texture are for meshes; add {mesh_option}")
    return settings


def print_mesh_method(path: Path, mesh: "Mesh") -> None:
    from tqdm import tqdm

    from pointmend.completion.meshing import METHOD_TITLES

    tqdm.write(f"{path}: {METHOD_TITLES[str(mesh.method)]}, {len(mesh.faces):,} faces")
