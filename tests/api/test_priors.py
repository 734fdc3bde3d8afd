"""Priors scale weights and break near-ties, and never lift an irrelevant passage."""

import numpy as np
import pytest

from entry_points import langchain, llama_index
from handbook import HANDBOOK, POLICIES, get_policy_index
from pondera import JKO, ContextSelector, TopK
from pools import get_indices, get_weights, make_model_outputs, make_random_texts

parametrize_prior_methods = pytest.mark.parametrize("method", [None, JKO()])
PAY = "When are salaries paid?"
FORUM = "I heard that wages arrive in our accounts when the month ends, so salaries are paid late."


@parametrize_prior_methods
@pytest.mark.parametrize("top_n", [None, 3])
@pytest.mark.parametrize("seed", range(6))
def test_equal_priors_change_nothing_and_raising_one_never_lowers_its_weight(method, top_n, seed):
    texts, keywords, generator = (
        make_random_texts(10, seed),
        make_model_outputs(10, seed),
        np.random.default_rng(seed),
    )
    selector, query = ContextSelector(method=method, top_n=top_n), f"{texts[0][:30]}?"
    baseline = selector.select(query, texts, **keywords)
    assert selector.select(query, texts, priors=[7] * 10, **keywords) == baseline
    priors = generator.uniform(0.2, 2, 10)
    for raised_index in {*get_indices(baseline)[:3], int(generator.integers(10))}:
        weights = []
        for factor in (0.01, 0.5, 1, 3, 100):
            scaled_priors = np.where(np.arange(10) == raised_index, priors * factor, priors)
            weights.append(
                get_weights(selector.select(query, texts, priors=scaled_priors, **keywords)).get(
                    raised_index, 0
                )
            )
        assert (np.diff(weights) >= -1e-6).all()


# The published flow stops short of its equilibrium, so it moves them less.
@pytest.mark.parametrize(("method", "expected"), [(None, 0.5), (JKO(), 0.7)])
def test_weights_move_in_proportion(method, expected):
    texts = ["Wages come monthly.", "Pay arrives by transfer.", "Rye bread keeps."]
    keywords = {"logits": [5, 5, -9], "embeddings": np.eye(3), "query_embedding": [1, 1, 0]}
    selector = ContextSelector(method=method, top_n=2)
    baseline, halved = (
        get_weights(selector.select(PAY, texts, priors=[1, prior, 1], **keywords))
        for prior in (1, 0.5)
    )
    assert (halved[1] / halved[0]) / (baseline[1] / baseline[0]) == pytest.approx(expected, abs=0.1)


@pytest.mark.models
@parametrize_prior_methods
@pytest.mark.parametrize("top_n", [1, 5])
def test_no_prior_lifts_an_irrelevant_passage_over_the_answer(method, top_n):
    priors = [1e-6 if text == POLICIES["pay"] else 1 for text in HANDBOOK]
    weights = get_weights(
        ContextSelector(method=method, top_n=top_n).select(PAY, HANDBOOK, priors=priors)
    )
    assert max(weights, key=weights.get) == get_policy_index("pay")


@pytest.mark.parametrize(
    "texts", [[POLICIES["pay"], FORUM], [FORUM, FORUM.replace("late", "then")]]
)
def test_the_higher_prior_wins_a_near_tie(texts):
    keywords = make_model_outputs(2) | {"logits": [6, 5.8]}
    selector = ContextSelector(top_n=1)
    assert get_indices(selector.select(PAY, texts, **keywords)) == [0]
    assert get_indices(selector.select(PAY, texts, priors=[1, 5], **keywords)) == [1]


@pytest.mark.models
@pytest.mark.parametrize("entry_point", [langchain, llama_index])
def test_the_adapters_read_priors_from_a_key(entry_point):
    texts = [POLICIES["pay"], "Salaries are paid when the month ends, says a post on the forum."]
    for trusted in (0, 1):
        metadata = [{"authority": 10} if index == trusted else {} for index in (0, 1)]
        assert entry_point(PAY, texts, metadata, prior_key="authority").max_weight_index == trusted
    with pytest.raises(TypeError, match="'authority' must be a number"):
        entry_point(PAY, texts, [{"authority": "high"}, {}], prior_key="authority")


@pytest.mark.parametrize(
    ("priors", "options", "message"),
    [
        ([1], {}, "1 entries for 2"),
        ([1, 0], {}, r"priors\[1\] is 0"),
        ([1, np.nan], {}, "priors holds nan"),
        ([1, 2], {"method": TopK()}, "priors do nothing with TopK"),
    ],
)
def test_invalid_priors_are_named_in_the_error(priors, options, message):
    with pytest.raises(ValueError, match=message):
        ContextSelector(**options).select(PAY, ["a", "b"], priors=priors)
