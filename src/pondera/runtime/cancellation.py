"""A call's deadline and cancellation flag, visible to all code that runs on its behalf."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class DeadlineExceeded(BaseException):
    """The call's deadline passed, or the call was cancelled.

    Like `asyncio.CancelledError`, it is not an `Exception`, so no error handler takes it for a
    model's failure.
    """


class CancelScope:
    """One call's deadline, `timeout_seconds` from now, and its cancellation flag."""

    def __init__(self, timeout_seconds: float | None = None) -> None:
        self._end_time = None if timeout_seconds is None else time.monotonic() + timeout_seconds
        self.is_cancelled = False

    @property
    def remaining_seconds(self) -> float | None:
        """0 after the deadline or a cancellation; otherwise None if there is no deadline."""
        if self.is_cancelled:
            return 0.0
        return None if self._end_time is None else max(self._end_time - time.monotonic(), 0.0)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this the scope that `check_deadline` reads, in this context and its copies."""
        token = _current_scope.set(self)
        try:
            yield
        finally:
            _current_scope.reset(token)


_current_scope: ContextVar[CancelScope] = ContextVar("pondera_cancel_scope")


def check_deadline() -> None:
    """Raise `DeadlineExceeded` if the active scope has expired or was cancelled."""
    scope = _current_scope.get(None)
    if scope is not None and scope.remaining_seconds == 0:
        raise DeadlineExceeded


@contextmanager
def shield_from_deadline() -> Iterator[None]:
    """Run a block to its end regardless of the caller's deadline, as for a shared model load."""
    with CancelScope().activate():
        yield
