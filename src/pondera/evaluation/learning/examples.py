"""Training examples, from the default method's own steps on labelled pools."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from pondera.core.candidate_set import CandidateSet
from pondera.core.capacity import DEFAULT_TOP_N
from pondera.core.question import QuestionState
from pondera.core.request import parse_request
from pondera.evaluation.cases import Case
from pondera.evaluation.learning.fitting import Example
from pondera.evaluation.stress import reordered
from pondera.methods.confidence import CONFIDENCE_SIGNALS, compute_confidence_signals
from pondera.methods.linked import LinkedInfoMax
from pondera.methods.linked.greedy import GreedySelector, select_for_question
from pondera.support.arrays import Mask

_MAX_FITTED_STEPS = 4  # later steps seldom have evidence left to find
_THINNED_POOL_SIZE = 8  # irrelevant passages that stay in a thinned pool

type Datasets = Sequence[Sequence[Case]]


def collect_examples(
    datasets: Datasets,
    generate_examples: Callable[[Case], Iterator[Example]],
    dataset_weight: float = 1.0,
) -> list[Example]:
    """Every dataset's examples, with weights that sum to `dataset_weight` for each dataset."""
    weighted = []
    for cases in datasets:
        examples = [example for case in cases for example in generate_examples(case)]
        total = sum(example.weight for example in examples)
        weighted += [
            example._replace(weight=dataset_weight * example.weight / total) for example in examples
        ]
    return weighted


def split_by_mode(datasets: Datasets) -> dict[str, Datasets]:
    """The cases with their logits, and the same cases without them."""
    return {
        "scored": [[case for case in cases if case.logits is not None] for cases in datasets],
        "unscored": [[replace(case, logits=None) for case in cases] for cases in datasets],
    }


def add_thinned_pools(cases: Sequence[Case]) -> list[Case]:
    """Full pools seldom put an off-topic passage in the context, and users' small ones often do."""
    return [*cases, *map(_thin_pool, cases[::2])]


def generate_ranking_examples(method: LinkedInfoMax, case: Case) -> Iterator[Example]:
    """Before each step: the available candidates' signals, and which hold missing evidence."""
    selector = GreedySelector(method, _create_question(case), DEFAULT_TOP_N, None)
    while selector.capacity.can_select and len(selector.steps) < _MAX_FITTED_STEPS:
        available = selector.capacity.available
        evidence = case.compute_evidence_gain(list(selector.steps))[available]
        if not (total := float(evidence.sum())):
            return
        yield Example(selector.ranking.values[:, available], evidence / total, min(total, 1.0))
        if not selector.select_next():
            return


def generate_probability_examples(method: LinkedInfoMax, case: Case) -> Iterator[Example]:
    """Each selected passage's signals, and whether it added evidence."""
    selector = run_selector(replace(method, min_chance=None), case)
    indices = list(selector.steps)
    adds_evidence = [
        case.compute_evidence_gain(indices[:rank])[i] > 0 for rank, i in enumerate(indices)
    ]
    signals = np.array([step.probability_signals for step in selector.steps.values()])
    yield Example(signals.T, np.array(adds_evidence, dtype=float), 1.0)


def generate_energy_examples(method: LinkedInfoMax, case: Case) -> Iterator[Example]:
    """The selected passages' energy signals, and which of the passages hold evidence."""
    selector = run_selector(method, case)
    if (is_evidence := get_evidence_mask(selector, case)).any():
        signals = np.array([step.energy_signals for step in selector.steps.values()])
        yield Example(signals.T, is_evidence / is_evidence.sum(), 1.0)


def generate_confidence_examples(method: LinkedInfoMax, case: Case) -> Iterator[Example]:
    """The context's signals, and whether it holds evidence."""
    question = _create_question(case)
    indices = select_for_question(method, question, None, None).indices.tolist()
    rows = compute_confidence_signals(question, {index: case.texts[index] for index in indices})
    for row, signals in list(rows.items())[:1]:
        has_evidence = any(case.ids[index] in case.labels for index in indices)
        features = [[signals[name]] for name in CONFIDENCE_SIGNALS[row]]
        yield Example(np.array(features), np.array([float(has_evidence)]), 1.0)


def run_selector(method: LinkedInfoMax, case: Case) -> GreedySelector:
    """A selector that has selected the usual number of passages from `case`."""
    selector = GreedySelector(method, _create_question(case), DEFAULT_TOP_N, None)
    while selector.select_next():
        pass
    return selector


def get_evidence_mask(selector: GreedySelector, case: Case) -> Mask:
    """For each selected passage, whether it is labelled as relevant."""
    return np.asarray(case.compute_evidence_gain()[list(selector.steps)] > 0)


def _create_question(case: Case) -> QuestionState:
    candidates = CandidateSet(parse_request(case.query, case.texts, case.known))
    return QuestionState.create_main_question(candidates, has_scorer=False, scales=case.scales)


def _thin_pool(case: Case) -> Case:
    """The relevant passages, and the last few of the pool."""
    tail_start = len(case.ids) - _THINNED_POOL_SIZE
    indices = [
        i for i, passage_id in enumerate(case.ids) if i >= tail_start or passage_id in case.labels
    ]
    return reordered(case, indices)
