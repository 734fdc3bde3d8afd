"""Determine a model's prompts: from its name, its saved settings, or its model card."""

import logging
import re
from collections.abc import Mapping

from pondera.models.files import ModelFiles
from pondera.models.protocols import Kind, Use

_log = logging.getLogger(__name__)

# Families that save no prompts, although their model cards require them.
_MODEL_CARD_PROMPTS = {
    re.compile(r"(?<![a-z0-9])e5[-_](small|base|large)(?!.*instruct)", re.IGNORECASE): {
        "query": "query: ",
        "passage": "passage: ",
    },
    re.compile(r"nomic[-_]embed[-_]text", re.IGNORECASE): {
        "query": "search_query: ",
        "passage": "search_document: ",
    },
}


def map_prompts_to_uses(saved: Mapping[str, str | None], default: str | None) -> dict[Use, str]:
    """Map saved prompts to uses. An empty "document" prompt does not hide a "passage" prompt."""
    passage = saved.get("document") or saved.get("passage") or saved.get("corpus")
    pair = saved.get(default) if default else None
    return {"query": saved.get("query") or "", "passage": passage or "", "pair": pair or ""}


def read_prompts(files: ModelFiles, kind: Kind) -> dict[Use, str]:
    """Return the prompt for each use. A prompt in the model's name takes precedence."""
    settings = files.read_json("config_sentence_transformers.json")
    saved = settings.get("prompts") or {}
    if kind == "embedder" and not any(saved.values()):
        saved = _get_model_card_prompts(files)
    prompts = map_prompts_to_uses(saved, settings.get("default_prompt_name"))
    for role, text in files.prompts.items():
        prompts["pair" if kind == "scorer" else role] = text
    return prompts


def _get_model_card_prompts(files: ModelFiles) -> dict[str, str]:
    for family, prompts in _MODEL_CARD_PROMPTS.items():
        if family.search(files.name):
            _log.info("%s saves no prompts: using those of its card, %s.", files.name, prompts)
            return prompts
    return {}
