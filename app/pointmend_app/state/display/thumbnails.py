"""Thumbnails of the scans that are visible in the scan list."""

from functools import partial

import numpy as np
from cachetools import LRUCache
from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QImage

from pointmend.errors import PointmendError
from pointmend.geometry.frame import UPRIGHT
from pointmend.project.reports.colors import MEASURED
from pointmend.project.reports.thumbnail import render_thumbnails, select_view_axes
from pointmend.project.scans import Recipe
from pointmend_app.state.jobs import Job
from pointmend_app.state.messages import format_error
from pointmend_app.state.workspace import Workspace

_THUMBNAIL_SIZE = 80
_MAX_PENDING_COUNT = 60


def _render_thumbnail(snapshot: Recipe) -> np.ndarray:
    points = snapshot.load_cloud().points
    if not len(points):
        raise PointmendError(f"{snapshot.name}: has no points")
    return np.array(
        render_thumbnails([[(points, MEASURED)]], select_view_axes(points, UPRIGHT[snapshot.up]), _THUMBNAIL_SIZE)[0]
    )


class ThumbnailCache(QObject):
    thumbnail_ready = Signal(str)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._workspace = workspace
        self._cache: LRUCache[str, QImage | str] = LRUCache(2000)
        self._pending: dict[str, Job] = {}
        workspace.about_to_close.connect(self._pending.clear)
        workspace.scans_changed.connect(self._retry_failures)

    def get_thumbnail(self, name: str) -> QImage | str | None:
        """Return the thumbnail of scan `name`, or an error message, or None until `thumbnail_ready` is emitted."""
        snapshot, worker = self._workspace.get_snapshot(name), self._workspace.file_worker
        if snapshot.version not in self._cache and snapshot.version not in self._pending:
            store = partial(self._store_result, snapshot)
            self._pending[snapshot.version] = worker.submit_job(
                Job(partial(_render_thumbnail, snapshot), store, store, priority=10)
            )
            if len(self._pending) > _MAX_PENDING_COUNT:
                # The oldest request has scrolled out of view.
                worker.cancel_job(self._pending.pop(next(iter(self._pending))))
        return self._cache.get(snapshot.version)

    def _store_result(self, snapshot: Recipe, result: np.ndarray | Exception) -> None:
        del self._pending[snapshot.version]
        if isinstance(result, Exception):
            self._cache[snapshot.version] = format_error(result)
        else:
            self._cache[snapshot.version] = QImage(
                result.data, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE, QImage.Format.Format_RGBA8888
            ).copy()
        self.thumbnail_ready.emit(snapshot.name)

    def _retry_failures(self) -> None:
        for version in [version for version, entry in self._cache.items() if isinstance(entry, str)]:
            del self._cache[version]
