"""Each selection is an OpenInference reranker span."""

import json
import subprocess
import sys

import pytest
from openinference.semconv.trace import (
    DocumentAttributes,
    OpenInferenceSpanKindValues,
    RerankerAttributes,
    SpanAttributes,
)
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from entry_points import parametrize_sync_async
from pondera import ContextSelector, ModelError

pytestmark = pytest.mark.models

QUESTION = "And for contractors?"
TEXTS = ["The cafe opens at nine.", "Contractors bring their own laptop."]
HISTORY = [{"role": "user", "content": "My badge PIN is x7731x. Do employees get a laptop?"}]


@pytest.fixture
def exporter(monkeypatch):
    """The global provider can be set only once in a process, so its getter is replaced."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter


@parametrize_sync_async
def test_span_has_reranker_attributes_and_no_history_or_metadata(entry_point, exporter):
    metadata = [{"token": "x7731x"}] * 2
    with trace.get_tracer("application").start_as_current_span("request"):
        entry_point(QUESTION, TEXTS, metadata, top_n=1, history=HISTORY, search=lambda query: [])
    span, parent = exporter.get_finished_spans()
    assert span.parent.span_id == parent.context.span_id
    attributes = span.attributes
    output = f"{RerankerAttributes.RERANKER_OUTPUT_DOCUMENTS}.0"
    first_input = f"{RerankerAttributes.RERANKER_INPUT_DOCUMENTS}.0"
    expected = {
        SpanAttributes.OPENINFERENCE_SPAN_KIND: OpenInferenceSpanKindValues.RERANKER.value,
        RerankerAttributes.RERANKER_QUERY: QUESTION,
        RerankerAttributes.RERANKER_TOP_K: 1,
        f"{first_input}.{DocumentAttributes.DOCUMENT_CONTENT}": TEXTS[0],
        f"{output}.{DocumentAttributes.DOCUMENT_CONTENT}": TEXTS[1],
        f"{output}.{DocumentAttributes.DOCUMENT_ID}": "1",
    }
    assert expected.items() <= dict(attributes).items()
    assert "MiniLM" in attributes[RerankerAttributes.RERANKER_MODEL_NAME]
    output_metadata = attributes[f"{output}.{DocumentAttributes.DOCUMENT_METADATA}"]
    assert json.loads(output_metadata) == {"context_weight": 1.0}
    assert "x7731x" not in span.to_json()


def test_batch_has_one_sibling_span_for_each_query(exporter):
    ContextSelector().select_many(["Laptops?", "Cafe?"], [TEXTS, TEXTS])
    spans = exporter.get_finished_spans()
    assert sorted(span.attributes["reranker.query"] for span in spans) == ["Cafe?", "Laptops?"]
    assert [span.parent for span in spans] == [None, None]


def test_large_pool_stays_within_the_attribute_limit(exporter):
    ContextSelector(top_n=5).select("Ferry 3?", [f"Ferry {number}." for number in range(80)])
    (span,) = exporter.get_finished_spans()
    assert span.dropped_attributes == 0
    assert "reranker.output_documents.4.document.content" in span.attributes
    assert "reranker.input_documents.49.document.content" in span.attributes


def test_environment_variables_hide_texts(exporter, monkeypatch):
    monkeypatch.setenv("OPENINFERENCE_HIDE_INPUTS", "true")
    monkeypatch.setenv("OPENINFERENCE_HIDE_OUTPUTS", "True")
    ContextSelector().select(QUESTION, TEXTS)
    (span,) = exporter.get_finished_spans()
    assert "ontractors" not in span.to_json()


def test_error_is_recorded_without_its_message(exporter):
    class FailingScorer:
        scale = "logit"

        def score(self, query, texts):
            raise ValueError("x7731x")

    with pytest.raises(ModelError):
        ContextSelector(scorer=FailingScorer()).select(QUESTION, TEXTS)
    (span,) = exporter.get_finished_spans()
    assert (span.status.status_code, span.status.description) == (
        trace.StatusCode.ERROR,
        "ModelError",
    )
    assert "x7731x" not in span.to_json()


def test_selection_does_not_import_opentelemetry():
    code = (
        "import pondera, sys; pondera.ContextSelector().select('Ferry?', []); "
        "print('opentelemetry' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
