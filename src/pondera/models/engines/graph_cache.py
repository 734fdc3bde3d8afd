"""The on-disk graph cache. Entries are written atomically and verified by checksum."""

import hashlib
import json
import logging
import shutil
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from pondera.runtime.caches import compute_digest, get_cache_directory

GRAPH_VERSION = 8
"""Increment it whenever a graph's inputs or outputs change."""
WEIGHTS_FILE = "weights"
_GRAPH_FILE, _CHECKSUM_FILE = "model.onnx", "checksum"
# Timeout for another process that is building the same graph. A large model takes a minute.
_LOCK_TIMEOUT_SECONDS = 180

GraphBuilder = Callable[[BinaryIO | None], bytes]
"""Returns a serialized graph, and writes its large constants to the file, if one is given."""

_log = logging.getLogger(__name__)


def get_cached_graph(key: Sequence[object], build: GraphBuilder) -> Path | bytes:
    """Return the cached graph's path, or the serialized graph if the cache is not writable.

    Args:
        key: JSON-serializable values that identify the graph.
        build: is called if there is no valid cache entry.
    """
    directory = (
        get_cache_directory() / "graphs" / compute_digest(json.dumps([GRAPH_VERSION, *key])).hex()
    )
    if _is_intact(directory):
        return directory / _GRAPH_FILE
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            with suppress(OSError):
                stack.enter_context(
                    FileLock(directory.with_suffix(".lock"), timeout=_LOCK_TIMEOUT_SECONDS)
                )
            if not _is_intact(directory):
                _store_graph(directory, build)
        return directory / _GRAPH_FILE
    except OSError as error:
        _log.warning("Cannot store a graph, so each process will build it again: %s", error)
    return build(None)


def _store_graph(directory: Path, build: GraphBuilder) -> None:
    if directory.exists():
        _log.warning("The stored graph %s cannot be read: building it again.", directory)
    partial_directory = directory.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        partial_directory.mkdir()
        with (partial_directory / WEIGHTS_FILE).open("wb") as weights:
            graph = build(weights)
        (partial_directory / _GRAPH_FILE).write_bytes(graph)
        (partial_directory / _CHECKSUM_FILE).write_bytes(_compute_checksum(partial_directory))
        if not _is_intact(directory):  # Without the lock, another process may have finished first.
            shutil.rmtree(directory, ignore_errors=True)
            partial_directory.rename(directory)
    finally:
        shutil.rmtree(partial_directory, ignore_errors=True)


def _is_intact(directory: Path) -> bool:
    try:
        return (directory / _CHECKSUM_FILE).read_bytes() == _compute_checksum(directory)
    except OSError:
        return False


def _compute_checksum(directory: Path) -> bytes:
    with (
        (directory / _GRAPH_FILE).open("rb") as graph,
        (directory / WEIGHTS_FILE).open("rb") as weights,
    ):
        return b"".join(hashlib.file_digest(file, "sha256").digest() for file in (graph, weights))
