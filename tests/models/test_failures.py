import errno
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from harbour import PASSAGES, QUESTION
from pondera import ContextSelector, ModelError, TopK
from pondera.models.engines.graph_cache import get_cached_graph
from pondera.runtime.caches import get_cache_directory
from pools import get_indices

pytestmark = pytest.mark.models

SELECT = """
import sys
from pondera import ContextSelector, ModelError
try:
    selector = ContextSelector(top_n=1, device="cpu", exact=sys.argv[1] == "True")
    print(selector.select("ferry", ["Rye bread.", "A ferry."]).passages[0].text)
except ModelError as error:
    print(error)
"""


class FaultyScorer:
    scale = "probability"

    def __init__(self, output):
        self.output = output

    def score(self, query, texts):
        return self.output()


class FaultyEmbedder:
    def __init__(self, output):
        self.output = output

    def embed_query(self, text):
        return [0.0, 1.0]

    def embed_documents(self, texts):
        return self.output()


def select_in_subprocess(exact=False, **environment):
    inherited = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    return subprocess.run(
        [sys.executable, "-c", SELECT, str(exact)],
        env=inherited | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=60,
    )


@pytest.fixture
def closed_hub():
    """Return the URL of a bound loopback port that refuses connections."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda: [0.5, np.nan], "nan"),
        (lambda: [0.5], "1 entries for 2"),
        (lambda: [0.5, 7], "State the scale 'logit'"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_scorer_error_names_scorer_and_next_call_succeeds(output, message):
    selector = ContextSelector(scorer=FaultyScorer(output), top_n=1, method=TopK())
    with pytest.raises(ModelError, match=f"FaultyScorer failed.*{message}"):
        selector.select(QUESTION, PASSAGES[:2])
    selector.scorer.output = lambda: iter([[0.9, 0.1], [0.2, 0.8]])
    (passage,) = selector.select(QUESTION, PASSAGES[:2]).passages
    assert (passage.index, passage.relevance) == (1, pytest.approx(0.8))


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda: [[0, 1], [np.inf, 0]], "inf"),
        (lambda: [[0, 1]], "1 entries for 2"),
        (lambda: [[0, 1], [1]], "rows of equal length"),
        (lambda: [[0, 1, 0], [1, 0, 0]], "3 dimensions"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_embedder_error_names_embedder_and_output_is_not_cached(output, message):
    selector = ContextSelector(embedder=FaultyEmbedder(output), scorer=None, top_n=1)
    with pytest.raises(ModelError, match=f"FaultyEmbedder failed.*{message}"):
        selector.select("q", ["a", "b"])
    selector.embedder.output = lambda: [[1, 0], [0, 1]]
    assert get_indices(selector.select("q", ["a", "b"])) == [1]


def test_load_error_names_model(tmp_path):
    with pytest.raises(ModelError, match=f"Could not load the scorer.*{tmp_path.name}"):
        ContextSelector(scorer=tmp_path).select(QUESTION, PASSAGES)


def test_offline_first_use_error_gives_remedy(closed_hub, tmp_path):
    process = select_in_subprocess(HF_ENDPOINT=closed_hub, HF_HUB_CACHE=tmp_path)
    assert "needs the network" in process.stdout


@pytest.mark.parametrize("exact", [False, True])
def test_downloaded_models_need_no_network_and_show_no_progress_bar(exact, closed_hub):
    ContextSelector(device="cpu", exact=exact).select(QUESTION, PASSAGES)
    process = select_in_subprocess(exact, HF_ENDPOINT=closed_hub)
    assert process.stdout == "A ferry.\n"
    assert "%|" not in process.stderr


def test_onnx_runtime_stores_no_device_id(tmp_path):
    directories = {"HF_HUB_CACHE": HF_HUB_CACHE, "PONDERA_CACHE": get_cache_directory()}
    process = select_in_subprocess(HOME=tmp_path, XDG_CACHE_HOME=tmp_path, **directories)
    assert process.stdout == "A ferry.\n"
    assert not list(tmp_path.rglob(".onnxruntime"))


def test_graph_cache_is_reused_rebuilt_and_optional(tmp_path, monkeypatch, caplog):
    def load_graph(content):
        def build(weights):
            if weights is not None:
                weights.write(b"weights")
            return content

        result = get_cached_graph(["a model", "int8"], build)
        return result.read_bytes() if isinstance(result, Path) else result

    monkeypatch.setenv("PONDERA_CACHE", str(tmp_path))
    assert load_graph(b"one") == load_graph(b"unused") == b"one"
    (file,) = tmp_path.glob("graphs/*/weights")
    file.write_bytes(b"weighty")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", Mock(side_effect=OSError(errno.ENOSPC, "full")))
        assert load_graph(b"two") == b"two"
    assert "cannot be read" in caplog.text
    assert "Cannot store a graph" in caplog.text
    assert not list(tmp_path.glob("graphs/*.partial"))
    assert load_graph(b"three") == load_graph(b"unused") == b"three"
    monkeypatch.setenv("PONDERA_CACHE", str(file / "invalid directory"))
    assert load_graph(b"four") == b"four"
