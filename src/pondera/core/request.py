"""The caller's input to one selection, validated once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pondera.core.candidate import Candidate, parse_candidates, validate_texts
from pondera.core.history import History, parse_history
from pondera.core.keywords import Known
from pondera.core.scales import Scales
from pondera.core.seen import SeenTexts
from pondera.support.arrays import Floats, normalize_l2
from pondera.support.checks import (
    check_choice,
    check_count,
    check_type,
    to_list,
    validate_array,
    validate_column,
)
from pondera.support.limits import MAX_PARTS, MAX_QUERY_CHARACTERS, check_limit
from pondera.text.cleaning import clean_text, is_blank

DEFAULT_FOLLOW_UPS = 3  # searches; enough for a chain of three passages

_MAX_DETECTED_CHARACTERS = 500_000  # of one pool; no deadline interrupts language detection
_MIN_SAMPLE_LENGTH = 300  # characters of one passage

# Passages that are added later would lack the first values, and sub-questions the second.
_PER_PASSAGE_KEYWORDS = frozenset({"embeddings", "logits", "retriever_scores", "scored_texts"})
_PER_QUERY_KEYWORDS = frozenset({"logits", "query_embedding", "retriever_scores"})


@dataclass(frozen=True, kw_only=True, eq=False)
class SelectionRequest:
    """`ContextSelector.select` documents the fields that are named after its keywords.

    Attributes:
        query: `original_query` with control characters replaced.
        records: the passages, with their per-passage keywords.
        sub_questions: the caller's `parts`, or None if they are to be detected.
        accepts_new_passages: False if the caller gave a value that added passages would lack.
    """

    original_query: str
    query: str
    records: tuple[Candidate, ...]
    ranked: bool | None
    logits: Floats | None
    retriever_scores: Floats | None
    embeddings: Floats | None
    query_embedding: Floats | None
    conversation_embedding: Floats | None
    stored_query: tuple[Any, Sequence[float | None]] | None
    scales: Scales | None
    sub_questions: tuple[str, ...] | None
    search: Callable[[str], Any] | None
    follow_ups: int
    seen: SeenTexts
    history: History
    version: str | None
    accepts_new_passages: bool
    render: Callable[[Any], str] | None

    @property
    def median_prior(self) -> float:
        """The prior of a passage that is added later and has none of its own."""
        return float(np.median([record.prior for record in self.records] or [1.0]))

    @property
    def readable_texts(self) -> list[str]:
        """The passages that are not blank, for language detection. A large pool is truncated."""
        max_length = max(_MAX_DETECTED_CHARACTERS // max(len(self.records), 1), _MIN_SAMPLE_LENGTH)
        records = (record for record in self.records if not is_blank(record.text))
        return [record.titled_text[:max_length] for record in records]


def parse_request(query: str, texts: Iterable[str], keywords: Known) -> SelectionRequest:
    """Refuse invalid input before any model is downloaded or called."""
    for name in keywords:
        check_choice("A keyword of select", name, Known.__annotations__)
    values: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    question = _validate_question("query", query)
    check_type("ranked", values.get("ranked"), bool | None, "True or False")
    check_type("version", values.get("version"), str | None, "a string such as '1.9'")
    check_type("scales", values.get("scales"), Scales | None, "a Case's scales")
    if "logits" in values and "retriever_scores" in values:
        raise ValueError("logits and retriever_scores are mutually exclusive. Give one of them.")
    follow_ups, sub_questions = _validate_follow_ups(values), _validate_parts(values)
    records = parse_candidates(texts, keywords)

    def get_column(name: str, dimensions: int = 1) -> Floats | None:
        if name not in values:
            return None
        return validate_column(name, values[name], len(records), dimensions)

    def get_unit_vector(name: str) -> Floats | None:
        return normalize_l2(validate_array(name, values[name], 1)) if name in values else None

    embeddings = get_column("embeddings", dimensions=2)
    return SelectionRequest(
        original_query=query,
        query=question,
        records=tuple(records),
        ranked=values.get("ranked"),
        logits=get_column("logits"),
        retriever_scores=get_column("retriever_scores"),
        embeddings=None if embeddings is None else normalize_l2(embeddings),
        query_embedding=get_unit_vector("query_embedding"),
        conversation_embedding=get_unit_vector("conversation_embedding"),
        stored_query=values.get("stored_query"),
        scales=values.get("scales"),
        sub_questions=sub_questions,
        search=values.get("search"),
        follow_ups=follow_ups,
        seen=SeenTexts(validate_texts("seen", values.get("seen", ()))),
        history=parse_history(values.get("history", ()), question),
        version=values.get("version"),
        accepts_new_passages=_PER_PASSAGE_KEYWORDS.isdisjoint(values),
        render=values.get("render"),
    )


def _validate_question(name: str, question: str) -> str:
    check_type(name, question, str, "a string")
    check_limit(f"Characters in the {name}", len(question), MAX_QUERY_CHARACTERS, "Shorten it.")
    if is_blank(question):
        raise ValueError(f"The {name} is blank. Give the question that the passages must answer.")
    return clean_text(question)


def _validate_follow_ups(values: Mapping[str, Any]) -> int:
    if "search" not in values:
        if "follow_ups" in values:
            raise ValueError("follow_ups does nothing without search.")
        return 0
    check_type("search", values["search"], Callable, "a function")
    if conflicts := sorted(_PER_PASSAGE_KEYWORDS.intersection(values)):
        raise ValueError(
            f"search and {conflicts[0]} are mutually exclusive: search results would lack "
            f"{conflicts[0]}."
        )
    count: int = values.get("follow_ups", DEFAULT_FOLLOW_UPS)
    check_count("follow_ups", count, minimum=0)
    return count


def _validate_parts(values: Mapping[str, Any]) -> tuple[str, ...] | None:
    conflicts = sorted(_PER_QUERY_KEYWORDS.intersection(values))
    if "parts" not in values:
        return () if conflicts else None
    parts = to_list("parts", values["parts"])
    check_limit("Parts of one query", len(parts), MAX_PARTS, "Ask for fewer at once.")
    if parts and conflicts:
        raise ValueError(
            f"parts and {conflicts[0]} are mutually exclusive: {conflicts[0]} applies only to the "
            "full query."
        )
    return tuple(dict.fromkeys(_validate_question("part", part) for part in parts))
