"""Convert HTML with Docling, after rewriting as text the elements whose meaning it would lose."""

import logging
import re

from bs4 import BeautifulSoup, Tag, UnicodeDammit
from css_inline import CSSInliner
from docling.backend.html_backend import HTMLDocumentBackend
from docling.datamodel.backend_options import HTMLBackendOptions
from docling.datamodel.base_models import InputFormat

from pondera.files.blocks import ROOT_LEVEL, Heading, Layout, Locator, concatenate_layouts
from pondera.files.converters import markup
from pondera.files.converters.docling_tree import flatten_document, run_backend
from pondera.files.plain_text import UnreadableFileError

_MAX_COLUMN_SPAN = 50

_NON_CONTENT = "head, title, script, style, nav, [role=navigation], svg, pre button"
# Valid in XHTML. An HTML parser would take the rest of the page for the element's content.
_SELF_CLOSED_RAW_TEXT = re.compile(r"<(script|style|title|textarea|iframe)\b[^<>]*/>")
_HIDDEN_STYLE = re.compile(r"(^|;)\s*(display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)
_VALUELESS_INPUTS = ("hidden", "password")  # types whose value a browser does not display
_LIST_STYLE = re.compile(r"list-style(?:-type)?\s*:\s*(lower|upper)-(alpha|latin|roman)")
_ROMAN_NUMERALS = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50}
_ROMAN_NUMERALS |= {"xl": 40, "x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_MATHML_TEMPLATES = {
    "mfrac": "{}/{}",
    "msup": "{}^{}",
    "msub": "{}_{}",
    "msubsup": "{}_{}^{}",
    "munderover": "{}_{}^{}",
    "mroot": "{}^(1/{})",
}

_logger = logging.getLogger(__name__)


def convert_html(data: bytes, name: str) -> Layout:
    """Convert a web page in a Unicode encoding, or in the encoding that it declares."""
    # An editor that saves as UTF-8 may leave the old declaration, so UTF-8 is tried first.
    decoded = UnicodeDammit(data, smart_quotes_to="html", is_html=True, user_encodings=["utf-8"])
    if not (decoded.declared_html_encoding or str(decoded.original_encoding).startswith("utf")):
        raise UnreadableFileError(f"{name} is not Unicode and declares no charset. Save as UTF-8.")
    return convert_markup(decoded.unicode_markup or "", name)


def convert_markup(html: str, name: str) -> Layout:
    """Convert the visible content of `html`, without scripts and navigation."""
    html = _SELF_CLOSED_RAW_TEXT.sub("", html)
    # css-inline parses as a browser does, and copies `<style>` rules to `style` attributes.
    page = BeautifulSoup(CSSInliner(link_tags="remove").inline(html), "html.parser")
    if page.select_one("html[data-pondera-report]"):
        raise UnreadableFileError(f"{name} is a report from pondera compare, not a document.")
    title = " ".join(page.title.get_text().split()) if page.title and not page.h1 else ""
    for element in page.select(_NON_CONTENT):
        element.extract()
    _remove_hidden_elements(page, name)
    # Descendants are rewritten before their ancestors.
    for element in reversed(page.find_all(True)):
        _rewrite_element(element)
    options = HTMLBackendOptions(add_title=False, infer_furniture=False)
    document = run_backend(page.encode(), InputFormat.HTML, HTMLDocumentBackend, options)
    body, footers = flatten_document(document)
    items = [Heading(1, title, ROOT_LEVEL), *body, *footers] if body or footers else []
    return concatenate_layouts((Locator(), [item]) for item in items)


def _remove_hidden_elements(page: BeautifulSoup, name: str) -> None:
    """Remove hidden elements, except those that the reader can expand."""
    controlled_ids = {
        identifier
        for control in page.select("[aria-controls]")
        for identifier in str(control["aria-controls"]).split()
    }
    hidden_length = 0
    for element in page.select("[hidden], [style], [aria-hidden]"):
        style = str(element.get("style", ""))
        if (
            element.name in ("html", "body")
            or element.get("hidden") == "until-found"
            or element.get("role") == "tabpanel"
            or element.get("id") in controlled_ids
        ):
            element.attrs = {"id": element.get("id") or ""}
        elif element.has_attr("hidden") or _HIDDEN_STYLE.search(style):
            hidden_length += len(element.extract().get_text(strip=True))
    if hidden_length:
        _logger.warning("%r has %d characters of hidden text, not read.", name, hidden_length)


def _rewrite_element(element: Tag) -> None:
    tag, style = element.name, str(element.get("style", "")).lower()
    if tag in ("strike", "s", "del") or "line-through" in style:
        for text in element.find_all(string=re.compile(r"\S")):
            if not (content := text.strip()).startswith(markup.STRIKETHROUGH[0]):
                text.replace_with(text.replace(content, content.join(markup.STRIKETHROUGH), 1))
    if tag == "sup" or re.search(r"vertical-align\s*:\s*super", style):
        prefix, suffix = markup.get_superscript_delimiters(element.get_text())
        element.insert(0, prefix)
        element.append(suffix)
    if tag in ("strike", "s", "del", "sup"):
        element.name = "span"
    elif tag == "img":
        element.replace_with(f" {alt} " if (alt := element.get("alt")) else "")
    elif tag == "input" and str(element.get("type")).lower() in ("checkbox", "radio"):
        element.replace_with(f" {markup.format_checkbox(is_checked=element.has_attr('checked'))} ")
    elif tag == "input" and str(element.get("type", "text")).lower() not in _VALUELESS_INPUTS:
        element.replace_with(f" {element.get('value', '')} ")
    elif tag == "select":
        options = element.select("option[selected]") or element.select("option")
        element.replace_with(f" {', '.join(option.get_text(strip=True) for option in options)} ")
    elif tag == "math":
        element.replace_with(_format_mathml(element))
    elif tag == "ol":
        _label_list_items(element, style)
    elif tag == "table" and (
        element.get("role") == "presentation" or element.find(["table", "h1", "h2"])
    ):
        _unwrap_layout_table(element)
    elif tag in ("td", "th") and _get_integer(element, "colspan", 1) > _MAX_COLUMN_SPAN:
        element["colspan"] = str(_MAX_COLUMN_SPAN)
    elif tag == "a" and str(element.get("href")).startswith("#") and not _has_word(element):
        element.extract()  # a heading's ¶ or a footnote's ↩


def _has_word(element: Tag) -> bool:
    return any(map(str.isalnum, element.get_text()))


def _format_mathml(element: Tag) -> str:
    if element.name in ("annotation", "annotation-xml"):
        return ""
    if not (children := element.find_all(True, recursive=False)):
        return element.get_text(strip=True)
    operands = [_format_mathml(child) for child in children]
    template = _MATHML_TEMPLATES.get(element.name, "")
    if template.count("{}") == len(operands):
        return template.format(
            *(text if markup.is_simple_operand(text) else f"({text})" for text in operands)
        )
    text = " ".join(filter(None, operands))
    return f"sqrt({text})" if element.name == "msqrt" else text


def _label_list_items(element: Tag, style: str) -> None:
    """Set each item's displayed label as a CSS string, which Docling uses as the marker."""
    list_type = str(element.get("type", "1"))
    if match := _LIST_STYLE.search(style):
        list_type = "i" if match[2] == "roman" else "a"
        list_type = list_type.upper() if match[1] == "upper" else list_type
    items = element.find_all("li", recursive=False)
    step = -1 if element.has_attr("reversed") else 1
    number = _get_integer(element, "start", len(items) if step < 0 else 1)
    for item in items:
        number = _get_integer(item, "value", number)
        label = _format_number(number, list_type.lower())
        item["style"] = f"list-style-type: '{label.upper() if list_type.isupper() else label}.'"
        number += step


def _format_number(number: int, list_type: str) -> str:
    if list_type == "a" and number > 0:
        quotient, remainder = divmod(number - 1, 26)
        return (_format_number(quotient, "a") if quotient else "") + chr(ord("a") + remainder)
    if list_type == "i" and 0 < number < 4000:
        numeral, value = next(pair for pair in _ROMAN_NUMERALS.items() if pair[1] <= number)
        return numeral + (_format_number(number - value, "i") if number > value else "")
    return str(number)


def _unwrap_layout_table(table: Tag) -> None:
    """Turn a table that positions content, as in most HTML mail, into nested `<div>` elements."""
    table.name = "div"
    for child in table.find_all(["thead", "tbody", "tfoot", "tr", "td", "th"], recursive=False):
        _unwrap_layout_table(child)


def _get_integer(element: Tag, attribute: str, default: int) -> int:
    match = re.match(r"\s*[-+]?\d{1,9}", str(element.get(attribute, "")))
    return int(match[0]) if match else default
