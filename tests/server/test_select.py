"""The /v1/select endpoint against the Python API."""

import json

import pytest
from fastapi.testclient import TestClient

from harbour import PASSAGES, QUESTION
from pondera import ContextSelector, format_context
from pondera.server import create_app

pytestmark = pytest.mark.models

HISTORY = [{"role": "user", "content": "Tell me about the night ferry."}]
VERSIONED_METADATA = [
    {"source": "guide.md", "title": "Harbour guide", "version": str(1 + index % 2)}
    for index in range(len(PASSAGES))
]


def assert_fields_equal(actual, expected):
    """Compare each key of a JSON object with the attribute of that name."""
    for name, value in actual.items():
        if name in ("passages", "dropped", "parts") and value and isinstance(value[0], dict):
            for item, expected_item in zip(value, getattr(expected, name), strict=True):
                assert_fields_equal(item, expected_item)
        else:
            assert value == json.loads(json.dumps(getattr(expected, name))), name


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({}, {}),
        ({"top_n": 2}, {"metadata": [{"source": f"{i}.md"} for i in range(len(PASSAGES))]}),
        ({"top_n": 3}, {"priors": list(range(1, len(PASSAGES) + 1))}),
        ({"top_n": 2}, {"query": "Who built it?", "history": HISTORY}),
        ({"max_tokens": 90, "trim": True}, {"sources": ["guide.md"] * len(PASSAGES)}),
        ({"top_n": 3, "max_per_document": 1}, {"sources": ["guide.md"] * len(PASSAGES)}),
        ({}, {"metadata": VERSIONED_METADATA, "version": "1"}),
        ({"min_relevance": 0.5}, {"seen": PASSAGES[:1]}),
        ({}, {"parts": ["Who built the night ferry?", "How do enzymes fold?"]}),
    ],
)
def test_response_equals_the_python_result(options, arguments):
    arguments = {"query": QUESTION, "texts": PASSAGES} | arguments
    expected = ContextSelector(**options).select(**arguments)
    actual = TestClient(create_app()).post("/v1/select", json=arguments | options).json()
    assert actual.pop("prompt") == format_context(expected)
    assert len(actual["passages"]) + len(actual["dropped"]) == len(PASSAGES)
    assert_fields_equal(actual, expected)


def test_request_options_apply_to_one_request():
    client = TestClient(create_app(ContextSelector(top_n=1)))
    body = {"query": QUESTION, "texts": PASSAGES}
    responses = [client.post("/v1/select", json=body | fields) for fields in ({"top_n": 3}, {})]
    assert [len(response.json()["passages"]) for response in responses] == [3, 1]
