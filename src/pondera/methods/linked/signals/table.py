"""Every signal of the default method. A candidate's score is their sum, by fitted coefficients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pondera.methods.linked.signals import documents, links, model
from pondera.methods.linked.signals.inputs import SignalInputs
from pondera.support.arrays import Floats

type Dependency = Literal["logits", "vectors", "texts", "selection"]
type Mode = Literal["scored", "unscored"]
"""Whether there are logits. Each mode has its own coefficients."""

MODES: tuple[Mode, ...] = ("scored", "unscored")


@dataclass(frozen=True)
class Signal:
    """One feature of each candidate.

    Attributes:
        name: its key in the stored table of coefficients.
        dependency: what it is computed from. One that depends on the selection is a link.
        reason: what `explain()` says where this signal overrode the scorer's order.
        bounds: on its coefficient. A bound other than 0 enforces a behaviour that the labelled
            sets have too few examples of.
    """

    name: str
    compute: Callable[[SignalInputs], Floats]
    dependency: Dependency
    reason: str
    bounds: tuple[float | None, float | None] = (0.0, None)
    modes: tuple[Mode, ...] = MODES


_SCORED: tuple[Mode] = ("scored",)
_UNSCORED: tuple[Mode] = ("unscored",)
_LINKED = "linked to an earlier pick"
_NEARER = "nearer in meaning, where the scorer is unsure"
_FOUND = "found by searching for what a pick names"

# fmt: off
SIGNALS = (
    Signal("logit", model.compute_logit, "logits", "a better match", modes=_SCORED),
    Signal("place", model.compute_rank, "logits", "a better match", modes=_SCORED),
    Signal("cosine", model.compute_cosine, "vectors", _NEARER),
    Signal("conversation", model.compute_history_cosine, "vectors",
           "fits the conversation", (0.7, None), _SCORED),
    Signal("statement_cosine", model.compute_statement_cosine, "vectors", _NEARER),
    Signal("order", model.compute_retriever_rank, "texts",
           "ranked high by the retriever", modes=_UNSCORED),
    Signal("bm25", model.compute_bm25, "texts", "has the question's words", modes=_UNSCORED),
    Signal("identifier", documents.compute_identifier, "texts",
           "has the code in the question", (1.5, None)),
    Signal("label", documents.compute_label, "texts", "the question names its source", (1.5, None)),
    Signal("named_document", documents.compute_named_document, "texts",
           "the question names its document"),
    Signal("signpost", documents.compute_boilerplate, "logits",
           "evidence, not a heading or a list of contents", (None, -5.0)),
    Signal("subject_asked", links.compute_subject_asked, "selection",
           "about another thing that the question names"),
    Signal("uncovered", links.compute_uncovered, "selection", "covers what the earlier picks lack"),
    Signal("subject_named", links.compute_subject_named, "selection", _LINKED),
    Signal("shared_name", links.compute_shared_name, "selection", _LINKED),
    Signal("name_bridge", links.compute_name_bridge, "selection", _LINKED),
    Signal("term_bridge", links.compute_term_bridge, "selection", _LINKED),
    Signal("phrase_bridge", links.compute_phrase_bridge, "selection", _LINKED),
    Signal("follow_up", links.compute_follow_up, "selection", _FOUND, (1.0, None)),
    Signal("named_follow_up", links.compute_named_follow_up, "selection", _FOUND, (2.5, None)),
)
# fmt: on


def list_signals(mode: Mode) -> list[Signal]:
    """The signals that apply in `mode`."""
    return [signal for signal in SIGNALS if mode in signal.modes]
