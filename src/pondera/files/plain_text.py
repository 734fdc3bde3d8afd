"""Read a file's bytes within a size limit, and decode them."""

import gzip
import io
import json
import re
import unicodedata
import zlib
from pathlib import Path, PurePath
from typing import BinaryIO

import filetype

HTML_SUFFIXES = (".html", ".htm", ".xhtml")

_PREFIX_SIZE = 4096  # bytes or characters that are inspected to detect a format
_MAX_NUL_COUNT = 32  # in that prefix; text extracted from a PDF may contain a few

_HTML_START = re.compile(r"\s*(<[?!][^>]*>\s*)*<(!doctype html|html\b)", re.IGNORECASE)
_PRINTABLE_FORMATS = ("pdf", "rtf", "ps")  # may be valid UTF-8, but are not plain text


class UnreadableFileError(ValueError):
    """A file is damaged, encrypted, without text, in an unknown format or over a limit."""


def get_suffix(name: object) -> str:
    """Return the lowercase suffix of a file name, with its dot, ignoring a final `.gz`."""
    return PurePath(str(name).lower().removesuffix(".gz")).suffix


def read_text(path: Path, max_bytes: int | None = None) -> str:
    """Read a plain text file, which may be gzipped, of at most `max_bytes` once decompressed."""
    return decode_plain_text(read_bytes(path, max_bytes), path)


def read_bytes(path: Path, max_bytes: int | None) -> bytes:
    """Read at most `max_bytes` of a file, decompressed if its name ends in `.gz`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            return read_stream(file, path, max_bytes)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UnreadableFileError(f"{path} is not a valid gzip file: {error}") from error


def read_stream(stream: BinaryIO | io.BufferedIOBase, name: object, max_bytes: int | None) -> bytes:
    """Read all of `stream`, or raise an error that names `name` if it exceeds `max_bytes`."""
    data = stream.read(-1 if max_bytes is None else max_bytes + 1)
    if max_bytes is not None and len(data) > max_bytes:
        raise UnreadableFileError(f"{name} exceeds the limit of {max_bytes:,} bytes. Split it.")
    return data


def decode_plain_text(data: bytes, name: object) -> str:
    """Decode a plain text file. For any other format, raise an error that names the format."""
    # Signatures are short, so plain text can match one: "BM25" starts with a bitmap's.
    file_type = filetype.guess_extension(data)
    if file_type in _PRINTABLE_FORMATS or (file_type and b"\0" in data[:_PREFIX_SIZE]):
        raise _create_format_error(name, file_type)
    if get_suffix(name) in HTML_SUFFIXES or starts_as_html(data):
        raise _create_format_error(name, "html")
    text = decode_unicode(data, name)
    if text[:_PREFIX_SIZE].count("\0") > _MAX_NUL_COUNT:
        raise _create_format_error(name, "binary")
    return text


def starts_as_html(data: bytes) -> bool:
    """Return whether `data` starts with an HTML doctype or an `<html>` tag."""
    return bool(_HTML_START.match(data[:_PREFIX_SIZE].decode(json.detect_encoding(data), "ignore")))


def decode_unicode(data: bytes, name: object) -> str:
    """Decode UTF-8, UTF-16 or UTF-32 with universal newlines. No code page is guessed."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnreadableFileError(
            f"{name}, line {line}: the encoding is not Unicode "
            f"(byte {error.object[error.start]:#x}). Save the file as UTF-8 text."
        ) from error


def normalize_chunk_text(text: str) -> str:
    """Apply NFC, replace no-break spaces with spaces, and strip surrounding white space."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def _create_format_error(name: object, file_type: str) -> UnreadableFileError:
    return UnreadableFileError(
        f"{name} is not plain text: its type is {file_type.upper()}. Convert it to text, Markdown "
        "or CSV first, for example with pandoc."
    )
