"""`select_many` gives the results of `select`, with model calls shared between queries."""

import pytest

from handbook import HANDBOOK
from harbour import PASSAGES, QUESTION
from overlap_models import OverlapModels
from pondera import ContextSelector, InfoMax, ModelError, TopK
from pools import get_indices, make_model_outputs
from remote_scorers import FakeRemoteScorer

QUERIES = [f"What does policy {number} say?" for number in range(16)]


def test_each_keyword_takes_an_entry_for_each_query():
    selector, texts, outputs = ContextSelector(top_n=1), [["a", "b"]] * 2, make_model_outputs(2)
    known = [outputs | {"logits": None}] * 2
    contexts = selector.select_many(["q", "r"], texts, logits=[[9, -9], [-9, 9]], known=known)
    assert list(map(get_indices, contexts)) == [[0], [1]]
    with pytest.raises(ValueError, match="logits has 1 entries for 2 queries"):
        selector.select_many(["q", "r"], texts, logits=[[9, -9]])
    with pytest.raises(ValueError, match="both as a keyword and in known"):
        selector.select_many(["q", "r"], texts, logits=[[9, -9]] * 2, known=[outputs] * 2)


def test_generators_of_queries_are_read_to_their_end():
    queries, pools = (f"q{number}" for number in range(20_005)), ([] for _ in range(20_004))
    with pytest.raises(ValueError, match="Got 20005 queries, 20004 lists of texts"):
        ContextSelector().select_many(queries, pools)
    contexts = ContextSelector().select_many(map(str, range(40)), ([] for _ in range(40)))
    assert [context.query for context in contexts] == list(map(str, range(40)))


@pytest.mark.models
def test_a_mixed_batch_equals_single_calls():
    history = [{"role": "user", "content": "Do employees get a laptop?"}]
    requests = [
        (QUESTION, PASSAGES + HANDBOOK, {}),
        (QUESTION, [PASSAGES[0], *PASSAGES[5:]], {"search": lambda query: PASSAGES[:2]}),
        ("When are salaries paid? Is there parking?", HANDBOOK, {}),
        ("And when is it replaced?", HANDBOOK, {"history": history}),
        ("Who gives out parking permits for the north lot?", HANDBOOK, {"history": history}),
        ("Anything?", [], {}),
        ("When are salaries paid?", HANDBOOK, {"seen": HANDBOOK[:1]}),
    ]
    selector, (queries, pools, known) = ContextSelector(top_n=3), zip(*requests, strict=True)
    assert selector.select_many(queries, pools, known=known) == [
        selector.select(query, pool, **keywords) for query, pool, keywords in requests
    ]


def test_an_embedder_gets_all_passages_of_sixteen_queries_in_one_call():
    class RecordingModels(OverlapModels):
        def embed_documents(self, texts):
            calls.append(texts)
            return super().embed_documents(texts)

    calls, pools = [], [[text, HANDBOOK[-1]] for text in HANDBOOK[:16]]
    selector = ContextSelector(method=InfoMax(), scorer=OverlapModels(), embedder=RecordingModels())
    selector.select_many(QUERIES, pools)
    assert list(map(sorted, calls)) == [sorted([*HANDBOOK[:16], HANDBOOK[-1]])]


@pytest.mark.models
def test_a_hosted_scorer_gets_one_call_for_each_query_and_no_text_twice():
    scorer = FakeRemoteScorer().calibrate()
    ContextSelector(scorer=scorer).select_many(QUERIES, [HANDBOOK[:3] * 2] * 16)
    assert scorer.calls == [(query, HANDBOOK[:3]) for query in QUERIES]


@pytest.mark.models
def test_a_failed_batch_is_not_sent_again():
    def raise_on_last_query(query, texts):
        if query == QUERIES[-1]:
            raise ValueError("invalid request")

    scorer = FakeRemoteScorer(raise_on_last_query)
    with pytest.raises(ModelError, match="invalid request"):
        ContextSelector(scorer=scorer, method=TopK()).select_many(QUERIES, [HANDBOOK[:3]] * 16)
    assert [query for query, _ in scorer.calls] == QUERIES[:-1]
