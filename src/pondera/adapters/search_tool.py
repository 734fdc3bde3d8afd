"""The framework-independent part of an agent's search tool.

Each call produces a `SearchRecord`, which the framework stores with the conversation. The tool
object has no state.

A passage's number is derived from its content, not from a counter. Parallel tool calls cannot share
a counter, and summarization deletes the messages from which one could be restored; in both cases a
counter would assign one number to two passages.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Protocol, TypedDict

import numpy as np
from pydantic import BaseModel, Field

from pondera.adapters.call import CallOptions
from pondera.adapters.framework import ParsedItem
from pondera.context import Context
from pondera.prompt import NOTHING_SHOWN, SEPARATOR, PromptStyle

DEFAULT_TOOL_DESCRIPTION = "Search the documents for passages that answer a question."

# Six digits are two tokens for common tokenizers, and are rare in a passage's own references.
_NUMBERS = range(100_000, 1_000_000)
_MAX_REFERENCES = 5
# An earlier passage is referenced if it has this fraction of the best candidate's relevance.
_MIN_RELATIVE_RELEVANCE = 0.1


class SearchArguments(BaseModel):
    """The arguments of a search."""

    query: str = Field(default="", description="A complete question, in natural language.")
    resend: list[int] | None = Field(
        default=None,
        description="Numbers of earlier passages whose text is no longer in your context.",
    )


class StoredPassage(TypedDict):
    """A passage that was sent to the model. Checkpoints contain these keys."""

    number: int
    fingerprint: str
    text: str
    item: dict[str, Any]


class SearchRecord(TypedDict):
    """The result of one tool call, as JSON data. Checkpoints contain these keys."""

    output_digest: str
    passages: list[StoredPassage]


class ToolFramework[Item](Protocol):
    """The conversions that the search tool needs for the items that an adapter returns."""

    @property
    def style(self) -> PromptStyle: ...

    def read(self, item: Item) -> ParsedItem:
        """Parse `item`, ignoring whatever the selection wrote to it."""
        ...

    def format_item(self, item: Item, number: int, style: PromptStyle) -> str:
        """Return the header and the quoted text of `item`."""
        ...

    def dump_item(self, item: Item) -> dict[str, Any]:
        """Serialize `item` without its vector."""
        ...

    def load_item(self, data: Mapping[str, Any]) -> Item:
        """Deserialize the result of `dump_item`."""
        ...


class SearchCall[Item]:
    """One call of the tool. Pass `call_options` to the retriever, then call `build_output`.

    Args:
        framework: the conversions for `Item`.
        records: the records of the conversation's earlier calls.
        tool_outputs: the text of each tool message that is in the model's context. A record's
            passages count as seen only if its output is among them, unmodified.
        resend: the numbers of the passages that the model requested again.
    """

    def __init__(
        self,
        framework: ToolFramework[Item],
        records: Sequence[SearchRecord],
        tool_outputs: Iterable[str],
        resend: Sequence[int] | None,
    ) -> None:
        self._framework = framework
        self._context: Context | None = None
        passages, requested = index_passages(records), dict.fromkeys(resend or ())
        self._numbers = {passage["fingerprint"]: number for number, passage in passages.items()}
        self._used_numbers = {p["number"] for record in records for p in record["passages"]}
        self._resent = [passages[number] for number in requested if number in passages]
        self._unknown_numbers = [number for number in requested if number not in passages]
        digests = set(map(_compute_digest, tool_outputs))
        seen = [
            passage
            for record in records
            if record["output_digest"] in digests
            for passage in record["passages"]
            if passage["number"] in passages
        ]
        self._seen_numbers: dict[str, list[int]] = {}
        for passage in seen + self._resent:
            self._seen_numbers.setdefault(passage["text"].strip(), []).append(passage["number"])

    @property
    def call_options(self) -> CallOptions:
        """The keywords for the retriever."""
        return CallOptions(
            is_seen=lambda text: text.strip() in self._seen_numbers,
            on_context=self._set_context,
            format_items=self._format_for_budget,
        )

    def build_output(self, items: Sequence[Item]) -> tuple[str, SearchRecord]:
        """Return the text for the model and the record to store.

        Args:
            items: the retriever's result, or an empty list if the call had no query.
        """
        framework, context = self._framework, self._context
        # A weight is a share of one search's result, so a resent passage has none.
        unweighted = replace(framework.style, weights="none")
        sent = list(self._resent)
        blocks = [
            framework.format_item(framework.load_item(p["item"]), p["number"], unweighted)
            for p in sent
        ]
        references = [] if context is None else self._find_references(context)
        known_numbers = set(chain.from_iterable(self._seen_numbers.values()))
        for item in items:
            passage = self._register_item(item)
            # The selection does not know that a follow-up's result or a trimmed text was seen.
            if passage["number"] in known_numbers:
                references.append(passage["number"])
            else:
                known_numbers.add(passage["number"])
                sent.append(passage)
                blocks.append(framework.format_item(item, passage["number"], framework.style))
        blocks += ["" if context is None else context.lacking, _format_references(references)]
        if self._unknown_numbers:
            numbers = _format_numbers(self._unknown_numbers)
            blocks.append(f"Not stored in this conversation: {numbers}. Search with a query.")
        output = SEPARATOR.join(filter(None, blocks)) or NOTHING_SHOWN
        return output, SearchRecord(output_digest=_compute_digest(output), passages=sent)

    def _set_context(self, context: Context) -> None:
        self._context = context

    def _format_for_budget(self, items: Sequence[Item], context: Context) -> str:
        """Return an upper bound of the output: the references are not known at this stage."""
        framework, number = self._framework, _NUMBERS[-1]
        blocks = [framework.format_item(item, number, framework.style) for item in items]
        references = _format_references(_NUMBERS[:_MAX_REFERENCES])
        return SEPARATOR.join(filter(None, [*blocks, context.lacking, references]))

    def _find_references(self, context: Context) -> list[int]:
        """Return the numbers of the seen passages that match the query, best first."""
        matches = [dropped for dropped in context.dropped if dropped.reason == "seen"]
        # Unscored passages keep the retriever's order.
        matches.sort(key=lambda dropped: (-(dropped.relevance or 0.0), dropped.index))
        relevances = [passage.relevance for passage in context.passages]
        best = max([*relevances, *(dropped.relevance or 0.0 for dropped in matches)], default=0.0)
        return [
            number
            for dropped in matches
            if (dropped.relevance or 0.0) >= _MIN_RELATIVE_RELEVANCE * best
            for number in self._seen_numbers.get(dropped.text.strip(), ())
        ]

    def _register_item(self, item: Item) -> StoredPassage:
        parsed = self._framework.read(item)
        fingerprint = _compute_fingerprint(parsed)
        if fingerprint not in self._numbers:
            offset = int(fingerprint, 16)
            while (number := _NUMBERS[offset % len(_NUMBERS)]) in self._used_numbers:
                offset += 1
            self._numbers[fingerprint] = number
            self._used_numbers.add(number)
        return StoredPassage(
            number=self._numbers[fingerprint],
            fingerprint=fingerprint,
            text=parsed.text,
            item=_to_json_data(self._framework.dump_item(item)),
        )


def build_tool_description(description: str, style: PromptStyle) -> str:
    """Append the instructions that apply to every result, so that no result repeats them.

    Raises:
        ValueError: if `style.template` would omit the passages' numbers.
    """
    if style.template is not None and "{number" not in style.template:
        raise ValueError("A search tool needs {number} in style.template, for citations.")
    instructions = (
        "Cite a passage by its number in square brackets. A passage keeps its number for the whole "
        "conversation, and later searches refer to it by that number without repeating its text."
    )
    return " ".join(filter(None, [description.strip(), instructions, style.explanation]))


def index_passages(records: Iterable[SearchRecord]) -> dict[int, StoredPassage]:
    """Return the passages by number.

    Two parallel calls can derive one number from different passages, with a probability of one in
    900,000 for each pair. Such a number is omitted, so that it never resolves to the wrong passage.
    """
    passages: dict[int, StoredPassage] = {}
    ambiguous_numbers = set()
    for record in records:
        for passage in record["passages"]:
            first = passages.setdefault(passage["number"], passage)
            if first["fingerprint"] != passage["fingerprint"]:
                ambiguous_numbers.add(passage["number"])
    return {number: p for number, p in passages.items() if number not in ambiguous_numbers}


def _compute_fingerprint(item: ParsedItem) -> str:
    """Hash the text and the string and integer metadata. Floats are scores, which vary by query."""
    labels = sorted(
        (str(key), str(value))
        for key, value in item.metadata.items()
        if isinstance(value, str | int)
    )
    return _compute_digest(json.dumps([item.text, labels]))


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _format_numbers(numbers: Iterable[int]) -> str:
    return ", ".join(f"[{number}]" for number in numbers)


def _format_references(numbers: Sequence[int]) -> str:
    if not numbers:
        return ""
    listed = _format_numbers(list(dict.fromkeys(numbers))[:_MAX_REFERENCES])
    return f"Matches shown earlier: {listed}. If you no longer have one, pass its number in resend."


def _to_json_data(data: dict[str, Any]) -> dict[str, Any]:
    """Convert metadata that a checkpointer would reject, such as NumPy scores, to JSON types."""

    def convert(value: object) -> Any:
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)

    return dict(json.loads(json.dumps(data, default=convert, skipkeys=True)))
