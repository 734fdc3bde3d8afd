"""Whether one passage has all the whole sentences of another, as a quoted mail thread does."""

import re
from itertools import groupby

_QUOTE_PREFIX = re.compile(r"(?:> ?)*+")
_SENTENCE_BREAK = re.compile(r"(?<=[.!?]) |(?<=[。！？])")


def contains_sentences(container: str, text: str) -> bool:
    """Whether `container` has the sentences of `text`, whole, in order and with none between.

    Line wrapping and a mail's `>` marks are ignored. Indentation, letter case and punctuation
    are not, and a match never starts or ends inside a sentence.
    """
    return _mark_sentences(text) in _mark_sentences(container)


def _mark_sentences(text: str) -> str:
    """The text with a line break before and after each sentence, and no other line break."""
    lines = []
    for line in text.strip().splitlines():
        content = _QUOTE_PREFIX.sub("", line, count=1).rstrip()
        quote_depth = line.count(">") - content.count(">")
        lines.append((quote_depth if content else None, content))
    # A blank line or a change of quote depth ends a paragraph.
    paragraphs = (
        " ".join(content for _, content in group)
        for quote_depth, group in groupby(lines, key=lambda line: line[0])
        if quote_depth is not None
    )
    sentences = (part for paragraph in paragraphs for part in _SENTENCE_BREAK.split(paragraph))
    return "\n" + "\n".join(filter(None, sentences)) + "\n"
