"""Rewrite an Office Open XML package, so that Docling keeps what its text means."""

import io
import logging
import zipfile
from collections.abc import Callable
from typing import Any

from lxml import etree
from PIL import Image

from pondera.files.converters import markup
from pondera.files.plain_text import UnreadableFileError
from pondera.support.limits import MAX_FILE_BYTES

PAGE_BREAK = "\ufdd0"
"""Marks a page break that Word recorded. It is a noncharacter, so no document contains it."""

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # of .doc, .ppt and .xls files, and of encrypted packages
_NAMESPACES = {
    "w": "http://schemas.openxmlformats.org/wordprocessingml/2006/main",
    "w14": "http://schemas.microsoft.com/office/word/2010/wordml",
    "a": "http://schemas.openxmlformats.org/drawingml/2006/main",
    "s": "http://schemas.openxmlformats.org/spreadsheetml/2006/main",
}
_IS_ON = "not(@*[.='0' or .='false' or .='off'])"
_SUPERSCRIPT_RUNS = (
    "//w:r[w:rPr/w:vertAlign/@w:val='superscript'] | //a:r[a:rPr/@baseline > 0]"
    " | //s:r[s:rPr/s:vertAlign/@val='superscript']"
)
_STRUCK_RUNS = (
    f"//w:r[w:rPr/w:strike[{_IS_ON}] or w:rPr/w:dstrike[{_IS_ON}]]"
    f" | //s:r[s:rPr/s:strike[{_IS_ON}]] | //a:r[a:rPr/@strike != 'noStrike']"
)
_FORMULAS_WITHOUT_RESULT = "//s:c[s:f and not(s:v/text()) and not(@t='str')]"
_EMPTY_PARAGRAPHS = (
    "/w:document/w:body/w:p[not(*[not(self::w:pPr or self::w:r)] or w:r/*[not(self::w:rPr)]"
    " or w:pPr/w:sectPr or w:pPr/w:numPr)]"
)

_logger = logging.getLogger(__name__)


def rewrite_package(data: bytes, name: str) -> bytes:
    """Return the package with its XML parts rewritten and its media replaced by one pixel."""
    if data.startswith(_OLE_SIGNATURE):
        raise UnreadableFileError(
            f"{name} is encrypted, or in a binary Office format. Save it as .docx, .pptx or .xlsx "
            "with no password."
        )
    output, pixel = io.BytesIO(), io.BytesIO()
    Image.new("1", (1, 1)).save(pixel, "PNG")
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(output, "w") as target:
        # zipfile never returns more of a member than its declared size.
        if sum(member.file_size for member in source.infolist()) > MAX_FILE_BYTES:
            raise UnreadableFileError(
                f"{name} exceeds the limit of {MAX_FILE_BYTES:,} bytes once unzipped. Split it."
            )
        if any("/diagrams/data" in part for part in source.namelist()):
            _logger.warning("The text of the SmartArt diagrams in %r is not read.", name)
        for part in source.namelist():
            content = pixel.getvalue() if "/media/" in part else source.read(part)
            is_xml = part.endswith(".xml") and part.startswith(("word/", "ppt/", "xl/"))
            target.writestr(part, _rewrite_part(content, name) if is_xml and content else content)
    return output.getvalue()


def _rewrite_part(content: bytes, name: str) -> bytes:
    root = etree.fromstring(content, etree.XMLParser(resolve_entities=False))
    _delimit_runs(_select(root, _SUPERSCRIPT_RUNS), markup.get_superscript_delimiters)
    _delimit_runs(_select(root, _STRUCK_RUNS), lambda _: markup.STRIKETHROUGH)
    if formulas := _select(root, _FORMULAS_WITHOUT_RESULT):
        _logger.warning(
            "A sheet of %r has %d formula(s) without a saved result, which are not read. "
            "Open the file in a spreadsheet application and save it.",
            *(name, len(formulas)),
        )
    for paragraph in _select(root, _EMPTY_PARAGRAPHS):  # slow in Docling, and without content
        paragraph.getparent().remove(paragraph)
    for page_break in _select(root, "/w:document//w:lastRenderedPageBreak"):
        page_break.tag, page_break.text = f"{{{_NAMESPACES['w']}}}t", PAGE_BREAK
    # Docling gives a paragraph the state of its first checkbox.
    for checkbox in _select(root, "//w:sdt/w:sdtPr/w14:checkbox"):
        is_checked = bool(_select(checkbox, f"w14:checked[{_IS_ON}]"))
        for symbol in _select(checkbox, "../../w:sdtContent//w:t[.='☐' or .='☒' or .='☑']"):
            symbol.text = markup.format_checkbox(is_checked=is_checked)
        if _select(checkbox, "../../w:sdtContent//w:t[starts-with(., '[')]"):
            checkbox.getparent().remove(checkbox)
    return bytes(etree.tostring(root, encoding="utf-8", xml_declaration=True))


def _delimit_runs(runs: list[Any], get_delimiters: Callable[[str], tuple[str, str]]) -> None:
    """Write delimiters around the text of each sequence of adjacent runs."""
    sequences: list[list[Any]] = []
    for previous, run in zip([None, *runs], runs, strict=False):
        if previous is None or run.getprevious() is not previous:
            sequences.append([])
        sequences[-1] += [element for element in run.iterfind("{*}t") if element.text]
    for elements in filter(None, sequences):
        prefix, suffix = get_delimiters("".join(element.text for element in elements))
        elements[0].text = prefix + elements[0].text
        elements[-1].text += suffix


def _select(element: Any, xpath: str) -> list[Any]:
    return list(element.xpath(xpath, namespaces=_NAMESPACES))
