"""Split text in any script into words, and stem them."""

import re

import regex
import Stemmer

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
WORD = rf"[\w--[{UNSPACED}]]+|[{UNSPACED}]\p{{M}}*"
"""A run of letters, or one character of a script that is written without spaces."""
STOP_WORDS = frozenset(
    """a about also an and are as at be been being by can could did do does for from had has have
    he her his how i in into is it its may might must of on or our s she should than that the their
    them then there these they this those to was we were what when where which who whom whose why
    will with would you your""".split()  # noqa: SIM905
)
MAX_CACHED_WORD_LENGTH = 32  # characters; longer strings are data, and are not cached

_PREFIX_LENGTH = 6  # letters that serve as the stem of a word that is not English
# Inflectional endings of other Latin-script languages, which the English stemmer leaves in place:
# Wohnung-en, emplead-o, pracownik-ów.
_FOREIGN_SUFFIX = re.compile(rf"(?<=.{{{_PREFIX_LENGTH}}})(?:[aiou]{{1,2}}|e[mnr]|ern|[^a-z].*)$")
_IS_UNSPACED = regex.compile(f"[{UNSPACED}]")
_WORDS = regex.compile(WORD, regex.V1)
# For `bytes.translate`: every ASCII byte that `\w` does not match becomes a space.
_SEPARATORS_TO_SPACES = re.sub(rb"[^\w\x80-\xff]", b" ", bytes(range(256)))


def split_words(text: str) -> list[str]:
    """Return the words of `text` in order, without punctuation."""
    # Several times faster than `_WORDS`, which then sees only the tokens that are not ASCII.
    data = text.encode(errors="surrogatepass").translate(_SEPARATORS_TO_SPACES)
    tokens = data.decode(errors="surrogatepass").split()
    if text.isascii():
        return tokens
    words: list[str] = []
    for token in tokens:
        if token.isascii():
            words.append(token)
        else:
            words += _WORDS.findall(token)
    return words


def stem(word: str) -> str:
    """Return the lower-case stem that the inflected forms of `word` share.

    The result depends on the word alone, so equal words match in texts of any language. A word
    that starts with ASCII letters goes through the English Snowball stemmer; any other is
    truncated to `_PREFIX_LENGTH` letters. Identifiers and numbers are only lower-cased.
    """
    word = word.casefold()
    if not word.isalpha():
        return word
    if not word[:_PREFIX_LENGTH].isascii():
        return word.removesuffix("s")[:_PREFIX_LENGTH]
    # A Stemmer is not thread-safe, and one without a cache is cheap to construct.
    return _FOREIGN_SUFFIX.sub("", Stemmer.Stemmer("english", maxCacheSize=0).stemWord(word))


def is_unspaced(word: str) -> bool:
    """Return whether `word` starts in a script that is written without spaces."""
    return bool(_IS_UNSPACED.match(word))
