import pytest
from reviewing import make_project


@pytest.fixture
def project(tmp_path):
    with make_project(tmp_path, cubes=2) as project:
        yield project
