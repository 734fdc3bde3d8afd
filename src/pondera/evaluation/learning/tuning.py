"""Fit the default method and the confidence to labelled data."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from pondera.evaluation.cases import Case, Progress, no_progress
from pondera.evaluation.comparison import evaluate
from pondera.evaluation.data.store import StoredSelector
from pondera.evaluation.learning.examples import (
    Datasets,
    add_thinned_pools,
    collect_examples,
    generate_confidence_examples,
    generate_energy_examples,
    generate_probability_examples,
    generate_ranking_examples,
    get_evidence_mask,
    run_selector,
    split_by_mode,
)
from pondera.evaluation.learning.fitting import (
    Bounds,
    Example,
    Likelihood,
    Row,
    compute_logistic_loss,
    compute_softmax_loss,
    fit_row,
)
from pondera.evaluation.metrics import compute_gold_log_loss
from pondera.evaluation.report import Report, compute_joint_verdict
from pondera.evaluation.stress import off_topic, reordered
from pondera.evaluation.verdict import Verdict
from pondera.methods.confidence import CONFIDENCE_SIGNALS, Calibration
from pondera.methods.linked import LinkedInfoMax
from pondera.methods.linked.method import TABLE_SIGNALS
from pondera.methods.linked.signals.table import SIGNALS
from pondera.models.registry import KINDS
from pondera.selector import ContextSelector
from pondera.settings import Settings
from pondera.support.checks import check_number

_MIN_QUERIES = 8  # with fewer, a held-out quarter is a single query
_RANKING_ROUNDS = 2  # of collecting examples with the previous round's coefficients
_ENTROPIES = (0.8, 1.0, 1.25)  # the flow's λ
# The flow's ρ over λ. From 8 up, four near-duplicates add little to a passage's weight. Labelled
# sets credit every near-duplicate of a relevant passage, so a lower ratio is not searched.
_REDUNDANCY_RATIOS = (8, 16)
_STEP_SIZES = (1.0, 4.0)  # the flow's h; the smaller it is, the more transport counts
_FLOW_QUERIES = 60  # of each dataset, on which those settings are compared
# L2 penalties on leaving the starting values, against a loss that is summed over examples.
_PENALTY_FROM_START = 5.0
_PENALTY_FROM_ZERO = 2.0
_OFF_TOPIC_QUERIES = 20  # for each dataset; their pools have to be scored
_OFF_TOPIC_PASSAGES = 16  # in each of those pools
_OFF_TOPIC_WEIGHT = 0.15  # of the real pools' weight: about how often users ask off topic


class _TableFit(NamedTuple):
    """How one of the method's tables is fitted."""

    generate_examples: Callable[[LinkedInfoMax, Case], Iterator[Example]]
    likelihood: Likelihood
    bounds: Bounds
    uses_thinned_pools: bool = True


_TABLE_FITS = {
    "ranking": _TableFit(
        generate_ranking_examples,
        compute_softmax_loss,
        {signal.name: signal.bounds for signal in SIGNALS},
        uses_thinned_pools=False,
    ),
    # A later or a lower passage is never more probable for that.
    "chance": _TableFit(
        generate_probability_examples,
        compute_logistic_loss,
        {"lead": (0, None), "behind": (0, None), "rank": (None, 0)},
    ),
    "energy": _TableFit(
        generate_energy_examples,
        compute_softmax_loss,
        {
            "match": (0, None),
            "link": (0, None),
            "named": (0, None),
            "named_gap": (0, None),
            "implausible": (None, 0),
        },
    ),
}


@dataclass(frozen=True)
class Tuned:
    """The settings, and for each dataset a report on the queries that were held out."""

    settings: Settings
    reports: Sequence[Report]

    @property
    def verdict(self) -> Verdict | None:
        """The fit against the settings that it started from, if any queries were held out."""
        if not self.reports:
            return None
        verdict = compute_joint_verdict(self.reports, "tuned", "default")
        return replace(verdict, subject="the tuned file", rival="the settings it started from")

    @property
    def is_recommended(self) -> bool:
        return self.verdict is not None and self.verdict.outcome == "better"


def tune(
    *datasets: Sequence[Case],
    selector: ContextSelector | None = None,
    holdout: float = 0.25,
    fresh: bool = False,
    progress: Progress = no_progress,
) -> Tuned:
    """Fit the default method and the confidence to labelled cases.

    Args:
        datasets: one or more lists of cases, each of which counts the same.
        selector: has the models, and the coefficients from which the fit starts. The fit is
            regularized towards those, so that little data changes little.
        holdout: the fraction of each dataset's queries that is kept for the reports.
        fresh: regularize towards zero instead.
        progress: wraps each long loop, as `rich.progress.track` does.
    """
    check_number("holdout", holdout, maximum=0.9)
    store = StoredSelector.from_selector(selector)
    start, models = store.config.method, store.config.models
    if not isinstance(start, LinkedInfoMax):
        raise TypeError(f"tune fits LinkedInfoMax, and the selector's method is {start}.")
    if not datasets:
        raise ValueError("tune needs a dataset. Get one from load_cases.")
    training, held_out = zip(*(_split_cases(cases, holdout) for cases in datasets), strict=True)

    # Examples follow the method's own selections, since ones steered by labels leak those labels.
    untrained = {"scored": {"logit": 1.0}, "unscored": {"cosine": 1.0}}
    method = replace(start, ranking=untrained) if fresh else start
    for name in progress([*["ranking"] * _RANKING_ROUNDS, "chance", "energy"], "Fitting"):
        table = dict(getattr(start, name))
        for row, cases in split_by_mode(training).items():
            if examples := collect_table_examples(name, method, cases):
                table[row] = fit_table_row(name, row, examples, None if fresh else table[row])
            elif any(cases):
                raise ValueError("No pool has a relevant passage, so there is nothing to fit.")
        method = replace(method, **{name: table})  # type: ignore[arg-type]
    method = _search_flow(method, training, progress)

    settings = Settings(
        method=method,
        calibration=_fit_confidence(method, training, store, fresh, progress),
        scorer=None if models.scorer is None else _get_stored_name(models.scorer, "scorer"),
        embedder=_get_stored_name(models.embedder, "embedder"),
        common_scale=models.scaled.issuperset(KINDS),
    )
    methods = {"default": start, "tuned": method}
    return Tuned(settings, [evaluate(cases, methods=methods) for cases in held_out if cases])


def collect_table_examples(name: str, method: LinkedInfoMax, datasets: Datasets) -> list[Example]:
    """The examples for the table `name`, from `method`'s selections."""
    table_fit = _TABLE_FITS[name]
    if table_fit.uses_thinned_pools:
        datasets = list(map(add_thinned_pools, datasets))
    return collect_examples(datasets, partial(table_fit.generate_examples, method))


def fit_table_row(name: str, row: str, examples: list[Example], start: Row | None) -> Row:
    """One row of the table `name`, regularized towards `start` or, without it, zero."""
    _, likelihood, bounds, _ = _TABLE_FITS[name]
    return _fit(start, TABLE_SIGNALS[name][row], examples, likelihood, bounds)


def _fit(
    start: Row | None,
    signals: Sequence[str],
    examples: list[Example],
    likelihood: Likelihood,
    bounds: Bounds,
) -> Row:
    penalty = _PENALTY_FROM_ZERO if start is None else _PENALTY_FROM_START
    return fit_row(start or {}, signals, examples, likelihood, penalty=penalty, bounds=bounds)


def _get_stored_name(model: object, option: str) -> str:
    """An object cannot be loaded from a file, so the file holds an instruction instead."""
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    return f"<a {type(getattr(model, '__wrapped__', model)).__name__} object: pass it as {option}=>"


def _split_cases(cases: Sequence[Case], holdout: float) -> tuple[list[Case], list[Case]]:
    queries = sorted({case.query for case in cases if case.labels})
    if len(queries) < _MIN_QUERIES:
        raise ValueError(
            f"Tuning needs at least {_MIN_QUERIES} queries with a relevant passage, "
            f"got {len(queries)}. Label more."
        )
    order = np.random.default_rng(0).permutation(len(queries))
    held_out = {queries[index] for index in order[: int(np.ceil(holdout * len(queries)))]}
    return (
        [case for case in cases if case.query not in held_out],
        [case for case in cases if case.query in held_out],
    )


def _search_flow(method: LinkedInfoMax, datasets: Datasets, progress: Progress) -> LinkedInfoMax:
    """The flow whose weights give the relevant passages the lowest log loss."""
    flows = [
        replace(method.flow, entropy=entropy, redundancy=ratio * entropy, step_size=step_size)
        for entropy, ratio, step_size in product(_ENTROPIES, _REDUNDANCY_RATIOS, _STEP_SIZES)
    ]
    losses = np.zeros(len(flows))
    for cases in progress(datasets, "Searching the flow"):
        sample = cases[:: math.ceil(len(cases) / _FLOW_QUERIES)]
        for case in sample:
            selector = run_selector(method, case)
            if (is_evidence := get_evidence_mask(selector, case)).any():
                weights = (selector.compute_weight_steps(flow)[-1] for flow in flows)
                losses += [
                    compute_gold_log_loss(row, 1.0 * is_evidence) / len(sample) for row in weights
                ]
    return replace(method, flow=flows[int(losses.argmin())])


def _fit_confidence(
    method: LinkedInfoMax,
    datasets: Datasets,
    store: StoredSelector,
    fresh: bool,
    progress: Progress,
) -> Calibration:
    """Fit to the real pools, and to pools that were retrieved for other queries."""
    off_topic_datasets = [
        [
            store.complete(reordered(case, range(min(len(case.texts), _OFF_TOPIC_PASSAGES))))
            for case in progress(off_topic(cases)[:_OFF_TOPIC_QUERIES], "Scoring off-topic pools")
        ]
        for cases in datasets
    ]
    generate_examples = partial(generate_confidence_examples, method)
    examples = defaultdict[str, list[Example]](list)
    for group, weight in ((datasets, 1.0), (off_topic_datasets, _OFF_TOPIC_WEIGHT)):
        for row, cases in split_by_mode(group).items():
            examples[row] += collect_examples(cases, generate_examples, weight)
    table = dict(store.config.calibration.coefficients)
    for row, signals in CONFIDENCE_SIGNALS.items():
        if examples[row]:
            start = None if fresh else table[row]
            table[row] = _fit(start, signals, examples[row], compute_logistic_loss, {})
    return Calibration(table)
