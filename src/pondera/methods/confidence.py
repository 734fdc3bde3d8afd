"""The probability that a context holds relevant evidence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pondera.core.question import QuestionState
from pondera.methods.coefficients import Table, check_table, load_defaults
from pondera.support.arrays import log_odds, log_sigmoid, sigmoid
from pondera.text.terms import extract_terms

CONFIDENCE_SIGNALS = {
    "scored": ("bias", "logit", "implausible", "far_lead", "long_query"),
    "unscored": ("bias", "coverage", "own_coverage", "query_length", "cosine", "mean_cosine"),
}
"""The signals with a scorer's logits, and with cosines alone."""

WEAK_LOGIT = -7.0
"""Unrelated texts, greetings and instructions score below this, and few answers do."""

_BASELINE_RANK = 5  # the best logit's lead is measured against the logit at this rank
_MAX_LEAD = 5.0  # logits
_ORDINARY_QUERY_TERMS = 8  # a longer query gets high logits from passages that match a part of it
_MAX_QUERY_TERMS = 20
# These scale a signal to a range of about 1.
_LOGIT_SCALE = 1 / 4
_COSINE_SCALE = 5.0

type ShownTexts = Mapping[int, str]
"""By candidate index, the text that the context shows of it."""


@dataclass(frozen=True)
class Calibration:
    """A logistic model of the confidence, fitted by `pondera tune`.

    Args:
        coefficients: a row of coefficients for "scored" and one for "unscored" queries.
    """

    coefficients: Table = field(
        default_factory=partial(load_defaults, "calibration", "coefficients"), repr=False
    )

    def __post_init__(self) -> None:
        check_table("coefficients", self.coefficients, CONFIDENCE_SIGNALS)

    def compute_confidence(self, question: QuestionState, shown_texts: ShownTexts) -> float:
        """0 if no text is shown, or if no model has judged any."""
        rows = compute_confidence_signals(question, shown_texts)
        totals = [
            sum(coefficient * signals[name] for name, coefficient in self.coefficients[row].items())
            for row, signals in rows.items()
        ]
        return float(sigmoid(np.array(sum(totals) / len(totals)))) if totals else 0.0


def compute_confidence_signals(
    question: QuestionState, shown_texts: ShownTexts
) -> dict[str, dict[str, float]]:
    """The signals of each row that applies. Most are absolute, to detect an off-topic pool."""
    indices, rows = list(shown_texts), {}
    if question.by_scorer and not np.isnan(question.logits[indices]).all():
        rows["scored"] = _compute_logit_signals(question, indices)
    if (not rows or question.history_excerpt) and not np.isnan(question.cosines[indices]).all():
        # The scorer reads only the turn and the embedder mostly its history, so both count. But
        # the history is no evidence for a turn, such as "Thanks!", that no passage has a term of.
        signals = _compute_cosine_signals(question, shown_texts)
        if not rows or signals["coverage"] > 0:
            rows["unscored"] = signals
    return rows


def _compute_logit_signals(question: QuestionState, indices: list[int]) -> dict[str, float]:
    # A seen passage's lead says nothing of the shown ones, and copies have equal logits.
    counted_mask = ~question.candidates.seen
    counted_mask[indices] = True
    logits = np.unique(question.logits[counted_mask & ~np.isnan(question.logits)])[::-1]
    best_logit = log_odds(np.nanmax(question.relevance[indices]))
    if (scales := question.scales) is not None:
        # Among unrelated passages one always leads, by as much as the scorer is noisy.
        logits, best_logit = scales.remove_noise(logits), scales.remove_noise(best_logit)
    # A lead over unrelated text says nothing, and a small pool may have nothing else.
    baseline = max([WEAK_LOGIT, *logits[_BASELINE_RANK : _BASELINE_RANK + 1].tolist()])
    term_count = len(extract_terms([question.text])[0].ids)
    term_count = min(max(term_count, _ORDINARY_QUERY_TERMS), _MAX_QUERY_TERMS)
    return {
        "bias": 1.0,
        "logit": float(_LOGIT_SCALE * best_logit),
        "implausible": float(log_sigmoid(best_logit - WEAK_LOGIT)),
        "far_lead": _LOGIT_SCALE * min(max(float(logits[0]) - baseline, 0), _MAX_LEAD),
        "long_query": math.log(term_count / _ORDINARY_QUERY_TERMS),
    }


def _compute_cosine_signals(question: QuestionState, shown_texts: ShownTexts) -> dict[str, float]:
    metadata = question.candidates.metadata
    texts = [f"{metadata[index].title}\n{text}" for index, text in shown_texts.items()]
    query_terms, *passage_terms = extract_terms([question.text, *texts])
    has_term = np.array(
        [np.isin(query_terms.ids, terms.ids, assume_unique=True) for terms in passage_terms]
    )
    term_count, cosines = max(len(query_terms.ids), 1), question.cosines[list(shown_texts)]
    return {
        "bias": 1.0,
        "coverage": has_term.any(axis=0).sum() / term_count,
        "own_coverage": has_term.sum(axis=1).max() / term_count,
        "query_length": math.log(min(term_count, _MAX_QUERY_TERMS)),
        "cosine": _COSINE_SCALE * float(np.nanmax(cosines)),
        "mean_cosine": _COSINE_SCALE * float(np.nanmean(cosines)),
    }
