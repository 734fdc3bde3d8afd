"""The process-wide threads and locks for local models, and their handling at fork and exit."""

import atexit
import contextvars
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

from pondera.runtime.cancellation import check_deadline, shield_from_deadline

MAX_INFERENCE_THREADS = 16  # a typical request has too few inputs for more
_QUEUED_INPUTS_PER_THREAD = 4  # for one call, so that a large call does not delay small ones
_MIN_INFERENCE_SLOTS = 2  # one call's Python work then overlaps another's inference
_FORK_TIMEOUT_SECONDS = 120  # long enough for a download
_EXIT_TIMEOUT_SECONDS = 10  # long enough for one forward pass


def start_thread[Result](function: Callable[..., Result], *args: Any) -> Future[Result]:
    """Call `function` on a new daemon thread, in a copy of the caller's context."""
    future = Future[Result]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=run, name="pondera-call", daemon=True, context=context).start()
    return future


class _ActivityGate:
    """Tracks the threads that are loading or running a model, so that a fork can wait for them.

    A child would inherit their import and file locks with no thread to release them, and an
    interpreter that exits during native inference aborts.
    """

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._active_threads: Counter[int] = Counter()
        self.closed_by: int | None = None

    @contextmanager
    def enter(self) -> Iterator[None]:
        """Wait while another thread has closed the gate, then count this thread as active."""
        thread_id = threading.get_ident()
        with self._condition:
            self._condition.wait_for(lambda: self.closed_by in (None, thread_id))
            self._active_threads[thread_id] += 1
        try:
            yield
        finally:
            with self._condition:
                self._active_threads -= Counter([thread_id])
                self._condition.notify_all()

    @property
    def is_entered(self) -> bool:
        """Whether the current thread is inside `enter`."""
        return threading.get_ident() in self._active_threads

    def close(self, timeout_seconds: float) -> None:
        """Admit no other thread, and wait for the active ones."""
        thread_id = threading.get_ident()
        with self._condition:
            self.closed_by = thread_id
            self._condition.wait_for(
                lambda: set(self._active_threads) <= {thread_id}, timeout_seconds
            )

    def open(self) -> None:
        """Undo this thread's `close`."""
        with self._condition:
            if self.closed_by == threading.get_ident():
                self.closed_by = None
                self._condition.notify_all()


class _InferenceExecutor(Executor):
    """A thread pool whose tasks see the caller's context, and that outlives the main thread."""

    def __init__(self, name: str, thread_count: int, gate: _ActivityGate) -> None:
        self.thread_count, self._gate = thread_count, gate
        self._semaphore = threading.Semaphore(thread_count)
        self._pool: Executor | None = None
        with suppress(RuntimeError):  # the module cannot be imported after the main thread ends
            self._pool = import_module("concurrent.futures.thread").ThreadPoolExecutor(
                thread_count, name
            )

    def submit[Result](
        self, function: Callable[..., Result], /, *args: Any, **kwargs: Any
    ) -> Future[Result]:
        call = partial(function, *args, **kwargs)
        if self._gate.closed_by == threading.get_ident():  # an exit handler that runs after ours
            future = Future[Result]()
            future.set_result(call())
            return future
        if self._pool is not None:
            with suppress(RuntimeError):  # the pool refuses tasks after the main thread ends
                return self._pool.submit(contextvars.copy_context().run, self._run, call)
        return start_thread(self._run, call)

    def _run[Result](self, call: Callable[[], Result]) -> Result:
        with self._semaphore, self._gate.enter():
            return call()


def _count_inference_threads() -> int:
    # Cluster schedulers set this variable to a worker's share of the machine.
    configured = os.environ.get("OMP_NUM_THREADS", "")
    if configured.isdecimal() and int(configured):
        return int(configured)
    return min(os.process_cpu_count() or 1, MAX_INFERENCE_THREADS)


class _Executors:
    """The shared state. A forked child has none of the parent's threads, so it starts anew.

    Attributes:
        cores: runs one ONNX Runtime input on each core.
        torch: one thread, since torch parallelizes a call itself and its tokenizers are not
            re-entrant.
        inference_slots: limits the requests that use local models at once, so that under
            overload some finish before their deadline instead of none.
    """

    def __init__(self) -> None:
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        thread_count = _count_inference_threads()
        self._load_gate, self._inference_gate = _ActivityGate(), _ActivityGate()
        self._model_locks = defaultdict[Hashable, threading.Lock](threading.Lock)
        self.cores = _InferenceExecutor("pondera-onnx", thread_count, self._inference_gate)
        self.torch = _InferenceExecutor("pondera-torch", 1, self._inference_gate)
        self.inference_slots = threading.Semaphore(max(thread_count // 2, _MIN_INFERENCE_SLOTS))

    def map_on_cores[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Apply `function` to each item on all cores, in order, until the caller's deadline."""

        def run(item: Item) -> Result:
            check_deadline()
            return function(item)

        buffer_size = _QUEUED_INPUTS_PER_THREAD * self.cores.thread_count
        return list(self.cores.map(run, items, buffersize=buffer_size))

    @contextmanager
    def lock_model(self, key: Hashable) -> Iterator[None]:
        """Hold one model's load lock. A stalled download then blocks no other model."""
        with self._model_locks[key], self._load_gate.enter(), shield_from_deadline():
            yield

    def pause(self, timeout_seconds: float = _FORK_TIMEOUT_SECONDS) -> None:
        """Wait until no other thread is loading or running a model."""
        if self._inference_gate.is_entered:
            return  # the model itself is forking, and a load may be waiting for it
        # Loads first, because a load may need inference to finish.
        self._load_gate.close(timeout_seconds)
        self._inference_gate.close(timeout_seconds)

    def resume(self) -> None:
        """Undo `pause`."""
        self._inference_gate.open()
        self._load_gate.open()


executors = _Executors()
atexit.register(executors.pause, _EXIT_TIMEOUT_SECONDS)
# A model load needs these modules, which cannot be imported after the main thread ends. Their
# fork hooks also take locks that a load needs; ours is registered later, so it runs first.
for _module_name in ("filelock", "concurrent.futures.process"):
    with suppress(RuntimeError):
        import_module(_module_name)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=executors.pause,
        after_in_parent=executors.resume,
        after_in_child=executors.reset_after_fork,
    )
