"""Authentication, limits, cancellation, error formats and logging."""

import asyncio
import http.client
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pondera import ContextSelector
from pondera.server import ServerLimits, create_app

RERANK_BODY = {"query": "ferry times", "documents": ["ferry times", "bread"]}
SELECT_BODY = {"query": "ferry times", "texts": ["ferry times", "bread"]}
BODIES = dict.fromkeys(["/v1/rerank", "/v2/rerank", "/rerank"], RERANK_BODY)
BODIES["/v1/select"] = SELECT_BODY


def get_error_message(response, status_code):
    """Check the status code and each client's error key, and return the message."""
    assert response.status_code == status_code, response.text
    body = response.json()
    assert body["detail"] == body["message"]
    if response.url.path == "/rerank":
        assert body["error"] == body["message"]
        assert (body["error_type"] == "Overloaded") == (status_code == 429)
    else:
        assert (body["error"]["message"], body["error"]["code"]) == (body["message"], status_code)
    return body["message"]


def start_upload(client, headers, data=b""):
    """Send the headers of a POST and `data`, which may be only part of its body."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=60)
    connection.putrequest("POST", "/v1/rerank")
    for name, value in {"Content-Type": "application/json", **headers}.items():
        connection.putheader(name, value)
    connection.endheaders(data)
    return closing(connection)


def test_missing_or_wrong_key_gets_401(start_server, scorer):
    client = start_server(api_key="secret")
    scorer.scored_texts.clear()
    invalid = [b"Bearer", b"Bearer secre", b"Bearer secrets", b"Basic secret", b"Bearer \xff"]
    for path, body in BODIES.items():
        for headers in [{}, *({"Authorization": value} for value in invalid)]:
            response = client.post(path, json=body, headers=headers)
            assert "API key" in get_error_message(response, 401)
            assert response.headers["WWW-Authenticate"] == "Bearer"
    assert scorer.scored_texts == []
    for path, body in BODIES.items():
        assert client.post(path, json=body, headers={"Authorization": "bearer secret"}).is_success
    for path in ("/health", "/docs", "/openapi.json"):
        assert client.get(path).is_success


def test_key_is_checked_before_the_body_is_read(start_server):
    with start_upload(start_server(api_key="secret"), {"Content-Length": 100}) as connection:
        assert connection.getresponse().status == 401


@pytest.mark.parametrize(("api_key", "status_code"), [(None, 401), ("secret", 200)])
def test_non_loopback_address_requires_a_key(run_server, fake_selector, api_key, status_code):
    app = create_app(fake_selector, api_key=api_key)

    async def report_public_address(scope, receive, send):
        await app(scope | {"server": ("192.0.2.1", 8000)}, receive, send)

    with run_server(report_public_address) as client:
        headers = {"Authorization": "Bearer secret"}
        assert client.post("/rerank", json=RERANK_BODY, headers=headers).status_code == status_code


@pytest.mark.parametrize("api_key", ["", "two words", "key\n", "clé"])
def test_unusable_key_is_rejected(api_key):
    with pytest.raises(ValueError, match="API key"):
        create_app(api_key=api_key)


def test_invalid_limit_is_rejected():
    with pytest.raises(ValueError, match="max_pending_requests"):
        ServerLimits(max_pending_requests=0)


def test_body_limit_is_inclusive_and_uses_the_error_format(start_server):
    content, headers = json.dumps(RERANK_BODY).encode(), {"Content-Type": "application/json"}
    client = start_server(max_body_bytes=len(content))
    assert client.post("/rerank", content=content, headers=headers).is_success
    for path in BODIES:
        response = client.post(path, content=content + b" ", headers=headers)
        assert "max_body_bytes" in get_error_message(response, 413)


@pytest.mark.parametrize(
    ("headers", "data"),
    [
        ({"Content-Length": 10**9}, b""),
        ({"Transfer-Encoding": "chunked"}, (b"40\r\n" + b" " * 64 + b"\r\n") * 2),
    ],
    ids=["content-length", "chunked"],
)
def test_oversized_body_is_rejected_before_it_ends(start_server, headers, data):
    with start_upload(start_server(max_body_bytes=100), headers, data) as connection:
        assert connection.getresponse().status == 413


def test_stalled_upload_gets_408_and_leaves_the_queue(start_server):
    client = start_server(body_timeout_seconds=0.3, max_pending_requests=1)
    with start_upload(client, {"Content-Length": 100}, b"{") as connection:
        assert connection.getresponse().status == 408
        assert client.post("/rerank", json=RERANK_BODY).is_success


def test_too_many_documents_get_422(start_server):
    client = start_server(max_documents=1)
    for path, body in [*BODIES.items(), ("/rerank", SELECT_BODY)]:
        assert "max_documents=1" in get_error_message(client.post(path, json=body), 422)
    assert client.post("/rerank", json=RERANK_BODY | {"documents": ["bread"]}).is_success


def test_invalid_request_gets_422_with_the_cause(start_server):
    client = start_server()
    for path, fields, cause in [
        ("/v1/rerank", {"query": " "}, "query"),
        ("/v1/rerank", {"top_n": -1}, "top_n"),
        ("/v2/rerank", {"documents": None}, "documents"),
        ("/rerank", {"documents": ["a", {"image": "a.png"}]}, "documents[1]"),
        ("/v1/select", {"priors": [1]}, "priors"),
        ("/v1/select", {"priors": [1, -1]}, "prior"),
        ("/v1/select", {"history": [{"role": "user"}]}, "history[0]"),
        ("/v1/select", {"trim": True}, "max_tokens"),
        ("/v1/select", {"max_tokens": 10**30}, "max_tokens"),
        ("/v1/select", {"scorer": "another-model"}, "scorer"),
    ]:
        assert cause in get_error_message(client.post(path, json=BODIES[path] | fields), 422)


def test_routing_and_decoding_errors_use_the_error_format(start_server):
    client, headers = start_server(), {"Content-Type": "application/json"}
    get_error_message(client.get("/v1/rerank"), 405)
    get_error_message(client.post("/v1/embeddings"), 404)
    get_error_message(client.post("/rerank", content=b"{", headers=headers), 422)
    get_error_message(client.post("/rerank", content=b'"\xff"', headers=headers), 400)


def test_full_queue_gets_429_while_accepted_requests_finish(start_server, scorer, wait_until):
    client, capacity, request_count = start_server(max_pending_requests=3), 3, 30
    scorer.unblocked.clear()
    with ThreadPoolExecutor(request_count) as executor:
        futures = [
            executor.submit(client.post, "/rerank", json=RERANK_BODY) for _ in range(request_count)
        ]
        wait_until(lambda: sum(future.done() for future in futures) >= request_count - capacity)
        for path, body in BODIES.items():
            response = client.post(path, json=body)
            assert "queue is full" in get_error_message(response, 429)
            assert int(response.headers["Retry-After"]) > 0
        assert client.get("/health").json() == {"status": "ok"}
        scorer.unblocked.set()
    status_codes = sorted(future.result().status_code for future in futures)
    assert status_codes == [200] * capacity + [429] * (request_count - capacity)
    assert client.post("/rerank", json=RERANK_BODY).is_success


def test_disconnect_cancels_the_selection(run_server, fake_selector, scorer, wait_until):
    cancelled = threading.Event()

    class RecordingSelector(ContextSelector):
        async def aselect(self, *args, **kwargs):
            try:
                return await super().aselect(*args, **kwargs)
            except asyncio.CancelledError:
                cancelled.set()
                raise

    # With a deadline, the scorer receives the pool in several calls.
    selector = RecordingSelector(scorer=scorer, embedder=fake_selector.embedder, deadline=600)
    documents = [f"document {number}" for number in range(200)]
    data = json.dumps({"query": "ferry", "documents": documents}).encode()
    with run_server(create_app(selector, limits=ServerLimits(max_pending_requests=1))) as client:
        assert client.post("/rerank", json=RERANK_BODY).is_success
        scorer.unblocked.clear()
        with start_upload(client, {"Content-Length": len(data)}, data):
            wait_until(lambda: set(documents) & set(scorer.scored_texts))
        wait_until(cancelled.is_set)
        scorer.unblocked.set()
        assert client.post("/rerank", json=RERANK_BODY).is_success
    assert len(set(documents) & set(scorer.scored_texts)) < len(documents) / 2


def test_model_failure_gets_503_and_logs_no_request_text(start_server, scorer, caplog):
    client, body = start_server(), {"query": "private query", "documents": ["private passage"]}
    caplog.set_level(logging.DEBUG, "pondera")
    assert client.post("/rerank", json=body).is_success
    get_error_message(client.post("/rerank", json=body | {"top_n": "private"}), 422)
    scorer.error = KeyError(str(body))
    assert "private" not in get_error_message(client.post("/rerank", json=body), 503)
    scorer.error = None
    assert client.post("/rerank", json=body).is_success
    for expected in ("/rerank 200", "/rerank 422", "/rerank 503", "KeyError"):
        assert expected in caplog.text
    assert "private" not in caplog.text
