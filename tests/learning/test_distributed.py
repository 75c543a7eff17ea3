"""Two CPU processes under torchrun, on loopback."""

import os
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from pointmend.formats.writing import write_geometry
from pointmend.learning.runs.directory import Run
from pointmend.learning.runs.events import Finished, Step
from pointmend.networks.files import save_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

SCRIPT = """
import os, sys
from pathlib import Path
import torch
from safetensors.torch import save_file
from pointmend.learning.runs.control import RunControl
from pointmend.learning.trainer.step import TrainStep
from pointmend.learning.methods.supervised import SupervisedConfig
from pointmend.learning.training import train_model
from pointmend.networks.files import load_model
from pointmend_app.cli.main import run_cli

directory, rank, control, step = Path(sys.argv[1]), int(os.environ["RANK"]), RunControl(), TrainStep.run_step

def run_and_record_step(self, index, *args):
    result = step(self, index, *args)
    weights = {name: value.clone() for name, value in self.method.model.network.state_dict().items()}
    loss = torch.tensor(sum(result.read_values()[1].values()))
    save_file(weights | {"loss": loss}, directory / f"{self.method.name}-{rank}")
    if rank == 1 and index == 1:
        control.stop()
    return result

TrainStep.run_step = run_and_record_step
config = SupervisedConfig(steps=4, batch_size=2, checkpoints=1, device="cpu")
events = list(train_model(None, directory / "parts", config, model=load_model(directory / "tiny"), control=control))
assert (events[-1].stopped and events[-1].step == 2) if rank == 0 else not events
list(train_model(None, directory / "parts", resume=True))
options = ["--model", str(directory / "tiny"), "--set=batch_size=2", "--set=checkpoints=1", "--device=cpu"]
assert run_cli(["train", "-o", str(directory / "whole"), "--steps=4", *options]) == 0
assert run_cli(["train", "-o", str(directory / "whole"), "--steps=4", *options]) == 1
assert run_cli(["adapt", str(directory / "scans"), "-o", str(directory / "adapted"), "--minutes=0.02", *options]) == 0
"""


def test_two_ranks_stay_synchronised_through_train_resume_and_adapt(tiny_model, sample_scans, tmp_path):
    save_model(tiny_model, tmp_path / "tiny")
    for scan in sample_scans[:2]:
        write_geometry(tmp_path / "scans" / f"{scan.name}.ply", scan.cloud)
    (tmp_path / "script.py").write_text(SCRIPT)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    result = subprocess.run(
        [*torchrun, "--local-addr=127.0.0.1", f"--master-port={port}", tmp_path / "script.py", tmp_path],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Starting on cpu") == 2

    for method in ("supervised", "rescan"):
        first, second = (load_file(tmp_path / f"{method}-{rank}") for rank in (0, 1))
        assert first.pop("loss") != second.pop("loss")
        torch.testing.assert_close(first, second, rtol=0, atol=0)
    uninterrupted, resumed = Run(tmp_path / "whole"), Run(tmp_path / "parts")
    torch.testing.assert_close(
        load_file(uninterrupted.get_model_path(4)), load_file(resumed.get_model_path(4)), rtol=0, atol=0
    )
    assert [event.step for event in resumed.read_events() if isinstance(event, Step)] == [1, 2, 3, 4]
    assert isinstance(Run(tmp_path / "adapted").read_events()[-1], Finished)
