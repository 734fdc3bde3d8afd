"""Whether one chunk of a document continues into another."""

import re

_MIN_OVERLAP_LENGTH = 32  # characters; two chunks may share fewer by chance
_MAX_SEPARATOR_LENGTH = 8  # characters of white space that a splitter may drop between chunks
_LIST_TAIL_LENGTH = 400  # characters at a chunk's end in which an item shows an open list

_NUMBERED_ITEM = re.compile(r"(?im)(?:^|(?<=[.:] ))[ \t]*+(?:(\d\d?)[.)]\s|step (\d\d?)\b)")
_BULLETED_ITEM = re.compile(r"(?m)^[ \t]*+(?:[-*+•]|\(?[a-z]\))\s")


def measure_overlap(first: str, second: str) -> int:
    """The number of characters at the start of `second` that also end `first`."""
    first, stripped = first.rstrip(), second.lstrip()
    if len(stripped) <= _MIN_OVERLAP_LENGTH:
        return 0
    start = first.find(stripped[:_MIN_OVERLAP_LENGTH], 1)
    overlap_length = len(first) - start
    if start > 0 and stripped.startswith(first[start:]) and len(stripped.rstrip()) > overlap_length:
        return overlap_length + len(second) - len(stripped)
    return 0


def is_adjacent(position: int | None, text: str, next_position: int | None) -> bool:
    """Whether `next_position` directly follows `text`, as a chunk number or a character offset."""
    if position is None or next_position is None:
        return False
    step = next_position - position
    min_step = max(len(text) / 2, _MIN_OVERLAP_LENGTH)
    return step == 1 or min_step <= step <= len(text) + _MAX_SEPARATOR_LENGTH


def continues_list(first: str, second: str, *, is_next: bool) -> bool:
    """Whether `second` starts with a further item of a list or procedure that `first` began.

    `is_next` states that `second` is the next chunk. Otherwise only an item's number can tell.
    """
    opening = second[measure_overlap(first, second) :].lstrip()
    if is_next and _BULLETED_ITEM.match(opening):
        tail = first[-_LIST_TAIL_LENGTH:].rstrip()
        if tail.endswith(":") or _NUMBERED_ITEM.search(tail) or _BULLETED_ITEM.search(tail):
            return True
    if not (item := _NUMBERED_ITEM.match(opening)):
        return False
    number, earlier_items = int(item[1] or item[2]), _NUMBERED_ITEM.findall(first)
    follows_last_item = bool(earlier_items) and int("".join(earlier_items[-1])) + 1 == number
    return (is_next and number == 1) or follows_last_item
