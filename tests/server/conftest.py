import socket
import threading
import time
import zlib
from contextlib import ExitStack, contextmanager

import httpx
import numpy as np
import pytest
import uvicorn

from pondera import ContextSelector
from pondera.server import ServerLimits, create_app

TIMEOUT_SECONDS = 60


class FakeScorer:
    """Scores by word overlap. It can block or fail, and it records the texts that it reads."""

    scale = "logit"
    in_rounds = True

    def __init__(self):
        self.unblocked = threading.Event()
        self.unblocked.set()
        self.error = None
        self.scored_texts = []

    def score(self, query, texts):
        self.scored_texts += texts
        assert self.unblocked.wait(TIMEOUT_SECONDS)
        if self.error is not None:
            raise self.error
        return [3.0 * len(set(query.split()) & set(text.split())) - 6 for text in texts]


class FakeEmbedder:
    def embed_query(self, text):
        return np.random.default_rng(zlib.crc32(text.encode(errors="replace"))).normal(size=16)

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def _wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "The condition did not become true."
        time.sleep(0.01)


@contextmanager
def _run_server(app):
    """Serve `app` on a free loopback port, and yield a client for it."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        base_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            _wait_until(lambda: server.started or not thread.is_alive())
            assert server.started
            with httpx.Client(base_url=base_url, timeout=TIMEOUT_SECONDS) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join(TIMEOUT_SECONDS)


@pytest.fixture(scope="session")
def wait_until():
    return _wait_until


@pytest.fixture(scope="session")
def run_server():
    return _run_server


@pytest.fixture
def scorer():
    return FakeScorer()


@pytest.fixture
def fake_selector(scorer):
    return ContextSelector(scorer=scorer, embedder=FakeEmbedder())


@pytest.fixture
def start_server(fake_selector, scorer):
    """Return a function that serves `fake_selector` with a key and limits, and gives a client."""
    with ExitStack() as stack:

        def start(api_key=None, **limits):
            app = create_app(fake_selector, api_key=api_key, limits=ServerLimits(**limits))
            return stack.enter_context(_run_server(app))

        yield start
        scorer.unblocked.set()
