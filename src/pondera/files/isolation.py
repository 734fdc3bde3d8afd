"""Convert files in a child process, under a memory limit and a timeout.

The parent enforces both by killing the child, so they also hold inside native code. It polls the
child's resident memory, because `RLIMIT_AS` is not enforced on macOS and is absent on Windows.
`multiprocessing` is not used, because it would import the caller's `__main__` module again.
"""

import json
import logging
import os
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import count
from typing import Any

import psutil

from pondera.files.chunker import Chunk, create_chunk
from pondera.files.plain_text import UnreadableFileError

MAX_MEMORY_BYTES = 1_000_000_000
TIMEOUT_SECONDS = 60

_POLL_SECONDS = 0.01
_POLLS_PER_PROCESS_SCAN = 25  # listing descendants reads the whole process table

_logger = logging.getLogger(__name__)


class ConversionProcess:
    """A child process that starts on first use and is reused, since its imports take seconds."""

    def __init__(self) -> None:
        self._child: psutil.Popen | None = None

    def read_chunks(self, data: bytes, name: str, chunk_size: int | None) -> list[Chunk]:
        """Run `formats.read_chunks` with these arguments in the child, and log its warnings.

        Raises:
            UnreadableFileError: also if the child exceeds a limit or crashes.
            ImportError: the format needs the `files` extra.
        """
        child = self._child = self._child or _start_child()
        header = json.dumps([name, len(data), chunk_size, TIMEOUT_SECONDS]).encode()
        with ThreadPoolExecutor(1) as executor:
            try:
                future = executor.submit(_send_request, child, header, data)
                reply = _wait_for_reply(future, child, name)
            except BaseException:
                self.close()  # which also unblocks the executor's thread
                raise
        # Memory that one file left allocated must not count against the next file.
        if _measure_memory(_list_processes(child)) > MAX_MEMORY_BYTES / 2:
            self.close()
        for warning in reply["warnings"]:
            _logger.warning("%s", warning)
        if "error" in reply:
            raise (ImportError if reply["is_import_error"] else UnreadableFileError)(reply["error"])
        return [create_chunk(values, fields) for values, fields in reply["chunks"]]

    def close(self) -> None:
        """Kill the child, if there is one."""
        if (child := self._child) is None:
            return
        self._child = None
        for process in _list_processes(child):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        child.wait()
        for pipe in (child.stdin, child.stdout):
            with suppress(OSError):  # unwritten input cannot be flushed
                pipe.close()


def _start_child() -> psutil.Popen:
    return psutil.Popen(
        [sys.executable, "-P", "-m", "pondera.files.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )


def _send_request(child: psutil.Popen, header: bytes, data: bytes) -> bytes:
    """Return the reply line, which is incomplete if the child exited."""
    with suppress(OSError):
        child.stdin.writelines([header, b"\n", data])
        child.stdin.flush()
    return bytes(child.stdout.readline())


def _wait_for_reply(future: Future[bytes], child: psutil.Popen, name: str) -> Any:
    deadline, polls = time.monotonic() + TIMEOUT_SECONDS, count(1)
    processes = _list_processes(child)
    while not wait([future], _POLL_SECONDS).done:
        if next(polls) % _POLLS_PER_PROCESS_SCAN == 0:
            processes = _list_processes(child)
        if _measure_memory(processes) > MAX_MEMORY_BYTES:
            raise UnreadableFileError(
                f"Converting {name} exceeded the memory limit of "
                f"{MAX_MEMORY_BYTES // 10**6:,} MB. Split the file."
            )
        if time.monotonic() > deadline:
            raise UnreadableFileError(
                f"Converting {name} exceeded the timeout of {TIMEOUT_SECONDS} s. Split the file."
            )
    if not (line := future.result()).endswith(b"\n"):
        raise UnreadableFileError(
            f"The converter crashed on {name} (exit status {child.wait()}). It may be damaged."
        )
    return json.loads(line)


def _list_processes(child: psutil.Popen) -> list[psutil.Process]:
    """In a virtual environment on Windows, the interpreter is a descendant of a launcher."""
    with suppress(psutil.NoSuchProcess):
        return [child, *child.children(recursive=True)]
    return []


def _measure_memory(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total
