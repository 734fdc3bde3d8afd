"""The selected passages' weights, from JKO's flow."""

import numpy as np

from pondera.flow.energy import Dynamics, Landscape
from pondera.flow.solver import run_flow
from pondera.methods.linked.evidence_probability import compute_implausibility
from pondera.methods.linked.ranking import Ranking
from pondera.support.arrays import TINY, Floats, log_softmax

ENERGY_SIGNALS = {
    "match": "its score without its links and its rank",
    "link": "the logarithm of 1 plus its link score when it was selected",
    "named": "an earlier passage names it",
    "named_gap": "that, times how far its logit is below the best, which a next hop's often is",
    "implausible": "its logit is low, and no link or history explains that",
}
"""The stored name and the meaning of each term of a passage's negative energy.

None depends on redundancy, which is the flow's part, so near-duplicates have equal energies.
"""

_LOGIT_SCALE = 1 / 4
_NEAR_DUPLICATE_EXPONENT = 4  # leaves only the similarities that are close to 1
# A prior applies in full to a passage within this energy of the best one, and fades beyond it.
_FULL_PRIOR_ENERGY_GAP = 1.0


def compute_energy_signals(ranking: Ranking, index: int, novelty: float) -> Floats:
    """The values of `ENERGY_SIGNALS` for the candidate that is about to be selected.

    Links count in proportion to `novelty`, since a near-duplicate is no next hop.
    """
    inputs, link_scores = ranking.inputs, ranking.link_scores
    match = (ranking.scores - link_scores - ranking.get_contribution("place"))[index]
    named = novelty * float(ranking.get_signal("subject_named")[index])
    logit_gap = np.nan_to_num(np.fmax.reduce(inputs.logits) - inputs.logits[index])
    explained = 1.0 if inputs.question.history_excerpt else named
    implausibility = compute_implausibility(inputs.logits[index : index + 1])[0]
    link = np.log1p(novelty * max(link_scores[index], 0))
    return np.array(
        [match, link, named, named * _LOGIT_SCALE * logit_gap, (1 - explained) * implausibility]
    )


def compute_weight_steps(energy: Floats, vectors: Floats, priors: Floats, flow: Dynamics) -> Floats:
    """A row of weights for the flow's start and for each of its steps.

    The flow's redundancy term makes similar passages share one weight. Each weight is then
    multiplied by its prior, to a power that falls with its energy, so that no prior lifts an
    irrelevant passage over an answer.
    """
    # The redundancy term also charges a passage for its own weight, which would move weight to
    # irrelevant passages. This offset cancels that charge, so only similarity moves weight.
    # Near-duplicates get the mean of their offsets, so that it does not favour one of them.
    affinities = (vectors @ vectors.T) ** _NEAR_DUPLICATE_EXPONENT
    offsets = flow.redundancy * (affinities @ np.exp(log_softmax(-energy))) / affinities.sum(axis=1)
    log_path = run_flow(Landscape.of(energy - offsets, vectors), flow).log_path
    exponents = np.exp(np.minimum(energy.min() + _FULL_PRIOR_ENERGY_GAP - energy, 0))
    log_priors = np.log(priors)
    log_path = log_path + exponents * (log_priors - log_priors[energy.argmin()])
    return np.asarray(np.maximum(np.exp([log_softmax(row) for row in log_path]), TINY))
