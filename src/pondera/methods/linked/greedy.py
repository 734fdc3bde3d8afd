"""The default method's greedy selection, under InfoMax's anchored rule.

Before each step, the signals give every candidate a score (`ranking.py`). The score is its
relevance weight in InfoMax's model, which turns it into an information gain given the passages
selected so far (`redundancy.py`). The scorer's next passage is selected unless another's gain is
higher by a margin. JKO's flow then weighs the selected passages (`weights.py`).
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from pondera.core.capacity import SelectionCapacity
from pondera.core.question import QuestionState
from pondera.core.selection import Limits, Selection
from pondera.flow.energy import Dynamics
from pondera.methods.coefficients import Table, to_vector
from pondera.methods.confidence import WEAK_LOGIT
from pondera.methods.gains import select_anchored
from pondera.methods.linked.anchor import Anchor
from pondera.methods.linked.duplicates import find_contained, find_container, find_equal_texts
from pondera.methods.linked.embedding_policy import compute_embedding_mask
from pondera.methods.linked.evidence_probability import (
    MIN_EVIDENCE_PROBABILITY,
    PROBABILITY_SIGNALS,
    compute_probability_signals,
)
from pondera.methods.linked.ranking import Ranking
from pondera.methods.linked.redundancy import RedundancyModel, compute_feature_vectors
from pondera.methods.linked.related_passages import find_related_passages
from pondera.methods.linked.weights import (
    ENERGY_SIGNALS,
    compute_energy_signals,
    compute_weight_steps,
)
from pondera.runtime.cancellation import check_deadline
from pondera.support.arrays import Floats, Mask, argsort_descending, sigmoid

_MAX_MODELLED_CANDIDATES = 64  # the redundancy model is quadratic in this
_NEAR_DUPLICATE_SIMILARITY = 0.8
_BUDGET_LOOKAHEAD = 3  # length counts against a candidate only if this many do not fit
_MIN_SEEN_RELEVANCE = 0.5  # a seen passage with more counts as selected, whatever its rank
_MIN_NAMED_FRACTION = 0.1  # of the signal "subject_named"; with less, the words match by chance
_MAX_PRIOR_BONUS = 0.6  # in score, about two logits, that a much higher prior can make up
_MIN_DISPLACING_PROBABILITY = 0.02  # a near-duplicate yields its slot only to this much
_MIN_SUPPLIED_RATIO = 0.3  # of the missing terms that the passage which a result displaces has
_MAX_LOG_RELEVANCE = 50.0  # keeps the weight of an unavailable candidate finite

_BEST_MATCH, _NEXT_MATCH = "the best match", "the next best match"


class Parameters(Protocol):
    """The fields of `LinkedInfoMax`, which documents them."""

    @property
    def ranking(self) -> Table: ...
    @property
    def chance(self) -> Table: ...
    @property
    def energy(self) -> Table: ...
    @property
    def anchor_lead(self) -> float: ...
    @property
    def anchor_margin(self) -> float: ...
    @property
    def noise(self) -> float: ...
    @property
    def min_chance(self) -> float | None: ...
    @property
    def thrift(self) -> float: ...
    @property
    def flow(self) -> Dynamics: ...


class SelectionStep(NamedTuple):
    """What was known of a passage when it was selected."""

    probability: float
    probability_signals: Floats
    energy_signals: Floats
    reason: str
    named_by: int | None


def select_for_question(
    method: Parameters, question: QuestionState, top_n: int | None, limits: Limits | None
) -> Selection:
    """Select and weigh passages for a question whose model outputs are in place."""
    if not question.scored.any():
        return Selection()
    selector = GreedySelector(method, question, top_n, limits)
    while selector.select_next():
        check_deadline()
    return selector.build_selection()


class GreedySelector:
    """One run of the default method.

    Attributes:
        steps: by candidate index, in the order of selection. Seen passages can be among them.
    """

    def __init__(
        self, method: Parameters, question: QuestionState, top_n: int | None, limits: Limits | None
    ) -> None:
        self._method, self._question = method, question
        self._stops_early = top_n is None or method.min_chance is not None
        self._min_probability = (
            MIN_EVIDENCE_PROBABILITY if method.min_chance is None else method.min_chance
        )
        self.steps: dict[int, SelectionStep] = {}
        self._first_score = 0.0
        self._related: dict[int, str] = {}
        self._unexpanded_indices: list[int] = []

        self.capacity = SelectionCapacity(question.scored, top_n, limits, question.candidates.seen)
        self.capacity.filter_by_relevance(question.relevance)
        self._copies = find_equal_texts(question, self.capacity.available)
        self.capacity.eligible[list(self._copies)] = False

        self.ranking = Ranking(question, method.ranking, question.logits)
        self.ranking.set_embedded_mask(compute_embedding_mask(question, top_n))
        self._anchor = Anchor(question, self.capacity, self.ranking.get_signal("signpost") > 0)
        order = argsort_descending(self.ranking.scores)
        modelled_indices = order[self.capacity.eligible[order]][:_MAX_MODELLED_CANDIDATES]
        self._redundancy = RedundancyModel(
            question, modelled_indices, self.ranking.inputs.claim_probability, method.noise
        )
        self._counted_mask = question.term_statistics.distinct
        self._probability_coefficients = to_vector(
            method.chance[self.ranking.mode], PROBABILITY_SIGNALS
        )

    def select_next(self) -> bool:
        """Select one more passage, or return False if the selection is complete."""
        candidate_mask = self._anchor.get_compatible_mask()
        if not (self.capacity.remaining_slots and candidate_mask.any()):
            return False
        if not self.steps:
            self._first_score = float(self.ranking.scores[self.capacity.eligible].max())
        log_novelty = self._redundancy.compute_log_novelty()
        signals = compute_probability_signals(
            self.ranking,
            self.ranking.scores + log_novelty,
            candidate_mask,
            first_score=self._first_score,
            selected_count=len(self.steps),
            has_followed_link=any(step.named_by is not None for step in self.steps.values()),
        )
        probabilities = sigmoid(self._probability_coefficients @ signals)
        if (decision := self._decide(candidate_mask, probabilities, log_novelty)) is None:
            return False
        index, reason = decision
        named_by = None
        if self.ranking.get_signal("subject_named")[index] > _MIN_NAMED_FRACTION:
            named_by = self.ranking.inputs.coverage.find_naming_passage(index)
        energy_signals = compute_energy_signals(self.ranking, index, math.exp(log_novelty[index]))
        step = SelectionStep(
            probabilities[index], signals[:, index], energy_signals, reason, named_by
        )
        if not self.capacity.free[index]:
            container = find_container(self._question, index, candidate_mask & ~self.capacity.free)
            if container is not None:
                self._copies[index] = container
                self.capacity.exclude_index(index)
                index, step = container, step._replace(reason=f"has all of #{index}, and more")
        self._record_step(index, step)
        return True

    def build_selection(self) -> Selection:
        """The selected passages that the language model does not have yet, with their weights."""
        is_seen = self.capacity.free
        steps = {index: step for index, step in self.steps.items() if not is_seen[index]}
        if not steps:
            return Selection()
        # Seen passages keep their weight, so that the remainder does not pose as the answer.
        weight_steps = self.compute_weight_steps(self._method.flow)[:, ~is_seen[list(self.steps)]]
        copies = {index: self._resolve_copy(index) for index in self._copies}
        anchor = None if self._anchor.index is None else self._resolve_copy(self._anchor.index)
        return Selection(
            indices=np.array(list(steps)),
            weights=weight_steps[-1],
            gains=np.array([step.probability for step in steps.values()]),
            copies={index: target for index, target in copies.items() if target in steps},
            links={index: step.named_by for index, step in steps.items() if step.named_by in steps},
            weight_steps=weight_steps,
            reasons={index: step.reason for index, step in steps.items()},
            anchor=anchor if anchor in steps else None,
        )

    def compute_weight_steps(self, flow: Dynamics) -> Floats:
        """The weights of all passages in `steps`, at each step of `flow`."""
        indices = np.array(list(self.steps))
        coefficients = to_vector(self._method.energy[self.ranking.mode], ENERGY_SIGNALS)
        energy = -np.array([step.energy_signals for step in self.steps.values()]) @ coefficients
        vectors = compute_feature_vectors(self._question, indices)
        return compute_weight_steps(
            energy, vectors, self._question.candidates.priors[indices], flow
        )

    def _decide(
        self, candidate_mask: Mask, probabilities: Floats, log_novelty: Floats
    ) -> tuple[int, str] | None:
        """The next passage and its reason, or None to stop. The first rule that applies decides."""
        anchor, capacity = self._anchor, self.capacity
        if (seen_index := self._find_relevant_seen_passage(candidate_mask)) is not None:
            return seen_index, "seen"
        if (
            anchor.index is not None
            and not self.steps
            and anchor.leads_by(self._method.anchor_lead)
        ):
            return anchor.index, _BEST_MATCH

        candidate_mask = candidate_mask & ~self._find_weak_search_results(candidate_mask)
        index, reason = self._apply_anchored_rule(candidate_mask, log_novelty)
        is_probable = probabilities >= self._min_probability
        is_near_duplicate = log_novelty < math.log(1 - _NEAR_DUPLICATE_SIMILARITY**2)
        can_displace = self._can_displace_near_duplicate(index, probabilities[index])
        if not can_displace and is_near_duplicate[scorer_index := anchor.find_best(candidate_mask)]:
            index, reason = scorer_index, _NEXT_MATCH
        if anchor.index is not None and (
            anchor.needs_last_slot or (anchor.is_pending and not is_probable[index])
        ):
            index, reason = anchor.index, _BEST_MATCH
        if (trusted_index := self._find_trusted_alternative(index, candidate_mask)) is not None:
            return trusted_index, "a close call, and you trust it more"
        if index == anchor.index:
            return index, reason
        if is_probable[index]:
            cheaper_index = self._find_cheaper_alternative(index, candidate_mask & is_probable)
            if cheaper_index is not None:
                return cheaper_index, "more evidence for its tokens"
            return index, reason

        # No probable evidence remains.
        if can_displace and not self._stops_early:
            candidate_mask = candidate_mask & ~is_near_duplicate
        if related := self._find_related_passage(candidate_mask):
            return related
        if self._stops_early and not capacity.free[list(self.steps)].all():
            return None
        return index, reason

    def _can_displace_near_duplicate(self, index: int, probability: float) -> bool:
        """Whether candidate `index` may be evidence. In a pool of weak matches, none is."""
        is_weak = self._question.by_scorer and self._question.logits[index] < WEAK_LOGIT
        is_named = self.ranking.get_signal("subject_named")[index] > _MIN_NAMED_FRACTION
        return bool(probability >= _MIN_DISPLACING_PROBABILITY and (is_named or not is_weak))

    def _find_weak_search_results(self, candidate_mask: Mask) -> Mask:
        """Follow-up results that must wait until the reranker's next passage is selected.

        A link alone is not strong evidence. These score lower than that passage, and also supply
        far fewer of the query's missing terms.
        """
        question = self._question
        is_result = question.candidates.is_search_result & (question.follow_up_scores > 0)
        pool_mask = candidate_mask & ~question.candidates.is_search_result
        if not (self.steps and is_result.any() and pool_mask.any()):
            return np.zeros_like(candidate_mask)
        next_index = self._anchor.find_best(pool_mask)
        supplied = self.ranking.inputs.coverage.supplied_fraction
        supplies_less = supplied < _MIN_SUPPLIED_RATIO * supplied[next_index]
        return np.asarray(
            is_result & supplies_less & (question.scores < question.scores[next_index])
        )

    def _apply_anchored_rule(self, candidate_mask: Mask, log_novelty: Floats) -> tuple[int, str]:
        scores, anchor = self.ranking.scores, self._anchor
        # The best candidate has weight 1, so the margin means the same at every step.
        reference_score = (scores + log_novelty)[candidate_mask].max()
        gains = self._redundancy.compute_gains(
            np.exp(np.minimum(scores - reference_score, _MAX_LOG_RELEVANCE))
        )
        index = select_anchored(
            anchor.base_scores, gains, candidate_mask, self._method.anchor_margin
        )
        if index == (scorer_index := anchor.find_best(candidate_mask)):
            return index, _BEST_MATCH if index == anchor.index else _NEXT_MATCH
        reason, lead = self.ranking.explain_lead(index, scorer_index)
        is_more_novel = log_novelty[index] - log_novelty[scorer_index] > lead
        return index, "repeats the earlier picks less" if is_more_novel else reason

    def _find_relevant_seen_passage(self, candidate_mask: Mask) -> int | None:
        """A relevant seen passage is selected first, so that its links and redundancy count."""
        if not (seen_mask := candidate_mask & self.capacity.free).any():
            return None
        relevance = self._question.relevance
        seen_mask &= (relevance > _MIN_SEEN_RELEVANCE) | (
            relevance >= relevance[candidate_mask].max()
        )
        return _argmax(self.ranking.scores, seen_mask) if seen_mask.any() else None

    def _find_trusted_alternative(self, index: int, candidate_mask: Mask) -> int | None:
        """A candidate with a higher prior that scores nearly as well, and would otherwise lose.

        It would lose if this is the last slot, or if it is a near-duplicate of candidate `index`.
        """
        priors, scores = self._question.candidates.priors, self.ranking.scores
        if not (mask := candidate_mask & (priors > priors[index])).any():
            return None
        if self.capacity.remaining_slots > 1:
            mask &= self._redundancy.get_similarities(index) >= _NEAR_DUPLICATE_SIMILARITY
        trusted_scores = scores + _MAX_PRIOR_BONUS * (1 - priors[index] / priors)
        mask &= trusted_scores > scores[index]
        return _argmax(trusted_scores, mask) if mask.any() else None

    def _find_cheaper_alternative(self, index: int, probable_mask: Mask) -> int | None:
        """The best candidate by score per token, if the next few do not all fit the budget."""
        capacity = self.capacity
        if not (self.steps and capacity.costs.any()):
            return None
        scores = self.ranking.scores + self._redundancy.compute_log_novelty()
        lookahead = min(capacity.remaining_slots, _BUDGET_LOOKAHEAD)
        next_costs = capacity.costs[probable_mask][argsort_descending(scores[probable_mask])]
        if next_costs[:lookahead].sum() <= capacity.remaining_tokens:
            return None
        length_penalties = self._method.thrift * np.log(np.maximum(capacity.costs, 1))
        cheaper_index = _argmax(scores - length_penalties, probable_mask)
        return None if cheaper_index == index else cheaper_index

    def _find_related_passage(self, candidate_mask: Mask) -> tuple[int, str] | None:
        for index in self._unexpanded_indices:
            related = find_related_passages(self.ranking.inputs, index, self.capacity.available)
            self._related = self._related | {
                k: v for k, v in related.items() if k not in self._related
            }
        self._unexpanded_indices.clear()
        return next((item for item in self._related.items() if candidate_mask[item[0]]), None)

    def _record_step(self, index: int, step: SelectionStep) -> None:
        if not self.steps or step.probability >= self._min_probability or index in self._related:
            self._unexpanded_indices.append(index)
        self.steps[index] = step
        self.capacity.select_index(index)
        unseen_mask = self.capacity.eligible & ~self.capacity.free
        if not self.capacity.free[index]:
            for contained_index in find_contained(self._question, index, unseen_mask):
                self._copies[contained_index] = index
                self.capacity.exclude_index(contained_index)
        if not self.capacity.remaining_slots:
            return
        self._redundancy.observe(index)
        # A passage's near-duplicates would make its rare names look common, and weaken its links.
        is_near_duplicate = self._redundancy.get_similarities(index) >= _NEAR_DUPLICATE_SIMILARITY
        is_near_duplicate[index] = False
        self._counted_mask = self._counted_mask & ~is_near_duplicate
        self._question.term_statistics.update_idf(self._counted_mask)
        self.ranking.set_selected_indices(list(self.steps))

    def _resolve_copy(self, index: int) -> int:
        """The candidate that has the text of candidate `index`, which may be itself."""
        while index in self._copies:
            index = self._copies[index]
        return index


def _argmax(values: Floats, mask: Mask) -> int:
    return int(np.where(mask, values, -np.inf).argmax())
