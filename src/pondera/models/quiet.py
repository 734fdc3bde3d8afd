"""Load transformers models without progress bars or thread pools."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

# Otherwise transformers reads weights in an executor, which fails after the main thread ends.
_NO_THREAD_POOL = "HF_DEACTIVATE_ASYNC_LOAD"


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Load on the current thread without progress bars, and restore the settings afterwards."""
    logging: Any = import_module("transformers.utils.logging")
    previous_hook = logging.set_tqdm_hook(
        lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True})
    )
    was_unset = _NO_THREAD_POOL not in os.environ
    os.environ.setdefault(_NO_THREAD_POOL, "1")
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous_hook)
        if was_unset:
            del os.environ[_NO_THREAD_POOL]
