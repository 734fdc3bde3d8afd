"""Convert DOCX, PPTX and XLSX with Docling, after rewriting as text the markup that it would lose.

A DOCX file has no fixed pages: they depend on the fonts and the application. Word records the page
breaks and the page count when it saves. Pages are cited only if the two agree.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from docling.backend.msexcel_backend import MsExcelDocumentBackend
from docling.backend.mspowerpoint_backend import MsPowerpointDocumentBackend
from docling.backend.msword_backend import MsWordDocumentBackend
from docling.datamodel.backend_options import MsExcelBackendOptions
from docling.datamodel.base_models import InputFormat

from pondera.files.blocks import ROOT_LEVEL, Block, Heading, Layout, Locator, concatenate_layouts
from pondera.files.converters.docling_tree import flatten_document, flatten_pages, run_backend
from pondera.files.converters.ooxml import PAGE_BREAK, rewrite_package
from pondera.files.pipe_tables import find_tables

_PROPERTIES_PART = "docProps/app.xml"
_PAGE_COUNT = re.compile(rb"<Pages>(\d+)</Pages>")


class _WordBackend(MsWordDocumentBackend):  # type: ignore[misc]
    """Numbers headings with Docling's list counters. Its heading counters always start at 1."""

    def _add_heading(
        self,
        doc: Any,
        curr_level: int | None,
        text: str,
        is_numbered_style: bool = False,
        numid: int | None = None,
        ilevel: int | None = None,
    ) -> Any:
        if is_numbered_style and numid is not None:
            self.started_numids.add(numid)
            self._get_list_counter(numid, ilevel or 0)
            text = f"{self._build_enum_marker(numid, ilevel or 0)} {text}"
        return super()._add_heading(doc, curr_level, text)


def convert_docx(data: bytes, name: str) -> Layout:
    """Convert a document with tracked changes accepted. Headers, footers and notes come last."""
    document = run_backend(rewrite_package(data, name), InputFormat.DOCX, _WordBackend)
    body, furniture = flatten_document(document)
    located_items = list(_assign_pages(body))
    last_page = located_items[-1][0]
    if last_page > 1 and last_page == _read_page_count(data):
        parts = [(Locator(page=page), item) for page, item in located_items]
    else:
        parts = [(Locator(), item) for item in body]
    parts += [(Locator(), Heading(1, "", ROOT_LEVEL)), *((Locator(), item) for item in furniture)]
    return concatenate_layouts(
        (locator, [item._replace(text=item.text.replace(PAGE_BREAK, ""))])
        for locator, item in parts
    )


def convert_pptx(data: bytes, name: str) -> Layout:
    """Convert the visible slides, with their speaker notes."""
    package = rewrite_package(data, name)
    document = run_backend(package, InputFormat.PPTX, MsPowerpointDocumentBackend)
    return flatten_pages(document, name, is_presentation=True)


def convert_xlsx(data: bytes, name: str) -> Layout:
    """Convert the visible sheets. One empty row or column does not end a table."""
    options = MsExcelBackendOptions(treat_singleton_as_text=True, gap_tolerance=1)
    package = rewrite_package(data, name)
    document = run_backend(package, InputFormat.XLSX, MsExcelDocumentBackend, options)
    return flatten_pages(document, name, is_presentation=False)


def _read_page_count(data: bytes) -> int | None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        has_properties = _PROPERTIES_PART in archive.namelist()
        match = _PAGE_COUNT.search(archive.read(_PROPERTIES_PART)) if has_properties else None
    return int(match[1]) if match else None


def _assign_pages(body: Layout) -> Iterator[tuple[int, Heading | Block]]:
    """Yield each item with the page on which it starts. Lists and tables are split by page.

    The last item is an empty block on the last page.
    """
    page = 1
    for item in body:
        table = next(find_tables(item.text), None)
        lines = []
        for line in item.text.split("\n"):
            before, page_break, _ = line.partition(PAGE_BREAK)
            starts_page = bool(page_break) and not any(map(str.isalpha, before))
            lines.append((page + starts_page, line.replace(PAGE_BREAK, "")))
            # A table row that spans two pages has a page break in every cell.
            page += bool(page_break) if table else line.count(PAGE_BREAK)
        header = ""
        for first_page, group in groupby(lines, itemgetter(0)):
            yield first_page, item._replace(text=header + "\n".join(line for _, line in group))
            if table:
                header = item.text[table.start : table.body_start].replace(PAGE_BREAK, "")
    yield page, Block(1, "")
