"""Bounded in-memory caches keyed by text digests, and the cache directory."""

import hashlib
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

from cachetools import LRUCache
from platformdirs import user_cache_path

_ENTRY_BYTES = 400  # the overhead of one entry, with its key
_caches: list[TextCache[Any]] = []


def get_cache_directory() -> Path:
    """The directory for ONNX graphs and stored model outputs."""
    return Path(os.environ.get("PONDERA_CACHE") or user_cache_path("pondera"))


def compute_digest(text: str) -> bytes:
    """A 16-byte hash of `text` that is stable across processes."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()


def clear_caches() -> None:
    """Remove all embeddings, token lists and term lists from memory. Models stay loaded."""
    for cache in _caches:
        cache.clear()


class TextCache[Value]:
    """An LRU cache, keyed by a scope and the text's digest."""

    def __init__(self, *, megabytes: int, size_of: Callable[[Value], int]) -> None:
        self._size_of: Callable[[Value], int] = lambda value: size_of(value) + _ENTRY_BYTES
        self._max_bytes = megabytes * 2**20
        self._reset()
        _caches.append(self)
        if hasattr(os, "register_at_fork"):
            # Another thread may hold the lock at the time of the fork.
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._entries: LRUCache[Hashable, Value] = LRUCache(self._max_bytes, self._size_of)

    def clear(self) -> None:
        """Remove all entries."""
        with self._lock:
            self._entries.clear()

    def get_many(
        self,
        scope: Hashable,
        texts: Sequence[str],
        compute: Callable[[list[str]], Sequence[Value]],
    ) -> list[Value]:
        """A value for each text. `compute` is called once, with the distinct uncached texts."""
        keys = {text: (scope, compute_digest(text)) for text in texts}
        with self._lock:
            values = {
                text: self._entries[key] for text, key in keys.items() if key in self._entries
            }
        if missing := [text for text in keys if text not in values]:
            values.update(zip(missing, compute(missing), strict=True))
            with self._lock:
                for text in missing:
                    if self._size_of(values[text]) <= self._max_bytes:
                        self._entries[keys[text]] = values[text]
        return [values[text] for text in texts]
