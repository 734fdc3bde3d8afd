"""Each sub-question of a query gets its own evidence."""

import asyncio

import numpy as np
import pytest
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode

from entry_points import parametrize_entry_points
from langchain_pondera import PonderaCompressor
from llama_index_pondera import PonderaPostprocessor, PonderaQuery
from pondera import JKO, ContextSelector, InfoMax, TopK, estimate_tokens, format_context
from pools import get_indices

pytestmark = pytest.mark.models

PIN, CLEAR = "How do I pin the Python version?", "How do I clear the cache?"
MANUAL = [
    "To pin the Python version, run `tool python pin 3.12`, which writes a version file.",
    "A pinned Python version applies to every command in the project's folder.",
    "The Python version that you pin is downloaded if it is not installed.",
    "You can pin a global Python version with the global flag.",
    "Projects state the Python versions that they support in their settings.",
    "Run `tool clean` to clear the cache and remove all of its entries.",
    "The lock file lists every package that the project needs.",
    "On GitHub, turn on caching with the enable-cache input of the setup action.",
    "GitHub caching keys on the lock file, and GitHub drops caches after a week.",
    "GitHub caching is limited to ten gigabytes for each repository.",
    "On GitLab, list the folder under paths to keep it between jobs.",
]


JOINED_QUERIES = [
    f"{PIN[:-1]}{separator}{CLEAR[0].lower()}{CLEAR[1:]}"
    for separator in (
        ", and ",
        " and ",
        "? Also, ",
        "; ",
        "? And while you're at it, ",
        ", plus ",
        "? One more thing: ",
        "? I'd also like to know ",
        ", ",
    )
] + [
    f"{PIN} {CLEAR}",
    f"I have some questions:\n1. {PIN}\n2. {CLEAR}",
    f"Quick ones: (a) {PIN} (b) {CLEAR}",
]


@pytest.mark.parametrize("query", JOINED_QUERIES)
def test_both_parts_are_answered_however_they_are_joined(query):
    context = ContextSelector(top_n=2).select(query, MANUAL)
    assert get_indices(context) == [0, 5]
    assert [passage.parts for passage in context.passages] == [(0,), (1,)]
    assert [passage.weight for passage in context.passages] == pytest.approx([0.5, 0.5], abs=0.02)
    assert [(part.passages, part.answered) for part in context.parts] == [
        ((0,), True),
        ((5,), True),
    ]


@parametrize_entry_points
def test_each_parts_best_comes_first_and_the_weight_is_shared(entry_point):
    result = entry_point(
        "How do I pin the Python version, and how do I clear the cache?", MANUAL, top_n=4
    )
    assert result.indices[:2] == [0, 5]
    pinning = sum(
        weight for index, weight in zip(result.indices, result.weights, strict=True) if index < 5
    )
    assert pinning == pytest.approx(0.5, abs=0.15)


@parametrize_entry_points
def test_a_comparison_covers_both_things(entry_point):
    result = entry_point("GitHub or GitLab caching", MANUAL, top_n=2)
    assert {MANUAL[index].count("GitLab") for index in result.indices} == {0, 1}


def test_a_split_that_the_pool_does_not_support_changes_nothing():
    texts = [
        "Our Terms and Conditions forbid resale.",
        "Conditions at sea vary.",
        "Terms end in June.",
    ]
    selector, question = ContextSelector(top_n=2), "What do the Terms and Conditions forbid?"
    assert selector.select(question, texts) == selector.select(question, texts, parts=[])


def test_a_part_that_finds_nothing_is_reported_and_takes_no_slot():
    context = ContextSelector(top_n=3).select(f"{PIN} Who won the cup final in Lisbon?", MANUAL)
    assert [part.answered for part in context.parts] == [True, False]
    assert set(get_indices(context)) <= set(range(5))
    assert "weak match" in " ".join(str(context.explain()).split())


@pytest.mark.parametrize("trim", [False, True])
@pytest.mark.parametrize("budget", [0, 5, 60, 80, 110, 150, 400])
def test_the_budget_holds_with_parts(budget, trim):
    question = f"{PIN} {CLEAR} Who won the cup final in Lisbon?"
    context = ContextSelector(max_tokens=budget, trim=trim).select(question, MANUAL)
    assert estimate_tokens(format_context(context)) <= budget
    assert budget < 150 or {0, 5} <= set(get_indices(context))


@pytest.mark.parametrize(
    "options", [{}, {"method": TopK()}, {"method": InfoMax()}, {"method": JKO()}, {"scorer": None}]
)
def test_named_parts_work_with_every_method(options):
    context = ContextSelector(top_n=2, **options).select("Setup", MANUAL, parts=[PIN, CLEAR])
    assert get_indices(context)[0] < 5
    assert get_indices(context)[1] == 5


def test_both_adapters_take_parts():
    documents, parts = list(map(Document, MANUAL)), [PIN, CLEAR]
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in MANUAL]
    compressor, postprocessor = PonderaCompressor(top_n=2), PonderaPostprocessor(top_n=2)
    for items in (
        compressor.compress_documents(documents, "Setup", parts=parts),
        asyncio.run(compressor.acompress_documents(documents, "Setup", parts=parts)),
        postprocessor.postprocess_nodes(nodes, query_str="Setup", parts=parts),
        asyncio.run(postprocessor.apostprocess_nodes(nodes, PonderaQuery("Setup", parts=parts))),
    ):
        assert [item.metadata["pondera_parts"] for item in items] == [f'["{PIN}"]', f'["{CLEAR}"]']


def test_one_passage_may_serve_two_parts_and_copies_count_once():
    texts = ["The ferry leaves at noon and a ticket costs four crowns."] * 2 + MANUAL
    parts = ["When does the ferry leave?", "What does a ticket cost?"]
    context = ContextSelector().select(" ".join(parts), texts, parts=parts)
    assert (get_indices(context), context.passages[0].parts) == ([0], (0, 1))
    assert context.dropped[0].copy_of == 0


def test_invalid_parts_are_errors():
    selector = ContextSelector()
    with pytest.raises(TypeError, match="parts must be a list"):
        selector.select(PIN, MANUAL, parts=PIN)
    with pytest.raises(ValueError, match="The part is blank"):
        selector.select(PIN, MANUAL, parts=[PIN, " "])
    with pytest.raises(ValueError, match="the limit is 32"):
        selector.select(PIN, MANUAL, parts=[f"Part {index}?" for index in range(33)])
    with pytest.raises(ValueError, match="parts and logits are mutually exclusive"):
        selector.select(PIN, MANUAL, parts=[PIN, CLEAR], logits=np.zeros(len(MANUAL)))


def test_a_part_whose_answer_scores_low_but_stands_out_gets_its_slot():
    pool = [
        "The night ferry leaves the north quay at ten.",
        "The night ferry leaves even in light fog.",
        "Dogs may travel on the open deck if they are on a lead.",
    ]
    question = "When does the night ferry leave, and can I bring my dog?"
    passages = ContextSelector(top_n=2).select(question, pool).passages
    assert [(passage.index, passage.parts) for passage in passages] == [(0, (0,)), (2, (1,))]


@pytest.mark.parametrize(
    "query",
    [
        "ok and what about medical leave, how much of that is paid?",
        "What about medical leave? How much of this is paid?",
    ],
)
def test_a_topic_followed_by_a_question_about_it_is_not_split(query):
    texts = [
        "Medical leave: 4 weeks at full salary.",
        "While on medical leave, premiums are paid.",
        "Medical leave covers mental health.",
        "How much of a desk is paid? All of it.",
    ]
    split, unsplit = (
        ContextSelector(top_n=3, split_questions=flag).select(query, texts)
        for flag in (True, False)
    )
    assert split == unsplit


def test_the_confidence_is_the_mean_for_named_parts_and_the_maximum_for_detected_ones():
    parts = [PIN, "Who won the cup final in Lisbon?"]
    named, detected = (
        ContextSelector().select(" ".join(parts), MANUAL, parts=value) for value in (parts, None)
    )
    assert named.confidence == pytest.approx(np.mean([part.confidence for part in named.parts]))
    assert detected.confidence >= detected.parts[0].confidence > named.confidence


def test_without_top_n_every_answered_part_has_a_slot():
    parts = [f"What is the fare to port {number}?" for number in range(11, 18)]
    texts = [f"The fare to port {number} is {number % 7 + 2} crowns." for number in range(11, 18)]
    context = ContextSelector().select("Fares", texts, parts=parts)
    assert [index in part.passages for index, part in enumerate(context.parts)] == [True] * 7
