"""A selector's options as pydantic fields, and their serialization."""

import json
import os
from collections.abc import Callable, Mapping
from operator import is_
from typing import Any

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    PrivateAttr,
    field_validator,
    model_validator,
)

from pondera.adapters.scorers import AdaptedScorer
from pondera.core.request import DEFAULT_FOLLOW_UPS
from pondera.models.protocols import EmbedderLike, Scale
from pondera.options import AUTO, OPTION_NAMES, Options
from pondera.prompt import PromptStyle
from pondera.selector import ContextSelector
from pondera.settings import Settings
from pondera.stored import forms
from pondera.stored.migrations import FORMAT_VERSION, migrate_options
from pondera.support.checks import check_count


def _build_field_validator(
    name: str, schema_type: Any, load: Callable[[Any], Any] = lambda data: data
) -> Any:
    """Declare the JSON type of a field and its loader. The selector validates other objects."""
    return field_validator(name, mode="plain", json_schema_input_type=schema_type)(
        lambda value: load(value) if isinstance(value, Mapping) else value
    )


def _load_settings(data: Mapping[str, Any]) -> Settings:
    return Settings(**forms.load_settings(data))


class _SelectorCache:
    """A selector and the option values that built it. Ignored by equality and by pickling."""

    entry: tuple[list[Any], ContextSelector] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SelectorCache)

    def __reduce__(self) -> tuple[Any, ...]:
        return _SelectorCache, ()


class AdapterOptions(BaseModel, Options):
    """Every option of `ContextSelector` as a pydantic field, and the following.

    Args:
        scorer_scale: the scale of the scores that a framework's own scorer returns.
        prior_key: the metadata key of each passage's prior, a positive number.
        diagnostics: also write the metadata keys that explain why a passage was selected.
    """

    model_config = ConfigDict(
        arbitrary_types_allowed=True, extra="forbid", strict=True, ser_json_inf_nan="constants"
    )

    scorer_scale: Scale | None = None
    prior_key: str | None = None
    diagnostics: bool = False
    _cache: _SelectorCache = PrivateAttr(default_factory=_SelectorCache)

    _count_tokens = _build_field_validator("count_tokens", None)
    _method = _build_field_validator(
        "method", forms.StoredMethod | None, forms.METHOD.validate_python
    )
    _scorer = _build_field_validator("scorer", str | None)
    _prefilter = _build_field_validator("prefilter", str | None)
    _embedder = _build_field_validator("embedder", str | None)
    _style = _build_field_validator("style", PromptStyle, forms.STYLE.validate_python)
    _settings = _build_field_validator(
        "settings", forms.StoredSettings | str | None, _load_settings
    )

    def model_post_init(self, context: Any, /) -> None:
        if isinstance(self.settings, str | os.PathLike):
            self.settings = Settings.load(self.settings)
        self.selector  # noqa: B018

    @property
    def selector(self) -> ContextSelector:
        """The selector for the current options. It is rebuilt only after one changes."""
        values = list(self.fields().values())
        entry = self._cache.entry
        if entry is None or not all(map(is_, entry[0], values, strict=False)):
            entry = self._cache.entry = values, self._build_selector()
        return entry[1]

    def warm_up(self, *, multilingual: bool = False) -> None:
        """Load the models now, as `ContextSelector.warm_up` does.

        Args:
            multilingual: also load the default models for other languages.
        """
        self.selector.warm_up(multilingual=multilingual)

    def fields(self) -> dict[str, Any]:
        """Return the options by name, without the fields that are excluded from serialization."""
        fields = type(self).model_fields
        return {name: getattr(self, name) for name in fields if not fields[name].exclude}

    def serialize_options(self, *, for_json: bool) -> dict[str, Any]:
        """Return the options and `format_version`. With `for_json`, reject model objects."""
        data = {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in self.fields().items()
        }
        if type(self.method) in forms.METHODS:
            data["method"] = forms.METHOD.dump_python(self.method)
        if type(self.style) is PromptStyle:
            data["style"] = forms.STYLE.dump_python(self.style)
        if isinstance(self.settings, Settings) and type(self.settings.method) in forms.METHODS:
            data["settings"] = forms.dump_settings(vars(self.settings))
        if for_json:
            # pydantic would serialize a model's fields, API keys included, and not load them back.
            json.dumps(data, default=_raise_not_serializable)
        return {"format_version": FORMAT_VERSION, **data}

    def adapt_scorer(self, scorer: Any, scale: Scale | None) -> AdaptedScorer:
        """Convert a scorer or prefilter for the core. Override it for a framework's scorers."""
        return AdaptedScorer(scorer)

    def adapt_embedder(self) -> EmbedderLike | None:
        """Convert `embedder` for the core. Override it to support a framework's embedders."""
        return self.embedder

    def get_retriever_scores_option(self) -> str | None:
        """Return the name of the option that enables the retriever's scores, if it is set."""
        return None

    def resolve_follow_ups(self, follow_ups: int | None) -> int:
        """Validate a retriever's `follow_ups`, and replace None with the default."""
        if follow_ups is not None:
            check_count("follow_ups", follow_ups, minimum=0)
        if (option := self.get_retriever_scores_option()) and follow_ups:
            raise ValueError(
                f"follow_ups and {option} are mutually exclusive: the scores of different "
                "searches are not comparable."
            )
        return 0 if option else DEFAULT_FOLLOW_UPS if follow_ups is None else int(follow_ups)

    def _build_selector(self) -> ContextSelector:
        scorer, uses_scale = self.adapt_scorer(self.scorer, self.scorer_scale)
        if self.scorer_scale is not None and not uses_scale:
            raise ValueError("scorer_scale has no effect: the scale of this scorer is known.")
        if option := self.get_retriever_scores_option():
            if scorer not in (None, AUTO):
                raise ValueError(f"{option} and scorer are mutually exclusive. Set only one.")
            scorer = None
        options = {name: getattr(self, name) for name in OPTION_NAMES}
        prefilter = self.adapt_scorer(self.prefilter, None).scorer
        options.update(scorer=scorer, embedder=self.adapt_embedder(), prefilter=prefilter)
        return ContextSelector(**options)

    @model_validator(mode="before")
    @classmethod
    def _migrate_options(cls, data: dict[str, Any]) -> dict[str, Any]:
        options = migrate_options(data)
        return {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in options.items()
        }


def _raise_not_serializable(value: object) -> None:
    raise TypeError(
        f"JSON cannot hold a {type(value).__name__}. Specify models by name, or use pickle."
    )
