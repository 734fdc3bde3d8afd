"""Versions, `max_per_document` and the prompt's closing line, through both adapters."""

import pickle
from functools import partial

import pytest
from langchain_core.cross_encoders import BaseCrossEncoder
from langchain_core.documents import Document
from langchain_core.prompts import format_document
from langchain_core.runnables import RunnableLambda
from llama_index.core.schema import MetadataMode, NodeWithScore, TextNode

import langchain_pondera as lc
import llama_index_pondera as li
from entry_points import langchain, llama_index
from scripted_agents import FunctionRetriever

pytestmark = pytest.mark.models

QUESTION = "What is the timeout?"
TEXTS = ["The timeout is 5 seconds.", "The timeout is 30 seconds."]
VERSIONS = [{"source": "api.md", "version": version} for version in ("1.9", "2.0")]
DOCUMENTS = [Document(text, metadata=data) for text, data in zip(TEXTS, VERSIONS, strict=True)]
NODES = [TextNode(text=text, metadata=data) for text, data in zip(TEXTS, VERSIONS, strict=True)]

parametrize_adapters = pytest.mark.parametrize("adapter", [langchain, llama_index])


@parametrize_adapters
@pytest.mark.parametrize(
    "order", [slice(None), slice(None, None, -1)], ids=["old first", "new first"]
)
@pytest.mark.parametrize(
    ("metadata", "options", "expected_index", "expected_version"),
    [
        (VERSIONS, {}, 1, "2.0"),
        (VERSIONS, {"version": "1.9"}, 0, "1.9"),
        (VERSIONS, {"history": [{"role": "user", "content": "We run version 1.9."}]}, 0, "1.9"),
        ([{"source": f"docs/{name}/api.md"} for name in ("1.9", "1.10")], {}, 1, "1.10"),
        (
            [{"source": "api.md", "approved": date} for date in ("2025-03-01", "2021-05-01")],
            {"version_key": "approved"},
            0,
            "2025-03-01",
        ),
    ],
    ids=["newest", "keyword", "history", "directory", "version_key"],
)
def test_preferred_version_is_heaviest_and_in_the_header(
    adapter, order, metadata, options, expected_index, expected_version
):
    result = adapter(QUESTION, TEXTS[order], metadata[order], top_n=2, **options)
    assert TEXTS[order][result.max_weight_index] == TEXTS[expected_index]
    assert result.returned[0].metadata["pondera_version"] == expected_version
    header = result.prompt.partition("The timeout")[0].replace('"', "")
    assert header.count(f"version: {expected_version}") == 1


def test_retrievers_and_query_bundle_pass_the_version():
    langchain_retriever = lc.PonderaRetriever(retriever=RunnableLambda(lambda query: DOCUMENTS))
    retriever = li.PonderaRetriever(FunctionRetriever(lambda bundle: NODES))
    for version, expected in zip(("1.9", "2.0"), TEXTS, strict=True):
        assert langchain_retriever.invoke(QUESTION, version=version)[0].page_content == expected
        assert retriever.retrieve(li.PonderaQuery(QUESTION, version=version))[0].text == expected
        assert retriever.with_options(version=version).retrieve(QUESTION)[0].text == expected


def test_version_key_that_a_node_excludes_still_orders():
    hidden = ["last_modified_date"]
    nodes = [
        TextNode(
            text=text,
            metadata={"source": "api.md", "last_modified_date": date},
            excluded_llm_metadata_keys=hidden,
            excluded_embed_metadata_keys=hidden,
        )
        for text in TEXTS
        for date in ("2021-01-01", "2025-01-01")
    ]
    postprocessor = li.PonderaPostprocessor(version_key="last_modified_date", top_n=1)
    for old, new in (nodes[0], nodes[3]), (nodes[2], nodes[1]):
        inputs = [NodeWithScore(node=old), NodeWithScore(node=new)]
        (selected,) = postprocessor.postprocess_nodes(inputs, query_str=QUESTION)
        assert selected.node_id == new.node_id
        assert "2025-" not in selected.get_content(MetadataMode.LLM)


def test_document_prompt_shows_the_same_headers_as_format_documents():
    documents = [
        Document(item.page_content, metadata=item.metadata | {"title": "Client"})
        for item in DOCUMENTS
    ]
    selected = lc.PonderaCompressor(top_n=2).compress_documents(documents, QUESTION)
    prompt = "\n\n".join(format_document(item, lc.document_prompt()) for item in selected)
    assert prompt == lc.format_documents(selected)
    assert all(value in prompt for value in ("1.9", "2.0", "Client"))


def test_every_formatter_says_that_the_best_match_did_not_fit():
    class Scorer:
        scale = "logit"

        def score(self, query, texts):
            return [8.0 if "noon" in text else 2.0 if "pier" in text else -9.0 for text in texts]

    texts = ["The ferry leaves at noon. " + "It is blue and has two decks. " * 30, "Use pier 2."]
    select = partial(langchain, "When does the ferry leave?", max_tokens=200, scorer=Scorer())
    documents, empty = select(texts, top_n=2), select([texts[0], "The cafe sells bread."])
    nodes = llama_index(*select.args, texts, top_n=2, **select.keywords)
    first_document = format_document(documents.returned[0], lc.document_prompt())
    assert empty.returned == []
    for prompt in documents.prompt, empty.prompt, nodes.prompt, first_document:
        assert "There was no room for the best match" in prompt


@parametrize_adapters
def test_weak_matches_keep_their_weights_and_are_not_discredited(adapter):
    texts = ["Dogs are welcome on board.", "Tickets are sold at the office."]
    result = adapter("Can I bring my puppy?", texts)
    assert result.indices[0] == 0
    assert "weight: " in result.prompt
    assert "weakly" not in result.prompt


@parametrize_adapters
def test_sources_of_an_equal_text_are_bounded(adapter):
    metadata = [{"source": f"mail/{number}.eml"} for number in range(500)]
    result = adapter("When does the ferry leave?", ["The ferry leaves at noon."] * 500, metadata)
    assert "mail/1.eml" in result.prompt
    assert len(result.prompt) < 500


@parametrize_adapters
def test_max_per_document_limits_each_source(adapter):
    texts = [f"The {name} timeout is 5 seconds." for name in ("read", "write", "connect")]
    metadata = [{"source": name} for name in "aaab"]
    texts.append("The cafe opens at nine.")
    assert 3 not in adapter(QUESTION, texts, metadata, top_n=3).indices
    assert 3 in adapter(QUESTION, texts, metadata, top_n=3, max_per_document=2).indices


@pytest.mark.parametrize("adapter_class", [lc.PonderaCompressor, li.PonderaPostprocessor])
@pytest.mark.parametrize("prefilter", [None, "auto", "models/small"])
def test_options_survive_serialization(adapter_class, prefilter):
    options = {"version_key": "approved", "max_per_document": 2, "prefilter": prefilter}
    options |= {"prefilter_top_n": 12} if prefilter else {}
    adapter = adapter_class(**options)
    from_json = getattr(adapter_class, "from_json", adapter_class.model_validate_json)
    for restored in from_json(adapter.model_dump_json()), pickle.loads(pickle.dumps(adapter)):
        assert {name: getattr(restored.selector, name) for name in options} == options


def test_framework_scorer_is_accepted_as_a_prefilter():
    scored_texts = []

    class Prefilter(BaseCrossEncoder):
        def score(self, text_pairs):
            scored_texts.extend(text for _, text in text_pairs)
            return [5.0 if "timeout" in text else -5.0 for _, text in text_pairs]

    texts = [*(f"Ferry {number} is blue." for number in range(30)), TEXTS[0]]
    result = langchain(QUESTION, texts, prefilter=Prefilter(), prefilter_top_n=4, top_n=1)
    assert result.indices == [30]
    assert set(texts) <= set(scored_texts)
