"""KITTI calibration: the camera pose, and projection of boxes into its image."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pointmend.formats.labels.label import read_label_text
from pointmend.formats.raw_data import FormatError, wrap_read_errors
from pointmend.geometry.box import Box
from pointmend.geometry.frame import UPRIGHT, find_nearest_axis

# The image size of each of KITTI's calibrations, by its focal length in pixels.
_KITTI_SIZES = {721.54: (1242, 375), 707.05: (1224, 370), 718.34: (1238, 374), 707.09: (1226, 370), 718.86: (1241, 376)}
_NEAR_PLANE = 0.1  # metres
_MAX_MOUNTING_ERROR = np.radians(3)
# Index pairs into `Box.corners`: the twelve edges, then the diagonals of the front face.
_EDGES = np.array([(a, a + step) for step in (1, 2, 4) for a in range(8) if not a & step] + [(4, 7), (5, 6)])

Rectangle = tuple[float, float, float, float]  # left, top, right and bottom, in pixels


def find_image(scene: Path) -> Path | None:
    """Return `image_2/<stem>.png` or `.jpg` in the parent or grandparent directory of `scene`, or None."""
    directories = (parent / "image_2" for parent in scene.absolute().parents[:2])
    paths = (directory / f"{scene.stem}{suffix}" for directory in directories for suffix in (".png", ".jpg"))
    return next((path for path in paths if path.is_file()), None)


@dataclass(frozen=True, eq=False)
class KittiCamera:
    pose: np.ndarray  # (4, 4) from the scan frame to the rectified camera frame: x right, y down, z forward
    projection: np.ndarray | None = None  # (3, 4) from the camera frame to pixels; None if the file has no P2
    size: tuple[int, int] = (0, 0)  # width and height

    @classmethod
    def from_calibration(cls, calibration: Path, image: Path | None = None) -> "KittiCamera":
        """Read a KITTI calibration file. Without `image`, the size is KITTI's, or else twice the principal point."""
        with wrap_read_errors(calibration):
            lines = (line.split() for line in read_label_text(calibration).splitlines())
            rows = {words[0].rstrip(":"): words[1:] for words in lines if words}
            if missing := [name for name in ("R0_rect", "Tr_velo_to_cam") if name not in rows]:
                raise FormatError(f"is no KITTI calibration: it has no {missing[0]}")
            pose, rectification = np.eye(4), np.array(rows["R0_rect"], float).reshape(3, 3)
            pose[:3] = rectification @ np.array(rows["Tr_velo_to_cam"], float).reshape(3, 4)
            if not np.isfinite(pose).all() or abs(np.linalg.det(pose) - 1) > 0.01:
                raise FormatError("is damaged: its R0_rect and Tr_velo_to_cam are no rotations")
            projection = np.array(rows.get("P2", [0] * 12), float).reshape(3, 4)
            if not np.isfinite(projection).all():
                raise FormatError("is damaged: its P2 has a number that is not finite")
        if not projection.any():
            return cls(pose)
        if image is not None:
            from PIL import Image

            with wrap_read_errors(image), Image.open(image) as image_file:
                return cls(pose, projection, image_file.size)
        centred_size = round(2 * projection[0, 2]), round(2 * projection[1, 2])
        return cls(pose, projection, _KITTI_SIZES.get(round(float(projection[0, 0]), 2), centred_size))

    @property
    def up(self) -> np.ndarray:
        """The camera's (3,) up vector in the scan frame, snapped to a scan axis within `_MAX_MOUNTING_ERROR`."""
        up = -self.pose[1, :3] / np.linalg.norm(self.pose[1, :3])
        axis = UPRIGHT[find_nearest_axis(up)][2]
        return axis if axis @ up > np.cos(_MAX_MOUNTING_ERROR) else up

    def project_edges(self, box: Box) -> np.ndarray:
        """Return (E, 2, 2) pixel endpoints of the edges and front diagonals of `box`, clipped to the near plane."""
        if self.projection is None:
            return np.zeros((0, 2, 2))
        endpoints = (np.column_stack([box.corners, np.ones(8)]) @ (self.projection @ self.pose).T)[_EDGES]
        endpoints = endpoints[(endpoints[..., 2] > _NEAR_PLANE).any(axis=1)]
        behind, opposite = endpoints[..., 2] < _NEAR_PLANE, endpoints[:, ::-1]
        start, step = endpoints[behind], opposite[behind] - endpoints[behind]
        endpoints[behind] = start + step * (_NEAR_PLANE - start[:, 2:]) / step[:, 2:]
        return endpoints[..., :2] / endpoints[..., 2:]

    def project_rectangle(self, box: Box) -> Rectangle | None:
        """Return the image-space bounding rectangle of `box`, or None if it is out of view."""
        return self.project_with_truncation(box)[0]

    def project_with_truncation(self, box: Box) -> tuple[Rectangle | None, float]:
        """Return the bounding rectangle of `box`, and its truncation: the fraction of its area outside the image."""
        if not len(pixels := self.project_edges(box).reshape(-1, 2)):
            return None, 1.0
        bounds = np.array([pixels.min(axis=0), pixels.max(axis=0)])
        clipped = bounds.clip(0, np.array(self.size) - 1)
        if not (area := np.ptp(clipped, axis=0).prod()):
            return None, 1.0
        left, top, right, bottom = clipped.ravel().tolist()
        return (left, top, right, bottom), float(1 - area / np.ptp(bounds, axis=0).prod())
