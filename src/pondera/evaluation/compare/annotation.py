"""The data that the report's script needs to record marks, give a verdict and save labels."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from pondera.evaluation.compare.outcome import Outcome, SentPassage, SystemResult
from pondera.evaluation.data.jsonl import LABELS_VERSION
from pondera.evaluation.report import MARKED_VERDICT_WORDING
from pondera.evaluation.verdict import RULES
from pondera.files.chunker import Chunk
from pondera.files.plain_text import normalize_chunk_text


class _ReturnedText(NamedTuple):
    """A text that a system returned. A passage and its excerpt are one piece of evidence."""

    pool_index: int
    evidence_index: int
    """The pool index of the untrimmed passage."""


def build_annotation_data(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Return the script's data, with the questions in an order that favours neither system.

    Each passage is listed once, and a question's `pool` has row numbers of that list.
    """
    rows: dict[Chunk, int] = {}
    ordered = sorted(enumerate(outcomes), key=lambda item: -item[1].weighted_difference)
    # Marks are keyed by question, so a repeated question has one form.
    questions = {
        _serialize_identity(outcome): _serialize_question(outcome, rows) | {"resultIndex": index}
        for index, outcome in ordered
        if outcome.pondera.picks or outcome.reranker.picks
    }
    return {
        "formatVersion": LABELS_VERSION,
        "rules": RULES,
        "wording": MARKED_VERDICT_WORDING,
        "questions": list(questions.values()),
        "passages": [
            {"text": chunk.text, "source": chunk.source, "metadata": chunk.metadata}
            for chunk in rows
        ],
    }


def _serialize_question(outcome: Outcome, rows: dict[Chunk, int]) -> dict[str, Any]:
    question, pool = outcome.question, list(outcome.passages)
    systems = {"pondera": outcome.pondera, "reranker": outcome.reranker}
    returned: dict[str, _ReturnedText] = {}
    for passage in (passage for system in systems.values() for passage in system.picks):
        if (text := _get_text_to_mark(outcome, passage)) not in returned:
            untrimmed = outcome.passages[passage.index]
            if passage.is_trimmed:
                pool.append(untrimmed._replace(text=text))
            texts = [normalize_chunk_text(chunk.text) for chunk in pool]
            returned[text] = _ReturnedText(
                texts.index(text), texts.index(normalize_chunk_text(untrimmed.text))
            )
    digests = [_compute_mark_digest(outcome, normalize_chunk_text(chunk.text)) for chunk in pool]
    return {
        "query": question.text,
        "history": question.history,
        "answers": question.answers,
        "pool": [rows.setdefault(chunk, len(rows)) for chunk in pool],
        "digests": digests,
        # Sorting by digest is a deterministic shuffle.
        "returned": [
            {"poolIndex": item.pool_index, "evidenceIndex": item.evidence_index}
            for item in sorted(returned.values(), key=lambda item: digests[item.pool_index])
        ],
        "contexts": {
            name: {
                "poolIndices": [
                    item.pool_index
                    for text, item in returned.items()
                    if _contains_text(outcome, system, text)
                ],
                "tokens": system.tokens,
            }
            for name, system in systems.items()
        },
    }


def _serialize_identity(outcome: Outcome) -> str:
    return json.dumps([outcome.question.text, outcome.question.history])


def _compute_mark_digest(outcome: Outcome, text: str) -> str:
    """Return the key of a mark in version 1 of the browser storage format."""
    identity = _serialize_identity(outcome) + text
    return hashlib.blake2b(identity.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def _get_text_to_mark(outcome: Outcome, passage: SentPassage) -> str:
    return normalize_chunk_text(
        passage.text if passage.is_trimmed else outcome.passages[passage.index].text
    )


def _contains_text(outcome: Outcome, system: SystemResult, text: str) -> bool:
    """Return whether `system` returned `text`, alone or within a longer passage."""
    words = f" {' '.join(text.split())} "
    texts = (_get_text_to_mark(outcome, passage) for passage in system.picks)
    return any(words in f" {' '.join(returned.split())} " for returned in texts)
