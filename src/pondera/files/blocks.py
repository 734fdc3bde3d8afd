"""A document's layout: a sequence of headings and text blocks, and its parsers for plain text."""

import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from pondera.text.headings import is_underline, parse_underlined_heading

ROOT_LEVEL = 0
"""The heading level above a document's `h1`. An empty heading at this level ends all sections."""

_MAX_HEADING_LENGTH = 200  # characters repeated above each chunk; a longer heading is also a block

_FRONT_MATTER = re.compile(r"---[ \t]*\n(?=[\w-]+:).*?\n---[ \t]*$", re.DOTALL | re.MULTILINE)
_LIST_ITEM = re.compile(r"([-*+•]|\d{1,3}[.)]|#\.)\s")
_LINK_TARGET = re.compile(r"\.\. _[^:]+:")
_NONBLANK_LINES = re.compile(r"^(?:[^\S\n]*+\S.*+\n?)++", re.MULTILINE)
# A line and the blank lines after it. Group 1 has at most one of those, which is all that counts.
_LINE_AND_BLANKS = re.compile(r"(.*+\n(?:[ \t]*+\n)?)(?:[ \t]*+\n)*+")
# The first alternative matches code, in which a comment is content.
_CODE_OR_COMMENT = re.compile(
    r"((?<!`)`++(?!`)|(?<!~)~{3,}+).*?\1|<!--(?:(?!<!--).)*?-->", re.DOTALL
)


class Locator(NamedTuple):
    """A position in a converted file, where line numbers are meaningless."""

    label: str = ""
    """Such as "cell 3", "slide 2" or "0:12:05"."""
    page: int | None = None
    """1-based."""

    def format_citation(self, name: str) -> str:
        """Return the citation of this position in the file `name`."""
        page = "" if self.page is None else f"page {self.page}"
        return ", ".join(filter(None, [name, self.label, page]))


class Heading(NamedTuple):
    """A heading. It contains the following headings that have a higher `level`."""

    line: int
    text: str
    level: int
    locator: Locator | None = None


class Block(NamedTuple):
    """A paragraph, list, table or code block, with the number of its first line."""

    line: int
    text: str
    is_continuation: bool = False
    """Whether it belongs in one chunk with the previous block, as a list and its lead-in do."""
    locator: Locator | None = None


class Section(NamedTuple):
    """The blocks between two headings, and their heading path, outermost first."""

    headings: tuple[str, ...]
    blocks: list[Block]


type Layout = Iterable[Heading | Block]


def parse_markdown(text: str) -> Layout:
    """Parse CommonMark. HTML comments are omitted, and a table is one block."""
    from markdown_it import MarkdownIt

    if front_matter := _FRONT_MATTER.match(text):
        # CommonMark would parse its last line as a setext heading.
        yield Block(2, front_matter[0].strip("- \t\n"))
        text = "\n" * front_matter[0].count("\n") + text[front_matter.end() :]
    text += "\n"
    # markdown-it allocates over 100 bytes for each line, so runs of blank lines are collapsed.
    offsets = array("q")
    for match in _LINE_AND_BLANKS.finditer(text):
        offsets.append(match.start())
        if match[1].count("\n") == 2:
            offsets.append(text.index("\n", match.start()) + 1)
    offsets.append(len(text))
    tokens = MarkdownIt().disable("inline").parse(_LINE_AND_BLANKS.sub(r"\1", text))
    line, previous_start = 1, 0
    for index, token in enumerate(tokens):
        if token.level or token.map is None or token.type == "hr":
            continue
        start, end = (offsets[number] for number in token.map)
        line, previous_start = line + text.count("\n", previous_start, start), start
        if token.type == "heading_open":
            title = _remove_comments(tokens[index + 1].content)
            yield Heading(line, " ".join(title.split()), int(token.tag[1]))
            continue
        source = text[start:end].rstrip()
        if token.type not in ("fence", "code_block"):
            source = _remove_comments(source)
        if source.strip():
            yield Block(line, _join_lines(source.split("\n")), token.type.endswith("list_open"))


def parse_underlined_text(text: str) -> Layout:
    """Parse reStructuredText or plain text. Each underline style is one heading level."""
    styles: list[tuple[str, bool]] = []
    for line, lines in _split_paragraphs(text):
        if heading := parse_underlined_heading(lines):
            if (style := (heading.character, heading.is_overlined)) not in styles:
                styles.append(style)
            yield Heading(line + heading.is_overlined, heading.title, styles.index(style))
            line_count = heading.is_overlined + 2
            line, lines = line + line_count, lines[line_count:]
        if not all(is_underline(value) or _LINK_TARGET.fullmatch(value) for value in lines):
            is_continuation = _is_indented(lines) or bool(_LIST_ITEM.match(lines[0]))
            yield Block(line, _join_lines(lines), is_continuation)


def parse_plain_text(text: str) -> Layout:
    """Parse text without headings, such as source code. An indented block is a continuation."""
    for line, lines in _split_paragraphs(text):
        yield Block(line, _join_lines(lines), _is_indented(lines))


def concatenate_layouts(parts: Iterable[tuple[Locator, Layout]]) -> Layout:
    """Join layouts, such as a file's pages. Each item gets the locator of its part."""
    last_line = 0
    for locator, layout in parts:
        offset = last_line + 1
        for item in layout:
            yield item._replace(line=offset + item.line, locator=locator)
            last_line = offset + item.line + item.text.count("\n")


def group_sections(layout: Layout) -> Iterator[Section]:
    """Group blocks by heading path. A heading that no chunk would contain becomes a block."""
    path: list[Heading] = []
    blocks: list[Block] = []
    for item in chain(layout, [Heading(0, "", ROOT_LEVEL)]):
        if isinstance(item, Block):
            blocks.append(item)
            continue
        titles = tuple(heading.text[:_MAX_HEADING_LENGTH] for heading in path)
        if path:
            last = path[-1]
            is_empty = not blocks and item.level <= last.level
            if is_empty or len(last.text) > _MAX_HEADING_LENGTH:
                yield Section(titles[:-1], [Block(last.line, last.text, locator=last.locator)])
        if blocks:
            yield Section(titles, blocks)
        path, blocks = [*(heading for heading in path if heading.level < item.level), item], []


def _remove_comments(source: str) -> str:
    """Keep each comment's line breaks, so that line numbers stay correct."""
    if "<!--" not in source:
        return source
    return _CODE_OR_COMMENT.sub(
        lambda match: match[0] if match[1] else "\n" * match[0].count("\n"), source
    )


def _split_paragraphs(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each run of nonblank lines with the number of its first line."""
    line, previous_start = 1, 0
    for match in _NONBLANK_LINES.finditer(text):
        line, previous_start = line + text.count("\n", previous_start, match.start()), match.start()
        yield line, [value.rstrip() for value in match[0].rstrip().split("\n")]


def _is_indented(lines: list[str]) -> bool:
    """A first-line indent alone does not count."""
    return all(line[0].isspace() for line in lines[:2])


def _join_lines(lines: list[str]) -> str:
    return "\n".join(map(str.rstrip, lines)).rstrip()
