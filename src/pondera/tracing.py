"""Reports a selection as an OpenInference reranker span, through the OpenTelemetry API."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pondera.context import Context
from pondera.core.request import SelectionRequest
from pondera.text.cleaning import clean_text

SPAN_NAME = "pondera.select"

# OpenTelemetry's default limit for one span. Above it, the SDK evicts the oldest attributes.
_MAX_ATTRIBUTES = 128


@contextmanager
def trace_selection(
    request: SelectionRequest, *, model_name: str | None, top_n: int | None
) -> Iterator[Callable[[Context], None]]:
    """Run a selection inside a span, and yield the function that records its result.

    The span contains neither the history nor the caller's metadata. An exception is recorded by
    its type only, because a client's error message can quote the text that was sent.

    Args:
        request: the validated input of the selection.
        model_name: the scorer's name, or None if it has none.
        top_n: the selector's `top_n`.
    """
    # An application that installed a tracer provider has already imported this module.
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        yield lambda context: None
        return

    with trace.get_tracer("pondera").start_as_current_span(
        SPAN_NAME,
        attributes={"openinference.span.kind": "RERANKER"},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:

        def record_result(context: Context) -> None:
            if span.is_recording():
                span.set_attributes(_build_attributes(request, context, model_name, top_n))
                span.set_status(trace.StatusCode.OK)

        try:
            yield record_result
        except Exception as error:
            span.set_status(trace.StatusCode.ERROR, type(error).__name__)
            raise


def _build_attributes(
    request: SelectionRequest, context: Context, model_name: str | None, top_n: int | None
) -> dict[str, Any]:
    """Return the attributes that fit `_MAX_ATTRIBUTES`. Input documents have lowest priority."""
    attributes: dict[str, Any] = {
        "reranker.top_k": len(context.passages) if top_n is None else int(top_n),
        "pondera.confidence": context.confidence,
        "pondera.timed_out": context.timed_out,
        "pondera.input_count": len(request.records),
    }
    if model_name is not None:
        attributes["reranker.model_name"] = model_name
    include_inputs = not _is_enabled("OPENINFERENCE_HIDE_INPUTS")
    if include_inputs:
        attributes["reranker.query"] = request.query

    def add_document(direction: str, position: int, **fields: Any) -> None:
        # The strict comparison reserves one attribute for the span kind.
        if len(attributes) + len(fields) < _MAX_ATTRIBUTES:
            prefix = f"reranker.{direction}_documents.{position}.document"
            attributes.update({f"{prefix}.{name}": value for name, value in fields.items()})

    if not _is_enabled("OPENINFERENCE_HIDE_OUTPUTS"):
        for position, passage in enumerate(context.passages):
            add_document(
                "output",
                position,
                id=str(passage.index),
                content=clean_text(passage.text),
                score=passage.relevance,
                metadata=json.dumps({"context_weight": passage.weight}),
            )
    if include_inputs:
        for index, candidate in enumerate(request.records):
            add_document("input", index, id=str(index), content=candidate.text)
    return attributes


def _is_enabled(variable: str) -> bool:
    return os.environ.get(variable, "").lower() == "true"
