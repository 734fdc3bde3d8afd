"""The public and internal protocols of scorers, embedders, tokenizers and engines."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from numpy.typing import ArrayLike, NDArray

from pondera.support.arrays import Floats

Scale = Literal["logit", "probability"]
Role = Literal["query", "passage"]
Kind = Literal["scorer", "embedder"]
Use = Literal["query", "passage", "pair"]
"""The content of one model input: a query or passage to embed, or a pair to score."""


class ModelError(RuntimeError):
    """A model could not be loaded, raised an error, or returned invalid output."""


@runtime_checkable
class Scorer(Protocol):
    """Scores passages against a query.

    By default it is called once with all passages. Two optional attributes change that:
    `batch_size` limits the texts per call, and `in_rounds = True` declares that calls are cheap.
    Either one also declares that a passage's score is independent of the other texts in the call.
    """

    @property
    def scale(self) -> Scale:
        """Whether its scores are logits or probabilities."""
        ...

    def score(self, query: str, texts: list[str]) -> Iterable[Any]:
        """Return one score per text, in order, or two per text for a model with two labels."""
        ...


@runtime_checkable
class Embedder(Protocol):
    """Embeds queries and passages in the same vector space."""

    def embed_query(self, text: str) -> ArrayLike:
        """Return the query's vector."""
        ...

    def embed_documents(self, texts: list[str]) -> ArrayLike:
        """Return one vector per text."""
        ...


@runtime_checkable
class CrossEncoderLike(Protocol):
    """A structural type for `CrossEncoder`, so that annotations do not import torch."""

    def predict(self, *args: Any, **kwargs: Any) -> Any: ...

    def rank(self, *args: Any, **kwargs: Any) -> Any: ...


@runtime_checkable
class SentenceTransformerLike(Protocol):
    """A structural type for `SentenceTransformer`, so that annotations do not import torch."""

    def encode_query(self, *args: Any, **kwargs: Any) -> Any: ...

    def encode_document(self, *args: Any, **kwargs: Any) -> Any: ...


type ScorerLike = str | os.PathLike[str] | CrossEncoderLike | Scorer
type EmbedderLike = str | os.PathLike[str] | SentenceTransformerLike | Embedder


class ScoringRequest(NamedTuple):
    """Passages to score against one query."""

    query: str
    texts: Sequence[str]
    window_cosines: Sequence[Floats | None] = ()
    """For each long passage, its windows' cosines to the query, which select the windows to score.
    """


class Score(NamedTuple):
    """A scorer's output for one passage."""

    logit: float
    split: bool = False
    """Whether the passage exceeded the model's maximum length; `logit` is its best window's."""


class RequestScorer(Protocol):
    """The internal interface of all scorers."""

    @property
    def is_pointwise(self) -> bool: ...

    def score(self, requests: Sequence[ScoringRequest]) -> list[Score]:
        """Return a score for each text of each request."""
        ...


class WindowEmbedder(Protocol):
    """The internal interface of all embedders."""

    def embed_windows(self, texts: Sequence[str], role: Role) -> list[Floats]:
        """Return one vector per window for each text."""
        ...


class Tokenizer(Protocol):
    """Converts texts to token arrays, and slices of those arrays to model inputs."""

    @property
    def max_length(self) -> int:
        """The maximum number of tokens in one input."""
        ...

    def get_text_capacity(self, use: Use) -> int:
        """Return `max_length` minus the special tokens, prompt and template."""
        ...

    def encode(self, texts: Sequence[str], *, use_cache: bool = False) -> Iterator[NDArray[Any]]:
        """Yield each text's tokens. Tokens can be decoded, so only passages may `use_cache`."""
        ...

    def build_input(self, use: Use, *texts: NDArray[Any]) -> Any:
        """Combine token arrays into one input for the model's engine."""
        ...


class Engine(Protocol):
    """Runs a model's forward pass on the inputs from its `Tokenizer`."""

    def run(self, inputs: Iterable[Any]) -> Floats:
        """Return one output row per input. Inputs arrive approximately longest first."""
        ...

    def warm_up(self) -> None:
        """Perform the one-time work that would delay a later call."""
        ...
