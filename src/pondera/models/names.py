"""Parse a model name: `directory` or `repository[@revision]`, optionally with `?` and prompts."""

from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from pondera.models.protocols import Kind, Role

_ROLES: dict[Kind, tuple[Role, ...]] = {"scorer": ("query",), "embedder": ("query", "passage")}


class ModelName(NamedTuple):
    """A model's location, and the prompts that were specified with it."""

    location: str
    prompts: dict[Role, str]


def parse_model_name(name: str, kind: Kind) -> ModelName:
    """Parse "owner/model?query=ask: &passage=text: ". In a prompt, & is %26 and % is %25."""
    if "?" not in name or Path(name).is_dir():
        return ModelName(name, {})
    location, _, options = name.partition("?")
    prompts = {}
    for role, equals, text in (option.partition("=") for option in options.split("&")):
        if role not in _ROLES[kind] or not equals:
            allowed = "&".join(f"{key}=PROMPT" for key in _ROLES[kind])
            raise ValueError(f"after the '?', write {allowed}, not {role!r}")
        prompts[role] = unquote(text)
    return ModelName(location, prompts)
