"""Which of a passage's metadata a local scorer reads: the labels that the question refers to."""

import re
from collections import Counter
from collections.abc import Sequence

from pondera.core.metadata import PassageMetadata, format_label
from pondera.text.terms import extract_terms

_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d\d")
_DIGIT = re.compile(r"\d")


def build_label_prefixes(question: str, passages: Sequence[PassageMetadata]) -> list[str]:
    """For each passage, a `key: value` line for each relevant label that not all passages have.

    A label is relevant if its key or value shares a term with `question`. A date can be written
    in many ways, so it is relevant to any question with a digit.
    """
    label_counts = Counter(label for passage in passages for label in passage.labels)
    labels = [label for label, count in label_counts.items() if count < len(passages)]
    if not labels:
        return [""] * len(passages)
    keys = {key: format_label(key) for key, _ in labels}
    texts = list({*keys.values(), *(value for _, value in labels)})
    question_terms, *terms = extract_terms([format_label(question), *texts])
    question_ids = set(question_terms.ids.tolist())
    matches = {
        text: question_ids.intersection(text_terms.ids.tolist())
        for text, text_terms in zip(texts, terms, strict=True)
    }
    # A term in every passage's values, such as a directory's name, distinguishes none.
    common_ids = question_ids.intersection(
        *(
            {term for _, value in passage.labels for term in matches.get(value, ())}
            for passage in passages
        )
    )
    has_digit = bool(_DIGIT.search(question))
    lines = {
        (key, value): f"{keys[key]}: {value}\n"
        for key, value in labels
        if matches[keys[key]] or matches[value] - common_ids or (has_digit and _DATE.search(value))
    }
    return ["".join(lines.get(label, "") for label in passage.labels) for passage in passages]
