"""The state of one passage during trimming."""

from collections.abc import Callable, Iterable

from pondera.passage import Span
from pondera.trimming.excerpts import CUT_MARK, MAX_GAP_LENGTH, excerpt
from pondera.trimming.structure import parse_units

_MAX_NEWLINES = 3  # between two kept units; longer runs are collapsed
_RECOUNT_FRACTION = 1 / 32  # growth of an excerpt that triggers a recount; keeps the time linear
_VISITS_PER_UNIT = 32  # bounds the traversal of dependency chains that never fit
_MAX_NEAR_MISSES = 32  # units that nearly fit, after which the passage counts as full
_MAX_MARKER_TOKENS = 10  # saved when a unit fills a gap and so removes its markers


class Draft:
    """The units of one text that are kept so far, and their token cost."""

    def __init__(self, text: str, overhead: int, count: Callable[[str], int]) -> None:
        self.text, self.units = text, parse_units(text)
        self.kept: set[int] = set()
        self.cost = 0
        self._overhead, self._count = overhead, count
        self._history: list[tuple[set[int], int]] = []
        self._length = self._uncounted_length = self._near_misses = 0
        self._remaining_visits = _VISITS_PER_UNIT * len(self.units)
        self._has_body = any(unit.is_standalone for unit in self.units)

    def is_selectable(self, index: int) -> bool:
        """Return whether the unit may be kept on its own, not only as a dependency."""
        return self.units[index].is_standalone or not self._has_body

    def add(self, index: int, available_tokens: int) -> bool:
        """Keep a unit and its dependencies if they add at most `available_tokens`.

        The sentence before it is kept too if that fits, since it may negate or restrict the unit.
        """
        # A heading is not kept without its section, unless it joins two kept spans.
        neighbours = {index - 1, index + 1} - {-1, len(self.units)}
        is_eligible = index not in self.kept and (
            self.is_selectable(index) or neighbours <= self.kept
        )
        if not is_eligible or available_tokens <= 0 or self._near_misses > _MAX_NEAR_MISSES:
            return False
        unit = self.units[index]
        if self._count(self.text[unit.start : unit.end]) > available_tokens + _MAX_MARKER_TOKENS:
            return False
        return (
            unit.follows_sentence
            and index - 1 not in self.kept
            and self._add_units({index - 1, index}, available_tokens)
        ) or self._add_units({index}, available_tokens)

    def _add_units(self, indices: set[int], available_tokens: int) -> bool:
        if not (added := self._collect_missing(indices)):
            return False
        length = sum(
            self.units[unit_index].end - self.units[unit_index].start for unit_index in added
        )
        if max(length, self._uncounted_length) >= _RECOUNT_FRACTION * self._length:
            self._uncounted_length = 0
            cost = self._compute_cost(self.kept | added)
        else:
            self._uncounted_length += length
            pieces = (f"{self.text[start:end]} {CUT_MARK}" for start, end in self.get_spans(added))
            cost = self.cost + sum(map(self._count, pieces))
        if cost - self.cost > available_tokens:
            self._near_misses += (
                bool(self.kept) and cost - self.cost <= available_tokens + _MAX_MARKER_TOKENS
            )
            return False
        self._history.append((added, cost - self.cost))
        self.kept |= added
        self.cost, self._length = cost, self._length + length
        return True

    def undo(self) -> int:
        """Revert the last `add`, and return the approximate number of tokens saved."""
        added, cost = self._history.pop()
        self.kept -= added
        return max(cost, 1)

    def recount(self) -> int:
        """Return the exact cost of the kept units; `cost` is a running estimate."""
        return self._compute_cost(self.kept) if self.kept else 0

    def get_spans(self, kept: Iterable[int]) -> tuple[Span, ...]:
        """Return the spans of `kept`, merging adjacent units that have a small gap."""
        spans: list[Span] = []
        previous = -1
        for index in sorted(kept):
            start, end = self.units[index].start, self.units[index].end
            if spans and index == previous + 1 and self._is_small_gap(spans[-1][1], start):
                start = spans.pop()[0]
            spans.append((start, end))
            previous = index
        if spans and spans[0] == (self.units[0].start, self.units[-1].end):
            start, end = spans[0]
            if self._is_small_gap(0, start) and self._is_small_gap(end, len(self.text)):
                return ((0, len(self.text)),)
        return tuple(spans)

    def _is_small_gap(self, end: int, start: int) -> bool:
        return start - end <= MAX_GAP_LENGTH and self.text.count("\n", end, start) <= _MAX_NEWLINES

    def _compute_cost(self, kept: set[int]) -> int:
        return self._overhead + self._count(excerpt(self.text, self.get_spans(kept)))

    def _collect_missing(self, indices: set[int]) -> set[int]:
        """Return `indices` and their unkept dependencies, or an empty set if there are too many."""
        missing, pending = set(indices), list(indices)
        while pending and len(missing) <= max(self._remaining_visits, _VISITS_PER_UNIT):
            discovered = set(self.units[pending.pop()].dependencies) - self.kept - missing
            missing |= discovered
            pending += discovered
        self._remaining_visits -= len(missing)
        return set() if pending else missing
