"""Train NM-JKO's ground metric by InfoNCE on queries and their gold passages."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pondera.evaluation.cases import Case
from pondera.flow.metric import GroundMetric
from pondera.support.arrays import log_softmax
from pondera.support.checks import check_count
from pondera.support.extras import import_optional

_TEMPERATURE = 0.05
_BATCH = 32
_LEARNING_RATE = 1e-3


def info_nce(cases: Sequence[Case], metric: GroundMetric | None = None) -> float:
    """The mean loss of finding a gold passage in its pool; without a metric, by plain cosine."""
    losses = []
    for case in _with_gold(cases):
        pool = case.pool
        cosines = pool.cosines
        if metric is not None:
            cosines = metric.project(pool.embeddings) @ metric.project(pool.query_embedding)
        losses.append(-log_softmax(cosines / _TEMPERATURE)[case.compute_evidence_gain() > 0].mean())
    return float(np.mean(losses))


def train_metric(
    cases: Sequence[Case], *, rank: int = 64, epochs: int = 6, seed: int = 0
) -> GroundMetric:
    """Start from the embeddings' leading directions; the rest of each pool gives the negatives."""
    check_count("rank", rank)
    check_count("epochs", epochs, minimum=0)
    torch: Any = import_optional("torch", "torch")
    cases = _with_gold(cases)
    pools = [case.pool for case in cases]
    moments = sum(
        pool.embeddings.T @ pool.embeddings / len(pool)
        + np.outer(pool.query_embedding, pool.query_embedding)
        for pool in pools
    )
    leading = np.linalg.eigh(moments)[1].T[::-1][:rank]
    projection = torch.tensor(leading.copy(), requires_grad=True)
    optimiser = torch.optim.Adam([projection], lr=_LEARNING_RATE)
    examples = [
        (
            torch.tensor(np.vstack([pool.query_embedding, pool.embeddings])),
            case.compute_evidence_gain() > 0,
        )
        for case, pool in zip(cases, pools, strict=True)
    ]
    generator = np.random.default_rng(seed)
    for _ in range(epochs):
        order = generator.permutation(len(examples))
        for start in range(0, len(order), _BATCH):
            optimiser.zero_grad()
            for vectors, gold in (examples[at] for at in order[start : start + _BATCH]):
                mapped = torch.nn.functional.normalize(vectors @ projection.T, dim=1)
                (-(mapped[1:] @ mapped[0] / _TEMPERATURE).log_softmax(0)[gold].mean()).backward()
            optimiser.step()
    return GroundMetric(projection.detach().numpy())


def _with_gold(cases: Sequence[Case]) -> list[Case]:
    usable = [case for case in cases if case.compute_evidence_gain().any()]
    if not usable:
        raise ValueError("No pool holds a relevant passage, so there is nothing to learn from.")
    return usable
