"""The camera image of the displayed scene."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PySide6.QtCore import QObject, Signal

from pointmend.formats.labels.camera import KittiCamera, find_image
from pointmend.formats.labels.files import find_calibration
from pointmend.formats.raw_data import wrap_read_errors
from pointmend.project.annotations.records import SceneLabelMetadata
from pointmend_app.state.annotation.scenes import SceneController
from pointmend_app.state.jobs import Job
from pointmend_app.state.messages import Message, format_error
from pointmend_app.state.workspace import Workspace


@dataclass(frozen=True, eq=False)
class CameraImage:
    pixels: np.ndarray  # (H, W, 3) uint8
    camera: KittiCamera


def _read_camera_image(scene: Path, calibration: Path | None) -> CameraImage | None:
    from PIL import Image

    image, calibration = find_image(scene), calibration or find_calibration(scene)
    if image is None or calibration is None:
        return None
    camera = KittiCamera.from_calibration(calibration, image)
    with wrap_read_errors(image), Image.open(image) as opened:
        return CameraImage(np.array(opened.convert("RGB")), camera)


class CameraImageLoader(QObject):
    changed = Signal()

    def __init__(self, workspace: Workspace, scenes: SceneController) -> None:
        super().__init__(workspace)
        self._workspace, self._scenes = workspace, scenes
        self.photo: CameraImage | None = None
        self._source: tuple[Path, Path | None] | None = None
        self._job: Job | None = None
        scenes.changed.connect(self._handle_scene_change)

    def _handle_scene_change(self) -> None:
        record, worker = self._scenes.record, self._workspace.file_worker
        metadata = (
            self._workspace.project.store.get_record(SceneLabelMetadata, self._scenes.name or "")
            or SceneLabelMetadata()
        )
        if (source := (record.path, metadata.calibration) if record else None) != self._source:
            self._source = source
            if self._job:
                worker.cancel_job(self._job)
            self._job = worker.submit_job(
                Job(
                    partial(_read_camera_image, *source) if source else lambda: None,
                    self._set_photo,
                    self._handle_error,
                )
            )

    def _set_photo(self, photo: CameraImage | None) -> None:
        self.photo = photo
        self.changed.emit()

    def _handle_error(self, error: Exception) -> None:
        self._set_photo(None)
        self._workspace.post_message(Message(f"The camera image is not shown. {format_error(error)}", "warning"))
