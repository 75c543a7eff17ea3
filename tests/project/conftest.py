import numpy as np
import pytest

from pointmend.formats.collection import find_scans
from pointmend.project import file_tracking
from pointmend.project.project import Project


@pytest.fixture
def run_generator():
    """Return a function that exhausts a progress generator and returns its result."""

    def run_generator(generator):
        try:
            while True:
                assert 0 <= next(generator) <= 1
        except StopIteration as stop:
            return stop.value

    return run_generator


@pytest.fixture
def check_project(run_generator):
    """Return a function that checks a project's files, as the GUI does on opening it."""

    def check_project(project, matches=None):
        project.save_without_undo(
            project.apply_status_report(
                run_generator(file_tracking.check_files(project.get_input_files(), project.directory, matches))
            )
        )
        return project

    return check_project


@pytest.fixture
def project(tmp_path, check_project):
    """A project in work/project, with the four scans in work/scans."""
    rng = np.random.default_rng(0)
    for name in ("chair/a", "chair/b", "table/a", "table/b"):
        (tmp_path / "work/scans" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "work/scans" / f"{name}.npy", rng.random((50, 3)))
    project = Project.create(tmp_path / "work/project")
    project.store.apply(project.adding(find_scans(tmp_path / "work/scans")))
    yield check_project(project)
    project.store.close()
