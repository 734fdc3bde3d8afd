"""Convert Jupyter notebooks, which are JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pondera.files.blocks import Block, Layout, Locator, concatenate_layouts, parse_markdown
from pondera.files.plain_text import UnreadableFileError, decode_unicode

_ANSI_COLOR = re.compile(r"\x1b\[[\d;]*m")
_EMBEDDED_IMAGE = re.compile(r"data:image/[\w+.-]+;base64,[\w+/=]+")


def convert_notebook(data: bytes, name: str) -> Layout:
    """Convert Markdown cells, and each code cell with its text output."""
    notebook = json.loads(decode_unicode(data, name))
    if "worksheets" in notebook:
        raise UnreadableFileError(f"{name} is in nbformat 3. Open it in Jupyter and save it again.")
    return concatenate_layouts(
        (Locator(f"cell {number}"), _convert_cell(cell))
        for number, cell in enumerate(notebook["cells"], start=1)
    )


def _convert_cell(cell: dict[str, Any]) -> Layout:
    source = "".join(cell["source"])  # a string, or a list of lines
    if cell["cell_type"] == "markdown":
        return parse_markdown(_EMBEDDED_IMAGE.sub("", source))
    text = "\n".join(part.rstrip() for part in [source, *_get_outputs(cell)]).strip("\n")
    return [Block(1, _ANSI_COLOR.sub("", text))] if text else []


def _get_outputs(cell: dict[str, Any]) -> Iterator[str]:
    for output in cell.get("outputs", ()):
        bundle = output.get("data", {})
        if output["output_type"] == "error":
            yield f"{output['ename']}: {output['evalue']}"
        elif not any(mime_type.startswith("image/") for mime_type in bundle):
            yield "".join(output.get("text") or bundle.get("text/plain", ""))
