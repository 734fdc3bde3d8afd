"""A text in `seen` is not returned again. No other text counts as seen."""

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_text_splitters import RecursiveCharacterTextSplitter
from llama_index.core.schema import NodeWithScore, TextNode

from entry_points import core, langchain, llama_index, parametrize_sync_async
from harbour import PASSAGES, QUESTION
from langchain_pondera import PonderaCompressor
from llama_index_pondera import PonderaPostprocessor
from pondera import ContextSelector
from pools import get_drop_reasons, get_indices, make_random_texts, parametrize_methods
from word_vectors import WordEmbeddings

pytestmark = pytest.mark.models


@parametrize_methods
def test_a_second_call_returns_other_passages(method):
    selector = ContextSelector(top_n=2, method=method)
    first = selector.select(QUESTION, PASSAGES)
    second = selector.select(QUESTION, PASSAGES, seen=[passage.text for passage in first.passages])
    assert len(second.passages) == 2
    assert 0 < sum(passage.weight for passage in second.passages) <= 1 + 1e-9
    assert not set(get_indices(first)) & set(get_indices(second))
    assert {item.index for item in second.dropped if item.reason == "seen"} == set(
        get_indices(first)
    )


def test_a_seen_passage_outside_the_pool_links_to_the_second_hop():
    pool = [PASSAGES[1], *PASSAGES[5:], "A night ferry also runs in the south."]
    selector = ContextSelector(top_n=1)
    assert get_indices(selector.select(QUESTION, pool)) != [0]
    context = selector.select(QUESTION, pool, seen=[PASSAGES[0], "Rye bread keeps for a week."])
    assert get_indices(context) == [0]
    assert list(get_drop_reasons(context)) == list(range(1, len(pool)))


def test_an_excerpt_that_was_seen_is_not_cut_again():
    filler = " ".join(f"Gull number {index} sits on the rail." for index in range(40))
    texts = [f"{filler} The ferry leaves at noon. {filler}", "In winter it sails at ten."]
    selector, question = (
        ContextSelector(top_n=1, max_tokens=70, trim=True),
        "Does the ferry leave at noon?",
    )
    (first,) = selector.select(question, texts).passages
    assert first.spans
    assert get_indices(selector.select(question, texts, seen=[first.text])) == [1]


def test_seen_works_for_a_whole_pool_and_with_logits():
    assert ContextSelector().select(QUESTION, PASSAGES, seen=PASSAGES).passages == ()
    logits = -np.arange(len(PASSAGES))
    context = ContextSelector(top_n=1).select(
        QUESTION, PASSAGES, logits=logits, seen=[PASSAGES[0], "Else."]
    )
    assert get_indices(context) == [1]


def test_the_adapters_take_their_own_results_as_seen():
    documents, compressor = list(map(Document, PASSAGES)), PonderaCompressor(top_n=1)
    seen = compressor.compress_documents(documents, QUESTION)
    assert (
        compressor.compress_documents(documents, QUESTION, seen=seen)[0].page_content == PASSAGES[1]
    )
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in PASSAGES]
    postprocess = PonderaPostprocessor(top_n=1).postprocess_nodes
    seen = postprocess(nodes, query_str=QUESTION)
    assert postprocess(nodes, query_str=QUESTION, seen=seen)[0].text == PASSAGES[1]


@parametrize_sync_async
def test_seen_code_before_seen_prose_is_not_returned(entry_point):
    seen = [
        "def stop():\n    return 0",
        "The night ferry leaves at ten.\nIt sails from the north quay.",
    ]
    result = entry_point(
        "When does the night ferry leave?", ["Dogs travel on deck."], seen=seen, top_n=3
    )
    assert result.indices == [0]


def make_random_document(generator):
    """Prose, tables and indented code, in which no two lines are the same."""
    lines = iter(
        f"{index} {text[:50]}" for index, text in enumerate(make_random_texts(90, generator))
    )
    kinds = [
        lambda: " ".join(f"The ferry {next(lines)}." for _ in range(3)),
        lambda: "\n".join(f"| ferry | {next(lines)} |\t{index}" for index in range(4)),
        lambda: (
            "```\ndef ferry():\n"
            + "".join(f"{'    ' * generator.integers(1, 4)}x = '{next(lines)}'\n" for _ in range(4))
            + "```"
        ),
    ]
    return "\n".join(kinds[index]() for index in generator.integers(3, size=9))


@pytest.mark.parametrize("entry_point", [core, langchain, llama_index])
@pytest.mark.parametrize("seed", range(6))
def test_what_was_returned_is_never_returned_again(entry_point, seed):
    generator = np.random.default_rng(seed)
    splitter = RecursiveCharacterTextSplitter(
        chunk_size=260, chunk_overlap=int(generator.choice([80, 170])), strip_whitespace=seed % 2
    )
    chunks = splitter.split_text(make_random_document(generator))
    options = {"top_n": 5, "embedder": WordEmbeddings(), "scorer": None}
    seen, returned = [], []
    for _ in range(4):
        pool = generator.permutation(len(chunks))[: len(chunks) - 2].tolist()
        result = entry_point(
            "Where is the ferry?", [chunks[index] for index in pool], seen=seen, **options
        )
        assert -1 not in result.indices
        returned += [pool[index] for index in result.indices]
        seen += result.returned if seed < 3 else map(get_text, result.returned)
    assert len(returned) == len(set(returned)) > 5


def get_text(item):
    return getattr(item, "page_content", None) or getattr(item, "text", item)


def test_few_seen_texts_are_scored_and_search_results_keep_their_indices():
    seen, pool = [*make_random_texts(1_000), PASSAGES[0]], PASSAGES[5:]
    context = ContextSelector(top_n=1, prefilter=None).select(
        QUESTION, pool, seen=seen, search=lambda query: PASSAGES[:2]
    )
    assert context.passes["scorer"] < 40
    found = [index for search in context.searches for index in search.found]
    assert {item.index for item in context.passages + context.dropped} == {*range(5), *found}


@pytest.mark.parametrize(
    ("seen_text", "is_seen"),
    [
        ("Myth: Dogs may enter the office. That is false.", False),
        ("Dogs may enter the office. Cats may not.", False),
        ("… may enter the office.", False),
        ("dogs may enter the office.", False),
        ("\n Dogs may enter the office.\r\n", True),
    ],
)
def test_only_an_equal_text_is_seen(seen_text, is_seen):
    texts = ["Dogs may enter the office.", "The cafe opens at nine."]
    context = ContextSelector().select("Are dogs allowed in the office?", texts, seen=[seen_text])
    assert (0 in get_indices(context)) != is_seen
    assert (get_drop_reasons(context).get(0) == "seen") == is_seen


def test_a_seen_search_result_is_not_returned():
    context = ContextSelector(top_n=3).select(
        QUESTION, PASSAGES[:1], seen=PASSAGES[1:2], search=lambda query: PASSAGES[:2]
    )
    assert get_indices(context) == [0]
