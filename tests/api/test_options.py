"""Custom methods, settings, reported statistics and caches."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

from harbour import PASSAGES, QUESTION
from overlap_models import OverlapModels
from pondera import ContextSelector, InfoMax, LinkedInfoMax, Selection, Settings, TopK, clear_caches
from pools import get_indices, make_model_outputs, make_random_texts


@dataclass
class StubMethod:
    result: object

    def select(self, pool, *, top_n=None, limits=None):
        return self.result


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (Selection([0, 0], [0.5, 0.5], [1, 1]), "same passage twice"),
        (Selection([0, 1], [1.5, -0.5], [1, 1]), "not positive"),
        (Selection([0, 1], [0.2, 0.2], [1, 1]), "sum of 1"),
        (Selection([0, 1, 2], [0.5, 0.25, 0.25], [1, 1, 1]), "more than top_n"),
        (Selection([-1], [1.0], [1]), "from 0 to 2"),
        (Selection([0], [], []), "one length"),
        ([0], "a list instead of a Selection"),
    ],
)
def test_a_custom_methods_result_is_validated(result, message):
    with pytest.raises(ValueError, match=f"StubMethod returned.*{message}"):
        ContextSelector(method=StubMethod(result), top_n=2).select(
            "q", list("abc"), **make_model_outputs(3)
        )


@pytest.mark.parametrize("base", [LinkedInfoMax, TopK])
def test_an_overridden_select_is_called(base):
    class Reversed(base):
        def select(self, pool, *, top_n=None, limits=None):
            selection = super().select(pool, top_n=top_n, limits=limits)
            return Selection(
                selection.indices[::-1], selection.weights[::-1], selection.gains[::-1]
            )

    texts, keywords = [" ", *make_random_texts(9)], make_model_outputs(10)
    original, overridden = (
        ContextSelector(method=method_type(), top_n=3).select("baln?", texts, **keywords)
        for method_type in (base, Reversed)
    )
    assert get_indices(overridden) == get_indices(original)[::-1]


def test_an_explicit_default_overrides_the_settings():
    settings = Settings(scorer="their/scorer", method=InfoMax())
    assert ContextSelector(settings=settings).config.models.scorer == "their/scorer"
    config = ContextSelector(settings=settings, scorer=Settings().scorer, method=TopK()).config
    assert (config.models.scorer, config.method) == (Settings().scorer, TopK())


def test_selectors_share_no_defaults_and_see_a_changed_option():
    first, second = ContextSelector(top_n=1), ContextSelector()
    first.config.method.ranking["scored"].clear()
    assert second.config.method.ranking["scored"]
    first.top_n = 2
    assert len(first.select("q", list("abc"), **make_model_outputs(3)).passages) == 2


@pytest.mark.models
def test_top_k_embeds_nothing_and_stages_are_reported():
    context = ContextSelector(method=TopK(), embedder="unloadable").select(QUESTION, PASSAGES)
    assert context.passes == {"prefilter": 0, "scorer": len(PASSAGES), "embedder": 0}
    assert context.seconds.keys() - {"loading"} == {"scoring", "selecting"}
    assert context.confidence > 0.5
    clear_caches()
    uncached, cached = (
        ContextSelector(method=InfoMax()).select(QUESTION, PASSAGES) for _ in range(2)
    )
    assert uncached.passes["embedder"] > cached.passes["embedder"] == 0
    assert uncached.seconds["embedding"] > 0


def test_clear_caches_frees_the_memory_of_unusual_texts():
    generator = np.random.default_rng(0)
    words = " ".join(generator.bytes(2_000).hex() for _ in range(200))
    unusual_texts = [
        words,
        "a-" + "\n" * 32_000 + "B",
        "a" + "\u0301\u0323" * 50_000,
        "# a" + " " * 30_000 + "b",
    ]
    texts = [*unusual_texts, *(f"{text} more" for text in unusual_texts)]
    tracemalloc.start()
    try:
        context = ContextSelector(top_n=8).select("a b", texts, **make_model_outputs(8))
        assert len(context.passages) >= 4
        del context
        clear_caches()
        assert tracemalloc.get_traced_memory()[0] < len(words) / 2
    finally:
        tracemalloc.stop()


def test_a_new_selector_does_not_reuse_an_embedder_objects_vectors():
    class MutableEmbedder(OverlapModels):
        query_override = "rye bread"

        def embed_query(self, text):
            return super().embed_query(self.query_override if text == "Which?" else text)

    embedder, texts, results = MutableEmbedder(), ["rye bread", "night ferry"], []
    for embedder.query_override in texts:
        selector = ContextSelector(scorer=None, embedder=embedder, top_n=1, method=TopK())
        results += get_indices(selector.select("Which?", texts))
    assert results == [0, 1]


@pytest.mark.models
def test_retriever_scores_replace_the_scorer_and_distances_are_refused():
    query, selector = "May dogs travel on the ferry?", ContextSelector(method=TopK(), top_n=1)
    context = ContextSelector(scorer=None, method=TopK(), top_n=10).select(query, PASSAGES)
    similarities = np.array([passage.similarity for passage in context.passages])
    texts = [passage.text for passage in context.passages]
    context = selector.select(query, texts, retriever_scores=similarities)
    assert (get_indices(context), context.passes["scorer"]) == ([0], 0)
    with pytest.raises(ValueError, match="look like distances"):
        selector.select(query, texts, retriever_scores=1 - similarities)
