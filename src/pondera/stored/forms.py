"""The pydantic schemas of the objects that can be stored."""

from collections.abc import Mapping
from typing import Annotated, Any, Union

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Tag,
    TypeAdapter,
    WrapSerializer,
)

from pondera.methods.confidence import Calibration
from pondera.methods.infomax import InfoMax
from pondera.methods.jko import JKO
from pondera.methods.linked import LinkedInfoMax
from pondera.methods.top_k import TopK
from pondera.prompt import PromptStyle
from pondera.stored.migrations import FORMAT_VERSION, migrate_settings

METHODS = (LinkedInfoMax, InfoMax, JKO, TopK)

_CONFIG = ConfigDict(extra="forbid")


def _get_type_tag(method: Any) -> Any:
    return method.get("type") if isinstance(method, Mapping) else type(method).__name__


def _remove_type_tag(data: Any) -> Any:
    return (
        {key: value for key, value in data.items() if key != "type"}
        if isinstance(data, Mapping)
        else data
    )


def _add_type_tag(method: Any, dump: Any) -> Any:
    return {"type": _get_type_tag(method), **dump(method)}


_TAGGED_METHODS = tuple(
    Annotated[method_type, BeforeValidator(_remove_type_tag), Tag(method_type.__name__)]
    for method_type in METHODS
)
StoredMethod: Any = Annotated[
    Union[_TAGGED_METHODS],  # noqa: UP007
    Discriminator(_get_type_tag),
    WrapSerializer(_add_type_tag),
]
METHOD: TypeAdapter[Any] = TypeAdapter(StoredMethod, config=_CONFIG)
STYLE: TypeAdapter[Any] = TypeAdapter(PromptStyle | None, config=_CONFIG)


class StoredSettings(BaseModel):
    """The schema of a settings file. An omitted field has its default value."""

    model_config = _CONFIG

    format_version: int = FORMAT_VERSION
    method: StoredMethod = None
    calibration: Calibration | None = None
    scorer: str | None = None
    embedder: str | None = None
    common_scale: bool = True


def dump_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON data for `values`, which are the fields of a `Settings`."""
    if type(values["method"]) not in METHODS:
        raise TypeError(f"JSON cannot hold a {type(values['method']).__name__}. Pickle it instead.")
    return StoredSettings(**values).model_dump()


def load_settings(data: Any) -> dict[str, Any]:
    """The arguments of `Settings`, from JSON `data` in any format version."""
    stored = StoredSettings.model_validate(migrate_settings(data))
    values = {name: getattr(stored, name) for name in stored.model_fields_set - {"format_version"}}
    # Coefficients in a file without `common_scale` were fitted to the models' raw outputs.
    return {"common_scale": not _is_fitted(stored)} | values


def _is_fitted(stored: StoredSettings) -> bool:
    method, default = stored.method, LinkedInfoMax()
    return stored.calibration not in (None, Calibration()) or (
        isinstance(method, LinkedInfoMax)
        and (method.ranking, method.chance) != (default.ranking, default.chance)
    )
