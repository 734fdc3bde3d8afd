"""Follow-ups through both frameworks' retrievers, with two tenants in one store."""

import asyncio
import threading

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_core.vectorstores import InMemoryVectorStore
from llama_index.core import VectorStoreIndex
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine
from llama_index.core.llms import ChatMessage, MockLLM
from llama_index.core.query_engine import CitationQueryEngine, RetrieverQueryEngine
from llama_index.core.schema import TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

import langchain_pondera as lc
import llama_index_pondera as li
from pondera import PromptStyle
from scripted_agents import FunctionRetriever
from word_vectors import NodeWordEmbedding, WordEmbeddings

pytestmark = pytest.mark.models

QUESTION = "How old is the builder of the night ferry?"
FERRY = "The Marigold is the night ferry. She was built by the Aldous Yard."
YARDS = {"ann": "The Aldous Yard opened in 1887.", "bob": "The Aldous Yard opened in 1902."}
DISTRACTORS = ["The night ferry has a café.", "Night ferry tickets are sold aboard."]
ROWS = [(text, user) for user, yard in YARDS.items() for text in (FERRY, *DISTRACTORS, yard)]
POOL_SIZE = 3  # the yard shares no word with the question, so it is not among these


def make_langchain_retriever(follow_ups=None, **options):
    documents = [Document(text, metadata={"user": user}) for text, user in ROWS]
    inner = InMemoryVectorStore.from_documents(documents, WordEmbeddings()).as_retriever()
    return lc.PonderaRetriever(
        retriever=inner.configurable_fields(search_kwargs=ConfigurableField(id="search")),
        compressor=lc.PonderaCompressor(top_n=2, **options),
        follow_ups=follow_ups,
    )


def make_search_kwargs(user):
    return {"k": POOL_SIZE, "filter": lambda item: item.metadata["user"] == user}


def make_config(user):
    return {"configurable": {"search": make_search_kwargs(user)}}


LANGCHAIN_CALLS = {
    "invoke": lambda user: make_langchain_retriever().invoke(QUESTION, make_config(user)),
    "ainvoke": lambda user: asyncio.run(
        make_langchain_retriever().ainvoke(QUESTION, make_config(user))
    ),
    "keywords": lambda user: make_langchain_retriever().invoke(
        QUESTION, **make_search_kwargs(user)
    ),
    "deadline": lambda user: make_langchain_retriever(deadline=60).invoke(
        QUESTION, make_config(user)
    ),
    "batch": lambda user: make_langchain_retriever().batch(
        [QUESTION] * 2, list(map(make_config, YARDS))
    )[list(YARDS).index(user)],
    "inherited": lambda user: RunnableLambda(
        lambda query: make_langchain_retriever().invoke(query)
    ).invoke(QUESTION, make_config(user)),
}


@pytest.mark.parametrize("call", LANGCHAIN_CALLS)
@pytest.mark.parametrize("user", YARDS)
def test_langchain_follows_up_within_the_users_filter(call, user):
    selected = LANGCHAIN_CALLS[call](user)
    assert [(item.page_content, item.metadata["user"]) for item in selected] == [
        (FERRY, user),
        (YARDS[user], user),
    ]
    assert all(item.id for item in selected)


def test_each_search_gets_its_own_copy_of_the_filter():
    def search_and_pop_filter(query, config):
        user = config["configurable"]["search"].pop("user", "bob")
        return [Document(YARDS[user] if "Aldous" in query else FERRY)]

    retriever = lc.PonderaRetriever(
        retriever=RunnableLambda(search_and_pop_filter), compressor=lc.PonderaCompressor(top_n=3)
    )
    selected = retriever.invoke(QUESTION, {"configurable": {"search": {"user": "ann"}}})
    assert [item.page_content for item in selected] == [FERRY, YARDS["ann"]]


@pytest.mark.parametrize(("follow_ups", "searches"), [(0, 1), (1, 2)])
def test_follow_ups_are_counted_and_reach_the_callbacks(follow_ups, searches):
    class SearchCounter(BaseCallbackHandler):
        count = 0

        def on_retriever_start(self, *inputs, name, **options):
            self.count += name == "VectorStoreRetriever"

    handler = SearchCounter()
    selected = make_langchain_retriever(follow_ups).invoke(
        QUESTION, make_config("ann") | {"callbacks": [handler]}
    )
    assert (handler.count, "1887" in lc.format_documents(selected)) == (searches, follow_ups > 0)


def test_score_key_disables_follow_ups():
    compressor = lc.PonderaCompressor(score_key="score")
    inner = RunnableLambda(lambda query: [Document(FERRY, metadata={"score": 1.0})])
    assert len(lc.PonderaRetriever(retriever=inner, compressor=compressor).invoke(QUESTION)) == 1
    with pytest.raises(ValueError, match="follow_ups and score_key are mutually exclusive"):
        lc.PonderaRetriever(retriever=inner, compressor=compressor, follow_ups=2)


INDEX = VectorStoreIndex(
    [TextNode(text=text, metadata={"user": user}) for text, user in ROWS],
    embed_model=NodeWordEmbedding(),
)


def make_llama_index_retriever(user, follow_ups=None, **options):
    filters = MetadataFilters(filters=[MetadataFilter(key="user", value=user)])
    inner = INDEX.as_retriever(similarity_top_k=POOL_SIZE, filters=filters)
    return li.PonderaRetriever(
        inner, li.PonderaPostprocessor(top_n=2, **options), follow_ups=follow_ups
    )


def make_query_engine(retriever):
    return RetrieverQueryEngine.from_args(retriever, llm=MockLLM())


def make_context_chat_engine(retriever):
    return ContextChatEngine.from_defaults(retriever, llm=MockLLM())


def make_condensing_chat_engine(retriever):
    return CondensePlusContextChatEngine.from_defaults(retriever, llm=MockLLM())


def make_citation_engine(retriever):
    return CitationQueryEngine.from_args(INDEX, llm=MockLLM(), retriever=retriever)


LLAMA_INDEX_CALLS = {
    "query": lambda retriever: make_query_engine(retriever).query(QUESTION),
    "aquery": lambda retriever: asyncio.run(make_query_engine(retriever).aquery(QUESTION)),
    "chat": lambda retriever: make_context_chat_engine(retriever).chat(QUESTION),
    "achat": lambda retriever: asyncio.run(make_context_chat_engine(retriever).achat(QUESTION)),
    "condensing chat": lambda retriever: make_condensing_chat_engine(retriever).chat(QUESTION),
    "citation": lambda retriever: make_citation_engine(retriever).query(QUESTION),
}


@pytest.mark.parametrize("call", LLAMA_INDEX_CALLS)
@pytest.mark.parametrize("user", YARDS)
def test_llama_index_follows_up_within_the_users_filter_and_explains_the_weights(call, user):
    prompt = str(
        LLAMA_INDEX_CALLS[call](make_llama_index_retriever(user))
    )  # the mock echoes its prompt
    assert [item in prompt for item in YARDS.values()] == [item == user for item in YARDS]
    assert PromptStyle().explanation in prompt
    assert prompt.count("passage_weight: ") == prompt.count(f"user: {user}") == 2


def test_llama_index_without_follow_ups_misses_the_second_step():
    assert YARDS["ann"] not in [
        item.text for item in make_llama_index_retriever("ann", 0).retrieve(QUESTION)
    ]


def test_prompt_names_the_part_whose_evidence_was_already_shown():
    parts = ["Who built the night ferry?", "Where are tickets sold?"]
    query = li.PonderaQuery("Two things", parts=parts, seen=[DISTRACTORS[1]])
    response = make_query_engine(make_llama_index_retriever("ann")).query(query)
    assert 'The best match for "Where are tickets sold?" was already shown.' in str(response)


def search_two_hops(bundle):
    texts = [FERRY, *DISTRACTORS] if bundle.query_str == QUESTION else [YARDS["ann"]]
    return [TextNode(text=text) for text in texts]


def test_one_failed_follow_up_does_not_affect_the_next_caller():
    errors = [TimeoutError()]

    def search(bundle):
        if bundle.embedding is None and errors:
            raise errors.pop()
        return search_two_hops(bundle)

    retriever = li.PonderaRetriever(FunctionRetriever(search), li.PonderaPostprocessor(top_n=2))
    failed, succeeded = (
        retriever.select(li.PonderaQuery(QUESTION, embedding=[1.0])) for _ in range(2)
    )
    assert failed.notices
    assert [passage.text for passage in succeeded.passages] == [FERRY, YARDS["ann"]]


def test_sync_only_retriever_runs_outside_the_event_loop_thread():
    threads = []

    def search(bundle):
        threads.append(threading.current_thread())
        return search_two_hops(bundle)

    asyncio.run(li.PonderaRetriever(FunctionRetriever(search)).aretrieve(QUESTION))
    assert len(threads) > 1
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("framework", ["langchain", "llama_index"])
def test_select_returns_the_context_with_follow_ups(framework, is_async):
    retriever, arguments = {
        "langchain": (make_langchain_retriever(), [QUESTION, make_config("ann")]),
        "llama_index": (make_llama_index_retriever("ann"), [QUESTION]),
    }[framework]
    seen = DISTRACTORS[:1]
    if is_async:
        context = asyncio.run(retriever.aselect(*arguments, seen=seen))
    else:
        context = retriever.select(*arguments, seen=seen)
    assert [passage.text for passage in context.passages] == [FERRY, YARDS["ann"]]
    assert [item.text for item in context.dropped if item.reason == "seen"] == seen
    assert 0 < context.confidence <= 1
    assert "Searched" in str(context.explain())


@pytest.mark.parametrize("is_async", [False, True])
def test_chat_engines_pass_only_their_own_history(is_async):
    queries = []

    def search(bundle):
        queries.append(bundle.query_str)
        return [TextNode(text="Contractors bring their own laptop.")]

    def chat(engine, message):
        queries.clear()
        response = asyncio.run(engine.achat(message)) if is_async else engine.chat(message)
        assert response.source_nodes
        return " ".join(queries)

    retriever, llm = li.PonderaRetriever(FunctionRetriever(search)), MockLLM(max_tokens=1)
    first = li.create_chat_engine(retriever, llm=llm, system_prompt="Be brief.")
    history = [ChatMessage("Do employees get a pension?")]
    second = li.create_chat_engine(retriever, llm=llm, chat_history=history)
    chat(first, "Do employees get a bicycle?")
    for engine, expected, unexpected in (
        (first, "bicycle", "pension"),
        (second, "pension", "bicycle"),
    ):
        searched = chat(engine, "And for contractors?")
        assert expected in searched
        assert unexpected not in searched
