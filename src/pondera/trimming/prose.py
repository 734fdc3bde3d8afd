"""Conservative sentence splitting: a missed boundary only makes a unit longer."""

from collections.abc import Iterator

import regex

_CLOSERS = r"""["'”’»)\]*_」』）]{0,4}+"""
SENTENCE_END = regex.compile(rf"(?r)\p{{Sentence_Terminal}}{_CLOSERS}\Z")
"""The end of a sentence. The pattern is reversed: `match` anchors at the end."""

# Bracketed and quoted text is consumed too, so that terminators inside it are skipped.
_TERMINATOR_OR_ENCLOSED = regex.compile(
    r"""\([^()]{0,400}+\)|“[^“”]{0,400}+”|「[^「」]{0,400}+」|`[^`\n]{0,200}+`"""
    r"""|(?<!\S)"(?=\S)[^"]{0,400}+"|\p{Sentence_Terminal}++""" + _CLOSERS
)
_LAST_WORD = regex.compile(r"(?r)[\w.]{0,24}")
_NEXT_WORD = regex.compile(r"""(\s*+)(?:["'“‘„«¿¡*_(\[{]{0,3}+(\w{1,24})|(?=\S))""")
_ABBREVIATION = regex.compile(
    r"\p{L}\p{M}?|.*\p{L}\..*|approx|ca|esp|e[tx]c|excl|incl|max|min|resp|viz|cf|vs"
)
_POSSIBLE_ABBREVIATION = regex.compile(r"\p{Lu}\p{Ll}{1,3}|[b-df-hj-np-tv-xz]+|\d{1,2}")
# Words that are capitalized only at the start of a sentence.
_SENTENCE_OPENER = regex.compile(r"The|Th[ie]se?|There|They|It|If|In|We|You|He|She|For|When|Do|An?")
_QUALIFIER = regex.compile(
    r"\s*+(?:However|But|Except|Unless|Otherwise|Instead|Not|Only (?:if|when)|Provided"
    r"|(?:This|That|It) (?:\w+ )?(?:not|no|never|false|wrong|untrue|\w+n['’]t))\b"
)
_FORWARD_REFERENCE = regex.compile(r"(?i)\b(?:the following|follows|the next|below\b(?! \d))")
_MAX_ABBREVIATION_LENGTH = 6  # letters; a longer word before a period is not an abbreviation


def split_sentences(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the sentence spans of the stripped paragraph `text[start:end]`."""
    has_capitals = not text[start:end].islower()
    for terminator in _TERMINATOR_OR_ENCLOSED.finditer(text, start, end):
        ending = SENTENCE_END.match(text, terminator.start(), terminator.end())
        next_match = ending and _NEXT_WORD.match(text, terminator.end(), end)
        if next_match and _is_sentence_end(text, ending.start(), next_match, has_capitals):
            yield start, terminator.end()
            start = next_match.end(1)
    yield start, end


def qualifies_previous(text: str, start: int) -> bool:
    """Return whether the sentence at `start` restricts or negates the previous one."""
    return bool(_QUALIFIER.match(text, start))


def refers_forward(text: str, start: int, end: int) -> bool:
    """Return whether the sentence `text[start:end]` may be a statement about the next one."""
    return bool(_FORWARD_REFERENCE.search(text, start, end))


def _is_sentence_end(
    text: str, terminator: int, next_match: regex.Match[str], has_capitals: bool
) -> bool:
    space, next_word = next_match[1], next_match[2] or ""
    if not text[terminator].isascii():
        return not (text[terminator - 1 : terminator].isdigit() and next_word[:1].isdigit())
    if not space or not next_word or (next_word[0].islower() and has_capitals):
        return False
    if text[terminator] != ".":
        return True
    previous_word = _LAST_WORD.match(text, 0, terminator)[0]
    if _ABBREVIATION.fullmatch(previous_word) or previous_word.endswith("."):
        return False
    if _POSSIBLE_ABBREVIATION.fullmatch(previous_word):
        return bool(_SENTENCE_OPENER.fullmatch(next_word))
    if next_word[0].isdigit() or next_word[:2].isupper():
        return next_word in ("A", "I") or len(previous_word) > _MAX_ABBREVIATION_LENGTH
    return True
