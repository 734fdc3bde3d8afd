"""Fixed texts for calibrating and validating engines, and the validation tolerances."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pondera.models.protocols import Kind, Tokenizer
from pondera.support.arrays import Floats, normalize_l2

_FERRY = "When does the night ferry leave?"
_FOUNDING = "Wer gründete 1998 die Firma?"
CALIBRATION_PAIRS = (
    (_FERRY, "The night ferry leaves the north pier at 23:40 and docks before dawn."),
    (_FERRY, "Tickets for the day boats are sold at the harbour office, closed on Sundays."),
    (_FERRY, "def total(rows):\n    return sum(row.price * 1.2 for row in rows)  # with tax"),
    (_FOUNDING, "Marie Curie (1867–1934), a Polish-French physicist, won the Nobel Prize twice."),
    (_FOUNDING, "In a trial of 412 patients, aspirin did not reduce mortality (p = 0.31)."),
    (_FOUNDING, "Zwei Studenten gründeten sie. Компания основана в 1998 году. 公司成立于1998年。"),
)
"""Outlier channels are large on almost any text, so a few varied texts suffice."""
VALIDATION_PAIRS = (
    ("How long does rye bread keep?", "A rye loaf stays fresh for a week in a cool cellar."),
    ("How long does rye bread keep?", "The bakery opens at six, and sells out by noon."),
    ("Who repairs the lighthouse?", "Sourdough rises best in a warm kitchen. " * 12),
)
"""An answer, a related non-answer, and an unrelated text longer than a local attention window."""
# Quantization normally changes a logit by 0.1 to 0.2.
_MAX_LOGIT_ERROR = 0.6
# The cosine between an embedding and its reference is normally above 0.99.
_MIN_COSINE = 0.98


def build_sample_inputs(
    tokenizer: Tokenizer, kind: Kind, pairs: Sequence[tuple[str, str]]
) -> list[Any]:
    """Return one input per (query, passage) pair. An embedder's input has only the passage."""
    max_tokens, inputs = (
        tokenizer.get_text_capacity("pair" if kind == "scorer" else "passage") // 2,
        [],
    )
    for pair in pairs:
        query, passage = (tokens[:max_tokens] for tokens in tokenizer.encode(pair))
        is_pair = kind == "scorer"
        inputs.append(
            tokenizer.build_input("pair", query, passage)
            if is_pair
            else tokenizer.build_input("passage", passage)
        )
    return inputs


def outputs_match(kind: Kind, actual: Floats, expected: Floats) -> bool:
    """Return whether `actual` matches `expected` within the expected rounding error."""
    if not np.isfinite(actual).all():
        return False
    if kind == "scorer":
        return bool(np.abs(actual - expected).max() <= _MAX_LOGIT_ERROR)
    return bool((normalize_l2(actual) * normalize_l2(expected)).sum(axis=1).min() >= _MIN_COSINE)
