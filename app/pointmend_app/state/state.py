"""The root object of the GUI's state."""

from pathlib import Path

from pointmend.errors import PointmendError
from pointmend.learning.runs.directory import is_run
from pointmend_app.state.annotation.box_placement import BoxPlacer
from pointmend_app.state.annotation.boxes import BoxEditor
from pointmend_app.state.annotation.crop import CropBox
from pointmend_app.state.annotation.editor import ScanEditor
from pointmend_app.state.annotation.extraction import ObjectExtractor
from pointmend_app.state.annotation.mirror import MirrorEditor
from pointmend_app.state.annotation.photo import CameraImageLoader
from pointmend_app.state.annotation.queue import ReviewQueue
from pointmend_app.state.annotation.scenes import SceneController
from pointmend_app.state.device import DeviceSelector
from pointmend_app.state.display.thumbnails import ThumbnailCache
from pointmend_app.state.display.views import PaneController
from pointmend_app.state.hypotheses import HypothesisBrowser
from pointmend_app.state.learning.capabilities import LazyCapabilities
from pointmend_app.state.learning.models import ModelController
from pointmend_app.state.learning.runs import RunController
from pointmend_app.state.learning.scores import ScoreController
from pointmend_app.state.learning.studies import StudyController
from pointmend_app.state.opening import ProjectOpener
from pointmend_app.state.preferences import Preferences
from pointmend_app.state.workspace import Workspace


class AppState:
    def __init__(self, data_directory: Path) -> None:
        """`data_directory` contains the preferences and untitled projects."""
        self._preferences_path = data_directory / "preferences.json"
        self.preferences = Preferences.from_file(self._preferences_path)
        self.workspace = Workspace(data_directory)
        self.opener = ProjectOpener(self.workspace)
        self.capabilities = LazyCapabilities(self.workspace)
        self.runs = RunController(self.workspace)
        self.models = ModelController(self.workspace, self.runs)
        self.device = DeviceSelector(
            self.workspace, self.preferences, self.capabilities, self.runs, self.models.results
        )
        self.views = PaneController(self.workspace, self.models)
        self.views.panes = self.preferences.panes
        self.scores = ScoreController(self.workspace, self.runs, self.models)
        self.studies = StudyController(self.workspace, self.runs)
        self.thumbnails = ThumbnailCache(self.workspace)
        self.hypotheses = HypothesisBrowser(self.workspace, self.models)
        self.editor = ScanEditor(self.workspace, self.models)
        self.scenes = SceneController(self.workspace, self.opener, self.models)
        self.extractor = ObjectExtractor(self.workspace, self.scenes, self.editor)
        self.boxes = BoxEditor(self.workspace, self.editor, self.scenes)
        self.box_placer = BoxPlacer(self.workspace, self.scenes, self.editor, self.extractor)
        self.crop = CropBox(self.scenes)
        self.photos = CameraImageLoader(self.workspace, self.scenes)
        self.mirror = MirrorEditor(self.workspace, self.editor)
        self.review_queue = ReviewQueue(self.workspace, self.scores, self.editor)

    def open_path(self, path: Path) -> None:
        """Open the scans or project at `path`, or import it into the open project if it is a run."""
        if not is_run(path):
            self.opener.open_paths([path])
        elif self.workspace.is_open:
            self.runs.import_run(path)
        else:
            self.workspace.report_error(PointmendError(f"{path}: is a run; open some scans first, and then the run"))

    def save_preferences(self) -> None:
        self.preferences.write_file(self._preferences_path)
