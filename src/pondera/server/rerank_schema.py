"""The rerank wire formats. Unknown request fields, such as `max_tokens_per_doc`, are ignored."""

from typing import Annotated, Any, Self
from uuid import uuid4

from pydantic import BaseModel, Discriminator, Field, Tag, model_validator

from pondera import Context, estimate_tokens
from pondera.server.ranking import rank_documents

_MAX_RANK_FIELDS = 32
_DEFAULT_RANK_FIELDS = ("text",)

type Score = Annotated[float, Field(ge=0, le=1, description="Strictly decreasing.")]
type Weight = Annotated[
    float, Field(description="The document's share of the context; 0 if it was not selected.")
]


class Document(BaseModel):
    """The text that was ranked."""

    text: str


class RerankResult(BaseModel):
    """One ranked document."""

    index: int
    relevance_score: Score
    weight: Weight
    document: Document | None = None


class Usage(BaseModel):
    """Jina's and vLLM's token count."""

    total_tokens: int = Field(description="An estimate for the query and the documents.")


class Meta(BaseModel):
    """Cohere's response metadata."""

    warnings: list[str] = Field(description="For example, that the deadline passed.")


class RerankResponse(BaseModel):
    """The union of Cohere's, Jina's and vLLM's response fields."""

    id: str
    model: str
    results: list[RerankResult]
    usage: Usage
    meta: Meta


class TeiResult(BaseModel):
    """One element of TEI's response array."""

    index: int
    score: Score
    weight: Weight
    text: str | None = None


class RerankRequest(BaseModel):
    """A request in the format of Cohere (v1 or v2), Jina or vLLM."""

    query: str = Field(examples=["When does the ferry leave?"])
    documents: list[str | dict[str, Any]] = Field(
        fail_fast=True, examples=[["Rye bread.", "The ferry leaves at noon."]]
    )
    top_n: int | None = Field(None, ge=0, description="Absent or 0 returns every document.")
    model: str | None = Field(None, description="Echoed; the server's own models always run.")
    return_documents: bool | None = Field(None, description="True by default.")
    rank_fields: list[str] | None = Field(
        None,
        max_length=_MAX_RANK_FIELDS,
        description='The fields of an object document to rank by; ["text"] by default.',
    )

    @model_validator(mode="after")
    def _convert_objects_to_texts(self) -> Self:
        fields = list(dict.fromkeys(self.rank_fields or _DEFAULT_RANK_FIELDS))
        for index, document in enumerate(self.documents):
            if isinstance(document, dict):
                values = [document[name] for name in fields if document.get(name) is not None]
                if not values or not all(isinstance(value, str) for value in values):
                    raise ValueError(f"documents[{index}] needs a string in the fields {fields!a}")
                self.documents[index] = "\n".join(values)
        return self

    @property
    def texts(self) -> list[str]:
        """The documents, all of which are strings after validation."""
        return list(map(str, self.documents))

    def build_response(self, context: Context) -> dict[str, Any]:
        """Return the first `top_n` documents as a `RerankResponse` object."""
        texts = self.texts
        results = [
            RerankResult(
                index=index,
                relevance_score=score,
                weight=weight,
                document=None if self.return_documents is False else Document(text=texts[index]),
            )
            for index, score, weight in rank_documents(context)[: self.top_n or None]
        ]
        return RerankResponse(
            id=str(uuid4()),
            model=self.model or "pondera",
            results=results,
            usage=Usage(total_tokens=sum(map(estimate_tokens, [self.query, *texts]))),
            meta=Meta(warnings=list(context.notices)),
        ).model_dump(exclude_none=True)


class TeiRequest(BaseModel):
    """A request in the format of Text Embeddings Inference (TEI), which has no `top_n`."""

    query: str
    texts: list[str] = Field(fail_fast=True)
    return_text: bool | None = None

    @property
    def top_n(self) -> None:
        """TEI always returns every text."""

    def build_response(self, context: Context) -> list[dict[str, Any]]:
        """Return every text as a `TeiResult` object."""
        return [
            TeiResult(
                index=index,
                score=score,
                weight=weight,
                text=self.texts[index] if self.return_text else None,
            ).model_dump(exclude_none=True)
            for index, score, weight in rank_documents(context)
        ]


def _detect_format(body: Any) -> str:
    is_tei = isinstance(body, dict) and "texts" in body and "documents" not in body
    return "tei" if is_tei else "rerank"


type AnyRerankRequest = Annotated[
    Annotated[RerankRequest, Tag("rerank")] | Annotated[TeiRequest, Tag("tei")],
    Discriminator(_detect_format),
]
