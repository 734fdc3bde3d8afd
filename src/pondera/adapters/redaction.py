"""Removes from a result every value that comes from metadata that the host excludes."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pondera.adapters.framework import ParsedItem
from pondera.context import Context
from pondera.core.metadata import PassageMetadata, disambiguate_sources, parse_metadata
from pondera.passage import Passage


def redact_context(
    context: Context, get_item: Callable[[int], ParsedItem], version_key: str
) -> Context:
    """Recompute the header values of each passage from `ParsedItem.prompt_metadata`.

    The selection may use a key that is excluded from prompts, such as a file path. Every formatter
    reads the result of this function, so none of them can show such a key.

    Args:
        context: the selector's result.
        get_item: returns the input for an index of `context`.
        version_key: the metadata key that declares a version, in lower case.
    """
    items = {passage.index: get_item(passage.index) for passage in context.passages}
    if all(item.prompt_metadata is None for item in items.values()):
        return context
    copies = defaultdict[int, list[int]](list)
    for dropped in context.dropped:
        if dropped.copy_of in items and dropped.text.strip() == items[dropped.copy_of].text.strip():
            copies[dropped.copy_of].append(dropped.index)
            items[dropped.index] = get_item(dropped.index)
    parsed = [_parse(item.text, item.prompt_metadata) for item in items.values()]
    visible = dict(zip(items, disambiguate_sources(parsed), strict=True))

    def redact_passage(passage: Passage) -> Passage:
        metadata = visible[passage.index]
        citations = (visible[index].citation for index in (passage.index, *copies[passage.index]))
        has_version = passage.version and _is_version_visible(passage, metadata, version_key)
        return replace(
            passage,
            source=metadata.source,
            # The token budget may have kept only the first source.
            sources=tuple(dict.fromkeys(filter(None, citations)))[: len(passage.sources) or 1],
            version=passage.version if has_version else None,
            heading=metadata.heading,
            metadata=dict(metadata.values),
        )

    return replace(context, passages=tuple(map(redact_passage, context.passages)))


def _is_version_visible(passage: Passage, visible: PassageMetadata, version_key: str) -> bool:
    """A version comes from `version_key` or, without that key, from the document's path."""
    if keys := {key for key in passage.metadata if str(key).lower() == version_key}:
        return keys <= visible.values.keys()
    return bool(visible.document == _parse("", passage.metadata).document)


def _parse(text: str, metadata: Mapping[str, Any] | None) -> PassageMetadata:
    return parse_metadata([text], [None], [None], [metadata])[0]
