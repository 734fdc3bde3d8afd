"""Read the chunks of files and directories, and report the files that were skipped."""

import logging
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import regex

from pondera.files.chunker import Chunk
from pondera.files.converters import detect_converted_format
from pondera.files.formats import DOCUMENT_SUFFIXES, read_chunks
from pondera.files.isolation import ConversionProcess
from pondera.files.plain_text import UnreadableFileError, get_suffix, read_bytes, read_stream
from pondera.support.limits import MAX_FILE_BYTES, MAX_PASSAGES, LimitError

_MAX_LISTED_FILES = 5  # in one message; a website's directory may contain thousands of images
# Plain text up to this size cannot reach the conversion limits, so it needs no child process.
_MAX_IN_PROCESS_BYTES = 250_000

_STDIN = Path("-")
_HIDDEN_PREFIXES = (".", "~$")  # "~$" marks a Microsoft Office lock file
_TERMINAL_CONTROLS = regex.compile(r"[\p{Cc}\p{Cs}\p{Bidi_Control}]")

_logger = logging.getLogger(__name__)


class FileSet:
    """The chunks of some files. An unreadable file is an error if it is the only path.

    Otherwise it is skipped with a warning, and it is an error only if no file can be read.

    Args:
        paths: files, directories, and "-" for standard input.
        chunk_size: the maximum characters in a chunk. With None, a chunk is a paragraph.
        without: files to exclude from directories.

    Attributes:
        chunks: the chunks, in file order.
        skipped: the files that were not read.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        chunk_size: int | None = None,
        without: Collection[Path] = (),
    ) -> None:
        self.chunks: list[Chunk] = []
        self.skipped: list[Path] = []
        self._chunk_size, self._excluded = chunk_size, {path.resolve() for path in without}
        self._read_count = 0
        with closing(ConversionProcess()) as process:
            for path in self._expand_directories(paths):
                try:
                    self._add_file(path, process)
                except (UnreadableFileError, ImportError, PermissionError) as error:
                    if list(paths) == [path]:
                        raise
                    self.skipped.append(path)
                    _warn(f"Skipped: {error}")
        if not self._read_count:
            raise FileNotFoundError(
                f"There is no readable file in {named(paths)}. The formats read from a directory "
                f"are {', '.join(DOCUMENT_SUFFIXES)}; name CSV, JSON and source files explicitly."
            )
        if self.skipped:
            _warn(self.count)

    @property
    def count(self) -> str:
        """A message with the numbers of files read and skipped."""
        return f"Files read: {self._read_count:,}. Skipped: {len(self.skipped):,}."

    def _add_file(self, path: Path, process: ConversionProcess) -> None:
        if path != _STDIN:
            name, data = str(path), read_bytes(path, MAX_FILE_BYTES)
        elif sys.stdin.isatty():
            raise ValueError("No passages. Name a file, or pipe text to standard input.")
        else:
            name, data = "stdin", read_stream(sys.stdin.buffer, "stdin", MAX_FILE_BYTES)
        is_isolated = len(data) > _MAX_IN_PROCESS_BYTES or detect_converted_format(data, name)
        read = process.read_chunks if is_isolated else read_chunks
        self.chunks += read(data, name, self._chunk_size)
        self._read_count += 1
        if len(self.chunks) > MAX_PASSAGES:
            raise LimitError(
                f"With {name}, the passage count exceeds the limit of {MAX_PASSAGES:,}. "
                "Use fewer or shorter files."
            )

    def _expand_directories(self, paths: Sequence[Path]) -> Iterator[Path]:
        """Yield the files to read, and record a directory's other files as skipped."""
        unsupported = defaultdict[str, list[Path]](list)
        for path in paths:
            if not path.is_dir():
                yield path
                continue
            for file in self._list_visible_files(path):
                if (suffix := get_suffix(file)) in DOCUMENT_SUFFIXES:
                    yield file
                else:
                    unsupported[suffix].append(file)
        for files in unsupported.values():
            self.skipped += files
            _warn(f"Skipped, because the format is not read from a directory: {named(files)}.")

    def _list_visible_files(self, directory: Path) -> list[Path]:
        return [
            file
            for file in sorted(directory.rglob("*"))
            if file.is_file()
            and file.resolve() not in self._excluded
            and not any(
                part.startswith(_HIDDEN_PREFIXES) for part in file.relative_to(directory).parts
            )
        ]


def named(files: Sequence[Path]) -> str:
    """Format the first few of `files`, and the number of the others."""
    remainder = len(files) - _MAX_LISTED_FILES
    names = ", ".join(map(str, files[:_MAX_LISTED_FILES]))
    return f"{names} and {remainder:,} more" if remainder > 0 else names


def _warn(message: str) -> None:
    _logger.warning("%s", _TERMINAL_CONTROLS.sub(" ", message))
