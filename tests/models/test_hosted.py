"""Hosted rerankers, with their real clients, against a mock service on the loopback interface."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest
from langchain_core.documents import BaseDocumentCompressor, Document
from llama_index.core.llms import MockLLM
from llama_index.core.postprocessor import LLMRerank
from scipy.special import expit, logit

from langchain_pondera import PonderaCompressor
from llama_index_pondera import PonderaPostprocessor
from pondera import ContextSelector, ModelError, TopK

TEXTS = [f"passage {number}" for number in np.random.default_rng(0).permutation(150)]


def get_expected_logit(text):
    return int(text.split()[1]) / 20 - 4


class RerankHandler(BaseHTTPRequestHandler):
    """Implements the formats of TEI, Pinecone, Cohere, Jina, Voyage and Bedrock."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        documents = request.get("texts") or request.get("documents")
        if documents is None:
            documents = [s["inlineDocumentSource"]["textDocument"] for s in request["sources"]]
        texts = [item["text"] if isinstance(item, dict) else item for item in documents]
        self.server.batch_sizes.append(len(texts))
        self.server.authorization = self.headers["Authorization"]
        if self.server.errors:
            return self.send_body(*self.server.errors.pop(0))
        if len(texts) > self.server.max_batch_size:
            return self.send_body(*self.server.size_error)
        scores = expit(list(map(get_expected_logit, texts))).tolist()
        results = [
            {"index": index, "document": documents[index]}
            | dict.fromkeys(["score", "relevance_score", "relevanceScore"], scores[index])
            for index in np.argsort(scores)[::-1].tolist()[: self.server.page_size]
        ]
        if "texts" in request:
            return self.send_body(200, results)
        usage = {"rerank_units": 1, "total_tokens": 1}
        response = {"model": "m", "data": results, "results": results, "usage": usage}
        return self.send_body(200, response | ({"nextToken": "2"} if self.server.page_size else {}))

    def send_body(self, status, content):
        body = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


RATE_LIMIT = (429, dict.fromkeys(["detail", "error", "message"], "rate limit exceeded"))
TEI_BATCH_ERROR = (422, {"error": "batch size 32 > maximum allowed batch size 16"})
VOYAGE_BATCH_ERROR = (400, {"detail": "The max allowed tokens per submitted batch is 600000."})
BODY_TOO_LARGE = (413, "Failed to buffer the request body: length limit exceeded")


@pytest.fixture
def service():
    server = ThreadingHTTPServer(("127.0.0.1", 0), RerankHandler)
    server.batch_sizes, server.errors = [], []
    server.max_batch_size, server.size_error = 1000, BODY_TOO_LARGE
    server.retry_after = server.page_size = None
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def delays(monkeypatch):
    """Record calls of `time.sleep` instead of waiting."""
    recorded = []
    monkeypatch.setattr(time, "sleep", recorded.append)
    return recorded


class HttpScorer:
    scale = "probability"

    def __init__(self, service):
        self.client = httpx.Client(base_url=service.url)

    def score(self, query, texts):
        response = self.client.post("/rerank", json={"query": query, "texts": texts})
        results = response.raise_for_status().json()
        return [result["score"] for result in sorted(results, key=lambda r: r["index"])]


def create_selector(scorer, adapter=None, **options):
    """TopK uses the scorer's raw outputs, so no request is made to measure its scale."""
    if adapter is None:
        return ContextSelector(scorer=scorer, method=TopK(), **options)
    return adapter(scorer=scorer, method=TopK(), **options).selector


def create_custom(service):
    return create_selector(HttpScorer(service))


def create_tei(service, **options):
    package = pytest.importorskip("llama_index.postprocessor.tei_rerank")
    reranker = package.TextEmbeddingInference(base_url=service.url, **options)
    return create_selector(reranker, PonderaPostprocessor)


def create_jina(service):
    package = pytest.importorskip("llama_index.postprocessor.jinaai_rerank")
    reranker = package.JinaRerank(base_url=service.url, api_key="unused")
    return create_selector(reranker, PonderaPostprocessor)


def create_pinecone(service):
    package, sdk = map(pytest.importorskip, ("langchain_pinecone", "pinecone"))
    # Its validator would request the model list from Pinecone's own host.
    reranker = package.PineconeRerank.model_construct(
        client=sdk.Pinecone(api_key="unused", host=service.url), pinecone_api_key="unused"
    )
    return create_selector(reranker, PonderaCompressor)


def create_cohere(service):
    package = pytest.importorskip("langchain_cohere")
    reranker = package.CohereRerank(model="m", cohere_api_key="unused", base_url=service.url)
    return create_selector(reranker, PonderaCompressor)


def create_voyage(service):
    package = pytest.importorskip("langchain_voyageai")
    reranker = package.VoyageAIRerank(model="m", api_key="unused", base_url=service.url)
    return create_selector(reranker, PonderaCompressor)


def create_bedrock(service, attempt_count=1):
    package, boto3, config = map(pytest.importorskip, ("langchain_aws", "boto3", "botocore.config"))
    retries = {"mode": "standard", "total_max_attempts": attempt_count}
    client = boto3.Session("unused", "unused", region_name="us-west-2").client(
        "bedrock-agent-runtime",
        endpoint_url=service.url,
        config=config.Config(retries=retries, defaults_mode="legacy"),
    )
    return create_selector(package.BedrockRerank(model_arn="m", client=client), PonderaCompressor)


def select_passages(selector, count):
    vectors = {"embeddings": np.eye(count), "query_embedding": np.ones(count)}
    return selector.select("Which?", TEXTS[:count], **vectors)


def compute_logits(selector, count):
    context = select_passages(selector, count)
    relevances = {item.index: item.relevance for item in context.passages + context.dropped}
    return logit([relevances[index] for index in range(count)])


def assert_correct_logits(selector, count):
    expected = list(map(get_expected_logit, TEXTS[:count]))
    np.testing.assert_allclose(compute_logits(selector, count), expected, atol=1e-3)


@pytest.mark.models  # The clients are slow to import.
@pytest.mark.parametrize(
    ("create", "max_batch_size", "size_error", "count", "batch_sizes"),
    [
        (create_custom, 1000, None, 50, [50]),
        (create_cohere, 1000, None, 150, [150]),
        (create_bedrock, 1000, None, 50, [50]),
        (create_pinecone, 100, BODY_TOO_LARGE, 150, [100, 50]),
        (create_tei, 32, TEI_BATCH_ERROR, 50, [32, 18]),
        (create_tei, 16, TEI_BATCH_ERROR, 40, [32, 16, 16, 8]),
        (create_tei, 16, BODY_TOO_LARGE, 40, [32, 16, 16, 8]),
        (create_custom, 32, BODY_TOO_LARGE, 50, [50, 25, 25, 2]),
        (create_jina, 32, BODY_TOO_LARGE, 50, [50, 25, 25, 2]),
        (create_voyage, 32, VOYAGE_BATCH_ERROR, 50, [50, 25, 25, 2]),
    ],
)
def test_batches_are_as_large_as_the_service_allows(
    service, create, max_batch_size, size_error, count, batch_sizes
):
    service.max_batch_size, service.size_error = max_batch_size, size_error
    assert_correct_logits(create(service), count)
    assert service.batch_sizes == batch_sizes


def test_listwise_scores_are_comparable_across_batches(service):
    class ListwiseScorer(HttpScorer):
        scale = "logit"

        def score(self, query, texts):
            logits = logit(super().score(query, texts))
            return logits - logits.max()

    service.max_batch_size = 20
    logits = compute_logits(create_selector(ListwiseScorer(service)), 60)
    assert np.ptp(logits - list(map(get_expected_logit, TEXTS[:60]))) < 1e-3
    assert max(service.batch_sizes[2:]) <= 20


def test_batch_halving_stops_at_minimum_size(service):
    service.max_batch_size = 0
    with pytest.raises(ModelError, match="413"):
        select_passages(create_custom(service), 50)
    assert service.batch_sizes == [50, 25, 13, 7, 4]


@pytest.mark.parametrize("batch_size", [0, "32", -1])
def test_invalid_batch_size_raises(service, batch_size):
    scorer = HttpScorer(service)
    scorer.batch_size = batch_size
    with pytest.raises(ModelError, match="batch_size"):
        select_passages(create_selector(scorer), 5)


@pytest.mark.models
@pytest.mark.parametrize(
    "create", [create_custom, create_tei, create_jina, create_voyage, create_bedrock]
)
def test_only_rate_limits_are_retried_and_at_most_twice(service, create, delays):
    selector = create(service)
    service.errors = [RATE_LIMIT] * 2
    assert_correct_logits(selector, 5)
    assert delays == pytest.approx([0.5, 2], rel=0.26)
    bad_request = (400, dict.fromkeys(["detail", "message"], "400: unknown model"))
    for errors, message in ([RATE_LIMIT] * 3, "429|rate limit"), ([bad_request], "400"):
        service.errors, service.batch_sizes = list(errors), []
        with pytest.raises(ModelError, match=message):
            select_passages(selector, 8)
        assert len(service.batch_sizes) == len(errors)


@pytest.mark.models
@pytest.mark.usefixtures("delays")
@pytest.mark.parametrize(
    "create",
    [create_cohere, lambda service: create_bedrock(service, attempt_count=3)],
    ids=["cohere", "bedrock"],
)
def test_client_with_its_own_retries_is_not_retried(service, create):
    service.errors = [RATE_LIMIT] * 20
    with pytest.raises(ModelError, match="rate limit"):
        select_passages(create(service), 5)
    assert len(service.batch_sizes) == 3


def test_valid_retry_after_replaces_default_delay(service, delays):
    for service.retry_after in ("3", "Wed, 21 Oct 2026 07:28:00 GMT", "nan", "-1"):
        service.errors = [RATE_LIMIT]
        assert_correct_logits(create_custom(service), 5)
    assert delays == pytest.approx([3, 0.5, 0.5, 0.5], rel=0.26)


@pytest.mark.models
@pytest.mark.parametrize(
    "create", [create_custom, create_tei, create_jina, create_voyage, create_bedrock]
)
def test_long_retry_after_fails_immediately(service, create):
    service.errors, service.retry_after = [RATE_LIMIT], "60"
    with pytest.raises(ModelError, match=r"429|rate limit"):
        select_passages(create(service), 5)
    assert service.batch_sizes == [5]


def test_request_is_not_retried_after_deadline(service, monkeypatch):
    def sleep_past_deadline(_):
        sleeping_threads.append(threading.current_thread())
        call_returned.wait(60)

    call_returned, sleeping_threads = threading.Event(), []
    monkeypatch.setattr(time, "sleep", sleep_past_deadline)
    service.errors = [RATE_LIMIT]
    assert select_passages(create_selector(HttpScorer(service), deadline=1), 5).timed_out
    call_returned.set()
    (thread,) = sleeping_threads
    thread.join(60)
    assert service.batch_sizes == [5]


@pytest.mark.models
def test_tei_error_without_json_has_status_and_body(service, delays):
    selector = create_tei(service, auth_token=lambda url: f"Bearer for {url}")
    for error, message in ((401, ""), "HTTP 401"), ((502, "<p>Bad Gateway"), "502: <p>Bad Gateway"):
        service.errors = [error]
        with pytest.raises(ModelError, match=message):
            select_passages(selector, 5)
    service.errors = [(429, "<p>Too Many Requests")]
    assert_correct_logits(selector, 5)
    assert (len(delays), service.authorization) == (1, f"Bearer for {service.url}")


@pytest.mark.models
def test_jina_session_is_not_modified(service):
    selector = create_jina(service)
    select_passages(selector, 5)
    assert service.authorization == "Bearer unused"
    assert selector.scorer.__wrapped__._session.hooks == {"response": []}


@pytest.mark.models
def test_empty_pinecone_result_raises(service):
    service.errors = [(400, {})]
    with pytest.raises(ModelError, match="returned 0 of 5 passages"):
        select_passages(create_pinecone(service), 5)


@pytest.mark.models
@pytest.mark.parametrize("create", [create_bedrock, create_jina])
def test_truncated_result_raises(service, create):
    service.page_size = 5
    with pytest.raises(ModelError, match="returned 5 of 12 passages"):
        select_passages(create(service), 12)


def test_reranker_with_threshold_may_omit_passages():
    class ThresholdReranker(BaseDocumentCompressor):
        top_n: int = 3
        score_threshold: float = 0.5

        def compress_documents(self, documents, query, callbacks=None):
            return [Document(documents[0].page_content, metadata={"relevance_score": 0.9})]

    logits = compute_logits(create_selector(ThresholdReranker(), PonderaCompressor), 3)
    np.testing.assert_allclose(expit(logits), [0.9, 1e-4, 1e-4], rtol=1e-3)


def test_llm_reranker_may_find_no_relevant_passage():
    reranker = LLMRerank(llm=MockLLM(max_tokens=3))
    logits = compute_logits(create_selector(reranker, PonderaPostprocessor), 3)
    np.testing.assert_allclose(expit(logits), 1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "attributes",
    [
        {"status_code": 429},
        {"http_status": 429},
        {"response": {"ResponseMetadata": {"HTTPStatusCode": 429}}},
        {"__cause__": type("RateLimitError", (Exception,), {"status": 429})()},
    ],
)
def test_embedder_rate_limit_is_retried_for_each_error_format(attributes, delays):
    class RateLimitedEmbedder:
        def embed_query(self, text):
            return [0.0, 1.0]

        def embed_documents(self, texts):
            if not delays:
                raise error
            return [[float(text == "a"), float(text == "b")] for text in texts]

    error = RuntimeError()
    for name, value in attributes.items():
        setattr(error, name, value)
    selector = create_selector(None, embedder=RateLimitedEmbedder(), top_n=1)
    assert [passage.text for passage in selector.select("q", ["a", "b"]).passages] == ["b"]
    assert len(delays) == 1
