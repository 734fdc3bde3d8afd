"""A selector's options, validated once and with all defaults resolved."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pondera.core.versions import DEFAULT_VERSION_KEY
from pondera.methods.base import Method
from pondera.methods.confidence import Calibration
from pondera.methods.traits import MethodTraits, get_traits
from pondera.models.loading import DEFAULT_EMBEDDER, DEFAULT_SCORER, is_local
from pondera.models.protocols import Embedder, Kind, Scorer, ScorerLike
from pondera.models.registry import KINDS, Models
from pondera.options import Options, is_auto
from pondera.prompt import PromptStyle
from pondera.settings import Settings
from pondera.support.checks import check_choice, check_count, check_number, check_type
from pondera.text.tokens import estimate_tokens

_MAX_TOKENS = 2**40  # more than any pool has; a larger budget would overflow int64 arithmetic


@dataclass(frozen=True, kw_only=True)
class SelectorConfig:
    """The options that the pipeline reads. `Options` describes the fields."""

    method: Method
    calibration: Calibration
    models: Models
    prefilter: ScorerLike | None
    prefilter_top_n: int | None
    top_n: int | None
    max_per_document: int | None
    version_key: str
    budget: Budget | None
    min_relevance: float
    min_confidence: float
    deadline: float | None
    split_questions: bool
    style: PromptStyle

    @property
    def traits(self) -> MethodTraits:
        """What the method declares about itself."""
        return get_traits(self.method)


@dataclass(frozen=True)
class Budget:
    """The options that limit the prompt's size."""

    max_tokens: int
    count_tokens: Callable[[str], int]
    trims: bool


def build_config(options: Options) -> SelectorConfig:
    """Validate `options`, and take unset ones from its settings."""
    _validate_options(options)
    settings = options.settings if isinstance(options.settings, Settings) else Settings()
    method = settings.method if options.method is None else options.method
    budget = None
    if options.max_tokens is not None:
        counter = options.count_tokens or estimate_tokens
        budget = Budget(min(options.max_tokens, _MAX_TOKENS), counter, options.trim)
    return SelectorConfig(
        method=method,
        calibration=settings.calibration,
        models=_build_models(options, settings, method),
        prefilter=options.prefilter,
        prefilter_top_n=options.prefilter_top_n,
        top_n=options.top_n,
        max_per_document=options.max_per_document,
        version_key=(options.version_key or DEFAULT_VERSION_KEY).lower(),
        budget=budget,
        min_relevance=options.min_relevance,
        min_confidence=options.min_confidence,
        deadline=options.deadline,
        split_questions=options.split_questions,
        style=options.style,
    )


def _build_models(options: Options, settings: Settings, method: Method) -> Models:
    scorer = settings.scorer if is_auto(options.scorer) else options.scorer
    embedder = settings.embedder if options.embedder is None else options.embedder
    _validate_models(scorer, embedder, options)
    unset = set[Kind]()
    if settings.scorer in (None, DEFAULT_SCORER) and settings.embedder == DEFAULT_EMBEDDER:
        if is_auto(options.scorer) and scorer is not None:
            unset.add("scorer")
        if options.embedder is None:
            unset.add("embedder")
    scaled = (
        (KINDS if settings.common_scale else unset) if get_traits(method).uses_common_scale else ()
    )
    return Models(
        scorer, embedder, options.device, options.exact, frozenset(unset), frozenset(scaled)
    )


def _validate_options(options: Options) -> None:
    for name in ("top_n", "max_tokens"):
        if getattr(options, name) is not None:
            check_count(name, getattr(options, name), minimum=0)
    for name in ("max_per_document", "prefilter_top_n"):
        if getattr(options, name) is not None:
            check_count(name, getattr(options, name))
    if options.prefilter is None and options.prefilter_top_n is not None:
        raise ValueError("prefilter_top_n does nothing with prefilter=None.")
    check_type("version_key", options.version_key, str | None, "a metadata key")
    for name in ("min_relevance", "min_confidence"):
        check_number(name, getattr(options, name), maximum=1)
    if options.deadline is not None:
        check_number("deadline", options.deadline)
    for name in ("trim", "exact", "split_questions"):
        check_type(name, getattr(options, name), bool, "True or False")
    check_type("count_tokens", options.count_tokens or len, Callable, "a function")
    for name in ("trim", "count_tokens"):
        if getattr(options, name) and options.max_tokens is None:
            raise ValueError(f"{name} does nothing without a budget. Set max_tokens.")
    check_type("device", options.device, str | None, "a string such as 'cpu' or 'cuda:0'")
    check_type("style", options.style, PromptStyle, "a PromptStyle")
    check_type("settings", options.settings, Settings | None, "a path or Settings")
    if isinstance(options.method, type):
        raise TypeError(f"method must be an instance. Write {options.method.__name__}().")
    if options.method is not None:
        check_type("method", options.method, Method, "a method such as InfoMax()")


def _validate_models(scorer: Any, embedder: Any, options: Options) -> None:
    scorers: dict[str, Any] = {"scorer": scorer, "prefilter": options.prefilter}
    for name, model in scorers.items():
        if not (model is None or is_local(model, "scorer")):
            expected = "a name, a directory, a CrossEncoder, or an object with `scale` and `score`"
            check_type(name, model, Scorer, expected)
            check_choice(f"The {name}'s scale", model.scale, ("logit", "probability"))
    has_prefilter = options.prefilter is not None and not is_auto(options.prefilter)
    if has_prefilter and scorer is None:
        raise ValueError("prefilter does nothing with scorer=None.")
    if not is_local(embedder, "embedder"):
        expected = (
            "a name, a directory, a SentenceTransformer, or an object with `embed_query` and "
            "`embed_documents`"
        )
        check_type("embedder", embedder, Embedder, expected)
    models = (scorer, embedder, has_prefilter and options.prefilter)
    if options.device and not any(isinstance(model, str | os.PathLike) for model in models):
        raise ValueError("device applies to models given by name. Move your objects yourself.")
