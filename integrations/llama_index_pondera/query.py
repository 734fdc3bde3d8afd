"""A query bundle that passes the keywords of `select` through an engine or a retriever."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.llms import ChatMessage
from llama_index.core.schema import NodeWithScore, QueryBundle

from llama_index_pondera.nodes import Nodes
from pondera.adapters import CallOptions, PrivateHistory


def _build_list_codec(encode: Callable[[Any], Any], decode: Callable[[Any], Any]) -> dict[str, Any]:
    """Return the field metadata that `QueryBundle.to_json` and `from_json` use for a list."""
    return {
        "dataclasses_json": {
            "encoder": lambda values: None if values is None else list(map(encode, values)),
            "decoder": lambda values: None if values is None else list(map(decode, values)),
        }
    }


def _encode_seen(item: Any) -> Any:
    return Nodes().dump_item(item) if isinstance(item, NodeWithScore) else item


def _decode_seen(data: Any) -> Any:
    is_encoded = isinstance(data, Mapping) and "__data__" in data.get("node", ())
    return Nodes().load_item(data) if is_encoded else data


def _encode_message(message: Any) -> Any:
    return message.model_dump(mode="json") if isinstance(message, ChatMessage) else message


def _decode_message(data: Any) -> Any:
    is_encoded = isinstance(data, Mapping) and "blocks" in data
    return ChatMessage.model_validate(data) if is_encoded else data


@dataclass
class PonderaQuery(QueryBundle):
    """A query with the keywords of `ContextSelector.select`.

    Args:
        parts: the query's sub-questions.
        seen: the nodes or texts that the model already has.
        history: the conversation's earlier messages.
        version: the document version to prefer.
    """

    parts: list[str] | None = None
    seen: Sequence[NodeWithScore | str] | None = field(
        default=None, metadata=_build_list_codec(_encode_seen, _decode_seen)
    )
    history: Sequence[ChatMessage | Mapping[str, Any]] | None = field(
        default=None, repr=False, metadata=_build_list_codec(_encode_message, _decode_message)
    )
    version: str | None = field(default=None, kw_only=True)


def extract_options(bundle: QueryBundle, options: CallOptions) -> tuple[QueryBundle, CallOptions]:
    """Merge the keywords of a `PonderaQuery` into `options`, whose values have priority.

    LlamaIndex's instrumentation records bundles and method arguments. The returned bundle
    therefore has no history, and the history in the returned options has no readable `repr`.
    """
    if isinstance(bundle, PonderaQuery):
        defaults = CallOptions(
            parts=bundle.parts, seen=bundle.seen, history=bundle.history, version=bundle.version
        )
        options = defaults | options
        if bundle.history is not None:
            bundle = copy(bundle)
            bundle.history = None
    if (history := options.get("history")) is not None:
        options = options | CallOptions(history=PrivateHistory(history))
    return bundle, options
