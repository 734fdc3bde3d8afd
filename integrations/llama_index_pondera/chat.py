"""A chat engine that passes its history to pondera."""

from typing import Any

from llama_index.core import Settings
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.memory import BaseMemory, Memory

from llama_index_pondera.retriever import wrap_retriever

# As in ContextChatEngine.from_defaults, the part of the context window that memory leaves unused.
_RESERVED_TOKENS = 256


def create_chat_engine(
    retriever: BaseRetriever,
    *,
    llm: LLM | None = None,
    memory: BaseMemory | None = None,
    chat_history: list[ChatMessage] | None = None,
    **engine_options: Any,
) -> ContextChatEngine:
    """Create a `ContextChatEngine` for one conversation, which shares its memory with pondera.

    Args:
        retriever: a `PonderaRetriever`, which is not modified. Any other is wrapped in one.
        llm: the chat model; by default `Settings.llm`.
        memory: the conversation's memory; by default a new one.
        chat_history: the initial messages of a new memory.
        engine_options: other keywords of `ContextChatEngine.from_defaults`.
    """
    if memory is not None and chat_history is not None:
        raise ValueError("memory and chat_history are mutually exclusive. Pass only one.")
    llm = llm or Settings.llm
    if memory is None:
        token_limit = llm.metadata.context_window - _RESERVED_TOKENS
        memory = Memory.from_defaults(chat_history=chat_history, token_limit=token_limit)
    return ContextChatEngine.from_defaults(
        wrap_retriever(retriever).with_memory(memory), llm=llm, memory=memory, **engine_options
    )
