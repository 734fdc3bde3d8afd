"""The summary figures and the verdict of a comparison."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from pondera.evaluation.compare.outcome import Outcome, SystemResult
from pondera.evaluation.compare.page import write_page
from pondera.evaluation.verdict import Verdict, compute_verdict, format_count

_NO_VERDICT = (
    "No verdict on quality yet.",
    "Mark the relevant passages in the report, or give expected answers or a judge, to learn "
    "which is better.",
)


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        outcomes: one for each distinct question, in input order.
        setup: descriptions of the retriever, the two systems and the judge.
        notices: sentences on the input that was skipped.
    """

    outcomes: Sequence[Outcome]
    setup: Mapping[str, str]
    notices: Sequence[str] = ()

    @cached_property
    def by_answers(self) -> Verdict | None:
        """The verdict on the questions whose expected answer matches a passage, if any.

        An unmatched answer says nothing about either system, so it does not count as a tie.
        """
        pairs = [
            (outcome.pondera.holds, outcome.reranker.holds)
            for outcome in self.outcomes
            if outcome.in_reach
        ]
        advice = "add about {more} more with answers"
        return _compute_verdict(pairs, "Expected answers in the context", advice)

    @cached_property
    def by_judge(self) -> Verdict | None:
        """The verdict on the judge's model-labelled preferences, if any."""
        preferences = (outcome.preference for outcome in self.outcomes)
        pairs = [(value, 1 - value) for value in preferences if value is not None]
        advice = "add about {more} more"
        return _compute_verdict(pairs, "The judge's preference (model-labelled)", advice)

    @property
    def verdict(self) -> Verdict | None:
        """`by_answers` or `by_judge`, whichever covers more questions."""
        return next(iter(self._verdicts), None)

    @property
    def figures(self) -> dict[str, tuple[float, float]]:
        """The statistics that need no labels, each for pondera and then for the reranker."""

        def aggregate(
            reduce: Callable[[Iterable[float]], float], get_value: Callable[[SystemResult], float]
        ) -> tuple[float, float]:
            return (
                reduce(get_value(outcome.pondera) for outcome in self.outcomes),
                reduce(get_value(outcome.reranker) for outcome in self.outcomes),
            )

        return {
            "Passages, mean": aggregate(fmean, lambda system: len(system.picks)),
            "Tokens, mean": aggregate(fmean, lambda system: system.tokens),
            "Milliseconds, median": aggregate(median, lambda system: 1000 * system.seconds),
            "Contexts with a repeat": aggregate(sum, lambda system: system.repeats),
        }

    @property
    def findings(self) -> list[str]:
        """Sentences that qualify the verdict."""
        outcomes = self.outcomes

        def count_questions(predicate: Callable[[Outcome], object]) -> str:
            count = sum(bool(predicate(outcome)) for outcome in outcomes)
            return format_count(count, "question") if count else ""

        differing_count = sum(outcome.differing_count > 0 for outcome in outcomes)
        findings = [
            f"The contexts differ on {differing_count} of "
            f"{format_count(len(outcomes), 'question')}, in "
            f"{sum(outcome.differing_count for outcome in outcomes):,} of "
            f"{format_count(sum(outcome.returned_count for outcome in outcomes), 'passage')}."
        ]
        if questions := count_questions(lambda outcome: outcome.parts):
            findings.append(
                f"In {questions} with several parts, pondera left {self._uncovered_count} of the "
                f"{sum(outcome.parts for outcome in outcomes)} parts uncovered."
            )
        if questions := count_questions(lambda outcome: not outcome.passages):
            findings.append(f"Nothing was retrieved for {questions}.")
        if questions := count_questions(lambda outcome: outcome.in_reach == 0):
            findings.append(
                f"Unmatched, and left out of the verdict on answers: {questions} whose expected "
                "answer is in no retrieved passage. Answers are matched word for word, so quote "
                "the documents."
            )
        if questions := count_questions(lambda outcome: None in outcome.votes):
            findings.append(
                f"The judge's reply was not A, B or TIE on {questions}, which its verdict leaves "
                "out."
            )
        if questions := count_questions(lambda outcome: set(outcome.votes) == {0, 1}):
            findings.append(
                f"The judge changed sides with the order on {questions}, which count as ties."
            )
        findings += [replace(verdict, needed=None).grounds for verdict in self._verdicts[1:]]
        return [*findings, *self.notices]

    @property
    def conclusion(self) -> list[str]:
        """The verdict's headline, its grounds, and the token cost of each system."""
        pondera_tokens, reranker_tokens = self.figures["Tokens, mean"]
        return [
            *((self.verdict.headline, self.verdict.grounds) if self.verdict else _NO_VERDICT),
            f"A context from pondera has {pondera_tokens:,.0f} tokens, and the reranker's "
            f"{reranker_tokens:,.0f}.",
        ]

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file that needs no network.

        Args:
            path: the file to write. An existing file is replaced only if it is a report.
        """
        write_page(
            Path(path),
            self.outcomes,
            conclusion=self.conclusion,
            verdict_kind=self.verdict.outcome if self.verdict else "none",
            findings=self.findings,
            figures=self.figures,
            setup=self.setup,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the whole comparison as JSON-serializable data."""
        verdicts = {"answers": self.by_answers, "judge": self.by_judge}
        return {
            "setup": dict(self.setup),
            "conclusion": " ".join(self.conclusion),
            "verdicts": {name: verdict.to_dict() for name, verdict in verdicts.items() if verdict},
            "findings": self.findings,
            "figures": {
                name: {"pondera": pondera_value, "reranker": reranker_value}
                for name, (pondera_value, reranker_value) in self.figures.items()
            },
            "unmatched": sum(outcome.in_reach == 0 for outcome in self.outcomes),
            "parts_uncovered": self._uncovered_count,
            "outcomes": list(map(asdict, self.outcomes)),
        }

    def __str__(self) -> str:
        return "\n".join([*self.findings, *self.conclusion])

    def __repr__(self) -> str:
        questions = format_count(len(self.outcomes), "question")
        return f"<Comparison of {questions}. {self.conclusion[0]}>"

    @property
    def _verdicts(self) -> list[Verdict]:
        verdicts = filter(None, (self.by_answers, self.by_judge))
        return sorted(verdicts, key=lambda verdict: -verdict.questions)

    @property
    def _uncovered_count(self) -> int:
        return sum(len(outcome.uncovered) for outcome in self.outcomes)


def _compute_verdict(
    pairs: Sequence[tuple[float | None, float | None]], measure: str, advice: str
) -> Verdict | None:
    if not pairs:
        return None
    scores = np.array(pairs, dtype=float).T
    return compute_verdict(
        *scores, measure=measure, subject="pondera", rival="the reranker", advice=advice
    )
