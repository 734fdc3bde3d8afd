"""A LlamaIndex agent with pondera's search tool. Replace the scripted model with your LLM."""

import asyncio
import re

from llama_index.core import SummaryIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.memory import Memory
from llama_index.core.schema import TextNode
from llama_index.core.workflow import Context

from harbour import PASSAGES, QUESTION
from llama_index_pondera import PonderaRetriever, create_search_tool, resolve_citations


def generate_reply(messages, **options):
    """Search for the user's message, then cite the numbers in the result."""
    last = messages[-1]
    if last.role == "tool":
        print(last.content, end="\n\n")
        return ChatMessage("See " + "".join(re.findall(r"\[\d+\]", last.content)), role="assistant")
    call = ToolCallBlock(
        tool_call_id=str(len(messages)), tool_name="search", tool_kwargs={"query": last.content}
    )
    return ChatMessage(blocks=[call], role="assistant")


async def main():
    # With a VectorStoreIndex: index.as_retriever(similarity_top_k=50)
    first_stage = SummaryIndex([TextNode(text=text) for text in PASSAGES]).as_retriever()
    tool = create_search_tool(
        PonderaRetriever(first_stage), description="Search the harbour guide."
    )
    agent = FunctionAgent(
        tools=[tool], llm=MockFunctionCallingLLM(response_generator=generate_reply)
    )

    ctx, memory = Context(agent), Memory.from_defaults()  # one pair for each conversation
    for question in (QUESTION, "When was the Aldous Yard founded?"):
        answer = await agent.run(question, ctx=ctx, memory=memory)
        citations = await resolve_citations(str(answer), ctx)
        print(citations.text)
        for number, node in enumerate(citations.documents.values(), start=1):
            print(f"  {number}. {node.text.splitlines()[0]}")


asyncio.run(main())
