"""Run a function once per process, with a backoff after each failure."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

from pondera.models.protocols import ModelError
from pondera.runtime.cancellation import shield_from_deadline

_log = logging.getLogger(__name__)


class RetryPolicy(NamedTuple):
    """Determines when a failed function is called again."""

    retry_delays: tuple[float, ...]
    """Seconds of backoff after each successive failure. The last value repeats."""
    timeout_seconds: float
    """How long to wait for another thread's attempt before starting a new one."""


# A download fails slowly, so its backoff is long. A running download is always awaited.
LOAD_POLICY = RetryPolicy(retry_delays=(600,), timeout_seconds=threading.TIMEOUT_MAX)
# A hosted model's failure is often a transient rate limit, so the next call retries immediately.
PROBE_POLICY = RetryPolicy(retry_delays=(0, 1, 4, 15, 60), timeout_seconds=10)


class _Attempt:
    def __init__(self) -> None:
        self.result: Any = None
        self.failure_count = 0
        self.retry_at = -math.inf
        self.started_at = time.monotonic()
        # One lock per process id: a forked child must not wait for a thread of its parent.
        self.locks: dict[int, threading.Lock] = {}


@lru_cache(maxsize=256)
def _get_attempt(key: Hashable) -> _Attempt:
    return _Attempt()


def run_once[Result](
    key: Hashable, function: Callable[[], Result], failure_message: str, policy: RetryPolicy
) -> Result | None:
    """Return the function's cached result, or None after a failure and during the backoff.

    Args:
        key: calls with equal keys share one result, and concurrent calls share one attempt.
        function: computes the result.
        failure_message: is logged if `function` raises `ModelError` or `ImportError`.
        policy: the backoff and the timeout.
    """
    attempt = _get_attempt(key)
    if attempt.result is None:
        lock = attempt.locks.setdefault(os.getpid(), threading.Lock())
        elapsed_seconds = time.monotonic() - attempt.started_at
        is_locked = lock.acquire(timeout=max(policy.timeout_seconds - elapsed_seconds, 0))
        try:
            if attempt.result is None and time.monotonic() >= attempt.retry_at:
                _run_attempt(attempt, function, failure_message, policy)
        finally:
            if is_locked:
                lock.release()
    result: Result | None = attempt.result
    return result


def get_cached_result(key: Hashable) -> Any:
    """Return the result that `run_once` has cached for `key`, or None."""
    return _get_attempt(key).result


def _run_attempt(
    attempt: _Attempt, function: Callable[[], Any], failure_message: str, policy: RetryPolicy
) -> None:
    attempt.started_at = time.monotonic()
    try:
        with shield_from_deadline():  # The result is shared with later calls.
            attempt.result = function()
    except (ModelError, ImportError) as error:
        delay = policy.retry_delays[min(attempt.failure_count, len(policy.retry_delays) - 1)]
        attempt.failure_count, attempt.retry_at = (
            attempt.failure_count + 1,
            time.monotonic() + delay,
        )
        _log.warning(
            "%s. The next attempt is allowed after %d seconds. %s", failure_message, delay, error
        )
