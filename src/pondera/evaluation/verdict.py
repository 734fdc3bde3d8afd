"""A significance test on paired scores, with its result as text.

`compare/web/verdict.js` repeats this computation in the report, with the `RULES` of this module.
It is deterministic, so that the two always agree.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from pondera.support.arrays import Floats

VerdictKind = Literal["better", "worse", "too few", "level"]

MIN_QUESTIONS = 7
"""The smallest sample in which a win on every question is significant."""

_SIGNIFICANCE_LEVEL = 0.02  # stricter than 5%, since users repeat the test with more questions
_EQUIVALENCE_MARGIN = 0.05  # on a metric from 0 to 1; a smaller difference is "level"
_Z_SIGNIFICANCE = 2.33  # z for a two-sided test at `_SIGNIFICANCE_LEVEL`
_Z_POWER = 0.84  # z for a power of 80%
_PRIOR_VARIANCE = 0.1  # of a difference; keeps a small, unanimous sample from having zero variance
_PRIOR_COUNT = 10  # the weight of `_PRIOR_VARIANCE`, in questions
_MIN_GROWTH = 1.5  # minimum ratio of the suggested sample size to the current one
_QUANTIZATION_STEPS = 120  # the largest difference in integer steps; halves to sixths are exact
_EPSILON = 1e-9  # a smaller difference is a rounding error

_HEADLINES: dict[VerdictKind, str] = {
    "better": "Better: {subject} beats {rival}.",
    "worse": "Worse: {subject} loses to {rival}.",
    "too few": "Too few questions to tell {subject} from {rival}.",
    "level": f"Level: {{subject}} is within {100 * _EQUIVALENCE_MARGIN:.0f} points of {{rival}}.",
}
_GROUNDS = (
    "{measure}: {ours}% for {subject} and {theirs}% for {rival}. "
    "Of {questions}, {subject} is ahead on {wins} and behind on {losses}."
)
_NEXT_STEP = "About {needed} questions in all would be enough to tell: {advice}."

RULES = {
    "significanceLevel": _SIGNIFICANCE_LEVEL,
    "equivalenceMargin": _EQUIVALENCE_MARGIN,
    "zSignificance": _Z_SIGNIFICANCE,
    "zPower": _Z_POWER,
    "priorVariance": _PRIOR_VARIANCE,
    "priorCount": _PRIOR_COUNT,
    "minGrowth": _MIN_GROWTH,
    "minQuestions": MIN_QUESTIONS,
    "quantizationSteps": _QUANTIZATION_STEPS,
    "epsilon": _EPSILON,
    "headlines": _HEADLINES,
    "grounds": _GROUNDS,
    "nextStep": _NEXT_STEP,
}
"""The constants and templates for the report's script."""


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The result of comparing `subject` with `rival` on a metric from 0 to 1.

    Attributes:
        outcome: "level" means that the difference is significantly below 5 points.
        measure: the description of the metric.
        ours: the subject's mean.
        theirs: the rival's mean.
        wins: the number of questions on which the subject scores higher.
        losses: the number of questions on which the subject scores lower.
        questions: the sample size.
        needed: for "too few", the approximate sample size that is required.
        advice: a template for how to reach it; `{more}` is the number of missing questions.
    """

    outcome: VerdictKind
    measure: str
    subject: str
    rival: str
    ours: float
    theirs: float
    wins: int
    losses: int
    questions: int
    needed: int | None
    advice: str = "label about {more} more"

    @property
    def headline(self) -> str:
        """The outcome as a sentence."""
        return _HEADLINES[self.outcome].format(subject=self.subject, rival=self.rival)

    @property
    def grounds(self) -> str:
        """The means and counts and, for "too few", the required sample size."""
        figures = {
            "ours": _round_half_up(100 * self.ours),
            "theirs": _round_half_up(100 * self.theirs),
            "questions": format_count(self.questions, "question"),
        }
        text = _GROUNDS.format_map(asdict(self) | figures)
        if self.needed is None:
            return text
        advice = self.advice.format(more=f"{self.needed - self.questions:,}")
        return f"{text} {_NEXT_STEP.format(needed=f'{self.needed:,}', advice=advice)}"

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, and the sentences as `text`, as JSON-serializable data."""
        return {key: value for key, value in asdict(self).items() if key != "advice"} | {
            "text": str(self)
        }

    def __str__(self) -> str:
        return f"{self.headline} {self.grounds}"


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 question" or "1,200 questions"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def compute_verdict(
    subject_scores: Floats,
    rival_scores: Floats,
    *,
    measure: str,
    subject: str,
    rival: str,
    advice: str = Verdict.advice,
) -> Verdict:
    """Return the verdict of a two-sided paired permutation test on per-question scores."""
    differences = np.where(
        np.abs(subject_scores - rival_scores) > _EPSILON, subject_scores - rival_scores, 0.0
    )
    gain, count = float(differences.mean()), len(differences)
    outcome: VerdictKind = "better" if gain > 0 else "worse"
    needed = None
    if compute_p_value(differences) > _SIGNIFICANCE_LEVEL:
        squares = np.square(differences - gain).sum() + _PRIOR_VARIANCE * _PRIOR_COUNT
        deviation = math.sqrt(squares / (count + _PRIOR_COUNT))
        if abs(gain) + _Z_SIGNIFICANCE * deviation / math.sqrt(count) < _EQUIVALENCE_MARGIN:
            outcome = "level"
        else:
            # The sample size that shows either the observed difference or equivalence.
            margin = max(abs(gain), _EQUIVALENCE_MARGIN - abs(gain))
            required_count = ((_Z_SIGNIFICANCE + _Z_POWER) * deviation / margin) ** 2
            outcome = "too few"
            needed = _round_up(max(required_count, _MIN_GROWTH * count, MIN_QUESTIONS))
    return Verdict(
        outcome=outcome,
        measure=measure,
        subject=subject,
        rival=rival,
        ours=float(subject_scores.mean()),
        theirs=float(rival_scores.mean()),
        wins=int((differences > 0).sum()),
        losses=int((differences < 0).sum()),
        questions=count,
        needed=needed,
        advice=advice,
    )


def compute_p_value(differences: Floats) -> float:
    """Return the two-sided p-value of the sum of `differences` under random signs.

    Magnitudes are quantized to integers, so the distribution is computed exactly, not sampled.
    """
    largest = max(float(np.abs(differences).max()), _EPSILON)
    magnitudes = np.array(
        [
            _round_half_up(_QUANTIZATION_STEPS * abs(difference) / largest)
            for difference in differences.tolist()
        ]
    )
    magnitudes //= int(np.gcd.reduce(magnitudes)) or 1
    smaller_sum = min(magnitudes[differences > 0].sum(), magnitudes[differences < 0].sum())
    # The probability of each sum up to `smaller_sum` of the magnitudes with one sign.
    probabilities = np.zeros(smaller_sum + 1)
    probabilities[0] = 1
    for magnitude in magnitudes[magnitudes > 0].tolist():
        probabilities[magnitude:] += probabilities[:-magnitude]
        probabilities /= 2
    return min(2 * float(probabilities.sum()), 1.0)


def _round_half_up(value: float) -> int:
    """Round to the nearest integer. A half rounds up, despite floating-point error."""
    return math.floor(value + 0.5 + _EPSILON)


def _round_up(count: float) -> int:
    """Round up to two significant digits."""
    step = int(10 ** max(len(str(math.floor(count))) - 2, 0))
    return math.ceil(count / step) * step
