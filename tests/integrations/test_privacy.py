"""History, excluded metadata and other items' metadata reach no model and no callback."""

import asyncio

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.prompts import format_document
from langchain_core.runnables import RunnableLambda
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.span_handlers import SimpleSpanHandler
from llama_index.core.llms import ChatMessage
from llama_index.core.schema import MetadataMode, NodeWithScore, TextNode

import langchain_pondera as lc
import llama_index_pondera as li
from pondera import PromptStyle, format_context
from word_vectors import embed_words

pytestmark = pytest.mark.models

BONUS_QUESTION = "What is the annual bonus?"
BONUS = "The annual bonus for engineers is {} percent of salary, paid in March."
BONUS_METADATA = [
    {"source": "public/bonus.md", "acl": "all"},
    {"source": "hr-only/bonus.md", "acl": "hr"},
]
SECRET_METADATA = {
    "auth_header": "Bearer abc123",
    "owner_email": "kim@example.com",
    "birth": "1980-02-03",
}
TURN = "And for contractors?"
HISTORY = [("user", "My badge PIN is x7731x. Do employees get a laptop?"), ("assistant", "Yes.")]
LAPTOPS = ["Employees get a laptop.", "Contractors bring their own laptop."]


class RecordingModel:
    """A hosted scorer and embedder."""

    scale = "logit"

    def __init__(self):
        self.texts = []

    def score(self, query, texts):
        self.texts += texts
        return [len(set(query.split()) & set(text.split())) - 2.0 for text in texts]

    def embed_query(self, text):
        return embed_words(text)

    def embed_documents(self, texts):
        self.texts += texts
        return list(map(embed_words, texts))


def select_nodes(nodes, query, **options):
    inputs = [NodeWithScore(node=node) for node in nodes]
    return li.PonderaPostprocessor(**options).postprocess_nodes(inputs, query_str=query)


def test_document_contains_nothing_of_a_near_duplicate():
    documents = [
        Document(BONUS.format(percent), metadata=metadata)
        for percent, metadata in zip((5, 22), BONUS_METADATA, strict=True)
    ]
    selected = lc.PonderaCompressor().compress_documents(documents, BONUS_QUESTION)
    (public,) = (item for item in selected if item.metadata["acl"] == "all")
    assert public.page_content == BONUS.format(5)
    assert "hr-only" not in str(public)
    prompts = [format_document(item, lc.document_prompt(source=False)) for item in selected]
    prompts.append(lc.format_documents(selected, PromptStyle(template="{text}")))
    assert "bonus.md" not in " ".join(prompts)


def test_node_contains_nothing_of_a_near_duplicate():
    nodes = [
        TextNode(text=BONUS.format(percent), metadata=metadata)
        for percent, metadata in zip((5, 22), BONUS_METADATA, strict=True)
    ]
    (public,) = (n for n in select_nodes(nodes, BONUS_QUESTION) if n.metadata["acl"] == "all")
    assert "22 percent" not in public.to_json()
    assert "hr-only" not in public.to_json()


def test_node_shows_only_the_source_of_an_equal_text():
    nodes = [TextNode(text=BONUS.format(5), metadata=metadata) for metadata in BONUS_METADATA]
    (node,) = select_nodes(nodes, BONUS_QUESTION, top_n=1)
    assert node.get_content(MetadataMode.ALL).count("acl") == 1
    for index, node in enumerate(nodes):
        node.metadata = {"source": f"{index}.md", "url": f"https://example.com/{index}"}
    (node,) = select_nodes(nodes, BONUS_QUESTION, top_n=1)
    assert {node.metadata["source"], node.metadata["same_text_in"]} == {"0.md", "1.md"}
    assert node.to_json().count("example.com") == 1


@pytest.mark.parametrize("also_from_embedding", [False, True])
@pytest.mark.parametrize("is_text_equal", [False, True])
@pytest.mark.parametrize(
    ("key", "values", "options"),
    [
        ("page_label", ["x81", "x82"], {}),
        ("source", ["docs/81.0/x8.md", "docs/82.0/x8.md"], {}),
        ("title", ["x81", "x82"], {}),
        ("version", ["81.0", "82.0"], {}),
        ("modified", ["2081-01-01", "2082-01-01"], {"version_key": "modified"}),
    ],
)
def test_excluded_metadata_is_in_no_prompt(
    key, values, options, is_text_equal, also_from_embedding
):
    nodes = [
        TextNode(
            text=BONUS.format(5 if is_text_equal else percent),
            metadata={"source": "bonus.md", key: value},
            excluded_llm_metadata_keys=[key],
            excluded_embed_metadata_keys=[key] * also_from_embedding,
        )
        for percent, value in zip((5, 6), values, strict=True)
    ]
    style = PromptStyle(weights="word", template=f"{{text}} {{source}} {{metadata[{key}]}}")
    postprocessor = li.PonderaPostprocessor(top_n=1, style=PromptStyle(weights="word"), **options)
    inputs = [NodeWithScore(node=node) for node in nodes]
    (selected,) = postprocessor.postprocess_nodes(inputs, query_str=BONUS_QUESTION)
    context = postprocessor.select(inputs, BONUS_QUESTION)
    assert selected.metadata[key] in values
    for prompt in (
        selected.node.get_metadata_str(MetadataMode.LLM),
        str(li.to_content_blocks([selected])),
        format_context(context),
        format_context(context, style),
    ):
        assert "8" not in prompt


def test_hosted_models_get_only_the_page_content():
    model = RecordingModel()
    texts = ["Send it to the front desk.", "The cafe opens at nine."]
    documents = [Document(texts[0], metadata=SECRET_METADATA), Document(texts[1])]
    compressor = lc.PonderaCompressor(scorer=model, embedder=model, top_n=2)
    compressor.compress_documents(documents, "Where do I send the email by 5?")
    assert set(texts) <= set(model.texts)
    assert not any(value in text for value in SECRET_METADATA.values() for text in model.texts)


@pytest.mark.parametrize("role", ["scorer", "embedder"])
def test_hosted_models_get_the_embed_content_of_nodes(role):
    model = RecordingModel()
    nodes = [
        TextNode(
            text=text,
            metadata={"team": "Post room", **SECRET_METADATA},
            excluded_embed_metadata_keys=list(SECRET_METADATA),
        )
        for text in ("Send it to the front desk.", "The cafe opens at nine.")
    ]
    query = "Where do I send the email by 5?"
    options = {"top_n": 2, "scorer": None} | {role: model}
    selected = select_nodes(nodes, query, **options)
    select_nodes([item.node for item in selected], query, **options)
    sent = {text for text in model.texts if any(node.text in text for node in nodes)}
    assert sent == {node.get_content(MetadataMode.EMBED) for node in nodes}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("search_fails", [False, True])
def test_history_is_in_no_langchain_callback_or_result(is_async, search_fails):
    events, queries = [], []

    class Recorder(BaseCallbackHandler):
        def record(self, *arguments, **keywords):
            events.append((arguments, keywords))

        on_chain_start = on_chain_end = on_chain_error = record
        on_retriever_start = on_retriever_end = on_retriever_error = record

    def search(query):
        queries.append(query)
        if search_fails and query != TURN:
            raise ValueError(f"Invalid query: {query}")
        return list(map(Document, LAPTOPS))

    retriever = lc.PonderaRetriever(retriever=RunnableLambda(search)).history_aware()
    arguments = {"input": TURN, "chat_history": HISTORY}, {"callbacks": [Recorder()]}
    result = (
        asyncio.run(retriever.ainvoke(*arguments)) if is_async else retriever.invoke(*arguments)
    )
    assert "x7731x" in queries[1]
    assert "confidence" in repr(events)
    assert "x7731x" not in repr((events, result))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("in_bundle", [False, True])
def test_history_is_in_no_llama_index_event_or_span(is_async, in_bundle, monkeypatch):
    records = []

    class EventRecorder(BaseEventHandler):
        def handle(self, event, **keywords):
            records.append((event, vars(getattr(event, "query", event))))

    class SpanRecorder(SimpleSpanHandler):
        def new_span(self, id_, bound_args, *arguments, **keywords):
            records.append((bound_args, vars(bound_args.arguments["query_bundle"])))
            return super().new_span(id_, bound_args, *arguments, **keywords)

    monkeypatch.setattr(get_dispatcher(), "event_handlers", [EventRecorder()])
    monkeypatch.setattr(get_dispatcher(), "span_handlers", [SpanRecorder()])
    history = [ChatMessage(text, role=role) for role, text in HISTORY]
    bundle = li.PonderaQuery(TURN, history=history if in_bundle else None)
    keywords = {} if in_bundle else {"history": history}
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in LAPTOPS]
    postprocessor = li.PonderaPostprocessor()
    if is_async:
        result = asyncio.run(postprocessor.apostprocess_nodes(nodes, bundle, **keywords))
    else:
        result = postprocessor.postprocess_nodes(nodes, bundle, **keywords)
    assert len(records) == 3
    assert "x7731x" not in repr((records, result))
