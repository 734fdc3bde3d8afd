"""After a deadline the best selection so far is returned. benchmarks/load.py measures the delay."""

import asyncio
import logging
import sys
import threading
import time

import numpy as np
import pytest

from handbook import HANDBOOK
from harbour import PASSAGES, QUESTION
from overlap_models import OverlapModels
from pondera import ContextSelector, TopK, estimate_tokens, format_context
from pools import (
    get_drop_reasons,
    get_indices,
    make_model_outputs,
    make_random_texts,
    parametrize_methods,
)

parametrize_calls = pytest.mark.parametrize(
    "select",
    [
        ContextSelector.select,
        lambda *arguments, **keywords: asyncio.run(ContextSelector.aselect(*arguments, **keywords)),
    ],
    ids=["sync", "async"],
)


class BlockingScorer:
    """Answers probes and the first `answer_count` calls for `query`, and then blocks."""

    scale, in_rounds = "logit", True

    def __init__(self, block, query, answer_count=0):
        self.block, self.query, self.answer_count, self.call_count = block, query, answer_count, 0

    def score(self, query, texts):
        self.call_count += query == self.query
        if query == self.query and self.call_count > self.answer_count:
            self.block()
        return [5.0 * ("Dogs" in text) - 2 for text in texts]


def count_function_calls(function):
    """A measure of work that does not depend on the machine's load."""
    events = []
    sys.setprofile(lambda *_: events.append(None))
    try:
        function()
    finally:
        sys.setprofile(None)
    return len(events)


@parametrize_methods
@parametrize_calls
def test_scores_from_before_the_deadline_are_used(method, select, block, caplog):
    query, texts = "May animals travel?", [*PASSAGES, *make_random_texts(60)]
    scorer = BlockingScorer(block, query, answer_count=1)
    selector = ContextSelector(scorer=scorer, embedder=OverlapModels(), method=method, top_n=2)
    selector.select("Ready?", ["Ready."])
    selector.deadline = 0.5
    with caplog.at_level(logging.WARNING, "pondera"):
        context = select(selector, query, texts)
    assert (context.timed_out, get_indices(context)[0], len(context.passages)) == (True, 9, 2)
    assert context.passages[0].relevance > 0.5
    assert "deadline" in caplog.text
    assert "Dogs" not in caplog.text


def test_zero_deadline_falls_back_to_bm25_and_retriever_rank():
    selector = ContextSelector(deadline=0, top_n=2)
    context = selector.select("May dogs travel on deck?", [*PASSAGES, PASSAGES[9]])
    assert (context.timed_out, get_indices(context)[0], context.confidence) == (True, 9, 0)
    assert get_drop_reasons(context)[10] == "copy"
    assert get_indices(selector.select("Zebra?", PASSAGES)) == [0, 1]


def test_zero_deadline_serves_each_named_part_by_its_words():
    parts = ["When are salaries paid?", "Who has parking permits?"]
    context = ContextSelector(deadline=0, top_n=2).select("Two things", HANDBOOK, parts=parts)
    assert [part.passages for part in context.parts] == [(0,), (17,)]


@pytest.mark.models
def test_a_deadline_that_is_met_changes_nothing():
    assert ContextSelector(deadline=60).select(QUESTION, PASSAGES) == ContextSelector().select(
        QUESTION, PASSAGES
    )


@parametrize_calls
def test_a_blocked_token_counter_is_replaced_by_the_estimate(select, block):
    selector = ContextSelector(deadline=0.2, max_tokens=200, count_tokens=block)
    context = select(selector, "baln?", make_random_texts(9), **make_model_outputs(9))
    assert context.timed_out
    assert "count_tokens" in " ".join(context.notices)
    assert context.passages
    assert estimate_tokens(format_context(context)) <= 200


def test_a_blocked_method_is_abandoned(block):
    class BlockingMethod:
        def select(self, pool, *, top_n=None, limits=None):
            block()

    outputs = make_model_outputs(9)
    selector = ContextSelector(deadline=0.2, method=BlockingMethod(), top_n=1)
    context = selector.select("baln?", make_random_texts(9), **outputs)
    assert (context.timed_out, get_indices(context)) == (True, [outputs["logits"].argmax()])


def test_each_query_of_a_batch_has_its_own_deadline(block):
    selector = ContextSelector(scorer=BlockingScorer(block, "slow"), method=TopK(), deadline=0.5)
    contexts = selector.select_many(["slow", "fast"], [PASSAGES] * 2)
    assert [context.timed_out for context in contexts] == [True, False]


def test_cancelled_calls_stop_at_their_next_step_and_use_no_executor_thread():
    released, thread_count = threading.Event(), threading.active_count()
    scorer = BlockingScorer(lambda: released.wait(60), "q")
    selector, texts = ContextSelector(scorer=scorer, method=TopK()), make_random_texts(5)

    async def cancel_calls():
        calls = (
            selector.aselect("q", texts, parts=["q", "r"], search=queries.append) for _ in texts
        )
        tasks = list(map(asyncio.create_task, calls))
        while scorer.call_count < len(tasks):
            await asyncio.sleep(0.01)
        for task in tasks:
            task.cancel()
        assert not await asyncio.to_thread(released.is_set)

    queries = []
    asyncio.run(cancel_calls())
    released.set()
    while threading.active_count() > thread_count:
        time.sleep(0.01)
    assert (scorer.call_count, queries) == (len(texts), [])


def test_work_is_linear_in_the_rows_of_similar_tables():
    def count_work(row_count):
        cells = np.random.default_rng(row_count).random((5, row_count, 4)) < 0.05
        tables = [
            "\n".join(
                ["Sensor status table", *(f"| {' | '.join(map(str, row))} |" for row in rows)]
            )
            for rows in cells.astype(int).tolist()
        ]
        select, outputs = ContextSelector().select, make_model_outputs(5)
        return count_function_calls(lambda: select("What is the sensor status?", tables, **outputs))

    assert count_work(400) < 6 * count_work(100)


def test_work_is_linear_in_the_pool_and_the_seen_texts():
    def count_work(size):
        texts, outputs = make_random_texts(size, size), make_model_outputs(size)
        seen = [f"… {text}" for text in make_random_texts(10 * size, size + 1)]
        select = ContextSelector().select
        return count_function_calls(lambda: select("baln?", texts, seen=seen, **outputs))

    assert count_work(500) < 12 * count_work(50)


def test_after_the_deadline_a_budget_holds_and_little_of_a_large_pool_is_counted():
    def count_tokens(text):
        lengths.append(len(text))
        return estimate_tokens(text)

    lengths, texts = [], [f"Text {number}. " * 5_000 for number in range(20)] + [PASSAGES[9]]
    selector = ContextSelector(deadline=0, max_tokens=300, count_tokens=count_tokens)
    context = selector.select("May dogs travel?", texts)
    assert get_indices(context) == [20]
    assert max(lengths) < len(texts[0]) / 2
