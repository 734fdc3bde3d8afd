"""`max_per_document` limits the passages from one document, with any method and any option."""

from collections import Counter

import pytest

from entry_points import parametrize_entry_points
from handbook import HANDBOOK
from harbour import PASSAGES, QUESTION
from pondera import ContextSelector
from pools import (
    get_drop_reasons,
    get_indices,
    make_model_outputs,
    make_random_texts,
    parametrize_methods,
)


def count_sources(context):
    return Counter(passage.source for passage in context.passages)


@parametrize_methods
@pytest.mark.parametrize("limit", [1, 2])
@pytest.mark.parametrize("max_tokens", [None, 2_000])
def test_each_document_fills_at_most_its_limit(method, limit, max_tokens):
    selector = ContextSelector(
        method=method, top_n=10, max_per_document=limit, max_tokens=max_tokens
    )
    for seed in range(3):
        texts, outputs = make_random_texts(15, seed), make_model_outputs(15, seed)
        context = selector.select("baln?", texts, sources=list("abc") * 5, **outputs)
        assert count_sources(context) == dict.fromkeys("abc", limit)
        assert set(get_drop_reasons(context).values()) == {"over max_per_document"}


def test_the_best_passage_keeps_its_documents_only_slot():
    for seed in range(8):
        texts, outputs = make_random_texts(15, seed), make_model_outputs(15, seed)
        outputs["logits"] /= 8  # so that other signals can outweigh them
        context = ContextSelector(max_per_document=1).select(
            f"{texts[0][:40]}?", texts, sources=["a"] * 15, **outputs
        )
        assert get_indices(context) == [outputs["logits"].argmax()]


@parametrize_methods
def test_passages_with_no_source_are_not_limited(method):
    selector = ContextSelector(method=method, top_n=3, max_per_document=1)
    context = selector.select("baln?", make_random_texts(5), **make_model_outputs(5))
    assert len(context.passages) == 3


@pytest.mark.models
@parametrize_methods
def test_the_limit_applies_to_all_parts_together(method):
    parts = ["When are salaries paid?", "How much paid holiday do I get?", "Is there parking?"]
    sources = ["first.md"] * 11 + ["second.md"] * 11
    context = ContextSelector(method=method, top_n=4, max_per_document=1).select(
        "Three things", HANDBOOK, sources=sources, parts=parts
    )
    assert count_sources(context) == {"first.md": 1, "second.md": 1}


@pytest.mark.models
def test_the_limit_covers_search_results():
    pool = [PASSAGES[0], *PASSAGES[5:]]
    context = ContextSelector(top_n=2, max_per_document=1).select(
        QUESTION,
        pool,
        sources=["a.md"] + ["b.md"] * 5,
        search=lambda query: [(PASSAGES[1], {"source": "a.md"})],
    )
    assert context.searches[0].found == (len(pool),)
    assert count_sources(context) == {"a.md": 1, "b.md": 1}


@pytest.mark.models
def test_a_seen_passage_does_not_count():
    context = ContextSelector(top_n=2, max_per_document=1).select(
        QUESTION, PASSAGES, sources=["a.md"] * len(PASSAGES), seen=PASSAGES[:1]
    )
    assert len(context.passages) == 1


@pytest.mark.models
@pytest.mark.parametrize("deadline", [None, 0])
def test_other_documents_are_reached_past_the_shortlist_and_the_deadline(deadline):
    texts = [f"The ferry leaves pier {number} at noon." for number in range(30)] + HANDBOOK[:2]
    context = ContextSelector(top_n=3, max_per_document=1, deadline=deadline).select(
        "When does the ferry leave?", texts, sources=["a"] * 30 + ["b", "c"]
    )
    assert count_sources(context) == dict.fromkeys("abc", 1)


@pytest.mark.models
@parametrize_entry_points
def test_the_adapters_apply_the_limit(entry_point):
    metadata = [{"source": "a.md"}] * len(PASSAGES)
    assert len(entry_point(QUESTION, PASSAGES, metadata, top_n=3, max_per_document=2).indices) == 2
