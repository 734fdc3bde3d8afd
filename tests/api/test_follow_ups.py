"""Follow-up searches: when they are made, what they contain, and what their results displace."""

import asyncio

import pytest

from handbook import HANDBOOK, POLICIES
from harbour import PASSAGES, QUESTION
from pondera import JKO, ContextSelector, InfoMax, TopK
from pools import get_heaviest, get_indices

pytestmark = pytest.mark.models

WITHOUT_THE_YARD = [PASSAGES[0], *PASSAGES[5:]]
YARD_INDEX = len(WITHOUT_THE_YARD)


def search(query):
    return [(text, {"source": "guide.md"}) for text in PASSAGES[:2] if "Aldous" in query]


async def search_async(query):
    return search(query)


@pytest.mark.parametrize(
    "call",
    [
        lambda selector, *arguments: selector.select(*arguments, search=search),
        lambda selector, *arguments: asyncio.run(selector.aselect(*arguments, search=search)),
        lambda selector, *arguments: asyncio.run(selector.aselect(*arguments, search=search_async)),
    ],
)
def test_a_search_from_the_first_passage_finds_the_second_hop(call):
    context = call(ContextSelector(top_n=2), QUESTION, WITHOUT_THE_YARD)
    assert get_indices(context) == [0, YARD_INDEX]
    assert (context.passages[1].text, context.passages[1].source) == (PASSAGES[1], "guide.md")
    assert context.searches[0].found == (YARD_INDEX,)
    assert "founded" in context.searches[0].query
    assert "Searched" in str(context.explain())


@pytest.mark.parametrize(
    "options", [{"method": TopK()}, {"method": InfoMax()}, {"method": JKO()}, {"scorer": None}]
)
def test_every_method_selects_among_search_results(options):
    context = ContextSelector(top_n=9, **options).select(QUESTION, WITHOUT_THE_YARD, search=search)
    assert YARD_INDEX in get_indices(context)


def test_invalid_search_arguments_are_errors():
    with pytest.raises(TypeError, match="Call aselect"):
        ContextSelector().select(QUESTION, PASSAGES, search=search_async)
    with pytest.raises(ValueError, match="search and logits are mutually exclusive"):
        ContextSelector().select(QUESTION, ["a"], search=search, logits=[1])


@pytest.mark.parametrize("results", ["text", [3], [("a", {}, "b", 1, "c", "d")]])
def test_malformed_search_results_are_an_error(results):
    with pytest.raises(TypeError, match="search must return"):
        ContextSelector().select(QUESTION, WITHOUT_THE_YARD, search=lambda query: results)


def test_a_failed_search_keeps_the_first_selection_and_is_not_repeated(caplog):
    def raise_error(query):
        raise ConnectionError(query)

    selector = ContextSelector(top_n=2)
    context = selector.select(QUESTION, WITHOUT_THE_YARD, search=raise_error)
    assert context.passages == selector.select(QUESTION, WITHOUT_THE_YARD).passages
    assert (context.notices, len(context.searches)) == (("A follow-up search failed.",), 1)
    assert "ConnectionError" in caplog.text
    assert "Aldous" not in caplog.text


@pytest.mark.parametrize("is_async_search", [False, True])
def test_a_search_that_passes_the_deadline_keeps_the_first_selection(is_async_search, block):
    selector = ContextSelector(top_n=2)
    expected, selector.deadline = selector.select(QUESTION, WITHOUT_THE_YARD), 1
    search = (lambda query: asyncio.Event().wait()) if is_async_search else block
    context = asyncio.run(selector.aselect(QUESTION, WITHOUT_THE_YARD, search=search))
    assert (context.passages, context.timed_out) == (expected.passages, True)


@pytest.mark.parametrize("follow_ups", [0, 1, 2])
def test_follow_ups_limits_the_number_of_searches(follow_ups):
    queries = []
    ContextSelector().select(
        QUESTION, WITHOUT_THE_YARD, search=queries.append, follow_ups=follow_ups
    )
    assert len(set(queries)) == len(queries) == follow_ups


def list_searches(query):
    queries, text = [], "The Marigold is the night ferry. She was built by the Aldous Yard."
    context = ContextSelector().select(query, [text], search=queries.append)
    return queries, context.notices


@pytest.mark.parametrize(
    "template", ["{}", "Question: {}", "{} See https://example.com/ferry", "{} 🙂", "- {}"]
)
def test_prose_punctuation_does_not_prevent_follow_ups(template):
    queries, notices = list_searches(template.format("How old is the night ferry's builder?"))
    assert (len(queries), notices) == (2, ())
    assert all("Aldous Yard" in query for query in queries)


@pytest.mark.parametrize("expression", ["tenant:acme", "-draft", "year>2020", "a AND b"])
def test_a_filter_prevents_follow_ups_with_a_notice(expression):
    queries, (notice,) = list_searches(f"{expression} How old is the night ferry's builder?")
    assert not queries
    assert "filter" in notice


def test_a_follow_up_keeps_negations_numbers_and_acronyms():
    queries, _ = list_searches("Which night ferry builder is not in the UK with 3.5 stars?")
    assert queries
    assert all({"not", "UK", "3.5"} <= set(query.split()) for query in queries)


def test_a_weak_search_result_does_not_evict_the_answer():
    texts = [
        "Log your medical leave in Deel and tell the People Team.",
        "PTO covers jury duty and taking a pet to the vet.",
    ]
    context = ContextSelector(top_n=2).select(
        "Hi team! my dog needs the vet tomorrow, what kind of leave do I log",
        texts,
        search=lambda query: ["People Team: ask us about Deel."],
    )
    assert 1 in get_indices(context)


def test_a_part_with_no_answer_gets_its_own_search():
    parts = ["When are salaries paid?", "How much does pet insurance cost?"]
    context = ContextSelector(top_n=2).select(
        " ".join(parts), HANDBOOK[:4], search=lambda query: [POLICIES["pets"]] * ("pet" in query)
    )
    assert context.searches[0].query == "How much does pet insurance cost"
    assert [part.passages for part in context.parts] == [(0,), (4,)]


def test_a_search_result_has_its_own_prior_and_rank():
    texts = ["The Aldous Yard was founded in 1887.", "The Aldous Yard was founded in 1901."]
    for priors, expected in (([9, 1], texts[0]), ([1, 9], texts[1])):
        results = [PASSAGES[0], *zip(texts, [None] * 2, "ab", priors, strict=True)]
        context = ContextSelector(top_n=3).select(
            QUESTION, PASSAGES[:1], search=lambda query, results=results: results
        )
        assert get_heaviest(context).text == expected
        assert context.searches[0].places == (1, 2)


@pytest.mark.parametrize("heading", ["### Summer Hours", "Summer Hours"])
def test_a_trailing_heading_causes_no_search(heading):
    texts = [f"## Holiday\n{POLICIES['leave']}\n\n{heading}", *HANDBOOK[2:8]]
    context = ContextSelector().select(
        "How much vacation do I get?", texts, search=lambda query: HANDBOOK
    )
    assert (context.passages[0].index, context.searches) == (0, ())


def test_a_near_duplicate_in_the_same_document_does_not_prevent_follow_ups():
    texts = [PASSAGES[0], *PASSAGES[2:4]]
    context = ContextSelector().select(QUESTION, texts, sources=["guide.md"] * 3, search=search)
    assert PASSAGES[1] in [passage.text for passage in context.passages]
