"""Join labelled questions into one multi-part query, in several natural styles."""

from collections.abc import Callable, Sequence


def _strip_terminator(question: str) -> str:
    return question.rstrip(" ?.")


def _lowercase_first_word(question: str) -> str:
    """Lower-case the first letter, unless the first word is "I" or has another capital."""
    word = question.partition(" ")[0]
    is_plain = word[1:].islower() and not word.startswith("I'")
    return question[0].lower() + question[1:] if is_plain else question


def _make_clause_joiner(separator: str) -> Callable[[Sequence[str]], str]:
    def joined(questions: Sequence[str]) -> str:
        first, *others = questions
        return (
            separator.join(map(_strip_terminator, [first, *map(_lowercase_first_word, others)]))
            + "?"
        )

    return joined


def _make_sentence_joiner(prefix: str) -> Callable[[Sequence[str]], str]:
    return lambda questions: f" {prefix}".join(
        [questions[0], *map(_lowercase_first_word, questions[1:])]
    )


def _make_list_joiner(introduction: str, item_format: str) -> Callable[[Sequence[str]], str]:
    return lambda questions: (
        introduction
        + "".join(
            item_format.format(number) + question
            for number, question in enumerate(questions, start=1)
        )
    )


JOINS: dict[str, Callable[[Sequence[str]], str]] = {
    "sentences": " ".join,
    "comma and": _make_clause_joiner(", and "),
    "and": _make_clause_joiner(" and "),
    "also": _make_sentence_joiner("Also, "),
    "semicolon": _make_clause_joiner("; "),
    "numbered lines": _make_list_joiner("I have some questions:", "\n{}. "),
    "while at it": _make_sentence_joiner("And while you're at it, "),
    "plus": _make_clause_joiner(", plus "),
    "inline letters": lambda questions: (
        "Quick ones: "
        + " ".join(
            f"({letter}) {question}"
            for letter, question in zip("abcdefgh", questions, strict=False)
        )
    ),
    "another thing": _make_sentence_joiner("One more thing: "),
    "would like to know": _make_clause_joiner("? I'd also like to know "),
    "comma": _make_clause_joiner(", "),
}


def join(questions: Sequence[str], style: int) -> str:
    """Join `questions` in the style at index `style` of `JOINS`, modulo its length."""
    return list(JOINS.values())[style % len(JOINS)]([question.strip() for question in questions])
