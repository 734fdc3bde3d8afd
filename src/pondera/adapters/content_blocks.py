"""The source and title of a passage in a provider's citable content block."""

from pondera.prompt import Entry, PromptStyle
from pondera.text.cleaning import clean_text


def build_block_labels(entry: Entry, number: int, show_weight: bool) -> tuple[str, str]:
    """Return `(source, title)`. Providers require both, so neither is empty.

    Args:
        entry: the passage.
        number: its position among the blocks, from 1, which identifies it if it has no source.
        show_weight: append the weight to the title.
    """
    sources = [entry.source] if isinstance(entry.source, str) else entry.source or ()
    source = next(iter(sources), None) or f"passage {number}"
    details = [f"version {entry.version}"] if entry.version else []
    if show_weight:
        details.append(f"weight: {PromptStyle().label(entry.weight)}")
    title = entry.heading or source
    return clean_text(source), clean_text(f"{title} ({', '.join(details)})" if details else title)
