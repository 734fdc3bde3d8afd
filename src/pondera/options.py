"""Every option of a selection, declared once for the selector and the adapters."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields

from pondera.methods.base import Method
from pondera.models.protocols import EmbedderLike, ScorerLike
from pondera.prompt import PromptStyle
from pondera.settings import Settings

AUTO = "auto"
"""The default for `scorer` and `prefilter`, since None disables the model."""


@dataclass(kw_only=True, eq=False, repr=False)
class Options:
    """The options of a selection. An explicit option overrides `settings`.

    Args:
        top_n: the number of passages to select. Without it the size adapts to the query, up to 5
            (more if it has parts) or, with `max_tokens`, up to that budget.
        max_tokens: a budget for the formatted context, labels included.
        count_tokens: the token counter for that budget; by default an estimate.
        trim: meet `max_tokens` by cutting passages to their best sentences, rows or statements.
        max_per_document: the most passages to select from one document.
        min_relevance: drop passages with a lower relevance.
        min_confidence: return no passages if the confidence is lower.
        deadline: seconds for one query, after which the best selection so far is returned.
        split_questions: detect a query's sub-questions, and select evidence for each.
        version_key: the metadata key that declares a version, if it is not "version". Its
            values may be dates.
        method: `InfoMax()`, `JKO()`, `TopK()` or your own, instead of the default.
        scorer: a cross-encoder's name, directory or object, a `Scorer`, or None for no scorer.
            The default is an English or a multilingual model, by each query's language.
        embedder: a sentence-transformers name, directory or object, or an `Embedder`. The
            default also depends on the language.
        prefilter: a small scorer that reads every passage, so that `scorer` reads only a
            shortlist; or None. "auto" uses one with the default English scorer on a CPU.
        prefilter_top_n: the size of that shortlist, by default 20. Links and named documents
            add a few passages, and it is at least twice `top_n`.
        device: where named models run; by default a CUDA GPU if there is one.
        exact: run in full precision, on every window of every passage.
        style: the prompt format.
        settings: a file from `pondera tune`, or `Settings`. It supplies the confidence
            calibration, and the method and the models if those are unset.
    """

    top_n: int | None = None
    max_tokens: int | None = None
    count_tokens: Callable[[str], int] | None = None
    trim: bool = False
    max_per_document: int | None = None
    min_relevance: float = 0.0
    min_confidence: float = 0.0
    deadline: float | None = None
    split_questions: bool = True
    version_key: str | None = None
    method: Method | None = None
    scorer: ScorerLike | None = AUTO
    embedder: EmbedderLike | None = None
    prefilter: ScorerLike | None = AUTO
    prefilter_top_n: int | None = None
    device: str | None = None
    exact: bool = False
    style: PromptStyle = PromptStyle()  # noqa: RUF009
    settings: Settings | str | os.PathLike[str] | None = None


OPTION_NAMES = tuple(option.name for option in fields(Options))


def is_auto(model: object) -> bool:
    """Whether a model option has its default value. Comparing a model object may be costly."""
    return isinstance(model, str) and model == AUTO
