"""Restore the superscripts, strikethrough and checkboxes that LiteParse omits from a PDF's text.

PDFium, which LiteParse also uses, provides the position of each character.
"""

import ctypes
from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import pypdfium2.raw as pdfium_c

from pondera.files.converters import markup
from pondera.support.arrays import Mask

# Fractions of a character's line height.
_MIN_SUPERSCRIPT_RISE, _MAX_SUPERSCRIPT_RISE = 0.15, 0.7
_MAX_SUPERSCRIPT_HEIGHT = 0.95
_MIN_STRIKE_RISE, _MAX_STRIKE_RISE = 0.1, 0.45  # an underline is below the baseline

_MAX_LINE_THICKNESS = 2.5  # points
_MAX_STRIKE_OVERHANG = 12  # points; a longer line is a rule or part of a drawing


class PageMarks:
    """The delimiters to insert before and after the characters of one page.

    Args:
        page: a pypdfium2 page.
        form_fields: LiteParse's form fields of that page.
    """

    def __init__(self, page: Any, form_fields: list[Any]) -> None:
        self._prefixes, self._suffixes = defaultdict[int, str](str), defaultdict[int, str](str)
        self._checkbox_indices: set[int] = set()
        # LiteParse's coordinates have their origin at the top left of the crop box.
        self._page_left, _, _, self._page_top = page.get_bbox()
        self._text, boxes = _read_characters(page)
        self._left, self._right, self._baseline, self._height = boxes.T
        if self._text and not page.get_rotation():
            self._mark_superscripts()
            self._mark_strikethrough(page)
            for field in form_fields:
                if field.type.startswith(("checkbox", "radio")) and field.rect:
                    self._mark_checkbox(field)

    def apply(self, text: str, box: Any) -> str:
        """Insert the delimiters into `text`, which LiteParse extracted from the rectangle `box`."""
        if box is None or not (self._prefixes or self._suffixes):
            return text
        x = (self._left + self._right) / 2 - self._page_left - box.x
        y = self._page_top - self._baseline - box.y
        is_inside = (x >= 0) & (x <= box.width) & (y >= 0) & (y <= box.height)
        indices = np.flatnonzero(is_inside).tolist()
        if not any(index in self._prefixes or index in self._suffixes for index in indices):
            return text
        offsets = [offset for offset, character in enumerate(text) if not character.isspace()]
        source = "".join(self._text[index] for index in indices)
        matcher = SequenceMatcher(None, source, "".join(text.split()), autojunk=False)
        output, has_checkbox = list(text), not self._checkbox_indices.isdisjoint(indices)
        for operation, start, end, text_start, text_end in matcher.get_opcodes():
            # LiteParse replaces dashes and quotation marks one for one.
            if operation == "equal" or end - start == text_end - text_start:
                for index, offset in zip(indices[start:end], offsets[text_start:], strict=False):
                    prefix, suffix = self._prefixes.get(index, ""), self._suffixes.get(index, "")
                    output[offset] = prefix + text[offset] + suffix
                    if offset and text[offset - 1] == " ":
                        output[offset - 1] = self._get_separator(index, has_checkbox=has_checkbox)
        return "".join(output)

    def _get_separator(self, index: int, *, has_checkbox: bool) -> str:
        """Return the white space before a character. Line ends show which label a checkbox has."""
        if self._prefixes.get(index, "").startswith("^"):
            return ""
        is_new_line = (
            abs(self._baseline[index] - self._baseline[index - 1]) > self._height[index] / 2
        )
        return "\n" if has_checkbox and is_new_line else " "

    def _mark_superscripts(self) -> None:
        rises = np.diff(self._baseline) / self._height[:-1]
        is_smaller = self._height[1:] < _MAX_SUPERSCRIPT_HEIGHT * self._height[:-1]
        is_adjacent = np.abs(self._left[1:] - self._right[:-1]) < self._height[:-1] / 3
        is_raised = (rises > _MIN_SUPERSCRIPT_RISE) & (rises < _MAX_SUPERSCRIPT_RISE)
        for start in (np.flatnonzero(is_raised & is_smaller & is_adjacent) + 1).tolist():
            end = start + 1
            while end < len(self._text) and self._continues_run(end):
                end += 1
            delimiters = markup.get_superscript_delimiters(self._text[start:end])
            self._add_delimiters(start, end - 1, delimiters)

    def _continues_run(self, index: int) -> bool:
        tolerance = self._height[index] / 10
        return bool(
            abs(self._baseline[index] - self._baseline[index - 1]) < tolerance
            and abs(self._left[index] - self._right[index - 1]) < self._height[index]
        )

    def _mark_strikethrough(self, page: Any) -> None:
        centers = (self._left + self._right) / 2
        is_struck: Mask = np.zeros(len(self._text), dtype=bool)
        for left, right, y in _find_horizontal_lines(page):
            rises = (y - self._baseline) / self._height
            is_crossed = (rises > _MIN_STRIKE_RISE) & (rises < _MAX_STRIKE_RISE)
            is_crossed &= (centers > left) & (centers < right)
            if is_crossed.any():
                text_width = self._right[is_crossed].max() - self._left[is_crossed].min()
                is_struck |= is_crossed & (right - left - text_width < _MAX_STRIKE_OVERHANG)
        edges = np.flatnonzero(np.diff(is_struck, prepend=False, append=False))
        for start, end in edges.reshape(-1, 2).tolist():
            self._add_delimiters(start, end - 1, markup.STRIKETHROUGH)

    def _mark_checkbox(self, field: Any) -> None:
        """Write the checkbox's state beside the nearest character, preferably on its line."""
        x = self._page_left + field.rect.x + field.rect.width / 2
        y = self._page_top - field.rect.y - field.rect.height / 2
        vertical_distances = np.abs(self._baseline + self._height / 4 - y)
        is_other_line = vertical_distances > np.maximum(field.rect.height, self._height) / 2
        distances = np.hypot((self._left + self._right) / 2 - x, vertical_distances)
        index = int(np.lexsort((distances, is_other_line))[0])
        state = markup.format_checkbox(is_checked=bool(field.checked))
        self._checkbox_indices.add(index)
        if self._left[index] > x:
            self._prefixes[index] += f"{state} "
        else:
            self._suffixes[index] += f" {state}"

    def _add_delimiters(self, first: int, last: int, delimiters: tuple[str, str]) -> None:
        self._prefixes[first] = delimiters[0] + self._prefixes[first]
        self._suffixes[last] += delimiters[1]


def _read_characters(page: Any) -> tuple[str, Any]:
    """Return the non-space characters, and a row (left, right, baseline, height) for each."""
    text_page = page.get_textpage()
    box, x, y = pdfium_c.FS_RECTF(), ctypes.c_double(), ctypes.c_double()
    characters, rows = [], []
    for index in range(text_page.count_chars()):
        character = chr(pdfium_c.FPDFText_GetUnicode(text_page.raw, index))
        if not character.isspace():
            pdfium_c.FPDFText_GetLooseCharBox(text_page.raw, index, box)
            pdfium_c.FPDFText_GetCharOrigin(text_page.raw, index, x, y)
            characters.append(character)
            rows.append((box.left, box.right, y.value, max(box.top - box.bottom, 1)))
    return "".join(characters), np.array(rows).reshape(-1, 4)


def _find_horizontal_lines(page: Any) -> Iterator[tuple[float, float, float]]:
    """Yield the left, right and y coordinates of each thin path."""
    for path in page.get_objects([pdfium_c.FPDF_PAGEOBJ_PATH], max_depth=1):
        left, bottom, right, top = path.get_bounds()
        if top - bottom <= _MAX_LINE_THICKNESS < right - left:
            yield left, right, (bottom + top) / 2
