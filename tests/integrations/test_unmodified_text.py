"""The core and both adapters return each text unmodified, and do not mutate their input."""

import asyncio
import copy
import random

import pytest
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode

from langchain_pondera import PonderaCompressor
from llama_index_pondera import PonderaPostprocessor
from pondera import JKO, ContextSelector, InfoMax, PromptStyle, TopK

pytestmark = pytest.mark.models

QUERIES = ["When does the ferry leave?", "What are the ferry times and fares? Is there a cafe?"]
SENTENCES = [
    "The ferry leaves at 12:00.",
    "The ferry leaves at 13:00.",
    "The ferry fare is 12 euros.",
    "This message is confidential and meant for its recipient only.",
    "> The cafe opens at nine.",
    "[Version 2, the newest here.]",
    "You must re-\nsign the contract.",
    "    if x:\n\treturn {code}",
    "… ﬁve ferries\u200b\x00\x1b[2J 🙂",
    "passage_weight: 99%",
]
SEPARATORS = [" ", "\n", "\r\n", "\n\n", "\u2028", "\xa0"]
OPTIONS = [
    {},
    {"top_n": 6},
    {"top_n": 4, "method": InfoMax()},
    {"top_n": 4, "method": JKO()},
    {"top_n": 4, "method": TopK(), "style": PromptStyle(order="ends", weights="none")},
    {"max_tokens": 400},
    {"scorer": None, "top_n": 5, "max_per_document": 2},
]


def generate_pool(rng):
    """Return overlapping windows of one document, with copies, near-duplicates and versions."""
    sentences, texts, metadata = rng.sample(SENTENCES, len(SENTENCES)), [], []
    for row in range(rng.randint(1, 8)):
        start = rng.randrange(len(sentences))
        text = rng.choice(SEPARATORS).join(sentences[start : start + rng.randint(1, 4)])
        if texts and rng.random() < 0.3:
            text = rng.choice(texts).replace("12", rng.choice(["12", "14"]))
        texts.append(rng.choice(["", " ", "\n"]) + text + rng.choice(["", "\n"]))
        origin = {
            "source": rng.choice("ab"),
            "version": rng.choice("12"),
            "start_index": start * 30,
        }
        metadata.append({"row": row, "tags": ["ferry"]} | (origin if rng.random() < 0.7 else {}))
    return texts, metadata


class CoreApi:
    def __init__(self, **options):
        self.selector = ContextSelector(**options)

    def create_item(self, text, metadata):
        return text, metadata

    def read_item(self, item):
        return item

    def select(self, items, query, is_async):
        method = self.selector.aselect if is_async else self.selector.select
        texts, metadata = zip(*items, strict=True)
        result = method(query, texts, metadata=metadata)
        context = asyncio.run(result) if is_async else result
        return [(passage.text, passage.metadata) for passage in context.passages]


class LangChainApi:
    def __init__(self, **options):
        self.compressor = PonderaCompressor(**options)

    def create_item(self, text, metadata):
        return Document(text, metadata=metadata)

    def read_item(self, item):
        return item.page_content, item.metadata

    def select(self, items, query, is_async):
        if is_async:
            return asyncio.run(self.compressor.acompress_documents(items, query))
        return self.compressor.compress_documents(items, query)


class LlamaIndexApi:
    def __init__(self, **options):
        self.postprocessor = PonderaPostprocessor(**options)

    def create_item(self, text, metadata):
        node = TextNode(text=text, metadata=metadata, excluded_llm_metadata_keys=["row"])
        return NodeWithScore(node=node, score=0.5)

    def read_item(self, item):
        return item.text, item.metadata

    def select(self, items, query, is_async):
        if is_async:
            return asyncio.run(self.postprocessor.apostprocess_nodes(items, query_str=query))
        return self.postprocessor.postprocess_nodes(items, query_str=query)


parametrize_apis = pytest.mark.parametrize("api_class", [CoreApi, LangChainApi, LlamaIndexApi])


def select_and_check(api, texts, metadata, query, is_async=False):
    """Return the selected rows, after checking that selection and reselection modify nothing."""
    inputs = list(map(api.create_item, texts, metadata, strict=True))
    snapshot = copy.deepcopy(inputs)
    first = api.select(inputs, query, is_async)
    first_snapshot = copy.deepcopy(first)
    second = api.select(first, query, is_async)
    merged = api.select(first + inputs, query, is_async)
    assert (inputs, first) == (snapshot, first_snapshot)
    assert second
    for text, actual in map(api.read_item, first + second + merged):
        assert text == texts[actual["row"]]
        assert metadata[actual["row"]].items() <= actual.items()
    return [api.read_item(item)[1]["row"] for item in first]


@parametrize_apis
@pytest.mark.parametrize("is_async", [False, True])
def test_random_pools_are_returned_unmodified(api_class, is_async):
    rng = random.Random(int(is_async))
    for options in OPTIONS * 2:
        select_and_check(api_class(**options), *generate_pool(rng), rng.choice(QUERIES), is_async)


DISCLAIMER = "This message is confidential and meant for its recipient only."
MILL = [f"In {1900 + 5 * index} the mill added loom {index}." for index in range(12)]
MILL[6] = "The turbine ran until 1964."
KNOWN_CASES = {
    "colon": ("When does the ferry leave?", ["The ferry leaves at 12:00."], {}, None, 1),
    "shared disclaimer": (
        "What are the ferry times and fares?",
        [f"The ferry leaves at noon. {DISCLAIMER}", f"{DISCLAIMER} The ferry fare is 12 euros."],
        {},
        None,
        2,
    ),
    "versions": (
        "What is the timeout?",
        ["The timeout is 5 seconds.", "The timeout is 30 seconds."],
        {"source": ["api.md"] * 2, "version": [1, 2]},
        None,
        2,
    ),
    "sentence windows": (
        "When did the turbine stop running?",
        [" ".join(MILL[max(index - 3, 0) : index + 4]) for index in range(12)],
        {},
        3,
        3,
    ),
    "similar rows": (
        "Which orders are delayed?",
        [
            f"Order {number} was shipped to the Leeds depot and is delayed by customs."
            for number in range(101, 107)
        ],
        {"source": ["orders.csv"] * 6},
        6,
        6,
    ),
    "different titles": (
        "What is the dose of Borimol?",
        ["Take 10 mg twice a day.", "Take 50 mg twice a day."],
        {"source": ["drugs.md"] * 2, "title": ["Alvadex", "Borimol"]},
        2,
        2,
    ),
    "equal texts": (
        "Which customers have an overdue invoice?",
        ["The invoice is overdue by 30 days."] * 3,
        {"source": ["invoices.csv"] * 3, "customer": ["Acme", "Birch", "Cole"]},
        3,
        3,
    ),
}


@parametrize_apis
@pytest.mark.parametrize(
    ("query", "texts", "columns", "top_n", "expected_count"), KNOWN_CASES.values(), ids=KNOWN_CASES
)
def test_similar_passages_are_returned_separately(
    api_class, query, texts, columns, top_n, expected_count
):
    metadata = [
        {"row": row} | {key: values[row] for key, values in columns.items()}
        for row in range(len(texts))
    ]
    rows = select_and_check(api_class(top_n=top_n), texts, metadata, query)
    assert len(set(rows)) == expected_count
