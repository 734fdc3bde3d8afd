"""Split a document's sections into chunks, each with its citation."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from semantic_text_splitter import TextSplitter

from pondera.files.blocks import Block, Locator, Section
from pondera.files.pipe_tables import find_tables
from pondera.files.plain_text import normalize_chunk_text
from pondera.text.headings import HEADING_SEPARATOR

_MAX_PARAGRAPH_LENGTH = 1_500  # characters; about one window of the default scorer
_MAX_MEAN_SENTENCE_LENGTH = 400  # characters; text with fewer periods is code or a table
_MAX_TABLE_HEADER_LENGTH = 5_000  # characters; a longer first row is content, and is not repeated

_WRAPPED_LINE_END = re.compile(r"(?<!\n)\n(?![\s|*+•-]|\d+[.)]\s)")


class Chunk(NamedTuple):
    """A passage of a user's document."""

    text: str
    source: str
    """The citation: a file with a line, page, slide, sheet, cell or time, or a record's id."""
    document: str
    page: int | None = None
    """1-based."""

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata to pass to `select`."""
        values = {"source": self.document, "page": self.page}
        return {key: value for key, value in values.items() if value not in (None, "")}


class RecordChunk(Chunk):
    """The chunk of a JSON record, whose other scalar fields, such as `version`, are metadata."""

    fields: dict[str, Any]

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata to pass to `select`."""
        return self.fields | super().metadata


def create_chunk(values: Iterable[Any], fields: dict[str, Any] | None) -> Chunk:
    """Create a chunk from the tuple `values`, with a record's other `fields` if it has any."""
    if not fields:
        return Chunk(*values)
    chunk = RecordChunk(*values)
    chunk.fields = fields
    return chunk


def split_sections(
    sections: Iterable[Section], name: str, chunk_size: int | None
) -> Iterator[Chunk]:
    """Yield chunks that start with their heading path and do not span pages.

    Args:
        sections: the sections of one file.
        name: the file name to cite.
        chunk_size: the maximum characters in a chunk, excluding headings and a repeated table
            header. A section's paragraphs are joined up to it. With None, they are not joined.
    """
    splitter = TextSplitter(chunk_size or _MAX_PARAGRAPH_LENGTH)
    for headings, blocks in sections:
        heading_path = HEADING_SEPARATOR.join(filter(None, headings))
        for group in _group_blocks(blocks, join_paragraphs=chunk_size is not None):
            for line, text in _split_group(group, splitter):
                locator = group[bisect(group, line, key=attrgetter("line")) - 1].locator
                source = f"{name}:{line}" if locator is None else locator.format_citation(name)
                yield Chunk(
                    normalize_chunk_text(f"{heading_path}\n{text}"),
                    source,
                    name,
                    _get_page(locator),
                )


def _group_blocks(blocks: Sequence[Block], *, join_paragraphs: bool) -> Iterator[list[Block]]:
    """Yield the runs of blocks that are split only if they exceed the chunk size."""
    group: list[Block] = []
    for block in blocks:
        if group:
            is_same_page = _get_page(group[-1].locator) == _get_page(block.locator)
            has_lead_in = group[-1].text.endswith((":", "："))
            if not (is_same_page and (join_paragraphs or block.is_continuation or has_lead_in)):
                yield group
                group = []
        group.append(block)
    if group:
        yield group


def _get_page(locator: Locator | None) -> int | None:
    return None if locator is None else locator.page


def _split_group(group: Sequence[Block], splitter: TextSplitter) -> Iterator[tuple[int, str]]:
    """Yield each chunk's first line number and text."""
    first, *rest = group
    # Blank lines between blocks are restored, so that line numbers can be counted.
    parts, line = [first.text], first.line + first.text.count("\n")
    for block in rest:
        parts += ["\n" * (block.line - line), block.text]
        line = block.line + block.text.count("\n")
    text, line, previous_start = "".join(parts), first.line, 0
    tables = [
        table
        for table in find_tables(text)
        if table.body_start - table.start <= _MAX_TABLE_HEADER_LENGTH
    ]
    # The splitter prefers line ends to sentence ends, which is wrong for hard-wrapped prose.
    is_prose = (text.count(". ") + text.count(".\n")) * _MAX_MEAN_SENTENCE_LENGTH >= len(text)
    unwrapped = _WRAPPED_LINE_END.sub(" ", text) if is_prose else text
    for start, chunk in splitter.chunk_indices(unwrapped):
        line, previous_start = line + text.count("\n", previous_start, start), start
        end, header = start + len(chunk), ""
        if index := bisect(tables, start, key=attrgetter("start")):
            table = tables[index - 1]
            if end <= table.body_start < table.end:
                continue  # only header text, which the next chunk repeats
            if start < table.end:
                header = text[table.start : min(start, table.body_start)]
        yield line, header + text[start:end]
