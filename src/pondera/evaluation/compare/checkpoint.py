"""The finished questions of a running comparison, from which an interrupted run resumes."""

import json
from contextlib import suppress
from dataclasses import asdict

from pydantic import TypeAdapter

from pondera import __version__
from pondera.evaluation.compare.fingerprint import compute_fingerprint
from pondera.evaluation.compare.outcome import Outcome
from pondera.evaluation.data.store import get_store_directory

_FORMAT_VERSION = 3


class ResumeCheckpoint:
    """A JSON Lines file of outcomes, one file per configuration.

    Args:
        configuration: everything that determines the outcomes.
        resume: whether to load the outcomes of an earlier run. If None, they are loaded unless
            `configuration` contains external code, which may have changed since.
    """

    def __init__(self, configuration: object, *, resume: bool | None) -> None:
        fingerprint = compute_fingerprint([_FORMAT_VERSION, __version__, configuration])
        self._path = get_store_directory() / "comparisons" / f"{fingerprint.digest}.jsonl"
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if resume is None:
            resume = not fingerprint.has_external_code
        if not resume:
            self.delete()
        self._outcomes: dict[str, Outcome] = {}
        adapter = TypeAdapter(Outcome)
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with suppress(ValueError):  # the last line is incomplete after a crash
                key, outcome = json.loads(line)
                self._outcomes[key] = adapter.validate_python(outcome)

    def get_outcome(self, key: object) -> Outcome | None:
        """Return the outcome that an interrupted run stored under `key`, if any."""
        return self._outcomes.get(compute_fingerprint(key).digest)

    def add_outcome(self, key: object, outcome: Outcome) -> None:
        """Append `outcome` to the file. A crash loses at most this line."""
        with self._path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([compute_fingerprint(key).digest, asdict(outcome)]))

    def delete(self) -> None:
        """Delete the file, so that the next run starts from the first question."""
        self._path.unlink(missing_ok=True)
