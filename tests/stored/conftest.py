import shutil
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from pointmend.project import file_tracking
from pointmend.project.project import Project


@pytest.fixture(scope="module")
def fixture_directory(request, tmp_path_factory):
    """The extracted contents of the archive that the test module names in `ARCHIVE_NAME`."""
    directory = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name(request.module.ARCHIVE_NAME)) as archive:
        archive.extractall(directory, filter="data")
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
def project(fixture_directory):
    """The stored project, opened as in the GUI, after moving together with its scans."""
    with closing(Project(fixture_directory / "project")) as project:
        generator = file_tracking.check_files(project.get_input_files(), project.directory)
        with pytest.raises(StopIteration) as stop:
            while True:
                next(generator)
        project.save_without_undo(project.apply_status_report(stop.value.value))
        assert not project.missing_files
        assert not project.changed_files
        yield project
