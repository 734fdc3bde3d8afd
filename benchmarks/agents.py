"""The search tool against a stateless reranking tool, and the time that the adapters add."""

import asyncio
import statistics
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import create_retriever_tool
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage, MockLLM
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.utils import get_tokenizer
from llama_index.core.workflow import Context

import langchain_pondera as lc
import llama_index_pondera as li
from corpora import Corpus
from pondera import ContextSelector, TopK
from pondera.evaluation.data.store import StoredSelector
from sets import Compressor, main, sample_evenly

CONVERSATION_COUNT = 60
REPORT_INTERVAL = 5
POOL_SIZE = 25
TOP_N = 5
MAX_TURNS = 4
LONG_CONVERSATION_TURNS = 50
TIMED_QUERY_COUNT = 20


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


class EmbeddedDocument(Document):
    """Carries the corpus's precomputed vector, as `EmbeddingsFilter`'s documents do."""

    state: dict


def build_tool_call(query: str, index: int) -> dict:
    return {"type": "tool_call", "name": "search", "args": {"query": query}, "id": str(index)}


def build_queries(case, corpus: Corpus) -> list[str]:
    """A chat's last user turns, or a multi-hop question followed by one query for each hop.

    MuSiQue's sample has no sub-questions. A hop's query is therefore the question with the title of
    that hop's labelled passage, as if the agent had found the entity's name.
    """
    if case.history:
        turns = [message["content"] for message in case.history if message["role"] == "user"]
        return [*turns, case.query][-MAX_TURNS:]
    texts = {document.id: document.page_content for document in corpus.documents}
    titles = [texts[document_id].partition("\n")[0] for document_id in case.labels]
    return [case.query, *(f"{title}: {case.query}" for title in titles)]


def run_agent(tool, queries: list[str]) -> list:
    """Return the documents that `tool` sent, with repetitions, for consecutive searches."""
    replies = [AIMessage("", tool_calls=[build_tool_call(q, i)]) for i, q in enumerate(queries)]
    agent = create_agent(ScriptedModel(messages=iter([*replies, AIMessage("Done.")])), [tool])
    documents = []
    for message in agent.invoke({"messages": [("user", queries[0])]})["messages"]:
        if message.type == "tool" and isinstance(message.artifact, list):
            documents += message.artifact
        elif message.type == "tool":
            documents += lc.resolve_citations(message.text, [message]).documents.values()
    return documents


def create_tools(corpus: Corpus) -> tuple:
    """Return a stateless tool that sends the reranker's top passages, and the search tool."""
    reranker = StoredSelector(method=TopK(), top_n=TOP_N, prefilter=None, split_questions=False)

    ids = (document.id for document in corpus.documents)
    vectors = dict(zip(ids, corpus.vectors, strict=True))

    def search(query):
        return [
            EmbeddedDocument(**vars(document), state={"embedded_doc": vectors[document.id]})
            for document in corpus.search(query, POOL_SIZE)
        ]

    def rerank(query):
        documents = corpus.search(query, POOL_SIZE)
        context = reranker.select(query, [document.page_content for document in documents])
        return [documents[passage.index] for passage in context.passages]

    stateless_tool = create_retriever_tool(
        RunnableLambda(rerank), "search", "Search.", response_format="content_and_artifact"
    )
    retriever = lc.PonderaRetriever(retriever=RunnableLambda(search), compressor=Compressor())
    return stateless_tool, lc.create_search_tool(retriever)


def compare_tools(data: Path, name: str) -> None:
    """Evidence is the share of the last question's labelled pieces that the model received."""
    corpus, tokenize = Corpus(data / name), get_tokenizer()
    tools, rows = create_tools(corpus), []
    for count, case in enumerate(sample_evenly(corpus.cases, CONVERSATION_COUNT), start=1):
        pieces = case.aspects or [{document_id} for document_id in case.labels]
        for tool in tools:
            documents = run_agent(tool, build_queries(case, corpus))
            sent_ids = {document.id for document in documents}
            token_count = sum(len(tokenize(document.page_content)) for document in documents)
            rows.append((token_count, np.mean([bool(piece & sent_ids) for piece in pieces])))
        if count % REPORT_INTERVAL == 0:
            tokens, evidence = np.reshape(rows, (count, 2, 2)).transpose(2, 1, 0)
            error = np.std(evidence[1] - evidence[0]) / np.sqrt(count)
            print(
                f"{count} conversations, stateless and search tool: "
                f"tokens {tokens[0].mean():.0f} and {tokens[1].mean():.0f} "
                f"({tokens[1].sum() / tokens[0].sum() - 1:+.0%}), "
                f"evidence {evidence[0].mean():.3f} and {evidence[1].mean():.3f} "
                f"(paired standard error {error:.3f})",
                flush=True,
            )


def musique(data: Path) -> None:
    compare_tools(data, "musique")


def doc2dial(data: Path) -> None:
    compare_tools(data, "doc2dial-turns")


class StaticRetriever(BaseRetriever):
    def __init__(self, pools):
        super().__init__()
        self._pools = pools

    def _retrieve(self, query_bundle):
        return self._pools[query_bundle.query_str]

    async def _aretrieve(self, query_bundle):
        return self._retrieve(query_bundle)


def load_pools(data: Path, count: int) -> tuple[dict, dict]:
    """Return pools of 50 documents, and the same as nodes, by query."""
    corpus = Corpus(data / "doc2dial")
    documents = {case.query: corpus.search(case.query) for case in corpus.cases[:count]}
    nodes = {
        query: [
            NodeWithScore(node=TextNode(text=item.page_content, metadata=item.metadata), score=0.5)
            for item in pool
        ]
        for query, pool in documents.items()
    }
    return documents, nodes


class WordOverlapScorer:
    """Keeps the run short. The time outside the selector does not depend on the scorer."""

    scale = "logit"

    def score(self, query, texts):
        words = set(query.lower().split())
        return [len(words.intersection(text.lower().split())) - 4.0 for text in texts]


class CoreTimer:
    """Records the time inside `ContextSelector`, whose variance would hide an adapter's cost."""

    def __init__(self):
        self.seconds = 0.0

    def instrument(self, adapter):
        timer = self

        class TimedSelector(ContextSelector):
            def select(self, *arguments, **keywords):
                start = time.process_time()
                context = super().select(*arguments, **keywords)
                timer.seconds += time.process_time() - start
                return context

            async def aselect(self, *arguments, **keywords):
                start = time.process_time()
                context = await super().aselect(*arguments, **keywords)
                timer.seconds += time.process_time() - start
                return context

        adapter.selector.__class__ = TimedSelector
        return adapter

    async def measure(self, function, query) -> float:
        """Return the CPU milliseconds that `function(query)` spends outside the selector."""
        self.seconds, start = 0.0, time.process_time()
        if asyncio.iscoroutine(result := function(query)):
            await result
        return 1000 * (time.process_time() - start - self.seconds)


async def measure_overheads(data: Path) -> None:
    documents, nodes = load_pools(data, LONG_CONVERSATION_TURNS + TIMED_QUERY_COUNT)
    queries, timer = list(documents), CoreTimer()
    options = {"top_n": TOP_N, "method": TopK(), "scorer": WordOverlapScorer()}
    compressor = timer.instrument(lc.PonderaCompressor(**options))
    postprocessor = timer.instrument(li.PonderaPostprocessor(**options))
    lc_retriever = lc.PonderaRetriever(
        retriever=RunnableLambda(documents.get), compressor=compressor, follow_ups=0
    )
    li_retriever = li.PonderaRetriever(StaticRetriever(nodes), postprocessor, follow_ups=0)
    lc_tool, li_tool = lc.create_search_tool(lc_retriever), li.create_search_tool(li_retriever)

    messages, agent = [], FunctionAgent(tools=[li_tool], llm=MockLLM())
    memories = [memory.from_defaults(token_limit=10**6) for memory in (ChatMemoryBuffer, Memory)]
    ctx = Context(agent)

    def call_langchain_tool(query):
        call = build_tool_call(query, len(messages))
        call["args"]["runtime"] = SimpleNamespace(state={"messages": messages})
        return lc_tool.invoke(call)

    async def print_medians(label, functions):
        times = defaultdict(list)
        for query in queries[-TIMED_QUERY_COUNT:]:
            for name, function in functions.items():
                times[name].append(await timer.measure(function, query))
        medians = (f"{name} {statistics.median(values):.1f} ms" for name, values in times.items())
        print(f"{label}:", ", ".join(medians), flush=True)

    async def print_tool_medians(label):
        await print_medians(f"LangChain tool, {label}", {"tool": call_langchain_tool})
        for memory in memories:
            await ctx.store.set("memory", memory)
            await print_medians(
                f"LlamaIndex tool, {label}",
                {type(memory).__name__: lambda query: li_tool.acall(query=query, ctx=ctx)},
            )

    await print_medians(
        "CPU time outside the selector, 50 passages",
        {
            "compressor": lambda query: compressor.compress_documents(documents[query], query),
            "postprocessor": lambda q: postprocessor.postprocess_nodes(nodes[q], query_str=q),
            "LangChain retriever": lc_retriever.invoke,
            "LlamaIndex retriever": li_retriever.aretrieve,
        },
    )
    for query in queries[:LONG_CONVERSATION_TURNS]:
        call = AIMessage("", tool_calls=[build_tool_call(query, len(messages))])
        messages += [HumanMessage(query), call, call_langchain_tool(query), AIMessage("Done.")]
        await ctx.store.set("memory", memories[0])
        output = await li_tool.acall(query=query, ctx=ctx)
        turn = {"user": query, "assistant": "", "tool": output.content}
        for memory in memories:
            replies = [*turn.items(), ("assistant", "Done.")]
            await memory.aput_messages([ChatMessage(text, role=role) for role, text in replies])
    await print_tool_medians(f"after {LONG_CONVERSATION_TURNS} turns")


def overhead(data: Path) -> None:
    asyncio.run(measure_overheads(data))


if __name__ == "__main__":
    main(__doc__, [musique, doc2dial, overhead])
