"""A search tool for LlamaIndex agents. Its state is in the store of the workflow `Context`."""

import uuid

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import BaseMemory, ChatMemoryBuffer, Memory
from llama_index.core.schema import NodeWithScore
from llama_index.core.storage.chat_store.base_db import MessageStatus
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context

from llama_index_pondera.nodes import Nodes
from llama_index_pondera.retriever import wrap_retriever
from pondera.adapters import (
    DEFAULT_TOOL_DESCRIPTION,
    Citations,
    SearchArguments,
    SearchCall,
    SearchRecord,
    build_tool_description,
    index_passages,
    parse_citations,
)

_STORE_KEY = "pondera_searches"
# English has about 4 UTF-8 bytes for each token. The lower value errs toward resending a passage.
_BYTES_PER_TOKEN = 3


def create_search_tool(
    retriever: BaseRetriever, name: str = "search", description: str = DEFAULT_TOOL_DESCRIPTION
) -> FunctionTool:
    """Create a tool for `FunctionAgent` that sends each passage once, under a stable number.

    The tool has no state, so any number of conversations can share it. Pass the same `Context` to
    every `agent.run` of one conversation.

    Args:
        retriever: a `PonderaRetriever`. Any other retriever is wrapped in one.
        name: the tool's name.
        description: tells the model what can be searched. Citation instructions are appended.
    """
    selecting_retriever = wrap_retriever(retriever)
    framework = Nodes(selecting_retriever.postprocessor.style)

    async def search(ctx: Context, query: str = "", resend: list[int] | None = None) -> str:
        # FunctionTool passes the model's arguments without validating them.
        arguments = SearchArguments(query=query, resend=resend)
        records = await _load_records(ctx)
        outputs = await _get_tool_outputs(ctx) if records else []
        call = SearchCall(framework, records, outputs, arguments.resend)
        nodes = []
        if arguments.query.strip():
            nodes = await selecting_retriever.with_options(**call.call_options).aretrieve(query)
        output, record = call.build_output([node for node in nodes if node.get_content().strip()])
        # Each record has its own key, so that parallel calls cannot overwrite one another.
        await ctx.store.set(f"{_STORE_KEY}.call_{uuid.uuid4().hex}", record)
        return output

    return FunctionTool.from_defaults(
        async_fn=search,
        name=name,
        description=build_tool_description(description, framework.style),
        fn_schema=SearchArguments,
    )


async def resolve_citations(answer: str, ctx: Context) -> Citations[NodeWithScore]:
    """Resolve the numbers that an answer cites to the nodes that a search tool returned.

    Args:
        answer: the model's text.
        ctx: the conversation's workflow context.
    """
    passages = index_passages(await _load_records(ctx))
    return parse_citations(answer, passages, lambda passage: Nodes().load_item(passage["item"]))


async def _load_records(ctx: Context) -> list[SearchRecord]:
    return list((await ctx.store.get(_STORE_KEY, default={})).values())


async def _get_tool_outputs(ctx: Context) -> list[str]:
    """Return the tool messages in the model's context: those of the memory and the current run."""
    memory = await ctx.store.get("memory", default=None)
    messages = [] if memory is None else await _get_active_messages(memory)
    messages = [*messages, *await ctx.store.get("scratchpad", default=[])]
    return [message.content or "" for message in messages if message.role == "tool"]


async def _get_active_messages(memory: BaseMemory) -> list[ChatMessage]:
    """Return the messages that `memory.aget()` would, without its cost for the built-in classes.

    Both tokenize the whole conversation in `aget`, and `Memory` also queries its memory blocks.
    """
    if type(memory) is Memory:
        return await memory.aget_all(status=MessageStatus.ACTIVE)
    if type(memory) is not ChatMemoryBuffer:
        return await memory.aget()
    messages = await memory.aget_all()
    remaining_bytes, start = memory.token_limit * _BYTES_PER_TOKEN, len(messages)
    for index in reversed(range(len(messages))):
        remaining_bytes -= len((messages[index].content or "").encode(errors="replace"))
        if remaining_bytes < 0:
            break
        if messages[index].role == "user":  # The buffer drops whole turns.
            start = index
    return messages[start:]
