"""Maps the bracketed numbers in an answer to the passages of a conversation."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

_NUMBER = r"[0-9]{1,18}"
# Code spans are matched first, so that an index such as `rows[0]` is not read as a citation.
_CODE_OR_CITATION = re.compile(
    rf"```.*?```|`[^`\n]*`|\[ *(?P<numbers>{_NUMBER}(?: *[,;] *{_NUMBER})*) *\]", re.DOTALL
)


@dataclass(frozen=True)
class Citations[Item]:
    """The citations of one answer.

    Attributes:
        documents: the document or node for each cited number, in order of first citation.
        unknown: the cited numbers that identify no passage of the conversation.
        text: the answer for display. Its citations count from 1 in the order of `documents`,
            and an unknown number is written as "?".
    """

    documents: dict[int, Item]
    unknown: list[int]
    text: str


def parse_citations[Stored, Item](
    answer: str, passages: Mapping[int, Stored], load_item: Callable[[Stored], Item]
) -> Citations[Item]:
    """Resolve citations of the forms "[123456]" and "[123456, 654321]".

    Args:
        answer: the model's text.
        passages: the conversation's stored passages by number.
        load_item: converts a stored passage to the framework's document or node.
    """
    labels: dict[int, str] = {}
    documents: dict[int, Item] = {}

    def renumber(match: re.Match[str]) -> str:
        if match["numbers"] is None:
            return match[0]
        numbers = list(map(int, re.findall(_NUMBER, match["numbers"])))
        for number in numbers:
            if number in passages and number not in documents:
                documents[number] = load_item(passages[number])
            labels.setdefault(number, str(len(documents)) if number in documents else "?")
        return f"[{', '.join(labels[number] for number in numbers)}]"

    text = _CODE_OR_CITATION.sub(renumber, answer)
    return Citations(documents, [number for number in labels if number not in documents], text)
