"""Signals from what a passage is and where it is from, which its logit does not show."""

import re

import numpy as np

from pondera.methods.linked.signals.inputs import SignalInputs
from pondera.support.arrays import Floats
from pondera.text.boilerplate import is_boilerplate
from pondera.text.postings import Postings
from pondera.text.terms import extract_identifiers, extract_terms

_NAME_IDF_SMOOTHING = 0.1  # added to a denominator, so that a query with no rare name gives 0
_SENTENCE_START = re.compile(r"(?:^|[.!?]\s|\n)\W{0,4}\w")


def compute_identifier(inputs: SignalInputs) -> Floats:
    """It has all of the question's identifiers that the pool has, and few other passages do."""
    texts = inputs.question.candidates.titled_texts
    if not (identifiers := extract_identifiers(inputs.question.text)):
        return np.zeros(len(texts))
    matches = [extract_identifiers(text, only=identifiers) for text in texts]
    pool_identifiers = set().union(*matches)
    has_all = np.array([bool(match) and match == pool_identifiers for match in matches])
    return np.asarray(has_all / max(int((has_all & inputs.terms.distinct).sum()), 1))


def compute_label(inputs: SignalInputs) -> Floats:
    """Its title or metadata has a query term that few other documents' have."""
    candidates = inputs.question.candidates
    query_terms, *label_terms = inputs.terms.label_terms
    labels = Postings(query_terms.ids, [terms.ids for terms in label_terms])
    if not labels.in_query.any():
        return np.zeros(len(candidates))
    keys = zip(candidates.document_ids.tolist(), map(id, label_terms), strict=True)
    one_index_per_key = list({key: index for index, key in enumerate(keys)}.values())
    labels.update_idf(np.isin(np.arange(len(candidates)), one_index_per_key))
    return labels.max_per_passage(labels.query_idf**2)


def compute_boilerplate(inputs: SignalInputs) -> Floats:
    """It only points at evidence: headings, a table of contents or references. Unscored: 0."""
    index, texts = inputs.terms.index, inputs.question.candidates.texts
    query_term_counts = index.sum_per_passage(index.in_query, 1.0 * index.counts)
    query_fractions = query_term_counts * inputs.is_question / np.maximum(index.lengths - 1, 1)
    values = np.zeros(len(texts))
    for passage_index in np.flatnonzero(inputs.question.scored).tolist():
        values[passage_index] = is_boilerplate(texts[passage_index], query_fractions[passage_index])
    return values


def compute_named_document(inputs: SignalInputs) -> Floats:
    """Some chunk of its document, or its metadata, has a rare name that the question has."""
    query_ids, document_ids = inputs.terms.query_terms.ids, inputs.question.candidates.document_ids
    chunk_counts = np.bincount(document_ids)
    # Where no document has a second chunk in the pool, the scorer has read every name itself.
    chunked_fraction = np.mean(chunk_counts[document_ids] > 1)
    if not chunked_fraction or not (capitalized := _compute_capitalized_fractions(inputs)).any():
        return np.zeros(len(document_ids))
    labels = Postings(query_ids, [terms.ids for terms in inputs.terms.label_terms[1:]])
    has_term = np.zeros((len(chunk_counts), len(query_ids)), dtype=bool)
    for postings in (inputs.terms.index, labels):
        is_query_entry = postings.in_query[postings.entry_terms] > 0
        columns = np.searchsorted(query_ids, postings.ids[postings.entry_terms[is_query_entry]])
        has_term[document_ids[postings.entry_passages[is_query_entry]], columns] = True
    frequencies, document_count = has_term.sum(axis=0), len(chunk_counts)
    idf = np.log((document_count + 1) / (frequencies + 0.5)) / np.log(len(document_ids) + 1)
    name_weights = idf**2 * capitalized * (frequencies > 0) * (document_count > 1)
    document_scores = has_term @ name_weights / (name_weights.sum() + _NAME_IDF_SMOOTHING)
    return np.asarray(chunked_fraction * document_scores[document_ids])


def _compute_capitalized_fractions(inputs: SignalInputs) -> Floats:
    """How often each query term is capitalized, other than at the start of a sentence."""
    text = _SENTENCE_START.sub(lambda match: match[0].lower(), inputs.question.text)
    (terms,) = extract_terms([text])
    fractions = dict(zip(terms.ids.tolist(), terms.capitalized_counts / terms.counts, strict=True))
    return np.array([fractions.get(term, 0.0) for term in inputs.terms.query_terms.ids.tolist()])
