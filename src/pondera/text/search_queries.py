"""Keep a store's query syntax out of the searches that pondera generates.

Stores differ in their syntax, so each pattern here accepts what is known to be plain text, and
everything else is treated as syntax.
"""

from collections.abc import Iterable

import regex

# A word or number, with the punctuation that belongs to it: 3.5, 10:30, e-mail, don't, C++, €5, 5%.
_TOKEN = (
    r"(?:\p{Sc}(?=\d))?[\p{L}\p{N}][\w\p{M}]*+"
    r"(?:(?:[-/&'’.]|(?<=\d)[,:](?=\d))[\p{L}\p{N}][\w\p{M}]*+)*+"
    r"(?:(?:\+\+|(?<=\p{L})[#]|(?<=\d)[%°\p{Sc}])(?!\w))?"
)
_TOKENS = regex.compile(_TOKEN)
_URL = regex.compile(r"(?<!\S)https?://\S++")
_PROSE = regex.compile(
    rf"""(?:
        {_TOKEN}
        | [\s,.;?!'"()‘’“”„«»…–—¿¡、。，；：？！（）「」《》،؟।]
        | [\p{{Extended_Pictographic}}\p{{Emoji_Modifier}}\p{{Regional_Indicator}}\u200d\ufe0f]
        | (?<!\S) - (?!\S)    # a dash or a bullet
        | : (?!\S)            # after a label, which `find_labels` keeps
    )*+""",
    regex.VERBOSE,
)
_BOOLEAN_OPERATOR = regex.compile(r"\b(?:AND|OR|NOT|NEAR)\b")
_LABEL = regex.compile(r"""(?<!\S)\w[\w.-]*+ ?: ++(?:"[^"]*+"|\S++)""")
# Some stores read these as operators in any letter case, and they carry no meaning in a search.
_CONJUNCTIONS = frozenset({"and", "or"})


def may_contain_filter(text: str) -> bool:
    """Whether `text` has anything but prose, such as `tenant:acme`, `-draft` or `a AND b`."""
    text = _URL.sub("", text)
    return not _PROSE.fullmatch(text) or bool(_BOOLEAN_OPERATOR.search(text))


def find_labels(text: str) -> list[str]:
    """Each `label: value` in the user's text. It is usually prose, but a store may filter on it."""
    labels: list[str] = _LABEL.findall(text)
    return labels


def split_search_terms(text: str) -> list[str]:
    """The words, numbers and acronyms of `text`, without URLs, operators or other punctuation."""
    tokens = _TOKENS.findall(
        _BOOLEAN_OPERATOR.sub(lambda match: match[0].lower(), _URL.sub("", text))
    )
    return [token for token in tokens if token.lower() not in _CONJUNCTIONS]


def build_search_query(text: str, user_texts: Iterable[str]) -> str:
    """The search terms of `text`, after the labels of `user_texts` exactly as they were typed."""
    labels = [label for user_text in user_texts for label in find_labels(user_text)]
    for label in labels:
        text = text.replace(label, " ")
    return " ".join([*dict.fromkeys(labels), *split_search_terms(text)])
