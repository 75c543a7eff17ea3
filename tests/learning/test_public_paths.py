from importlib import import_module

import pytest


@pytest.mark.parametrize(
    ("module", "name"),
    [
        *(("runs.events", name) for name in ("Started", "Step", "Checkpoint", "Notice", "Finished")),
        ("methods.base", "Adaptation"),
        ("methods.registry", "METHODS"),
        ("config", "AdaptConfig"),
    ],
)
def test_documented_import_path_exists(module, name):
    assert hasattr(import_module(f"pointmend.learning.{module}"), name)
