"""What a method declares about itself, so that the pipeline never checks its type."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pondera.core.question import QuestionState
from pondera.core.selection import Limits, Selection
from pondera.support.arrays import Floats, Ints, Mask


@dataclass(frozen=True, kw_only=True)
class MethodTraits:
    """A decorator for a method's `select`. The defaults suit a method with only `select(pool)`.

    Attributes:
        select_for_question: selects from a `QuestionState`. Without it, `select` gets a `Pool`.
        compute_embedding_mask: the scored candidates whose vectors can change the selection.
            Without it, all of them are embedded.
        find_promoted_candidates: given estimated logits, candidates to add to the shortlist.
            `prefilter="auto"` applies only to a method that has it.
        uses_vectors: whether it reads vectors at all.
        uses_common_scale: whether it assumes the default models' scale of logits and cosines.
        splits_questions: whether sub-questions are detected and each selected for.
        uses_priors: whether it reads priors. If not, unequal priors are refused.
        check_size: a function of (method, pool size) that refuses a pool before models run.
    """

    select_for_question: Callable[[Any, QuestionState, int | None, Limits], Selection] | None = None
    compute_embedding_mask: Callable[[QuestionState, int | None], Mask] | None = None
    find_promoted_candidates: Callable[[Any, QuestionState, Floats], Ints] | None = None
    uses_vectors: bool = True
    uses_common_scale: bool = False
    splits_questions: bool = False
    uses_priors: bool = True
    check_size: Callable[[Any, int], None] | None = None

    def __call__[Select: Callable[..., Selection]](self, select: Select) -> Select:
        """Attach the traits to `select`. A subclass that overrides it has the defaults again."""
        vars(select)["traits"] = self
        return select


def get_traits(method: Any) -> MethodTraits:
    """The traits that `method` declares, or the defaults."""
    return getattr(method.select, "traits", MethodTraits())
