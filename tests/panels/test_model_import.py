import pytest
import torch
from PySide6.QtWidgets import QInputDialog

from pointmend.networks.files import load_model
from pointmend.networks.published.pcn import PCN, PCNConfig


@pytest.fixture
def answer_with(monkeypatch):
    def answer_with(index, accepted):
        monkeypatch.setattr(QInputDialog, "getItem", lambda *arguments, **_: (arguments[3][index], accepted))

    return answer_with


def test_ambiguous_dataset_is_asked_for(user, scans, tmp_path, answer_with):
    torch.save(PCN(PCNConfig(512, 8)).state_dict(), path := tmp_path / "published.pth")
    user.trigger_action("panes 1")
    user.open_path(scans)
    answer_with(1, False)
    user.trigger_action("import model", path)
    assert not (user.workspace.project.directory / "models").exists()
    for index, expected_frame in enumerate(["sphere", "canonical"]):
        answer_with(index, True)
        user.trigger_action("import model", path)
        assert load_model(user.state.models.source_spec.path).frame == expected_frame
