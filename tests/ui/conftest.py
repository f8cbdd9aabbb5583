import pytest


@pytest.fixture(autouse=True)
def closed_sessions():
    """End each test's jobs and unlock its projects."""
    yield
    from napari_mmlbp.ui.session import close_sessions

    close_sessions()
