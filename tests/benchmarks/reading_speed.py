"""CPU time and peak memory of `read_scan`, compared with the libraries that read each format exactly.

    python tests/benchmarks/reading_speed.py [--points 5000000 50000000] [--formats ply las]

The points have UTM-sized coordinates. Each library is timed up to float64 x, y and z in memory; `read_scan` also finds
non-finite points and converts to local float32. Memory is the peak of a fresh process on Linux, with Python
itself and the mapped pages of the file.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
import polars
import pye57
import pypcd4

from pointmend.formats.reading import read_scan
from pointmend.formats.writing import write_geometry
from pointmend.geometry.cloud import Cloud

TEXT_ROWS = 250_000  # text files repeat a block of this many rows, because writing text is slow


def write_test_file(path, count):
    rng = np.random.default_rng(0)
    cloud = Cloud(rng.random((count, 3), np.float32) * 100, np.array([5e5, 5e6, 100]))
    file_format = path.name.partition(".")[2]
    if file_format in ("xyz", "comma.csv", "ascii.ply"):
        block = "".join(f"{x:.3f} {y:.3f} {z:.3f}\n" for x, y, z in cloud.world[:TEXT_ROWS].tolist())
        properties = "".join(f"property double {axis}\n" for axis in "xyz")
        header = f"ply\nformat ascii 1.0\nelement vertex {count}\n{properties}end_header\n"
        with path.open("w") as file:
            file.write(header if file_format == "ascii.ply" else "")
            file.writelines(
                [block.translate(str.maketrans(" .", ";,")) if file_format == "comma.csv" else block]
                * (count // TEXT_ROWS)
            )
    elif file_format == "lzf.pcd":
        points = pypcd4.PointCloud.from_points(cloud.world, ("x", "y", "z"), (np.float64,) * 3)
        points.save(path, pypcd4.Encoding.BINARY_COMPRESSED)
    elif file_format == "e57":
        with pye57.E57(str(path), "w") as file:
            file.write_scan_raw(
                dict(zip(("cartesianX", "cartesianY", "cartesianZ"), cloud.world.T.copy(), strict=True))
            )
    else:
        write_geometry(path, cloud)


def read_ply_with_numpy(path):
    with path.open("rb") as file:
        while file.readline() != b"end_header\n":
            pass
        return np.fromfile(file, [("x", "<f8"), ("y", "<f8"), ("z", "<f8")])


def read_las_with_laspy(path):
    las = laspy.read(path)
    return [np.asarray(axis) for axis in (las.x, las.y, las.z)]


def make_polars_reader(**options):
    return {"polars": lambda path: polars.read_csv(path, has_header=False, **options).to_numpy()}


LIBRARIES = {
    "ply": {"np.fromfile": read_ply_with_numpy},
    "npy": {"np.load": np.load},
    "pcd": {"pypcd4": pypcd4.PointCloud.from_path},
    "lzf.pcd": {"pypcd4": pypcd4.PointCloud.from_path},
    "las": {"laspy": read_las_with_laspy},
    "laz": {"laspy": read_las_with_laspy},
    "e57": {"pye57": lambda path: pye57.E57(str(path)).read_scan(0, ignore_missing_fields=True)},
    "xyz": make_polars_reader(separator=" "),
    "comma.csv": make_polars_reader(separator=";", decimal_comma=True),
    "ascii.ply": make_polars_reader(separator=" ", skip_lines=7),
}


def measure_seconds(reader, path, repeats):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        reader(path)
        times.append(time.process_time() - start)
    return min(times)


def measure_peak_bytes(path):
    program = (
        "import sys, pointmend.formats.reading as r; r.read_scan(sys.argv[1]); print(open('/proc/self/status').read())"
    )
    status = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, check=True).stdout
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, nargs="+", default=[5_000_000])
    parser.add_argument("--formats", nargs="+", default=list(LIBRARIES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave the libraries out")
    args = parser.parse_args()
    for file_format in args.formats:
        for count in args.points:
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory) / f"scan.{file_format}"
                write_test_file(path, count)
                pointmend_seconds = measure_seconds(read_scan, path, args.repeats)
                peak = measure_peak_bytes(path) / count
                line = f"{file_format:10} {count:>11,}  read {pointmend_seconds:6.3f} s  {peak:4.0f} bytes a point"
                for name, reader in ({} if args.alone else LIBRARIES[file_format]).items():
                    library_seconds = measure_seconds(reader, path, args.repeats)
                    line += f"  |  {name} {library_seconds:6.3f} s, ratio {pointmend_seconds / library_seconds:.2f}"
                print(line, flush=True)


if __name__ == "__main__":
    main()
