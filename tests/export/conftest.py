import pytest
from export_projects import make_project


@pytest.fixture
def project(tmp_path):
    with make_project(tmp_path) as made:
        yield made


@pytest.fixture
def trained(project):
    from napari_mmlbp.model.training import train

    project.use_model(train(project.tiles()))
    return project
