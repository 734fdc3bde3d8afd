"""The metadata keys that adapters write to the items that they return."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from pondera.context import Context
from pondera.core.metadata import get_source, parse_metadata
from pondera.passage import Passage
from pondera.prompt import Entry

_RESULT_KEYS = (
    "number",
    "sources",
    "version",
    "heading",
    "weak",
    "lacking",
    "spans",
    "parts",
    "notice",
)
_DIAGNOSTIC_KEYS = ("index", "gain", "follows", "split", "confidence")
METADATA_KEYS = frozenset(
    {
        "relevance_score",
        "context_weight",
        *(f"pondera_{key}" for key in _RESULT_KEYS + _DIAGNOSTIC_KEYS),
    }
)
"""Every key that an adapter may write. Values from an earlier selection are removed."""


def build_result_metadata(
    passage: Passage, number: int, context: Context, *, trim: bool, diagnostics: bool
) -> dict[str, Any]:
    """Return flat keys with builtin values. Every passage of `context` gets the same keys."""
    metadata: dict[str, Any] = {
        "relevance_score": passage.relevance,
        "context_weight": passage.weight,
        "pondera_number": number,
        "pondera_sources": json.dumps(passage.sources, ensure_ascii=False),
        # Written even when empty: LangChain's document prompts fail on a missing key.
        "pondera_version": passage.version or "",
        "pondera_heading": passage.heading or "",
        "pondera_lacking": context.lacking,
        "pondera_weak": context.is_weak,
    }
    if trim:
        spans = passage.spans or ((0, len(passage.text)),)
        metadata["pondera_spans"] = ",".join(f"{start}-{end}" for start, end in spans)
    if context.parts:
        questions = [context.parts[index].question for index in passage.parts]
        metadata["pondera_parts"] = json.dumps(questions, ensure_ascii=False)
    if context.notices:
        metadata["pondera_notice"] = " ".join(context.notices)
    if diagnostics:
        metadata |= {
            "pondera_index": passage.index,
            "pondera_gain": passage.gain,
            "pondera_follows": -1 if passage.follows is None else passage.follows,
            "pondera_split": passage.split,
            "pondera_confidence": context.confidence,
        }
    return metadata


def get_user_metadata(
    metadata: Mapping[str, Any], reserved_keys: Collection[str] = METADATA_KEYS
) -> dict[str, Any]:
    """Return a copy of `metadata` without `reserved_keys`, which an earlier selection wrote."""
    return {key: value for key, value in metadata.items() if key not in reserved_keys}


def build_entry(
    text: str, metadata: Mapping[str, Any], prompt_metadata: Mapping[str, Any] | None = None
) -> Entry:
    """Convert a returned item to the input of `PromptStyle`.

    Args:
        text: the item's text.
        metadata: the item's metadata, including the keys of `build_result_metadata`.
        prompt_metadata: the subset that a prompt may show; by default all of `metadata`.
    """
    visible = metadata if prompt_metadata is None else prompt_metadata
    return Entry(
        text=text,
        weight=metadata["context_weight"],
        source=json.loads(metadata.get("pondera_sources", "null")) or get_source(visible),
        metadata=visible,
        version=metadata.get("pondera_version") or None,
        heading=metadata.get("pondera_heading") or None,
    )


def get_citation(metadata: Mapping[str, Any]) -> str | None:
    """Return the source and page under which a prompt cites an item with this metadata."""
    return parse_metadata([""], [None], [None], [metadata])[0].citation


def require_weight(metadata: Mapping[str, Any], label: str, component: str) -> None:
    """Raise a `ValueError` unless the item named `label` was returned by `component`."""
    if "context_weight" not in metadata:
        raise ValueError(
            f"{label} has no context_weight in its metadata. Apply {component} last, after any "
            "fusion or other filtering step."
        )
