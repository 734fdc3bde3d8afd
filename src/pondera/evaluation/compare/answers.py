"""Match expected answers and evidence against a context, word for word."""

from collections.abc import Sequence
from statistics import fmean

from pondera.files.questions import Query
from pondera.text.cleaning import normalize_text
from pondera.text.words import split_words

_NGRAM_SIZE = 12  # words; a longer quotation may span two chunks, so it is matched by n-grams


def compute_answer_coverage(question: Query, texts: Sequence[str]) -> float | None:
    """Return the fraction of the expected text that `texts` contain, or None if there is none.

    It is the mean over `question.evidence` or, without evidence, the maximum over the answers.
    """
    context = f" {' | '.join(' '.join(_tokenize(text)) for text in texts)} "

    def compute_coverage(expected: str) -> float:
        if not (words := _tokenize(expected)):
            return float(any(expected in text for text in texts))
        starts = range(max(len(words) - _NGRAM_SIZE, 0) + 1)
        return fmean(
            f" {' '.join(words[start : start + _NGRAM_SIZE])} " in context for start in starts
        )

    if question.evidence:
        return fmean(map(compute_coverage, question.evidence))
    return max(map(compute_coverage, question.answers), default=None)


def _tokenize(text: str) -> list[str]:
    # Markdown's emphasis joins an underscore to a word.
    return split_words(normalize_text(text).casefold().replace("_", " "))
