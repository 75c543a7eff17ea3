"""Writing a table, chart, figure or report in the background."""

from collections.abc import Callable
from pathlib import Path

from pointmend_app.state.jobs import Job
from pointmend_app.state.messages import Message
from pointmend_app.state.workspace import Workspace


def write_file(workspace: Workspace, path: Path, work: Callable[[], object]) -> None:
    """Run `work`, which may return a warning, on the task worker only, since matplotlib has global state."""

    def handle_result(warning: str | None) -> None:
        workspace.post_message(Message(f"Saved {path}. {warning}", "warning") if warning else Message(f"Saved {path}."))

    workspace.task_worker.submit_job(Job(work, handle_result, title=f"Writing {path.name}"))
