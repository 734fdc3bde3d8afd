"""`max_tokens` holds, and the prompt says so if the best match did not fit."""

import pytest

from entry_points import parametrize_entry_points
from handbook import HANDBOOK
from pondera import ContextSelector, TopK, estimate_tokens, format_context
from pools import (
    get_drop_reasons,
    get_indices,
    get_weights,
    make_model_outputs,
    parametrize_methods,
)

pytestmark = pytest.mark.models

QUERY, ANSWER = "When does the ferry leave?", "The ferry leaves at noon. "
LONG_ANSWER, FILLER = ANSWER + "It is blue and has two decks. " * 30, "The cafe sells bread."
NO_ROOM_LINE = "There was no room for the best match for the question."


@parametrize_methods
def test_an_unrelated_passage_does_not_replace_a_best_match_that_does_not_fit(method, caplog):
    context = ContextSelector(max_tokens=200, method=method).select(QUERY, [LONG_ANSWER, FILLER])
    assert format_context(context) == NO_ROOM_LINE
    assert get_drop_reasons(context)[0] == "over max_tokens"
    assert "#0, does not fit max_tokens" in context.notices[0]
    assert caplog.messages == list(context.notices)


@parametrize_entry_points
@pytest.mark.parametrize("method", [None, TopK()])
def test_a_plausible_passage_is_returned_beside_the_no_room_line(entry_point, method):
    query = "Does the blue ferry with two decks leave at noon?"
    texts = [LONG_ANSWER, "In winter the ferry may leave later."]
    result = entry_point(query, texts, max_tokens=120, method=method)
    assert (result.indices, result.weights) == ([1], [pytest.approx(1)])
    assert NO_ROOM_LINE in result.prompt
    assert "#0, does not fit max_tokens" in result.notice
    assert not entry_point(query, texts, max_tokens=800, method=method).notice


@pytest.mark.parametrize("max_tokens", [50, 55, 60])
def test_a_trimmed_passage_has_the_answer_or_the_prompt_says_no_room(max_tokens):
    text = (
        f"{ANSWER}It does not run in winter, so that time is void from November to March. "
        + "It is blue and has two decks. " * 3
    )
    prompt = format_context(ContextSelector(max_tokens=max_tokens, trim=True).select(QUERY, [text]))
    assert ANSWER.strip() in prompt or prompt == NO_ROOM_LINE


def test_a_whole_passage_is_selected_if_the_best_one_has_no_cut_that_fits():
    texts = ["The ferry leaves at noon " + "and then sails on " * 60, "Ferries leave hourly."]
    selector = ContextSelector(max_tokens=80, trim=True, top_n=1)
    context = selector.select(QUERY, texts, **make_model_outputs(2) | {"logits": [9, 2]})
    assert (get_indices(context), context.lacking) == ([1], NO_ROOM_LINE)
    assert context.notices == ("No safe cut of the best passage, #0, fits max_tokens.",)


def test_the_sources_of_copies_do_not_cost_the_best_passage_its_slot():
    sources = [f"archive/timetables/harbour/{year}/ferry.pdf" for year in range(5)]
    context = ContextSelector(max_tokens=80).select(QUERY, [ANSWER] * 5, sources=sources)
    assert [passage.sources for passage in context.passages] == [(sources[0],)]


def test_the_budget_holds_where_token_counts_do_not_add_up():
    def count_tokens(text):
        return estimate_tokens(text) + 60 * ("[3]" in text)

    selector = ContextSelector(max_tokens=140, top_n=3, count_tokens=count_tokens, method=TopK())
    context = selector.select("When are salaries paid?", HANDBOOK)
    assert count_tokens(format_context(context)) <= 140
    assert get_indices(context)[0] == 0
    assert list(get_weights(context).values()) == pytest.approx([0.5, 0.5])


def test_a_budget_beyond_64_bits_is_no_limit():
    assert get_indices(ContextSelector(max_tokens=10**30).select(QUERY, [ANSWER])) == [0]
