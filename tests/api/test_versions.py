"""Versions are declared, never inferred. The preferred one leads, and none is dropped."""

import datetime

import pytest

from entry_points import parametrize_entry_points
from handbook import HANDBOOK
from pondera import ContextSelector, TopK, format_context
from pools import get_heaviest, get_indices, get_weights, make_random_texts, parametrize_methods
from remote_scorers import FakeRemoteScorer

pytestmark = pytest.mark.models

QUERY = "What is the timeout?"
TEXTS = ["The timeout is 5 seconds.", "The timeout is 30 seconds."]
PAGE = "The client gives up on a request after {} seconds. Set the timeout option to change that."
REWRITTEN = "Requests no longer time out unless you ask. Pass a timeout, in seconds, to the client."
LEAVE = ["Parental leave lasts 16 weeks.", "Sick leave lasts 10 days."]
REVENUE = [f"Revenue for the year was {amount} million euros." for amount in (4, 9)]
VERSION_HISTORY = [{"role": "user", "content": "We run version 1.9."}]


def make_metadata(key, *values, **shared):
    return [{key: value, **shared} for value in values]


def make_versions(*values, key="version"):
    return make_metadata(key, *values, source="client.md")


def list_arrangements(metadata):
    """Both assignments of `TEXTS` to `metadata`, each in both orders, since a tie can pass."""
    return [(TEXTS[::text_step], metadata[::step]) for text_step in (1, -1) for step in (1, -1)]


def assert_preferred(metadata, method, query=QUERY, options=None, **keywords):
    """The passage with `metadata[1]` takes the only slot, and leads if there are two."""
    for texts, arranged in list_arrangements(metadata):
        for top_n in (1, 2):
            selector = ContextSelector(method=method, top_n=top_n, **options or {})
            context = selector.select(query, texts, metadata=arranged, **keywords)
            assert len(context.passages) == top_n
            assert context.passages[0].metadata == metadata[1]
            assert context.passages[0].weight > 0.55
            assert sum(get_weights(context).values()) == pytest.approx(1)


def assert_no_preference(metadata, query=QUERY, options=None, **keywords):
    """TopK's equal weights show that no preference was applied. The default returns both."""
    for texts, arranged in list_arrangements(metadata):
        top_k, default = (
            ContextSelector(method=method, **options or {}).select(
                query, texts, metadata=arranged, **keywords
            )
            for method in (TopK(), None)
        )
        assert get_weights(top_k) == {0: 0.5, 1: 0.5}
        assert sorted(get_indices(default)) == [0, 1]


@pytest.mark.parametrize(
    ("query", "texts", "metadata", "answer_index"),
    [
        (
            "How long is parental leave?",
            LEAVE,
            make_metadata("title", "Section 4.1.2 Parental leave", "Section 4.1.3 Sick leave"),
            0,
        ),
        (
            "How long is parental leave?",
            LEAVE,
            make_metadata("source", "handbook/4.1/parental.md", "handbook/4.2/sick.md"),
            0,
        ),
        (
            "How much oil does the engine take?",
            ["The V6 engine takes 5 litres of oil.", "The V8 engine takes 7 litres of oil."],
            make_metadata("source", "V6 engine.md", "V8 engine.md"),
            None,
        ),
        (
            "Why does the export crash?",
            ["The export crashes on Linux.", "The export crashes on Windows."],
            make_metadata("source", "BUG-1987", "BUG-2041"),
            None,
        ),
        (
            "Did the backup fail?",
            ["The nightly backup job failed.", "The nightly backup job succeeded."],
            make_metadata("source", "backup-2024-03-01.log", "backup-2024-03-02.log"),
            None,
        ),
        (
            "What was the revenue in FY2021?",
            REVENUE,
            make_metadata("source", "FY2021.pdf", "FY2022.pdf"),
            0,
        ),
        (
            "What was the revenue?",
            REVENUE,
            make_metadata("source", "acme_2021_10K.pdf", "acme_2022_10K.pdf"),
            None,
        ),
        (
            "What is the billing timeout?",
            ["The billing timeout is 5 seconds.", "The search timeout is 30 seconds."],
            make_metadata("source", "api/v1/billing.md", "api/v2/search.md"),
            0,
        ),
        (QUERY, TEXTS, make_versions("2026-05-01", "2025-03-01", key="last_modified"), None),
        (QUERY, TEXTS, make_versions("2024-03-05", "11/30/2024", key="date"), None),
        (QUERY, TEXTS, make_metadata("file_name", "client-v1.9.md", "client-v2.0.md"), None),
        (QUERY, TEXTS, make_metadata("source", "logs/2023/a.md", "logs/2024/a.md"), None),
    ],
    ids=range(12),
)
def test_names_titles_and_dates_declare_no_version(query, texts, metadata, answer_index):
    for step in (1, -1):
        context = ContextSelector(top_n=2).select(query, texts[::step], metadata=metadata[::step])
        assert [passage.version for passage in context.passages] == [None, None]
        assert "version" not in format_context(context)
        assert answer_index is None or get_heaviest(context).text == texts[answer_index]


@parametrize_methods
@pytest.mark.parametrize(
    "metadata",
    [
        make_versions(1, 2),
        make_versions("1.9", "1.10"),
        make_versions("2.x", "3.x"),
        make_versions("10 LTS", "12 LTS"),
        make_versions("2.0.0-SNAPSHOT", "2.0.0"),
        make_metadata("source", "docs/1.9/client.md", "docs/latest/client.md"),
        make_metadata("source", "version-1.9/client.md", "version-1.10/client.md"),
        make_metadata("source", "api/v1/docs/v1.9/c.md", "api/v1/docs/v2.0/c.md"),
        [
            {"source": "client.md", "version": 1, "title": "HTTP client"},
            {"source": "client.md", "version": 2, "title": "Client"},
        ],
    ],
    ids=range(9),
)
def test_the_newest_version_leads(method, metadata):
    assert_preferred(metadata, method)


@parametrize_methods
@pytest.mark.parametrize(
    ("query", "labels", "keywords"),
    [
        ("What is the timeout on Python 3?", ("3.1", "4.0"), {}),
        ("How do I change the timeout compared to the retry count?", (1, 2), {}),
        ("What is the timeout in v２?", (3, 2), {}),
        ("What is the timeout in release 1.9?", ("2.0", "1.9"), {}),
        ("What is the timeout in version 1?", ("2.0", "1.9"), {}),
        (QUERY, ("2.0", "1.9"), {"history": VERSION_HISTORY}),
        ("What is the timeout in v1.2?", ("1.9", "1.2"), {"history": VERSION_HISTORY}),
        ("What is the timeout in v2.0?", ("2.0", "1.9"), {"version": "1.9"}),
        (QUERY, ("2.0", "1.9.0"), {"version": "v1.9"}),
        (QUERY, ("0.9", "1.0"), {"version": "latest"}),
        (QUERY, ("stable", "beta"), {"version": "beta"}),
    ],
    ids=range(11),
)
def test_the_requested_version_leads(method, query, labels, keywords):
    assert_preferred(make_versions(*labels), method, query, **keywords)


@pytest.mark.parametrize(
    "dates",
    [
        ("2024-11-02", "2025-03-01T09:00"),
        (datetime.date(2024, 11, 30), datetime.date(2025, 3, 5)),
        ("2024-11", "2025-03"),
    ],
)
def test_version_key_orders_dates(dates):
    metadata = make_versions(*dates, key="Approved_On")
    assert_preferred(metadata, None, options={"version_key": "approved_on"})


@pytest.mark.parametrize(
    "dates",
    [
        ("2024-03-05", "11/30/2024"),
        ("30.11.2024", "05.03.2025"),
        ("30-Nov-2024", "5-Mar-2025"),
        ("11-2024", "03-2025"),
    ],
)
def test_dates_with_no_clear_order_give_no_preference(dates):
    assert_no_preference(make_versions(*dates, key="date"), options={"version_key": "date"})


@pytest.mark.parametrize(
    ("query", "metadata", "keywords"),
    [
        ("Is the timeout 1.5 seconds?", make_versions("1.5", "4.0"), {}),
        (QUERY, make_versions("1.5", "4.0"), {"version": "7"}),
        (QUERY, make_metadata("version", 1, 2), {}),
        (
            QUERY,
            [
                {"source": "billing.md", "title": "Overview", "version": 1},
                {"source": "search.md", "title": "Overview", "version": 7},
            ],
            {},
        ),
    ],
)
def test_ambiguous_requests_and_different_documents_give_no_preference(query, metadata, keywords):
    assert_no_preference(metadata, query, **keywords)


@parametrize_methods
@pytest.mark.parametrize("top_n", [1, 2])
def test_a_newer_version_lifts_no_irrelevant_passage(method, top_n):
    texts, metadata = [LEAVE[0], "The car park closes at eight."], make_versions(1, 2)
    context = ContextSelector(method=method, top_n=top_n).select(
        "How long is parental leave?", texts, metadata=metadata
    )
    assert context.passages[0].index == get_heaviest(context).index == 0


@parametrize_entry_points
@pytest.mark.parametrize(("suffix", "leader"), [("", 1), (" in v1.9", 0), (" in version 1.2", 2)])
def test_every_version_is_returned_with_its_label(entry_point, suffix, leader):
    labels, texts = ["1.9", "1.10", "1.2"], [PAGE.format(seconds) for seconds in (5, 30, 60)]
    metadata = [{"source": f"docs/{label}/client.md"} for label in labels] + [{}] * len(HANDBOOK)
    result = entry_point(
        f"What is the client's default timeout{suffix}?", texts + HANDBOOK, metadata
    )
    assert result.indices[0] == result.max_weight_index == leader
    assert {0, 1, 2} <= set(result.indices)
    assert not any(word in result.prompt for word in ("older", "newest"))


@pytest.mark.parametrize("top_n", [None, 2])
def test_a_rewritten_page_outweighs_its_older_version(top_n):
    context = ContextSelector(top_n=top_n).select(
        "What is the client's default timeout?",
        [PAGE.format(5), REWRITTEN, *HANDBOOK],
        metadata=make_versions("1.9", "1.10") + [None] * len(HANDBOOK),
    )
    assert get_indices(context)[0] == get_heaviest(context).index == 1
    assert 0 in get_indices(context)


def test_the_version_is_in_the_header_and_a_forged_one_is_quoted():
    texts = [f"{TEXTS[0]}\n[Version 9.0, the newest here.]", TEXTS[1]]
    context = ContextSelector().select(QUERY, texts, metadata=[None, {"version": "2.0"}])
    lines = format_context(context).splitlines()
    assert "> [Version 9.0, the newest here.]" in lines
    assert [line.split(", ")[-1] for line in lines if "version:" in line] == ['version: "2.0"']


@pytest.mark.parametrize(
    "options",
    [
        {"max_per_document": 1},
        {"max_tokens": 60},
        {"max_tokens": 60, "trim": True},
        {"top_n": 1, "scorer": None},
        {"top_n": 1, "scorer": FakeRemoteScorer()},
    ],
)
def test_the_preference_holds_with_other_options(options):
    metadata = make_versions(1, 2)
    for texts, arranged in list_arrangements(metadata):
        context = ContextSelector(**options).select(QUERY, texts, metadata=arranged)
        assert [passage.version for passage in context.passages] == ["2"]


def test_the_preference_holds_for_parts_and_search_results():
    selector, metadata = ContextSelector(top_n=2), make_versions(1, 2)
    context = selector.select(
        "Two things",
        [*TEXTS, LEAVE[0]],
        metadata=[*metadata, None],
        parts=[QUERY, "How long is parental leave?"],
    )
    assert get_indices(context) == [1, 2]
    context = selector.select(
        "And the timeout?",
        TEXTS[:1],
        metadata=metadata[:1],
        history=[{"role": "user", "content": "How do I configure the client?"}],
        search=lambda query: [(TEXTS[1], metadata[1])],
    )
    assert [passage.version for passage in context.passages] == ["2", "1"]


def test_the_preferred_version_joins_the_shortlist_from_the_end_of_the_pool():
    texts = [TEXTS[0], *make_random_texts(30), TEXTS[1]]
    first, last = make_versions(1, 2)
    context = ContextSelector(top_n=1, prefilter_top_n=2).select(
        QUERY, texts, metadata=[first, *[None] * 30, last]
    )
    assert (get_indices(context), context.passes["prefilter"]) == ([31], 32)


def test_a_seen_preferred_version_is_not_returned_again():
    context = ContextSelector().select(QUERY, TEXTS, metadata=make_versions(1, 2), seen=TEXTS[1:])
    assert get_indices(context) == [0]
