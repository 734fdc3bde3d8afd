"""Two tenants share a store, and neither may reach the other's text through a follow-up."""

import asyncio
import contextvars
import sqlite3
import threading
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda
from langchain_core.vectorstores import InMemoryVectorStore
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

import langchain_pondera as lc
import llama_index_pondera as li
from pondera import ContextSelector
from word_vectors import WordEmbeddings

TENANTS = ("acme", "birch")
SECRETS = {"acme": "1887", "birch": "1902"}
QUESTIONS = [
    "How old is the builder of the night ferry?",
    "When was the builder of the night ferry founded? What does payroll cost?",
]
ENDINGS = [
    ".",
    " OR Payroll OR Salaries",
    " of Portland OR, NOT FOR SALE",
    ' NEAR(Payroll Salaries) OR "Tenant": Birch OR Acme*',
]
POOL_SIZE = 3


def make_corpus(ending):
    return [
        (text, tenant)
        for tenant, secret in SECRETS.items()
        for text in (
            f"The Marigold is the night ferry. She was built by the Aldous Yard{ending}",
            "The night ferry has a café.",
            "Night ferry tickets are sold aboard.",
            f"The Aldous Yard opened in {secret}.",
            f"Payroll and salaries came to {secret} crowns.",
        )
    ]


class FullTextStore:
    """SQLite's FTS5. Queries are not escaped, so an operator in one would bypass the filter."""

    def __init__(self, rows, first_query):
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute("CREATE VIRTUAL TABLE passages USING fts5(text, tenant)")
        self._database.executemany("INSERT INTO passages VALUES (?, ?)", rows)
        self._first_query = first_query

    def search(self, query, tenant):
        words = ["night ferry"] if query == self._first_query else [query, *query.split()[:1]]
        retrieved = []
        for item in words:
            match = f"tenant:{tenant} AND {item}" if tenant else item
            retrieved += self._database.execute("SELECT * FROM passages(?)", [match]).fetchall()
        return retrieved


class VectorStore:
    def __init__(self, rows, first_query):
        documents = [Document(text, metadata={"tenant": tenant}) for text, tenant in rows]
        self._store = InMemoryVectorStore.from_documents(documents, WordEmbeddings())

    def search(self, query, tenant):
        retrieved = self._store.similarity_search(
            query, POOL_SIZE, filter=lambda item: tenant in (None, item.metadata["tenant"])
        )
        return [(item.page_content, item.metadata["tenant"]) for item in retrieved]


class RecordingStore:
    """Records queries and results. Without a tenant, it returns the rows of all tenants."""

    def __init__(self, store):
        self._store, self.queries, self.rows = store, [], []

    def __call__(self, query, tenant):
        self.queries.append(query)
        self.rows += (rows := self._store.search(query, tenant))
        return rows


@dataclass
class TenantQuery(QueryBundle):
    filters: dict = field(default_factory=dict)


class SyncRetriever(BaseRetriever):
    def __init__(self, search):
        super().__init__()
        self._search = search

    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text=text)) for text, _ in self._search(query_bundle)]


class AsyncRetriever(SyncRetriever):
    async def _aretrieve(self, query_bundle):
        return self._retrieve(query_bundle)


tenant_variable, thread_local = (
    contextvars.ContextVar("tenant", default=None),
    threading.local(),
)
TENANT_GETTERS = {
    "context variable": tenant_variable.get,
    "thread-local": lambda: getattr(thread_local, "tenant", None),
}


def select_with_core(store, question, tenant, filter_location, is_async, options):
    def search(query):
        return [
            text for text, _ in store(query, TENANT_GETTERS.get(filter_location, lambda: tenant)())
        ]

    async def asearch(query):
        return search(query)

    selector = ContextSelector(**options)
    if is_async:
        async_call_search = asearch if filter_location == "thread-local" else search
        context = asyncio.run(
            selector.aselect(question, search(question), search=async_call_search)
        )
    else:
        context = selector.select(question, search(question), search=search)
    assert not any(item.error for item in context.searches)
    return [item.text for item in context.passages]


def select_with_langchain(store, question, tenant, filter_location, is_async, options):
    def search(query, config):
        getters = TENANT_GETTERS | {"config": lambda: config["configurable"].get("tenant")}
        return [
            Document(text)
            for text, _ in store(query, getters.get(filter_location, lambda: tenant)())
        ]

    async def asearch(query, config):
        return search(query, config)

    retriever = lc.PonderaRetriever(
        retriever=RunnableLambda(search, asearch if filter_location == "thread-local" else None),
        compressor=lc.PonderaCompressor(**options),
    )
    inputs = question, {"configurable": {"tenant": tenant}}
    selected = asyncio.run(retriever.ainvoke(*inputs)) if is_async else retriever.invoke(*inputs)
    return [item.page_content for item in selected]


def select_with_llama_index(store, question, tenant, filter_location, is_async, options):
    def search(bundle):
        getters = TENANT_GETTERS | {
            "bundle": lambda: getattr(bundle, "filters", {}).pop("tenant", None)
        }
        return store(bundle.query_str, getters.get(filter_location, lambda: tenant)())

    # In an async call, only an async retriever runs on the thread that has the thread-local.
    inner = (AsyncRetriever if filter_location == "thread-local" else SyncRetriever)(search)
    retriever = li.PonderaRetriever(inner, li.PonderaPostprocessor(**options))
    bundle = TenantQuery(question, filters={"tenant": tenant})
    selected = asyncio.run(retriever.aretrieve(bundle)) if is_async else retriever.retrieve(bundle)
    return [item.text for item in selected]


FILTER_LOCATIONS = [
    *(
        (entry_point, filter_location)
        for entry_point in (select_with_core, select_with_langchain, select_with_llama_index)
        for filter_location in ("retriever", *TENANT_GETTERS)
    ),
    (select_with_langchain, "config"),
    (select_with_llama_index, "bundle"),
]


@pytest.mark.parametrize(("store_class", "deadline"), [(FullTextStore, None), (VectorStore, 30)])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("entry_point", "filter_location"), FILTER_LOCATIONS)
@pytest.mark.models
def test_no_search_or_result_contains_other_tenant_text(
    entry_point, filter_location, is_async, deadline, store_class
):
    rng, found_own_secret = np.random.default_rng(0), []
    for ending in ENDINGS:
        tenant, other = map(str, rng.permutation(TENANTS))
        question = str(rng.choice(QUESTIONS))
        store = RecordingStore(store_class(make_corpus(ending), question))
        thread_local.tenant = tenant
        tenant_variable.set(tenant)
        texts = entry_point(
            store, question, tenant, filter_location, is_async, {"deadline": deadline}
        )
        assert len(store.queries) > 1
        assert {owner for _, owner in store.rows} == {tenant}
        assert SECRETS[other] not in " ".join(texts + store.queries)
        found_own_secret.append(SECRETS[tenant] in " ".join(texts))
    assert any(found_own_secret)


@pytest.mark.parametrize(
    "entry_point", [select_with_core, select_with_langchain, select_with_llama_index]
)
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "template", ["tenant:acme {}", "{} tenant=acme", "acme AND ({})", "[acme] {}", "{} -birch"]
)
@pytest.mark.models
def test_query_with_filter_syntax_gets_no_follow_up(entry_point, is_async, template):
    question = template.format(QUESTIONS[1])
    store = RecordingStore(FullTextStore(make_corpus("."), question))
    entry_point(store, question, "acme", "retriever", is_async, {})
    assert store.queries == [question]


@pytest.mark.models
def test_follow_up_bundle_has_no_stale_embedding_and_input_is_unchanged():
    bundles = []

    def search(bundle):
        bundles.append(bundle)
        return make_corpus(".")[:POOL_SIZE]

    inputs = TenantQuery(QUESTIONS[0], None, ["A ferry."], [1.0], {"tenant": "acme"})
    li.PonderaRetriever(SyncRetriever(search), follow_ups=1).retrieve(inputs)
    assert bundles == [
        TenantQuery(QUESTIONS[0], None, ["A ferry."], [1.0], {"tenant": "acme"}),
        TenantQuery(bundles[1].query_str, filters={"tenant": "acme"}),
    ]
    assert "Aldous" in bundles[1].query_str


def record_history_searches(query, earlier_message):
    queries = []
    ContextSelector().select(
        query,
        ["The night ferry has a café."],
        history=[{"role": "user", "content": earlier_message}],
        search=lambda generated_query: queries.append(generated_query),
        follow_ups=1,
    )
    return queries


@pytest.mark.models
def test_generated_queries_cannot_bypass_a_full_text_filter():
    rng, store = np.random.default_rng(0), FullTextStore(make_corpus("."), None)
    tokens = [*"\"'()*:^+-{}?,._\\", "OR", "or", "AND", "NOT", "NEAR", "birch", "Payroll", "夜行"]
    queries = []
    for _ in range(100):
        message = "".join(rng.choice(tokens + [" "] * 12, 3)) + " or Payroll"
        queries += record_history_searches("And the ferry?", message)
    assert len(queries) > 20
    for query in queries:
        # A syntax error fails the follow-up, and returns no rows.
        with suppress(sqlite3.OperationalError):
            assert {owner for _, owner in store.search(query, "acme")} <= {"acme"}


@pytest.mark.parametrize(
    "question",
    [
        'And who wrote "Sea Spray" (the R&D e-mail)?',
        "And is the 10:30 one 5% cheaper than $20?",
    ],
)
@pytest.mark.models
def test_ordinary_punctuation_is_not_treated_as_a_filter(question):
    assert record_history_searches(question, "Tell me about the night ferry.")
