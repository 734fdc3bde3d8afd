"""Trim passages to a token budget, keeping the best-matching text and its dependencies.

`structure` parses a text into units (sentences, rows, statements), `unit_scores` scores them,
`cut` keeps the best that fit, and `excerpts` renders them.
"""

from pondera.trimming.cut import trim
from pondera.trimming.excerpts import excerpt

__all__ = ["excerpt", "trim"]
