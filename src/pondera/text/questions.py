"""Split a question into candidate sub-questions by syntax. Scores later validate them."""

from typing import NamedTuple

import regex

from pondera.text.names import NAME_IN_QUESTION, QUOTED
from pondera.text.words import STOP_WORDS, split_words

_MAX_PARTS = 8  # each part costs a scorer pass over the pool
_MAX_QUESTION_LENGTH = 2_000  # characters; a longer query is not split
_MAX_DEPENDENT_WORDS = 5  # content words; a longer part with a pronoun has its own subject
_SUBJECT_WORDS = 3  # trailing content words used as the subject of a part with no name

_ALSO = (
    r"also|plus|additionally|in addition|besides|moreover|furthermore|separately|secondly|thirdly"
    r"|finally|lastly|next|then|after that|btw|by the way|as well as|along with|together with"
)
_AND = rf"and|or|but|&|\+|{_ALSO}"
_VERSUS = r"vs\.?|versus|compared (?:to|with)"
_BULLET = r"\(?(?:\d\d?|[a-h])\)|q?\d\d?[.:]|[-*•]"
PART_BOUNDARY = regex.compile(
    r"(?i)(?:(?<!\s)|(?=\S))"  # a run of spaces is tried once, at its start
    rf"(?:(?P<stop>(?<=[?？؟。；;])\s*+(?=[^\s?!])|\s*\n\s*+|(?<=[^\W\d_]{{3}}[.!]|[\d)\"'`\0]\.)\s++"
    rf"|\s++(?:[|/]{{1,2}}|--|[-–—])\s++|\s++(?=\(?(?:\d|[a-h])\)\s))"
    rf"|[,:]\s++|\s++(?=\(?(?:{_AND}|{_VERSUS}|than)[\s,:])|\s++(?=compares? |differs? )"
    r"|^compare )"
)
"""A possible boundary between parts. A question with no match has one part."""

_QUOTED = regex.compile(r"""`[^`\n]++`|"[^"\n]++"|“[^”\n]++”|(?<!\w)'(?:[^'\n]|'(?=\w))++'""")
_CONNECTIVE_PREFIX = regex.compile(
    rf"(?i)(?:[\s,:(]*+(?:{_BULLET}|{_AND}|first(?:ly)?|second(?=[,:])|third(?=[,:])|oh|so|please)"
    r"(?=[\s,:]|$))*+[\s,:]*+"
)
_LIST_MARKER = regex.compile(rf"(?i)(?:^|\s)(?:{_BULLET})\s")
_QUESTION_END = regex.compile(r"[?？؟\n]")
_ADDITIVE = regex.compile(rf"(?i)\b(?:{_ALSO}|second|third)\b")
_HAS_AND = regex.compile(rf"(?i)(?<!\w)(?:{_AND})(?!\w)")
_AUXILIARY = r"do|does|did|can|could|will|would|should|shall|may|must"
_BE = r"is|are|was|were|am|has|have"
_PERSON = r"i|you|we|it|they|he|she|there|this|that|these|my|your|our|any\w*"
_REQUEST = (
    r"(?:explain|describe|summari[sz]e|list|show|tell|give|find|outline|define|compare(?! to| with)"
    r"|help me|let me know|remind me|walk me)\s|i(?:['’]d| would|['’]m| am)?(?: also)? "
    # "I want to rent a desk" is background. "I want to know" and "I need the fare" are requests.
    r"(?:(?:need|want|like) to (?:know|ask|learn|see|understand|find|check)"
    r"|(?:need|want)\b(?! to\b)|wonder|curious)"
)
_PREPOSITION = r"in|on|at|to|for|from|by|with|of|under|about|during|between|across"
_WH = r"what|how|why|when|where|which|who|whom|whose|whether"
# A question's first words: at a sentence's start, after "and", and after a bare comma, where
# "who" and "which" open a relative clause.
_QUESTION_START = regex.compile(
    rf"(?i)(?:(?:{_PREPOSITION}) )?(?:{_WH})\b(?<!when(?= (?:{_PERSON}|the)\b))"
    rf"|(?:{_AUXILIARY}|{_BE}|name)\s|{_REQUEST}"
)
_INVERTED = rf"(?:{_AUXILIARY}) (?:{_PERSON}|the|an?|(?-i:\p{{Lu}})\w*)\b|(?:{_BE}) (?:{_PERSON})\b"
_QUESTION_START_AFTER_AND = regex.compile(
    rf"(?i)(?:(?:{_PREPOSITION}) )?(?:{_WH})\b|{_INVERTED}|{_REQUEST}"
)
_QUESTION_START_AFTER_COMMA = regex.compile(
    rf"(?i)(?:what|how|why)\b|(?:when|where) (?:{_AUXILIARY}|{_BE})\s|{_INVERTED}|{_REQUEST}"
)
_BACKGROUND_START = regex.compile(r"(?i)(?:consider|suppose|assume|regarding|as for|hi|hello)\b")
_QUESTION_CUE = regex.compile(rf"(?i)\b(?:what|how|why)\b|[?？؟]\W*$|\b(?:{_REQUEST})")
_DEMONSTRATIVE = r"(?:this|that|these|those)"
# After a noun, "that" opens a relative clause, and does not refer to an earlier question.
_PRONOUN = regex.compile(
    r"(?i)\b(?:its?|they|them|their|he|she|him|his|her|one|ones|same)\b"
    rf"|\b(?:{_AUXILIARY}|{_BE}|{_PREPOSITION}) {_DEMONSTRATIVE}\b|\b{_DEMONSTRATIVE}\W*+$"
)
_SPEAKER = regex.compile(r"(?i)\b(?:i|my|we|our|you|your)\b")
_ELLIPSIS = regex.compile(r"(?i)(?:what|how) about\b")
_FILLER_WORDS = STOP_WORDS | frozenset(
    """hi hello hey thanks thank please me my m d help question questions know like want need tell
    wondering two three few couple some things thing quick ask answer following both any anyone
    idea ideas so not if today going doing""".split()  # noqa: SIM905
)

_NAMES = regex.compile(NAME_IN_QUESTION)
_NAMED_ITEM = rf"(?P<item>{NAME_IN_QUESTION})"
_PLAIN = rf"(?!(?i:{_AND}|{_PREPOSITION}|{_BE}|{_VERSUS})\b)[\w\0][\w\0'’.+#-]*+"
_PHRASE = rf"{_PLAIN}(?: {_PLAIN}){{0,3}}"
_DETERMINER = r"(?:the|its|their|my|your|our)"
_COMPARING = regex.compile(
    r"(?i)\b(?:(?:the )?differences? between|compare|comparison of|both|either|between) "
)
_COORDINATIONS = [
    regex.compile(pattern)
    for pattern in (
        rf"{_NAMED_ITEM}(?:, {_NAMED_ITEM})*,? (?:and|or|&|{_VERSUS}|than|compares? "
        rf"(?:to|with)|differs? from) (?:the |(?:{_PREPOSITION}) )?{_NAMED_ITEM}",
        rf"(?i)(?<=differences? between |\bcompare )(?P<item>{_PHRASE}) (?:and|with|to) "
        rf"(?P<item>{_PHRASE})",
        rf"(?i)(?<=\bdo |\bdoes )(?P<item>{_PHRASE}) (?:compare (?:to|with)|differ from) "
        rf"(?P<item>{_PHRASE})",
        rf"(?i)(?P<item>{_PLAIN}) (?:{_VERSUS}) (?P<item>{_PLAIN})",
        rf"(?i)\b(?P<item>{_DETERMINER} {_PHRASE})(?:, (?P<item>{_DETERMINER} {_PHRASE}))*,? "
        rf"(?:and|plus|as well as) (?P<item>{_DETERMINER} {_PHRASE})",
    )
]
# "The treaty between A and B" is one thing.
_BETWEEN_RELATION = regex.compile(
    r"(?i)(?<!(?:differences?|choose|choice|comparison|decide) )\bbetween [^?;]*$"
)
_ANAPHOR = regex.compile(r"\b(?:this|that|these|those|it|them|ones?|others?)\b")
_CONTRASTS = regex.compile(rf"(?i)\b(?:or|{_VERSUS}|than|compar\w+|differ\w*)\b")


class ItemQuestion(NamedTuple):
    """A question about several items: the items, and a sub-question for each."""

    items: list[str]
    parts: list[str]
    contrasts: bool
    """Whether the wording contrasts the items, so that they are not one compound name."""


class _Clause(NamedTuple):
    start: int
    end: int
    is_question: bool
    is_marked: bool = False
    """Whether a bullet, a number or a word such as "also" precedes it."""


def split_clauses(question: str) -> list[str]:
    """Return the sub-questions, each with its background and subject, or [] if there is one."""
    if len(question) > _MAX_QUESTION_LENGTH:
        return []
    question = question.strip()
    parts: list[str] = []
    background: list[str] = []
    shared_background: list[str] = []
    current_question = ""
    clauses = _mark_topic_as_background(question, _parse_clauses(_mask_quotations(question)))
    for start, end, is_question, _ in clauses:
        if not _get_content_words(text := question[start:end].strip(" ,;:|/-–—\n")):
            continue
        if not is_question:
            background.append(text)
            continue
        if background:
            shared_background, background, current_question = background, [], text
        else:
            current_question = _add_subject(text, current_question) if current_question else text
        parts.append(" ".join([*shared_background, current_question]))
    # Text after the last question is background for all of them.
    parts = [" ".join([part, *background]) for part in parts]
    parts = list(dict.fromkeys(parts))
    return parts if 1 < len(parts) <= _MAX_PARTS else []


def parse_comparison(question: str) -> ItemQuestion | None:
    """Parse coordinated items that share the rest of `question`, as in "sales in Q2 and Q3"."""
    if len(question) > _MAX_QUESTION_LENGTH:
        return None
    masked = _mask_quotations(question)
    # The first word is capitalized whether or not it is a name.
    opening = _QUESTION_START.match(masked)
    start = opening.end() if opening else 0
    coordination = next(
        filter(None, (pattern.search(masked, start) for pattern in _COORDINATIONS)), None
    )
    if coordination is None or _BETWEEN_RELATION.search(masked, 0, coordination.start()):
        return None
    items = [question[slice(*span)].rstrip(".") for span in coordination.spans("item")]
    if any(_ANAPHOR.search(item) or not _get_content_words(item) for item in items):
        return None
    before, after = (
        _COMPARING.sub("", question[: coordination.start()]),
        question[coordination.end() :],
    )
    contrasts = bool(_CONTRASTS.search(masked))
    # A bare "A and B" is one topic, and a statement has no sub-questions.
    is_topic = not (contrasts or opening or _get_content_words(before + after))
    is_statement = not (opening or _QUESTION_CUE.search(masked)) and masked.rstrip().endswith(".")
    if is_topic or is_statement or not len(set(items)) == len(items) <= _MAX_PARTS:
        return None
    return ItemQuestion(items, [f"{before}{item}{after}" for item in items], contrasts)


def _mask_quotations(question: str) -> str:
    """Mask quotations and inline code, so that they are never split."""
    return str(_QUOTED.sub(lambda quoted: QUOTED * len(quoted[0]), question))


def _parse_clauses(text: str) -> list[_Clause]:
    """Split at every sentence boundary, and within a sentence where another question starts."""
    boundaries = [
        (match.start(), match.end(), match["stop"] is not None)
        for match in PART_BOUNDARY.finditer(text)
    ]
    clauses: list[_Clause] = []
    for boundary_start, boundary_end, is_stop in [(0, 0, True), *boundaries]:
        if clauses and boundary_end <= clauses[-1].start:
            continue
        clause_start = _CONNECTIVE_PREFIX.match(text, boundary_end).end()
        prefix, separator = (
            text[boundary_end:clause_start],
            text[max(boundary_start - 1, 0) : boundary_end],
        )
        has_and = bool(_HAS_AND.search(prefix))
        start_pattern = _QUESTION_START_AFTER_AND if has_and else _QUESTION_START_AFTER_COMMA
        if is_stop or ":" in separator or (has_and and "," in separator):
            start_pattern = _QUESTION_START
        is_question = bool(start_pattern.match(text, clause_start))
        is_marked = bool(
            _LIST_MARKER.search(prefix) or ((is_stop or is_question) and _ADDITIVE.search(prefix))
        )
        # Before the question mark, a period or dash is part of a name.
        is_open = (
            clauses
            and clauses[-1].is_question
            and not _QUESTION_END.search(separator)
            and "?" in text[boundary_start:]
        )
        is_background = (prefix or is_stop) and _BACKGROUND_START.match(text, clause_start)
        if is_question or is_marked or is_background or (is_stop and not is_open):
            clauses[-1:] = [clause._replace(end=boundary_start) for clause in clauses[-1:]]
            clauses.append(_Clause(clause_start, len(text), is_question, is_marked))
    # A list item, or the clause before "also", is a request regardless of its wording.
    ends_item = [clause.is_marked for clause in clauses[1:]] + [
        any(clause.is_marked for clause in clauses[-1:])
    ]
    return [
        clause._replace(
            is_question=clause.is_question
            or bool(_QUESTION_CUE.search(text[clause.start : clause.end]))
            or (ends and (clause.is_marked or (index == 0 and not _precedes_list(text, clause))))
        )
        for index, (clause, ends) in enumerate(zip(clauses, ends_item, strict=True))
    ]


def _mark_topic_as_background(question: str, clauses: list[_Clause]) -> list[_Clause]:
    """In "What about sick leave, how much is paid?", the first clause only names the topic."""
    question_clauses = [clause for clause in clauses if clause.is_question]
    if len(question_clauses) < 2:
        return clauses
    first, second = question_clauses[:2]
    if not _ELLIPSIS.match(question, first.start) or _ELLIPSIS.match(question, second.start):
        return clauses
    separator = question[first.end - 1 : second.start]
    is_separate = second.is_marked or _QUESTION_END.search(separator) or _HAS_AND.search(separator)
    if is_separate and not _has_back_reference(question[second.start : second.end]):
        return clauses
    return [clause._replace(is_question=False) if clause is first else clause for clause in clauses]


def _has_back_reference(clause: str) -> bool:
    return len(_get_content_words(clause)) <= _MAX_DEPENDENT_WORDS and bool(_PRONOUN.search(clause))


def _precedes_list(text: str, clause: _Clause) -> bool:
    return bool(_LIST_MARKER.search(_CONNECTIVE_PREFIX.match(text, clause.end)[0]))


def _get_content_words(text: str) -> list[str]:
    return [word for word in split_words(text) if word.casefold() not in _FILLER_WORDS]


def _find_names(text: str) -> list[str]:
    masked = _mask_quotations(text)
    opening = _QUESTION_START.match(masked)
    names = (
        text[slice(*match.span())]
        for match in _NAMES.finditer(masked, opening.end() if opening else 1)
    )
    return list(dict.fromkeys(filter(_get_content_words, names)))


def _add_subject(part: str, previous_part: str) -> str:
    """Return `part`, with the subject of `previous_part` appended if it depends on that."""
    content_words, names = _get_content_words(part), _find_names(previous_part)
    subject: list[str] = []
    if _ELLIPSIS.match(part):
        replaced = split_words(" ".join(names)) if _find_names(part) else []
        subject = [word for word in _get_content_words(previous_part) if word not in replaced]
    elif _has_back_reference(part):
        subject = names or _get_content_words(previous_part)[-_SUBJECT_WORDS:]
    elif not _find_names(part) and len(content_words) <= 2 - bool(_SPEAKER.search(part)):
        subject = names or _get_content_words(previous_part)[-1:] * (len(content_words) == 1)
    missing_words = [word for word in subject if word.casefold() not in part.casefold()]
    return f"{part} ({' '.join(missing_words)})" if missing_words else part
