"""A search tool for LangChain agents. Its state is in the artifacts of its tool messages."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from langchain_core.documents import Document
from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool

from langchain_pondera.documents import Documents
from langchain_pondera.retriever import PonderaRetriever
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

_ARTIFACT_KEY = "pondera_search"

# LangGraph injects its ToolRuntime into any parameter named `runtime`, so it need not be imported.
_Runtime = Annotated[Any, InjectedToolArg]


def create_search_tool(
    retriever: Runnable[str, list[Document]],
    name: str = "search",
    description: str = DEFAULT_TOOL_DESCRIPTION,
) -> BaseTool:
    """Create a tool for `create_agent` that sends each passage once, under a stable number.

    The tool has no state, so any number of conversations can share it. Each search inherits the
    agent's config.

    Args:
        retriever: a `PonderaRetriever`. Any other retriever is wrapped in one.
        name: the tool's name.
        description: tells the model what can be searched. Citation instructions are appended.
    """
    unbound = retriever.bound if isinstance(retriever, RunnableBinding) else retriever
    if not isinstance(unbound, PonderaRetriever):
        retriever = unbound = PonderaRetriever(retriever=retriever)
    framework = Documents(unbound.compressor.style)

    def create_call(runtime: Any, resend: list[int] | None) -> SearchCall[Document]:
        messages = _get_tool_messages(() if runtime is None else runtime.state)
        outputs = (message.content for message in messages if isinstance(message.content, str))
        return SearchCall(framework, _get_records(messages), outputs, resend)

    def search(
        query: str = "", resend: list[int] | None = None, runtime: _Runtime = None
    ) -> tuple[str, dict[str, SearchRecord]]:
        call = create_call(runtime, resend)
        documents = retriever.invoke(query, **call.call_options) if query.strip() else []
        output, record = call.build_output(documents)
        return output, {_ARTIFACT_KEY: record}

    async def asearch(
        query: str = "", resend: list[int] | None = None, runtime: _Runtime = None
    ) -> tuple[str, dict[str, SearchRecord]]:
        call = create_call(runtime, resend)
        documents = await retriever.ainvoke(query, **call.call_options) if query.strip() else []
        output, record = call.build_output(documents)
        return output, {_ARTIFACT_KEY: record}

    return StructuredTool(
        name=name,
        description=build_tool_description(description, framework.style),
        args_schema=SearchArguments,
        func=search,
        coroutine=asearch,
        response_format="content_and_artifact",
    )


def resolve_citations(
    answer: str, messages: Iterable[Any] | Mapping[str, Any]
) -> Citations[Document]:
    """Resolve the numbers that an answer cites to the documents that a search tool returned.

    Args:
        answer: the model's text.
        messages: the conversation's messages, or the agent's state that contains them.
    """
    passages = index_passages(_get_records(_get_tool_messages(messages)))
    return parse_citations(answer, passages, lambda passage: Documents().load_item(passage["item"]))


def _get_tool_messages(state: Any) -> list[ToolMessage]:
    """LangGraph's state is a list of messages, or a dict or an object that has "messages"."""
    if isinstance(state, Mapping):
        messages = state.get("messages", ())
    else:
        messages = getattr(state, "messages", state)
    return [m for m in convert_to_messages(messages) if isinstance(m, ToolMessage)]


def _get_records(messages: Iterable[ToolMessage]) -> list[SearchRecord]:
    return [
        message.artifact[_ARTIFACT_KEY]
        for message in messages
        if isinstance(message.artifact, dict) and _ARTIFACT_KEY in message.artifact
    ]
