import os
import threading

import pytest

# Small matrices are slower on several BLAS threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def output_store(tmp_path, monkeypatch):
    """Keep evaluation's model outputs out of the user's cache directory."""
    monkeypatch.setattr("pondera.evaluation.data.store.get_cache_directory", lambda: tmp_path)


@pytest.fixture
def block():
    """A function that blocks until the test ends, and then returns an empty list."""
    released = threading.Event()
    yield lambda *_: released.wait(120) and []
    released.set()


@pytest.fixture(autouse=True)
def forbid_unmarked_model_loads(request, monkeypatch):
    """Keep `pytest -m "not models"` fast and free of downloads."""
    if not request.node.get_closest_marker("models"):
        monkeypatch.setattr(
            "pondera.models.loading.load", lambda *_: pytest.fail("Add the mark `models`.")
        )
