"""The wire format of /v1/select. Its field names are those of the Python API."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, FailFast, Field

from pondera import Context, format_context

type Column[Value] = Annotated[list[Value], FailFast()] | None

_MAX_INT32 = 2**31 - 1
_OPTION_NAMES = {
    "top_n",
    "max_tokens",
    "trim",
    "max_per_document",
    "min_relevance",
    "min_confidence",
}


class SelectRequest(BaseModel):
    """The arguments of `ContextSelector.select`, and options that override the server's."""

    model_config = ConfigDict(extra="forbid")

    query: str = Field(examples=["When does the ferry leave?"])
    texts: list[str] = Field(fail_fast=True, examples=[["Rye bread.", "The ferry leaves at noon."]])
    sources: Column[str | None] = Field(None, description="Each passage's document.")
    metadata: Column[dict[str, Any] | None] = Field(None, description="One for each passage.")
    priors: Column[float] = Field(None, description="Positive trust in each passage.")
    history: Column[dict[str, Any]] = Field(None, description="Messages with role and content.")
    parts: Column[str] = Field(None, description="Sub-questions; [] keeps the query whole.")
    seen: Column[str] = Field(None, description="Texts that the model was already shown.")
    version: str | None = Field(None, description="The document version to prefer.")

    top_n: int | None = Field(None, ge=0, description="The number of passages to select.")
    max_tokens: int | None = Field(
        None, ge=0, le=_MAX_INT32, description="The prompt's token budget."
    )
    trim: bool | None = Field(None, description="Cut passages to meet max_tokens.")
    max_per_document: int | None = Field(None, ge=1, le=_MAX_INT32)
    min_relevance: float | None = Field(None, ge=0, le=1)
    min_confidence: float | None = Field(None, ge=0, le=1)

    def get_options(self) -> dict[str, Any]:
        """Return the selector options that the request sets."""
        return {name: value for name, value in self if name in _OPTION_NAMES and value is not None}

    def get_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `select`."""
        return {name: value for name, value in self if name not in _OPTION_NAMES}


class SelectedPassage(BaseModel):
    """A selected passage. The fields are those of `pondera.Passage`."""

    index: int
    text: str
    weight: float
    relevance: float
    similarity: float | None
    gain: float
    rank: int
    why: str
    source: str | None
    sources: list[str]
    version: str | None
    heading: str | None
    follows: int | None
    parts: list[int]
    split: bool
    spans: list[tuple[int, int]] | None


class DroppedPassage(BaseModel):
    """A passage that was left out. The fields are those of `pondera.Dropped`."""

    index: int
    reason: str
    why: str
    relevance: float | None
    similarity: float | None
    copy_of: int | None


class QueryPart(BaseModel):
    """A sub-question. The fields are those of `pondera.Part`."""

    question: str
    passages: list[int]
    confidence: float
    answered: bool
    shortfall: str | None


class SelectResponse(BaseModel):
    """The fields of `pondera.Context`, and the prompt."""

    prompt: str = Field(description="The passages, formatted with their weights.")
    passages: list[SelectedPassage]
    dropped: list[DroppedPassage]
    confidence: float
    parts: list[QueryPart]
    lacking: str
    is_weak: bool
    notices: list[str]
    timed_out: bool


def build_select_response(context: Context) -> dict[str, Any]:
    """Return `context` as a `SelectResponse` object."""
    fields = {**vars(context), "prompt": format_context(context)}
    return SelectResponse.model_validate(fields, from_attributes=True).model_dump()
