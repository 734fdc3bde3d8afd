"""The default method's parameters."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pondera.core.candidate_set import CandidateSet
from pondera.core.keywords import Known
from pondera.core.pool import Pool
from pondera.core.question import QuestionState
from pondera.core.request import parse_request
from pondera.core.selection import Limits, Selection
from pondera.flow.energy import Dynamics
from pondera.methods.coefficients import Table, check_table, load_defaults
from pondera.methods.linked.embedding_policy import compute_embedding_mask
from pondera.methods.linked.evidence_probability import PROBABILITY_SIGNALS
from pondera.methods.linked.greedy import select_for_question
from pondera.methods.linked.promotion import find_promoted_candidates
from pondera.methods.linked.signals.table import MODES, list_signals
from pondera.methods.linked.weights import ENERGY_SIGNALS
from pondera.methods.traits import MethodTraits
from pondera.support.checks import check_number, check_type

TABLE_SIGNALS: dict[str, dict[str, list[str]]] = {
    "ranking": {mode: [signal.name for signal in list_signals(mode)] for mode in MODES},
    "chance": {mode: list(PROBABILITY_SIGNALS) for mode in MODES},
    "energy": {mode: list(ENERGY_SIGNALS) for mode in MODES},
}
"""For each table of coefficients, the signals of each row."""


def _create_table_field(name: str) -> Any:
    return field(default_factory=partial(load_defaults, "method", name), repr=False)


@dataclass(frozen=True, kw_only=True)
class LinkedInfoMax:
    """The scorer's order, with departures for reasons that a scorer cannot see.

    A passage's relevance weight comes from a sum of signals, which are updated after each selected
    passage. InfoMax's information gain selects, and JKO's flow weighs. `Passage.gain` is the
    probability that the passage adds evidence. `pondera tune` fits the three tables and the flow.

    Args:
        ranking: the score's coefficients, with a scorer and without one.
        chance: the coefficients of a passage's log odds of adding evidence.
        energy: the coefficients of a selected passage's negative energy in the flow.
        anchor_lead: a passage whose logit leads by this much is selected first.
        anchor_margin: δ. The scorer's next passage is selected unless another's information gain
            is 1 + δ times its own. With `math.inf` the order is the scorer's.
        noise: σ². The lower it is, the less a passage gains from repeating a selected one.
        min_chance: stop before a passage with a lower probability of adding evidence. By default
            that is 0.07 without `top_n`, and 0 with it.
        thrift: how much a passage's length counts against it when tokens are short; 1 ranks
            by evidence per token.
        flow: the dynamics that weigh the selected passages.
    """

    ranking: Table = _create_table_field("ranking")  # noqa: RUF009
    chance: Table = _create_table_field("chance")  # noqa: RUF009
    energy: Table = _create_table_field("energy")  # noqa: RUF009
    anchor_lead: float = 3.0
    anchor_margin: float = 0.06
    noise: float = 0.03
    min_chance: float | None = None
    thrift: float = 1.0
    flow: Dynamics = field(default_factory=lambda: Dynamics(**load_defaults("method", "flow")))

    def __post_init__(self) -> None:
        for name, signals in TABLE_SIGNALS.items():
            check_table(name, getattr(self, name), signals)
        for name in ("logit", "place"):
            # So that a higher logit never lowers a score.
            check_number(f"ranking['scored'][{name!r}]", self.ranking["scored"].get(name, 0))
        for name in ("anchor_lead", "anchor_margin"):
            if getattr(self, name) != math.inf:
                check_number(name, getattr(self, name))
        check_number("noise", self.noise, exclusive_minimum=True)
        check_number("thrift", self.thrift)
        check_type("flow", self.flow, Dynamics, "a Dynamics")
        if self.min_chance is not None:
            check_number("min_chance", self.min_chance, maximum=1)

    @MethodTraits(
        select_for_question=select_for_question,
        compute_embedding_mask=compute_embedding_mask,
        find_promoted_candidates=find_promoted_candidates,
        uses_common_scale=True,
        splits_questions=True,
    )
    def select(
        self, pool: Pool, *, top_n: int | None = None, limits: Limits | None = None
    ) -> Selection:
        """Select up to `top_n` passages from `pool`, within `limits`."""
        if len(pool) == 0:
            return Selection()
        keywords = Known(
            logits=pool.logits if pool.by_scorer else None,
            retriever_scores=None if pool.by_scorer else pool.logits,
            priors=pool.priors,
            embeddings=pool.embeddings,
            query_embedding=pool.query_embedding,
            scored_texts=None if pool.scored_texts == pool.texts else pool.scored_texts,
        )
        # A pool with no texts gets ones that share no term.
        texts = pool.texts or [f"_{index}" for index in range(len(pool))]
        candidates = CandidateSet(parse_request(pool.query or "?", texts, keywords))
        question = QuestionState.create_main_question(candidates, has_scorer=False, scales=None)
        return select_for_question(self, question, top_n, limits)
