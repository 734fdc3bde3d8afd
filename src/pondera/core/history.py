"""Reduce a chat history to what a selection needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import regex

from pondera.support.checks import check_type, to_list
from pondera.text.cleaning import clean_text
from pondera.text.words import WORD

# More text would outweigh the turn itself, and the embedder's window is short.
RECENT_USER_MESSAGE_COUNT = 2
_MAX_USER_MESSAGE_WORDS = 60
_MAX_ANSWER_WORDS = 35
_MAX_CHARACTERS_PER_WORD = 20  # on average; bounds a text with no spaces, such as Chinese
_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "ai": "assistant"}


@dataclass(frozen=True)
class History:
    """A conversation before the current turn. It must reach no cache, log or result.

    Attributes:
        user_messages: all of the user's messages, oldest first.
        excerpt: the start of the last two user messages and of the last answer.
    """

    user_messages: tuple[str, ...] = field(default=(), repr=False)
    excerpt: str = field(default="", repr=False)


def parse_history(messages: Iterable[Mapping[str, Any]], query: str) -> History:
    """Read the user's and the assistant's messages, except those that call a tool."""
    turns: list[tuple[str, str]] = []
    for index, message in enumerate(to_list("history", messages)):
        if not (isinstance(message, Mapping) and "role" in message and "content" in message):
            raise TypeError(f'history[{index}] must be a dict with "role" and "content".')
        role = None if message.get("tool_calls") else _ROLES.get(str(message["role"]).lower())
        if role and (text := _get_message_text(message, index)):
            turns.append((role, text))
    if turns and turns[-1][0] == "user" and clean_text(turns[-1][1]).split() == query.split():
        turns.pop()  # many applications store the turn before they search for it
    user_messages = [text for role, text in turns if role == "user"]
    answers = [text for role, text in turns if role == "assistant"]
    excerpts = [
        *(
            _truncate_words(text, _MAX_USER_MESSAGE_WORDS)
            for text in user_messages[-RECENT_USER_MESSAGE_COUNT:]
        ),
        *(_truncate_words(text, _MAX_ANSWER_WORDS) for text in answers[-1:]),
    ]
    return History(tuple(user_messages), " ".join(excerpts))


def prepend_history(excerpt: str, question: str) -> str:
    """The text that the embedder reads, and that the history search looks for."""
    return f"{excerpt} {question}" if excerpt else question


def _get_message_text(message: Mapping[str, Any], index: int) -> str:
    """Content may be a string, a list of blocks as in chat APIs, or None."""
    content = message["content"]
    if isinstance(content, list):
        texts = (block.get("text") if isinstance(block, Mapping) else block for block in content)
        content = " ".join(text for text in texts if isinstance(text, str))
    check_type(f'history[{index}]["content"]', content, str | None, "a string or a list of blocks")
    return (content or "").strip()


def _truncate_words(text: str, max_words: int) -> str:
    text = clean_text(text[: max_words * _MAX_CHARACTERS_PER_WORD])
    ends = [word.end() for word in islice(regex.finditer(WORD, text, regex.V1), max_words + 1)]
    return " ".join((text[: ends[max_words - 1]] if len(ends) > max_words else text).split())
