"""Pairs of real passages that give different answers to one question."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from sentence_transformers import SentenceTransformer

from pondera.evaluation.data.beir import BeirDataset

MAX_PASSAGE_WORDS = 90
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Conflict:
    """The trusted passage and its answer come first."""

    question: str
    passages: tuple[str, str]
    answers: tuple[str, str]


def load_conflicts(directory: Path, split: str) -> list[Conflict]:
    """Copy a gold passage, and replace its answer with the most similar one of the same form.

    The altered copy is the trusted one in every second conflict, so that what the reader
    memorized favours neither side.
    """
    dataset = BeirDataset(directory, split)
    texts = dict(zip(dataset.ids, dataset.texts, strict=True))
    cases = dataset.get_questions()
    answers = sorted({case.answers[0] for case in cases})
    vectors = dict(zip(answers, SentenceTransformer(EMBEDDER).encode(answers), strict=True))
    answers_by_form = defaultdict(list)
    for answer in answers:
        answers_by_form[get_answer_form(answer)].append(answer)
    conflicts = []
    for case in cases:
        answer = case.answers[0]
        pattern = re.compile(rf"(?<!\w){re.escape(answer)}(?!\w)")
        passages = [texts[name] for name in case.labels if pattern.search(texts[name])]
        if not passages or answer.islower() or answer.lower() in case.query.lower():
            continue
        original = min(passages, key=len)
        used_words = set(re.findall(r"\w+", f"{original} {case.query}".lower()))
        substitutes = [
            other
            for other in answers_by_form[get_answer_form(answer)]
            if used_words.isdisjoint(re.findall(r"\w+", other.lower()))
        ]
        if not substitutes or len(original.split()) > MAX_PASSAGE_WORDS:
            continue
        substitute = max(substitutes, key=lambda other: vectors[other] @ vectors[answer])
        altered = substitute.join(pattern.split(original))
        step = -1 if len(conflicts) % 2 else 1
        conflicts.append(
            Conflict(case.query, (original, altered)[::step], (answer, substitute)[::step])
        )
    return conflicts


def get_answer_form(answer: str) -> str:
    """The pattern of words and digits: "4 May 1999" gives "0 A 0000"."""
    words = re.sub(r"[^\W\d]+", lambda word: "A" if word[0][0].isupper() else "a", answer)
    return re.sub(r"\d", "0", words)
