"""The calls that the query path makes to local models, which no exported name shows."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from handbook import HANDBOOK
from harbour import PASSAGES, QUESTION
from pondera import ContextSelector, ModelError, clear_caches
from pondera.models import loading, registry
from pondera.runtime.caches import TextCache
from pools import get_indices

QUERIES = [f"Rule {number} says that staff get paid holiday" for number in range(16)]
HISTORY = [{"role": "user", "content": "My badge PIN is 7731. How much paid holiday is there?"}]


@pytest.fixture
def model_calls(monkeypatch):
    """The number of scoring calls by model name, and of embedding calls by role."""
    calls, score, embed = Counter(), registry.Models.score, registry.Models.embed

    def count_score(models, requests):
        calls[models.scorer] += 1
        return score(models, requests)

    def count_embed(models, texts, role, *arguments):
        calls[role] += 1
        return embed(models, texts, role, *arguments)

    monkeypatch.setattr(registry.Models, "score", count_score)
    monkeypatch.setattr(registry.Models, "embed", count_embed)
    return calls


@pytest.mark.models
@pytest.mark.parametrize(("history", "query_call_count"), [(None, 1), (HISTORY, 2)])
def test_sixteen_queries_make_one_call_for_each_model_and_stage(
    history, query_call_count, model_calls
):
    ContextSelector(device="cpu").select_many(
        QUERIES, [[text[:25] for text in HANDBOOK + PASSAGES]] * 16, history=[history] * 16
    )
    assert model_calls == {
        loading.DEFAULT_PREFILTER: 1,
        loading.DEFAULT_SCORER: 1,
        "passage": 1,
        "query": query_call_count,
    }


@pytest.mark.models
def test_the_sub_questions_of_sixteen_queries_share_one_more_call(model_calls):
    queries = [f"When is salary {number} paid? Is there parking?" for number in range(16)]
    contexts = ContextSelector().select_many(queries, [HANDBOOK[:4]] * 16)
    assert all(len(context.parts) == 2 for context in contexts)
    assert model_calls[loading.DEFAULT_SCORER] == 2


@pytest.mark.models
def test_concurrent_first_calls_load_each_model_once(monkeypatch):
    clear_caches()
    monkeypatch.setattr(registry, "_loaded", {})
    monkeypatch.setattr(loading, "load", load := Mock(wraps=loading.load))
    with ThreadPoolExecutor(16) as executor:
        list(executor.map(ContextSelector(device="cpu").select, QUERIES, [HANDBOOK[:7]] * 16))
    assert sorted(call.args[1] for call in load.call_args_list) == ["embedder", "scorer"]


@pytest.mark.models
def test_a_stalled_download_delays_no_other_model(block, monkeypatch):
    def load(name, *arguments, original_load=loading.load):
        if name != "stalled/model":
            return original_load(name, *arguments)
        block()
        raise ModelError("No network.")

    monkeypatch.setattr(loading, "load", load)
    monkeypatch.setattr(registry, "_loaded", {})
    stalled_selector = ContextSelector(scorer="stalled/model", deadline=0.1)
    with ThreadPoolExecutor(48) as executor:
        contexts = executor.map(stalled_selector.select, [QUESTION] * 48, [PASSAGES] * 48)
        assert all(context.timed_out for context in contexts)
    context = ContextSelector(top_n=2, deadline=60).select(QUESTION, PASSAGES)
    assert (get_indices(context), context.timed_out) == ([0, 1], False)


@pytest.mark.models
def test_the_english_models_score_an_english_query_if_the_multilingual_ones_fail(monkeypatch):
    def load(name, *arguments, original_load=loading.load):
        if name in (loading.MULTILINGUAL_SCORER, loading.MULTILINGUAL_EMBEDDER):
            raise ModelError("No network.")
        return original_load(name, *arguments)

    monkeypatch.setattr(loading, "load", load)
    monkeypatch.setattr(registry, "_loaded", {})
    monkeypatch.setattr(registry, "run_once", lambda *_: None)  # a failure would be remembered
    texts = [
        "Dogs are welcome on board.",
        "Tickets are sold at the office.",
        "The cafe opens at nine.",
        "Les billets sont vendus au guichet du port, et le bateau part à midi tous les jours.",
        "Le café ouvre à neuf heures et ferme dans la soirée pendant toute la saison.",
    ]
    context = ContextSelector(min_confidence=0.1).select("Are pets allowed on board?", texts)
    assert (get_indices(context)[0], context.notices) == (0, ())


def test_a_full_cache_evicts_the_least_recently_used_entry():
    cache, compute = TextCache(megabytes=1, size_of=lambda value: 400_000), Mock(side_effect=list)
    for text in "abacab":
        assert cache.get_many(None, [text], compute) == [text]
    assert [call.args[0] for call in compute.call_args_list] == [["a"], ["b"], ["c"], ["b"]]
