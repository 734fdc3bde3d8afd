"""The default method's order, and its reasons to depart from the scorer's."""

import numpy as np
import pytest

from entry_points import core, parametrize_entry_points
from harbour import PASSAGES, QUESTION
from look_ups import generate_similar_rows
from pondera import ContextSelector, LinkedInfoMax, TopK
from pools import get_heaviest, get_indices, make_model_outputs, make_random_texts

pytestmark = pytest.mark.models

LOOK_UPS = generate_similar_rows(0)
FINDING = "In our trial, vitamin D lowered the risk of fractures in older adults by a fifth."
BOILERPLATE = {
    "references": "\n".join(
        f"{index}. Roe A, Doe B, et al. Vitamin D and the risk of fractures in older adults. "
        f"Bone Res. {2001 + index};{index}(2):1{index}-2{index}."
        for index in range(1, 6)
    ),
    "author-year": " ".join(
        f"Roe, A., & Doe, B. ({2001 + index}). "
        f"Does vitamin D lower the risk of fractures? Bone, {index}(2), 1-9."
        for index in range(1, 5)
    ),
    "contents": "Contents\n1 Vitamin D ........ 3\n2 The risk of fractures ........ 9\n"
    "3 Does vitamin D lower risk in older adults ........ 14",
    "links": "- [Vitamin D](#d)\n- [Risk of fractures](#risk)\n"
    "- [Does vitamin D lower it?](#lower)",
}


@pytest.mark.parametrize("form", LOOK_UPS)
def test_the_row_that_is_asked_for_is_first_and_heaviest(form):
    query, rows, expected_index = LOOK_UPS[form]
    result = core(query, rows)
    assert result.indices[0] == result.max_weight_index == expected_index


@parametrize_entry_points
def test_the_answer_comes_before_bare_headings(entry_point):
    headings = [
        "## Annual leave",
        "### Carry-over",
        "# Leave\n## Carry-over of annual leave",
        "Annual leave",
    ]
    texts = [
        *headings,
        "Up to five unused days may be taken in the first quarter of the next year.",
    ]
    result = entry_point("How much annual leave can I carry over?", texts, top_n=3)
    assert result.indices[0] == result.max_weight_index == 4


@pytest.mark.parametrize("answer", ["Ferry leaves at noon", "The ferry is leaving"])
def test_a_short_answer_is_no_heading(answer):
    texts = ["When The Ferry Leaves", answer, *PASSAGES[3:]]
    assert core("When does the ferry leave?", texts).max_weight_index == 1


@parametrize_entry_points
@pytest.mark.parametrize("kind", BOILERPLATE)
def test_a_finding_outweighs_lists_that_repeat_the_query(entry_point, kind):
    query = "Does vitamin D lower the risk of fractures in older adults?"
    result = entry_point(query, [BOILERPLATE[kind], FINDING], top_n=2)
    assert result.weights[result.indices.index(1)] > 0.8


@parametrize_entry_points
def test_the_passage_with_both_flags_is_heaviest(entry_point):
    texts = [
        "Locking and syncing\nLocking resolves a project's dependencies into a lockfile. Syncing "
        "installs them. This page explains the difference between the two.",
        "With --locked the command fails if the lockfile is stale, while --frozen just uses it.",
        "A frozen environment is one that is locked against upgrades.",
        *PASSAGES[6:],
    ]
    assert (
        entry_point("What is the difference between --locked and --frozen?", texts).max_weight_index
        == 1
    )


@parametrize_entry_points
@pytest.mark.parametrize("case", [str, str.lower])
def test_a_link_is_followed_with_or_without_capitals(entry_point, case):
    result = entry_point(case(QUESTION), list(map(case, PASSAGES)), top_n=2)
    assert result.indices in ([0, 1], [2, 1])


@parametrize_entry_points
def test_a_link_is_followed_between_sections_of_one_file(entry_point):
    texts = [*PASSAGES[:2], *PASSAGES[5:]]  # without the near-duplicates, which share weight
    result = entry_point(QUESTION, texts, [{"source": "harbour.md"}] * len(texts))
    assert result.indices[:2] == [0, 1]
    assert sum(result.weights[:2]) > 0.85


def test_irrelevant_passages_get_almost_no_weight():
    result = core("May dogs travel on the ferry?", PASSAGES, top_n=5)
    assert result.indices[0] == 9
    assert sum(result.weights[2:]) < 0.05


@pytest.mark.parametrize("seed", range(8))
def test_a_passage_with_a_large_logit_lead_is_first_and_for_a_question_heaviest(seed):
    texts, keywords = make_random_texts(20, seed), make_model_outputs(20, seed)
    farthest = int((keywords["embeddings"] @ keywords["query_embedding"]).argmin())
    keywords["logits"][farthest] = keywords["logits"].max() + LinkedInfoMax().anchor_lead + 0.01
    for_statement, for_question = (
        ContextSelector(top_n=5).select(query, texts, **keywords)
        for query in (texts[farthest - 1], "Which one?")
    )
    assert for_statement.passages[0].index == for_question.passages[0].index == farthest
    assert get_heaviest(for_question).index == farthest


@pytest.mark.parametrize("seed", range(8))
def test_raising_the_first_passages_logit_keeps_it_first(seed):
    texts, keywords = make_random_texts(12, seed), make_model_outputs(12, seed)
    selector, query = ContextSelector(top_n=1), " ".join(texts[0].split()[:4]) + "?"
    (best,) = get_indices(selector.select(query, texts, **keywords, ranked=False))
    for _ in range(6):
        keywords["logits"][best] += 2
        assert get_indices(selector.select(query, texts, **keywords, ranked=False)) == [best]
    with pytest.raises(ValueError, match="logit"):
        LinkedInfoMax(ranking={"scored": {"logit": -1}, "unscored": {}})


def test_a_claim_gets_a_distinct_view_before_a_paraphrase_unless_the_margin_is_infinite():
    keywords = {
        "logits": [3, 2.8, 2],
        "embeddings": [[1, 0.1, 0], [1, 0, 0.1], [0.6, 1, 1]],
        "query_embedding": [1, 0.4, 0.4],
    }
    texts = [
        "Zoos are cruel, so close them.",
        "Close zoos: animals suffer.",
        "Zoos teach children.",
    ]
    context = ContextSelector(top_n=2).select("Close zoos", texts, **keywords)
    assert (get_indices(context), context.passages[1].why) == (
        [0, 2],
        "repeats the earlier picks less",
    )
    anchored = ContextSelector(top_n=2, method=LinkedInfoMax(anchor_margin=np.inf))
    assert get_indices(anchored.select("Close zoos", texts, **keywords)) == [0, 1]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("options", [{}, {"top_n": 1}, {"top_n": 3}, {"max_tokens": 250}])
def test_the_scorers_best_passage_is_selected_and_every_passage_has_a_reason(seed, options):
    texts, keywords = make_random_texts(30, seed), make_model_outputs(30, seed)
    keywords["logits"] /= 8  # so close that every other signal outweighs them
    context = ContextSelector(**options).select(f"{texts[seed][:40]}?", texts, **keywords)
    assert keywords["logits"].argmax() in get_indices(context)
    assert "chosen by the method" not in {passage.why for passage in context.passages}


@parametrize_entry_points
def test_a_larger_budget_never_gives_less_and_is_not_filled(entry_point):
    texts = [*PASSAGES, "Ferry.", *(text[:40] for text in make_random_texts(39))]
    unset, large, huge = (
        set(entry_point(QUESTION, texts, max_tokens=budget).indices)
        for budget in (None, 4_000, 16_000)
    )
    assert 1 in unset
    assert unset <= large == huge
    assert len(huge) <= 5


@parametrize_entry_points
def test_trimming_sets_no_cap_of_its_own(entry_point):
    texts = [f"{text} ({index})" for index, text in enumerate(PASSAGES * 3)]
    whole, trimmed = (
        entry_point(QUESTION, texts, method=TopK(), max_tokens=1_000, trim=trim)
        for trim in (False, True)
    )
    assert len(trimmed.indices) >= len(whole.indices) > 10


def test_the_capital_that_opens_a_later_sentence_names_no_document():
    texts = ["Profits are shared each year.", "The plan pays in March.", "Keep left.", "Rye bread."]
    keywords = make_model_outputs(4) | {"logits": [2, 0, -9, -9], "sources": ["a", "a", "b", "b"]}
    context = ContextSelector(top_n=4).select(
        "How are profits shared? Keep it short.", texts, parts=[], **keywords
    )
    assert get_indices(context)[:2] == [0, 1]
    assert all("names its document" not in passage.why for passage in context.passages)
