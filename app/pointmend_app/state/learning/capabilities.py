"""The available methods, networks and devices. Detection imports torch, so it runs on a worker."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtCore import QObject

from pointmend.learning.config import RunConfig
from pointmend_app.state.jobs import Job
from pointmend_app.state.workspace import Workspace


@dataclass(frozen=True)
class Capabilities:
    methods: dict[str, type[RunConfig]]  # the default first
    with_source_data: set[str]  # the methods that accept labelled source-domain data
    training: type[RunConfig]
    networks: list[str]  # the default first
    devices: dict[str, str]  # titles by name, the default first
    device_error: str  # why an installed GPU is unusable


def _detect_capabilities() -> Capabilities:
    from pointmend.learning.methods.registry import METHODS
    from pointmend.learning.methods.supervised import SupervisedConfig
    from pointmend.networks.devices import get_gpu_error, list_devices
    from pointmend.networks.registry import NETWORKS

    configs = {name: method.config_type for name, method in METHODS.items()}
    with_source_data = {name for name, method in METHODS.items() if method.needs_source or method.accepts_source}
    return Capabilities(
        configs,
        with_source_data,
        SupervisedConfig,
        list(NETWORKS),
        list_devices(),
        get_gpu_error(),
    )


class LazyCapabilities(QObject):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._worker = workspace.model_worker
        self._capabilities: Capabilities | None = None

    def call_when_ready(self, callback: Callable[[Capabilities], object]) -> None:
        """Call `callback` with the capabilities: immediately if cached, otherwise after detection."""

        def store_capabilities(capabilities: Capabilities) -> None:
            self._capabilities = capabilities
            callback(capabilities)

        callback(self._capabilities) if self._capabilities else self._worker.submit_job(
            Job(_detect_capabilities, store_capabilities)
        )
