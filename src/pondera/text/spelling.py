"""Character n-gram language identification for short Latin-script texts."""

import logging
from functools import cache
from importlib import import_module
from typing import Any

_log = logging.getLogger(__name__)

# Widely used languages only: Latin, Esperanto and others cause false positives on English terms.
_LANGUAGES = """en af ca cs cy da de es et eu fi fr ga gl hr hu id is it lt lv ms nl no pl pt ro sk
    sl sq sv sw tl tr vi"""


def compute_foreign_log_odds(text: str) -> float:
    """Return py3langid's log-odds of the most likely language against English."""
    if (identifier := _load_identifier()) is None:
        return 0.0
    scores = dict(identifier.rank(text))
    return float(max(scores.values()) - scores["en"])


@cache
def _load_identifier() -> Any:
    """Load a private identifier on first use, which takes half a second and 100 MB."""
    library = import_module("py3langid.langid")
    try:
        identifier = library.LanguageIdentifier.from_model_file(library.MODEL_FILE)
    except OSError as error:  # py3langid unpacks its model into a temporary file.
        _log.warning("Language detection for short queries uses only function words: %s", error)
        return None
    identifier.set_languages(_LANGUAGES.split())
    return identifier
