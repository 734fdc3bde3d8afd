"""Real client libraries against a running server, with and without an API key."""

import cohere
import pytest
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.postprocessor.jinaai_rerank import JinaRerank
from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

from harbour import PASSAGES, QUESTION
from pondera import ContextSelector
from pondera.server import create_app

pytestmark = pytest.mark.models

API_KEY = "test-key"


def call_cohere_v1(url, api_key):
    response = cohere.Client(api_key=api_key, base_url=url).rerank(
        query=QUESTION, documents=[{"text": text} for text in PASSAGES], top_n=2
    )
    return [result.document.text for result in response.results]


def call_cohere_v2(url, api_key):
    response = cohere.ClientV2(api_key=api_key, base_url=url).rerank(
        model="pondera", query=QUESTION, documents=PASSAGES, top_n=2
    )
    return [PASSAGES[result.index] for result in response.results]


def call_postprocessor(postprocessor):
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in PASSAGES]
    return [node.text for node in postprocessor.postprocess_nodes(nodes, query_str=QUESTION)]


def call_jina(url, api_key):
    return call_postprocessor(JinaRerank(top_n=2, api_key=api_key, base_url=f"{url}/v1"))


def call_tei(url, api_key):
    client = TextEmbeddingInference(top_n=2, base_url=url, auth_token=f"Bearer {api_key}")
    return call_postprocessor(client)


@pytest.fixture(scope="module")
def urls(run_server):
    with run_server(create_app()) as keyless, run_server(create_app(api_key=API_KEY)) as keyed:
        yield {None: str(keyless.base_url), API_KEY: str(keyed.base_url)}


@pytest.mark.parametrize("server_key", [None, API_KEY])
@pytest.mark.parametrize("call_client", [call_cohere_v1, call_cohere_v2, call_jina, call_tei])
def test_client_receives_the_selection(urls, call_client, server_key):
    passages = ContextSelector(top_n=2).select(QUESTION, PASSAGES).passages
    expected = [PASSAGES[p.index] for p in sorted(passages, key=lambda passage: passage.rank)]
    assert call_client(urls[server_key], server_key or "unused") == expected


@pytest.mark.parametrize(
    ("call_client", "error_type"),
    [
        (call_cohere_v1, cohere.UnauthorizedError),
        (call_cohere_v2, cohere.UnauthorizedError),
        (call_jina, RuntimeError),
    ],
)
def test_client_reports_the_servers_error_message(urls, call_client, error_type):
    with pytest.raises(error_type, match="invalid API key"):
        call_client(urls[API_KEY], "wrong-key")
