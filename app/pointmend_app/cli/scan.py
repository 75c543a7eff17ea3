"""Make virtual scans of meshes, with their truth."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from pointmend.errors import PointmendError
from pointmend_app.cli.common import AXES, process_items

if TYPE_CHECKING:
    from pointmend.formats.datasets.entry import ScanEntry


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("meshes", type=Path, metavar="MESHES", help="a mesh, or a folder of category folders")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="gets scans/ and truth/, z up")
    parser.add_argument("--sensor", choices=("depth", "lidar", "fused"), default="depth")
    parser.add_argument("--views", type=int, default=1, metavar="N", help="scans of each mesh (default: 1)")
    parser.add_argument("--up", choices=AXES, default="y", help="the meshes' up axis (default: y)")
    parser.add_argument("--aligned", action="store_true", help="write in the canonical frame, not at a random heading")
    parser.add_argument("--clean", action="store_true", help="no noise, occlusion, holes, outliers or floor")
    parser.add_argument("--overwrite", action="store_true", help="replace files of the same names")
    parser.add_argument("--seed", type=int, default=0)


def run_command(args: Namespace) -> int:
    import zlib

    import numpy as np

    from pointmend.formats.collection import find_meshes
    from pointmend.formats.reading import read_mesh
    from pointmend.formats.writing import write_geometry
    from pointmend.synthesis.virtual_scan import simulate_scan_pair

    if args.views < 1 or args.seed < 0:
        raise PointmendError("--views must be at least 1, and --seed at least 0")

    def scan_mesh(entry: "ScanEntry") -> None:
        mesh = read_mesh(entry.path)
        rng = np.random.default_rng([args.seed, zlib.crc32(entry.name.encode(errors="replace"))])
        for view in range(args.views):
            name = entry.name if args.views == 1 else f"{entry.name}_{view}"
            partial_cloud, truth = simulate_scan_pair(
                mesh, args.sensor, rng, up=args.up, aligned=args.aligned, corrupt=not args.clean
            )
            write_geometry(args.output / "scans" / f"{name}.pcd", partial_cloud, overwrite=args.overwrite)
            write_geometry(args.output / "truth" / f"{name}.npy", truth, overwrite=args.overwrite)

    return process_items(find_meshes(args.meshes), scan_mesh, "Scanning")
