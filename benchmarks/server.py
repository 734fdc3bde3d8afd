"""The HTTP server on HotpotQA: quality, throughput, overload, and Ray Serve replicas.

    python benchmarks/server.py DATA_DIRECTORY [quality] [throughput] [overload] [ray]

Servers are child processes on 127.0.0.1. `overload` reads /proc, and so requires Linux.
"""

import argparse
import asyncio
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from fastapi.testclient import TestClient

from pondera import Context, ContextSelector, Passage, clear_caches
from pondera.evaluation import load_cases
from pondera.evaluation.data.store import StoredModels
from pondera.models.loading import DEFAULT_EMBEDDER, DEFAULT_SCORER
from pondera.models.protocols import Score
from pondera.server import ServerLimits, create_app

CLIENT_COUNT = 8
TIMEOUT_SECONDS = 120
ROUND_COUNT, REQUESTS_PER_ROUND, BASELINE_REQUESTS_PER_ROUND = 2, 20, 4
OVERLOAD_FACTOR, OVERLOAD_SECONDS = 10, 45
RAY_REQUEST_COUNT = 40

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
PONDERA_COMMAND = [sys.executable, "-c", "from pondera.cli.app import app; app()", "serve"]
BASELINE_COMMAND = [sys.executable, "-c", "import server; server.serve_cross_encoder()"]
RAY_COMMAND = [sys.executable, BENCHMARK_DIRECTORY.parent / "examples/ray_serve.py"]


@cache
def load_cross_encoder():
    from sentence_transformers import CrossEncoder

    return CrossEncoder(DEFAULT_SCORER, device="cpu")


class CrossEncoderSelector(ContextSelector):
    """sentence-transformers' `CrossEncoder` alone, with the interface that the server calls."""

    executor = ThreadPoolExecutor(1)  # torch already uses every core for one call

    def warm_up(self):
        load_cross_encoder()

    async def aselect(self, query, texts):
        rank = partial(load_cross_encoder().rank, query, texts, top_k=self.top_n)
        hits = await asyncio.wrap_future(self.executor.submit(rank))
        passages = tuple(
            Passage(
                index=int(hit["corpus_id"]),
                text=texts[hit["corpus_id"]],
                weight=1 / len(hits),
                relevance=float(1 / (1 + np.exp(-hit["score"]))),
                similarity=None,
                gain=0.0,
                rank=rank,
            )
            for rank, hit in enumerate(hits)
        )
        return Context(query=query, passages=passages, dropped=(), confidence=1.0)


def serve_cross_encoder():
    import uvicorn

    uvicorn.run(create_app(CrossEncoderSelector()), port=int(sys.argv[-1]), access_log=False)


def send_request(port, path, body=None):
    """Return the status code, the response body and the latency in seconds."""
    start = time.perf_counter()
    with closing(http.client.HTTPConnection("127.0.0.1", port, TIMEOUT_SECONDS)) as connection:
        method = "GET" if body is None else "POST"
        connection.request(method, path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read(), time.perf_counter() - start


def encode_request(case, top_n=None):
    return json.dumps({"query": case.query, "documents": case.texts, "top_n": top_n}).encode()


def request_rerank(port, case, top_n=None):
    status_code, body, _ = send_request(port, "/v1/rerank", encode_request(case, top_n))
    assert status_code == 200, body
    return json.loads(body)["results"]


def is_healthy(port):
    with suppress(ConnectionError):
        return send_request(port, "/health")[0] == 200
    return False


@contextmanager
def run_server(command, **environment):
    """Yield the port, the process ID and the log file of a server that is ready."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            [*command, "--port", str(port)],
            cwd=BENCHMARK_DIRECTORY,
            env=os.environ | {"PONDERA_API_KEY": ""} | environment,
            stdout=log,
            stderr=log,
        ) as process,
    ):
        try:
            deadline = time.monotonic() + 3 * TIMEOUT_SECONDS
            while not is_healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The server did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.2)
            yield port, process.pid, Path(log.name)
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(TIMEOUT_SECONDS)


def map_concurrently(function, cases):
    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        return list(executor.map(function, cases))


def time_concurrently(function, cases):
    start = time.perf_counter()
    map_concurrently(function, cases)
    return time.perf_counter() - start


def has_all_evidence(case, indices):
    return set(case.labels) <= {case.ids[index] for index in indices}


def create_precomputed_selector(cases):
    """The default selector, reading the dataset's logits and vectors where it has them.

    The prefilter, and the models for sub-questions, still run.
    """
    logits = {case.query: dict(zip(case.texts, case.logits, strict=True)) for case in cases}
    vectors = {("query", case.query): case.query_embedding for case in cases}
    for case in cases:
        vectors |= {("passage", t): v for t, v in zip(case.texts, case.embeddings, strict=True)}

    class PrecomputedModels(StoredModels):
        def score(self, requests):
            scores = []
            for request in requests:
                known = logits.get(request.query, {}) if self.scorer == DEFAULT_SCORER else {}
                if all(text in known for text in request.texts):
                    scores += [Score(float(known[text])) for text in request.texts]
                else:
                    scores += super().score([request])
            return scores

        def embed(self, texts, role, *args):
            if self.embedder == DEFAULT_EMBEDDER and all((role, text) in vectors for text in texts):
                return [vectors[role, text][None] for text in texts]
            return super().embed(texts, role, *args)

    class PrecomputedSelector(ContextSelector):
        @property
        def config(self):
            config = super().config
            return replace(config, models=PrecomputedModels(**vars(config.models)))

    return PrecomputedSelector()


def measure_quality(cases):
    """Request every index, pair scores by position, sort and keep 3, as Open WebUI does."""
    hits, gold_scores, gold_relevance = defaultdict(list), [], []
    server_selector = create_precomputed_selector(cases)
    selector = replace(server_selector, top_n=3)
    with TestClient(create_app(server_selector)) as client:
        for case in cases:
            body = {"query": case.query, "documents": case.texts, "top_n": len(case.texts)}
            results = client.post("/v1/rerank", json=body).json()["results"]
            scores = [r["relevance_score"] for r in sorted(results, key=lambda r: r["index"])]
            kept = np.argsort(np.negative(scores), kind="stable")[:3]
            selected = [p.index for p in selector.select(case.query, case.texts).passages]
            hits["server"].append(has_all_evidence(case, kept))
            hits["select(top_n=3)"].append(has_all_evidence(case, selected))
            hits["cross-encoder"].append(has_all_evidence(case, np.argsort(-case.logits)[:3]))
            gold_indices = [index for index, id_ in enumerate(case.ids) if id_ in case.labels]
            gold_scores += [scores[index] for index in gold_indices]
            gold_relevance += [1 / (1 + np.exp(-case.logits[index])) for index in gold_indices]
    for name, values in hits.items():
        print(f"complete evidence in 3, {name}: {np.mean(values):.3f} of {len(values)} queries")
    for name, values in (("server", gold_scores), ("cross-encoder", gold_relevance)):
        print(f"gold passages scoring at least 0.2, {name}: {np.mean(np.array(values) >= 0.2):.3f}")


def measure_throughput(cases):
    """The systems take turns on the same pools. No process sees a pool twice."""
    selector = ContextSelector(top_n=5)
    with (
        run_server(PONDERA_COMMAND) as (port, _, _),
        run_server(PONDERA_COMMAND) as (every_index_port, _, _),
        run_server(BASELINE_COMMAND) as (baseline_port, _, _),
    ):
        systems = {
            "in-process, top_n=5": lambda case: selector.select(case.query, case.texts),
            "server, top_n=5": partial(request_rerank, port, top_n=5),
            "server, every index": partial(request_rerank, every_index_port),
            "CrossEncoder server": partial(request_rerank, baseline_port, top_n=5),
        }
        clear_caches()
        for function in systems.values():
            function(cases[-1])
        seconds, counts = Counter(), Counter()
        for start in range(0, ROUND_COUNT * REQUESTS_PER_ROUND, REQUESTS_PER_ROUND):
            for name, function in systems.items():
                size = BASELINE_REQUESTS_PER_ROUND if "CrossEncoder" in name else REQUESTS_PER_ROUND
                seconds[name] += time_concurrently(function, cases[start : start + size])
                counts[name] += size
    rates = {name: counts[name] / seconds[name] for name in systems}
    in_process_rate, *_, baseline_rate = rates.values()
    for name, rate in rates.items():
        print(
            f"{name}: {rate:.2f} requests/s, {rate / in_process_rate:.0%} of in-process, "
            f"{rate / baseline_rate:.1f}× CrossEncoder"
        )


def read_resident_megabytes(process_id):
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1000


def measure_overload(cases):
    """Send requests at a fixed multiple of the measured capacity, whatever the responses."""
    bodies = [encode_request(case, 5) for case in cases]
    thread_count = 4 * ServerLimits().max_pending_requests
    with run_server(PONDERA_COMMAND) as (port, process_id, _):
        sample = cases[-REQUESTS_PER_ROUND:]
        capacity = len(sample) / time_concurrently(partial(request_rerank, port, top_n=5), sample)
        rate, futures, health_futures, megabytes = round(OVERLOAD_FACTOR * capacity), [], [], []
        with ThreadPoolExecutor(thread_count) as executor:
            start = time.perf_counter()
            for number in range(rate * OVERLOAD_SECONDS):
                time.sleep(max(start + number / rate - time.perf_counter(), 0))
                body = bodies[number % len(bodies)]
                futures.append(executor.submit(send_request, port, "/v1/rerank", body))
                if number % rate == 0:
                    health_futures.append(executor.submit(send_request, port, "/health"))
                    megabytes.append(read_resident_megabytes(process_id))
    print(f"capacity {capacity:.1f} requests/s; sent {rate}/s for {OVERLOAD_SECONDS} s")
    print("resident MB, every 5 s:", *(f"{value:.0f}" for value in megabytes[::5]))
    for name, group in (("rerank", futures), ("health", health_futures)):
        latencies = defaultdict(list)
        for future in group:
            status_code, _, latency = future.result()
            latencies[status_code].append(latency)
        for status_code, values in latencies.items():
            median, maximum = np.median(values), max(values)
            print(
                f"{name} {status_code}: {len(values)}, median {median:.3f} s, max {maximum:.3f} s"
            )


def compare_ray_replicas(cases):
    """Send the same requests to one process and to two Ray Serve replicas."""
    cases = cases[:RAY_REQUEST_COUNT]
    with run_server(PONDERA_COMMAND) as (port, _, _):
        expected = [request_rerank(port, case) for case in cases]
    with tempfile.TemporaryDirectory() as home:
        # Without this file, Ray queries cloud metadata services even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": home,
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "RAY_ADDRESS": "local",
            "RAY_DEDUP_LOGS": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps the cluster on loopback, on Linux too
            "RAY_USAGE_STATS_ENABLED": "0",
            "PYTHONUNBUFFERED": "1",
        }
        with run_server(RAY_COMMAND, **environment) as (port, _, log):
            actual = map_concurrently(partial(request_rerank, port), cases)
            time.sleep(2)  # Ray forwards the replicas' logs asynchronously
            process_ids = re.findall(r"pid=(\d+).*POST /v1/rerank 200", log.read_text())
    equal_count = sum(a == e for a, e in zip(actual, expected, strict=True))
    print(f"identical results: {equal_count} of {len(cases)}")
    print("requests per replica:", *Counter(process_ids).values())


BENCHMARKS = {
    "quality": measure_quality,
    "throughput": measure_throughput,
    "overload": measure_overload,
    "ray": compare_ray_replicas,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("names", nargs="*", choices=BENCHMARKS)
    arguments = parser.parse_args()
    test_cases = load_cases(arguments.data_directory / "hotpotqa")
    for benchmark_name in arguments.names or BENCHMARKS:
        BENCHMARKS[benchmark_name](test_cases)
