"""Real LangChain and LlamaIndex agents, driven by one scripted chat model.

Each user message is a JSON script: a list of steps, each a list of parallel tool calls. The model
has no state, so concurrent conversations can share one agent.
"""

import asyncio
import json
import re
import uuid
from contextvars import ContextVar

from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.workflow import Context, JsonSerializer

import langchain_pondera as lc
import llama_index_pondera as li

_model_inputs = ContextVar("model_inputs")
_tenant = ContextVar("tenant")


def parse_passages(output):
    """Return the `(number, text)` of each passage whose text is in a tool's output."""
    return [
        (int(number), "\n".join(line[2:] for line in quoted.splitlines()))
        for number, quoted in re.findall(r"(?m)^\[(\d+)\].*\n((?:>.*\n?)+)", output)
    ]


def parse_references(output):
    lines = re.findall(r"(?m)^Matches shown earlier: .*", output)
    return [int(number) for number in re.findall(r"\d+", " ".join(lines))]


def choose_reply(messages):
    """Follow the script, request referenced passages that are absent, then cite every passage."""
    _model_inputs.get().append(messages)
    roles = [role for role, _ in messages]
    start = len(roles) - 1 - roles[::-1].index("user")
    script, step = json.loads(messages[start][1]), roles[start:].count("assistant")
    if step < len(script):
        return script[step]
    outputs = [text for role, text in messages if role == "tool"]
    available = [number for output in outputs for number, _ in parse_passages(output)]
    missing = [number for number in parse_references(outputs[-1]) if number not in available]
    if missing:
        return [{"resend": missing}]
    return "See " + " ".join(f"[{number}]" for number in available)


class ScriptedChatModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        roles = {"human": "user", "ai": "assistant"}
        reply = choose_reply([(roles.get(m.type, m.type), m.text) for m in messages])
        if isinstance(reply, str):
            message = AIMessage(reply)
        else:
            calls = [{"name": "search", "args": args, "id": uuid.uuid4().hex} for args in reply]
            message = AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


def generate_llama_index_reply(messages, **options):
    reply = choose_reply([(message.role.value, message.content or "") for message in messages])
    if isinstance(reply, str):
        return ChatMessage(role="assistant", content=reply)
    calls = [
        ToolCallBlock(tool_call_id=uuid.uuid4().hex, tool_name="search", tool_kwargs=arguments)
        for arguments in reply
    ]
    return ChatMessage(role="assistant", blocks=calls)


class Conversation:
    """`model_inputs` has the `(role, text)` pairs of every model call."""

    def __init__(self, tenant):
        self.tenant, self.model_inputs = tenant, []

    async def run_turn(self, *steps):
        """Each step is a query, or a list of parallel queries or argument dicts."""
        script = [
            [{"query": call} if isinstance(call, str) else call for call in calls]
            for calls in ([step] if isinstance(step, str) else step for step in steps)
        ]
        _model_inputs.set(self.model_inputs)
        return await self._send(json.dumps(script))

    @property
    def last_output(self):
        return self.model_inputs[-1][-1][1]


class LangChainAgent:
    """`search(query, tenant)` returns `(text, metadata)` pairs."""

    def __init__(self, search, middleware=(), is_async=True, **options):
        def retrieve(query, config):
            rows = search(query, config["configurable"]["tenant"])
            return [Document(text, metadata=metadata) for text, metadata in rows]

        self.retriever = lc.PonderaRetriever(
            retriever=RunnableLambda(retrieve), compressor=lc.PonderaCompressor(**options)
        )
        self.middleware, self.is_async, self.checkpointer = middleware, is_async, InMemorySaver()
        self.rebuild()

    def rebuild(self):
        tool = lc.create_search_tool(self.retriever)
        self.graph = create_agent(
            ScriptedChatModel(), [tool], middleware=self.middleware, checkpointer=self.checkpointer
        )

    def start_conversation(self, tenant=None):
        return LangChainConversation(self, tenant)


class LangChainConversation(Conversation):
    def __init__(self, agent, tenant):
        super().__init__(tenant)
        self.agent = agent
        self.config = {"configurable": {"thread_id": uuid.uuid4().hex, "tenant": tenant}}

    async def _send(self, text):
        graph, arguments = self.agent.graph, ({"messages": [("user", text)]}, self.config)
        if self.agent.is_async:
            state = await graph.ainvoke(*arguments)
        else:
            state = await asyncio.to_thread(graph.invoke, *arguments)
        return state["messages"][-1].text

    def restart(self):
        """Replace the agent and its tool. Only the checkpoint remains."""
        self.agent.rebuild()

    async def resolve_citations(self, answer):
        """Return the citations, and the `(text, metadata)` of each cited number."""
        citations = lc.resolve_citations(answer, self.agent.graph.get_state(self.config).values)
        return citations, {n: (d.page_content, d.metadata) for n, d in citations.documents.items()}


class FunctionRetriever(BaseRetriever):
    """A sync-only retriever. `search(bundle)` returns nodes."""

    def __init__(self, search):
        super().__init__()
        self._search = search

    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=node) for node in self._search(query_bundle)]


def _create_large_memory():
    return ChatMemoryBuffer.from_defaults(token_limit=100_000)


class LlamaIndexAgent:
    """`search(query, tenant)` returns `(text, metadata)` pairs."""

    def __init__(self, search, create_memory=_create_large_memory, **options):
        def retrieve(bundle):
            rows = search(bundle.query_str, _tenant.get())
            return [TextNode(text=text, metadata=metadata) for text, metadata in rows]

        self.retriever = li.PonderaRetriever(
            FunctionRetriever(retrieve), li.PonderaPostprocessor(**options)
        )
        self.create_memory = create_memory
        self.rebuild()

    def rebuild(self):
        llm = MockFunctionCallingLLM(response_generator=generate_llama_index_reply)
        tools = [li.create_search_tool(self.retriever)]
        self.workflow = FunctionAgent(tools=tools, llm=llm, streaming=False)

    def start_conversation(self, tenant=None):
        return LlamaIndexConversation(self, tenant)


class LlamaIndexConversation(Conversation):
    def __init__(self, agent, tenant):
        super().__init__(tenant)
        self.agent, self.ctx, self.memory = agent, Context(agent.workflow), agent.create_memory()

    async def _send(self, text):
        _tenant.set(self.tenant)
        return str(await self.agent.workflow.run(text, ctx=self.ctx, memory=self.memory))

    def restart(self):
        """Replace the agent and its tool. Only the JSON checkpoint and the memory remain."""
        # The checkpoint omits the memory with a warning, so `_send` passes it to every run.
        checkpoint = json.dumps(self.ctx.to_dict(serializer=JsonSerializer()))
        self.agent.rebuild()
        self.ctx = Context.from_dict(
            self.agent.workflow, json.loads(checkpoint), serializer=JsonSerializer()
        )

    async def resolve_citations(self, answer):
        """Return the citations, and the `(text, metadata)` of each cited number."""
        citations = await li.resolve_citations(answer, self.ctx)
        return citations, {n: (d.text, d.metadata) for n, d in citations.documents.items()}
