"""The storage location of a scan and its ground truth."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pointmend.formats.datasets.research_scans import align_pcl2pcl_kitti, align_pcn_kitti, read_crn, read_pcl2pcl_mesh
from pointmend.formats.datasets.truth import align_truth_axes
from pointmend.formats.reading import get_declared_up, read_scan
from pointmend.geometry.cloud import Cloud
from pointmend.geometry.frame import Axis

DatasetLayout = Literal["file", "crn", "pcl2pcl-mesh", "pcl2pcl-kitti", "pcn-kitti"]


@dataclass(frozen=True)
class ScanEntry:
    name: str  # unique relative path with "/" and no suffix; output paths mirror it
    category: str | None
    path: Path
    aligned: bool = False  # loads in the canonical frame
    truth_path: Path | None = None
    layout: DatasetLayout = "file"  # selects the reader that converts to the canonical frame
    index: int | None = None  # the row in a multi-scan file
    truth_index: int | None = None
    columns: tuple[str, ...] | None = None  # names for the columns of a text file
    held_out: bool = False  # in a test or validation split, if there is also a training split
    keep_all_rows: bool = False  # as for `read_scan`

    @property
    def up(self) -> Axis | None:
        """The up axis that the file format declares, or None."""
        return get_declared_up(self.path)

    def load_cloud(self) -> Cloud:
        if self.layout == "crn":
            return read_crn(self.path, "incomplete_pcds", self.index or 0)
        if self.layout == "pcl2pcl-mesh":
            return read_pcl2pcl_mesh(self.path)
        return self.align_cloud(read_scan(self.path, self.columns, keep_all_rows=self.keep_all_rows))

    def align_cloud(self, cloud: Cloud) -> Cloud:
        """Transform `cloud`, as read from `path`, to the canonical frame if `layout` defines one."""
        if self.layout == "pcl2pcl-kitti":
            return align_pcl2pcl_kitti(cloud)
        return align_pcn_kitti(cloud, self.path) if self.layout == "pcn-kitti" else cloud

    def load_truth(self) -> Cloud | None:
        if self.truth_path is None:
            return None
        if self.truth_index is not None:
            return read_crn(self.truth_path, "complete_pcds", self.truth_index)
        truth = read_scan(self.truth_path)
        is_comparable = truth.up == self.up and truth.metres_per_unit is None
        return truth if is_comparable else align_truth_axes(self.load_cloud(), truth)
