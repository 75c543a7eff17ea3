"""Print the fraction of randomly rotated scans whose estimated up axis is within 12° of the true one.

python tests/benchmarks/up_axis.py SCANS...   the odd scans of each directory of z-up scans
"""

import sys
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pointmend.completion.pipeline import preprocess_for_model
from pointmend.completion.scan import Scan
from pointmend.formats.reading import read_scan
from pointmend.geometry.cloud import Cloud
from pointmend.networks.files import get_built_in_model


def compute_up_error(path: Path, seed: int) -> float:
    """Return the angular error in degrees, with the sensor position and the directory's category provided."""
    cloud, rotation = read_scan(path), Rotation.random(random_state=seed).as_matrix()
    sensor = None if cloud.sensor is None else cloud.sensor @ rotation.T
    scan = Scan(Cloud.from_world(cloud.world @ rotation.T, sensor=sensor), category=path.parent.name, up="auto")
    up = preprocess_for_model(scan, get_built_in_model()).world_to_normalised.axes[2]
    return float(np.degrees(np.arccos(np.clip(up @ rotation[:, 2], -1, 1))))


if __name__ == "__main__":
    for directory in map(Path, sys.argv[1:]):
        paths = sorted(directory.glob("*/*"), key=lambda path: f"{path.parent.name}/{path.stem}")[1::2]
        errors = np.array([compute_up_error(path, seed) for seed, path in enumerate(paths)])
        print(f"{directory}: {(errors < 12).sum()} of {len(errors)}; median {np.median(errors):.1f}°", flush=True)
