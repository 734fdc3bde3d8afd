"""Convert PDF with LiteParse, which detects headings, paragraphs, lists and tables."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any

import pypdfium2
import regex
from liteparse import LiteParse

from pondera.files.blocks import Block, Heading, Layout, Locator, concatenate_layouts
from pondera.files.converters.pdf_marks import PageMarks
from pondera.files.pipe_tables import format_table
from pondera.files.plain_text import UnreadableFileError
from pondera.support.limits import MAX_PASSAGES
from pondera.text.cleaning import clean_text, is_blank
from pondera.text.words import STOP_WORDS, split_words

_MARGIN_FRACTION = 0.1  # of the page height, at the top and at the bottom
_MAX_MARGIN_TEXT_LENGTH = 80  # characters
_MAX_FRONT_PAGES = 50  # before the page that is printed as number 1
_MAX_LISTED_PAGES = 20

# LiteParse writes emphasis and escapes as Markdown. Group 1 is an escaped character.
_INLINE_MARKDOWN = re.compile(r"\\([^\w\s]|_)|\*+|~~|</?su[bp]>")
_HYPHENATED_LINE_END = regex.compile(r"\b(\p{L}++)-\n(?=(\p{L}++))")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"']*+(?:\s+|$)|[。！？]")
_UNFINISHED_END = regex.compile(r"[\p{L}\p{N},%)-]$")
_PAGE_NUMBER = re.compile(r"\W*(page\s*)?\d*(\s*(of|/)\s*\d+)?\W*", re.IGNORECASE)
_NUMBER_IN_HEADER = re.compile(r"^\d+\b|(?<=page )\d+|\b\d+(?=\W*$)", re.IGNORECASE)

_logger = logging.getLogger(__name__)


@dataclass
class _Item:
    """A LiteParse block with its final text, or with its final rows if it is a table."""

    kind: str
    page: int
    text: str = ""
    level: int = 0
    is_in_margin: bool = False
    is_running: bool = False
    """Whether it is a page header or footer, which a sentence can span."""
    rows: list[list[str]] = field(default_factory=list)
    column_edges: list[float | None] = field(default_factory=list)


def convert_pdf(data: bytes, name: str) -> Layout:
    """Convert each page. Running headers and footers are kept once."""
    with closing(_open_document(data, name)) as document:
        if len(document) > MAX_PASSAGES:
            raise UnreadableFileError(
                f"{name} has {len(document):,} pages, and the limit is {MAX_PASSAGES:,}. Split it."
            )
        parser = LiteParse(
            ocr_enabled=False,
            quiet=True,
            max_pages=MAX_PASSAGES,
            continue_on_page_error=True,
            extract_blocks=True,
            extract_form_fields=True,
            extract_links=False,
            keep_headers_footers=True,
        )
        pages = parser.parse(data).pages
        hyphenated_words = _find_hyphenated_words(pages)
        items: list[_Item] = []
        for page in pages:
            with closing(document[page.page_num - 1]) as pdfium_page:
                marks = PageMarks(pdfium_page, page.form_fields or [])
            items += _read_items(page, marks, hyphenated_words)
        _report_unread_pages(set(range(1, len(document) + 1)) - {item.page for item in items}, name)
    if not items:
        raise UnreadableFileError(
            f"{name} has no text, and may be a scan. Add a text layer, for example with OCRmyPDF."
        )
    items = _remove_running_text(items)
    _join_continuations(items)
    return concatenate_layouts((Locator(page=item.page), _to_layout(item)) for item in items)


def _open_document(data: bytes, name: str) -> Any:
    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            message = f"{name} is encrypted. Save a copy with no password."
            raise UnreadableFileError(message) from error
        raise


def _report_unread_pages(numbers: set[int], name: str) -> None:
    """PDFium returns a page with a damaged content stream as blank, so the cause is unknown."""
    if numbers:
        listed = ", ".join(f"page {number}" for number in sorted(numbers)[:_MAX_LISTED_PAGES])
        _logger.warning(
            "In %r, no text was read from %d page(s), which may be blank, scanned or damaged: %s%s",
            *(name, len(numbers), listed, "..." if len(numbers) > _MAX_LISTED_PAGES else "."),
        )


def _find_hyphenated_words(pages: list[Any]) -> dict[str, str]:
    """Map each word that LiteParse joined across a line end to its original form.

    A word that the document also has unbroken is omitted. In any other, the hyphen may be part of
    the word, as in "re-sign".
    """
    text = "\n".join(item.text.strip() for page in pages for item in page.text_items)
    words = set(split_words(text.casefold()))
    return {
        head + tail: f"{head}-\n{tail}"
        for head, tail in _HYPHENATED_LINE_END.findall(text)
        if (head + tail).casefold() not in words
    }


def _read_items(page: Any, marks: PageMarks, hyphenated_words: dict[str, str]) -> Iterator[_Item]:
    def restore_text(text: str, box: Any) -> str:
        text = marks.apply(clean_text(text), box)
        return re.sub(r"\w+", lambda word: hyphenated_words.get(word[0], word[0]), text)

    for block in page.blocks or []:
        item = _Item(block.kind, page.page_num, level=block.level or 0)
        if block.kind == "table":
            rows = [row for row in [block.header, *block.rows] if row]
            item.rows = [[restore_text(cell.text, cell.bbox) for cell in row] for row in rows]
            item.column_edges = [cell.bbox.x if cell.bbox else None for cell in rows[0]]
        elif block.lines:
            item.text = restore_text("\n".join(block.lines), block.bbox)
        else:
            item.text = restore_text(_INLINE_MARKDOWN.sub(r"\1", block.text or ""), block.bbox)
        if is_blank(item.text) and not item.rows:
            continue
        if block.kind == "list_item":
            item.text = f"{'  ' * item.level}{block.marker if block.ordered else '-'} {item.text}"
        if block.bbox and item.text and len(item.text) <= _MAX_MARGIN_TEXT_LENGTH:
            position = (block.bbox.y + block.bbox.height / 2) / page.height
            item.is_in_margin = min(position, 1 - position) < _MARGIN_FRACTION
        yield item


def _remove_running_text(items: list[_Item]) -> list[_Item]:
    """Set `is_running`, and remove page numbers and the repetitions of headers and footers.

    LiteParse's own removal is disabled, because it also removes table rows near a page's edge.
    """
    pages_by_key = defaultdict[str, set[int]](set)
    for item in items:
        if item.is_in_margin:
            pages_by_key[_get_margin_key(item)].add(item.page)
    kept = []
    for _, group in groupby(items, attrgetter("page")):
        page_items = list(group)
        for item in page_items:
            if item.is_in_margin:
                pages = pages_by_key[_get_margin_key(item)]
                if item.kind == "heading":  # such as a slide title, which may recur later
                    is_redundant = item.page - 1 in pages
                else:
                    is_redundant = item.page > min(pages)
                if is_redundant or (len(pages) > 1 and _PAGE_NUMBER.fullmatch(item.text)):
                    continue
                item.is_running = len(pages) > 1 or _looks_like_running_text(item, page_items)
            kept.append(item)
    return kept


def _get_margin_key(item: _Item) -> str:
    """Return a text that is equal for headers that differ only in their page number."""

    def subtract_page(number: re.Match[str]) -> str:
        offset = int(number[0]) - item.page
        return f"<{offset}>" if -_MAX_FRONT_PAGES <= offset <= 0 else number[0]

    return _NUMBER_IN_HEADER.sub(subtract_page, item.text, count=1)


def _looks_like_running_text(item: _Item, page_items: list[_Item]) -> bool:
    """Return whether a text that is in the margin of only one page is not part of a sentence."""
    is_outermost = len(page_items) > 1 and (item is page_items[0] or item is page_items[-1])
    is_prose = item.text[0].islower() or _SENTENCE_END.search(item.text) or _is_cut_off(item.text)
    return item.kind == "paragraph" and is_outermost and not is_prose


def _is_cut_off(text: str) -> bool:
    return text.endswith((",", "-")) or text.split()[-1] in STOP_WORDS


def _join_continuations(items: list[_Item]) -> None:
    """Complete each sentence and table that a page, a column or LiteParse split."""
    previous = None
    for item in items:
        if item.is_running:
            continue
        if previous and previous.rows and item.rows and item.page > previous.page:
            if _has_same_columns(previous, item) and item.rows[0] != previous.rows[0]:
                item.rows.insert(0, previous.rows[0])
        elif previous and _continues_sentence(previous, item):
            end = _SENTENCE_END.search(item.text) if item.page > previous.page else None
            offset = end.end() if end else len(item.text)
            separator = "\n" if previous.text.endswith("-") else " "
            previous.text += separator + item.text[:offset].rstrip()
            item.text = item.text[offset:]
        if item.text or item.rows:
            previous = item


def _has_same_columns(first: _Item, second: _Item) -> bool:
    tolerance = 2  # points
    return len(first.column_edges) == len(second.column_edges) and all(
        left is None or right is None or abs(left - right) <= tolerance
        for left, right in zip(first.column_edges, second.column_edges, strict=True)
    )


def _continues_sentence(previous: _Item, item: _Item) -> bool:
    if previous.kind not in ("paragraph", "list_item") or item.kind != "paragraph":
        return False
    if not _UNFINISHED_END.search(previous.text) or item.page > previous.page + 1:
        return False
    if _is_cut_off(previous.text):
        return True
    if item.page == previous.page:
        return item.text[0].islower()
    return not item.text[0].isupper() or bool(_SENTENCE_END.search(previous.text))


def _to_layout(item: _Item) -> Layout:
    if item.kind == "heading":
        return [Heading(1, " ".join(item.text.split()), item.level)]
    if item.rows:
        return [Block(1, format_table(item.rows))]
    # Line 0 follows the previous block without a blank line.
    is_list_item = item.kind == "list_item"
    return [Block(0 if is_list_item else 1, item.text, is_list_item)] if item.text else []
