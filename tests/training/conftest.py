import pytest

from tests.samples import save_patches


@pytest.fixture(scope="session")
def patches(tmp_path_factory):
    return save_patches(tmp_path_factory.mktemp("patches") / "data")


@pytest.fixture
def quick(tiny_encoders):
    """Options for a run of a second or two."""
    return ("--embedding-encoder", tiny_encoders[0], "--vision-encoder", tiny_encoders[1], "--epochs", 8, "--views", 2)


@pytest.fixture(autouse=True)
def _fewer_resamples(monkeypatch):
    monkeypatch.setattr("dbx_edge.training.reports.metrics.RESAMPLES", 200)
