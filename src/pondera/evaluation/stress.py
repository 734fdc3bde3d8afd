"""Stress tests: perturbations of cases, and a measure of how far the weights move."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import regex

from pondera.evaluation.cases import Case
from pondera.flow.energy import ground_cost
from pondera.support.arrays import Floats, argsort_descending, normalize_l2
from pondera.support.extras import import_optional
from pondera.text.words import STOP_WORDS

_HEDGES = ("I think", "Possibly", "It seems that")
_HEADERS = ("Internal use only", "Home > Library > Articles", "Annual Review", "ARCHIVE MIRROR")


def reworded(case: Case, seed: int) -> Case:
    """Drop a stop word, add a hedge, or strip case and punctuation. The result is unscored."""
    generator, words = np.random.default_rng(seed), case.query.split()
    stop_word_indices = [index for index, word in enumerate(words) if word.lower() in STOP_WORDS]
    if seed % 3 == 0 and 0 < len(stop_word_indices) < len(words):
        del words[generator.choice(stop_word_indices)]
    elif seed % 3 == 2:
        words = regex.sub(r"\p{P}", " ", case.query.lower()).split() or words
    else:
        words.insert(0, str(generator.choice(_HEDGES)))
    return replace(case, query=" ".join(words), logits=None, query_embedding=None)


def off_topic(cases: Sequence[Case]) -> list[Case]:
    """Pair each query with another query's pool that has no relevant passage. Unscored."""
    others = [*cases[len(cases) // 2 :], *cases[: len(cases) // 2]]
    return [
        replace(
            case,
            texts=other.texts,
            ids=other.ids,
            metadata=other.metadata,
            logits=None,
            # The two cases may have used models for different languages.
            embeddings=None if case.scales or other.scales else other.embeddings,
            query_embedding=None if case.scales or other.scales else case.query_embedding,
            scales=None,
        )
        for case, other in zip(cases, others, strict=True)
        if not case.labels.keys() & set(other.ids) and case.query != other.query
    ]


def without_gold(case: Case) -> Case:
    """Return `case` without its relevant passages."""
    return reordered(
        case, [index for index, passage_id in enumerate(case.ids) if passage_id not in case.labels]
    )


def reordered(case: Case, order: Sequence[int]) -> Case:
    """Return `case` with only the passages at `order`, in that order."""
    order = list(order)
    return replace(
        case,
        texts=[case.texts[index] for index in order],
        ids=[case.ids[index] for index in order],
        metadata=case.metadata and [case.metadata[index] for index in order],
        logits=None if case.logits is None else case.logits[order],
        embeddings=None if case.embeddings is None else case.embeddings[order],
    )


def repeats(text: str, seed: int) -> dict[str, str]:
    """Return near-duplicates of `text`, by kind of superficial difference."""
    generator = np.random.default_rng(seed)
    words = [word.span() for word in regex.finditer(r"\b\p{Ll}{4,}\b", text)] or [(0, 0)]
    start, end = words[generator.integers(len(words))]
    markup = generator.choice(["**{}**", "[{}](https://example.org/a)", "{}[1]", "_{}_"])
    ocr_positions = [match.start() for match in regex.finditer(r"(?<=\p{L})[elom](?=\p{L})", text)]
    index = generator.choice(ocr_positions) if ocr_positions else len(text)
    ocr_error = {"e": "c", "l": "1", "o": "0", "m": "rn", "": ""}[text[index : index + 1]]
    return {
        "page number": f"{text}\nPage {seed + 2} of 40",
        "date": f"Last updated 2021-03-{seed % 28 + 1:02}\n{text}",
        "URL": f"{text} https://mirror{seed}.example.org/copy",
        "header": f"{_HEADERS[seed % len(_HEADERS)]}\n{text}",
        "Markdown": text[:start] + markup.format(text[start:end]) + text[end:],
        "OCR": text[:index] + ocr_error + text[index + 1 :],
    }


def extended(case: Case, texts: Sequence[str], embeddings: Floats, logits: Floats) -> Case:
    """Return `case` with irrelevant passages appended to its pool."""
    pool = case.pool
    return replace(
        case,
        texts=[*case.texts, *texts],
        ids=[*case.ids, *(f"added:{index}" for index in range(len(texts)))],
        metadata=case.metadata and [*case.metadata, *[{}] * len(texts)],
        embeddings=np.vstack([pool.embeddings, embeddings]),
        logits=np.append(pool.scores, logits),
    )


def with_distractors(
    case: Case, ids: Sequence[str], texts: Sequence[str], embeddings: Floats, count: int
) -> Case:
    """Append the `count` nearest irrelevant neighbours of the gold, at a mid-range logit."""
    gold = [row for row, passage_id in enumerate(ids) if passage_id in case.labels]
    excluded_ids = {*case.ids, *case.labels}
    nearest = argsort_descending((embeddings @ embeddings[gold].T).max(axis=1))
    rows = [row for row in nearest[: count + len(excluded_ids)] if ids[row] not in excluded_ids][
        :count
    ]
    midrange_logit = (case.pool.scores.min() + case.pool.scores.max()) / 2
    return extended(
        case, [texts[row] for row in rows], embeddings[rows], np.full(len(rows), midrange_logit)
    )


def movement(before: Floats, after: Floats, embeddings: Floats, blur: float = 0.0) -> float:
    """Return the transport cost between two weight vectors; entropic if `blur` > 0."""
    ot, vectors = import_optional("ot", "eval"), normalize_l2(embeddings.astype(np.float64))
    cost = ground_cost(vectors @ vectors.T)
    if blur == 0:
        return float(ot.emd2(before, after, cost))
    before, after = (np.maximum(weights, 1e-300) for weights in (before, after))
    return float(ot.sinkhorn2(before, after, cost, blur, stopThr=1e-7, warn=False))
