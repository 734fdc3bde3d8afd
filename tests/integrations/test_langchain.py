import asyncio
import copy
import pickle
import re
import subprocess
import sys
from importlib import import_module
from typing import TypedDict
from unittest.mock import Mock

import numpy as np
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain_classic.chains.combine_documents import create_stuff_documents_chain
from langchain_classic.retrievers import ContextualCompressionRetriever, EnsembleRetriever
from langchain_classic.retrievers.document_compressors import (
    CrossEncoderReranker,
    DocumentCompressorPipeline,
)
from langchain_core.cross_encoders import BaseCrossEncoder
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import ParrotFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate, format_document
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import StateGraph

from harbour import PASSAGES, QUESTION
from langchain_pondera import PonderaCompressor, PonderaRetriever, document_prompt, format_documents
from pondera import ContextSelector, ModelError, PromptStyle, TopK, estimate_tokens, format_context

pytestmark = pytest.mark.models

DEFAULT_SCORER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
DOCUMENTS = [
    Document(text, id="same", metadata={"row": index}) for index, text in enumerate(PASSAGES)
]
ALL_DOCUMENTS_RETRIEVER = RunnableLambda(lambda query: DOCUMENTS)
PROMPT = ChatPromptTemplate.from_template("{context}")


class LocalEmbeddings(Embeddings):
    def __init__(self):
        self.model = import_module("sentence_transformers").SentenceTransformer(DEFAULT_EMBEDDER)

    def embed_documents(self, texts):
        return self.model.encode(texts).tolist()

    def embed_query(self, text):
        return self.embed_documents([text])[0]


class LocalCrossEncoder(BaseCrossEncoder):
    def __init__(self):
        self.model = import_module("sentence_transformers").CrossEncoder(DEFAULT_SCORER)

    def score(self, text_pairs):
        return self.model.predict(text_pairs)


class SortingReranker(BaseDocumentCompressor):
    """Behaves like a hosted reranker: sorted, truncated to top_n, with probabilities."""

    top_n: int = 1

    def compress_documents(self, documents, query, callbacks=None):
        texts = [document.page_content for document in documents]
        context = ContextSelector(method=TopK(), top_n=self.top_n).select(query, texts)
        return [
            Document(
                passage.text,
                metadata=documents[passage.index].metadata | {"relevance_score": passage.relevance},
            )
            for passage in context.passages
        ]


def test_chain_prompt_equals_format_context():
    retriever = PonderaRetriever(
        retriever=ALL_DOCUMENTS_RETRIEVER, compressor=PonderaCompressor(top_n=3)
    )
    chain = {"context": retriever | format_documents} | PROMPT | ParrotFakeChatModel()
    expected = format_context(ContextSelector(top_n=3).select(QUESTION, PASSAGES))
    assert "weight: " in expected
    assert (
        chain.invoke(QUESTION).content == asyncio.run(chain.ainvoke(QUESTION)).content == expected
    )


def test_classic_pipeline_and_stuff_chain_show_weights():
    pipeline = DocumentCompressorPipeline(transformers=[PonderaCompressor(top_n=2)])
    retriever = ContextualCompressionRetriever(
        base_compressor=pipeline, base_retriever=ALL_DOCUMENTS_RETRIEVER
    )
    selected = retriever.invoke(QUESTION)
    chain = create_stuff_documents_chain(
        ParrotFakeChatModel(), PROMPT, document_prompt=document_prompt()
    )
    weight = selected[1].metadata["context_weight"]
    assert f"weight: {weight:.0%}\n> Aldous Yard" in chain.invoke({"context": selected})


def test_selects_from_ensemble_results():
    halves = [RunnableLambda(lambda query, index=index: DOCUMENTS[index::2]) for index in (0, 1)]
    fused = EnsembleRetriever(retrievers=halves)
    selected = PonderaRetriever(retriever=fused, compressor=PonderaCompressor(top_n=2)).invoke(
        QUESTION
    )
    assert selected[1].page_content == PASSAGES[1]


def test_copies_keep_user_metadata_and_drop_stale_keys():
    before = copy.deepcopy(DOCUMENTS)
    first = PonderaCompressor(top_n=3, diagnostics=True).compress_documents(DOCUMENTS[:2], QUESTION)
    (again,) = PonderaCompressor(top_n=1).compress_documents(first[:1], QUESTION)
    assert before == DOCUMENTS
    assert again.id == "same"
    kept = {key: first[0].metadata[key] for key in ("row", "relevance_score")}
    assert again.metadata == kept | {
        "context_weight": 1.0,
        "pondera_number": 1,
        "pondera_sources": "[]",
        "pondera_version": "",
        "pondera_heading": "",
        "pondera_lacking": "",
        "pondera_weak": False,
    }
    assert (
        type(again.metadata["relevance_score"]) is type(again.metadata["context_weight"]) is float
    )


def test_accepts_langchain_scorers_and_embeddings():
    embeddings, encoder = LocalEmbeddings(), LocalCrossEncoder()
    retrieved = InMemoryVectorStore.from_texts(PASSAGES, embeddings).similarity_search(QUESTION, 50)
    for scorer in (encoder, CrossEncoderReranker(model=encoder), SortingReranker()):
        compressor = PonderaCompressor(top_n=2, scorer=scorer, embedder=embeddings)
        assert compressor.compress_documents(retrieved, QUESTION)[1].page_content == PASSAGES[1]


def test_options_are_validated_and_survive_copying():
    with pytest.raises(ValueError, match="topn"):
        PonderaCompressor(topn=3)
    with pytest.raises(ValueError, match="no 'score' in its metadata"):
        PonderaCompressor(score_key="score").compress_documents(DOCUMENTS, QUESTION)
    assert PonderaCompressor(top_n=0).compress_documents(DOCUMENTS, QUESTION) == []
    assert PonderaCompressor(scorer="x", embedder="x").compress_documents([], QUESTION) == []
    compressor = PonderaCompressor(top_n=2)
    expected = compressor.compress_documents(DOCUMENTS, QUESTION)
    dumped = PonderaCompressor(**compressor.model_dump())
    for clone in (
        copy.deepcopy(compressor),
        pickle.loads(pickle.dumps(compressor)),
        dumped,
        compressor,
    ):
        assert clone.compress_documents(DOCUMENTS, QUESTION) == expected


@pytest.mark.parametrize(
    "options",
    [{}, {"scorer": None}, {"score_key": "score"}, {"method": TopK()}, {"diagnostics": True}],
    ids=str,
)
def test_metadata_is_flat_and_checkpoint_serializable(options):
    inputs = [Document(text, metadata={"score": len(text)}) for text in PASSAGES]
    selected = PonderaCompressor(top_n=3, **options).compress_documents(inputs, QUESTION)
    for document in selected:
        added_keys = document.metadata.keys() - {"score", "relevance_score", "context_weight"}
        assert ("pondera_gain" in added_keys) == ("diagnostics" in options)
        assert all(key.startswith("pondera_") for key in added_keys)
        assert 0 <= document.metadata["relevance_score"] <= 1
        assert {type(value) for value in document.metadata.values()} <= {float, int, bool, str}
    assert sum(document.metadata["context_weight"] for document in selected) == pytest.approx(1)
    serializer = JsonPlusSerializer()
    assert serializer.loads_typed(serializer.dumps_typed(selected)) == selected


def test_score_key_replaces_scorer():
    inputs = [
        Document(text, metadata={"score": np.float32(index == 3)})
        for index, text in enumerate(PASSAGES)
    ]
    compressor = PonderaCompressor(top_n=1, score_key="score", method=TopK())
    assert compressor.compress_documents(inputs, QUESTION)[0].page_content == PASSAGES[3]


def test_stateful_documents_keep_their_class_and_vectors_are_reused():
    embeddings = LocalEmbeddings()

    class StatefulDocument(Document):
        """The fields of the class that `EmbeddingsFilter` returns, from langchain-community."""

        state: dict

    inputs = [
        StatefulDocument(text, state={"embedded_doc": vector})
        for text, vector in zip(PASSAGES, embeddings.embed_documents(PASSAGES), strict=True)
    ]
    compressor = PonderaCompressor(top_n=2, embedder=embeddings)
    compressor.select([Document("Ready.")], "Ready?")  # measures the embedder's scale
    embeddings.embed_documents = embed = Mock(wraps=embeddings.embed_documents)
    first, _ = compressor.compress_documents(inputs, QUESTION)
    assert [len(call.args[0]) for call in embed.call_args_list] == [1, 1]  # a sample, the query
    (original,) = (item for item in inputs if first.page_content == item.page_content)
    assert type(first) is type(original) is not Document
    assert first.state.keys() == original.state.keys()
    assert first.state is not original.state


def test_retriever_works_in_dynamic_prompt_middleware():
    retriever = PonderaRetriever(
        retriever=ALL_DOCUMENTS_RETRIEVER, compressor=PonderaCompressor(top_n=2)
    )
    prompts = []

    @dynamic_prompt
    def with_context(request):
        question = next(
            message for message in reversed(request.messages) if message.type == "human"
        )
        prompts.append(format_documents(retriever.invoke(question.text)))
        return prompts[-1]

    call = AIMessage("", tool_calls=[{"name": "clock", "args": {}, "id": "1"}])
    history = [HumanMessage(QUESTION), call, ToolMessage("noon", tool_call_id="1")]
    create_agent(ParrotFakeChatModel(), middleware=[with_context]).invoke({"messages": history})
    assert prompts == [format_context(ContextSelector(top_n=2).select(QUESTION, PASSAGES))]


@pytest.mark.parametrize("trim", [False, True])
def test_formatted_documents_fit_max_tokens(trim):
    style = PromptStyle(order="ends")
    inputs = [Document(text, metadata={"source": "guides/harbour.md"}) for text in PASSAGES]
    selected = PonderaCompressor(max_tokens=110, trim=trim, style=style).compress_documents(
        inputs, QUESTION
    )
    assert 60 < estimate_tokens(format_documents(selected, style)) <= 110
    assert all(("pondera_spans" in document.metadata) == trim for document in selected)


def test_formatters_reject_unweighted_documents():
    with pytest.raises(ValueError, match="Document 0 has no context_weight"):
        format_documents(DOCUMENTS)
    chain = create_stuff_documents_chain(
        ParrotFakeChatModel(), PROMPT, document_prompt=document_prompt()
    )
    with pytest.raises(ValueError, match="context_weight"):
        chain.invoke({"context": DOCUMENTS})


def test_package_imports_only_langchain_core():
    packages = "{'langchain', 'langchain_classic', 'langgraph', 'llama_index', 'torch'}"
    code = f"import langchain_pondera, sys; print({packages} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


class ProbabilityScorer(BaseCrossEncoder):
    def score(self, text_pairs):
        return [0.9 if "Dogs" in text else 0.01 for _, text in text_pairs]


def test_probabilities_are_not_read_as_logits():
    with pytest.raises(ModelError, match=r"ProbabilityScorer failed.*scorer_scale"):
        PonderaCompressor(scorer=ProbabilityScorer()).compress_documents(DOCUMENTS, "Dogs?")
    compressor = PonderaCompressor(
        scorer=ProbabilityScorer(), scorer_scale="probability", min_relevance=0.5
    )
    assert [
        document.page_content for document in compressor.compress_documents(DOCUMENTS, "Dogs?")
    ] == PASSAGES[9:]


def test_distances_are_rejected_as_scores():
    store = InMemoryVectorStore.from_texts(PASSAGES, LocalEmbeddings())
    retrieved = store.similarity_search_with_score(QUESTION, 8)
    inputs = [
        Document(item.page_content, metadata={"score": 2 - 2 * similarity})
        for item, similarity in retrieved
    ]
    for documents in (inputs, inputs[::2] + inputs[1::2]):
        with pytest.raises(ValueError, match="look like distances"):
            PonderaCompressor(score_key="score").compress_documents(documents, QUESTION)


def test_cross_encoder_subclass_override_is_called():
    class HuggingFaceCrossEncoder(BaseCrossEncoder):
        """Has the interface of the LangChain class of the same name."""

        def __init__(self, model_name):
            self.client = import_module("sentence_transformers").CrossEncoder(model_name)

        def score(self, text_pairs):
            return self.client.predict(text_pairs)

    class OverridingCrossEncoder(HuggingFaceCrossEncoder):
        def score(self, text_pairs):
            return [9.0 if "Dogs" in text else -9.0 for _, text in text_pairs]

    compressor = PonderaCompressor(
        scorer=OverridingCrossEncoder(model_name=DEFAULT_SCORER), top_n=1
    )
    assert compressor.compress_documents(DOCUMENTS, QUESTION)[0].page_content == PASSAGES[9]


def test_a_reranker_may_omit_documents_and_drop_their_metadata():
    class FilteringReranker(BaseDocumentCompressor):
        def compress_documents(self, documents, query, callbacks=None):
            kept = [item.page_content for item in documents if "Dogs" in item.page_content]
            return [Document(text, metadata={"id": 0, "relevance_score": 0.9}) for text in kept]

    (selected,) = PonderaCompressor(
        scorer=FilteringReranker(), min_relevance=0.01
    ).compress_documents(DOCUMENTS, "Dogs?")
    assert (selected.page_content, selected.metadata["row"]) == (PASSAGES[9], 9)


@pytest.mark.parametrize(
    "options", [{"scorer_scale": "logit"}, {"score_key": "score", "scorer": DEFAULT_SCORER}]
)
def test_ineffective_option_is_rejected(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        PonderaCompressor(**options)


def test_selector_is_cached_until_an_option_changes():
    compressor = PonderaCompressor(top_n=1)
    compressor.warm_up()
    assert compressor.selector is compressor.selector
    assert compressor.model_copy(update={"top_n": 2}).selector.top_n == 2
    assert compressor.selector.top_n == 1
    assert compressor == PonderaCompressor(top_n=1)


@pytest.mark.parametrize("call", ["invoke", "ainvoke"])
def test_selection_is_reported_as_a_child_run(call):
    collector = RunCollectorCallbackHandler()
    result = getattr(PonderaRetriever(retriever=ALL_DOCUMENTS_RETRIEVER), call)(
        QUESTION, {"callbacks": [collector]}
    )
    selected = asyncio.run(result) if call == "ainvoke" else result
    _, run, *_ = collector.traced_runs[0].child_runs
    assert (run.name, run.outputs["documents"]) == ("PonderaCompressor", selected)
    assert run.outputs["passes"]["scorer"] == len(PASSAGES)


def test_document_prompt_explains_weights_once_and_shows_sources():
    inputs = [
        Document(text, metadata={"source": "guide.md"} if index else {})
        for index, text in enumerate(PASSAGES)
    ]
    selected = PonderaCompressor(top_n=2).compress_documents(inputs, QUESTION)
    first, second = (format_document(item, document_prompt()) for item in selected)
    assert first.startswith(PromptStyle().explanation)
    assert re.match(r'\[2\] weight: \d+%, source: "guide.md"', second)
    assert format_documents([]) == "No passages are shown."


@pytest.mark.parametrize(
    "block",
    [
        {"type": "file", "url": "https://example.com/a.pdf"},
        {"type": "audio", "url": "https://example.com/a.mp3"},
        {"type": "image", "file_id": "file-1"},
        {"type": "video", "base64": "AAAA", "mime_type": "video/mp4"},
        {"type": "text-plain", "text": "A note on bread.", "mime_type": "text/plain"},
    ],
    ids=lambda block: block["type"],
)
def test_attachments_in_history_are_ignored(block):
    compressor, text = PonderaCompressor(top_n=3), "Tell me about the night ferry."
    message = HumanMessage([{"type": "text", "text": text}, block])
    actual, expected, without_history = (
        compressor.select(DOCUMENTS, "And who built it?", history=history)
        for history in ([message], [("user", text)], None)
    )
    assert actual == expected != without_history


@pytest.mark.parametrize(
    "tool_call",
    [
        AIMessage("Rye bread.", tool_calls=[{"name": "search", "args": {}, "id": "1"}]),
        AIMessage(["Rye bread.", {"type": "tool_use", "name": "search", "input": {}, "id": "1"}]),
    ],
)
def test_tool_calls_and_results_in_history_are_ignored(tool_call):
    compressor, history = PonderaCompressor(top_n=3), [HumanMessage("Tell me about the ferry.")]
    tool_messages = [tool_call, ToolMessage("The market sells bread.", tool_call_id="1")]
    assert compressor.select(
        DOCUMENTS, "And who built it?", history=history + tool_messages
    ) == compressor.select(DOCUMENTS, "And who built it?", history=history)


@pytest.mark.parametrize("serialize", [Document.model_dump, Document.to_json])
def test_seen_accepts_serialized_documents(serialize):
    compressor = PonderaCompressor(top_n=1)
    first = compressor.compress_documents(DOCUMENTS, QUESTION)
    context = compressor.select(DOCUMENTS, QUESTION, seen=list(map(serialize, first)))
    assert [item.text for item in context.dropped if item.reason == "seen"] == [
        first[0].page_content
    ]
    with pytest.raises(TypeError, match=r"entry of seen.*got int"):
        compressor.select(DOCUMENTS, QUESTION, seen=[1])


def test_empty_result_from_a_checkpoint_gets_a_generic_line():
    class State(TypedDict):
        documents: list

    documents = PonderaCompressor().compress_documents(DOCUMENTS, QUESTION, seen=DOCUMENTS)
    assert format_documents(documents) == "The best match for the question was already shown."
    builder = StateGraph(State).add_node("select", lambda state: {"documents": documents})
    graph = builder.set_entry_point("select").compile(checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "1"}}
    graph.invoke({"documents": []}, config)
    restored = graph.get_state(config).values["documents"]
    assert format_documents(restored) == "No passages are shown."
