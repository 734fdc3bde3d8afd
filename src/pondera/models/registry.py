"""The pipeline's interface to the models: lazy loading, caching and error reporting."""

import logging
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from pondera.core.request import SelectionRequest
from pondera.core.scales import Scales
from pondera.models import loading, routing, score_scaling
from pondera.models.identity import get_model_key, get_model_label, get_model_name
from pondera.models.protocols import (
    EmbedderLike,
    Kind,
    ModelError,
    RequestScorer,
    Role,
    Score,
    ScorerLike,
    ScoringRequest,
    WindowEmbedder,
)
from pondera.models.retry import LOAD_POLICY, PROBE_POLICY, get_cached_result, run_once
from pondera.models.words import WORDS
from pondera.runtime.caches import TextCache
from pondera.runtime.executors import executors
from pondera.support.arrays import Floats, normalize_l2

KINDS: tuple[Kind, Kind] = ("scorer", "embedder")
# Size of a NumPy array object, without its data.
_ARRAY_HEADER_BYTES = 128

# Sentinel for a model that fails to rank the probe answers first. Compare it by identity.
_UNTRAINED_SCALES = Scales()

_log = logging.getLogger(__name__)

_vectors: TextCache[Floats] = TextCache(
    megabytes=96, size_of=lambda vectors: vectors.nbytes + _ARRAY_HEADER_BYTES
)
_loaded: dict[tuple[str, Kind, str | None, bool], loading.LoadedModel] = {}


@dataclass(frozen=True)
class Models:
    """A scorer and an embedder (each a name, a directory or an object), with their run options.

    It holds no loaded model: a named model is loaded on first use, once per process.
    """

    scorer: ScorerLike | None
    embedder: EmbedderLike
    device: str | None
    exact: bool
    unset: frozenset[Kind] = frozenset()
    """The models that the user did not specify, which are selected by language."""
    scaled: frozenset[Kind] = frozenset()
    """The models whose outputs are mapped to the common scale."""
    lacking: frozenset[Kind] = frozenset()
    """The multilingual models that were required but could not be loaded."""
    cache_token: object = field(default_factory=object, compare=False, repr=False)
    """Limits what is cached for an embedder object to one selector: the object may be retrained."""

    def score(self, requests: Sequence[ScoringRequest]) -> list[Score]:
        """Return a score for each text of each request."""
        if not (requests := [request for request in requests if len(request.texts)]):
            return []
        scorer = self._scorer
        with _wrap_model_errors("scorer", self.scorer):
            scores = scorer.score(requests)
            _check_finite([score.logit for score in scores])
        return scores

    def embed(self, texts: Sequence[str], role: Role, read: set[str] | None = None) -> list[Floats]:
        """Return one unit vector per window for each text.

        Args:
            texts: the texts to embed. Their vectors are cached by digest.
            role: whether they are queries or passages.
            read: a set to which the texts that were not cached are added.
        """

        def compute(missing: list[str]) -> list[Floats]:
            if read is not None:
                read.update(missing)
            return self._embed(missing, role)

        scope = (self._get_cache_key("embedder"), self.device, self.exact, role)
        return _vectors.get_many(scope, texts, compute)

    def check_dimensions(self, embedded: Iterable[Floats]) -> None:
        """Raise a `ModelError` unless all these vectors have the same number of dimensions."""
        with _wrap_model_errors("embedder", self.embedder):
            if len(sizes := sorted({vectors.shape[1] for vectors in embedded})) > 1:
                _vectors.clear()  # Otherwise the cached vectors would fail every later call.
                raise ValueError(f"it gave vectors of {sizes[0]} and of {sizes[-1]} dimensions.")

    def warm_up(self, *, embeds: bool = True, multilingual: bool = False) -> None:
        """Load the local models and run each once. Hosted models are not called.

        Args:
            embeds: whether to load the embedder.
            multilingual: whether to load the multilingual defaults too.
        """
        if loading.is_local(self.scorer, "scorer"):
            _get_runtime(self.scorer, "scorer", self.device, self.exact).warm_up()
            self.score([ScoringRequest("Ready?", ["Ready."])])
            self._get_scales("scorer")
        if embeds and self.has_local_embedder:
            _get_runtime(self.embedder, "embedder", self.device, self.exact).warm_up()
            self._embed(["Ready."], "passage")
            self._get_scales("embedder")
        if multilingual:
            self._replace_with_multilingual(self.unset).warm_up(
                embeds=embeds or "embedder" in self.unset
            )

    @property
    def is_pointwise(self) -> bool:
        """Whether a passage's score is independent of the other passages in the call."""
        return self._scorer.is_pointwise

    @property
    def has_local_embedder(self) -> bool:
        """Whether pondera runs the embedder itself, and so embeds every window of a long text."""
        return loading.is_local(self.embedder, "embedder")

    def get_model_name(self, kind: Kind) -> str | None:
        """Return the model's name or directory, or None for an object."""
        return get_model_name(getattr(self, kind))

    def is_loaded(self, kind: Kind) -> bool:
        """Return whether the model is named and has been loaded in this process."""
        return (self.get_model_name(kind), kind, self.device, self.exact) in _loaded

    def fingerprint(self, kind: Kind) -> str | None:
        """Return a stable identifier of a named model's outputs, or None for an object."""
        if (name := self.get_model_name(kind)) is None:
            return None
        key = (name, kind, self.device, self.exact)
        # A loaded model keeps its outputs when its directory changes.
        if key in _loaded:
            return _loaded[key].fingerprint
        with executors.lock_model(key):
            return loading.find_fingerprint(*key)

    def route_by_language(self, request: SelectionRequest) -> Self:
        """Return the models for the request's language."""
        kinds = routing.multilingual_kinds(request, self.unset)
        return self._replace_with_multilingual(kinds) if kinds else self

    @property
    def is_resolved(self) -> bool:
        """Whether `available` and `scales` can return without loading or calling a model."""
        kinds = self.unset | self.scaled
        return all(getattr(self, kind) in (None, routing.ENGLISH[kind]) for kind in kinds)

    def available(self) -> Self:
        """Load the multilingual models, and substitute the fallback for any that fails to load."""
        lacking = frozenset(
            kind
            for kind in self.unset
            if getattr(self, kind) == routing.MULTILINGUAL[kind] and not self._try_load(kind)
        )
        fallbacks: dict[str, Any] = {kind: routing.STAND_INS[kind] for kind in lacking}
        return replace(self, lacking=lacking, **fallbacks) if lacking else self

    def scales(self) -> Scales:
        """Return the maps to the common scale. Measurements are cached."""
        scorer, embedder = map(self._get_scales, KINDS)
        unmeasured = scorer.unmeasured or embedder.unmeasured
        return replace(
            scorer, cosine=embedder.cosine, centre=embedder.centre, unmeasured=unmeasured
        )

    @property
    def notices(self) -> list[str]:
        """Notices about these models, for `Context.notices`."""
        notices = [routing.stand_in_notice(self.lacking)] if self.lacking else []
        for kind in KINDS:
            if (
                self._needs_scale(kind)
                and get_cached_result(self._get_scale_key(kind)) is _UNTRAINED_SCALES
            ):
                notices.append(
                    f"The {kind} does not tell plain answers from unrelated texts on pondera's "
                    "built-in questions, so its order may be close to random. Check that it has "
                    "its weights, and the prompts or the template that its model card asks for."
                )
        return notices

    def _replace_with_multilingual(self, kinds: Iterable[Kind]) -> Self:
        names: dict[str, Any] = {kind: routing.MULTILINGUAL[kind] for kind in kinds}
        return replace(self, **names)

    def _try_load(self, kind: Kind) -> bool:
        key = (routing.MULTILINGUAL[kind], kind, self.device, self.exact)
        failure_message = f"Term overlap and retriever rank replace the multilingual {kind}"
        return (
            key in _loaded
            or run_once(key, lambda: _get_runtime(*key), failure_message, LOAD_POLICY) is not None
        )

    def _needs_scale(self, kind: Kind) -> bool:
        # If bag-of-words cosines were rescaled, a coincidentally shared word would outweigh the
        # retriever's rank.
        on_common_scale = (None, WORDS, routing.ENGLISH[kind])
        return kind in self.scaled and getattr(self, kind) not in on_common_scale

    def _get_cache_key(self, kind: Kind, *, keep_alive: bool = False) -> Hashable:
        key = get_model_key(getattr(self, kind), keep_alive=keep_alive)
        is_embedder_object = kind == "embedder" and self.get_model_name(kind) is None
        return (key, self.cache_token) if is_embedder_object else key

    def _get_scale_key(self, kind: Kind) -> Hashable:
        model = getattr(self, kind)
        declared_scale = getattr(model, "scale", None) if kind == "scorer" else None
        return (
            "scale",
            self._get_cache_key(kind, keep_alive=True),
            kind,
            declared_scale,
            self.device,
            self.exact,
        )

    def _get_scales(self, kind: Kind) -> Scales:
        if not self._needs_scale(kind):
            return Scales()
        failure_message = f"The {kind}'s scale is unknown, so its outputs are taken as they are"
        measured = run_once(
            self._get_scale_key(kind),
            lambda: self._measure_scales(kind),
            failure_message,
            PROBE_POLICY,
        )
        return measured or Scales(unmeasured=True)

    def _measure_scales(self, kind: Kind) -> Scales:
        try:
            if kind == "scorer":
                return score_scaling.measure_scorer(self.score)
            return score_scaling.measure_embedder(self._embed_probes)
        except score_scaling.UnclearScaleError as error:
            name = get_model_label(getattr(self, kind))
            _log.warning("The outputs of the %s %s are taken as they are: %s.", kind, name, error)
            return _UNTRAINED_SCALES if error.is_untrained else Scales()

    def _embed_probes(self, queries: list[str], texts: list[str]) -> list[Floats]:
        embedded = [*self._embed(queries, "query"), *self._embed(texts, "passage")]
        self.check_dimensions(embedded)
        return embedded

    @property
    def _scorer(self) -> RequestScorer:
        scorer: RequestScorer = _get_runtime(self.scorer, "scorer", self.device, self.exact)
        return scorer

    def _embed(self, texts: list[str], role: Role) -> list[Floats]:
        embedder: WindowEmbedder = _get_runtime(self.embedder, "embedder", self.device, self.exact)
        with _wrap_model_errors("embedder", self.embedder):
            embedded = embedder.embed_windows(texts, role)
            _check_finite(np.concatenate(embedded))
        return [normalize_l2(vectors).astype(np.float32) for vectors in embedded]


def _get_runtime(model: object, kind: Kind, device: str | None, exact: bool) -> Any:
    """Return a `RequestScorer` or a `WindowEmbedder`. A named model is loaded once per process."""
    if (name := get_model_name(model)) is None:
        return loading.wrap_model(model, kind)
    key = (name, kind, device, exact)
    if key not in _loaded:
        with executors.lock_model(key):
            if key not in _loaded:
                _loaded[key] = loading.load(*key)
    return _loaded[key].model


def _check_finite(values: Any) -> None:
    if not np.isfinite(values).all():
        raise ValueError("its output holds NaN or infinity. Try exact=True or another model.")


@contextmanager
def _wrap_model_errors(kind: Kind, model: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        name = get_model_label(model)
        raise ModelError(f"The {kind} {name} failed: {type(error).__name__}: {error}") from error
