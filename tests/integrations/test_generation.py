import asyncio

import pytest
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode

from langchain_pondera import PonderaCompressor, WeightedGenerator, format_documents
from llama_index_pondera import PonderaPostprocessor, WeightedSynthesizer
from pondera import Entry, PromptStyle
from pondera.generation import generate_with_weights
from tiny_readers import Recorder, create_model, create_tokenizer

pytestmark = pytest.mark.models

QUESTION = "When does the ferry leave?"
PASSAGES = [
    ("The ferry leaves at noon.", {"source": "timetable.md", "trust": 4}),
    ("I think that the ferry leaves the pier at dawn.", {"source": "forum.md", "trust": 1}),
]


@pytest.fixture(scope="module")
def reader():
    """Generation is restricted to letters, which the streamer emits one by one."""
    tokenizer = create_tokenizer()
    allowed_ids = tokenizer.encode("abcdefghijklmnopqrstuvwxyz")
    return {
        "model": create_model(),
        "tokenizer": tokenizer,
        "max_new_tokens": 16,
        "prefix_allowed_tokens_fn": lambda *_: allowed_ids,
    }


def compute_expected_answer(reader, passages):
    entries = [Entry(text, data["context_weight"], data["source"]) for text, data in passages]
    weighted, plain = (
        generate_with_weights(**reader, question=QUESTION, context=entries, **options)
        for options in ({}, {"strength": 0})
    )
    assert weighted != plain
    return weighted


async def collect_chunks(stream):
    return [chunk async for chunk in stream]


def retrieve_documents(question):
    documents = [Document(text, metadata=metadata) for text, metadata in PASSAGES]
    return PonderaCompressor(top_n=2, prior_key="trust").compress_documents(documents, question)


class StaticRetriever(BaseRetriever):
    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text=text, metadata=data)) for text, data in PASSAGES]


def create_query_engine(reader, **options):
    return RetrieverQueryEngine(
        StaticRetriever(),
        WeightedSynthesizer(**reader, **options),
        node_postprocessors=[PonderaPostprocessor(top_n=2, prior_key="trust")],
    )


def test_langchain_chain_invokes_and_streams(reader):
    documents = retrieve_documents(QUESTION)
    expected = compute_expected_answer(reader, [(d.page_content, d.metadata) for d in documents])
    inputs = {"context": RunnableLambda(retrieve_documents), "question": RunnablePassthrough()}
    chain = inputs | WeightedGenerator(**reader)
    assert chain.invoke(QUESTION) == expected
    assert asyncio.run(chain.ainvoke(QUESTION)) == expected
    assert chain.batch([QUESTION] * 2) == [expected] * 2
    assert list(chain.stream(QUESTION)) == list(expected)
    assert asyncio.run(collect_chunks(chain.astream(QUESTION))) == list(expected)


def test_langchain_callbacks_receive_the_answer(reader):
    collector = RunCollectorCallbackHandler()
    generator = WeightedGenerator(**reader, question_key="input").bind(max_new_tokens=3)
    inputs = {"input": QUESTION, "context": retrieve_documents(QUESTION)}
    answer = generator.invoke(inputs, {"callbacks": [collector]})
    list(generator.stream(inputs, {"callbacks": [collector]}))
    assert len(answer) == 3
    assert [run.outputs for run in collector.traced_runs] == [{"output": answer}] * 2


@pytest.mark.parametrize("question", [QUESTION, "Who painted the cathedral?", None])
def test_langchain_prompt_contains_the_formatted_documents(reader, question):
    documents, recorder = retrieve_documents(question) if question else [], Recorder()
    style = PromptStyle(weights="word")
    generator = WeightedGenerator(**reader, style=style, logits_processor=[recorder])
    generator.invoke({"question": QUESTION, "context": documents})
    assert format_documents(documents, style) in reader["tokenizer"].decode(recorder.input_ids[0])


def test_langchain_stream_stops_generation_when_closed(reader):
    recorder = Recorder()
    generator = WeightedGenerator(**reader).bind(max_new_tokens=500, logits_processor=[recorder])
    stream = generator.stream({"question": QUESTION, "context": []})
    next(stream)
    stream.close()
    step_count = len(recorder.logits)
    generator.invoke({"question": QUESTION, "context": []}, max_new_tokens=30, logits_processor=[])
    assert len(recorder.logits) == step_count < 500


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        (QUESTION, ValueError, "keys 'question' and 'context', got str"),
        ({"input": QUESTION, "context": []}, ValueError, "keys 'question' and 'context'"),
        ({"question": QUESTION, "context": "text"}, TypeError, "list of documents"),
        ({"question": QUESTION, "context": [Document("text")]}, ValueError, "no context_weight"),
    ],
)
def test_langchain_invalid_inputs_raise(reader, inputs, error, message):
    with pytest.raises(error, match=message):
        WeightedGenerator(**reader).invoke(inputs)


def test_llama_index_engine_queries_and_streams(reader):
    response = create_query_engine(reader).query(QUESTION)
    expected = compute_expected_answer(
        reader, [(n.text, n.metadata) for n in response.source_nodes]
    )
    assert response.response == expected
    assert asyncio.run(create_query_engine(reader).aquery(QUESTION)).response == expected

    engine = create_query_engine(reader, streaming=True)

    async def collect_response():
        return await collect_chunks((await engine.aquery(QUESTION)).async_response_gen())

    assert list(engine.query(QUESTION).response_gen) == list(expected)
    assert asyncio.run(collect_response()) == list(expected)


def test_llama_index_hidden_metadata_stays_out_of_the_prompt(reader):
    nodes, recorder = StaticRetriever().retrieve(QUESTION), Recorder()
    nodes[0].node.excluded_llm_metadata_keys = ["source"]
    nodes = PonderaPostprocessor(top_n=2).postprocess_nodes(nodes, query_str=QUESTION)
    WeightedSynthesizer(**reader).synthesize(QUESTION, nodes, logits_processor=[recorder])
    prompt = reader["tokenizer"].decode(recorder.input_ids[0])
    assert "forum.md" in prompt
    assert "timetable.md" not in prompt


def test_llama_index_passages_without_weights_raise(reader):
    synthesizer = WeightedSynthesizer(**reader)
    with pytest.raises(ValueError, match="no context_weight"):
        synthesizer.synthesize(QUESTION, StaticRetriever().retrieve(QUESTION))
    with pytest.raises(ValueError, match="text_chunks have no weights"):
        synthesizer.get_response(QUESTION, ["The ferry leaves at noon."])
