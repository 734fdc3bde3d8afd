"""The child process of `isolation.ConversionProcess`.

A request is a JSON line followed by the file's bytes. A reply is one JSON line.
"""

import faulthandler
import json
import logging
import os
import sys
from logging.handlers import BufferingHandler
from typing import Any

from pondera.files.formats import read_chunks
from pondera.files.plain_text import UnreadableFileError

_RECURSION_LIMIT = 50_000  # converters recurse once or more for each unclosed HTML tag


def serve_requests() -> None:
    """Answer the requests on standard input until it is closed."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library's output must not enter a reply
    sys.setrecursionlimit(_RECURSION_LIMIT)
    # Docling imports torch if it is installed, which takes seconds, and renders drawings with
    # LibreOffice if that is installed. Text extraction needs neither.
    sys.modules["torch"] = sys.modules["transformers"] = None  # type: ignore[assignment]
    os.environ["DOCLING_LIBREOFFICE_CMD"] = os.devnull
    handler = BufferingHandler(sys.maxsize)
    handler.addFilter(_is_about_text)
    for logger_name in ("pondera", "docling"):
        logging.getLogger(logger_name).addHandler(handler)
    for line in sys.stdin.buffer:
        name, size, chunk_size, timeout_seconds = json.loads(line)
        # Exit even if the parent was killed, and so cannot enforce the timeout.
        faulthandler.dump_traceback_later(2 * timeout_seconds, exit=True)
        reply = _create_reply(sys.stdin.buffer.read(size), name, chunk_size)
        warnings = (_format_warning(record, name) for record in handler.buffer)
        reply["warnings"] = list(dict.fromkeys(warnings))
        handler.flush()
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()
        faulthandler.cancel_dump_traceback_later()


def _create_reply(data: bytes, name: str, chunk_size: int | None) -> dict[str, Any]:
    try:
        chunks = read_chunks(data, name, chunk_size)
        return {"chunks": [(chunk, getattr(chunk, "fields", None)) for chunk in chunks]}
    except (UnreadableFileError, ImportError) as error:
        return {"error": str(error), "is_import_error": isinstance(error, ImportError)}


def _is_about_text(record: logging.LogRecord) -> bool:
    """Exclude Docling's advice on rendering pictures, which are never read."""
    return record.name.startswith("pondera") or "LibreOffice" not in record.getMessage()


def _format_warning(record: logging.LogRecord, name: str) -> str:
    if record.name.startswith("pondera"):
        return record.getMessage()
    return f"The converter reports for {name!r}: {record.getMessage()!r:.200}"


if __name__ == "__main__":
    serve_requests()
