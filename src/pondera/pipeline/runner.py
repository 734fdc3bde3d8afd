"""Every model and search call of a selection. Only this module knows the calling mode.

| Mode | Behaviour |
| --- | --- |
| sync | everything runs on the caller's thread |
| async | the same code runs on a worker thread; an async `search` runs on the event loop |
| with a deadline | each blocking call runs on a daemon thread, awaited with a timeout |
"""

import asyncio
import inspect
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from itertools import islice
from typing import Any, cast

from pondera.models.protocols import Kind, ModelError, Role, Score, ScoringRequest
from pondera.models.registry import Models
from pondera.runtime.cancellation import CancelScope, DeadlineExceeded, check_deadline
from pondera.runtime.executors import executors, start_thread
from pondera.support.arrays import Floats
from pondera.support.limits import MAX_PASSAGES, MAX_STALLED_CALLS

_DEADLINE_CHUNK_SIZE = 16  # texts in one model call; completed calls survive the deadline
_GRACE_SECONDS = 0.05  # in total, for a token counter after the deadline
_CANCEL_POLL_SECONDS = 0.5
_MAX_TEXTS_IN_SLOT = 1_024  # a larger call would hold an inference slot for too long

_stalled_calls = defaultdict[Hashable, set[Future[Any]]](set)
"""For each class of client, the calls that are still running after their deadline."""


class Runner:
    """Makes blocking model and search calls for one `select`, `aselect` or batch.

    Each method raises `DeadlineExceeded` after the deadline or a cancellation.

    Attributes:
        timed_out: whether the deadline interrupted any work.
    """

    def __init__(
        self, deadline_seconds: float | None = None, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self._scope, self._loop = CancelScope(deadline_seconds), loop
        self._has_deadline = deadline_seconds is not None
        self._start_time = time.perf_counter()
        self._stage_seconds = defaultdict[str, float](float)
        self._grace_seconds = _GRACE_SECONDS
        self.timed_out = self._holds_slot = False
        self._async_search: Future[Any] | None = None

    @classmethod
    async def run_async[Result](
        cls, function: Callable[[Runner], Result], deadline_seconds: float | None
    ) -> Result:
        """Run `function` on a worker thread. Cancelling the await stops it at its next check."""
        runner = cls(deadline_seconds, asyncio.get_running_loop())
        try:
            return await asyncio.wrap_future(start_thread(function, runner))
        finally:
            runner._scope.is_cancelled = True
            if runner._async_search is not None:
                runner._async_search.cancel()

    @property
    def seconds(self) -> dict[str, float]:
        """The time of each stage. "selecting" is all time outside model and search calls."""
        total = time.perf_counter() - self._start_time
        return {"selecting": total - sum(self._stage_seconds.values()), **self._stage_seconds}

    @property
    def chunk_size(self) -> int:
        """The maximum number of texts to pass to one `score` or `embed` call."""
        return _DEADLINE_CHUNK_SIZE if self._has_deadline else MAX_PASSAGES

    @contextmanager
    def enforce_deadline(self) -> Iterator[None]:
        """Leave the block, without an error, when the deadline passes."""
        try:
            with self._scope.activate():
                yield
        except DeadlineExceeded:
            self.timed_out = True
        finally:
            self._release_slot()
        if self._scope.is_cancelled:
            raise asyncio.CancelledError

    def load[Result](self, function: Callable[[], Result]) -> Result:
        """Call a function that may download or load a model."""
        self._release_slot()
        with self._measure("loading"):
            return self._call(function, None)

    def score(
        self, models: Models, requests: Sequence[ScoringRequest], stage: str = "scoring"
    ) -> list[Score]:
        """A score for each text of each request, from one call of `models.scorer`."""
        text_count = sum(len(request.texts) for request in requests)
        with self._measure(stage):
            return self._call_model(lambda: models.score(requests), models, "scorer", text_count)

    def embed(
        self, models: Models, texts: Sequence[str], role: Role, computed: set[str]
    ) -> list[Floats]:
        """Each text's window vectors. Texts that were not cached are added to `computed`."""
        with self._measure("embedding"):
            return self._call_model(
                lambda: models.embed(texts, role, computed), models, "embedder", len(texts)
            )

    def search(self, function: Callable[[str], Any], query: str) -> Any:
        """The results of the caller's search function, which may be async in an async call."""
        self._release_slot()
        check_deadline()
        with self._measure("searching"):
            if self._loop is None:
                # The caller's thread-locals may hold its filter, so this has no timeout.
                results = _materialize(function(query))
            else:
                results = self._call(lambda: _materialize(function(query)), function)
            return self._await_on_loop(results) if inspect.isawaitable(results) else results

    def call_method[Result](self, function: Callable[[], Result], method: object) -> Result:
        """Call a function that runs the user's own `method`, which may stall."""
        self._release_slot()
        return self._call(function, method)

    def count_tokens(self, counter: Callable[[str], int], text: str) -> int:
        """Call the user's token counter. A result needs it, so it has a grace period."""
        self._release_slot()
        is_late, start_time = self._scope.remaining_seconds == 0, time.perf_counter()
        try:
            return self._call(lambda: counter(text), counter, self._grace_seconds)
        finally:
            if is_late:
                elapsed = time.perf_counter() - start_time
                self._grace_seconds = max(self._grace_seconds - elapsed, 0.0)

    def _call_model[Result](
        self, function: Callable[[], Result], models: Models, kind: Kind, text_count: int
    ) -> Result:
        # A download or a user's model may stall, and must not hold a slot while it does.
        if models.is_loaded(kind) and text_count <= _MAX_TEXTS_IN_SLOT:
            self._acquire_slot()
        else:
            self._release_slot()
        client = None if models.get_model_name(kind) else getattr(models, kind)
        return self._call(function, client)

    def _call[Result](
        self, function: Callable[[], Result], client: object, grace_seconds: float = 0.0
    ) -> Result:
        if self._scope.remaining_seconds == 0 and not grace_seconds:
            self.timed_out = True
            raise DeadlineExceeded
        if not self._has_deadline:
            return function()
        stalled_calls = _stalled_calls[_get_client_type(client)]
        if client is not None and len(stalled_calls) >= MAX_STALLED_CALLS:
            raise ModelError(
                f"{MAX_STALLED_CALLS} earlier calls have not returned. Set a timeout on the client."
            )
        future = start_thread(function)
        if not wait([future], max(self._scope.remaining_seconds or 0.0, grace_seconds)).done:
            stalled_calls.add(future)
            future.add_done_callback(stalled_calls.discard)
            self.timed_out = True
            raise DeadlineExceeded
        return future.result()

    def _await_on_loop(self, awaitable: Awaitable[Any]) -> Any:
        if self._loop is None:
            if inspect.iscoroutine(awaitable):
                awaitable.close()
            raise AsyncSearchError("search is async. Call aselect, or pass a sync function.")

        async def await_results() -> Any:
            return await awaitable

        future = self._async_search = asyncio.run_coroutine_threadsafe(await_results(), self._loop)
        try:
            # Not `wait`, which is not woken by `Future.cancel`.
            future.exception(self._scope.remaining_seconds)
        except Exception:  # the timeout, or `run_async` cancelled the future
            future.cancel()
            raise DeadlineExceeded from None
        return _materialize(future.result())

    def _acquire_slot(self) -> None:
        """Take an inference slot, and keep it across consecutive local model calls."""
        while not self._holds_slot:
            if (timeout := self._scope.remaining_seconds) == 0:
                raise DeadlineExceeded
            if self._loop is not None:  # a cancellation does not wake the semaphore
                timeout = min(timeout or _CANCEL_POLL_SECONDS, _CANCEL_POLL_SECONDS)
            self._holds_slot = executors.inference_slots.acquire(timeout=timeout)

    def _release_slot(self) -> None:
        if self._holds_slot:
            self._holds_slot = False
            executors.inference_slots.release()

    @contextmanager
    def _measure(self, stage: str) -> Iterator[None]:
        start_time = time.perf_counter()
        try:
            yield
        finally:
            self._stage_seconds[stage] += time.perf_counter() - start_time


class AsyncSearchError(TypeError):
    """A sync call was given an async search function."""


def _materialize(results: Any) -> Any:
    """Consume a lazy search, which does its work and raises its errors during iteration."""
    if isinstance(results, Iterator):
        return list(islice(results, MAX_PASSAGES))
    return [] if results is None else results


def _get_client_type(client: Any) -> Hashable:
    """A key that clients created for each request have in common, ignoring adapters' wrappers."""
    client = inspect.unwrap(client)
    client = inspect.unwrap(getattr(client, "__self__", client))
    return cast(Hashable, client.__code__ if inspect.isfunction(client) else type(client))
