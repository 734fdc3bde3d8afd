"""A dependency that stalls or fails affects only its caller, and discards no selection."""

import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.runnables import RunnableLambda
from llama_index.core.postprocessor.types import BaseNodePostprocessor

from entry_points import core, langchain, llama_index, parametrize_sync_async
from harbour import PASSAGES, QUESTION
from langchain_pondera import PonderaCompressor, PonderaRetriever
from pondera import ContextSelector, ModelError, TopK
from pools import get_indices
from remote_scorers import FakeRemoteScorer

pytestmark = pytest.mark.models

TIMEOUT_SECONDS, STALL_COUNT = 60, 48
WITHOUT_THE_YARD = [PASSAGES[0], *PASSAGES[5:]]


class MiscalibratedScorer(FakeRemoteScorer):
    """Gives unrelated texts a probability near 0.3."""

    scale = "probability"

    def score(self, query, texts):
        return [1 / (1 + math.exp(-logit / 8 - 0.5)) for logit in super().score(query, texts)]


def assert_served(entry_point, **options):
    result = entry_point(QUESTION, PASSAGES, top_n=2, deadline=TIMEOUT_SECONDS / 2, **options)
    assert (result.indices, result.notice) == ([0, 1], "")


def run_in_threads(call):
    with ThreadPoolExecutor(STALL_COUNT) as executor:
        return list(executor.map(lambda _: call(), range(STALL_COUNT)))


@parametrize_sync_async
def test_stalled_hosted_calls_delay_no_other_call_on_the_same_client(entry_point, block):
    scorer = FakeRemoteScorer(lambda query, texts: query == "Stall?" and block())
    assert_served(entry_point, scorer=scorer)
    stalled = run_in_threads(
        lambda: entry_point("Stall?", PASSAGES[:2], scorer=scorer, deadline=0.1)
    )
    assert all("deadline" in result.notice and result.indices for result in stalled)
    assert_served(entry_point, scorer=scorer)
    assert_served(entry_point)


def test_stalled_follow_ups_leave_the_event_loops_threads_free(block):
    def search(query):
        return list(map(Document, WITHOUT_THE_YARD[:2])) if query == QUESTION else block()

    def create_retriever(deadline):
        compressor = PonderaCompressor(deadline=deadline)
        return PonderaRetriever(retriever=RunnableLambda(search), compressor=compressor)

    async def stall_then_use_executor():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        results = await asyncio.gather(*(create_retriever(1).ainvoke(QUESTION) for _ in range(4)))
        assert all("follow-up" in documents[0].metadata["pondera_notice"] for documents in results)
        return await asyncio.wait_for(asyncio.to_thread(abs, -1), TIMEOUT_SECONDS / 2)

    ContextSelector().warm_up()
    assert asyncio.run(stall_then_use_executor()) == 1


def raise_on_follow_up_passage(query, texts):
    if PASSAGES[1] in texts:
        raise ConnectionError("413: too many texts")


@parametrize_sync_async
def test_a_failure_on_search_results_keeps_the_first_selection(entry_point):
    options = {"scorer": FakeRemoteScorer(raise_on_follow_up_passage), "top_n": 2}
    result = entry_point(QUESTION, WITHOUT_THE_YARD, search=lambda query: PASSAGES[:2], **options)
    assert result.indices == entry_point(QUESTION, WITHOUT_THE_YARD, **options).indices
    assert "ConnectionError" in result.notice
    with pytest.raises(ModelError, match="too many texts"):
        entry_point(QUESTION, PASSAGES, **options)


def test_one_querys_failure_leaves_the_others_in_its_batch_alone():
    search_results = [PASSAGES[1], "The Aldous Yard was founded in 1887."]
    failed, served = ContextSelector(
        scorer=FakeRemoteScorer(raise_on_follow_up_passage), top_n=2
    ).select_many(
        [QUESTION] * 2,
        [WITHOUT_THE_YARD] * 2,
        known=[{"search": lambda query, text=text: [text]} for text in search_results],
    )
    assert (len(failed.notices), failed.timed_out, get_indices(failed)[0]) == (1, False, 0)
    assert (served.notices, served.passages[1].text) == ((), search_results[1])


@parametrize_sync_async
def test_a_failed_scale_probe_gives_a_notice_and_is_retried(entry_point):
    errors = [ConnectionError("429")]

    def fail_once(query, texts):
        if errors:
            raise errors.pop()

    options = {"scorer": MiscalibratedScorer(fail_once), "min_relevance": 0.1}
    assert "scale" in entry_point("How do I renew a passport?", PASSAGES, **options).notice
    assert not entry_point("How do I renew a passport?", PASSAGES, **options).indices


class SilentCompressor(BaseDocumentCompressor):
    def compress_documents(self, documents, query, callbacks=None):
        return []


class SilentPostprocessor(BaseNodePostprocessor):
    def _postprocess_nodes(self, nodes, query_bundle=None):
        return []


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("method", [None, TopK()])
@pytest.mark.parametrize(
    ("entry_point", "scorer"),
    [(langchain, SilentCompressor()), (llama_index, SilentPostprocessor())],
)
def test_an_empty_reply_is_an_error(entry_point, scorer, method, is_async):
    with pytest.raises(ModelError, match=r"Silent.*returned 0 of 10 passages"):
        entry_point(QUESTION, PASSAGES, is_async=is_async, scorer=scorer, method=method)


def test_a_failure_on_a_sub_question_keeps_the_selection_for_the_whole_query():
    def raise_on_sub_question(query, texts):
        if query == "May dogs travel?":
            raise ConnectionError

    query, scorer = f"{QUESTION} May dogs travel?", FakeRemoteScorer(raise_on_sub_question)
    context = ContextSelector(scorer=scorer).select(query, PASSAGES)
    assert "ConnectionError" in context.notices[0]
    assert (
        context.passages
        == ContextSelector(scorer=scorer).select(query, PASSAGES, parts=[]).passages
    )


def test_hosted_calls_with_no_deadline_hold_no_inference_slot(block):
    entered = threading.Semaphore(0)
    scorer = FakeRemoteScorer(
        lambda query, texts: query == "Stall?" and (entered.release(), block())
    )
    selector = ContextSelector(scorer=scorer.calibrate())
    # So long a passage is embedded before it is scored, which takes a slot.
    arguments = ("Stall?", [PASSAGES[9].ljust(2_100)])
    for _ in range(10):
        threading.Thread(target=selector.select, args=arguments, daemon=True).start()
    assert all(entered.acquire(timeout=TIMEOUT_SECONDS / 4) for _ in range(10))
    assert_served(core)
