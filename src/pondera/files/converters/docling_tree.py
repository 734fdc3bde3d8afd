"""Run a Docling backend, and flatten its document tree to a layout."""

import io
import logging
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from docling.datamodel.base_models import InputFormat
from docling.datamodel.document import InputDocument
from docling_core.types.doc import (
    CodeItem,
    ContentLayer,
    DocItemLabel,
    DoclingDocument,
    FormulaItem,
    GroupItem,
    GroupLabel,
    ListItem,
    NodeItem,
    PictureItem,
    RichTableCell,
    SectionHeaderItem,
    TableCell,
    TableData,
    TableItem,
    TextItem,
    TitleItem,
)

from pondera.files.blocks import ROOT_LEVEL, Block, Heading, Layout, Locator, concatenate_layouts
from pondera.files.converters.markup import STRIKETHROUGH, format_checkbox
from pondera.files.pipe_tables import format_table
from pondera.files.tables import has_group_header

_MAX_DATA_CELL_LENGTH = 500  # characters, in a table that declares no header
_CHECKBOX_LABELS = (DocItemLabel.CHECKBOX_SELECTED, DocItemLabel.CHECKBOX_UNSELECTED)

_logger = logging.getLogger(__name__)


def run_backend(
    data: bytes, input_format: InputFormat, backend: Any, options: Any = None
) -> DoclingDocument:
    """Parse `data` with the Docling `backend` class for `input_format`.

    `DocumentConverter` is not used, because it imports every backend and pipeline.
    """
    source = InputDocument(io.BytesIO(data), input_format, backend, options, "document")
    if not source.valid:
        raise ValueError("the parser rejected it")
    document: DoclingDocument = source._backend.convert()
    return document


def flatten_document(document: DoclingDocument) -> tuple[list[Heading | Block], list[Block]]:
    """Return the body, and the distinct page headers, footers and footnotes."""
    flattener = _Flattener(document, {ContentLayer.BODY, ContentLayer.FURNITURE})
    body: list[Heading | Block] = []
    furniture: dict[str, None] = {}
    for node in flattener.get_children(document.body):
        if node.content_layer == ContentLayer.BODY:
            body += flattener.flatten(node)
        else:
            furniture |= dict.fromkeys(item.text for item in flattener.flatten(node))
    return body, [Block(1, text) for text in furniture]


def flatten_pages(document: DoclingDocument, name: str, *, is_presentation: bool) -> Layout:
    """Return the layout of a presentation or workbook, cited by slide or sheet."""
    layers = {ContentLayer.BODY, ContentLayer.FURNITURE}
    flattener = _Flattener(document, layers | {ContentLayer.NOTES} if is_presentation else layers)
    groups = [reference.resolve(document) for reference in document.body.children]
    pages = [group for group in groups if group.label != GroupLabel.COMMENT_SECTION]
    located_items: list[tuple[Locator, Heading | Block]] = []
    for number, page in enumerate(pages, start=1):
        locator = Locator(f"slide {number}" if is_presentation else f"sheet {page.name}")
        is_hidden = page.content_layer == ContentLayer.INVISIBLE
        if is_hidden or not (items := list(flattener.flatten(page))):
            reason = "is hidden" if is_hidden else "has no text"
            _logger.warning("%r %s, and is not read.", locator.format_citation(name), reason)
            continue
        root = Heading(1, "" if is_presentation else page.name, ROOT_LEVEL)
        # A slide's title applies to all of its shapes, wherever it is positioned.
        items.sort(key=lambda item: isinstance(item, Block))
        located_items += [(locator, item) for item in [root, *items]]
    return concatenate_layouts((locator, [item]) for locator, item in located_items)


class _Flattener:
    """Traverses the nodes of `document` that are in one of `layers`."""

    def __init__(self, document: DoclingDocument, layers: set[ContentLayer]) -> None:
        self._document, self._layers = document, layers
        # A table's caption is yielded with the table, and not also as a child of its parent.
        self._captions = {caption.cref for table in document.tables for caption in table.captions}

    def get_children(self, node: NodeItem) -> list[NodeItem]:
        references = (child for child in node.children if child.cref not in self._captions)
        children = (reference.resolve(self._document) for reference in references)
        return [
            child
            for child in children
            if child.content_layer in self._layers and child.label != GroupLabel.COMMENT_SECTION
        ]

    def flatten(self, node: NodeItem) -> Iterator[Heading | Block]:
        """Yield the nonblank headings and blocks of a subtree."""
        return (item for item in self._flatten_node(node) if item.text.strip())

    def _flatten_node(self, node: NodeItem) -> Iterator[Heading | Block]:
        children = self.get_children(node)
        if isinstance(node, GroupItem) and node.label == GroupLabel.INLINE:
            yield Block(1, self._format_inline(node).strip())
            return
        if isinstance(node, GroupItem) and node.label in (GroupLabel.LIST, GroupLabel.ORDERED_LIST):
            yield Block(1, "\n".join(map(self._format_text, children)), is_continuation=True)
            return
        if isinstance(node, TableItem):
            yield from (Block(1, caption.resolve(self._document).text) for caption in node.captions)
            yield from self._flatten_table(node.data, is_continuation=bool(node.captions))
            return
        if isinstance(node, TextItem):
            text = _format_run(node)
            # An item with mixed formatting has no text itself: its first child has the runs.
            if (
                not node.text
                and children
                and getattr(children[0], "label", "") == GroupLabel.INLINE
            ):
                text += self._format_inline(children.pop(0))
            if isinstance(node, TitleItem | SectionHeaderItem):
                yield Heading(1, " ".join(text.split()), getattr(node, "level", 0) + 1)
            elif isinstance(node, ListItem):
                yield Block(1, f"{node.marker if node.enumerated else '-'} {text.strip()}".strip())
            else:
                yield Block(1, f"```\n{text}\n```" if isinstance(node, CodeItem) else text.strip())
        for child in children:
            yield from self._flatten_node(child)
        if isinstance(node, PictureItem) and node.meta and node.meta.tabular_chart:
            chart_data = node.meta.tabular_chart.chart_data
            yield from self._flatten_table(chart_data, is_continuation=bool(children))

    def _format_text(self, node: NodeItem) -> str:
        """Format a subtree as one text, with all but its first line indented."""
        return "\n".join(item.text for item in self.flatten(node)).replace("\n", "\n  ")

    def _format_inline(self, node: NodeItem) -> str:
        text = _format_run(node) if isinstance(node, TextItem) else ""
        return text + "".join(map(self._format_inline, self.get_children(node)))

    def _flatten_table(self, data: TableData, *, is_continuation: bool) -> Layout:
        # Only rows and columns in which a cell starts are kept, which bounds the effect of spans.
        row_starts = sorted({cell.start_row_offset_idx for cell in data.table_cells})
        column_starts = sorted({cell.start_col_offset_idx for cell in data.table_cells})
        is_prose = not any(cell.column_header for cell in data.table_cells) and any(
            len(cell.text) > _MAX_DATA_CELL_LENGTH for cell in data.table_cells
        )
        if is_prose or len(row_starts) < 2 or len(column_starts) < 2:  # used for layout
            blocks = [item for cell in data.table_cells for item in self._flatten_cell(cell)]
            for index, item in enumerate(blocks):
                yield item._replace(is_continuation=index > 0) if isinstance(item, Block) else item
            return
        rows = [[""] * len(column_starts) for _ in row_starts]
        is_header = [True] * len(rows)
        for cell in data.table_cells:
            text = " ".join(item.text for item in self._flatten_cell(cell))
            columns = _select_range(
                column_starts, cell.start_col_offset_idx, cell.end_col_offset_idx
            )
            for row in _select_range(
                row_starts, cell.start_row_offset_idx, cell.end_row_offset_idx
            ):
                is_header[row] &= cell.column_header or not text
                for column in columns[:1] if len(columns) == len(column_starts) else columns:
                    rows[row][column] = text
        header_count = max(is_header.index(False), 1) if False in is_header else 1
        header = _merge_header_rows(rows[:header_count])
        for table in _split_stacked_tables([header, *rows[header_count:]]):
            if has_group_header(table):
                table[:2] = [_merge_header_rows(table[:2])]
            is_title = len(table) == 1
            text = " ".join(filter(None, table[0])) if is_title else format_table(table)
            yield Block(1, text, is_continuation)
            is_continuation = is_title

    def _flatten_cell(self, cell: TableCell) -> Layout:
        if isinstance(cell, RichTableCell):
            return self.flatten(cell.ref.resolve(self._document))
        return [Block(1, cell.text)] if cell.text.strip() else []


def _merge_header_rows(rows: list[list[str]]) -> list[str]:
    return [" ".join(dict.fromkeys(cells)) for cells in zip(*rows, strict=True)]


def _split_stacked_tables(rows: list[list[str]]) -> Iterator[list[list[str]]]:
    """Split a grid into titles, which are single rows, and tables that have their own header.

    After an empty row, a row without digits starts a new table if the previous data had some.
    """

    def has_digit(row: list[str]) -> bool:
        return any(map(str.isdigit, "".join(row)))

    table: list[list[str]] = []
    for previous, row in zip([rows[0], *rows], rows, strict=False):
        if not any(row):
            continue
        is_after_title = len(table) == 1 and not any(table[0][1:])
        is_new_header = bool(table) and not any(previous) and not has_digit(row)
        if is_after_title or (is_new_header and has_digit(table[-1])):
            yield table
            table = []
        table.append(row)
    if table:
        yield table


def _select_range(starts: list[int], start: int, end: int) -> range:
    """Return the indices of the sorted `starts` that are in `[start, end)`."""
    return range(bisect_left(starts, start), bisect_left(starts, end))


def _format_run(item: TextItem) -> str:
    text: str = item.text
    if isinstance(item, FormulaItem):
        return f"${text}$"
    # Strikethrough from a style, which `ooxml` has not marked.
    is_struck = item.formatting and item.formatting.strikethrough and STRIKETHROUGH[0] not in text
    if is_struck and (content := text.strip()):
        text = text.replace(content, content.join(STRIKETHROUGH), 1)
    if item.label in _CHECKBOX_LABELS:
        return f"{format_checkbox(is_checked=item.label == _CHECKBOX_LABELS[0])} {text}"
    return text
