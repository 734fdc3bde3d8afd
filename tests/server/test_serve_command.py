"""`pondera serve`."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing
from unittest.mock import Mock

import httpx
import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from harbour import PASSAGES, QUESTION
from pondera import Settings, TopK
from pondera.cli.app import app

pytestmark = pytest.mark.models

BODY = {"query": QUESTION, "documents": PASSAGES}


@pytest.fixture
def run_uvicorn(monkeypatch):
    """Replace `uvicorn.run`, so that no address is bound, and keep the logging configuration."""
    monkeypatch.delenv("PONDERA_API_KEY", raising=False)
    monkeypatch.setattr("pondera.cli.serve.logging", Mock())
    monkeypatch.setattr("uvicorn.run", mock := Mock())
    return mock


def invoke_serve(*options, **environment):
    return CliRunner().invoke(app, ["serve", *options], env=environment)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_non_loopback_host_requires_a_key(run_uvicorn, host):
    result = invoke_serve("--host", host, PONDERA_API_KEY="")
    assert (result.exit_code, run_uvicorn.call_count) == (1, 0)
    assert "PONDERA_API_KEY" in result.stderr
    assert invoke_serve("--host", host, PONDERA_API_KEY="secret").exit_code == 0
    assert run_uvicorn.call_args.kwargs["host"] == host


@pytest.mark.parametrize("host", ["localhost", "::1", "127.0.0.1"])
def test_loopback_host_needs_no_key(run_uvicorn, host):
    assert invoke_serve("--host", host).exit_code == 0


def test_model_that_cannot_load_stops_the_command(run_uvicorn, tmp_path):
    result = invoke_serve("--scorer", str(tmp_path))
    assert (result.exit_code, run_uvicorn.call_count) == (1, 0)
    assert "scorer" in result.stderr


def test_settings_and_limits_reach_the_app(run_uvicorn, tmp_path):
    Settings(method=TopK()).save(file := tmp_path / "settings.json")
    invoke_serve("--settings", str(file), "--top-n", "2", "--max-documents", str(len(PASSAGES)))
    client = TestClient(run_uvicorn.call_args.args[0])
    context = client.post("/v1/select", json={"query": QUESTION, "texts": PASSAGES}).json()
    assert len(context["passages"]) == 2
    assert "1887" not in context["prompt"]  # only the default method finds the second hop
    assert client.post("/rerank", json=BODY | {"documents": PASSAGES * 2}).status_code == 422


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no catchable SIGTERM.")
def test_sigterm_lets_a_pending_request_finish():
    command = [sys.executable, "-c", "from pondera.cli.app import app; app()", "serve", "--port=0"]
    environment = os.environ | {"PONDERA_API_KEY": "secret"}
    log_lines = []
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:

        def wait_for_log_line(pattern):
            for line in process.stderr:
                log_lines.append(line)
                if match := re.search(pattern, line):
                    return match
            pytest.fail("".join(log_lines))

        try:
            port = int(wait_for_log_line(r"running on http://127\.0\.0\.1:(\d+)")[1])
            data = json.dumps(BODY).encode()
            headers = {
                "Authorization": "Bearer secret",
                "Content-Type": "application/json",
                "Content-Length": len(data),
            }
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                connection.request("POST", "/rerank?query=ferry", data[:10], headers)
                assert httpx.get(f"http://127.0.0.1:{port}/health").is_success
                process.send_signal(signal.SIGTERM)
                wait_for_log_line("Waiting for connections to close")
                connection.send(data[10:])
                assert len(json.load(connection.getresponse())["results"]) == len(PASSAGES)
            wait_for_log_line("/rerank 200")
            wait_for_log_line("Finished server process")
        finally:
            process.kill()
    assert not re.search("ferry|secret", "".join(log_lines))
