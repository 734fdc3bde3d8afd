"""A filter in the config of a call reaches the inner retriever."""

import asyncio

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.runnables import ConfigurableField, RunnableLambda, RunnablePassthrough
from langchain_core.tools import create_retriever_tool
from langchain_core.vectorstores import InMemoryVectorStore

from langchain_pondera import PonderaCompressor, PonderaRetriever

pytestmark = pytest.mark.models

QUESTION = "What is my salary?"
SALARIES = {"ann": "Ann's salary is 100 crowns.", "bob": "Bob's salary is 200 crowns."}


@pytest.fixture(scope="module")
def retriever():
    documents = [Document(text, metadata={"user": user}) for user, text in SALARIES.items()]
    store = InMemoryVectorStore.from_documents(documents, DeterministicFakeEmbedding(size=8))
    inner = store.as_retriever().configurable_fields(search_kwargs=ConfigurableField(id="search"))
    return PonderaRetriever(retriever=inner, compressor=PonderaCompressor(top_n=2))


def make_config(user):
    return {"configurable": {"search": {"filter": lambda item: item.metadata["user"] == user}}}


CALLS = {
    "invoke": lambda retriever, config: retriever.invoke(QUESTION, config),
    "ainvoke": lambda retriever, config: asyncio.run(retriever.ainvoke(QUESTION, config)),
    "batch": lambda retriever, config: retriever.batch(
        [QUESTION] * 2, [make_config("nobody"), config]
    )[1],
    "abatch": lambda retriever, config: asyncio.run(
        retriever.abatch([QUESTION] * 2, [make_config("nobody"), config])
    )[1],
    "stream": lambda retriever, config: next(retriever.stream(QUESTION, config)),
    "with_config": lambda retriever, config: retriever.with_config(config).invoke(QUESTION),
    "chain": lambda retriever, config: (RunnablePassthrough() | retriever).invoke(QUESTION, config),
    "inherited": lambda retriever, config: RunnableLambda(
        lambda query: retriever.invoke(query)
    ).invoke(QUESTION, config),
    "nested": lambda retriever, config: PonderaRetriever(retriever=retriever).invoke(
        QUESTION, config
    ),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("user", SALARIES)
def test_config_filter_applies_to_every_call_style(retriever, call, user):
    assert [item.page_content for item in CALLS[call](retriever, make_config(user))] == [
        SALARIES[user]
    ]


def test_config_filter_applies_in_retriever_tool(retriever):
    tool = create_retriever_tool(retriever, "search", "Search.")
    assert tool.invoke(QUESTION, make_config("bob")) == SALARIES["bob"]


def test_config_specs_of_inner_retriever_are_exposed(retriever):
    assert [spec.id for spec in retriever.config_specs] == ["search"]
