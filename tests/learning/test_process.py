import subprocess
import sys

from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.events import Finished
from pointmend.networks.files import save_model

# No `__main__` guard, as may be the case in a user's script.
SCRIPT = """
import pathlib, time
from pointmend.learning.runs.events import Step
from pointmend.learning.runs.process import RunProcess
from pointmend.project.run_launch import PreparedRun
from pointmend.project.runs import ModelId, RunSpec

plan = RunSpec("supervised", {"steps": 100_000, "batch_size": 1}, start=ModelId("imported"))
run = RunProcess(PreparedRun(plan, pathlib.Path("run"), [], pathlib.Path("tiny"), "cpu"))
for event in run.iter_events():
    if isinstance(event, Step):
        run.pause()
        print("paused", flush=True)
        time.sleep(600)
"""


def test_run_saves_state_and_exits_when_parent_is_killed(tiny_model, tmp_path):
    save_model(tiny_model, tmp_path / "tiny")
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline().strip() == b"paused"
        parent.kill()
        assert parent.stdout.read() == b""  # returns once every process that shares the pipe has exited
    last_event = Run(tmp_path / "run").read_events()[-1]
    assert isinstance(last_event, Finished)
    assert last_event.stopped
    assert last_event.step >= 1
