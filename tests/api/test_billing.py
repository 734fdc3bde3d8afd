"""The number of texts that one query sends to a hosted scorer."""

import numpy as np
import pytest

from harbour import PASSAGES, QUESTION
from pondera import ContextSelector
from pools import make_random_texts
from remote_scorers import FakeRemoteScorer

pytestmark = pytest.mark.models

POOL = [PASSAGES[0], *(text[:30] for text in make_random_texts(49))]


class ListwiseScorer(FakeRemoteScorer):
    """The best text of each call gets the same score."""

    def score(self, query, texts):
        logits = np.array(super().score(query, texts))
        return logits - logits.max() + 9


def search(query):
    return [text[:30] for text in make_random_texts(50, seed=len(query))]


@pytest.mark.parametrize(
    ("question", "keywords", "max_count"),
    [
        (QUESTION, {}, 50),
        (QUESTION, {"search": search}, 75),
        (f"{QUESTION} Can I bring a dog? Where are tickets sold?", {}, 150),
        (f"{QUESTION} Can I bring a dog? Where are tickets sold?", {"search": search}, 150),
    ],
)
def test_billed_texts_are_bounded_and_counted_in_passes(question, keywords, max_count):
    scorer = FakeRemoteScorer().calibrate()
    context = ContextSelector(scorer=scorer).select(question, POOL, **keywords)
    assert max_count - 25 < len(scorer.billed_pairs) == context.passes["scorer"] <= max_count
    assert bool(context.searches) == bool(keywords)
    assert max_count > 50 or len(scorer.calls) == 1


def test_a_listwise_scorer_does_not_make_an_off_topic_search_result_relevant():
    selector, bread = (
        ContextSelector(scorer=ListwiseScorer(), top_n=9),
        "Rye bread keeps for a week.",
    )
    pool = [PASSAGES[0], PASSAGES[9]]
    searched = selector.select(QUESTION, pool, search=lambda query: [bread])
    at_once = selector.select(QUESTION, [*pool, bread])
    actual, expected = (
        {passage.index: passage.relevance for passage in context.passages}
        for context in (searched, at_once)
    )
    assert actual == pytest.approx(expected)
    assert actual[2] < 0.5 < actual[0]
