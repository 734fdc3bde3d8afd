"""The texts that the language model already has."""

from collections.abc import Collection, Sequence

from pondera.support.arrays import argsort_descending
from pondera.text.cleaning import clean_text, is_blank
from pondera.text.postings import TermIndex
from pondera.text.terms import extract_terms

_MAX_RECALLED_TEXTS = 16  # the scorer reads each, so more would mainly add to a hosted bill


class SeenTexts:
    """A passage is seen only if its whole text was shown, apart from surrounding white space."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = {text.strip(): text for text in map(clean_text, texts) if not is_blank(text)}

    def __bool__(self) -> bool:
        return bool(self._texts)

    def __contains__(self, text: str) -> bool:
        return bool(self._texts) and clean_text(text).strip() in self._texts

    def find_texts_to_recall(self, query: str, pool: Collection[str]) -> list[str]:
        """The seen texts that `pool` lacks and that match `query` best, in their given order."""
        pool_texts = {text.strip() for text in pool}
        texts = [text for stripped, text in self._texts.items() if stripped not in pool_texts]
        if len(texts) <= _MAX_RECALLED_TEXTS:
            return texts
        query_terms, *terms = extract_terms([query, *texts])
        best_indices = argsort_descending(TermIndex(query_terms, terms).bm25())
        return [texts[index] for index in sorted(best_indices[:_MAX_RECALLED_TEXTS])]
