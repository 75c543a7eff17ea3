"""Selection of the compute device for inference and training."""

from PySide6.QtCore import QObject, Signal

from pointmend.project.results import ResultCache
from pointmend_app.state.learning.capabilities import Capabilities, LazyCapabilities
from pointmend_app.state.learning.runs import RunController
from pointmend_app.state.messages import Message
from pointmend_app.state.preferences import Preferences
from pointmend_app.state.workspace import Workspace


class DeviceSelector(QObject):
    changed = Signal()

    def __init__(
        self,
        workspace: Workspace,
        preferences: Preferences,
        capabilities: LazyCapabilities,
        runs: RunController,
        results: ResultCache,
    ) -> None:
        super().__init__(workspace)
        self._workspace, self._preferences, self._runs, self._results = workspace, preferences, runs, results
        self.titles: dict[str, str] = {}  # by device name, the default first; empty until detected
        self.set_device(preferences.device)
        workspace.reset.connect(lambda: capabilities.call_when_ready(self._handle_capabilities))

    @property
    def name(self) -> str:
        """The selected device name, which may be "auto"."""
        return self._preferences.device

    @property
    def title(self) -> str:
        return self.titles.get(self.name) or next(iter(self.titles.values()), "")

    def set_device(self, name: str) -> None:
        """Select device `name`. An active run keeps its device until it is stopped and resumed."""
        self._preferences.device = self._runs.device = self._results.device = name
        self.changed.emit()

    def _handle_capabilities(self, capabilities: Capabilities) -> None:
        if capabilities.device_error and not self.titles:
            self._workspace.post_message(Message(capabilities.device_error, "warning"))
        self.titles = capabilities.devices
        self.set_device(self.name if self.name in self.titles else "auto")
