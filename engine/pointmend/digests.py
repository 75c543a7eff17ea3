"""SHA-256 digests of files and point clouds."""

import hashlib
from pathlib import Path

from pointmend.geometry.cloud import Cloud


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_points_digest(cloud: Cloud) -> str:
    """Return a digest of `cloud.origin` and `cloud.points`, which depends on point order but on no other attribute."""
    digest = hashlib.sha256(cloud.origin.tobytes())
    digest.update(cloud.points.ravel().data)
    return digest.hexdigest()[:24]
