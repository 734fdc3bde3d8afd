"""Read labelled pools from JSON Lines: on each line a query, its passages and the relevant ones."""

import json
import logging
import math
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from pondera.evaluation.cases import Case, ContextSummary
from pondera.files.history import parse_history_field
from pondera.files.plain_text import normalize_chunk_text, read_text
from pondera.files.records import JsonObject, field, iter_json_records, parse_record, passage_text
from pondera.text.cleaning import is_blank

LABELS_VERSION = 3
"""Version 2 adds `contexts`. Version 3 adds `irrelevant` and `partial`."""
_SYSTEMS = ("pondera", "reranker")  # the keys of `contexts`

_log = logging.getLogger(__name__)


def read_cases(path: Path) -> list[Case]:
    """Return a case for each line, without logits or vectors.

    Among lines that a report saved, only the last for each question counts, and not if it is
    `partial`. The report applies the same rules, so both give the same verdict.
    """
    cases: dict[Hashable, Case | None] = {}
    for line_index, (location, value) in enumerate(iter_json_records(read_text(path), path)):
        record = parse_record(value, location)
        case = _parse_case(record, location)
        is_from_report = "format_version" in record or case.contexts
        key = (case.query, json.dumps(case.history)) if is_from_report else line_index
        cases[key] = None if record.get("partial") is True else case
    complete_cases = [case for case in cases.values() if case is not None]
    if partial_count := len(cases) - len(complete_cases):
        message = f"{path}: questions that are not fully marked in the report: {partial_count}."
        if not complete_cases:
            raise ValueError(f"{message} Finish marking at least one, and save again.")
        _log.warning("%s They are left out.", message)
    return complete_cases


def _parse_case(record: JsonObject, location: str) -> Case:
    version = _normalize_id(record.get("format_version", LABELS_VERSION))
    if version not in map(str, range(1, LABELS_VERSION + 1)):
        raise ValueError(
            f"{location}: its format_version is {version}, and this release reads up to "
            f"{LABELS_VERSION}. Upgrade pondera."
        )
    passages = field(record, location, list, "passages")
    query = field(record, location, str, "query", "question")
    if not passages or is_blank(query):
        raise ValueError(f"{location}: the query is blank or has no passages.")
    texts = [passage_text(passage, location) for passage in passages]
    objects = [parse_record(item, location) if isinstance(item, dict) else {} for item in passages]
    declared_ids = [
        _normalize_id(item.get("id", item.get("_id", index))) for index, item in enumerate(objects)
    ]
    if len(set(declared_ids)) < len(declared_ids):
        raise ValueError(f"{location}: two passages have the same id.")
    # Passages with equal text share the id of the first, so that either counts, and only once.
    ids_by_text = dict(zip(reversed(texts), reversed(declared_ids), strict=True))
    ids = [ids_by_text[text] for text in texts]
    ids_by_reference = ids_by_text | dict(zip(declared_ids, ids, strict=True))

    def resolve_ids(value: Any) -> list[str]:
        references = value if isinstance(value, list) else [value]
        if len(references) == len(ids) and all(isinstance(item, bool) for item in references):
            return [id_ for id_, is_relevant in zip(ids, references, strict=True) if is_relevant]
        keys = list(map(_normalize_id, references))
        if unknown := [key for key in keys if key not in ids_by_reference]:
            raise ValueError(
                f"{location}: {unknown[0][:60]!r} names none of the {len(ids)} passages. Use a "
                "passage's id, its whole text or, where it has no id, its position from 0."
            )
        if _may_be_flags(references, len(ids)):
            raise ValueError(
                f"{location}: {references!r:.60} could be a flag or a grade for each passage, or "
                "the numbers of the relevant ones. Write flags as true and false, and numbers in "
                "quotation marks."
            )
        return [ids_by_reference[key] for key in keys]

    def parse_context(system: str) -> ContextSummary:
        contexts = parse_record(record["contexts"], location)
        context = parse_record(field(contexts, location, dict, system), location)
        returned_ids = resolve_ids(field(context, location, list, "passages"))
        if not math.isfinite(tokens := field(context, location, int | float, "tokens")):
            raise ValueError(f'{location}: "tokens" must be finite, got {tokens}.')
        return ContextSummary(list(map(ids.index, returned_ids)), round(tokens))

    answers, metadata = record.get("answers") or [], [item.get("metadata") for item in objects]
    return Case(
        query=query,
        texts=texts,
        ids=ids,
        labels=dict.fromkeys(resolve_ids(field(record, location, list | int | str, "relevant")), 1),
        aspects=[frozenset(resolve_ids(aspect)) for aspect in record.get("aspects") or ()],
        answers=answers if isinstance(answers, list) else [answers],
        metadata=[parse_record(item or {}, location) for item in metadata]
        if any(metadata)
        else None,
        history=parse_history_field(record.get("history"), location),
        contexts={name: parse_context(name) for name in _SYSTEMS}
        if record.get("contexts")
        else None,
    )


def _normalize_id(value: Any) -> str:
    return (
        str(int(value))
        if isinstance(value, float) and value.is_integer()
        else normalize_chunk_text(str(value))
    )


def _may_be_flags(references: list[Any], passage_count: int) -> bool:
    if len(references) < 2 or any(isinstance(item, str) for item in references):
        return False
    return len(set(references)) < len(references) or set(references) == set(range(passage_count))
