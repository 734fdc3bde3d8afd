"""Each candidate's score: about the log odds that it is the next piece of evidence."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from pondera.core.question import QuestionState
from pondera.methods.coefficients import Table
from pondera.methods.linked.signals.inputs import SignalInputs
from pondera.methods.linked.signals.table import Dependency, Mode, list_signals
from pondera.support.arrays import Floats, Mask

_MAX_LINK_SOURCES = 8  # later selected passages add no links, which bounds the cost of each
# A long question more often has several hops. The fit judges one passage at a time, and so
# undervalues the link that completes a chain.
_LONG_QUESTION_TERMS = (5, 8)  # over this range of lengths, link coefficients grow
_LONG_QUESTION_LINK_FACTOR = 1.6


class Ranking:
    """The signals' values, each recomputed only when its dependency has changed.

    Attributes:
        values: a row for each signal, and a column for each candidate.
    """

    def __init__(self, question: QuestionState, coefficients: Table, logits: Floats) -> None:
        self.mode: Mode = "scored" if question.has_logits else "unscored"
        self.inputs = inputs = SignalInputs(question, logits)
        self._signals = list_signals(self.mode)
        self._rows = {signal.name: row for row, signal in enumerate(self._signals)}
        self._coefficients = np.array([coefficients[self.mode].get(key, 0.0) for key in self._rows])
        self._is_link = np.array([signal.dependency == "selection" for signal in self._signals])
        self._coefficients[self._is_link] *= np.interp(
            len(inputs.terms.query_terms.ids), _LONG_QUESTION_TERMS, (1, _LONG_QUESTION_LINK_FACTOR)
        )
        self.values: Floats = np.zeros((len(self._signals), len(logits)))
        self._compute_signals("logits")
        for row, signal in enumerate(self._signals):
            if signal.dependency == "texts":
                compute = partial(signal.compute, inputs)
                self.values[row] = inputs.terms.get_or_compute(signal.name, compute)

    @property
    def scores(self) -> Floats:
        """The weighted sum of all signals."""
        return np.asarray(self._coefficients @ self.values)

    @property
    def link_scores(self) -> Floats:
        """The part of each score that comes from links to the selected passages."""
        return np.asarray(self._coefficients[self._is_link] @ self.values[self._is_link])

    def get_signal(self, name: str) -> Floats:
        """One signal's values."""
        values: Floats = self.values[self._rows[name]]
        return values

    def get_contribution(self, name: str) -> Floats | float:
        """One signal's part of each score, or 0 if it does not apply in this mode."""
        if name not in self._rows:
            return 0.0
        return np.asarray(self._coefficients[self._rows[name]] * self.get_signal(name))

    def explain_lead(self, index: int, other_index: int) -> tuple[str, float]:
        """The reason that adds most to one candidate's lead over another, and how much."""
        leads = self._coefficients * (self.values[:, index] - self.values[:, other_index])
        lead_by_reason = defaultdict[str, float](float)
        for signal, lead in zip(self._signals, leads.tolist(), strict=True):
            lead_by_reason[signal.reason] += lead
        return max(lead_by_reason.items(), key=lambda item: item[1])

    def set_embedded_mask(self, embedded_mask: Mask) -> None:
        """Use the cosines of these candidates."""
        self.inputs.embedded_mask = embedded_mask
        self._compute_signals("vectors")

    def set_selected_indices(self, selected_indices: Sequence[int]) -> None:
        """Recompute the links from these passages."""
        if len(selected_indices) <= _MAX_LINK_SOURCES:
            self.inputs.set_selected_indices(list(selected_indices))
            if factor := self.inputs.multi_hop_probability:
                self._compute_signals("selection", factor)

    def _compute_signals(self, dependency: Dependency, factor: float = 1.0) -> None:
        for row, signal in enumerate(self._signals):
            if signal.dependency == dependency:
                self.values[row] = factor * signal.compute(self.inputs)
